//! The enrolled agents: when each was last heard, and where each sends its reports.
//!
//! This is a state machine. Events and the time go in; reports to apply, and agents to probe, come
//! out. `reports.rs` drives it.

use std::{
    hash::BuildHasher,
    num::NonZeroU32,
    time::{Duration, Instant},
};

use foldhash::{HashMap, quality::FixedState};
use wikigate_core::{
    hostlist::Name,
    route::{Route, Topology},
    time::UnixMicros,
};
use wikigate_wire::{
    Endpoint, Generation, NodeKey,
    report::{Epoch, MAX_REPORT_BYTES, Report, SealedReport, Sequence},
};

use crate::store::Enrolled;

/// In report intervals: one lost report, and the way up the tree, are no cause for alarm.
const OVERDUE_AFTER: f32 = 2.5;
/// In report intervals.
const PROBE_AGAIN_AFTER: u32 = 10;
/// Every agent checks in after a change of the tree, so a larger tree changes less often.
const LAYOUT_PAUSE_PER_MEMBER: Duration = Duration::from_millis(10);

/// A moment on both clocks: silence is measured on one, and sequences follow the other.
#[derive(Clone, Copy)]
pub(super) struct Now {
    pub instant: Instant,
    pub wall: UnixMicros,
}

/// What the database held when the members were read.
pub(super) struct Loaded {
    /// The term of this replica's lease.
    pub term: u64,
    pub access_revision: i64,
    pub generation: Generation,
}

pub(super) struct Roster {
    interval: Duration,
    width: NonZeroU32,
    loaded: Option<Loaded>,
    members: HashMap<Name, Member>,
    /// The newest report of each member, until it is taken to be applied.
    inbox: HashMap<Name, Report>,
    layout: TreeLayout,
}

/// The tree and the generation as agents are told them, which can lag behind the members.
#[derive(Default)]
struct TreeLayout {
    epoch: Epoch,
    generation: Generation,
    made: Option<Instant>,
    is_outdated: bool,
}

pub(super) struct Member {
    pub endpoint: Endpoint,
    pub key: NodeKey,
    /// Only reports with a higher one are new.
    sequence: Sequence,
    /// When it was last heard, or else when this replica began to listen.
    heard: Instant,
    /// When it was last probed, if it has not been heard since.
    probed: Option<Instant>,
    collectors: Vec<Name>,
}

/// A member's position in the layout.
pub(super) struct Position {
    pub epoch: Epoch,
    pub generation: Generation,
    pub collectors: Vec<Endpoint>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Heard {
    New,
    Old,
    /// It is not sealed by an enrolled agent of that name.
    Forged,
}

impl Now {
    pub fn read() -> Self {
        Self {
            instant: Instant::now(),
            wall: wikigate_host::now_micros(),
        }
    }
}

impl Roster {
    pub fn new(interval: Duration, width: NonZeroU32) -> Self {
        Self {
            interval,
            width,
            loaded: None,
            members: HashMap::default(),
            inbox: HashMap::default(),
            layout: TreeLayout::default(),
        }
    }

    pub fn term(&self) -> Option<u64> {
        self.loaded.as_ref().map(|loaded| loaded.term)
    }

    pub fn is_loaded_at(&self, term: u64, access_revision: i64) -> bool {
        let loaded = self.loaded.as_ref();
        loaded
            .is_some_and(|loaded| loaded.term == term && loaded.access_revision == access_revision)
    }

    pub fn epoch(&self) -> Epoch {
        self.layout.epoch
    }

    pub fn generation(&self) -> Generation {
        self.layout.generation
    }

    pub fn member(&self, name: &Name) -> Option<&Member> {
        self.members.get(name)
    }

    /// Takes the stored agents. In a new term nothing is known of them, so silence counts from now.
    pub fn load(&mut self, agents: Vec<Enrolled>, loaded: Loaded, now: Now) {
        if self.term() != Some(loaded.term) {
            *self = Self::new(self.interval, self.width);
        }

        let mut earlier = std::mem::take(&mut self.members);
        for agent in agents {
            match earlier.remove(&agent.name) {
                Some(known) if known.endpoint.identity == agent.endpoint.identity => {
                    self.members.insert(agent.name, known);
                }
                _ => self.add(agent, now),
            }
        }

        self.inbox.retain(|name, _| self.members.contains_key(name));
        self.loaded = Some(loaded);
        self.layout.is_outdated = true;
    }

    pub fn add(&mut self, agent: Enrolled, now: Now) {
        let member = Member {
            endpoint: agent.endpoint,
            key: agent.key,
            // A collector may have saved older reports. A node whose clock is behind is heard once
            // it checks in or is probed.
            sequence: Sequence::at(now.wall),
            heard: now.instant,
            probed: None,
            collectors: Vec::new(),
        };

        self.inbox.remove(&agent.name);
        self.members.insert(agent.name, member);
        self.layout.is_outdated = true;
    }

