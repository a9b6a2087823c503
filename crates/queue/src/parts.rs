//! The state that the rules share.

use std::{sync::Arc, time::Duration};

use wikigate_core::inventory::Snapshot;

use crate::{
    Effects, Witnesses,
    checkpoints::{Channels, Replicas},
    ledger::Ledger,
    links::Links,
    relations::Relations,
    scheduler::Scheduler,
    table::JobTable,
};

/// The settings that the queue follows.
#[derive(Clone, Copy)]
pub struct Timing {
    /// How often agents send their status.
    pub interval: Duration,
    /// How long ranks have to save once a round has begun, and a copy to be found after a restart.
    pub checkpoint_timeout: Duration,
    /// There is no scheduler, so the queue starts jobs by itself.
    pub starts_in_order: bool,
}

/// What the rules work on.
pub(crate) struct Parts {
    pub timing: Timing,
    /// How long the agents have been listened to. Their silence is measured by it.
    pub uptime: Duration,
    pub nodes: Arc<Snapshot>,
    pub jobs: JobTable,
    pub ledger: Ledger,
    pub links: Links,
    pub witnesses: Witnesses,
    pub scheduler: Scheduler,
    pub relations: Relations,
    pub channels: Channels,
    pub replicas: Replicas,
    pub effects: Effects,
}
