//! Snapshots, selections and folded records, against a plain map.

use std::collections::BTreeMap;

use proptest::{collection::vec, prelude::*};
use wikigate_core::{
    hostlist::{Hostlist, Name},
    import::read_slurm_state,
    inventory::{
        Base, Delta, Filter, Fold, Gauges, Info, Plan, Planner, Pool, Selection, Snapshot, State,
        Text, Words,
    },
    time::UnixSeconds,
    wiki::{
        Dialect,
        nodes::{Level, Printer, Style},
    },
};

/// Kinds that differ in one field each, printed or not.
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
            reason: Some(Text::cut("fan")),
            ..plain
        },
        3 => Info {
            base: Base::Down,
            reason: Some(Text::cut("disk")),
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
            cpus_allocated: Some(0),
            ..plain
        },
    }
}

fn snapshot_of(nodes: &BTreeMap<Name, (usize, Option<u32>)>) -> Snapshot {
    let (empty, mut pool) = (Snapshot::default(), Pool::default());
    let mut planner = Planner::new(&empty, &mut pool, UnixSeconds(0));
    for (name, &(number, load)) in nodes {
        planner.set(
            name,
            Some(Gauges {
                load,
                free_memory_mb: None,
            }),
            number,
            |info, _| *info = kind(number),
        );
    }
    empty.after(&planner.finish().unwrap().steps, 1)
}

/// Each node with what is printed for it.
fn unfold(records: &str) -> Vec<(Name, &str)> {
    let records = records
        .split('#')
        .skip(1)
        .map(|record| record.split_once(':').unwrap());
    records
        .flat_map(|(names, text)| {
            names
                .parse::<Hostlist>()
                .unwrap()
                .names()
                .into_iter()
                .map(move |name| (name, text))
        })
        .collect()
}

fn described(snapshot: &Snapshot) -> Vec<(Name, Info)> {
    snapshot
        .nodes()
        .map(|node| (node.name.clone(), Info::clone(&node.info)))
        .collect()
}

proptest! {
    #![proptest_config(crate::seeded(60))]

    #[test]
    fn a_folded_reply_says_of_each_node_what_the_unfolded_one_does(
        names in crate::hostlists::awkward_names(),
        kinds in vec((0..7usize, prop_oneof![3 => Just(None), 1 => Just(Some(100)), 1 => Just(Some(700))]), 200),
    ) {
        let snapshot = snapshot_of(&names.iter().map(|name| name.parse().unwrap()).zip(kinds).collect());
        for level in [Level::State, Level::Description, Level::Full] {
            let printer = Printer { style: Style::Wiki(Dialect::Moab), level, hidden_partitions: &[] };
            let (plain, _) = printer.unfolded(snapshot.nodes());
            let mut texts: Vec<_> = unfold(&plain).into_iter().map(|(_, text)| text).collect();

            let (adjacent, count) = printer.folded(snapshot.nodes(), Fold::Adjacent);
            prop_assert_eq!(unfold(&adjacent), unfold(&plain));
            texts.dedup();
            prop_assert_eq!(count, texts.len());

            let (global, count) = printer.folded(snapshot.nodes(), Fold::Global);
            prop_assert_eq!(BTreeMap::from_iter(unfold(&global)), BTreeMap::from_iter(unfold(&plain)));
            prop_assert_eq!(unfold(&global).len(), snapshot.count());
            texts.sort();
            texts.dedup();
            prop_assert_eq!(count, texts.len());
        }
    }

    #[test]
    fn snapshots_and_their_stored_changes_agree_with_a_map(
        changes in vec((0..1500u32, 0..700u32, 1..4usize, proptest::option::weighted(0.7, 0..7usize)), 1..8),
        (low, span, offset, limit) in (0..2000u32, 0..900u32, 0..400usize, 0..600usize),
    ) {
        let (mut model, mut snapshot, mut pool, mut stored) = (BTreeMap::new(), Snapshot::default(), Pool::default(), Vec::new());
        for (first, count, stride, change) in changes {
            let mut planner = Planner::new(&snapshot, &mut pool, UnixSeconds(0));
            for name in (first..=first + count).step_by(stride).map(|number| format!("n{number}").parse::<Name>().unwrap()) {
                match change {
                    Some(number) => planner.set(&name, None, 0, |info, _| *info = kind(number)),
                    None => snapshot.get(&name).into_iter().for_each(|node| planner.remove(node)),
                }
                match change {
                    Some(number) => model.insert(name, kind(number)),
                    None => model.remove(&name),
                };
            }
            let plan = planner.finish().unwrap();
            stored.extend(plan.deltas());
            snapshot = snapshot.after(&plan.steps, 1);
        }
        let expected: Vec<_> = model.into_iter().collect();
        prop_assert_eq!(&described(&snapshot), &expected);
        for deltas in [stored, Delta::of_snapshot(&snapshot)] {
            let plan = Plan::replay(&Snapshot::default(), &mut pool, &deltas).unwrap();
            prop_assert_eq!(&described(&Snapshot::default().after(&plan.steps, 1)), &expected);
        }

        let nodes = format!("n[{low}-{}]", low + span).parse().ok();
        let mut selection = Selection::new(&snapshot, &Filter { nodes, states: vec![State::Idle], ..Filter::default() });
        selection.page(offset, limit);
        let is_wanted = |(name, info): &&(Name, Info)| info.base == Base::Idle && (low..=low + span).contains(&name[1..].parse().unwrap());
        let wanted: Vec<_> = expected.iter().filter(is_wanted).skip(offset).take(limit).map(|(name, _)| name).collect();
        prop_assert_eq!(selection.nodes(&snapshot).map(|node| &node.name).collect::<Vec<_>>(), wanted);
    }
}

#[test]
fn a_long_hostlist_is_split_and_not_cut() {
    let nodes = (0..9000)
        .map(|number| (format!("n{}", 2 * number).parse().unwrap(), (0, None)))
        .collect();
    let printer = Printer {
        style: Style::Wiki(Dialect::Moab),
        level: Level::State,
        hidden_partitions: &[],
    };
    let (text, count) = printer.folded(snapshot_of(&nodes).nodes(), Fold::Global);
    assert!(count > 1 && text.split(['#', ':']).all(|part| part.len() < 16_000));
    assert!(unfold(&text).iter().map(|(name, _)| name).eq(nodes.keys()));
}

#[test]
fn slurms_states_become_the_schedulers() {
    for (words, expected) in [
        ("IDLE", State::Idle),
        ("IDLE+POWERED_DOWN", State::Idle),
        ("IDLE+A_FLAG_OF_NEXT_YEAR", State::Idle),
        ("IDLE*", State::Down),
        ("IDLE+NOT_RESPONDING", State::Down),
        ("MIXED", State::Running),
        ("MIXED+DRAIN", State::Draining),
        ("DOWN*+DRAIN", State::Drained),
        ("IDLE+COMPLETING", State::Busy),
        ("IDLE+MAINTENANCE+RESERVED", State::Busy),
        ("FUTURE", State::Future),
        ("UNKNOWN", State::Unknown),
    ] {
        let (base, flags) = read_slurm_state(words.split('+')).unwrap();
        assert_eq!(State::derive(base, &flags), expected, "{words}");
    }
}
