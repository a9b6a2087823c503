use serde_json::{Value, json};
use wikigate_core::job::{Memory, Request};

use super::{SlurmJob, read};

pub fn jobs(records: Value) -> Vec<SlurmJob> {
    read(&json!({"jobs": records}).to_string()).unwrap()
}

/// A record of a job that waits for the scheduler, with more members.
pub fn pending(id: u32, more: Value) -> Value {
    let mut record = json!({"job_id": id, "job_state": "PENDING", "state_reason": "Licenses", "licenses": "wikigate", "priority": 9, "partition": "batch"});
    record
        .as_object_mut()
        .unwrap()
        .extend(more.as_object().unwrap().clone());
    record
}

fn request(more: Value) -> Request {
    Request::clone(&jobs(json!([pending(1, more)]))[0].job.request)
}

fn set(number: u64) -> Value {
    json!({"set": true, "infinite": false, "number": number})
}

#[test]
fn the_old_and_the_new_form_of_a_job_read_alike() {
    let socket = |cores: Value| json!({"0": {"cores": cores}});
    let old = jobs(json!([{
        "job_id": 7, "job_state": "FAILED", "priority": 0, "tasks": 3, "cpus": 6, "time_limit": null,
        "exit_code": 768, "submit_time": 10, "start_time": 20, "end_time": 30,
        "tres_per_node": "gres:gpu:2", "gres_detail": ["gpu:2(IDX:0-1)", "gpu:2(IDX:2-3)"],
        "job_resources": {"nodes": "n[1-2]", "allocated_nodes": [
            {"nodename": "n1", "memory_allocated": 40, "sockets": socket(json!({"0": "allocated", "1": "allocated"}))},
            {"nodename": "n2", "memory_allocated": 20, "sockets": socket(json!({"0": "allocated", "1": "unassigned"}))}]},
    }]));
    let new = jobs(json!([{
        "job_id": 7, "job_state": ["FAILED"], "priority": set(0), "tasks": set(3), "cpus": set(6),
        "time_limit": {"set": false, "infinite": true, "number": 0},
        "exit_code": {"return_code": set(3)}, "submit_time": set(10), "start_time": set(20), "end_time": set(30),
        "tres_per_node": "gres/gpu:2", "gres_detail": ["gpu:2(IDX:0-1)", "gpu:2(IDX:2-3)"],
        "job_resources": {"nodes": {"allocation": [
            {"name": "n1", "cpus": {"count": 4}, "memory": {"allocated": 40}},
            {"name": "n2", "cpus": {"count": 2}, "memory": {"allocated": 20}}]}},
    }]));
    assert_eq!(old, new);

    let shares = new[0].job.allocation.iter();
    let held: Vec<_> = shares
        .map(|share| {
            (
                share.tasks,
                share.resources.cpus,
                share.resources.memory_mb,
                share.resources.gpus(),
            )
        })
        .collect();
    assert_eq!(held, [(2, 4, 40, 2), (1, 2, 20, 2)]);
    assert_eq!(new[0].job.exit_code, Some(3));
}

#[test]
fn slurms_guess_at_the_nodes_is_not_taken_for_the_users_count() {
    let nodes = |more| {
        let request = request(more);
        (request.min_nodes, request.max_nodes)
    };

    assert_eq!(
        nodes(json!({"tasks": 6, "node_count": 2, "max_nodes": 0, "tres_req_str": "cpu=6,node=1"})),
        (1, None)
    );
    assert_eq!(
        nodes(
            json!({"tasks": 6, "node_count": 2, "max_nodes": 999_999, "tres_req_str": "cpu=6,node=1"})
        ),
        (1, None)
    );
    assert_eq!(
        nodes(json!({"tasks": 6, "max_nodes": 6, "flags": ["JOB_IMPLICIT_MAX_NODES"]})),
        (1, None)
    );
    assert_eq!(
        nodes(json!({"tasks": 4, "node_count": 2, "max_nodes": 4, "tres_req_str": "cpu=4,node=2"})),
        (2, Some(4))
    );
}

#[test]
fn fewer_cpus_than_tasks_is_overcommitting_only_where_the_user_counted_the_tasks() {
    assert!(request(json!({"tasks": 20, "cpus": 1, "tres_req_str": "cpu=1,node=1"})).overcommit);

    let range =
        request(json!({"tasks": 2, "cpus": 1, "max_nodes": 4, "tres_req_str": "cpu=1,node=2"}));
    assert!(!range.overcommit && range.tasks_follow_nodes);
}

#[test]
fn memory_is_the_users_own_or_the_partitions_default() {
    let memory = |more| {
        let request = request(more);
        (request.memory, request.memory_is_default)
    };

    assert_eq!(
        memory(json!({"memory_per_cpu": 10})),
        (Memory::PerCpu(10), true)
    );
    assert_eq!(
        memory(json!({"flags": ["JOB_MEM_SET"]})),
        (Memory::WholeNode, false)
    );
    assert_eq!(
        memory(json!({"memory_per_cpu": 10, "memory_per_tres": "gres:gpu:300"})),
        (Memory::PerGpu(300), false)
    );
    assert_eq!(
        memory(
            json!({"memory_per_cpu": 10, "memory_per_tres": "gres:gpu:300", "flags": ["JOB_MEM_SET"]})
        ),
        (Memory::PerCpu(10), false)
    );
}

#[test]
fn the_users_own_memory_is_found_behind_the_partitions_default_for_each_gpu() {
    let hidden = request(json!({
        "flags": ["EXACT_MEMORY_REQUESTED"], "memory_per_node": set(150), "memory_per_tres": "gpu:150",
        "tres_req_str": "cpu=2,mem=1.50G,node=2,billing=2",
    }));
    assert_eq!(hidden.memory, Memory::PerNode(768));
}

#[test]
fn a_job_that_has_ended_had_the_gpus_that_it_asked_for() {
    let ended = jobs(json!([{
        "job_id": 7, "job_state": "COMPLETED", "nodes": "n[1-2]", "tasks": 2, "cpus": 2,
        "tres_per_job": "gres/gpu:3", "gres_detail": [],
    }]));
    assert_eq!(ended[0].job.resources().gpus(), 3);
}

#[test]
fn an_overcommitted_job_counts_as_one_task_for_each_cpu() {
    let running = jobs(
        json!([{"job_id": 1, "job_state": "RUNNING", "tasks": 2_000_000_000, "cpus": 2, "nodes": "n1"}]),
    );
    assert_eq!(running[0].job.allocation.tasks(), 2);
}

#[test]
fn a_failed_or_partial_read_is_not_an_empty_queue() {
    for text in [
        r#"{"errors": [{"error": "Unable to contact"}], "jobs": []}"#,
        r#"{"jobs": [{"job_id": 1"#,
        r#"{"jobs": [{}]}"#,
        "{}",
        "",
    ] {
        assert!(read(text).is_err(), "{text}");
    }
}
