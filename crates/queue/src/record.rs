//! What is stored about a job. The JSON of every type here is a store format.

use std::{ops::Range, sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};
use wikigate_core::{
    hostlist::Name,
    inventory::Gres,
    job::{Allocation, JobId, PendingReason, Phase, Request, Share},
    time::UnixSeconds,
};
use wikigate_wire::{
    Fault, Identity,
    launch::{Attempt, Incarnation},
    link::{Mail, Usage, Warning},
};

use crate::{
    Checkpoints, Dependency, Error, Result, array::Array, checkpoints::AttemptCheckpoints,
    outcome::Outcome,
};

/// The limit on a job's `--gres`.
pub const MAX_GRES_BYTES: usize = 1024;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Record {
    /// The tasks of an array have one number, and share its request and its [`Payload`](crate::Payload).
    #[serde(rename = "id")]
    pub number: u32,
    pub task: Option<u32>,
    /// A task's own job number, for scripts that name their files after it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub serial: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub array: Option<Array>,
    pub name: String,
    pub user: String,
    /// The user's number on the gateway's machine, if the name is known there.
    pub uid: Option<u32>,
    pub group: String,
    pub account: String,
    pub qos: String,
    pub comment: String,
    pub submit_host: String,
    pub wckey: String,
    pub directory: String,
    /// If not, the job ends with the `wikigate run` that submitted it.
    pub has_script: bool,
    pub restartable: bool,
    pub restarts: u32,
    pub request: Arc<Request>,
    /// What the user gave as `--ntasks-per-node`. With `--ntasks`, some nodes may have fewer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_tasks_per_node: Option<u64>,
    pub time_limit_seconds: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warning: Option<Warning>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mail: Option<Mail>,
    /// What it still waits for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dependency: Option<Arc<Dependency>>,
    #[serde(rename = "holder")]
    pub held_by: Option<HeldBy>,
    pub submitted_at: UnixSeconds,
    pub not_before: Option<UnixSeconds>,
    pub state: State,
    pub checkpoints: Checkpoints,
    pub setbacks: Setbacks,
    /// About the size of its [`Payload`](crate::Payload).
    pub payload_bytes: usize,
    /// Its place in line, if it has given up the one that it had from its submission.
    pub turn: Option<Turn>,
}

/// A place in line: behind the job with this number, and behind those that got such a place earlier.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Turn {
    pub number: u32,
    pub since: UnixSeconds,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum HeldBy {
    Owner,
    Administrator,
    /// For this cause. The owner may release it.
    Gateway(String),
}

/// What faults have done to the job's earlier attempts.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Setbacks {
    /// How many attempts never got as far as the script.
    pub failed_launches: u32,
    /// How many nodes the job has excluded after an unclear fault.
    pub avoided_nodes: u32,
    /// How many attempts were interrupted since the job was last saved or released.
    pub interruptions: u32,
    /// The nodes to drain once the job has started on another.
    pub suspects: Vec<Fault>,
    /// The last attempt, if its first node was given up. That node may yet report its end.
    pub unconfirmed: Option<Box<Run>>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub enum State {
    #[default]
    Pending,
    Active(Box<Run>),
    Over {
        outcome: Outcome,
        allocation: Allocation,
        started_at: Option<UnixSeconds>,
        ended_at: UnixSeconds,
        #[serde(default)]
        usage: Option<Usage>,
        /// It is false only for a job that ended under release 0.2, which kept no records.
        #[serde(default)]
        is_recorded: bool,
    },
}

/// A job's present attempt.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Run {
    pub stage: Stage,
    pub allocation: Allocation,
    /// One for each share of the allocation.
    pub hosts: Vec<Host>,
    pub started_at: UnixSeconds,
    /// The nodes' leases are counted in this interval, even if the setting changes.
    pub interval: Duration,
    pub secret: String,
    #[serde(default, rename = "saving")]
    pub checkpoints: AttemptCheckpoints,
    #[serde(default)]
    pub partition: String,
    /// The newest panel of witnesses at the start. Its nodes know no older one.
    #[serde(default)]
    pub panel: u64,
    #[serde(default)]
    pub launch: LaunchState,
    /// Without a suspension that is still going on.
    #[serde(default)]
    pub suspended_seconds: u64,
    /// When the job's work ended, once a node has said so.
    #[serde(default)]
    pub ended_at: Option<UnixSeconds>,
}

