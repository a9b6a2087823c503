//! What is stored about a job's checkpoints. The JSON of every type here is a store format.

use std::{collections::BTreeSet, ops::Range};

use serde::{Deserialize, Serialize};
use wikigate_channel::{Part, Phase, Round, Rounds};
use wikigate_core::job::JobId;
use wikigate_core::{hostlist::Name, job, time::UnixSeconds};
use wikigate_pmi::Rank;
use wikigate_wire::checkpoint::{CheckpointAccess, CheckpointId, StepName};

/// A job keeps the last checkpoints of so many `run` commands.
const MAX_CHECKPOINTS: usize = 8;

/// What outlasts an attempt.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Checkpoints {
    pub(crate) interval_seconds: Option<u64>,
    pub(crate) last_round: Round,
    /// The last checkpoint of each `run` command, with the newest at the end.
    #[serde(rename = "whole")]
    pub(crate) complete: Vec<Checkpoint>,
    /// The newest, which is still shown after the job's end has removed it.
    pub(crate) last: Option<job::Checkpoint>,
    /// What has gone wrong since the last checkpoint or order.
    pub(crate) failure: Option<String>,
    /// How many attempts in a row have come near the time limit without resuming anything.
    pub(crate) fruitless_attempts: u32,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Checkpoint {
    pub number: Round,
    pub layout: CopyLayout,
    /// One for each rank.
    pub parts: Vec<Part>,
}

/// Whose checkpoint it is, and where its parts lie.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct CopyLayout {
    pub name: StepName,
    pub secret: String,
    /// In the order of the ranks, which is also that of the nodes' names.
    pub members: Vec<Member>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Member {
    pub node: Name,
    pub partner: Name,
    pub ranks: Range<Rank>,
}

/// What ends with an attempt.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct AttemptCheckpoints {
    pub(crate) has_used_channel: bool,
    pub(crate) has_resumed: bool,
    /// The steps that have been heard of near the time limit.
    pub(crate) steps_near_limit: BTreeSet<u64>,
    /// The commands that have run twice at once. A race decides which of the two counts as the
    /// first, so after a restart each could get the other's state.
    pub(crate) twin_commands: BTreeSet<u64>,
    pub(crate) first_round: Option<Round>,
    /// How many orders have come to nothing.
    pub(crate) failures: u32,
    /// What the next round is to be for.
    pub(crate) order: Option<Purpose>,
    pub(crate) latest: Option<Latest>,
    /// When the last round ended, or the last order came to nothing.
    pub(crate) idle_since: Option<UnixSeconds>,
}

/// The attempt's latest round, which may be over.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Latest {
    pub step: u64,
    pub purpose: Purpose,
    pub rounds: Rounds,
    pub layout: CopyLayout,
}

/// When two meet, the later in this list counts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Purpose {
    /// Nobody waits for it: the interval is over, or the job has just resumed.
    Routine,
    Save,
    /// The job is requeued if it is saved, and runs on if not.
    SaveAndStop,
    /// The job is requeued either way.
    Requeue,
}

impl Checkpoints {
    pub fn every(interval_seconds: Option<u64>) -> Self {
        Self {
            interval_seconds,
            ..Self::default()
        }
    }

    /// Keeps a checkpoint in place of its command's last one.
    ///
    /// If there are too many, one of this attempt's own goes. An older one is of a command that the
    /// restarted script has not reached yet, and holds the work that was interrupted.
    pub(crate) fn keep(&mut self, checkpoint: Checkpoint, first_of_attempt: Round) {
        self.complete
            .retain(|earlier| earlier.layout.name != checkpoint.layout.name);

        if self.complete.len() >= MAX_CHECKPOINTS {
            let mut numbers = self.complete.iter().map(|earlier| earlier.number);
            let own = numbers.position(|number| number >= first_of_attempt);
            self.complete.remove(own.unwrap_or(0));
        }
        self.complete.push(checkpoint);
    }
}

impl Purpose {
    pub fn stops(self) -> bool {
        self >= Self::SaveAndStop
    }
}

impl AttemptCheckpoints {
    /// Whether the job is requeued after the round that is ordered, however that ends.
    pub(crate) fn will_requeue(&self) -> bool {
        self.purpose() == Some(Purpose::Requeue)
    }

    /// Ranks that have saved and wait to be stopped use none of the job's time, however long the
    /// copies take.
    pub(crate) fn awaits_last_copies(&self) -> bool {
        let round = self.open_round().map(|latest| latest.rounds);
        round.is_some_and(|round| round.stops && round.phase == Phase::Copying)
    }

    pub(crate) fn open_round(&self) -> Option<&Latest> {
        self.latest
            .as_ref()
            .filter(|latest| latest.rounds.is_open())
    }

    /// What is being done or waits to be done, if anything.
    pub(crate) fn purpose(&self) -> Option<Purpose> {
        self.order
            .max(self.open_round().map(|latest| latest.purpose))
    }
}

impl CopyLayout {
    pub fn access(&self, job: JobId, number: Round) -> CheckpointAccess {
        CheckpointAccess {
            user: String::new(),
            id: CheckpointId::new(job, number),
            secret: self.secret.clone(),
        }
    }

    pub fn member_on(&self, node: &Name) -> Option<&Member> {
        let index = self
            .members
            .binary_search_by(|member| member.node.cmp(node));
        self.members.get(index.ok()?)
    }

    pub fn member_with(&self, rank: Rank) -> Option<&Member> {
        let index = self
            .members
            .partition_point(|member| member.ranks.end <= rank);
        self.members.get(index)
    }
}
