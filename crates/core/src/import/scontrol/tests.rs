use serde_json::json;

use crate::import::{
    Format, read_live,
    testing::{assert_import, assert_nodes, assert_refused, import, nodes},
};

const DUMP: &str = "\
NodeName=g1 Arch=x86_64 CoresPerSocket=8
   CPUAlloc=4 CPUEfctv=14 CPUTot=16 CPULoad=3.50
   AvailableFeatures=ib,ssd
   Gres=gpu:tesla:4(S:0-1)
   GresUsed=gpu:tesla:3(IDX:0,2-3)
   OS=Linux 4.15 #38-Ubuntu
   RealMemory=64000 AllocMem=8000 FreeMem=4294967294 Sockets=1
   CoreSpecCount=1 MemSpecLimit=2000
   State=MIXED+NEXT_YEARS ThreadsPerCore=2 TmpDisk=900
   Partitions=batch,gpu

NodeName=g2 CoresPerSocket=8
   CPUAlloc=0 CPUTot=16 CPULoad=N/A
   Gres=(null)
   RealMemory=64000 AllocMem=0 FreeMem=N/A
   State=IDLE* ThreadsPerCore=1 TmpDisk=0
   Reason=Not responding State=IDLE [slurm@2024-12-02T10:32:49]
          NodeName=g3
   Comment=Reason=none
";

/// A record on one line, with `more` at its end.
fn record(more: &str) -> String {
    format!("NodeName=a1 CPUAlloc=2 CPUTot=8 RealMemory=100 State=MIXED {more}\n")
}

#[test]
fn both_layouts_give_the_same_nodes() {
    assert_nodes(
        DUMP,
        json!({
            "g1": {"state": "running", "flags": ["NEXT_YEARS"], "os": "Linux 4.15 #38-Ubuntu",
                "load": 3.5, "free_memory_mb": null, "cpus": 16, "cpus_allocated": 4,
                "memory_mb": 64000, "partitions": ["batch", "gpu"],
                "gres_allocated": "gpu:tesla:3"},
            "g2": {"state": "down", "flags": ["NOT_RESPONDING"], "load": null, "gres": "",
                "reason": "Not responding State=IDLE\nNodeName=g3", "reason_by": "slurm",
                "reason_at": "2024-12-02T10:32:49Z"},
        }),
    );

    assert_eq!(
        nodes(&import(DUMP.replace("\n   ", " "))),
        nodes(&import(DUMP))
    );
}

#[test]
fn a_live_node_has_the_size_that_jobs_can_use() {
    for dump in [DUMP.to_owned(), DUMP.replace("CPUEfctv=14 ", "")] {
        assert_import(
            &read_live(&dump, Format::Scontrol).unwrap(),
            json!({
                "g1": {"cpus": 14, "memory_mb": 62000, "sockets": 1, "threads_per_core": 2},
                "g2": {"cpus": 16, "memory_mb": 64000},
            }),
        );
    }
}

#[test]
fn no_reason_or_comment_hides_a_live_cluster() {
    let reason = "x".repeat(2000);
    let dump = record(&format!(
        "Reason={reason} [root@1700000000] Comment=see\nNodeName=a2 too"
    ));

    assert_import(
        &read_live(&dump, Format::Scontrol).unwrap(),
        json!({"a1": {"reason": reason[..1024], "reason_at": "2023-11-14T22:13:20Z"}}),
    );
}

#[test]
fn the_author_is_found_in_any_time_format() {
    for (printed, reason) in [
        ("fan [root@Fri 01 Jan 07:40]", "fan"),
        ("fan [root@Ystday 12:32] Comment=x [bob@12:00]", "fan"),
        (
            "ask [ops@hall2] first [root@07:40:10]",
            "ask [ops@hall2] first",
        ),
    ] {
        assert_nodes(
            record(&format!("Reason={printed}")),
            json!({"a1": {"reason": reason, "reason_by": "root", "reason_at": null}}),
        );
    }
}

#[test]
fn gpu_use_is_known_only_where_slurm_accounts_for_it() {
    for (more, allocated) in [
        (
            "Gres=gpu:a:4 CfgTRES=gres/gpu=4 AllocTRES=cpu=2,gres/gpu=3,gres/gpu:a=3",
            "gpu:a:3",
        ),
        (
            "Gres=gpu:4,nvme:9 CfgTRES=gres/gpu=4 AllocTRES=cpu=2",
            "none",
        ),
        (
            "Gres=gpu:4,nvme:9 CfgTRES=gres/nvme=9 AllocTRES=cpu=2,gres/nvme=1",
            "",
        ),
        ("Gres=gpu:4,shard:8 CfgTRES=gres/gpu=4 AllocTRES=cpu=2", ""),
        (
            "Gres=gpu:a:2,gpu:b:2 CfgTRES=gres/gpu:a=2 AllocTRES=cpu=2",
            "",
        ),
        ("Gres=gpu:4 CfgTRES=cpu=8 AllocTRES=", ""),
    ] {
        assert_nodes(record(more), json!({"a1": {"gres_allocated": allocated}}));
    }
}

#[test]
fn a_record_that_is_cut_short_is_refused() {
    assert_refused(
        record("") + "NodeName=a2 CPUTot=16",
        "line 2: the record has no RealMemory",
    );
}
