//! The tree along which reports go up and files come down.

use std::{num::NonZeroU32, ops::Range};

use foldhash::HashMap;

use crate::hostlist::Name;

/// Where each node is in the network.
#[derive(Debug, Clone, Default)]
pub struct Topology {
    /// For each switch, the switches from the top of the network down to it, in depth-first order.
    pub paths: Vec<Vec<u32>>,
    /// For each node, the index in `paths` of its own switch.
    pub path_of: HashMap<Name, usize>,
    /// The name of each switch that has nodes, with the hostlist of those that count as under it.
    pub leaves: Vec<(String, String)>,
}

/// The nodes of a tree. Each comes after its parent and its backup, and is followed by all the
/// nodes that are reached through it.
#[derive(Debug, Clone)]
pub struct Route {
    pub hops: Vec<Hop>,
}

/// A node of the tree. Other nodes are given by their index in the route; `None` is the gateway.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Hop {
    pub name: Name,
    pub parent: Option<usize>,
    /// Where reports go while the parent does not answer.
    pub backup: Option<usize>,
    /// How many nodes are reached through this one.
    pub below: usize,
}

impl Route {
    /// Splits the nodes into at most `width` lists. The first node of each list forwards to the
    /// rest, which are split in the same way.
    pub fn new(mut names: Vec<Name>, width: NonZeroU32, topology: &Topology) -> Self {
        let borders = topology.sort_by_switch(&mut names);
        let mut hops: Vec<_> = names
            .into_iter()
            .map(|name| Hop {
                name,
                parent: None,
                backup: None,
                below: 0,
            })
            .collect();

        let mut unsplit = vec![(0..hops.len(), None::<usize>)];
        while let Some((nodes, parent)) = unsplit.pop() {
            let first_child = nodes.start;

            for list in split(nodes, width.get() as usize, &borders) {
                // The first child falls back on its grandparent, and its siblings fall back on it.
                // Reports therefore only ever go to earlier nodes, and cannot circle.
                let backup = match parent {
                    None => None,
                    Some(parent) if list.start == first_child => hops[parent].parent,
                    Some(_) => Some(first_child),
                };

                let hop = &mut hops[list.start];
                hop.parent = parent;
                hop.backup = backup;
                hop.below = list.len() - 1;

                unsplit.push((list.start + 1..list.end, Some(list.start)));
            }
        }

        Self { hops }
    }
}

/// The level at which the switches of two neighbouring nodes differ, where 0 is the top.
/// `None` if both are under one switch.
type Border = Option<usize>;

impl Topology {
    /// Puts the nodes of each switch together, with unknown nodes last, and gives the border after
    /// each node. Without switches there are no borders.
    fn sort_by_switch(&self, names: &mut [Name]) -> Vec<Border> {
        if self.paths.is_empty() {
            return Vec::new();
        }

        names.sort_by_cached_key(|name| self.path_of.get(name).copied().unwrap_or(usize::MAX));
        names
            .array_windows()
            .map(|[left, right]| self.border(left, right))
            .collect()
    }

    fn border(&self, left: &Name, right: &Name) -> Border {
        let left = self.path(left);
        let right = self.path(right);
        let shared_switches = left.iter().zip(right).take_while(|(a, b)| a == b).count();

        (left != right).then_some(shared_switches)
    }

    fn path(&self, name: &Name) -> &[u32] {
        self.path_of
            .get(name)
            .map_or(&[], |&index| &self.paths[index])
    }
}

/// Cuts the nodes into at most `width` lists: at their highest borders, or evenly if they have none.
fn split(nodes: Range<usize>, width: usize, borders: &[Border]) -> Vec<Range<usize>> {
    let border_before = |index: usize| borders[index - 1];
    let later_nodes = nodes.start + 1..nodes.end;

    // A chain has no use for borders, and looking for them at each link would take quadratic time.
    let highest = if width > 1 && !borders.is_empty() {
        later_nodes.clone().filter_map(border_before).min()
    } else {
        None
    };
    if highest.is_none() {
        return evenly(nodes.len(), width)
            .map(|part| nodes.start + part.start..nodes.start + part.end)
            .collect();
    }

    let mut cuts = vec![nodes.start];
    cuts.extend(later_nodes.filter(|&index| border_before(index) == highest));
    cuts.push(nodes.end);

    evenly(cuts.len() - 1, width)
        .map(|part| cuts[part.start]..cuts[part.end])
        .collect()
}

