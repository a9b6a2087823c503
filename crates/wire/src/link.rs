//! The lasting connection between the gateway and an agent that runs jobs.
//!
//! Each side repeats its whole state: the agent sends a [`Status`] at every interval and after each
//! change, and the gateway sends [`Orders`] in answer and after each change of its own. So nothing
//! is lost with a connection, or with the gateway.
//!
//! Orders renew the agent's lease. Without them, the agent may renew it by asking a [`Panel`].

use std::{ops::Range, time::Duration};

pub use crate::users::Users;
use serde::{Deserialize, Serialize};
use wikigate_core::{hostlist::Name, time::UnixMicros};

pub use crate::usage::Usage;
use crate::{
    Endpoint, Fault,
    checkpoint::{ChannelOrder, ChannelReport, CheckpointAccess},
    fault::shorten,
    launch::{Attempt, Incarnation, Start},
};

/// An agent pauses its jobs this many intervals after it last asked for a renewal that it got.
pub const LEASE_INTERVALS: u32 = 10;
/// The reason and the exit status of a job that has ended with [`End::OutOfMemory`].
pub const OUT_OF_MEMORY: &str = "it ran out of memory: ask for more with --mem";
pub const KILLED_STATUS: u8 = 128 + 9;

/// The request that opens a link.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Hello {
    pub name: Name,
    pub incarnation: Incarnation,
    pub users: Users,
    /// The highest job number that the node has seen, which a restored gateway may not know.
    #[serde(default)]
    pub last_job: u32,
    /// An agent of release 0.2 enforces nothing, and has none.
    #[serde(default)]
    pub controllers: Option<Controllers>,
}

/// Which limits the kernel enforces on a job's cgroup. The agent does what it can about the others.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Controllers {
    pub cpuset: bool,
    pub memory: bool,
    pub pids: bool,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Status {
    /// When this was sent, by the agent's own uptime.
    pub sent_at: Duration,
    pub attempts: Vec<Progress>,
    /// The agent's wall clock at that moment, which may be wrong.
    #[serde(default)]
    pub clock: Option<UnixMicros>,
    /// An agent of release 0.2 has none. It never renews a lease through witnesses, nor vouches.
    #[serde(default)]
    pub testimony: Option<Testimony>,
}

/// What the gateway needs to know before it gives a silent node's jobs away.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Testimony {
    /// The number of the panel that the agent would ask.
    pub panel: u64,
    /// How often the agent has told anybody, or itself, that it has no gateway.
    pub vouches: u64,
    /// The `sent_at` of the last orders on this link.
    pub heard: Duration,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    pub attempt: Attempt,
    /// No process of the attempt is left on this node, and none will start.
    pub is_stopped: bool,
    /// There is just time left to save the job before its limit.
    pub is_near_limit: bool,
    pub channels: Vec<ChannelReport>,
    #[serde(flatten)]
    pub findings: Findings,
}

/// What a node has seen of an attempt. Its JSON form is a store format of the agent.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Findings {
    /// Why the job is over, if this node is the one to know. A script that was stopped has none.
    pub end: Option<End>,
    /// When that was, or else when the last step here ended, by the agent's wall clock.
    pub ended_at: Option<UnixMicros>,
    /// Set if that end is not the job's own doing. It may have come through the user's hands.
    pub fault: Option<Fault>,
    /// What the agent itself has found wrong with its node.
    pub node_fault: Option<Fault>,
    /// A program of the job has been started here.
    pub has_started: bool,
    pub usage: Option<Usage>,
}

/// Its JSON form is a store format.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum End {
    Exited(u8),
    TimedOut,
    /// A process was killed because the job had taken more memory than it asked for.
    OutOfMemory,
    /// The job could not be started, or its `wikigate run` went away.
    Failed(String),
}

