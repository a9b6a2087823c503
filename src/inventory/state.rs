use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Invalid;
use crate::hostlist::excerpt;

/// The flags that this program sets or that bear on a node's state. Others are kept as they come.
pub mod flag {
    pub const DRAIN: &str = "DRAIN";
    pub const FAIL: &str = "FAIL";
    pub const COMPLETING: &str = "COMPLETING";
    pub const NOT_RESPONDING: &str = "NOT_RESPONDING";
    pub const INVALID_REG: &str = "INVALID_REG";
    /// A node with one of these is up, but takes no ordinary job.
    pub const WITHHELD: [&str; 5] = ["MAINTENANCE", "RESERVED", "REBOOT_REQUESTED", "REBOOT_ISSUED", "POWERING_DOWN"];

    pub fn bears_on_state(flag: &str) -> bool {
        [DRAIN, FAIL, COMPLETING, NOT_RESPONDING, INVALID_REG].contains(&flag) || WITHHELD.contains(&flag)
    }
}

/// What a scheduler is told about a node. `future` nodes are not listed to it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Idle,
    Running,
    Busy,
    Draining,
    Drained,
    Down,
    Unknown,
    Future,
}

/// A node's state before its flags are taken into account.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Base {
    Idle,
    Running,
    Busy,
    Down,
    #[default]
    Unknown,
    Future,
}

impl State {
    pub const ALL: [Self; 8] =
        [Self::Idle, Self::Running, Self::Busy, Self::Draining, Self::Drained, Self::Down, Self::Unknown, Self::Future];

    pub fn derive(base: Base, flags: &[String]) -> Self {
        let has = |wanted: &str| flags.iter().any(|flag| flag == wanted);
        let has_jobs = matches!(base, Base::Running | Base::Busy) || has(flag::COMPLETING);
        match base {
            Base::Future => Self::Future,
            _ if has(flag::DRAIN) || has(flag::FAIL) => match has_jobs {
                true => Self::Draining,
                false => Self::Drained,
            },
            _ if has(flag::COMPLETING) => Self::Busy,
            Base::Down => Self::Down,
            _ if has(flag::NOT_RESPONDING) || has(flag::INVALID_REG) => Self::Down,
            _ if flag::WITHHELD.into_iter().any(has) => Self::Busy,
            Base::Busy => Self::Busy,
            Base::Running => Self::Running,
            Base::Idle => Self::Idle,
            Base::Unknown => Self::Unknown,
        }
    }

    /// The plainest base and flag that give this state.
    pub fn parts(self) -> (Base, Option<&'static str>) {
        match self {
            Self::Idle => (Base::Idle, None),
            Self::Running => (Base::Running, None),
            Self::Busy => (Base::Busy, None),
            Self::Draining => (Base::Running, Some(flag::DRAIN)),
            Self::Drained => (Base::Idle, Some(flag::DRAIN)),
            Self::Down => (Base::Down, None),
            Self::Unknown => (Base::Unknown, None),
            Self::Future => (Base::Future, None),
        }
    }

    /// As the Wiki protocol spells it.
    pub fn title(self) -> &'static str {
        match self {
            Self::Idle => "Idle",
            Self::Running => "Running",
            Self::Busy => "Busy",
            Self::Draining => "Draining",
            Self::Drained => "Drained",
            Self::Down => "Down",
            Self::Unknown => "Unknown",
            Self::Future => "Future",
        }
    }

    pub fn takes_jobs(self) -> bool {
        matches!(self, Self::Idle | Self::Running)
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.title().to_ascii_lowercase())
    }
}

impl FromStr for State {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        Self::ALL.into_iter().find(|state| state.title().eq_ignore_ascii_case(text)).ok_or_else(|| {
            let known = Self::ALL.map(|state| state.to_string()).join(", ");
            Invalid(format!("{:?} is not a state; the states are {known}", excerpt(text)))
        })
    }
}

/// Reads Slurm's words for a state, such as `DOWN*` and `DRAIN`, into a base and sorted flags.
pub fn read_slurm_state<'a>(words: impl IntoIterator<Item = &'a str>) -> (Base, Vec<String>) {
    const MARKS: [(char, &str); 9] = [
        ('*', flag::NOT_RESPONDING),
        ('~', "POWERED_DOWN"),
        ('#', "POWERING_UP"),
        ('%', "POWERING_DOWN"),
        ('!', "POWER_DOWN"),
        ('$', "MAINTENANCE"),
        ('@', "REBOOT_REQUESTED"),
        ('^', "REBOOT_ISSUED"),
        ('-', "PLANNED"),
    ];
    let (mut base, mut flags) = (Base::Unknown, Vec::new());
    for word in words {
        let word = word.trim();
        let bare = word.trim_end_matches(MARKS.map(|(mark, _)| mark));
        let marked = MARKS.iter().filter(|(mark, _)| word[bare.len()..].contains(*mark));
        flags.extend(marked.map(|(_, flag)| (*flag).to_owned()));
        let upper = bare.to_ascii_uppercase();
        let (new_base, flag) = match upper.as_str() {
            "" | "UNKNOWN" => (None, None),
            "IDLE" => (Some(Base::Idle), None),
            "ALLOCATED" | "ALLOC" | "MIXED" | "MIX" => (Some(Base::Running), None),
            "DOWN" | "ERROR" => (Some(Base::Down), None),
            "FUTURE" => (Some(Base::Future), None),
            "DRAINED" => (Some(Base::Idle), Some(flag::DRAIN)),
            "DRAINING" => (Some(Base::Running), Some(flag::DRAIN)),
            "FAILING" => (Some(Base::Running), Some(flag::FAIL)),
            "MAINT" => (None, Some("MAINTENANCE")),
            "REBOOT" => (None, Some("REBOOT_REQUESTED")),
            "NO_RESPOND" => (None, Some(flag::NOT_RESPONDING)),
            "INVAL" => (None, Some(flag::INVALID_REG)),
            other => (None, Some(other)),
        };
        base = new_base.filter(|_| base != Base::Down).unwrap_or(base);
        flags.extend(flag.map(str::to_owned));
    }
    flags.sort();
    flags.dedup();
    (base, flags)
}
