//! The import formats other than slurm.conf, and files as people save them.

use reqwest::Method;
use serde_json::{Value, json};

use crate::{
    CLUSTER,
    support::{Gateway, Setup, assert_has},
};

const SCONTROL: &str = "\
NodeName=g1 Arch=x86_64 CoresPerSocket=8
   CPUAlloc=4 CPUTot=16 CPULoad=3.50
   AvailableFeatures=ib,ssd
   Gres=gpu:tesla:4(S:0-1)
   GresUsed=gpu:tesla:3(IDX:0,2-3)
   OS=Linux 4.15 #38-Ubuntu
   RealMemory=64000 AllocMem=8000 FreeMem=4294967294
   State=MIXED+NEXT_YEARS ThreadsPerCore=1 TmpDisk=900
   Partitions=batch,gpu

NodeName=g2 CoresPerSocket=8
   CPUAlloc=0 CPUTot=16 CPULoad=N/A
   Gres=(null)
   RealMemory=64000 AllocMem=0 FreeMem=N/A
   State=IDLE* ThreadsPerCore=1 TmpDisk=0
   Reason=Not responding State=IDLE [slurm@2024-12-02T10:32:49]
";
const SLURM_JSON: &str = r#"{"errors": [], "nodes": [
  {"name": "old", "state": "idle", "state_flags": ["POWERED_DOWN"], "cpus": 8, "real_memory": 100,
   "features": "ib,ssd", "cpu_load": 4294967294, "free_memory": -2, "gres": "gpu:1080:7"},
  {"name": "new", "state": ["DOWN", "DRAIN", "NOT_RESPONDING"], "cpus": 8, "real_memory": 100, "features": ["ib"],
   "cpu_load": {"set": true, "infinite": false, "number": 125}, "free_mem": {"set": false, "number": 0},
   "reason": "fan", "reason_set_by_user": "root", "reason_changed_at": {"set": true, "number": 1700000000}}
]}"#;
const CSV: &str = "name,state,cpus,memory_mb,features,reason\nc[1-2],idle,8,16000,\"ib,ssd\",\nc3,drained,4,8000,,Lüfter\n";

/// Replaces the inventory, and gives it back without the times.
fn imported(gateway: &Gateway, file: impl AsRef<[u8]>) -> Value {
    gateway
        .send(Method::POST, "/v1/import?prune", "NodeName=placeholder")
        .json();
    gateway
        .send(Method::POST, "/v1/import?prune", file.as_ref().to_vec())
        .json();
    listing(gateway)
}

fn listing(gateway: &Gateway) -> Value {
    let mut nodes = gateway.get("/v1/nodes").json()["nodes"].take();
    nodes
        .as_array_mut()
        .unwrap()
        .iter_mut()
        .for_each(|node| node["updated_at"] = Value::Null);
    nodes
}

#[track_caller]
fn assert_fields(node: &Value, expected: Value) {
    for (field, value) in expected.as_object().unwrap() {
        assert_eq!(&node[field], value, "{field} of {}", node["name"]);
    }
}

#[test]
fn scontrol_text_is_read_in_both_layouts() {
    let gateway = Setup::new().under(&["env", "TZ=UTC"]).start();
    let nodes = imported(&gateway, SCONTROL);
    assert_fields(
        &nodes[0],
        json!({"state": "running", "flags": ["NEXT_YEARS"], "os": "Linux 4.15 #38-Ubuntu", "load": 3.5,
            "free_memory_mb": null, "cpus_allocated": 4, "partitions": ["batch", "gpu"],
            "gres_allocated": [{"name": "gpu", "type": "tesla", "count": 3}]}),
    );
    assert_fields(
        &nodes[1],
        json!({"state": "down", "flags": ["NOT_RESPONDING"], "load": null, "gres": [],
            "reason": "Not responding State=IDLE", "reason_by": "slurm", "reason_at": "2024-12-02T10:32:49Z"}),
    );
    assert_eq!(imported(&gateway, SCONTROL.replace("\n   ", " ")), nodes);
}

#[test]
fn slurms_json_is_read_in_its_old_and_new_forms() {
    let gateway = Setup::new().start();
    let nodes = imported(&gateway, SLURM_JSON);
    assert_fields(
        &nodes[0],
        json!({"state": "drained", "load": 1.25, "free_memory_mb": null, "reason_by": "root"}),
    );
    assert_fields(
        &nodes[1],
        json!({"state": "idle", "flags": ["POWERED_DOWN"], "load": null, "features": ["ib", "ssd"],
            "gres": [{"name": "gpu", "type": "1080", "count": 7}]}),
    );
    let failed = r#"{"errors": [{"error": "Unable to contact slurm controller"}], "nodes": []}"#;
    gateway
        .import(failed)
        .assert_refused(400, "Unable to contact");
}

