//! A node, and what follows from its fields.

use std::sync::Arc;

use super::{Base, Field, Flags, Info, Label, Role, State, Text, flag};
use crate::{actor::Actor, hostlist::Name, time::UnixSeconds};

#[derive(Debug, Clone, PartialEq)]
pub struct Node {
    pub name: Name,
    pub info: Arc<Info>,
    pub gauges: Gauges,
    /// When its stored fields last changed.
    pub updated_at: UnixSeconds,
}

/// Readings that change all the time. They are never stored.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Gauges {
    /// The load average, times 100.
    pub load: Option<u32>,
    pub free_memory_mb: Option<u32>,
}

impl Gauges {
    /// A reading that cannot be real, such as Slurm's number for "not set", becomes unknown.
    pub fn new(load: Option<f64>, free_memory_mb: Option<u64>) -> Self {
        let load = load.filter(|load| (0.0..4e7).contains(load));
        let free_memory_mb = free_memory_mb.and_then(|free| u32::try_from(free).ok());

        Self {
            load: load.map(|load| (load * 100.0).round() as u32),
            free_memory_mb: free_memory_mb.filter(|free| *free < u32::MAX - 1),
        }
    }
}

impl Info {
    pub fn state(&self) -> State {
        State::derive(self.base, &self.flags)
    }

    pub fn has_flag(&self, wanted: &str) -> bool {
        self.flags.iter().any(|flag| flag == wanted)
    }

    /// `flag` is one of the constants in [`flag`].
    pub fn set_flag(&mut self, flag: &'static str, on: bool) {
        if self.has_flag(flag) == on {
            return;
        }

        let mut flags = self.flags.to_vec();
        match flags.binary_search_by(|known| known.as_str().cmp(flag)) {
            Ok(at) => drop(flags.remove(at)),
            Err(at) => flags.insert(at, flag.to_owned()),
        }
        self.flags = Flags::from_normal_form(flags);
    }

    /// Giving the same reason again keeps its first author and time.
    pub fn set_reason(&mut self, reason: Text, actor: &Actor, now: UnixSeconds) {
        if self.reason.as_ref() != Some(&reason) {
            self.reason = Some(reason);
            self.reason_by = Some(Label::cut(&actor.to_string()));
            self.reason_at = Some(now.timestamp());
        }
    }

    /// Makes every field unknown, but for those that have one role.
    pub fn clear_all_but(&mut self, role: Role) {
        let blank = Self::default();
        for &field in Field::ALL.iter().filter(|field| field.role() != role) {
            self.copy_field(field, &blank);
        }
    }

    pub fn clear_reason(&mut self) {
        self.reason = None;
        self.reason_by = None;
        self.reason_at = None;
    }

    /// Whether it is drained or down, so that only a resume puts it back into service.
    pub fn is_taken_out(&self) -> bool {
        self.base == Base::Down || self.has_flag(flag::DRAIN) || self.has_flag(flag::FAIL)
    }

    /// Whether it runs ordinary jobs, now or as soon as its present ones end.
    pub fn is_usable(&self) -> bool {
        let is_up = matches!(self.base, Base::Idle | Base::Running | Base::Busy);
        is_up
            && !self.is_taken_out()
            && !flag::is_unreachable(&self.flags)
            && !flag::is_withheld(&self.flags)
    }

    pub fn has_jobs(&self) -> bool {
        matches!(self.base, Base::Running | Base::Busy)
    }

    pub fn free_cpus(&self) -> Option<u64> {
        self.free(self.cpus, self.cpus_allocated)
    }

    pub fn free_memory_mb(&self) -> Option<u64> {
        self.free(self.memory_mb, self.memory_allocated_mb)
    }

    /// Unknown where the node has jobs and nothing says how much they hold.
    fn free(&self, total: Option<u64>, allocated: Option<u64>) -> Option<u64> {
        let allocated = if self.has_jobs() {
            allocated?
        } else {
            allocated.unwrap_or(0)
        };
        Some(total?.saturating_sub(allocated))
    }
}
