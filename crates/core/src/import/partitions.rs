//! Which partitions each node is in, with each distinct list kept once.

use std::ops::Range;

use foldhash::HashMap;

use super::Cause;
use crate::inventory::{Edit, Words};

/// The most partitions in all the distinct lists together.
const MAX_ENTRIES: usize = 4_000_000;
const EMPTY_LIST: u32 = 0;

#[derive(Clone, Default)]
pub(super) struct Partition {
    pub name: String,
    /// It is down or inactive, so that it starts no jobs.
    pub is_closed: bool,
}

/// A node's partitions by name, and those of them that are closed.
#[derive(Clone)]
struct Names {
    all: Words,
    closed: Words,
}

/// A node is known by an index that the caller chooses.
pub(super) struct Memberships {
    partitions: Vec<Partition>,
    /// For each node, the index of its list.
    list_of: Vec<u32>,
    lists: Vec<List>,
    names: HashMap<u32, Names>,
    named_entries: usize,
}

/// A shorter list, with one more partition at its end.
#[derive(Clone, Copy)]
struct List {
    shorter: u32,
    partition: u32,
    /// The list that was last made from this one.
    longer: u32,
}

impl Memberships {
    pub fn new(node_count: usize) -> Self {
        Self {
            partitions: Vec::new(),
            list_of: vec![EMPTY_LIST; node_count],
            lists: vec![List {
                shorter: EMPTY_LIST,
                partition: 0,
                longer: EMPTY_LIST,
            }],
            names: HashMap::default(),
            named_entries: 0,
        }
    }

    /// Members that shared a list before this share one after it.
    pub fn add(&mut self, partition: Partition, nodes: &[Range<usize>]) -> Result<(), Cause> {
        let first_new = self.lists.len() as u32;
        self.partitions.push(partition);
        let partition = self.partitions.len() as u32 - 1;

        for range in nodes {
            for list in &mut self.list_of[range.clone()] {
                let is_named_twice = *list >= first_new;
                if is_named_twice {
                    continue;
                }

                let shorter = *list as usize;
                if self.lists[shorter].longer < first_new {
                    self.lists[shorter].longer = self.lists.len() as u32;
                    self.lists.push(List {
                        shorter: *list,
                        partition,
                        longer: EMPTY_LIST,
                    });
                }
                *list = self.lists[shorter].longer;
            }
        }

        if self.lists.len() > MAX_ENTRIES {
            return Err(Cause::TooManyLists);
        }
        Ok(())
    }

    /// Sets a node's partitions. A file that names no partition says nothing about them, so it
    /// takes no node out of one.
    pub fn set_partitions(&mut self, node: usize, edit: &mut Edit) -> Result<(), Cause> {
        if !self.partitions.is_empty() {
            let names = self.names(node)?;
            edit.partitions = Some(names.all);
            edit.closed_partitions = Some(names.closed);
        }
        Ok(())
    }

    fn names(&mut self, node: usize) -> Result<Names, Cause> {
        let list = self.list_of[node];
        if let Some(known) = self.names.get(&list) {
            return Ok(known.clone());
        }

        let mut members = Vec::new();
        let mut rest = list;
        while rest != EMPTY_LIST {
            let List {
                shorter, partition, ..
            } = self.lists[rest as usize];
            members.push(&self.partitions[partition as usize]);
            rest = shorter;
        }
        members.reverse();

        self.named_entries += members.len();
        if self.named_entries > MAX_ENTRIES {
            return Err(Cause::TooManyLists);
        }

        let closed = members.iter().filter(|partition| partition.is_closed);
        let names = Names {
            all: Words::new(members.iter().map(|partition| &partition.name))
                .map_err(|error| error.in_field("partitions"))?,
            closed: Words::new(closed.map(|partition| &partition.name))?,
        };
        self.names.insert(list, names.clone());
        Ok(names)
    }
}
