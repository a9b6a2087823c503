//! The keys under which an entry is found by its nodes. They are a store format.
//!
//! Every name lies in a chain of ever larger cells: the name itself, its group of up to 64
//! neighbours, its region of up to 4,096, and the whole cluster. A hostlist is covered with a few
//! cells, large ones where it fills them. Two covers share a name only if a cell of one is, or
//! lies in, a cell of the other, and that takes a few look-ups however many names there are.
//!
//! A cover may be too generous, and hashes may collide, so what the keys find is checked afterwards
//! against the entry's own hostlist.

use std::ops::Range;

use foldhash::HashSet;
use wikigate_core::hostlist::{Hostlist, Run};

const FAN_OUT: u64 = 64;
const MAX_ENTRY_CELLS: usize = 256;
/// Enough for an exact cover of one range of 2,000,000 names.
const MAX_SEARCH_CELLS: usize = 768;

/// The key of entries whose nodes are too scattered for any smaller cell.
const WHOLE_CLUSTER: i64 = 0;

/// From small to large.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Level {
    Name,
    Group,
    Region,
}

const LEVELS: [Level; 3] = [Level::Name, Level::Group, Level::Region];

/// The cells that cover a hostlist, and the larger cells in which those lie.
#[derive(Default)]
struct Cover {
    cells: HashSet<(i64, bool)>,
    parents: HashSet<i64>,
}

/// A cell's hash is even, and is the key of the entries that have the cell in their cover. The
/// odd number beside it is the key of those whose cover has only a part of it.
fn partly(cell: i64) -> i64 {
    cell | 1
}

pub(super) fn of_entry(nodes: &Hostlist) -> Vec<i64> {
    let Some(cover) = Cover::of(nodes, MAX_ENTRY_CELLS) else {
        return vec![WHOLE_CLUSTER];
    };

    let cells = cover.cells.into_iter().map(|(cell, _)| cell);
    cells.chain(cover.parents.into_iter().map(partly)).collect()
}

/// Every entry that concerns one of the nodes has one of these keys. `None` means that the nodes
/// are too scattered to be looked up.
pub(super) fn of_search(nodes: &Hostlist) -> Option<Vec<i64>> {
    let cover = Cover::of(nodes, MAX_SEARCH_CELLS)?;

    let mut keys = vec![WHOLE_CLUSTER];
    keys.extend(cover.parents);
    for (cell, has_parts) in cover.cells {
        keys.push(cell);
        keys.extend(has_parts.then(|| partly(cell)));
    }
    Some(keys)
}

impl Cover {
    /// The tightest cover that has no more cells than `limit`.
    fn of(nodes: &Hostlist, limit: usize) -> Option<Self> {
        LEVELS.into_iter().find_map(|smallest| {
            let mut cover = Self::default();
            nodes.for_each_run(|run| {
                cover.add(&run, 0..run.count(), Level::Region, smallest, limit)
            });
            (cover.cells.len() <= limit).then_some(cover)
        })
    }

    /// Covers a part of a run with cells from `level` down to `smallest`. It stops past the limit.
    fn add(
        &mut self,
        run: &Run<'_>,
        part: Range<usize>,
        level: Level,
        smallest: Level,
        limit: usize,
    ) {
        let mut start = part.start;
        while start < part.end && self.cells.len() <= limit {
            let cell = level.cell(&run.name(start));
            let end = end_of(start..part.end, |index| {
                level.cell(&run.name(index)) == cell
            });

            let is_filled = (end - start) as u64 >= level.size();
            match level.smaller() {
                Some(smaller) if level != smallest && !is_filled => {
                    self.parents.insert(cell);
                    self.add(run, start..end, smaller, smallest, limit);
                }
                smaller => {
                    self.cells.insert((cell, smaller.is_some()));
                }
            }
            start = end;
        }
    }
}

/// The first index at which `is_inside` fails. It holds at the start, and fails for good.
fn end_of(range: Range<usize>, is_inside: impl Fn(usize) -> bool) -> usize {
    let mut inside = range.start;
    let mut outside = range.end;

    // The steps double until they leave the cell, so a small cell in a long run is cheap.
    let mut step = 1;
    while inside + 1 < outside {
        let probe = (inside + step).min(inside.midpoint(outside));
        if is_inside(probe) {
            inside = probe;
            step *= 2;
        } else {
            outside = probe;
        }
    }
    outside
}

impl Level {
    fn smaller(self) -> Option<Self> {
        match self {
            Self::Name => None,
            Self::Group => Some(Self::Name),
            Self::Region => Some(Self::Group),
        }
    }

