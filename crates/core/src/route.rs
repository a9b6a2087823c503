//! The tree along which reports go up and files come down.

use std::{num::NonZeroU32, ops::Range};

use foldhash::HashMap;

use crate::hostlist::Name;

/// For each node, the switches from the top of the network down to its own.
#[derive(Debug, Clone, Default)]
pub struct Topology {
    /// In the order of a walk through the switches.
    pub paths: Vec<Vec<u32>>,
    pub path_of: HashMap<Name, usize>,
}

/// Nodes in an order in which each is followed by all that it forwards to, and comes after its parent and backup.
#[derive(Debug, Clone)]
pub struct Route {
    pub hops: Vec<Hop>,
}

/// `None` is the gateway, and a number is a place in the route.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Hop {
    pub name: Name,
    pub parent: Option<usize>,
    pub backup: Option<usize>,
    /// How many nodes are reached through this one.
    pub below: usize,
}

impl Route {
    /// Splits the nodes into at most `width` lists. The first of each forwards to the rest, which are split again.
    pub fn new(mut names: Vec<Name>, width: NonZeroU32, topology: &Topology) -> Self {
        let place = |name: &Name| topology.path_of.get(name).copied();
        let mut gaps = Vec::new();
        if !topology.paths.is_empty() {
            names.sort_by_cached_key(|name| place(name).unwrap_or(usize::MAX));
            let path = |name| place(name).map_or(&[][..], |place| &topology.paths[place]);
            gaps = names
                .array_windows()
                .map(|[a, b]| gap(path(a), path(b)))
                .collect();
        }
        let mut hops: Vec<_> = names
            .into_iter()
            .map(|name| Hop {
                name,
                parent: None,
                backup: None,
                below: 0,
            })
            .collect();
        let mut open = vec![(0..hops.len(), None::<usize>)];
        while let Some((range, parent)) = open.pop() {
            for list in split(range.clone(), width.get() as usize, &gaps) {
                // The first child turns to its grandparent, and its siblings to it, so reports only move forwards.
                let backup = parent.and_then(|parent| {
                    if list.start == range.start {
                        hops[parent].parent
                    } else {
                        Some(range.start)
                    }
                });
                let hop = &mut hops[list.start];
                (hop.parent, hop.backup, hop.below) = (parent, backup, list.len() - 1);
                open.push((list.start + 1..list.end, Some(list.start)));
            }
        }
        Self { hops }
    }
}

/// The level at which two neighbours' switches part. `None` under one switch.
fn gap(a: &[u32], b: &[u32]) -> Option<usize> {
    (a != b).then(|| a.iter().zip(b).take_while(|(a, b)| a == b).count())
}

/// Cuts only between switches, at the highest level at which the nodes are under several.
fn split(range: Range<usize>, width: usize, gaps: &[Option<usize>]) -> Vec<Range<usize>> {
    let before = |at: usize| gaps.get(at - 1).copied().flatten();
    let inner = range.start + 1..if width > 1 && !gaps.is_empty() {
        range.end
    } else {
        0
    };
    let Some(level) = inner.clone().filter_map(before).min() else {
        return evenly(range.len(), width)
            .map(|part| range.start + part.start..range.start + part.end)
            .collect();
    };
    let cuts: Vec<_> = [range.start]
        .into_iter()
        .chain(inner.filter(|&at| before(at) == Some(level)))
        .chain([range.end])
        .collect();
    evenly(cuts.len() - 1, width)
        .map(|part| cuts[part.start]..cuts[part.end])
        .collect()
}

fn evenly(count: usize, width: usize) -> impl Iterator<Item = Range<usize>> {
    let lists = width.min(count);
    let start = move |list: usize| list * (count / lists) + list.min(count % lists);
    (0..lists).map(move |list| start(list)..start(list + 1))
}