/// Whether the script has been started.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub enum LaunchState {
    #[default]
    Unknown,
    Started,
    NeverStarted,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Host {
    /// The agent's enrolment.
    pub identity: Identity,
    pub incarnation: Incarnation,
    pub gpus: Vec<u32>,
    #[serde(default)]
    pub cpus: Vec<Range<u32>>,
    /// Nothing of the attempt can run on this node any more.
    #[serde(default)]
    pub is_vacated: bool,
    #[serde(default)]
    pub usage: Option<Usage>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Stage {
    /// A scheduler has started it in the place of these attempts, which are on their way out.
    Starting {
        after: Vec<Attempt>,
    },
    Running,
    Suspended {
        since: UnixSeconds,
    },
    Stopping(Outcome),
}

impl Record {
    pub fn id(&self) -> JobId {
        JobId {
            number: self.number,
            task: self.task,
        }
    }

    /// The number that Slurm's variables and patterns give for this job or task.
    pub(crate) fn own_number(&self) -> u32 {
        self.serial.unwrap_or(self.number)
    }

    pub fn attempt(&self) -> Attempt {
        Attempt::new(self.id(), self.restarts)
    }

    pub fn phase(&self) -> Phase {
        match &self.state {
            State::Pending => Phase::Pending,
            State::Active(run) => match run.stage {
                Stage::Starting { .. } => Phase::Starting,
                Stage::Running => Phase::Running,
                Stage::Suspended { .. } => Phase::Suspended,
                Stage::Stopping(_) => Phase::Completing,
            },
            State::Over { outcome, .. } => outcome.phase(),
        }
    }

    /// Release 0.2 stored a `--gres` of any length, as long as it asked for none of the resources
    /// that no node has. Such jobs could together take more memory than the gateway has.
    pub fn without_oversized_gres(mut self) -> Self {
        if self.gres_bytes() > MAX_GRES_BYTES {
            let gres = &mut Arc::make_mut(&mut self.request).gres_per_node;
            gres.retain(|gres| gres.count > 0);
            gres.shrink_to_fit();
        }
        self
    }

    pub(crate) fn gres_bytes(&self) -> usize {
        let bytes = |gres: &Gres| gres.name.len() + gres.kind.as_ref().map_or(0, |kind| kind.len());
        self.request.gres().map(bytes).sum()
    }

    pub(crate) fn turn(&self) -> Turn {
        self.turn.unwrap_or(Turn {
            number: self.number,
            since: UnixSeconds(i64::MIN),
        })
    }

    pub(crate) fn hold(&self) -> Option<PendingReason> {
        Some(match self.held_by.as_ref()? {
            HeldBy::Owner => PendingReason::Owner,
            HeldBy::Administrator => PendingReason::Administrator,
            HeldBy::Gateway(why) => PendingReason::Fault(format!(
                "{why}; it is held until `wikigate release {}`",
                self.id()
            )),
        })
    }

    pub(crate) fn run(&self) -> Option<&Run> {
        match &self.state {
            State::Active(run) => Some(run),
            State::Pending | State::Over { .. } => None,
        }
    }

    pub(crate) fn run_mut(&mut self) -> Option<&mut Run> {
        match &mut self.state {
            State::Active(run) => Some(run),
            State::Pending | State::Over { .. } => None,
        }
    }

    pub(crate) fn require(&self, phases: &[Phase], wanted: &'static str) -> Result<()> {
        let phase = self.phase();
        if !phases.contains(&phase) {
            return Err(Error::WrongPhase {
                job: self.id(),
                phase,
                wanted,
            });
        }
        Ok(())
    }
}

impl Run {
    pub fn position(&self, node: &Name) -> Option<usize> {
        self.allocation
            .binary_search_by(|share| share.node.cmp(node))
            .ok()
    }

    /// `None` unless the attempt may still have processes on the node.
    pub fn place_on(&self, node: &Name) -> Option<(&Share, &Host)> {
        let position = self.position(node)?;
        let host = self.hosts.get(position).filter(|host| !host.is_vacated)?;
        Some((self.allocation.get(position)?, host))
    }

    /// The nodes on which the attempt may still have processes.
    pub fn places(&self) -> impl Iterator<Item = (&Share, &Host)> {
        let all = self.allocation.iter().zip(&self.hosts);
        all.filter(|(_, host)| !host.is_vacated)
    }

    /// Why the attempt is stopping, if it is.
    pub fn outcome(&self) -> Option<&Outcome> {
        match &self.stage {
            Stage::Stopping(outcome) => Some(outcome),
            _ => None,
        }
    }

    /// Whether its nodes will be free soon, whatever else happens.
    pub fn is_leaving(&self) -> bool {
        self.outcome().is_some() || self.checkpoints.will_requeue()
    }

    pub fn usage(&self) -> Option<Usage> {
        let measured = self.hosts.iter().filter_map(|host| host.usage);
        measured.reduce(Usage::plus)
    }
}

pub(crate) fn random_secret() -> Result<String, getrandom::Error> {
    Ok(format!(
        "{:016x}{:016x}",
        getrandom::u64()?,
        getrandom::u64()?
    ))
}
