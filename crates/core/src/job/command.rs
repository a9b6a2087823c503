use std::{fmt, str::FromStr};

use super::{Elapsed, TaskList};
use crate::time::UnixSeconds;

/// What a scheduler or an operator asks to be done to a job.
#[derive(Debug, Clone, PartialEq)]
pub enum Command {
    /// With no tasks, the back end chooses the nodes.
    Start {
        tasks: TaskList,
        comment: Option<String>,
    },
    Cancel {
        timed_out: bool,
        comment: Option<String>,
    },
    /// An administrator's hold, which the job's owner cannot lift.
    Hold,
    /// Lifts an administrator's or the owner's hold. The job then waits for the scheduler.
    Release,
    Suspend,
    Resume,
    Requeue,
    /// Frees a running job's nodes for another: it is requeued if it may be, and otherwise suspended.
    Preempt,
    /// Saves the job's ranks. If it `stops`, the job is requeued once they are saved.
    Checkpoint {
        stops: bool,
    },
    Signal(Signal),
    Notify(String),
    Modify(Vec<Modification>),
}

impl Command {
    /// The command's name in the history.
    pub fn action(&self) -> &'static str {
        match self {
            Self::Start { .. } => "start-job",
            Self::Cancel { .. } => "cancel-job",
            Self::Hold => "hold-job",
            Self::Release => "release-job",
            Self::Suspend => "suspend-job",
            Self::Resume => "resume-job",
            Self::Requeue => "requeue-job",
            Self::Preempt => "preempt-job",
            Self::Checkpoint { .. } => "checkpoint-job",
            Self::Signal(_) => "signal-job",
            Self::Notify(_) => "notify-job",
            Self::Modify(_) => "modify-job",
        }
    }

    /// The command's arguments, for the history.
    pub fn detail(&self) -> Option<String> {
        match self {
            Self::Cancel {
                timed_out: true,
                comment: None,
            } => Some("over its time limit".to_owned()),
            Self::Start { comment, .. } | Self::Cancel { comment, .. } => comment.clone(),
            Self::Hold
            | Self::Release
            | Self::Suspend
            | Self::Resume
            | Self::Requeue
            | Self::Preempt => None,
            Self::Checkpoint { stops } => stops.then(|| "and stop".to_owned()),
            Self::Signal(signal) => Some(signal.to_string()),
            Self::Notify(text) => Some(text.clone()),
            Self::Modify(changes) => {
                let changes: Vec<_> = changes.iter().map(Modification::to_string).collect();
                Some(changes.join(", "))
            }
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub enum Modification {
    Account(String),
    Comment(String),
    Dependency(String),
    Gres(String),
    /// A hostlist, which is empty to require no node.
    RequiredNodes(String),
    Name(String),
    NotBefore(UnixSeconds),
    /// The least number of nodes. The most is raised to it if need be.
    Nodes(u64),
    Partition(String),
    /// A constraint, such as `ib&ssd`.
    Features(String),
    TimeLimit {
        /// 0 is no limit.
        seconds: u64,
    },
    Wckey(String),
}

impl fmt::Display for Modification {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Account(account) => write!(f, "account={account}"),
            Self::Comment(comment) => write!(f, "comment={comment}"),
            Self::Dependency(dependency) => write!(f, "dependency={dependency}"),
            Self::Gres(gres) => write!(f, "gres={gres}"),
            Self::RequiredNodes(nodes) => write!(f, "required_nodes={nodes}"),
            Self::Name(name) => write!(f, "name={name}"),
            Self::NotBefore(time) => write!(f, "not_before={}", time.0),
            Self::Nodes(count) => write!(f, "nodes={count}"),
            Self::Partition(partition) => write!(f, "partition={partition}"),
            Self::Features(features) => write!(f, "features={features}"),
            Self::TimeLimit { seconds: 0 } => f.write_str("time_limit=UNLIMITED"),
            Self::TimeLimit { seconds } => write!(f, "time_limit={}", Elapsed(*seconds)),
            Self::Wckey(wckey) => write!(f, "wckey={wckey}"),
        }
    }
}

const SIGNAL_NAMES: &str =
    "HUP INT QUIT ABRT KILL ALRM TERM USR1 USR2 URG CONT STOP TSTP TTIN TTOU XCPU";

/// A signal's number, or its name without `SIG`.
#[derive(Debug, Clone, PartialEq)]
pub struct Signal(String);

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("a signal is a number from 1 to 64, or one of {SIGNAL_NAMES}")]
pub struct BadSignal;

impl FromStr for Signal {
    type Err = BadSignal;

    fn from_str(text: &str) -> Result<Self, BadSignal> {
        let upper = text.to_ascii_uppercase();
        let name = upper.strip_prefix("SIG").unwrap_or(&upper);

        match name.parse::<u8>() {
            Ok(number @ 1..=64) => Ok(Self(number.to_string())),
            _ if SIGNAL_NAMES.split(' ').any(|known| known == name) => Ok(Self(name.to_owned())),
            _ => Err(BadSignal),
        }
    }
}

impl fmt::Display for Signal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
