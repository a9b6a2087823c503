//! The enrolled agents, when each was last heard, and where each sends its reports.

use std::{
    hash::BuildHasher,
    num::NonZeroU32,
    time::{Duration, Instant},
};

use foldhash::HashMap;

use wikigate_core::{
    hostlist::Name,
    route::{Route, Topology},
};
use wikigate_wire::enrolment::Place;
use wikigate_wire::{
    permit::Contact,
    report::{NodeKey, Sealed, sequence_at},
};

use crate::store::Enrolled;

#[derive(Default)]
pub(super) struct Roster {
    pub members: HashMap<Name, Member>,
    /// The term of the lease, and the access revision, at which the members were read.
    pub read_at: Option<(u64, i64)>,
    pub epoch: u64,
    pub has_moved: bool,
    laid_out: Option<Instant>,
}

pub(super) struct Member {
    pub contact: Contact,
    pub key: NodeKey,
    pub sequence: u64,
    /// When it was last heard, or else when this replica began to listen.
    pub heard: Instant,
    /// When it was last asked directly, since it was heard.
    pub asked: Option<Instant>,
    upstream: [Option<Name>; 2],
}

impl Roster {
    pub fn replace(&mut self, agents: Vec<Enrolled>, read_at: (u64, i64)) {
        let mut old = std::mem::take(&mut self.members);
        let is_same_term = self.read_at.is_some_and(|(term, _)| term == read_at.0);
        for agent in agents {
            match old
                .remove(&agent.name)
                .filter(|known| is_same_term && known.contact == agent.contact)
            {
                Some(known) => drop(self.members.insert(agent.name, known)),
                None => self.add(agent),
            }
        }
        (self.read_at, self.has_moved) = (Some(read_at), true);
    }

    pub fn add(
        &mut self,
        Enrolled {
            name, contact, key, ..
        }: Enrolled,
    ) {
        // A collector may have saved older reports. A node whose clock is behind is heard once it is asked.
        let sequence = sequence_at(jiff::Timestamp::now());
        self.members.insert(
            name,
            Member {
                contact,
                key,
                sequence,
                heard: Instant::now(),
                asked: None,
                upstream: [None, None],
            },
        );
        self.has_moved = true;
    }

    /// Whether the report is new, and from the node that it names. `None` if it is forged.
    pub fn hear(&mut self, sealed: &Sealed, now: Instant) -> Option<bool> {
        let member = self
            .members
            .get_mut(&sealed.report.name)
            .filter(|member| sealed.is_from(&member.key))?;
        let is_new = sealed.report.sequence > member.sequence;
        if is_new {
            (member.sequence, member.heard, member.asked) = (sealed.report.sequence, now, None);
        }
        Some(is_new)
    }

    /// Every agent asks for its place after a change, so a larger tree is changed less often.
    pub fn lay_out(&mut self, width: NonZeroU32, topology: &Topology, interval: Duration) {
        let rest = interval.max(Duration::from_millis(10 * self.members.len() as u64));
        if !self.has_moved || self.laid_out.is_some_and(|at| at.elapsed() < rest) {
            return;
        }
        let mut names: Vec<_> = self.members.keys().cloned().collect();
        names.sort();
        let (hops, hasher) = (
            Route::new(names, width, topology).hops,
            foldhash::quality::FixedState::default(),
        );
        self.epoch = hasher.hash_one(interval);
        for hop in &hops {
            if let Some(member) = self.members.get_mut(&hop.name) {
                member.upstream = [hop.parent, hop.backup]
                    .map(|place| place.map(|place| hops[place].name.clone()));
                self.epoch = hasher.hash_one((self.epoch, &member.contact, &member.upstream));
            }
        }
        (self.has_moved, self.laid_out) = (false, Some(Instant::now()));
    }

    pub fn place(&self, name: &Name, interval: Duration) -> Option<Place> {
        let contact = |name: &Option<Name>| Some(self.members.get(name.as_ref()?)?.contact.clone());
        let [collector, backup] = self.members.get(name)?.upstream.each_ref().map(contact);
        Some(Place {
            epoch: self.epoch,
            interval,
            collector,
            backup,
        })
    }
}
