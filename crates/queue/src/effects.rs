//! What the queue asks of the world.

use std::collections::{BTreeMap, BTreeSet};

use wikigate_core::{
    hostlist::Name,
    job::{EndedAttempt, JobId},
};
use wikigate_wire::link::ToAgent;

/// What has happened since the caller last asked, in the order in which to act on it.
#[derive(Default)]
pub struct Effects {
    /// The nodes to take out of service, each with its cause.
    pub drains: BTreeMap<Name, String>,

    /// The jobs to store and publish again. One that has no record now must be removed.
    pub jobs: BTreeSet<JobId>,
    pub ended_attempts: Vec<EndedAttempt>,
    pub events: Vec<Event>,
    /// The last id or the witnesses must be stored again.
    pub has_new_head: bool,

    /// The nodes whose agents must be sent their orders.
    pub orders: BTreeSet<Name>,
    /// The jobs whose scripts must be sent, after the orders.
    pub scripts: BTreeSet<JobId>,
    pub messages: Vec<(Name, ToAgent)>,
    /// The nodes to which a job lost a connection. They may no longer be reachable.
    pub probes: BTreeSet<Name>,

    /// The nodes whose agents may have become ready for jobs, or have ceased to be.
    pub readiness: BTreeSet<Name>,
    /// The nodes whose use has changed.
    pub usage: BTreeSet<Name>,
    /// The jobs that only need publishing.
    pub views: BTreeSet<JobId>,
}

/// Something that the queue did by itself, for the history.
#[derive(Debug, Clone, PartialEq)]
pub struct Event {
    pub action: &'static str,
    pub job: JobId,
    pub nodes: String,
    pub reason: Option<String>,
}

impl Effects {
    /// That a task of an array has started or succeeded is left to its record, since one array
    /// would otherwise fill the history.
    pub(crate) fn note(&mut self, event: Event) {
        if event.job.task.is_none() || event.reason.is_some() {
            self.events.push(event);
        }
    }

    /// Adds what is to be sent and published of effects that have been stored after these.
    pub fn extend(&mut self, later: Self) {
        self.jobs.extend(later.jobs);
        self.orders.extend(later.orders);
        self.scripts.extend(later.scripts);
        self.messages.extend(later.messages);
        self.probes.extend(later.probes);
        self.readiness.extend(later.readiness);
        self.usage.extend(later.usage);
        self.views.extend(later.views);
    }

    pub fn has_anything_to_store(&self) -> bool {
        self.has_new_head
            || !self.jobs.is_empty()
            || !self.events.is_empty()
            || !self.ended_attempts.is_empty()
    }
}
