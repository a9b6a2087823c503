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

use foldhash::HashMap;
pub use ledger::Ledger;
pub use record::records_head;
use serde::{Deserialize, Serialize};

use crate::{
    job::{Job, JobEntry, JobId, JobList},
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
    /// A job that is only in these is listed only if it is named.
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

    /// The named jobs, or else all that are not hidden.
    fn selected(self) -> impl Iterator<Item = &'a JobEntry> {
        let mut hidden_lines = HashMap::default();
        let is_shown = move |entry: &&JobEntry| {
            let is_hidden = || is_hidden(&entry.job, self.hidden_partitions);
            self.hidden_partitions.is_empty()
                || !*hidden_lines.entry(entry.line).or_insert_with(is_hidden)
        };

        let all = self.ids.is_none().then(|| self.jobs.all.entries());
        let named = self.ids.into_iter().flatten();
        let named = named.filter_map(|id| self.jobs.all.entry(id));
        all.into_iter().flatten().filter(is_shown).chain(named)
    }
}

fn is_hidden(job: &Job, hidden_partitions: &[String]) -> bool {
    let partitions = &job.request.partitions;
    !partitions.is_empty()
        && partitions
            .iter()
            .all(|name| hidden_partitions.contains(name))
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
            code: self as i32,
            text: text.to_string(),
        }
    }
}

/// An answer other than success. It prints as the reply's data.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Refusal {
    /// A [`Code`], or the one of Moab's for a start that is refused.
    pub code: i32,
    pub text: String,
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Clients search a reply for `SC=` and `ARG=`, and the text may quote the request.
        let text = record::blanked(&self.text).replace(['#', '='], " ");
        write!(f, "SC={} RESPONSE={text:.MAX_REFUSAL_CHARS$}", self.code)
    }
}
