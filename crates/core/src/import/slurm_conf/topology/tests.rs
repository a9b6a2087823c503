use super::read_topology;

/// The nodes of each switch that has some, in the order of the walk.
fn groups(text: &str) -> Vec<String> {
    let leaves = read_topology(text).unwrap().leaves;
    leaves.into_iter().map(|(_, nodes)| nodes).collect()
}

#[test]
fn switches_blocks_and_rings_group_nodes_in_both_files() {
    for text in [
        "SwitchName=b Nodes=n[2,4]\nSwitchName=a Nodes=n[1,3]\nSwitchName=top Switches=a,b",
        "BlockName=a Nodes=n[1,3]\nBlockName=b Nodes=n[2,4]\nBlockName=spare\nBlockSizes=2",
        "RingName=a Nodes=n[1,3]\nringname=b nodes=n[1,2,4]",
        "# hall B\n---\n- topology: t\n  tree:\n    switches:\n      - switch: top\n        \
         children: s[1-2]\n      - switch: s1\n        nodes: n[1,3]\n      - switch: s2\n        \
         nodes: n[2,4]",
        "- topology: other\n  flat: true\n- topology: t\n  cluster_default: true\n  block:\n    \
         block_sizes: [2]\n    blocks:\n      - {block: 1, nodes: 'n[1,3]'}\n      \
         - {block: 2, nodes: 'n[2,4]'}",
        "- topology: t\n  torus3d:\n    toruses:\n      - {name: a, nodes: 'n[1,3]'}\n      \
         - {name: b, regions: [{nodes: n2}, {nodes: n4}]}",
    ] {
        assert_eq!(groups(text), ["n[1,3]", "n[2,4]"], "{text}");
    }
}

#[test]
fn a_flat_topology_groups_nothing() {
    assert!(groups("- topology: t\n  cluster_default: true\n  flat: true").is_empty());
}

#[test]
fn a_broken_network_is_refused_with_its_cause() {
    for (text, cause) in [
        (
            "SwitchName=a Switches=b Nodes=n1\nSwitchName=b Switches=a",
            "line 1: a is in or under",
        ),
        ("SwitchName=a Switches=b", "the switch b is not defined"),
        (
            "SwitchName=a Nodes=n1\nSwitchName=a Nodes=n2",
            "line 2: a is defined twice",
        ),
        (
            "SwitchName=a\n  Nodes=n1",
            "line 2: the record has no SwitchName",
        ),
        ("- topology: t\n  tree:\n    switches: 3", "line 3"),
        ("", "no switch, block or ring has nodes"),
    ] {
        let message = read_topology(text).unwrap_err().to_string();
        assert!(message.contains(cause), "{text}: {message}");
    }
}

#[test]
fn a_topology_that_has_no_switches_yet_is_flat() {
    let topology = read_topology("- topology: t\n  block:\n    blocks: []").unwrap();
    assert!(topology.path_of.is_empty());
}
