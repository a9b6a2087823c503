//! Snapshots, selections, folds and totals, each against a plain model.

use std::{collections::BTreeMap, sync::Arc};

use proptest::{
    collection::vec,
    prelude::*,
    test_runner::{Config, RngSeed},
};

use super::*;
use crate::{
    hostlist::{Hostlist, Name, fold},
    time::UnixSeconds,
};

/// Every `stride`-th of `count` nodes from `first` on gets a kind and a load, or is removed.
#[derive(Debug, Clone)]
struct Write {
    first: u32,
    count: u32,
    stride: usize,
    kind: Option<usize>,
    load: Option<u32>,
}

#[derive(Default)]
struct Site {
    model: BTreeMap<Name, (Info, Option<u32>)>,
    snapshot: Arc<Snapshot>,
    pool: Pool,
    stored: Vec<Delta>,
}

/// Kinds that differ in one field each. The last is printed like the first.
fn kind(number: usize) -> Info {
    let plain = Info {
        base: Base::Idle,
        cpus: Some(8),
        ..Info::default()
    };
    match number {
        0 => plain,
        1 => Info {
            cpus: Some(16),
            ..plain
        },
        2 => Info {
            base: Base::Down,
            ..plain
        },
        3 => Info {
            base: Base::Future,
            ..plain
        },
        4 => Info {
            features: Words::new(["ib"]).unwrap(),
            ..plain
        },
        5 => Info {
            partitions: Words::new(["batch"]).unwrap(),
            ..plain
        },
        _ => Info {
            owner: Owner::Agent,
            ..plain
        },
    }
}

/// Most names fold. Some have padding or an ending, and so sort between the others.
fn name(number: u32) -> Name {
    let name = match number % 97 {
        0 => format!("n{number:05}"),
        1 => format!("n{number}-ib"),
        _ => format!("n{number}"),
    };
    name.parse().unwrap()
}

fn writes() -> impl Strategy<Value = Vec<Write>> {
    let count = prop_oneof![3 => 1..4u32, 1 => 1..900u32];
    let kind = proptest::option::weighted(0.7, 0..7usize);
    let load = proptest::option::weighted(0.2, 0..2u32);
    let write = (0..2500u32, count, 1..4usize, kind, load);
    vec(
        write.prop_map(|(first, count, stride, kind, load)| Write {
            first,
            count,
            stride,
            kind,
            load,
        }),
        1..12,
    )
}

impl Site {
    fn with_nodes(count: u32) -> Self {
        let mut site = Self::default();
        site.write(&Write {
            first: 0,
            count,
            stride: 1,
            kind: Some(0),
            load: None,
        });
        site
    }

    fn write(&mut self, write: &Write) {
        let mut planner = Planner::new(&self.snapshot, &mut self.pool, UnixSeconds(0));
        for name in (write.first..write.first + write.count)
            .step_by(write.stride)
            .map(name)
        {
            if let Some(number) = write.kind {
                let gauges = Gauges {
                    load: write.load,
                    free_memory_mb: None,
                };
                planner.set(&name, Some(gauges), 0, |info, _| *info = kind(number));
                self.model.insert(name, (kind(number), write.load));
            } else if let Some(node) = self.snapshot.get(&name) {
                planner.remove(node);
                self.model.remove(&name);
            }
        }

        let plan = planner.finish().unwrap();
        self.stored
            .extend(decode_batch(&encode_batch(&plan.deltas()).unwrap()).unwrap());
        self.snapshot = Arc::new(self.snapshot.after(&plan.steps, 1));
    }

    fn select(&self, text: &str) -> String {
        let selection = Selection::new(&self.snapshot, &Filter::of_nodes(text).unwrap());
        fold(selection.nodes(&self.snapshot).map(|node| &node.name))
    }

