//! The lasting connection between the gateway and an agent that runs jobs.
//!
//! Each side repeats its whole state: the agent sends a [`Status`] at every interval and after each
//! change, and the gateway sends [`Orders`] in answer and after each change of its own. So nothing
//! is lost with a connection, or with the gateway.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use wikigate_core::hostlist::Name;

use crate::{
    checkpoint::{ChannelOrder, ChannelReport, CheckpointAccess},
    launch::{Attempt, Incarnation, Start},
};

/// An agent pauses its jobs this many intervals after it sent the last status that was answered.
pub const LEASE_INTERVALS: u32 = 10;

/// The request that opens a link.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Hello {
    pub name: Name,
    pub incarnation: Incarnation,
    pub users: Users,
}

/// Whose jobs an agent runs.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Users {
    All,
    AllButRoot,
    Only(String),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Status {
    /// When this was sent, by the agent's own clock.
    pub sent_at: Duration,
    pub attempts: Vec<Progress>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    pub attempt: Attempt,
    /// Why the job is over, if this node is the one to know.
    pub end: Option<End>,
    /// No process of the attempt is left on this node, and none will start.
    pub is_stopped: bool,
    /// There is just time left to save the job before its limit.
    pub is_near_limit: bool,
    pub channels: Vec<ChannelReport>,
}

/// Its JSON form is a store format.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum End {
    Exited(u8),
    TimedOut,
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

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Orders {
    /// The `sent_at` of the last status that the gateway heard. The lease counts from then.
    pub heard: Duration,
    pub interval: Duration,
    /// Any other attempt on the node has been given away, and must be killed without running again.
    pub attempts: Vec<Order>,
    /// Any other checkpoint on the node must be removed.
    pub checkpoints: Vec<CheckpointAccess>,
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
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Action {
    Run,
    Suspend,
    /// With a line for the job's standard error, unless the job ended by itself.
    Stop(Option<String>),
}

impl Users {
    pub fn includes(&self, user: &str) -> bool {
        match self {
            Self::All => true,
            Self::AllButRoot => user != "root",
            Self::Only(own) => user == own,
        }
    }

    /// Why a user is not included.
    pub fn restriction(&self) -> String {
        match self {
            Self::All | Self::AllButRoot => {
                "its agent runs no job as root without --allow-root".into()
            }
            Self::Only(own) => format!("its agent is not root, so it runs only {own}'s jobs"),
        }
    }
}
