use serde_json::json;

use crate::import::testing::{assert_import, assert_nodes, assert_refused, import};

#[test]
fn it_is_read_as_slurm_reads_it() {
    assert_nodes(
        "ClusterName=x # NodeName=ghost\r
        partitionname=every nodes=ALL\r
        NODENAME=default Sockets=2 CoresPerSocket=4 realmemory=100\r
        NodeName=a[1-2] ThreadsPerCore=2 \\\r
            Features=\"fast,CPU_FRQ:2.1GHz\" Gres=gpu:1080:7,gpu:4(S:0-1),mps:1K\r
        NodeName=DEFAULT RealMemory=200 State=IDLE\r
        NodeName=b1 Boards=2 SocketsPerBoard=3\r
        NodeName=b2 Procs=2 State=CLOUD\r
        NodeSet=quick Feature=fast\r
        PartitionName=fast Nodes=quick,b2\r
        DownNodes=a2 State=DRAIN Reason=\"rack \\#3\"\r\n",
        json!({
            "a1": {"state": "unknown", "cpus": 16, "memory_mb": 100, "disk_mb": 0,
                "partitions": ["every", "fast"], "features": ["fast", "CPU_FRQ:2.1GHz"],
                "gres": "gpu:1080:7,gpu:4,mps:1024"},
            "a2": {"state": "drained", "reason": "rack #3"},
            "b1": {"state": "idle", "cpus": 24, "memory_mb": 200, "partitions": ["every"]},
            "b2": {"state": "idle", "cpus": 2, "partitions": ["every", "fast"]},
        }),
    );
}

#[test]
fn a_count_of_cpus_that_slurm_overrules_gets_a_note() {
    let import =
        import("NodeName=a1 CPUs=46 CoresPerSocket=12\nNodeName=a2 CPUs=48 CoresPerSocket=12");

    assert_import(&import, json!({"a1": {"cpus": 12}, "a2": {"cpus": 48}}));
    assert_eq!(import.notes.len(), 1);
    assert!(import.notes[0].starts_with("line 1: CPUs=46"));
}

#[test]
fn feature_wins_over_features_and_a_line_over_its_defaults() {
    assert_nodes(
        "NodeName=DEFAULT Feature=old\nNodeName=DEFAULT Features=new\nNodeName=a1 Feature=x Features=y\n\
         NodeName=a2 Features=y\nNodeName=a3",
        json!({"a1": {"features": ["x"]}, "a2": {"features": ["y"]}, "a3": {"features": ["old"]}}),
    );
}

#[test]
fn a_partition_can_name_nodes_by_feature_and_be_closed() {
    assert_nodes(
        "NodeName=g[1-2] Features=h100\nNodeName=c[1-2]\n\
         PartitionName=gpu Nodes=feature{h100},c2,g1\nPartitionName=old Nodes=c2 State=INACTIVE",
        json!({
            "g[1-2]": {"partitions": ["gpu"], "closed_partitions": []},
            "c1": {"partitions": []},
            "c2": {"partitions": ["gpu", "old"], "closed_partitions": ["old"]},
        }),
    );
}

#[test]
fn a_removed_node_that_no_partition_needs_is_passed_over() {
    let import = import("NodeName=a[1-2]\nDownNodes=a[2,9] Reason=fan\nNodeSet=unused Nodes=a8");

    assert_import(
        &import,
        json!({"a1": {"state": "unknown"}, "a2": {"state": "down"}}),
    );
    assert!(import.notes[0].contains("a9"));
}

#[test]
fn the_lines_under_a_default_share_its_list() {
    let features: Vec<_> = (0..1000).map(|number| format!("f{number}")).collect();
    let mut text = format!("NodeName=DEFAULT Features={}\n", features.join(","));
    text.extend((1..=20_000).map(|number| format!("NodeName=n{number} RealMemory={number}\n")));

    let edits = import(text).edits;

    let list = |index: usize| edits[index].features.as_ref().unwrap();
    assert_eq!(**list(0), features);
    assert!(std::ptr::eq(list(0).as_ptr(), list(19_999).as_ptr()));
}

#[test]
fn what_would_be_misread_is_refused() {
    let many_partitions = "PartitionName=p Nodes=ALL\n".repeat(1025);

    for (file, cause) in [
        (
            "NodeName=a1\nNodeSet=s Nodes=a8\nPartitionName=p Nodes=s",
            "defines a8",
        ),
        (
            "NodeName=a[1-3]\nNodeName=a2",
            "line 2: a2 is already defined on line 1",
        ),
        ("NodeName=a1\n  CPUs=64", "must end in a backslash"),
        ("NodeName=a1\nPartitionName=p Nodes=a[1-2]", "defines a2"),
        (
            "NodeName=a1\nPartitionName=p Nodes=switch{s1}",
            "cannot be worked out",
        ),
        ("NodeName=a1 Reason=two words", "double quotes"),
        ("NodeName=a1 RealMemroy=6400", "is it RealMemory?"),
        ("NodeName=a1 CPU=4 Weight=2 Port=7", "is it CPUs?"),
        ("NodeName=a1 Gres=gpu=4", "gpu=4"),
        ("NodeName=a1 State=ASLEEP", "State is \"ASLEEP\""),
        ("NodeName=a[1-1500000]\nNodeName=b[1-1500000]", "2,000,000"),
        (&format!("NodeName=a1\n{many_partitions}"), "limit of 1024"),
        ("Include nodes.conf", "opens no files"),
        ("ClusterName=empty", "no node is described"),
    ] {
        assert_refused(file, cause);
    }
}
