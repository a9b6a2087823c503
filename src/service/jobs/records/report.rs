//! CPU and GPU hours, added up by user, account or partition.

use std::collections::BTreeMap;

use wikigate_core::{job::Job, time::UnixSeconds};

use crate::api::{GroupBy, Report, ReportRow};

const SECONDS_PER_HOUR: f64 = 3600.0;

#[derive(Default)]
pub struct ReportQuery {
    pub by: GroupBy,
    pub since: Option<UnixSeconds>,
    pub until: Option<UnixSeconds>,
    /// Only this user's jobs.
    pub user: Option<String>,
}

pub(super) struct Sums<'a> {
    query: &'a ReportQuery,
    now: UnixSeconds,
    rows: BTreeMap<String, ReportRow>,
}

impl<'a> Sums<'a> {
    pub fn new(query: &'a ReportQuery, now: UnixSeconds) -> Self {
        Self {
            query,
            now,
            rows: BTreeMap::new(),
        }
    }

    /// Adds the part of an attempt that lies in the span, so that the reports of two months add up
    /// to that of both. Its suspended and its used time are shared out in proportion.
    pub fn add(&mut self, job: &Job, suspended_seconds: u64) {
        let query = self.query;
        let is_wanted = query.user.as_ref().is_none_or(|user| *user == job.user);
        let Some(start) = job
            .started_at
            .filter(|_| is_wanted && !job.allocation.is_empty())
        else {
            return;
        };
        let end = job
            .ended_at
            .filter(|_| job.phase.is_over())
            .unwrap_or(self.now)
            .max(start);

        let from = query.since.map_or(start, |since| since.max(start));
        let to = query.until.map_or(end, |until| until.min(end));
        let starts_inside = from == start && query.until.is_none_or(|until| start < until);
        if !starts_inside && to <= from {
            return;
        }

        let elapsed = end.seconds_since(start) as f64;
        let part = if elapsed > 0.0 {
            to.seconds_since(from) as f64 / elapsed
        } else {
            1.0
        };
        let hours = |seconds: f64| part * seconds / SECONDS_PER_HOUR;
        let unsuspended = (elapsed - suspended_seconds as f64).max(0.0);
        let held = job.allocation.resources();

        let name = match query.by {
            GroupBy::User => &job.user,
            GroupBy::Account => &job.account,
            GroupBy::Partition => job.partition(),
        };
        let row = self.rows.entry(name.to_owned()).or_default();
        row.attempts += 1;
        row.cpu_hours += hours(unsuspended) * held.cpus as f64;
        row.gpu_hours += hours(elapsed) * held.gpus() as f64;
        if let Some(seconds) = job.cpu_seconds {
            *row.used_cpu_hours.get_or_insert(0.0) += hours(seconds);
        }
    }

    pub fn finish(self) -> Report {
        let rows = self
            .rows
            .into_iter()
            .map(|(name, row)| ReportRow { name, ..row });
        let mut rows: Vec<_> = rows.collect();
        rows.sort_by(|left, right| right.cpu_hours.total_cmp(&left.cpu_hours));

        Report {
            by: self.query.by,
            since: self.query.since.map(UnixSeconds::timestamp),
            until: self.query.until.unwrap_or(self.now).timestamp(),
            rows,
        }
    }
}

#[cfg(test)]
mod tests {
    use wikigate_core::{
        inventory::Gres,
        job::{Allocation, Phase, Resources, Share},
    };

    use super::*;

    /// Four hours with 8 CPUs and 2 GPUs, of which one was spent suspended.
    fn hours_between(since: Option<i64>, until: Option<i64>) -> Option<(f64, f64)> {
        let hour = |hour: i64| UnixSeconds(hour * 3600);
        let job = Job {
            phase: Phase::Completed,
            started_at: Some(hour(10)),
            ended_at: Some(hour(14)),
            allocation: Allocation::new(vec![Share {
                node: "n1".parse().unwrap(),
                tasks: 1,
                resources: Resources {
                    cpus: 8,
                    memory_mb: 0,
                    gres: Gres::parse_list("gpu:2").unwrap(),
                },
            }]),
            ..Job::default()
        };
        let query = ReportQuery {
            since: since.map(hour),
            until: until.map(hour),
            ..ReportQuery::default()
        };

        let mut sums = Sums::new(&query, hour(100));
        sums.add(&job, 3600);
        sums.finish()
            .rows
            .pop()
            .map(|row| (row.cpu_hours, row.gpu_hours))
    }

    #[test]
    fn a_suspended_job_is_charged_its_gpus_but_not_its_cpus_and_spans_add_up() {
        assert_eq!(hours_between(None, None), Some((24.0, 8.0)));
        assert_eq!(hours_between(None, Some(11)), Some((6.0, 2.0)));
        assert_eq!(hours_between(Some(11), None), Some((18.0, 6.0)));
        assert_eq!(hours_between(Some(14), None), None);
        assert_eq!(hours_between(None, Some(10)), None);
    }
}