    /// The records that a fold must give, worked out from nothing.
    fn naive_fold(&self, how: Fold) -> String {
        type DescriptionAndLoad = (String, Option<u32>);
        let mut groups: Vec<(DescriptionAndLoad, Vec<&Name>)> = Vec::new();
        for (name, (info, load)) in &self.model {
            let Some(description) = Lines(usize::MAX).describe(info) else {
                continue;
            };
            let key = (description, *load);
            let known = match how {
                Fold::Global => groups.iter_mut().find(|(known, _)| *known == key),
                Fold::Adjacent => groups.last_mut().filter(|(known, _)| *known == key),
                Fold::None => None,
            };
            match known {
                Some((_, names)) => names.push(name),
                None => groups.push((key, vec![name])),
            }
        }

        let mut text = String::new();
        for ((description, gauge), names) in &groups {
            let group = Group {
                nodes: &fold(names),
                count: names.len(),
                description,
                gauge: *gauge,
            };
            Lines(usize::MAX).write(group, &mut text);
        }
        text
    }
}

/// A line for each group, with hostlists of up to this length.
struct Lines(usize);

impl RecordForm for Lines {
    fn describe(&self, info: &Info) -> Option<String> {
        let description = format!(
            "{} {:?} {:?} {:?}",
            info.state(),
            info.cpus,
            info.features,
            info.partitions
        );
        (info.base != Base::Future).then_some(description)
    }

    fn gauge(&self, node: &Node) -> Option<u32> {
        node.gauges.load
    }

    fn max_hostlist_bytes(&self) -> usize {
        self.0
    }

    fn write(&self, group: Group<'_>, out: &mut String) {
        out.push_str(&format!(
            "{} {} {} {:?}\n",
            group.nodes, group.count, group.description, group.gauge
        ));
    }
}

fn text_of(folding: &Folding) -> String {
    let pages = folding.pages().iter();
    pages
        .map(|page| std::str::from_utf8(page.text()).unwrap())
        .collect()
}

fn described(snapshot: &Snapshot) -> Vec<(Name, Info)> {
    snapshot
        .nodes()
        .map(|node| (node.name.clone(), Info::clone(&node.info)))
        .collect()
}

proptest! {
    #![proptest_config(Config { cases: 48, rng_seed: RngSeed::Fixed(7321), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_fold_that_is_kept_up_to_date_equals_one_made_from_nothing(writes in writes()) {
        let mut site = Site::with_nodes(2300);
        site.write(&Write { first: 0, count: 1500, stride: 3, kind: None, load: None });
        let hows = [Fold::Global, Fold::Adjacent, Fold::None];
        let mut foldings = hows.map(Folding::new);
        let mut split_foldings = hows.map(Folding::new);

        for write in &writes {
            site.write(write);
            for (index, how) in hows.into_iter().enumerate() {
                foldings[index].update(&site.snapshot, &Lines(usize::MAX));
                prop_assert_eq!(text_of(&foldings[index]), site.naive_fold(how));

                let mut fresh = Folding::new(how);
                fresh.update(&site.snapshot, &Lines(120));
                split_foldings[index].update(&site.snapshot, &Lines(120));
                prop_assert_eq!(text_of(&split_foldings[index]), text_of(&fresh));
            }
        }
    }

    #[test]
    fn snapshots_and_their_stored_changes_agree_with_a_map(writes in writes()) {
        let mut site = Site::with_nodes(600);
        for write in &writes {
            site.write(write);
        }

        let expected: Vec<_> = site.model.iter().map(|(name, (info, _))| (name.clone(), info.clone())).collect();
        prop_assert_eq!(&described(&site.snapshot), &expected);

        let empty = Snapshot::default();
        for deltas in [&site.stored, &Delta::of_snapshot(&site.snapshot)] {
            let plan = Plan::replay(&empty, &mut Pool::default(), deltas).unwrap();
            prop_assert_eq!(&described(&empty.after(&plan.steps, 1)), &expected);
        }
    }

    #[test]
    fn a_selection_and_its_unknown_names_agree_with_a_map(
        writes in writes(),
        (low, span, offset, limit) in (0..2000u32, 0..900u32, 0..400usize, 0..600usize),
    ) {
        let mut site = Site::with_nodes(600);
        for write in &writes {
            site.write(write);
        }

        let hostlist: Hostlist = format!("n[{low}-{}]", low + span).parse().unwrap();
        let (known, unknown): (Vec<_>, Vec<_>) = hostlist.names().into_iter().partition(|name| site.model.contains_key(name));
        let idle = known.iter().filter(|name| site.model[*name].0.base == Base::Idle);

        let filter = Filter { nodes: Some(hostlist), states: vec![State::Idle], ..Filter::default() };
        let mut selection = Selection::new(&site.snapshot, &filter);
        selection.page(offset, limit);

        prop_assert!(selection.nodes(&site.snapshot).map(|node| &node.name).eq(idle.skip(offset).take(limit)));
        prop_assert_eq!(filter.unknown(&site.snapshot).nodes.unwrap_or_default(), fold(unknown));
    }
}

