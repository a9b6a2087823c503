//! The words for a node's state, of which Torque and OpenPBS share most.

use crate::{
    import::{
        Cause,
        text::{LowerKey, items},
    },
    inventory::{Base, Flags, flag},
};

#[derive(Default)]
pub(super) struct NodeState {
    /// `Down`, `Busy` or `Idle`, if a word says so.
    base: Base,
    flags: Flags,
}

impl NodeState {
    /// Reads words such as `down,offline`. A word that is not known is kept as a flag.
    pub fn parse(words: &str) -> Result<Self, Cause> {
        let mut base = Base::Unknown;
        let flags = items(words, &[',']).filter_map(|word| {
            let (word_base, flag) = meaning(word);
            if severity(word_base) > severity(base) {
                base = word_base;
            }
            flag
        });

        let flags = Flags::new(flags)?;
        Ok(Self { base, flags })
    }

    /// Whether it takes no more jobs because of those that it has.
    pub fn is_full(&self) -> bool {
        self.base == Base::Busy
    }

    /// Adds another part of the same host. Any part that is out of service takes the host out,
    /// but the host is full only if all its parts are.
    pub fn add(&mut self, part: &Self) -> Result<(), Cause> {
        self.base = match (self.base, part.base) {
            (Base::Down, _) | (_, Base::Down) => Base::Down,
            (Base::Idle, _) | (_, Base::Idle) => Base::Idle,
            (Base::Busy, _) | (_, Base::Busy) => Base::Busy,
            _ => Base::Unknown,
        };

        if self.flags != part.flags {
            self.flags = Flags::new(self.flags.iter().chain(&part.flags))?;
        }
        Ok(())
    }

    /// For a part of a host that has no CPUs, and so is free whatever the others hold.
    pub fn without_occupancy(mut self) -> Self {
        if self.base != Base::Down {
            self.base = Base::Unknown;
        }
        self
    }

    /// PBS calls a node `free` for as long as it has one free CPU.
    pub fn into_parts(self, has_jobs: bool) -> (Base, Flags) {
        let is_running = has_jobs && matches!(self.base, Base::Idle | Base::Unknown);
        (
            if is_running { Base::Running } else { self.base },
            self.flags,
        )
    }
}

fn meaning(word: &str) -> (Base, Option<&str>) {
    match LowerKey::new(word).as_bytes() {
        b"free" => (Base::Idle, None),
        b"job-busy" | b"job-exclusive" | b"job-sharing" | b"busy" => (Base::Busy, None),
        b"provisioning" | b"wait-provisioning" | b"initializing" => (Base::Busy, None),
        b"down" | b"stale" | b"unresolvable" => (Base::Down, None),
        b"offline" => (Base::Unknown, Some(flag::DRAIN)),
        b"state-unknown" | b"unknown" => (Base::Unknown, Some(flag::NOT_RESPONDING)),
        b"reserve" | b"resv-exclusive" => (Base::Unknown, Some("RESERVED")),
        b"maintenance" => (Base::Unknown, Some("MAINTENANCE")),
        b"sleep" => (Base::Idle, Some("POWERED_DOWN")),
        b"<various>" => (Base::Unknown, None),
        _ => (Base::Unknown, Some(word)),
    }
}

fn severity(base: Base) -> u8 {
    match base {
        Base::Down => 3,
        Base::Busy => 2,
        Base::Idle => 1,
        _ => 0,
    }
}
