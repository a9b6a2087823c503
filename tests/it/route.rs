use std::num::NonZeroU32;

use proptest::prelude::*;
use serde_json::{Value, json};
use wikigate_core::{
    hostlist::Hostlist,
    import::slurm_conf::read_topology,
    route::{Hop, Route, Topology},
};

use crate::support::{Setup, assert_has, run};

fn route(count: usize, width: u32, topology: &Topology) -> Vec<Hop> {
    let names = format!("n[1-{count}]").parse::<Hostlist>().unwrap().names();
    Route::new(names, NonZeroU32::new(width).unwrap(), topology).hops
}

/// Walks down from the gateway as a broadcast does, and returns the depth.
fn check_tree(hops: &[Hop], width: u32) -> u32 {
    let (mut reached, mut deepest, mut open) =
        (vec![0; hops.len()], 0, vec![(None, 0..hops.len(), 1)]);
    while let Some((parent, mut rest, depth)) = open.pop() {
        let mut children = 0;
        while !rest.is_empty() {
            let (at, hop) = (rest.start, &hops[rest.start]);
            assert_eq!(hop.parent, parent);
            // Reports go only to earlier places, so they cannot circle.
            assert!(hop.parent < Some(at) && hop.backup < Some(at));
            assert!(hop.backup != hop.parent || hop.parent.is_none());
            (reached[at], children, deepest) = (reached[at] + 1, children + 1, deepest.max(depth));
            rest.start += hop.below + 1;
            open.push((Some(at), at + 1..rest.start, depth + 1));
        }
        assert!(children <= width && rest.start == rest.end);
    }
    assert!(reached.iter().all(|times| *times == 1));
    deepest
}

fn check_plain_tree(count: usize, width: u32) {
    let hops = route(count, width, &Topology::default());
    assert!(
        hops.iter()
            .enumerate()
            .all(|(at, hop)| hop.name[1..].parse() == Ok(at + 1))
            && hops.len() == count
    );
    assert!(check_tree(&hops, width) <= count.ilog(width as usize) + 1);
    let tops = || {
        hops.iter()
            .filter(|hop| hop.parent.is_none())
            .map(|hop| hop.below)
    };
    assert!(tops().max().unwrap() - tops().min().unwrap() <= 1);
}

proptest! {
    #![proptest_config(crate::seeded(100))]

    #[test]
    fn every_node_is_reached_once_within_the_width_at_logarithmic_depth(count in 1..3000usize, width in 2..70u32) {
        check_plain_tree(count, width);
    }

    #[test]
    fn with_a_topology_lists_stay_under_one_switch(switches in 2..9usize, each in 1..40usize, width in 9..20u32) {
        let members = |switch| (0..each).map(move |at| format!("n{}", 1 + switch + at * switches)).collect::<Vec<_>>();
        let lines: String = (0..switches).map(|at| format!("SwitchName=s{at} Nodes={}\n", members(at).join(","))).collect();
        let topology = read_topology(&format!("{lines}SwitchName=top Switches=s[0-{}]", switches - 1)).unwrap();
        let hops = route(switches * each, width, &topology);
        check_tree(&hops, width);
        let switch = |hop: &Hop| hop.name[1..].parse::<usize>().unwrap() % switches;
        prop_assert!(hops.iter().all(|hop| hop.parent.is_none_or(|parent| switch(&hops[parent]) == switch(hop))));
    }
}

#[test]
fn the_same_holds_for_a_million_nodes() {
    [2, 16, 1000]
        .into_iter()
        .for_each(|width| check_plain_tree(1_000_000, width));
}

#[test]
fn a_width_of_one_is_a_chain() {
    assert_eq!(
        check_tree(&route(50_000, 1, &Topology::default()), 1),
        50_000
    );
}

#[test]
fn a_circle_of_switches_is_refused() {
    let error =
        read_topology("SwitchName=a Switches=b Nodes=n1\nSwitchName=b Switches=a").unwrap_err();
    assert_has(error.to_string(), "line 1: a is in or under a circle");
}

#[test]
fn the_command_needs_no_server() {
    let route =
        |format| run(&mut Setup::new().command(&["route", "n[1-5]", "--width", "2", "-o", format]));
    let hop = |node, parent: Option<&str>, backup: Option<&str>| json!({"node": node, "parent": parent, "backup": backup});
    let expected = [
        hop("n1", None, None),
        hop("n2", Some("n1"), None),
        hop("n3", Some("n1"), Some("n2")),
        hop("n4", None, None),
        hop("n5", Some("n4"), None),
    ];
    assert_eq!(
        serde_json::from_str::<Vec<Value>>(&route("json")).unwrap(),
        expected
    );
    assert_has(
        route("tree"),
        "├── n1\n│   ├── n2  (backup: gateway)\n│   └── n3  (backup: n2)\n└── n4\n",
    );
}
