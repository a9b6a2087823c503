//! What the agent holds on behalf of users, and how much of it each may have.

use anyhow::{Context, Result};
use bytes::Bytes;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use procfs::{Current, Meminfo};
use wikigate_host::quota::{Grant, Quota};
use wikigate_rank::protocol::cost;

/// The connections to a step's caller and to its supervisor, and its listeners.
const DESCRIPTORS_PER_STEP: u64 = 4;
/// A rank's socket, its gate, and the part of a checkpoint that it writes.
const DESCRIPTORS_PER_RANK: u64 = 3;
/// Steps of all users together. Each has two helper processes, of which one is outside any limit.
const MAX_STEPS: u64 = 2048;
/// By default, one user's messages may take this part of the node's memory, and at least so much.
const MESSAGES_PART_OF_MEMORY: u64 = 64;
const LEAST_MESSAGE_BYTES: u64 = 256 << 20;

#[derive(Clone)]
pub(super) struct Budgets {
    steps: Quota<String>,
    descriptors: Quota<String>,
    message_bytes: Quota<String>,
    /// The limit on open files that the agent was started with, which jobs get.
    pub open_files: u64,
}

/// It is held for as long as a step of ranks runs.
pub(super) struct StepGrant {
    _step: Grant<String>,
    _descriptors: Grant<String>,
}

/// A message's data, which counts against its user until the last copy is dropped.
struct Counted {
    data: Bytes,
    _grant: Grant<String>,
}

impl Budgets {
    /// Raises the agent's limit on open files as far as it goes.
    pub fn new(message_limit: Option<u64>) -> Result<Self> {
        let (open_files, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
        setrlimit(Resource::RLIMIT_NOFILE, most, most)?;

        let memory_bytes = Meminfo::current()?.mem_total;
        let by_default = (memory_bytes / MESSAGES_PART_OF_MEMORY).max(LEAST_MESSAGE_BYTES);

        Ok(Self {
            steps: Quota::new(MAX_STEPS),
            // The rest is for scripts, of which there is at most one for each CPU, and for the agent.
            descriptors: Quota::new(most / 4 * 3),
            message_bytes: Quota::new(message_limit.unwrap_or(by_default).saturating_mul(2)),
            open_files,
        })
    }

    pub fn add_step(&self, user: &String) -> Result<StepGrant> {
        let take = || {
            Some(StepGrant {
                _step: self.steps.take(user, 1)?,
                _descriptors: self.descriptors.take(user, DESCRIPTORS_PER_STEP)?,
            })
        };
        take().with_context(|| format!("{user} has as many steps on this node as one user may"))
    }

    pub fn add_rank(&self, user: &String) -> Result<Grant<String>> {
        let grant = self.descriptors.take(user, DESCRIPTORS_PER_RANK);
        grant.with_context(|| {
            format!("{user} has as many ranks on this node's channel as one user may")
        })
    }

    /// Sets room aside for a message of this size. [`counted`] ties it to the data.
    pub fn add_message(&self, user: &String, bytes: usize) -> Result<Grant<String>> {
        self.message_bytes.take(user, cost(bytes)).with_context(|| {
            format!(
                "{user}'s ranks have more unreceived messages on this node than its agent's \
                 --message-limit allows"
            )
        })
    }
}

pub(super) fn counted(data: Bytes, grant: Grant<String>) -> Bytes {
    Bytes::from_owner(Counted {
        data,
        _grant: grant,
    })
}

impl AsRef<[u8]> for Counted {
    fn as_ref(&self) -> &[u8] {
        &self.data
    }
}