    fn size(self) -> u64 {
        FAN_OUT.pow(self as u32)
    }

    /// A name with one number is grouped by that number. With more, the first is taken for a rack
    /// and the last for a place in it, as in `r12n40` and `x1000c0s7b0n1`.
    fn cell(self, name: &str) -> i64 {
        let letters = name
            .split(|c: char| c.is_ascii_digit())
            .next()
            .unwrap_or_default();
        let mut numbers = name
            .split(|c: char| !c.is_ascii_digit())
            .filter(|digits| !digits.is_empty())
            .map(|digits| digits.parse().unwrap_or(u64::MAX));
        let first = numbers.next().unwrap_or_default();

        let (text, numbers) = match (self, numbers.next_back()) {
            (Self::Name, _) => (name, [0, 0, 0]),
            (Self::Group, None) => (letters, [1, first / FAN_OUT, 0]),
            (Self::Region, None) => (letters, [2, first / self.size(), 0]),
            (Self::Group, Some(last)) => (letters, [3, first, last / FAN_OUT]),
            (Self::Region, Some(last)) => (letters, [4, first / FAN_OUT, last / self.size()]),
        };
        hash(text.bytes().map(u64::from).chain(numbers)) & !1
    }
}

/// The hash is written out because it is stored, and so may never change with a library's release.
fn hash(words: impl Iterator<Item = u64>) -> i64 {
    const MULTIPLIER: u64 = 0x9e37_79b9_7f4a_7c15;
    let mix = |state: u64, word: u64| (state.rotate_left(29) ^ word).wrapping_mul(MULTIPLIER);
    (words.fold(MULTIPLIER, mix) >> 1).cast_signed()
}

#[cfg(test)]
mod tests {
    use proptest::{
        prelude::*,
        test_runner::{Config, RngSeed},
    };

    use super::*;

    fn is_found(entry: &str, search: &str) -> bool {
        let entry_keys = of_entry(&entry.parse().unwrap());
        let search_keys = of_search(&search.parse().unwrap());
        search_keys.is_none_or(|keys| keys.iter().any(|key| entry_keys.contains(key)))
    }

    #[test]
    fn a_range_is_found_up_to_its_very_ends() {
        for (entry, inside, outside) in [
            ("n[5-100000]", ["n5", "n100000"], ["n4", "n100001"]),
            (
                "n70000",
                ["n[1-2000000]", "n[70000-70001]"],
                ["n[70001-2000000]", "m70000"],
            ),
            ("r1n[1-40]", ["r1n40", "r[1-2]n1"], ["r1n41", "r2n1"]),
            ("login", ["login", "a,login"], ["login1", "n[1-9]"]),
        ] {
            assert_eq!(
                inside.map(|search| is_found(entry, search)),
                [true; 2],
                "{entry}"
            );
            assert_eq!(
                outside.map(|search| is_found(entry, search)),
                [false; 2],
                "{entry}"
            );
        }
    }

    #[test]
    fn the_stored_keys_never_change() {
        let mut keys = of_entry(&"tux7,r1n2".parse().unwrap());
        keys.sort_unstable();
        assert_eq!(
            keys,
            [
                279322980653224041,
                3456889872245509229,
                3572921323573161022,
                3792152699252684204,
                6306384259529938403,
                8987571483719015121
            ]
        );
    }

    fn hostlists() -> impl Strategy<Value = String> {
        let forms = [
            "n[]",
            "n1[]",
            "n[]-ib",
            "r3n[]",
            "r[]n2",
            "x[]c[0-1]b0",
            "n[]0",
        ];
        let lengths = prop_oneof![0..3_usize, 0..300_usize, 0..9000_usize];
        let term = (prop::sample::select(forms.to_vec()), 0..5000_usize, lengths).prop_map(
            |(form, low, length)| form.replacen("[]", &format!("[{low}-{}]", low + length), 1),
        );
        prop::collection::vec(term, 1..4).prop_map(|terms| terms.join(","))
    }

    proptest! {
        #![proptest_config(Config {
            cases: 100,
            rng_seed: RngSeed::Fixed(7321),
            failure_persistence: None,
            ..Config::default()
        })]

        #[test]
        fn hostlists_that_share_a_name_share_a_key(
            wide in hostlists(),
            other in hostlists(),
            pick: prop::sample::Index,
        ) {
            let names = wide.parse::<Hostlist>().unwrap().names();
            let name = pick.get(&names);

            for narrow in [name.to_string(), format!("{other},{name}")] {
                prop_assert!(is_found(&wide, &narrow));
                prop_assert!(is_found(&narrow, &wide));
            }
        }
    }
}