#[test]
fn a_long_hostlist_is_split_and_not_cut() {
    let mut site = Site::default();
    site.write(&Write {
        first: 0,
        count: 18_000,
        stride: 2,
        kind: Some(0),
        load: None,
    });
    let mut folding = Folding::new(Fold::Global);
    folding.update(&site.snapshot, &Lines(16_000));

    let text = text_of(&folding);
    let hostlists: Vec<_> = text
        .lines()
        .map(|line| line.split(' ').next().unwrap())
        .collect();
    assert!(hostlists.len() > 1 && hostlists.iter().all(|hostlist| hostlist.len() < 16_000));

    let names = hostlists
        .iter()
        .flat_map(|hostlist| hostlist.parse::<Hostlist>().unwrap().names());
    assert!(names.eq(site.model.keys().cloned()));
}

#[test]
fn groups_combine_as_in_clustershell() {
    let mut site = Site::default();
    for (first, kind) in [(10, 5), (20, 2), (30, 4)] {
        site.write(&Write {
            first,
            count: 5,
            stride: 1,
            kind: Some(kind),
            load: None,
        });
    }

    for (text, expected) in [
        ("@batch", "n[10-14]"),
        ("@*!@state:DOWN", "n[10-14,30-34]"),
        ("@feature:ib,@batch&n[12-31]", "n[12-14,30-31]"),
        ("@batch!n[10-13],n10", "n[10,14]"),
        ("@batch^n[13-21]", "n[10-12,20-21]"),
    ] {
        assert_eq!(site.select(text), expected, "{text}");
    }

    let unknown = Filter::of_nodes("@bacth!n9,@feature:ib,@feature:opa")
        .unwrap()
        .unknown(&site.snapshot);
    assert_eq!(
        unknown.messages(),
        [
            "no such node: n9",
            "no such partition: bacth",
            "no such feature: opa"
        ]
    );
}

#[test]
fn the_first_rule_that_fits_gives_the_state() {
    for (base, flags, expected) in [
        (Base::Idle, "POWERED_DOWN,A_FLAG_OF_NEXT_YEAR", State::Idle),
        (Base::Idle, "NOT_RESPONDING", State::Down),
        (Base::Running, "NOT_RESPONDING,POWERING_UP", State::Running),
        (Base::Running, "DRAIN", State::Draining),
        (Base::Down, "DRAIN,NOT_RESPONDING", State::Drained),
        (Base::Idle, "COMPLETING", State::Busy),
        (Base::Idle, "MAINTENANCE,RESERVED", State::Busy),
        (Base::Idle, "BLOCKED", State::Busy),
        (Base::Future, "DRAIN", State::Future),
    ] {
        assert_eq!(
            State::derive(base, &Flags::new(flags.split(',')).unwrap()),
            expected,
            "{flags}"
        );
    }
}
