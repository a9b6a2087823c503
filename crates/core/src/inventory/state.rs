//! A node's state, and how it follows from Slurm's base state and flags.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::FieldError;
use crate::hostlist::excerpt;

/// The flags that this program sets or that bear on a node's state. Others are kept as they come.
pub mod flag {
    pub const DRAIN: &str = "DRAIN";
    pub const FAIL: &str = "FAIL";
    pub const COMPLETING: &str = "COMPLETING";
    pub const NOT_RESPONDING: &str = "NOT_RESPONDING";
    pub const INVALID_REG: &str = "INVALID_REG";
    pub const POWERING_UP: &str = "POWERING_UP";
    pub const RESERVED: &str = "RESERVED";
    pub const PLANNED: &str = "PLANNED";

    /// A node with one of these is up, but takes no ordinary job.
    const WITHHELD: [&str; 6] = [
        "MAINTENANCE",
        RESERVED,
        "BLOCKED",
        "REBOOT_REQUESTED",
        "REBOOT_ISSUED",
        "POWERING_DOWN",
    ];

    pub fn bears_on_state(flag: &str) -> bool {
        [DRAIN, FAIL, COMPLETING, NOT_RESPONDING, INVALID_REG].contains(&flag)
            || WITHHELD.contains(&flag)
    }

    pub fn is_withheld(flags: &[String]) -> bool {
        flags.iter().any(|flag| WITHHELD.contains(&flag.as_str()))
    }

    /// A node that boots for a job does not respond yet, which is no fault.
    pub fn is_unreachable(flags: &[String]) -> bool {
        let has = |wanted: &str| flags.iter().any(|flag| flag == wanted);
        has(INVALID_REG) || (has(NOT_RESPONDING) && !has(POWERING_UP))
    }
}

/// What a scheduler is told about a node. `future` nodes are not listed to it.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, ToSchema,
)]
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
    pub const ALL: [Self; 8] = [
        Self::Idle,
        Self::Running,
        Self::Busy,
        Self::Draining,
        Self::Drained,
        Self::Down,
        Self::Unknown,
        Self::Future,
    ];

    /// The first rule that fits gives the state.
    pub fn derive(base: Base, flags: &[String]) -> Self {
        let has = |wanted: &str| flags.iter().any(|flag| flag == wanted);
        let has_jobs = matches!(base, Base::Running | Base::Busy) || has(flag::COMPLETING);
        let is_drained = has(flag::DRAIN) || has(flag::FAIL);

        match base {
            Base::Future => Self::Future,
            _ if is_drained && has_jobs => Self::Draining,
            _ if is_drained => Self::Drained,
            _ if has(flag::COMPLETING) => Self::Busy,
            Base::Down => Self::Down,
            _ if flag::is_unreachable(flags) => Self::Down,
            _ if flag::is_withheld(flags) => Self::Busy,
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

    /// Every state, for a message.
    fn names() -> String {
        Self::ALL.map(|state| state.to_string()).join(", ")
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.title().to_ascii_lowercase())
    }
}

/// In any letter case.
impl FromStr for State {
    type Err = FieldError;

    fn from_str(text: &str) -> Result<Self, FieldError> {
        let found = Self::ALL
            .into_iter()
            .find(|state| state.title().eq_ignore_ascii_case(text));
        found.ok_or_else(|| FieldError::NotState {
            text: excerpt(text),
            states: Self::names(),
        })
    }
}
