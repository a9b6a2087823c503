//! How long the file readers take for nodes that all differ, beside a pass that only splits words.

use jiff::tz::TimeZone;
use wikigate_core::import::{self, Format, Import, Row};

use crate::{medians, milliseconds};

const NODES: usize = 100_000;

pub fn differing_nodes() {
    let partitions: String = (0..200)
        .map(|number| format!("PartitionName=p{number} Nodes=ALL\n"))
        .collect();
    let read = |text: &str| import::read(text.as_bytes(), None, &TimeZone::UTC).unwrap();
    let poll = |text: &str| import::read_live(text, Format::Scontrol).unwrap();

    let header = "name,state,cpus,memory_mb,features,partitions,gres,load\n";
    measure("CSV", &format!("{header}{}", lines(csv_row)), read);
    measure("slurm.conf", &lines(conf_line), read);
    measure(
        "slurm.conf with 200 partitions of all nodes",
        &(lines(conf_line) + &partitions),
        read,
    );
    measure("scontrol, as polled", &lines(scontrol_record), poll);
    measure(
        "JSON",
        &format!("[{}]", lines(json_object).trim_end_matches([',', '\n'])),
        read,
    );
}

fn measure(what: &str, text: &str, read: impl Fn(&str) -> Import) {
    let import = read(text);
    assert_eq!(import.rows.len(), NODES);
    let bytes_each = size_of::<Row>() + size_of_val(import.edits.as_slice()) / NODES;

    let [reading, floor] = medians(5, |_| {
        let split = || std::hint::black_box(text.split([' ', ',', '\n']).count());
        [milliseconds(|| read(text)), milliseconds(split)]
    });
    println!(
        "{what}, {} MB: {reading:.0} ms, {:.1}x splitting its words; {bytes_each} bytes a node",
        text.len() >> 20,
        reading / floor,
    );
}

/// A line for each node, from its name and its memory.
fn lines(line: fn(&str, usize) -> String) -> String {
    let line = |number: usize| {
        let name = format!(
            "x{}c{}s{}b0n0",
            1000 + number / 64,
            number / 8 % 8,
            number % 8
        );
        line(&name, 200_000 + number) + "\n"
    };

    (0..NODES).map(line).collect()
}

/// Neighbours alternate, so that no reader gains by remembering the line before.
fn features(memory: usize) -> &'static str {
    ["ib,milan", "ib,genoa,nvme"][memory % 2]
}

fn csv_row(name: &str, memory: usize) -> String {
    let load = memory % 997;
    format!(
        "{name},idle,128,{memory},\"{}\",batch,gpu:a100:4,{load}.5",
        features(memory)
    )
}

fn conf_line(name: &str, memory: usize) -> String {
    format!(
        "NodeName={name} CPUs=128 RealMemory={memory} Features={} Gres=gpu:a100:4 State=IDLE",
        features(memory)
    )
}

fn scontrol_record(name: &str, memory: usize) -> String {
    let features = features(memory);
    let load = memory % 997;

    format!(
        "NodeName={name} Arch=x86_64 CoresPerSocket=32  CPUAlloc=16 CPUEfctv=128 CPUTot=128 \
         CPULoad={load}.50 AvailableFeatures={features} ActiveFeatures={features} \
         Gres=gpu:a100:4(S:0-1) GresDrain=N/A GresUsed=gpu:a100:1(IDX:0) NodeAddr={name} \
         NodeHostName={name} Version=22.05.8 OS=Linux 5.14.0 #1 SMP PREEMPT_DYNAMIC  \
         RealMemory={memory} AllocMem=8000 FreeMem={memory} Sockets=2 Boards=1 State=MIXED \
         ThreadsPerCore=2 TmpDisk=0 Weight=1 Owner=N/A MCS_label=N/A Partitions=batch,gpu  \
         BootTime=2026-01-01T08:56:48 SlurmdStartTime=2026-01-01T09:34:00 \
         LastBusyTime=2026-01-01T09:34:00 CfgTRES=cpu=128,mem={memory}M,billing=128 \
         AllocTRES=cpu=16,mem=8000M CapWatts=n/a CurrentWatts=0 AveWatts=0"
    )
}

fn json_object(name: &str, memory: usize) -> String {
    let node = serde_json::json!({
        "name": name,
        "state": "idle",
        "cpus": 128,
        "memory_mb": memory,
        "features": features(memory).split(',').collect::<Vec<_>>(),
        "partitions": ["batch"],
        "gres": [{"name": "gpu", "type": "a100", "count": 4}],
        "load": 0.5,
    });

    format!("{node},")
}
