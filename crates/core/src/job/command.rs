use std::{fmt, ops::Deref, str::FromStr};

use crate::{
    hostlist::{Name, fold},
    inventory::Invalid,
};

/// What a scheduler asks to be done to a job.
#[derive(Debug, Clone, PartialEq)]
pub enum Command {
    /// With no tasks, Slurm chooses the nodes.
    Start {
        tasks: TaskList,
        comment: Option<String>,
    },
    Cancel {
        timed_out: bool,
        comment: Option<String>,
    },
    Suspend,
    Resume,
    Requeue,
    Signal(Signal),
    Notify(String),
    Modify(Vec<Modification>),
}

impl Command {
    /// Its name in the history, and the word for its success.
    pub fn words(&self) -> (&'static str, &'static str) {
        match self {
            Self::Start { .. } => ("start-job", "started successfully"),
            Self::Cancel { .. } => ("cancel-job", "cancelled successfully"),
            Self::Suspend => ("suspend-job", "suspended successfully"),
            Self::Resume => ("resume-job", "resumed successfully"),
            Self::Requeue => ("requeue-job", "requeued successfully"),
            Self::Signal(_) => ("signal-job", "signalled"),
            Self::Notify(_) => ("notify-job", "notified successfully"),
            Self::Modify(_) => ("modify-job", "modified successfully"),
        }
    }

    /// Its arguments, for the history.
    pub fn detail(&self) -> Option<String> {
        match self {
            Self::Start { comment, .. } => comment.clone(),
            Self::Cancel { timed_out, comment } => comment
                .clone()
                .or(timed_out.then(|| "over its time limit".into())),
            Self::Suspend | Self::Resume | Self::Requeue => None,
            Self::Signal(signal) => Some(signal.to_string()),
            Self::Notify(text) => Some(text.clone()),
            Self::Modify(changes) => Some(
                changes
                    .iter()
                    .map(Modification::to_string)
                    .collect::<Vec<_>>()
                    .join(" "),
            ),
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub enum Modification {
    Account(String),
    Comment(String),
    Dependency(String),
    Gres(String),
    RequiredNodes(Option<String>),
    Name(String),
    NotBefore(i64),
    Nodes(u64),
    Partition(String),
    Features(String),
    /// In minutes.
    TimeLimit(u64),
    Wckey(String),
}

/// As `scontrol update` takes it, in UTC.
impl fmt::Display for Modification {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Account(account) => write!(f, "Account={account}"),
            Self::Comment(comment) => write!(f, "Comment={comment}"),
            Self::Dependency(dependency) => write!(f, "Dependency={dependency}"),
            Self::Gres(gres) => write!(f, "Gres={gres}"),
            Self::RequiredNodes(nodes) => {
                write!(f, "ReqNodeList={}", nodes.as_deref().unwrap_or_default())
            }
            Self::Name(name) => write!(f, "JobName={name}"),
            Self::NotBefore(time) => match jiff::Timestamp::from_second(*time)
                .ok()
                .filter(|_| *time > 0)
            {
                Some(time) => write!(f, "StartTime={}", time.strftime("%Y-%m-%dT%H:%M:%S")),
                None => f.write_str("StartTime=now"),
            },
            Self::Nodes(count) => write!(f, "NumNodes={count}-{count}"),
            Self::Partition(partition) => write!(f, "Partition={partition}"),
            Self::Features(features) => write!(f, "Features={}", features.replace(':', "&")),
            Self::TimeLimit(minutes) => write!(f, "TimeLimit={minutes}"),
            Self::Wckey(wckey) => write!(f, "WCKey={wckey}"),
        }
    }
}

/// A signal's number, or its name without `SIG`.
#[derive(Debug, Clone, PartialEq)]
pub struct Signal(String);

impl FromStr for Signal {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        const NAMES: &str =
            "HUP INT QUIT ABRT KILL ALRM TERM USR1 USR2 URG CONT STOP TSTP TTIN TTOU XCPU";
        let upper = text.to_ascii_uppercase();
        let name = upper.strip_prefix("SIG").unwrap_or(&upper);
        match name.parse::<u8>() {
            Ok(number @ 1..=64) => Ok(Self(number.to_string())),
            _ if NAMES.split(' ').any(|known| known == name) => Ok(Self(name.to_owned())),
            _ => Err(Invalid(format!(
                "a signal is a number from 1 to 64, or one of {NAMES}"
            ))),
        }
    }
}

impl fmt::Display for Signal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Nodes in natural order, once each, with the number of tasks on each.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct TaskList(Vec<(Name, u64)>);

impl TaskList {
    pub fn new(mut parts: Vec<(Name, u64)>) -> Self {
        parts.sort();
        parts.dedup_by(|later, earlier| {
            let repeated = later.0 == earlier.0;
            earlier.1 = earlier.1.saturating_add(if repeated { later.1 } else { 0 });
            repeated
        });
        Self(parts)
    }

    /// Shares `tasks` among nodes in proportion to their weights, with at least one on each.
    pub fn shared(weights: Vec<(Name, u64)>, tasks: u64) -> Self {
        let mut weight_left: u128 = weights.iter().map(|(_, weight)| u128::from(*weight)).sum();
        let (mut nodes_left, mut left) = (weights.len() as u64, tasks.max(weights.len() as u64));
        let share = |(name, weight): (Name, u64)| {
            nodes_left -= 1;
            let fair = (u128::from(left) * u128::from(weight)).div_ceil(weight_left.max(1)) as u64;
            let count = if nodes_left == 0 {
                left
            } else {
                fair.clamp(1, left - nodes_left)
            };
            (left, weight_left) = (left - count, weight_left - u128::from(weight));
            (name, count)
        };
        Self::new(weights.into_iter().map(share).collect())
    }

    pub fn tasks(&self) -> u64 {
        self.0
            .iter()
            .fold(0, |sum, (_, count)| sum.saturating_add(*count))
    }

    pub fn has(&self, name: &Name) -> bool {
        self.0
            .binary_search_by(|(listed, _)| listed.cmp(name))
            .is_ok()
    }

    pub fn hostlist(&self) -> String {
        fold(self.0.iter().map(|(name, _)| name))
    }

    /// The count on each node, if they all have the same.
    pub fn even(&self) -> Option<u64> {
        self.0
            .first()
            .map(|(_, count)| *count)
            .filter(|first| self.0.iter().all(|(_, count)| count == first))
    }
}

impl Deref for TaskList {
    type Target = [(Name, u64)];

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}
