//! Files on their way through the gateway. What each format means is tested beside its reader.

use reqwest::Method;
use serde_json::Value;

use crate::{
    CLUSTER,
    support::{Gateway, Setup, assert_has, run_failing},
};

const SCONTROL: &str = "\
NodeName=g1 Arch=x86_64 CPUAlloc=4 CPUTot=16 CPULoad=3.50
   Gres=gpu:tesla:4(S:0-1) GresUsed=gpu:tesla:3(IDX:0,2-3)
   OS=Linux 4.15 #38-Ubuntu
   RealMemory=64000 AllocMem=8000 FreeMem=100
   State=MIXED+DRAIN Partitions=batch,gpu
   Reason=fan [slurm@2024-12-02T10:32:49]
";
const SLURM_JSON: &str = r#"{"errors": [], "nodes": [
  {"name": "j1", "state": ["IDLE", "POWERED_DOWN"], "cpus": 8, "real_memory": 100}
]}"#;
const SINFO: &str = "NODELIST   STATE CPUS\ns[1-2]     idle  8\n";
const CSV: &str = "name,state,cpus,reason\nc[1-2],idle,8,\nc3,drained,4,Lüfter\n";

#[test]
fn an_export_imports_back_and_a_formula_stays_text() {
    let gateway = Setup::new().start_with(CLUSTER);
    gateway.import(SCONTROL).json();
    gateway.import(SLURM_JSON).json();
    let reasons = ["=1+1", "'quoted", " a,\"b\";\nc ", "-", "N/A", "none"];
    for (number, reason) in (1..).zip(reasons) {
        gateway.drain(&format!("tux{number}"), reason).json();
    }
    let before = listing(&gateway);

    let csv = gateway.cli(&["nodes", "-o", "csv"]);
    let json = gateway.cli(&["nodes", "-o", "json"]);

    assert_has(&csv, ",'=1+1,");
    assert_eq!(imported(&gateway, csv), before);
    assert_eq!(imported(&gateway, json), before);
}

#[test]
fn a_file_saved_or_copied_another_way_gives_the_same_nodes() {
    let gateway = Setup::new().start();

    for file in [CLUSTER, SCONTROL, SLURM_JSON, SINFO, CSV] {
        let clean = imported(&gateway, file);
        let with_mark = format!("\u{feff}{file}");
        let utf16: Vec<u8> = with_mark
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect();

        for saved in [
            utf16,
            with_mark.into(),
            file.replace('\n', "\r\n").into(),
            format!("\n{file}\n\n").into(),
            format!("[root@head ~]# cat nodes\n{file}\n[root@head ~]# ").into(),
        ] {
            assert_eq!(imported(&gateway, saved), clean);
        }
    }
}

#[test]
fn a_time_without_a_zone_is_in_the_gateways_zone() {
    let gateway = Setup::new().under(&["env", "TZ=EST5"]).start();

    gateway.import(SCONTROL).json();

    assert_eq!(gateway.node("g1")["reason_at"], "2024-12-02T15:32:49Z");
}

#[test]
fn a_bad_row_is_named_and_nothing_is_imported() {
    let gateway = Setup::new().start_with(CLUSTER);
    let before = listing(&gateway);
    let file = gateway
        .setup
        .write("hall.csv", format!("{CSV}c4,idle,many,\n"));

    let message = run_failing(&mut gateway.command(&["import", "--format", "csv", &file]));

    assert_has(message, "hall.csv: line 4: cpus");
    assert_eq!(listing(&gateway), before);
}

/// Replaces the inventory, and lists it.
fn imported(gateway: &Gateway, file: impl AsRef<[u8]>) -> Value {
    gateway
        .send(Method::POST, "/v1/import?prune", "NodeName=placeholder")
        .json();
    gateway
        .send(Method::POST, "/v1/import?prune", file.as_ref().to_vec())
        .json();
    listing(gateway)
}

/// The nodes, without the times at which they changed.
fn listing(gateway: &Gateway) -> Value {
    let mut nodes = gateway.get("/v1/nodes").json()["nodes"].take();
    for node in nodes.as_array_mut().unwrap() {
        node["updated_at"] = Value::Null;
    }
    nodes
}