    pub fn remove(&mut self, names: &[Name]) {
        for name in names {
            self.members.remove(name);
            self.inbox.remove(name);
        }

        self.layout.is_outdated = true;
    }

    /// Returns `None` unless the node is enrolled with the endpoint's identity.
    pub fn check_in(
        &mut self,
        name: &Name,
        endpoint: Endpoint,
        sequence: Sequence,
    ) -> Option<Position> {
        let member = self.members.get_mut(name)?;
        if member.endpoint.identity != endpoint.identity {
            return None;
        }

        self.layout.is_outdated |= member.endpoint != endpoint;
        member.endpoint = endpoint;
        member.sequence = sequence;

        let collectors = self.members[name].collectors.iter();
        let collectors = collectors.filter_map(|collector| self.members.get(collector));

        Some(Position {
            epoch: self.layout.epoch,
            generation: self.layout.generation,
            collectors: collectors.map(|it| it.endpoint.clone()).collect(),
        })
    }

    /// Takes a report that may have passed through collectors.
    pub fn hear(&mut self, sealed: SealedReport, now: Instant) -> Heard {
        let Some((member, report)) = self.open(&sealed) else {
            return Heard::Forged;
        };

        if report.sequence <= member.sequence {
            return Heard::Old;
        }

        member.sequence = report.sequence;
        member.heard = now;
        member.probed = None;
        self.inbox.insert(sealed.name, report);
        Heard::New
    }

    /// Takes an agent's own answer to a probe, which is new whatever the agent's clock says.
    pub fn hear_answer(&mut self, probed: &Name, sealed: SealedReport, now: Instant) -> Heard {
        if sealed.name != *probed {
            return Heard::Forged;
        }

        if let Some((member, _)) = self.open(&sealed) {
            member.sequence = Sequence::default();
        }

        self.hear(sealed, now)
    }

    fn open(&mut self, sealed: &SealedReport) -> Option<(&mut Member, Report)> {
        let member = self.members.get_mut(&sealed.name)?;
        if sealed.size() > MAX_REPORT_BYTES {
            return None;
        }

        let report = sealed.report.open(&member.key).ok()?;
        Some((member, report))
    }

    /// The reports that have been heard since the last call, in no order.
    pub fn take_reports(&mut self) -> Vec<(Name, Report)> {
        self.inbox.drain().collect()
    }

    /// The agents to probe now, since it may be their collectors that are at fault.
    pub fn start_probes(&mut self, now: Instant) -> Vec<(Name, Endpoint)> {
        let overdue_after = self.interval.mul_f32(OVERDUE_AFTER);
        let mut due = Vec::new();

        for (name, member) in &mut self.members {
            let is_due = match member.probed {
                None => now - member.heard > overdue_after,
                Some(probed) => now - probed > self.interval * PROBE_AGAIN_AFTER,
            };

            if is_due {
                member.probed = Some(now);
                due.push((name.clone(), member.endpoint.clone()));
            }
        }

        due
    }

    /// Whether a member has been probed, and has not been heard since.
    pub fn is_silent(&self, name: &Name) -> bool {
        let member = self.members.get(name);
        member.is_some_and(|member| member.probed.is_some())
    }

    /// Makes members due for a probe again, because their silence could not be recorded.
    pub fn forget_probes(&mut self, names: &[Name]) {
        for name in names {
            if let Some(member) = self.members.get_mut(name) {
                member.probed = None;
            }
        }
    }

    /// Brings the tree and the generation up to date, unless they changed only recently.
    pub fn lay_out(&mut self, topology: &Topology, now: Instant) {
        let count = u32::try_from(self.members.len()).unwrap_or(u32::MAX);
        let pause = self.interval.max(LAYOUT_PAUSE_PER_MEMBER * count);
        let is_recent = self.layout.made.is_some_and(|made| now - made < pause);
        if is_recent || !self.layout.is_outdated {
            return;
        }

        let mut names: Vec<_> = self.members.keys().cloned().collect();
        names.sort();
        let hops = Route::new(names, self.width, topology).hops;

        // Equal layouts have equal epochs, so a restart of the gateway causes no check-ins.
        let generation = self.loaded.as_ref().map(|loaded| loaded.generation);
        let hasher = FixedState::default();
        let mut epoch = hasher.hash_one((self.interval, generation));

        for hop in &hops {
            if let Some(member) = self.members.get_mut(&hop.name) {
                let above = [hop.parent, hop.backup].into_iter().flatten();
                member.collectors = above.map(|at| hops[at].name.clone()).collect();
                epoch = hasher.hash_one((epoch, &member.endpoint, &member.collectors));
            }
        }

        self.layout = TreeLayout {
            epoch: Epoch(epoch),
            generation: generation.unwrap_or_default(),
            made: Some(now),
            is_outdated: false,
        };
    }
}

#[cfg(test)]
mod tests;