#[test]
fn torques_text_and_xml_give_the_same_nodes() {
    let gateway = Setup::new().start();
    let status = "opsys=linux,uname=Linux t1 3.10 #1 x86_64,physmem=8388608kb,loadave=2.00";
    let text = format!(
        "t1\n     state = free\n     np = 8\n     properties = ib,ssd\n     jobs = 0,2-3/7.head\n     status = {status}\n     \
         gpus = 2\n\nt2\n     state = down,offline\n     np = 8\n     note = fan & disk\n"
    );
    let xml = format!(
        "<Data><Node><name>t1</name><state>free</state><np>8</np><properties>ib,ssd</properties>\
         <jobs>0,2-3/7.head</jobs><status>{status}</status><gpus>2</gpus></Node>\
         <Node><name>t2</name><state>down,offline</state><np>8</np><note>fan &amp; disk</note></Node></Data>"
    );
    let nodes = imported(&gateway, text);
    assert_fields(
        &nodes[0],
        json!({"state": "running", "cpus_allocated": 3, "memory_mb": 8192, "arch": "x86_64"}),
    );
    assert_fields(
        &nodes[1],
        json!({"state": "drained", "base_state": "down", "reason": "fan & disk"}),
    );
    assert_eq!(imported(&gateway, &xml), nodes);
    gateway
        .import(&xml[..xml.len() - 20])
        .assert_refused(400, "cut short");
}

#[test]
fn native_lines_are_read() {
    let nodes = imported(
        &Setup::new().start(),
        "m1 STATE=Running;CPROC=8;APROC=2;CCLASS=[a:8][b:8] CRES=gpu:2;CAT=\"a; b\"\n",
    );
    assert_fields(
        &nodes[0],
        json!({"state": "running", "cpus_allocated": 6, "partitions": ["a", "b"], "reason": "a; b"}),
    );
}

#[test]
fn an_export_imports_back_and_a_formula_stays_text() {
    let gateway = Setup::new().start_with(CLUSTER);
    [SCONTROL, SLURM_JSON]
        .iter()
        .for_each(|file| _ = gateway.import(file).json());
    for (node, reason) in [
        ("tux1", "=1+1"),
        ("tux2", "'quoted"),
        ("tux3", " a,\"b\";\nc "),
        ("tux4", "-"),
        ("tux5", "N/A"),
    ] {
        gateway.drain(node, reason).json();
    }
    let (before, [csv, json]) = (
        listing(&gateway),
        ["csv", "json"].map(|form| gateway.cli(&["nodes", "-o", form])),
    );
    assert_has(&csv, ",'=1+1,");
    assert_eq!(
        [imported(&gateway, csv), imported(&gateway, json)],
        [before.clone(), before]
    );
}

#[test]
fn a_file_saved_another_way_gives_the_same_nodes() {
    let gateway = Setup::new().start();
    for file in [CLUSTER, SCONTROL, SLURM_JSON, CSV] {
        let clean = imported(&gateway, file);
        let utf16: Vec<u8> = format!("\u{feff}{file}")
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect();
        for saved in [
            format!("\u{feff}{file}").into(),
            file.replace('\n', "\r\n").into(),
            format!("\n{file}\n\n").into(),
            utf16,
        ] {
            assert_eq!(imported(&gateway, saved), clean);
        }
    }
    let clean = imported(&gateway, CSV);
    for saved in [
        "Nodes of hall B;;;;;\n\nName;STATE;CPUs;Memory (MB);Features;Reason\nc[1-2];Idle;8;16000;ib,ssd;\n;;;;;\nc3;DRAINED;4,0;8000;;Lüfter",
        "\tnode\tstate\tcpus\tmemory_mb\tfeatures\treason\n0\tc1,c2\tidle\t8.0\t16000\tib, ssd\t\n1\t c3 \tdrained\t4\t8000\t\tLüfter\n",
    ] {
        assert_eq!(imported(&gateway, saved), clean);
    }
}

#[test]
fn an_unclear_file_is_refused_with_the_cause() {
    let gateway = Setup::new().start();
    for (file, cause) in [
        (
            &b"name,cpus,memory_gb\nc1,8,16"[..],
            "\"memory_gb\" is unclear",
        ),
        (
            b"name;cpus;memory_mb\nc1;8;16.000",
            "line 2: memory_mb: \"16.000\"",
        ),
        (b"name,cpus,features\nc1,8,ib,ssd", "needs quotes"),
        (b"name,cpus\nc1,8\nTotal,8", "row of totals"),
        (b"name,cpus\nc1,8\nc1,4", "also on line 2"),
        (b"name,reason\nc1,L\xfcfter", "not UTF-8"),
        (b"NodeName=g1 CPUAlloc=0 CPUTot=16", "cut short"),
        (b"Dear colleague,", "not recognised"),
        (b"", "empty"),
    ] {
        gateway.import(file).assert_refused(400, cause);
    }
}
