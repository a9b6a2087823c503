use serde_json::json;

use crate::import::testing::{assert_nodes, assert_refused, import, nodes};

#[test]
fn torques_text_and_xml_give_the_same_nodes() {
    let status = "opsys=linux,uname=Linux t1 3.10 #1 x86_64,physmem=8388608kb,loadave=2.00";
    let jobs = "0,2-3/7.head+4-5/8.head";
    let text = format!(
        "t1\n state = free\n np = 8\n properties = ib,ssd\n jobs = {jobs}\n status = {status}\n \
         gpus = 2\n\nt2\n state = down,offline\n np = 8\n note = fan & disk\n"
    );
    let xml = format!(
        "<Data><Node><name>t1</name><state>free</state><np>8</np><properties>ib,ssd</properties>\
         <jobs>{jobs}</jobs><status>{status}</status><gpus>2</gpus></Node>\
         <Node><name>t2</name><state>down,offline</state><np>8</np><note>fan &amp; disk</note>\
         </Node></Data>"
    );

    assert_nodes(
        &text,
        json!({
            "t1": {"state": "running", "cpus_allocated": 5, "memory_mb": 8192, "arch": "x86_64",
                "gres": "gpu:2", "load": 2.0},
            "t2": {"state": "drained", "base_state": "down", "reason": "fan & disk"},
        }),
    );
    assert_eq!(nodes(&import(&xml)), nodes(&import(&text)));
    assert_refused(&xml[..xml.len() - 20], "cut short");
}

#[test]
fn vnodes_are_added_up_to_their_host_in_text_and_in_json() {
    // The name, host, state, CPUs, assigned CPUs and memory of each vnode.
    let vnodes = [
        ("h1", "h1", "free", 0, 0, "0kb"),
        ("h1[0]", "h1", "job-exclusive", 8, 2, "4gb"),
        ("h1[1]", "h1", "free", 8, 1, "4194304kb"),
        ("h2", "h2", "free", 0, 0, "0b"),
        ("h2_a", "h2", "job-busy", 4, 4, "1gb"),
        ("h5", "h5", "job-exclusive", 16, 1, "1gb"),
        ("h3[0]", "h3", "free", 4, 0, "1gb"),
        ("h3[1]", "h3", "offline", 4, 0, "@h3[0]"),
        ("h4", "h4.example.org", "state-unknown,down", 2, 0, "1gb"),
    ];
    let mut text = String::new();
    let mut document = json!({"pbs_version": "23.06.06"});
    for (name, host, state, cpus, assigned, memory) in vnodes {
        text += &format!(
            "{name}\n Mom = {host}\n state = {state}\n resources_available.host = {host}\n \
             resources_available.mem = {memory}\n resources_available.ncpus = {cpus}\n \
             resources_assigned.ncpus = {assigned}\n\n"
        );
        document["nodes"][name] = json!({"state": state, "resources_assigned": {"ncpus": assigned},
            "resources_available": {"host": host, "mem": memory, "ncpus": cpus}});
    }

    for file in [text, document.to_string()] {
        assert_nodes(
            file,
            json!({
                "h1": {"state": "running", "cpus": 16, "cpus_allocated": 9, "memory_mb": 8192},
                "h2": {"state": "busy", "cpus": 4, "cpus_allocated": 4},
                "h3": {"state": "drained", "cpus": 8, "memory_mb": 1024},
                "h4": {"state": "down", "cpus": 2},
                "h5": {"state": "busy", "cpus_allocated": 16},
            }),
        );
    }
}

#[test]
fn torques_nodes_file_gives_sizes_and_properties() {
    assert_nodes(
        "# hall B\nlogin:ts\nb[1-2] np=16 gpus=2 ib cuda # new\nb3 ib np=4 num_node_boards=2",
        json!({
            "login": {"cpus": 1, "features": []},
            "b[1-2]": {"state": "unknown", "cpus": 16, "features": ["ib", "cuda"], "gres": "gpu:2"},
            "b3": {"cpus": 4, "features": ["ib"]},
        }),
    );
}

#[test]
fn the_boards_of_a_numa_machine_are_added_up() {
    assert_nodes(
        "uv num_node_boards=3 numa_board_str=8,8,6 numa_gpu_node_str=1,0,1",
        json!({"uv": {"cpus": 22, "gres": "gpu:2"}}),
    );
}

#[test]
fn the_summaries_of_pbsnodes_are_refused_with_the_command_to_use() {
    for header in [
        "vnode  state  OS  hardware  host",
        "  mem  ncpus\nvnode  state  njobs  run",
    ] {
        assert_refused(format!("{header}\nn1  free  --  --  n1"), "pbsnodes -av");
    }
}
