//! The Wiki protocol, as bytes in and bytes out.

pub mod checksum;
pub mod frame;
mod ledger;
pub mod maui;
pub mod moab;
pub mod nodes;
mod record;
pub mod request;

use std::{collections::BTreeSet, fmt};

pub use ledger::Ledger;
pub use record::records_head;
use serde::{Deserialize, Serialize};

use crate::{
    job::{Job, JobId, JobList},
    time::UnixSeconds,
};

const MAX_REFUSAL_CHARS: usize = 600;

/// Which attributes a client is sent.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Dialect {
    /// Only attributes of the Wiki specification, and nothing folded.
    Maui,
    /// What Slurm's `sched/wiki2` sent.
    Moab,
}

/// What is folded for Moab: `USEHOSTEXP`, and `HostFormat` in `wiki.conf`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum HostFormat {
    /// `F`, or 0: every host is listed.
    List,
    /// `T`, or 1: task lists are folded.
    Tasks,
    /// `N`, or 2: task lists and node records are folded.
    Nodes,
}

impl HostFormat {
    pub fn letter(self) -> &'static str {
        match self {
            Self::List => "F",
            Self::Tasks => "T",
            Self::Nodes => "N",
        }
    }
}

/// One GETJOBS.
#[derive(Debug, Clone, Copy)]
pub struct JobQuery<'a> {
    pub jobs: &'a JobList,
    /// `None` for all.
    pub ids: Option<&'a BTreeSet<JobId>>,
    /// A job that is only in these is not listed.
    pub hidden_partitions: &'a [String],
    /// Nothing has changed since the client last asked, so `STATE` is enough.
    pub is_brief: bool,
    pub now: UnixSeconds,
}

impl<'a> JobQuery<'a> {
    pub fn all(jobs: &'a JobList, now: UnixSeconds) -> Self {
        Self {
            jobs,
            ids: None,
            hidden_partitions: &[],
            is_brief: false,
            now,
        }
    }

    fn selected(self) -> impl Iterator<Item = &'a Job> {
        self.jobs.jobs().filter(move |job| {
            let partitions = &job.request.partitions;
            let is_hidden = !partitions.is_empty()
                && partitions
                    .iter()
                    .all(|name| self.hidden_partitions.contains(name));
            !is_hidden && self.ids.is_none_or(|ids| ids.contains(&job.id))
        })
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Code {
    TooBig = -236,
    BadFrame = -240,
    BadLength = -244,
    CutShort = -246,
    Malformed = -300,
    Stale = -350,
    NotAllowed = -420,
    BadChecksum = -422,
    Failed = -700,
    Unavailable = -730,
    NotSupported = -810,
}

impl Code {
    pub fn because(self, text: impl fmt::Display) -> Refusal {
        Refusal {
            code: self,
            text: text.to_string(),
        }
    }
}

/// An answer other than success. It prints as the reply's data.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Refusal {
    pub code: Code,
    pub text: String,
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Clients search a reply for `SC=` and `ARG=`, and the text may quote the request.
        let text = record::blanked(&self.text).replace(['#', '='], " ");
        write!(
            f,
            "SC={} RESPONSE={text:.MAX_REFUSAL_CHARS$}",
            self.code as i32
        )
    }
}
