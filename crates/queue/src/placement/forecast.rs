//! When the running jobs will have made room for a pending one, if each uses all of its time.

use foldhash::HashMap;
use wikigate_core::{
    hostlist::Name,
    job::{
        Forecast, JobId, JobList, Phase,
        placement::{Rooms, When},
    },
    time::UnixSeconds,
};

use super::bare_job;
use crate::{Error, Record, Result, ledger::Scope, queue::Parts, record::Stage};

/// A job without a time limit is taken to run for this long.
const YEAR_SECONDS: u64 = 365 * 24 * 3600;

pub(crate) fn forecast(
    parts: &Parts,
    id: JobId,
    not_before: Option<UnixSeconds>,
    is_offered: impl Fn(&Name) -> bool,
    now: UnixSeconds,
) -> Result<Forecast> {
    let record = parts.jobs.get(id)?;
    record.require(&[Phase::Pending], "pending")?;

    let ledger = &parts.ledger;
    let mut accounts: Vec<_> = ledger
        .names()
        .filter(|name| is_offered(name))
        .filter_map(|name| ledger.open_to(name, Scope::InService, &record.user, &record.request))
        .collect();
    accounts.sort_unstable_by_key(|account| &account.node.name);

    let ends: HashMap<_, _> = accounts
        .iter()
        .flat_map(|account| account.jobs())
        .filter_map(|id| Some((id, expected_end(parts.jobs.get(id).ok()?, now)?)))
        .collect();
    let earliest = now.max(not_before.max(record.not_before).unwrap_or(now));
    let mut times: Vec<_> = ends.values().map(|&end| end.max(earliest)).collect();
    times.push(earliest);
    times.sort_unstable();
    times.dedup();

    let job = bare_job(record);
    let no_jobs = JobList::default();
    let layout_at = |time: UnixSeconds| {
        let has_ended = |id| ends.get(&id).is_none_or(|&end| end <= time);
        let later = accounts
            .iter()
            .map(|account| account.without(has_ended).node);
        let nodes: Vec<_> = later.collect();
        Rooms::new(&nodes, &no_jobs).place(&job, When::Now, time)
    };

    let first = times.get(times.partition_point(|&time| layout_at(time).is_none()));
    let (starts_at, layout) = first
        .and_then(|&time| Some((time, layout_at(time)?)))
        .ok_or(Error::NoRoom(id))?;

    Ok(Forecast {
        starts_at,
        tasks: layout.allocation.tasks(),
        nodes: layout.allocation.hostlist(),
    })
}

/// Suspended time does not count against a limit. A job that still has its nodes ends after now.
fn expected_end(record: &Record, now: UnixSeconds) -> Option<UnixSeconds> {
    let run = record.run()?;
    let soon = now.plus_seconds(1);
    let counted_until = match run.stage {
        Stage::Stopping(_) => return Some(soon),
        Stage::Starting { .. } => run.started_at,
        Stage::Suspended { since } => since,
        Stage::Running => now,
    };

    let elapsed = counted_until
        .seconds_since(run.started_at)
        .max(0)
        .unsigned_abs();
    let used = elapsed.saturating_sub(run.suspended_seconds);
    let left = record
        .time_limit_seconds
        .unwrap_or(YEAR_SECONDS)
        .saturating_sub(used);
    Some(soon.max(UnixSeconds(now.0.saturating_add_unsigned(left))))
}
