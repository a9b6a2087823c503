//! The jobs that have no hold, and that Maui is not offered all the same.

use std::fmt;

use foldhash::{HashMap, HashSet};

use super::JobId;

/// Why Maui was not offered a job that has no hold.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Omission {
    /// Maui holds no more jobs, or its reply has no more room.
    QueueFull,
    /// The job needs more nodes than Maui can give to one job.
    TooLarge,
    /// Maui cannot count what the job needs, so it is offered only while there is room for it.
    NoRoom,
}

impl Omission {
    pub fn label(self) -> &'static str {
        match self {
            Self::QueueFull => "SchedulerFull",
            Self::TooLarge => "TooLargeForScheduler",
            Self::NoRoom => "Resources",
        }
    }
}

impl fmt::Display for Omission {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::QueueFull => "it waits for a place in the scheduler's queue, which is full",
            Self::TooLarge => "it needs more nodes than Maui can give to one job",
            Self::NoRoom => "it waits for room on the nodes that can run it",
        })
    }
}

/// What one reply to Maui left out. Its size depends on Maui's table, and not on the length of the queue.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Omissions {
    /// Jobs that have a place in Maui's table.
    pub of_placed: HashMap<JobId, Omission>,
    /// If some jobs got no place: the last job that there was, and the waiting jobs that did get one.
    pub full_table: Option<(JobId, HashSet<JobId>)>,
}

impl Omissions {
    /// This has a meaning only for a pending job without a hold.
    pub fn get(&self, id: JobId) -> Option<Omission> {
        match &self.full_table {
            Some((last, placed)) if id <= *last && !placed.contains(&id) => {
                Some(Omission::QueueFull)
            }
            _ => self.of_placed.get(&id).copied(),
        }
    }
}
