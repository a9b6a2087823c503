//! What the ways of folding take and give.

use std::ops::Range;

use compact_str::CompactString;

use crate::{
    hostlist::Folder,
    inventory::{Info, Node},
};

/// 128 bits of the hash of what is printed for a node.
pub(super) type Key = u128;
pub(super) const UNLISTED: Key = 0;

/// How a group of nodes is printed.
pub trait RecordForm {
    /// What is printed from a description. `None` leaves the node out.
    fn describe(&self, info: &Info) -> Option<String>;

    /// What is printed from a node's gauges.
    fn gauge(&self, node: &Node) -> Option<u32>;

    /// A group is split before its hostlist is this long.
    fn max_hostlist_bytes(&self) -> usize;

    fn write(&self, group: Group<'_>, out: &mut String);
}

/// Nodes for which the same is printed.
#[derive(Debug, Clone, Copy)]
pub struct Group<'a> {
    pub nodes: &'a str,
    pub count: usize,
    pub description: &'a str,
    pub gauge: Option<u32>,
}

/// A node whose group must be folded again, with the key that it had.
#[derive(Clone, Copy)]
pub(super) struct Move {
    pub position: usize,
    pub from: Key,
}

/// Records to drop, by the positions of their first nodes, and records to add.
#[derive(Default)]
pub(super) struct Rewrite {
    pub dropped: Vec<Range<usize>>,
    pub added: Vec<GroupRecord>,
}

/// A record that is still to be printed.
pub(super) struct GroupRecord {
    /// The position of its first node.
    pub first: usize,
    pub count: usize,
    pub nodes: CompactString,
}

impl GroupRecord {
    pub fn new(first: usize, names: Folder) -> Self {
        Self {
            first,
            count: names.count(),
            nodes: names.finish().as_str().into(),
        }
    }
}
