//! A dozen kinds of node, in racks of 40.

use std::fmt::Write;

use crate::support::{Gateway, Setup};

pub const RACK: usize = 40;

/// CPUs, memory in GB, features, GPUs and partition.
const KINDS: [(u64, u64, &str, u64, &str); 12] = [
    (32, 128, "skylake,ib", 0, "batch"),
    (48, 192, "cascade,ib", 0, "batch"),
    (64, 256, "rome,ib", 0, "batch"),
    (128, 256, "milan,ib", 0, "batch"),
    (128, 512, "milan,ib,ssd", 0, "batch"),
    (192, 768, "genoa,ib", 0, "batch"),
    (96, 1536, "icelake,ib", 0, "bigmem"),
    (112, 4096, "sapphire,ib,ssd", 0, "bigmem"),
    (32, 384, "v100,ib", 4, "gpu"),
    (64, 512, "a100,ib", 4, "gpu"),
    (96, 1024, "h100,ib,ssd", 8, "gpu"),
    (16, 64, "broadwell", 0, "debug"),
];

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Mood {
    /// Every node is idle.
    Quiet,
    /// 70% are allocated at random, half of those in part; 2% are down, each for its own reason; loads all differ.
    Busy,
}

impl Mood {
    pub const BOTH: [Self; 2] = [Self::Quiet, Self::Busy];

    /// A gateway with a key, to which `moab` has said that it wants nothing folded.
    pub fn serve(self, count: usize) -> Gateway {
        let gateway = Setup::new().with_key().start_with(&self.file(count));
        gateway.ask_as("moab", "CMD=INITIALIZE ARG=USEHOSTEXP=F");
        gateway
    }

    pub fn file(self, count: usize) -> String {
        if self == Self::Quiet {
            slurm_conf(count, "State=IDLE")
        } else {
            busy_table(count)
        }
    }
}

pub fn name(number: usize) -> String {
    format!("r{:05}n{:02}", number / RACK, number % RACK + 1)
}

/// `more` goes on each node line.
pub fn slurm_conf(count: usize, more: &str) -> String {
    let (mut text, racks) = (String::new(), count / RACK);
    let nodes = |kind: usize| {
        let [first, next] = [kind, kind + 1].map(|kind| (kind * racks).div_ceil(KINDS.len()));
        format!("r[{first:05}-{:05}]n[01-{RACK}]", next - 1)
    };
    for (kind, (cpus, memory, features, gpus, _)) in KINDS.into_iter().enumerate() {
        let (names, gres) = (
            nodes(kind),
            if gpus > 0 {
                format!("Gres=gpu:{gpus}")
            } else {
                String::new()
            },
        );
        writeln!(
            text,
            "NodeName={names} CPUs={cpus} RealMemory={memory}000 Features={features} {gres} {more}"
        )
        .unwrap();
    }
    for partition in ["batch", "bigmem", "gpu", "debug"] {
        let members: Vec<_> = (0..KINDS.len())
            .filter(|kind| KINDS[*kind].4 == partition)
            .map(nodes)
            .collect();
        writeln!(
            text,
            "PartitionName={partition} Nodes={}",
            members.join(",")
        )
        .unwrap();
    }
    text
}

fn busy_table(count: usize) -> String {
    let mut text =
        "name;state;reason;cpus;cpus_allocated;memory_mb;memory_allocated_mb;features;partitions;gres;load\n"
            .to_owned();
    for number in 0..count {
        let (cpus, memory, features, gpus, partition) =
            KINDS[number / RACK * KINDS.len() / (count / RACK)];
        let dice = blake3::hash(&number.to_le_bytes());
        let roll = |at: usize, sides: u64| {
            u64::from(u16::from_le_bytes(
                [at, at + 1].map(|at| dice.as_bytes()[at]),
            )) % sides
        };
        let (state, reason, used) = match roll(0, 100) {
            0..2 => (
                "down",
                format!("ticket {number}: failed its health check"),
                0,
            ),
            2..37 => ("running", String::new(), cpus),
            37..72 => ("running", String::new(), 1 + roll(2, cpus)),
            _ => ("idle", String::new(), 0),
        };
        let (name, gres) = (
            name(number),
            if gpus > 0 {
                format!("gpu:{gpus}")
            } else {
                String::new()
            },
        );
        let (held, load) = (
            memory * 1000 * used / cpus,
            used as f64 * 0.8 + roll(4, 100 + used * 25) as f64 / 100.0,
        );
        writeln!(
            text,
            "{name};{state};{reason};{cpus};{used};{memory}000;{held};{features};{partition};{gres};{load:.2}"
        )
        .unwrap();
    }
    text
}
