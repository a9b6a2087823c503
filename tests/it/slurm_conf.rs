//! Configuration files on disk, and what importing one again does.

use crate::support::{Setup, assert_has, run_failing};

#[test]
fn includes_are_resolved_by_the_command_and_errors_name_their_file() {
    let gateway = Setup::new().start();
    let main = "ClusterName=Heron\ninclude %c-*.conf\nPartitionName=p Nodes=ALL\n";
    let main = gateway.setup.write("slurm.conf", main);
    gateway.setup.write("heron-1.conf", "NodeName=a[1-2]\n");
    gateway.setup.write("heron-2.conf", "NodeName=b1\n");

    gateway.cli(&["import", &main]);
    assert_eq!(gateway.hostlist("partition=p"), "a[1-2],b1");

    for (content, cause) in [
        (&b"\nNodeName=b1 CPUs=x"[..], "heron-2.conf: line 2: CPUs"),
        (
            b"NodeName=b1 Reason=L\xfcfter",
            "heron-2.conf: line 1: the text is not UTF-8",
        ),
        (b"Include heron-2.conf", "limit of 16"),
        (b"Include gone.conf", "heron-2.conf: line 1: cannot read"),
    ] {
        gateway.setup.write("heron-2.conf", content);
        assert_has(run_failing(&mut gateway.command(&["import", &main])), cause);
    }
}

#[test]
fn a_configuration_file_resizes_a_node_and_leaves_it_drained() {
    let gateway = Setup::new().start_with("NodeName=a1 CPUs=2 State=IDLE");
    gateway.drain("a1", "fan").json();

    for (file, cpus) in [("NodeName=a1 CPUs=4 State=IDLE", 4), ("a1 np=8", 8)] {
        gateway.import(file).json();

        let node = gateway.node("a1");
        assert_eq!(node["cpus"], cpus);
        assert_eq!(node["state"], "drained");
    }
}

#[test]
fn torques_nodes_are_written_as_folded_lines_that_import_back() {
    let torque = "a[1-4] np=8 ib\na5 np=8 ib\ng1 np=16 gpus=2\n";
    let gateway = Setup::new().start_with(torque);
    gateway.drain("a2", "fan \"#3\"\nNodeName=x").json();

    let lines = gateway.cli(&["nodes", "-o", "slurm-conf"]);
    assert_eq!(
        lines,
        "GresTypes=gpu\n\
         NodeName=a[1-5] CPUs=8 Features=ib\n\
         NodeName=g1 CPUs=16 Gres=gpu:2\n\
         DownNodes=a2 State=DRAIN Reason=\"fan   3  NodeName=x\"\n\
         PartitionName=batch Nodes=a[1-5],g1 Default=YES\n"
    );

    let other = Setup::new().start_with(&lines);
    assert_eq!(other.hostlist("partition=batch"), "a[1-5],g1");
    assert_eq!(other.hostlist("state=drained"), "a2");

    gateway.import("name,features\na1,two words").json();
    let refusal = run_failing(&mut gateway.command(&["nodes", "-o", "slurm-conf"]));
    assert_has(refusal, "\"two words\" as the name of a feature");
}

#[test]
fn a_cloud_node_and_a_closed_partition_are_written_as_such() {
    let lines = "NodeName=c1 CPUs=2 RealMemory=9 State=CLOUD\n\
                 PartitionName=new Nodes=c1\n\
                 PartitionName=old Nodes=c1 State=DOWN\n";
    let gateway = Setup::new().start_with(lines);

    assert_eq!(gateway.cli(&["nodes", "-o", "slurm-conf"]), lines);
}
