//! Sums over the jobs that have not ended.

use std::{cmp::Reverse, collections::BTreeMap};

use foldhash::HashMap;
use wikigate_core::job::{Job, JobList, PendingReason, Phase, Reason};

use crate::api::{PendingJobs, Usage, UsageRow};

pub fn usage(list: &JobList) -> Usage {
    usage_of(list.jobs(), list)
}

/// Of some of the jobs in a list.
pub fn usage_of<'a>(jobs: impl Iterator<Item = &'a Job>, list: &JobList) -> Usage {
    let mut users = Rows::default();
    let mut accounts = Rows::default();
    let mut qos = Rows::default();
    let mut pending = BTreeMap::new();

    for job in jobs.filter(|job| !job.phase.is_over()) {
        let row = row_of(job);
        users.add(&job.user, &row);
        accounts.add(&job.account, &row);
        qos.add(&job.qos, &row);

        if job.phase == Phase::Pending
            && let Some(reason) = list.reason(job)
        {
            let row = pending.entry(reason.label).or_insert_with(|| PendingJobs {
                reason: reason.label.to_owned(),
                description: description(job, reason),
                jobs: 0,
            });
            row.jobs += 1;
        }
    }

    let mut pending: Vec<_> = pending.into_values().collect();
    pending.sort_by_key(|row| Reverse(row.jobs));

    Usage {
        users: users.largest_first(),
        accounts: accounts.largest_first(),
        qos: qos.largest_first(),
        pending,
    }
}

/// The reason's text, without what only this job has.
fn description(job: &Job, reason: Reason) -> String {
    let general = match &job.hold {
        Some(PendingReason::ArrayLimit(_)) => "its array runs as many tasks as it may",
        Some(PendingReason::Retry(_)) => "its last start failed and will be tried again",
        Some(PendingReason::Fault(_)) => "held after a fault, until somebody releases it",
        Some(PendingReason::Other(_)) => "another cause, which each job names",
        None if reason.label == "Scheduler" => "waiting for the scheduler",
        _ => return reason.text,
    };
    general.to_owned()
}

impl UsageRow {
    pub fn add(&mut self, other: &Self) {
        self.running += other.running;
        self.pending += other.pending;
        self.cpus = self.cpus.saturating_add(other.cpus);
        self.memory_mb = self.memory_mb.saturating_add(other.memory_mb);
        self.gpus = self.gpus.saturating_add(other.gpus);
    }
}

fn row_of(job: &Job) -> UsageRow {
    if job.phase == Phase::Pending {
        return UsageRow {
            pending: 1,
            ..UsageRow::default()
        };
    }

    let held = job.resources();
    UsageRow {
        running: 1,
        cpus: if job.phase == Phase::Suspended {
            0
        } else {
            held.cpus
        },
        memory_mb: held.memory_mb,
        gpus: held.gpus(),
        ..UsageRow::default()
    }
}

#[derive(Default)]
struct Rows<'a>(HashMap<&'a str, UsageRow>);

impl<'a> Rows<'a> {
    fn add(&mut self, name: &'a str, row: &UsageRow) {
        self.0.entry(name).or_default().add(row);
    }

    fn largest_first(self) -> Vec<UsageRow> {
        let mut rows: Vec<_> = self.0.into_iter().collect();
        rows.sort_by_key(|(name, row)| (Reverse((row.cpus, row.pending)), *name));

        let named = rows.into_iter().map(|(name, row)| UsageRow {
            name: name.to_owned(),
            ..row
        });
        named.collect()
    }
}

#[cfg(test)]
mod tests {

    use wikigate_core::job::{Allocation, Resources, Share};

    use super::*;

    fn job(user: &str, phase: Phase, cpus: u64) -> Job {
        let resources = Resources {
            cpus,
            memory_mb: 100,
            gres: Vec::new(),
        };
        let share = Share {
            node: "n1".parse().unwrap(),
            tasks: 1,
            resources,
        };
        Job {
            user: user.into(),
            account: "physics".into(),
            phase,
            allocation: Allocation::new(vec![share]),
            ..Job::default()
        }
    }

    #[test]
    fn only_what_jobs_hold_now_is_summed() {
        let jobs = [
            job("ada", Phase::Running, 2),
            job("ada", Phase::Suspended, 16),
            job("ada", Phase::Completed, 32),
            job("bob", Phase::Running, 4),
            job("bob", Phase::Pending, 64),
            job("bob", Phase::Pending, 64),
            Job {
                hold: Some(PendingReason::Dependency),
                ..job("bob", Phase::Pending, 64)
            },
        ];
        let all = (1..)
            .zip(jobs)
            .map(|(number, job)| Job {
                id: number.into(),
                ..job
            })
            .collect();
        let usage = usage(&JobList {
            all,
            ..JobList::default()
        });

        let figures = |row: &UsageRow| {
            (
                row.name.clone(),
                row.running,
                row.pending,
                row.cpus,
                row.memory_mb,
            )
        };
        let users: Vec<_> = usage.users.iter().map(figures).collect();
        assert_eq!(
            users,
            [("bob".into(), 1, 3, 4, 100), ("ada".into(), 2, 0, 2, 200)]
        );
        assert_eq!(
            figures(&usage.accounts[0]),
            ("physics".into(), 3, 3, 6, 300)
        );

        let reasons: Vec<_> = usage
            .pending
            .iter()
            .map(|row| (&*row.reason, row.jobs))
            .collect();
        assert_eq!(reasons, [("Scheduler", 2), ("Dependency", 1)]);
    }
}
