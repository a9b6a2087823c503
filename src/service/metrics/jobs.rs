//! Jobs, and who they belong to, as metrics.

use prometheus_client::registry::Registry;
use wikigate_core::job::{JobList, JobState};

use super::{BYTES_PER_MB, Gauges};
use crate::{api::UsageRow, service::job_reports::usage};

/// How many users, accounts or QOS have series of their own in one scrape.
const MAX_NAMES: usize = 50;
/// Stands for all the rest.
const OTHERS: &str = "(others)";

pub(super) fn register(registry: &mut Registry, list: &JobList, shows_names: bool) {
    let by_state = Gauges::register(registry, "jobs", "Jobs that have not ended, by state");
    for state in [
        JobState::Idle,
        JobState::Hold,
        JobState::Running,
        JobState::Suspended,
    ] {
        let count = list.jobs().filter(|job| job.state() == state).count();
        by_state.set(
            &[("state", &state.title().to_ascii_lowercase())],
            count as f64,
        );
    }

    let usage = usage(list);
    let by_reason = Gauges::register(registry, "pending_jobs", "Jobs that wait, by reason");
    for row in &usage.pending {
        by_reason.set(&[("reason", &row.reason)], row.jobs as f64);
    }

    if shows_names {
        register_rows(registry, "user", usage.users);
        register_rows(registry, "account", usage.accounts);
        register_rows(registry, "qos", usage.qos);
    }
}

fn register_rows(registry: &mut Registry, label: &'static str, rows: Vec<UsageRow>) {
    let mut gauges = |name, what| {
        Gauges::register(
            registry,
            &format!("{label}_{name}"),
            &format!("{what}, by {label}"),
        )
    };
    let jobs = gauges("jobs", "Jobs that have not ended");
    let cpus = gauges("cpus", "CPUs that jobs hold");
    let memory = gauges("memory_bytes", "Memory that jobs hold");
    let gpus = gauges("gpus", "GPUs that jobs hold");

    for row in bounded(rows) {
        let owner = (label, row.name.as_str());
        jobs.set(&[owner, ("state", "running")], row.running as f64);
        jobs.set(&[owner, ("state", "pending")], row.pending as f64);
        cpus.set(&[owner], row.cpus as f64);
        memory.set(&[owner], row.memory_mb as f64 * BYTES_PER_MB);
        gpus.set(&[owner], row.gpus as f64);
    }
}

/// Keeps the first rows, which are the largest, and sums the rest into one.
fn bounded(mut rows: Vec<UsageRow>) -> Vec<UsageRow> {
    if rows.len() <= MAX_NAMES {
        return rows;
    }

    let mut others = UsageRow {
        name: OTHERS.into(),
        ..UsageRow::default()
    };
    for row in rows.drain(MAX_NAMES..) {
        others.add(&row);
    }
    rows.push(others);
    rows
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn many_users_make_few_series_with_the_same_sum() {
        let row = |number| UsageRow {
            name: format!("user{number}"),
            cpus: 2,
            ..UsageRow::default()
        };
        let rows = bounded((0..1000).map(row).collect());

        assert_eq!(rows.len(), MAX_NAMES + 1);
        assert_eq!(rows[MAX_NAMES].name, OTHERS);
        assert_eq!(rows.iter().map(|row| row.cpus).sum::<u64>(), 2000);
    }
}
