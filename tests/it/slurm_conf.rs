use serde_json::json;

use crate::support::{Setup, assert_has, run_failing};

#[test]
fn it_is_read_as_slurm_reads_it() {
    let gateway = Setup::new().start_with(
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
    );
    let node = |name, state, cpus, memory, partitions: &[&str]| json!({"name": name, "state": state, "cpus": cpus, "memory_mb": memory, "disk_mb": 0, "partitions": partitions});
    assert_eq!(
        gateway
            .get("/v1/nodes?fields=state,cpus,memory_mb,disk_mb,partitions")
            .json()["nodes"],
        json!([
            node("a1", "unknown", 16, 100, &["every", "fast"]),
            node("a2", "drained", 16, 100, &["every", "fast"]),
            node("b1", "idle", 24, 200, &["every"]),
            node("b2", "idle", 2, 200, &["every", "fast"]),
        ])
    );
    let a2 = gateway.node("a2");
    assert_eq!(
        [&a2["reason"], &a2["features"][1], &a2["gres"][0]["type"]],
        ["rack #3", "CPU_FRQ:2.1GHz", "1080"]
    );
    assert_eq!(
        [0, 1, 2].map(|at| a2["gres"][at]["count"].clone()),
        [7, 4, 1024]
    );
}

#[test]
fn includes_are_resolved_by_the_command_and_errors_name_their_file() {
    let gateway = Setup::new().start();
    let main = gateway.setup.write(
        "slurm.conf",
        "ClusterName=Heron\ninclude %c-*.conf\nPartitionName=p Nodes=ALL\n",
    );
    gateway.setup.write("heron-1.conf", "NodeName=a[1-2]\n");
    gateway.setup.write("heron-2.conf", "NodeName=b1\n");
    gateway.cli(&["import", &main]);
    assert_eq!(gateway.hostlist("partition=p"), "a[1-2],b1");
    for (content, cause) in [
        ("\nNodeName=b1 CPUs=x", "heron-2.conf: line 2: CPUs"),
        ("Include heron-2.conf", "limit of 16"),
    ] {
        gateway.setup.write("heron-2.conf", content);
        assert_has(run_failing(&mut gateway.command(&["import", &main])), cause);
    }
}

#[test]
fn what_would_be_misread_is_refused() {
    let gateway = Setup::new().start();
    for (file, cause) in [
        (
            "NodeName=a[1-3]\nNodeName=a2",
            "line 2: a2 is already defined on line 1",
        ),
        ("NodeName=a1\n  CPUs=64", "must end in a backslash"),
        ("NodeName=a1\nPartitionName=p Nodes=a[1-2]", "defines a2"),
        ("NodeName=a1 Reason=two words", "double quotes"),
        ("NodeName=a1 RealMemroy=6400", "is it RealMemory?"),
        ("NodeName=a1 CPU=4 Weight=2 Port=7", "is it CPUs?"),
        ("NodeName=a1 Gres=gpu=4", "gpu=4"),
        ("NodeName=a1 State=ASLEEP", "State is \"ASLEEP\""),
        ("NodeName=a[1-1500000]\nNodeName=b[1-1500000]", "2,000,000"),
        ("ClusterName=empty", "no node is described"),
    ] {
        gateway.import(file).assert_refused(400, cause);
    }
}
