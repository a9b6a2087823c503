//! The shape of a broadcast's tree, and how a branch of it is rearranged.

use std::num::NonZeroU32;

use wikigate_wire::broadcast::Target;

/// What a level of the tree costs to set up, in the bytes that a link could carry meanwhile:
/// about 4 ms at 1 Gbit/s.
const LEVEL_COST_BYTES: u64 = 512 << 10;
/// Each node of a chain passes on the list of all that follow it, which grows with the square.
const LONGEST_CHAIN: usize = 256;

/// The width, up to `widest`, with which a file reaches the last node soonest.
///
/// A node's link carries the file once for each child, and each level delays it by a set-up and
/// one block. So a large file gets a chain or a narrow tree, and a small file a wide one.
pub(super) fn best_width(
    size: u64,
    block_bytes: usize,
    nodes: usize,
    widest: NonZeroU32,
) -> NonZeroU32 {
    let first_block = size.min(block_bytes as u64);
    let cost = |width: &NonZeroU32| {
        let copies = u64::from(width.get());
        let per_level = LEVEL_COST_BYTES + copies * first_block;
        let delay = levels(nodes, width.get()).saturating_mul(per_level);
        copies.saturating_mul(size).saturating_add(delay)
    };

    let narrowest = if nodes > LONGEST_CHAIN { 2 } else { 1 };
    let widths = (narrowest..=widest.get()).take(nodes);
    let best = widths.filter_map(NonZeroU32::new).min_by_key(cost);
    best.unwrap_or(widest)
}

fn levels(nodes: usize, width: u32) -> u64 {
    let mut levels = 0;
    let mut rest = nodes;

    while rest > 0 {
        rest = rest.div_ceil(width as usize) - 1;
        levels += 1;
    }

    levels
}

/// Splits a tree into branches, each of which is a head and the nodes below it.
pub(super) fn branches(tree: Vec<Target>) -> Vec<Vec<Target>> {
    let mut branches: Vec<Vec<Target>> = Vec::new();

    for target in tree {
        match branches.last_mut() {
            Some(branch) if target.depth > branch[0].depth => branch.push(target),
            _ => branches.push(vec![target]),
        }
    }

    branches
}

/// The most levels that these nodes can form.
pub(super) fn height(nodes: &[Target]) -> u32 {
    let depths = || nodes.iter().map(|target| target.depth);

    match depths().max().zip(depths().min()) {
        Some((deepest, highest)) => (deepest - highest).saturating_add(1),
        None => 0,
    }
}

/// Makes the head of a branch a leaf below its last node. The second node becomes the head.
pub(super) fn move_head_to_end(branch: &mut [Target]) {
    let Some(last_depth) = branch.last().map(|last| last.depth) else {
        return;
    };

    branch[0].depth = last_depth.saturating_add(1);
    branch[0].is_straggler = true;
    branch.rotate_left(1);
}

#[cfg(test)]
mod tests {
    use wikigate_wire::{Endpoint, Identity, Seal};

    use super::*;

    const MIB: u64 = 1 << 20;

    fn width(size: u64, nodes: usize) -> u32 {
        best_width(size, 256 << 10, nodes, NonZeroU32::new(16).unwrap()).get()
    }

    /// The nodes are named n0, n1 and so on.
    fn tree(depths: &[u32]) -> Vec<Target> {
        let target = |(number, &depth)| Target {
            name: format!("n{number}").parse().unwrap(),
            endpoint: Endpoint {
                address: ([127, 0, 0, 1], 1).into(),
                identity: Identity(String::new()),
            },
            ticket: Seal::from_bytes(&[]),
            depth,
            is_straggler: false,
        };

        depths.iter().enumerate().map(target).collect()
    }

    fn draw(tree: Vec<Target>) -> String {
        let draw_branch = |mut branch: Vec<Target>| {
            let head = branch.remove(0).name;
            match branch.len() {
                0 => head.to_string(),
                _ => format!("{head}({})", draw(branch)),
            }
        };

        let drawn: Vec<_> = branches(tree).into_iter().map(draw_branch).collect();
        drawn.join(" ")
    }

    #[test]
    fn the_larger_the_file_the_narrower_the_tree() {
        assert_eq!(width(1000, 16), 16);
        assert_eq!(width(64 * MIB, 16), 1);
        assert_eq!(width(64 * MIB, 1000), 2);
        assert_eq!(width(u64::MAX / 2, 100_000), 2);
        assert_eq!(width(0, 1), 1);

        for nodes in [2, 7, 100, 10_000] {
            let widths: Vec<_> = (0..40).map(|power| width(1 << power, nodes)).collect();
            assert!(widths.is_sorted_by(|a, b| a >= b), "{nodes}: {widths:?}");
        }
    }

    #[test]
    fn a_straggler_becomes_a_leaf_and_the_others_stay_together() {
        let mut branch = tree(&[0, 1, 2, 2, 1, 2]);
        assert_eq!(draw(branch.clone()), "n0(n1(n2 n3) n4(n5))");

        move_head_to_end(&mut branch);
        assert_eq!(&*branch.remove(0).name, "n1");
        assert_eq!(draw(branch), "n2 n3 n4(n5(n0))");
    }

    #[test]
    fn a_chain_stays_a_chain() {
        let mut branch = tree(&[0, 1, 2, 3]);
        move_head_to_end(&mut branch);
        branch.retain(|target| &*target.name != "n2");

        assert_eq!(draw(branch), "n1(n3(n0))");
    }
}
