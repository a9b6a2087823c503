//! `why` for a whole array.

use std::collections::BTreeMap;

use anyhow::Result;
use wikigate_core::job::JobId;

use crate::{
    api::{JobPage, TimedJob},
    client::Client,
};

/// The listed tasks of the array with this number, if it is one.
pub(super) fn tasks(client: &Client, array: JobId) -> Result<Vec<(u32, TimedJob)>> {
    let query = [("search", array.to_string())];
    let page: JobPage = client.json(client.get(&["v1", "jobs"]).query(&query))?;

    let task = |timed: TimedJob| {
        let id: JobId = timed.job.id.parse().ok()?;
        Some((id.task.filter(|_| array.covers(id))?, timed))
    };
    Ok(page.jobs.into_iter().filter_map(task).collect())
}

/// The tasks that have one description, as in `7_[1-3,8]`, with that description.
pub(super) fn groups(
    array: JobId,
    tasks: &[(u32, TimedJob)],
    describe: impl Fn(&TimedJob) -> String,
) -> Vec<(String, String)> {
    let mut groups: BTreeMap<String, Vec<u32>> = BTreeMap::new();
    for (index, task) in tasks {
        groups.entry(describe(task)).or_default().push(*index);
    }

    let mut groups = Vec::from_iter(groups);
    groups.sort_by(|(_, first), (_, second)| first.cmp(second));
    let named = groups.into_iter();
    named
        .map(|(description, indexes)| (format!("{array}_[{}]", ranges(&indexes)), description))
        .collect()
}

fn ranges(indexes: &[u32]) -> String {
    let runs = indexes.chunk_by(|first, second| second.checked_sub(*first) == Some(1));
    let ranges = runs.map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    ranges.collect::<Vec<_>>().join(",")
}
