//! Which ranks lie on which node.

use std::{fmt, ops::Range};

use serde::{Deserialize, Serialize};

use crate::{MAX_VALUE_BYTES, Rank};

/// The number of ranks on each node, in the order of the nodes. Ranks are numbered node by node.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mapping(Vec<Block>);

/// Neighbouring nodes that have the same number of ranks.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Block {
    pub nodes: u32,
    pub ranks_each: u32,
}

impl FromIterator<u32> for Mapping {
    fn from_iter<Counts: IntoIterator<Item = u32>>(counts: Counts) -> Self {
        let mut blocks: Vec<Block> = Vec::new();
        for ranks_each in counts {
            match blocks.last_mut() {
                Some(block) if block.ranks_each == ranks_each => block.nodes += 1,
                _ => blocks.push(Block {
                    nodes: 1,
                    ranks_each,
                }),
            }
        }
        Self(blocks)
    }
}

/// As Slurm writes counts, such as `2(x3),1`.
impl fmt::Display for Mapping {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let texts = self
            .0
            .iter()
            .map(|Block { nodes, ranks_each }| match nodes {
                1 => ranks_each.to_string(),
                _ => format!("{ranks_each}(x{nodes})"),
            });
        f.write_str(&Vec::from_iter(texts).join(","))
    }
}

impl Mapping {
    /// The number of ranks on each node.
    pub fn counts(&self) -> impl Iterator<Item = u32> {
        self.0
            .iter()
            .flat_map(|block| (0..block.nodes).map(|_| block.ranks_each))
    }

    pub fn size(&self) -> u32 {
        self.counts().fold(0, u32::saturating_add)
    }

    /// The ranks on the node at this position. There are none past the last node.
    pub fn ranks_on(&self, mut node: u32) -> Range<Rank> {
        let mut first: Rank = 0;
        for block in &self.0 {
            let nodes_before = node.min(block.nodes);
            first = first.saturating_add(nodes_before.saturating_mul(block.ranks_each));
            if node < block.nodes {
                return first..first.saturating_add(block.ranks_each);
            }
            node -= block.nodes;
        }
        first..first
    }

    /// The position of the node that a rank is on.
    pub fn node_of(&self, mut rank: Rank) -> Option<u32> {
        let mut nodes_before: u32 = 0;
        for block in &self.0 {
            let ranks = block.nodes.saturating_mul(block.ranks_each);
            if rank < ranks {
                return nodes_before.checked_add(rank / block.ranks_each);
            }
            rank -= ranks;
            nodes_before = nodes_before.saturating_add(block.nodes);
        }
        None
    }

    /// The value of `PMI_process_mapping`. Without one, MPI works it out from host names, so a
    /// mapping that is too long for a value is left out.
    pub(crate) fn attribute(&self) -> Option<String> {
        let mut text = String::from("(vector");
        let mut first_node = 0u64;
        for Block { nodes, ranks_each } in &self.0 {
            text += &format!(",({first_node},{nodes},{ranks_each})");
            first_node += u64::from(*nodes);
        }
        text.push(')');

        (text.len() < MAX_VALUE_BYTES).then_some(text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nodes_with_equal_counts_form_one_block() {
        let mapping = Mapping::from_iter([2, 2, 1]);

        assert_eq!(mapping.attribute().unwrap(), "(vector,(0,2,2),(2,1,1))");
        assert_eq!(mapping.to_string(), "2(x2),1");
        assert_eq!(mapping.size(), 5);
        let ranks: Vec<_> = (0..4).map(|node| mapping.ranks_on(node)).collect();
        assert_eq!(ranks, [0..2, 2..4, 4..5, 5..5]);
        let nodes: Vec<_> = (0..9).map_while(|rank| mapping.node_of(rank)).collect();
        assert_eq!(nodes, [0, 0, 1, 1, 2]);
    }

    #[test]
    fn a_mapping_that_does_not_fit_a_value_is_left_out() {
        let mapping: Mapping = (0..500).map(|node| 1 + node % 2).collect();

        assert_eq!(mapping.attribute(), None);
    }
}
