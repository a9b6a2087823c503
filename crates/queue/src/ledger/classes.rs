//! Nodes in groups, so that a few of each can stand for all.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use foldhash::HashMap;
use wikigate_core::{
    hostlist::Name,
    inventory::{Gres, Info},
    job::Request,
};
use wikigate_wire::link::Users;

/// All that decides which jobs an empty node can run.
#[derive(Clone, PartialEq)]
pub(super) struct Capacity {
    class: NodeClass,
    /// It is no part of the class, since it differs a little between equal machines.
    memory_mb: u64,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct NodeClass {
    partitions: Vec<String>,
    features: Vec<String>,
    gres: Vec<Gres>,
    processors: [Option<u64>; 3],
    users: Users,
}

/// Within a class, a node with more memory can run whatever one with less can.
type Members = BTreeMap<Reverse<u64>, BTreeSet<Name>>;

#[derive(Default)]
pub(super) struct NodeClasses(HashMap<NodeClass, Members>);

impl Capacity {
    pub fn new(info: &Info, users: &Users) -> Self {
        Self {
            class: NodeClass {
                partitions: info.partitions.to_vec(),
                features: info.features.to_vec(),
                gres: info.gres.to_vec(),
                processors: [info.cpus, info.sockets, info.threads_per_core],
                users: users.clone(),
            },
            memory_mb: info.memory_mb.unwrap_or(u64::MAX),
        }
    }

    pub fn admits(&self, user: &str, request: &Request) -> bool {
        self.class.admits(user, request)
    }
}

impl NodeClass {
    fn admits(&self, user: &str, request: &Request) -> bool {
        let mut named = request.partitions.iter();
        let has_partition =
            request.partitions.is_empty() || named.any(|name| self.partitions.contains(name));
        has_partition && self.users.includes(user)
    }
}

impl NodeClasses {
    /// Returns the node's rank: how many others of its class are at least as large.
    pub fn insert(&mut self, name: &Name, capacity: &Capacity) -> usize {
        let members = self.0.entry(capacity.class.clone()).or_default();
        let rank = rank(members, capacity);

        let equals = members.entry(Reverse(capacity.memory_mb)).or_default();
        equals.insert(name.clone());
        rank
    }

    /// Returns the rank that the node had.
    pub fn remove(&mut self, name: &Name, capacity: &Capacity) -> usize {
        let Some(members) = self.0.get_mut(&capacity.class) else {
            return 0;
        };

        let size = Reverse(capacity.memory_mb);
        if let Some(equals) = members.get_mut(&size) {
            equals.remove(name);
            if equals.is_empty() {
                members.remove(&size);
            }
        }

        let rank = rank(members, capacity);
        if members.is_empty() {
            self.0.remove(&capacity.class);
        }
        rank
    }

    /// For each class that the job may use, its nodes with the largest first.
    pub fn open_to<'a>(
        &'a self,
        user: &str,
        request: &Request,
    ) -> impl Iterator<Item = impl Iterator<Item = &'a Name>> {
        let open = self
            .0
            .iter()
            .filter(|(class, _)| class.admits(user, request));
        open.map(|(_, members)| members.values().flatten())
    }
}

fn rank(members: &Members, capacity: &Capacity) -> usize {
    let as_large = members.range(..=Reverse(capacity.memory_mb));
    as_large.map(|(_, equals)| equals.len()).sum()
}
