//! What the driver is sent, and what it answers.

use std::{sync::Arc, time::Instant};

use foldhash::HashSet;
use tokio::sync::oneshot;
use wikigate_core::job::{Command, JobId};
use wikigate_slurm::{Conditions, SlurmJob, Version};

use crate::{
    api::Entry,
    service::{Result, jobs::JobError},
};

pub(super) enum Input {
    Reading(Box<Reading>, oneshot::Sender<Result<Feedback>>),
    Command(Box<Request>),
}

/// What one poll found.
pub(super) struct Reading {
    pub term: u64,
    pub version: Version,
    pub conditions: Arc<Conditions>,
    /// The names of the gate's reservation and of the fences, if this poll has read them.
    pub own_reservations: Vec<String>,
    pub was_gate_open: bool,
    /// The jobs were like this at that moment or later.
    pub began: Instant,
    pub jobs: Vec<SlurmJob>,
    /// The sorted numbers of the jobs that were read, unless all were.
    pub numbers: Option<Vec<u32>>,
}

impl Default for Reading {
    fn default() -> Self {
        Self {
            term: 0,
            version: Version::default(),
            conditions: Arc::default(),
            own_reservations: Vec::new(),
            was_gate_open: false,
            began: Instant::now(),
            jobs: Vec::new(),
            numbers: None,
        }
    }
}

/// What the next poll must know.
#[derive(Default)]
pub(super) struct Feedback {
    /// The numbers of the jobs that commands have changed.
    pub commanded: HashSet<u32>,
    pub job_count: usize,
    /// Some jobs run, and others may start when those end.
    pub awaits_ends: bool,
}

pub(super) struct Request {
    pub id: JobId,
    pub command: Command,
    /// For the history.
    pub entry: Entry,
    pub answer: oneshot::Sender<Answer>,
}

pub(super) struct Answer {
    pub result: Result<(), JobError>,
    /// The history needs no further entry.
    pub is_recorded: bool,
}

impl From<Result<(), JobError>> for Answer {
    fn from(result: Result<(), JobError>) -> Self {
        Self {
            result,
            is_recorded: false,
        }
    }
}
