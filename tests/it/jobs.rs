//! Slurm's job JSON in its old and new forms, and what a scheduler is told of it.

use jiff::tz::TimeZone;
use serde_json::{Value, json};
use wikigate_core::{
    import,
    inventory::{Owner, Planner, Pool, Snapshot},
    job::{Constraint, Job, JobState},
    wiki::{Dialect, HostFormat, jobs::Printer},
};
use wikigate_slurm::{Partitions, jobs::read};

use crate::support::assert_has;

fn jobs(records: Value) -> Vec<Job> {
    read(
        &json!({"jobs": records}).to_string(),
        &Partitions::new(),
        1000,
    )
    .unwrap()
}

fn reply(dialect: Dialect, jobs: &[Job]) -> String {
    Printer {
        dialect,
        host_format: HostFormat::Tasks,
        brief: false,
        nodes: &Snapshot::default(),
    }
    .reply(jobs.iter())
    .0
}

fn set(number: u64) -> Value {
    json!({"set": true, "infinite": false, "number": number})
}

#[test]
fn the_old_and_the_new_form_of_a_job_read_alike() {
    let socket = |cores: Value| json!({"0": {"cores": cores}});
    let old = jobs(json!([{
        "job_id": 7, "job_state": "FAILED", "priority": 0, "tasks": 3, "cpus": 3, "time_limit": null, "exit_code": 768,
        "partition": "batch", "user_name": "ada", "submit_time": 10, "start_time": 20, "end_time": 30,
        "tres_per_node": "gres:gpu:2", "job_resources": {"nodes": "n[1-2]", "allocated_nodes": [
            {"nodename": "n1", "sockets": socket(json!({"0": "allocated", "1": "allocated"}))},
            {"nodename": "n2", "sockets": socket(json!({"0": "allocated", "1": "unassigned"}))}]},
    }]));
    let new = jobs(json!([{
        "job_id": 7, "job_state": ["FAILED"], "priority": set(0), "tasks": set(3), "cpus": set(3),
        "time_limit": {"set": false, "infinite": true, "number": 0}, "exit_code": {"return_code": set(3)},
        "partition": "batch", "user_name": "ada", "submit_time": set(10), "start_time": set(20), "end_time": set(30),
        "tres_per_node": "gres/gpu:2", "job_resources": {"nodes": {"allocation": [
            {"name": "n1", "cpus": {"count": 2}}, {"name": "n2", "cpus": {"count": 1}}]}},
    }]));
    assert_eq!(old, new);
    assert_eq!(
        new[0]
            .allocation
            .iter()
            .map(|(_, tasks)| *tasks)
            .collect::<Vec<_>>(),
        [2, 1]
    );
    assert_has(
        reply(Dialect::Moab, &new),
        "#7:STATE=Completed;EXITCODE=3;UPDATETIME=1000;WCLIMIT=31536000;TASKS=3;",
    );
}

#[test]
fn an_array_is_listed_task_by_task_within_its_limit() {
    let tasks = jobs(json!([
        {"job_id": 9, "array_job_id": 5, "array_task_id": 1, "job_state": "RUNNING", "nodes": "n1"},
        {"job_id": 5, "array_job_id": 5, "array_task_string": "2,4-8:2%3", "array_max_tasks": 3,
         "job_state": "PENDING", "state_reason": "JobHeldUser", "priority": 0},
    ]));
    let listed: Vec<_> = tasks
        .iter()
        .map(|job| format!("{} {}", job.id, job.state().title()))
        .collect();
    assert_eq!(
        listed,
        [
            "5_1 Running",
            "5_2 Idle",
            "5_4 Idle",
            "5_6 Hold",
            "5_8 Hold"
        ]
    );
}

#[test]
fn maui_is_not_offered_a_job_whose_resources_no_node_has_free() {
    let gpu = jobs(
        json!([{"job_id": 1, "job_state": "PENDING", "state_reason": "JobHeldUser", "tres_per_node": "gres/gpu:1"}]),
    );
    assert_eq!(gpu[0].state(), JobState::Idle);
    assert_has(reply(Dialect::Maui, &gpu), "STATE=Hold;");
    assert_has(reply(Dialect::Moab, &gpu), "GRES=\"gpu:1\";");
}

/// Maui's reply for one pending record, on 300 idle nodes with GPUs.
fn offered(more: Value) -> String {
    let conf = "NodeName=node[001-300] CPUs=128 Gres=gpu:4 State=IDLE\nPartitionName=gpu Nodes=ALL";
    let (empty, mut pool) = (Snapshot::default(), Pool::default());
    let mut planner = Planner::new(&empty, &mut pool, Default::default());
    let import = import::read(conf.as_bytes(), None, &TimeZone::UTC).unwrap();
    for row in &import.rows {
        planner.set(&row.name, None, 0, |info, _| {
            import.edits[0].apply(info);
            info.owner = Owner::Slurm;
        });
    }
    let nodes = &empty.after(&planner.finish().unwrap().steps, 1);
    let mut record = json!({"job_id": 1, "job_state": "PENDING", "state_reason": "JobHeldUser", "partition": "gpu"});
    record
        .as_object_mut()
        .unwrap()
        .extend(more.as_object().unwrap().clone());
    Printer {
        dialect: Dialect::Maui,
        host_format: HostFormat::List,
        brief: false,
        nodes,
    }
    .reply(jobs(json!([record])).iter())
    .0
}

#[test]
fn no_users_request_makes_a_reply_too_large_for_maui() {
    let array = offered(
        json!({"array_job_id": 1, "array_task_string": "1-1000", "tres_per_node": "gres/gpu:1"}),
    );
    assert!(
        array.len() < 2 << 20 && array.matches("STATE=Idle").count() == 1000,
        "{} bytes",
        array.len()
    );
    let endless = offered(json!({"tasks": 2_000_000_000, "required_nodes": "node001"}));
    assert!(
        endless.contains("STATE=Hold") && !endless.contains("HOSTLIST"),
        "{endless}"
    );
    let overcommitted = offered(
        json!({"job_state": "RUNNING", "tasks": 2_000_000_000, "cpus": 2, "nodes": "node001"}),
    );
    assert_has(overcommitted, "TASKLIST=node001:node001;");
}

#[test]
fn a_gpu_job_on_many_nodes_is_offered_an_even_share_of_each() {
    let reply = offered(
        json!({"tasks": 160, "node_count": 40, "max_nodes": 40, "tres_per_node": "gres/gpu:4"}),
    );
    assert_has(&reply, "STATE=Idle");
    assert_eq!(
        ["node001", "node040", "node300"].map(|name| reply.matches(name).count()),
        [4; 3]
    );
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
        assert!(read(text, &Partitions::new(), 0).is_err(), "{text}");
    }
}

#[test]
fn a_constraint_is_read_from_left_to_right() {
    let features = ["ib".to_owned(), "ssd".to_owned()];
    for (text, admitted) in [
        ("", true),
        ("ib&ssd", true),
        ("ib&big", false),
        ("big|ssd", true),
        ("ib|big&knl", false),
        ("ib&(big|ssd)", true),
    ] {
        assert_eq!(
            Constraint(text.into()).admits(&features),
            admitted,
            "{text}"
        );
    }
}
