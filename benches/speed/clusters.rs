//! Invented clusters, with a dozen kinds of node in racks of 40.

use std::fmt::Write;

use crate::support::{Gateway, Setup};

pub const RACK: usize = 40;
const PARTITIONS: [&str; 4] = ["batch", "bigmem", "gpu", "debug"];

struct Kind {
    cpus: u64,
    memory_gb: u64,
    features: &'static str,
    gres: &'static str,
    partition: &'static str,
}

const fn kind(
    cpus: u64,
    memory_gb: u64,
    features: &'static str,
    gres: &'static str,
    partition: &'static str,
) -> Kind {
    Kind {
        cpus,
        memory_gb,
        features,
        gres,
        partition,
    }
}

const KINDS: [Kind; 12] = [
    kind(32, 128, "skylake,ib", "", "batch"),
    kind(48, 192, "cascade,ib", "", "batch"),
    kind(64, 256, "rome,ib", "", "batch"),
    kind(128, 256, "milan,ib", "", "batch"),
    kind(128, 512, "milan,ib,ssd", "", "batch"),
    kind(192, 768, "genoa,ib", "", "batch"),
    kind(96, 1536, "icelake,ib", "", "bigmem"),
    kind(112, 4096, "sapphire,ib,ssd", "", "bigmem"),
    kind(32, 384, "v100,ib", "gpu:4", "gpu"),
    kind(64, 512, "a100,ib", "gpu:4", "gpu"),
    kind(96, 1024, "h100,ib,ssd", "gpu:8", "gpu"),
    kind(16, 64, "broadwell", "", "debug"),
];

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Cluster {
    /// Every node is idle.
    Quiet,
    /// 70% are allocated at random, half of those in part. 2% are down, each for its own reason. All loads differ.
    Busy,
    /// As busy, and no two nodes have the same memory.
    Distinct,
    /// As busy, with names that do not fold, such as `x1000c0s0b0n0` and `n1-ib`.
    Unfoldable,
}

impl Cluster {
    pub const ALL: [Self; 4] = [Self::Quiet, Self::Busy, Self::Distinct, Self::Unfoldable];

    /// A gateway with a key, to which `moab` has said that it wants nothing folded, and `folding` the opposite.
    pub fn serve(self, count: usize) -> Gateway {
        let gateway = Setup::new().with_key().start_with(&self.file(count));
        gateway.ask_as("moab", "CMD=INITIALIZE ARG=USEHOSTEXP=F");
        gateway.ask_as("folding", "CMD=INITIALIZE ARG=USEHOSTEXP=N");
        gateway
    }

    pub fn file(self, count: usize) -> String {
        match self {
            Self::Quiet => slurm_conf(count, "State=IDLE"),
            _ => self.table(count),
        }
    }

    pub fn name(self, number: usize) -> String {
        if self != Self::Unfoldable {
            return name(number);
        }
        if number % 2 == 1 {
            return format!("n{number}-ib");
        }

        let blade = number / 2;
        format!(
            "x{}c{}s{}b{}n0",
            1000 + blade / 128,
            blade / 16 % 8,
            blade / 2 % 8,
            blade % 2
        )
    }

    /// A file that gives every node another load, and changes nothing else.
    pub fn new_loads(self, count: usize, round: usize) -> String {
        let mut text = "name;load\n".to_owned();
        for number in 0..count {
            let load = Dice::new(number + (round + 1) * count).roll(0, 6400) as f64 / 100.0;
            writeln!(text, "{};{load:.2}", self.name(number)).unwrap();
        }
        text
    }

    fn table(self, count: usize) -> String {
        let mut text = "name;state;reason;cpus;cpus_allocated;memory_mb;memory_allocated_mb;features;partitions;gres;load\n".to_owned();
        for number in 0..count {
            let Kind {
                cpus,
                memory_gb,
                features,
                gres,
                partition,
            } = KINDS[number / RACK * KINDS.len() / (count / RACK)];
            let dice = Dice::new(number);

            let (state, used) = match dice.roll(0, 100) {
                0..2 => ("down", 0),
                2..37 => ("running", cpus),
                37..72 => ("running", 1 + dice.roll(1, cpus)),
                _ => ("idle", 0),
            };
            let reason = match state {
                "down" => format!("ticket {number}: failed its health check"),
                _ => String::new(),
            };

            let name = self.name(number);
            let memory = memory_gb * 1000
                + if self == Self::Distinct {
                    number as u64
                } else {
                    0
                };
            let held = memory * used / cpus;
            let load = used as f64 * 0.8 + dice.roll(2, 100 + used * 25) as f64 / 100.0;
            writeln!(text, "{name};{state};{reason};{cpus};{used};{memory};{held};{features};{partition};{gres};{load:.2}").unwrap();
        }
        text
    }
}

/// Numbers that look random, and are the same in every run.
struct Dice(blake3::Hash);

impl Dice {
    fn new(seed: usize) -> Self {
        Self(blake3::hash(&seed.to_le_bytes()))
    }

    fn roll(&self, die: usize, sides: u64) -> u64 {
        let bytes = self.0.as_bytes();
        u64::from(u16::from_le_bytes([bytes[2 * die], bytes[2 * die + 1]])) % sides
    }
}

pub fn name(number: usize) -> String {
    format!("r{:05}n{:02}", number / RACK, number % RACK + 1)
}

/// `more` goes on each node line.
pub fn slurm_conf(count: usize, more: &str) -> String {
    let first_rack = |kind: usize| (kind * (count / RACK)).div_ceil(KINDS.len());
    let hostlist = |kind: usize| {
        format!(
            "r[{:05}-{:05}]n[01-{RACK}]",
            first_rack(kind),
            first_rack(kind + 1) - 1
        )
    };

    let mut text = String::new();
    for (
        index,
        Kind {
            cpus,
            memory_gb,
            features,
            gres,
            ..
        },
    ) in KINDS.into_iter().enumerate()
    {
        let nodes = hostlist(index);
        let gres = if gres.is_empty() {
            String::new()
        } else {
            format!("Gres={gres}")
        };
        writeln!(text, "NodeName={nodes} CPUs={cpus} RealMemory={memory_gb}000 Features={features} {gres} {more}").unwrap();
    }

    for partition in PARTITIONS {
        let kinds = (0..KINDS.len()).filter(|kind| KINDS[*kind].partition == partition);
        let nodes = kinds.map(hostlist).collect::<Vec<_>>().join(",");
        writeln!(text, "PartitionName={partition} Nodes={nodes}").unwrap();
    }
    text
}