#[derive(Clone, Serialize, Deserialize)]
pub enum ToAgent {
    Orders(Orders),
    /// The script of an attempt. It is sent again on each new link, and starts only once.
    Script(Start),
    /// A signal for every process of the attempt, by a name such as `SIGUSR1`.
    Signal(Attempt, String),
    /// A line for the job's standard error.
    Notice(Attempt, String),
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Orders {
    /// The `sent_at` of the last status that the gateway heard. The lease counts from then.
    pub heard: Duration,
    pub interval: Duration,
    /// Any other attempt on the node has been given away, and must be killed without running again.
    pub attempts: Vec<Order>,
    /// Any other checkpoint on the node must be removed.
    pub checkpoints: Vec<CheckpointAccess>,
    /// By a clock of the gateway's, which means something on this link only.
    #[serde(default)]
    pub sent_at: Duration,
    /// It is empty for a node without jobs.
    #[serde(default)]
    pub panel: Panel,
    /// The highest job number that has been given out. The node repeats it in its [`Hello`].
    #[serde(default)]
    pub last_job: u32,
}

/// The agents to ask when the gateway is silent. If a majority have no gateway either, then no
/// gateway can be giving this node's jobs away, and its lease is renewed.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Panel {
    pub number: u64,
    pub witnesses: Vec<(Name, Endpoint)>,
}

/// A job's part of one node.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct NodeShare {
    /// The CPUs' numbers, from 0 to the node's count.
    pub cpus: Vec<Range<u32>>,
    /// It is 0 if the job has set none aside.
    pub memory_mb: u64,
    pub gpus: Vec<u32>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Order {
    pub attempt: Attempt,
    pub action: Action,
    /// Time that the job spends suspended or paused does not count.
    pub time_limit: Option<Duration>,
    /// The job has no script, and this is the node that its `wikigate run` must reach first.
    pub awaits_command: bool,
    pub channels: Vec<ChannelOrder>,
    #[serde(default)]
    pub user: String,
    #[serde(default)]
    pub share: NodeShare,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub warning: Option<Warning>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mail: Option<Mail>,
}

/// A signal that a job gets once, some time before its limit. Its JSON form is a store format.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Warning {
    /// A name such as `SIGUSR1`.
    pub signal: String,
    pub before: Duration,
    /// It goes to the script's own process, and otherwise to the ranks.
    pub is_for_script: bool,
}

/// What the user has asked to be mailed, which is up to the epilog. Its JSON form is a store format.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Mail {
    pub user: String,
    /// Such as `END,FAIL`.
    pub types: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Action {
    Run,
    Suspend,
    /// With a line for the job's standard error, unless the job ended by itself.
    Stop(Option<String>),
}

impl Controllers {
    /// What holds a job to its CPUs, to its memory, and to its number of processes.
    pub fn mechanisms(self) -> [&'static str; 3] {
        [
            if self.cpuset { "cpuset" } else { "affinity" },
            if self.memory { "memory.max" } else { "polling" },
            if self.pids { "pids.max" } else { "rlimit" },
        ]
    }
}

impl Progress {
    /// Whether nothing has happened to the attempt yet.
    pub fn is_blank(&self) -> bool {
        !self.is_stopped
            && !self.is_near_limit
            && self.channels.is_empty()
            && self.findings == Findings::default()
    }
}

impl Panel {
    /// How many of so many witnesses must vouch for a renewal.
    pub fn majority(witnesses: usize) -> usize {
        witnesses / 2 + 1
    }
}

impl Findings {
    /// Adds what was found later. The first end counts: a script that is stopped for its time
    /// limit also exits. Only a lack of memory may be found after the failure that it has caused.
    pub fn add(&mut self, mut later: Self) {
        later.shorten_reasons();

        let is_cause = later.end == Some(End::OutOfMemory) && self.end != Some(End::TimedOut);
        if self.end.is_none() || is_cause {
            let is_latest = later.end.is_some() || later.ended_at > self.ended_at;
            if is_latest {
                self.ended_at = later.ended_at;
            }
            self.end = later.end;
            self.fault = later.fault;
        }

        self.node_fault = self.node_fault.take().or(later.node_fault);
        self.has_started |= later.has_started;
        self.usage = self
            .usage
            .into_iter()
            .chain(later.usage)
            .reduce(Usage::plus);
    }

    fn shorten_reasons(&mut self) {
        if let Some(End::Failed(why)) = &mut self.end {
            shorten(why);
        }
        for fault in self.fault.iter_mut().chain(&mut self.node_fault) {
            shorten(&mut fault.why);
        }
    }

    /// The attempt is over because of a fault.
    pub fn failed(fault: Fault, now: UnixMicros) -> Self {
        Self {
            end: Some(End::Failed(fault.to_string())),
            ended_at: Some(now),
            fault: Some(fault),
            ..Self::default()
        }
    }
}
