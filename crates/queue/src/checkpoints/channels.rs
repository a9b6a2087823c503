//! What has been heard of the jobs that use the channel.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use wikigate_core::{hostlist::Name, job::JobId};
use wikigate_wire::checkpoint::ChannelReport;

/// The active jobs that use the channel, or that are to be saved.
#[derive(Default)]
pub(crate) struct Channels {
    pub(super) statuses: BTreeMap<JobId, ChannelStatus>,
    /// Those to look at again. One look at a wide job serves the statuses of many nodes.
    pub(super) with_news: BTreeSet<JobId>,
}

#[derive(Default)]
pub(super) struct ChannelStatus {
    pub(super) reports: BTreeMap<Name, Vec<ChannelReport>>,
    /// When the wait for the present order or phase began, by the queue's uptime.
    pub(super) since: Duration,
    /// The steps whose restart has been put in the history.
    pub(super) announced: BTreeSet<u64>,
}

impl Channels {
    pub fn wake(&mut self, id: JobId) {
        if self.statuses.contains_key(&id) {
            self.with_news.insert(id);
        }
    }

    /// Has the intervals and deadlines of all jobs looked at.
    pub fn wake_all(&mut self) {
        self.with_news.extend(self.statuses.keys());
    }

    pub fn restart_clocks(&mut self) {
        for status in self.statuses.values_mut() {
            status.since = Duration::ZERO;
        }
    }

    pub(super) fn status(&mut self, id: JobId, uptime: Duration) -> &mut ChannelStatus {
        self.statuses.entry(id).or_insert_with(|| ChannelStatus {
            since: uptime,
            ..ChannelStatus::default()
        })
    }
}