/// Divides `0..count` into at most `width` parts whose sizes differ by at most one.
pub fn evenly(count: usize, width: usize) -> impl Iterator<Item = Range<usize>> {
    let parts = width.min(count);
    let start = move |part: usize| part * (count / parts) + part.min(count % parts);

    (0..parts).map(move |part| start(part)..start(part + 1))
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;
    use crate::hostlist::Hostlist;

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 100,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn every_node_is_reached_once_within_the_width_at_logarithmic_depth(
            count in 1..3000usize,
            width in 2..70u32,
        ) {
            check_plain_tree(count, width);
        }

        #[test]
        fn with_a_topology_lists_stay_under_one_switch(
            switches in 2..9usize,
            nodes_each in 1..40usize,
            width in 9..20u32,
        ) {
            // Neighbouring names are under different switches.
            let names = names(switches * nodes_each);
            let topology = Topology {
                paths: (1..=switches as u32).map(|switch| vec![0, switch]).collect(),
                path_of: names.iter().cloned().zip((0..switches).cycle()).collect(),
                ..Topology::default()
            };

            let hops = route(names, width, &topology);

            check_tree(&hops, width);
            for hop in &hops {
                if let Some(parent) = hop.parent {
                    prop_assert_eq!(topology.path(&hops[parent].name), topology.path(&hop.name));
                }
            }
        }
    }

    #[test]
    fn a_million_nodes_make_a_balanced_tree() {
        for width in [2, 16, 1000] {
            check_plain_tree(1_000_000, width);
        }
    }

    #[test]
    fn a_width_of_one_is_a_chain() {
        let hops = route(names(50_000), 1, &Topology::default());

        assert_eq!(check_tree(&hops, 1), 50_000);
    }

    fn names(count: usize) -> Vec<Name> {
        format!("n[1-{count}]").parse::<Hostlist>().unwrap().names()
    }

    fn route(names: Vec<Name>, width: u32, topology: &Topology) -> Vec<Hop> {
        Route::new(names, NonZeroU32::new(width).unwrap(), topology).hops
    }

    fn check_plain_tree(count: usize, width: u32) {
        let names = names(count);
        let hops = route(names.clone(), width, &Topology::default());
        assert!(hops.iter().map(|hop| &hop.name).eq(&names));

        let depth = check_tree(&hops, width);
        assert!(depth <= count.ilog(width as usize) + 1);

        let top_hops = hops.iter().filter(|hop| hop.parent.is_none());
        let sizes: Vec<_> = top_hops.map(|hop| hop.below).collect();
        assert!(sizes.iter().max().unwrap() - sizes.iter().min().unwrap() <= 1);
    }

    /// Walks down from the gateway as a broadcast does, and returns the depth.
    fn check_tree(hops: &[Hop], width: u32) -> u32 {
        let mut visits = vec![0; hops.len()];
        let mut deepest = 0;

        let mut subtrees = vec![(None, 0..hops.len(), 1)];
        while let Some((parent, mut rest, depth)) = subtrees.pop() {
            let mut children = 0;
            while !rest.is_empty() {
                let index = rest.start;
                let hop = &hops[index];
                assert_eq!(hop.parent, parent);
                assert!(hop.parent < Some(index) && hop.backup < Some(index));
                assert!(hop.backup != hop.parent || hop.parent.is_none());

                visits[index] += 1;
                children += 1;
                deepest = deepest.max(depth);
                rest.start += hop.below + 1;
                subtrees.push((Some(index), index + 1..rest.start, depth + 1));
            }
            assert!(children <= width);
            assert_eq!(rest.start, rest.end);
        }

        assert!(visits.iter().all(|&count| count == 1));
        deepest
    }
}
