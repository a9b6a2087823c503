//! The invented cluster: its files, and what has gone wrong with it.

use wikigate_core::inventory::Verb;

const HOUR: i64 = 3600;

/// Its nodes are in another partition too, and so are in use.
pub(super) const CLOSED_PARTITION: &str = "legacy";

/// Nodes that were out of service for a time before the demo's start.
pub(super) struct Outage {
    pub seconds_ago: i64,
    pub seconds: i64,
    pub nodes: &'static str,
    pub verb: Verb,
    pub reason: &'static str,
}

pub(super) const OUTAGES: [Outage; 4] = [
    Outage {
        seconds_ago: 130 * HOUR,
        seconds: 20 * HOUR,
        nodes: "gpu[001-016]",
        verb: Verb::Drain,
        reason: "New GPU firmware",
    },
    Outage {
        seconds_ago: 61 * HOUR,
        seconds: 3 * HOUR,
        nodes: "tux[033-128]",
        verb: Verb::Down,
        reason: "Power feed B tripped",
    },
    Outage {
        seconds_ago: 9 * HOUR,
        seconds: HOUR / 2,
        nodes: "tux[449-480]",
        verb: Verb::Down,
        reason: "Leaf switch rebooted",
    },
    Outage {
        seconds_ago: HOUR / 2,
        seconds: 120,
        nodes: "r3n[01-40]",
        verb: Verb::Down,
        reason: "Rack 3 lost its network",
    },
];

pub(super) fn slurm_conf() -> String {
    let example = include_str!("../../examples/slurm.conf");
    format!("{example}PartitionName={CLOSED_PARTITION} Nodes=r8n[01-40] State=DOWN\n")
}

/// A leaf switch for each rack.
pub(super) fn topology_conf() -> String {
    let of_32 =
        |prefix, index: u32| format!("{prefix}[{:03}-{:03}]", 32 * index + 1, 32 * index + 32);

    let mut racks: Vec<_> = (1..=8).map(|rack| format!("r{rack}n[01-40]")).collect();
    racks.extend((0..16).map(|index| of_32("tux", index)));
    racks.extend((0..4).map(|index| of_32("gpu", index)));
    racks.push("fat[01-24],vis[1-8],login[1-4],xfer[1-2]".into());

    let mut text = format!("SwitchName=core Switches=cloud,rack[01-{}]\n", racks.len());
    text.push_str("SwitchName=cloud Nodes=burst[01-48]\n");
    for (number, nodes) in (1..).zip(racks) {
        text.push_str(&format!("SwitchName=rack{number:02} Nodes={nodes}\n"));
    }
    text
}
