//! What is remembered of jobs: records, reports and backups.

use serde_json::json;

use super::AWAIT_GO;
use crate::support::{Setup, assert_has, queue::Site, run, wait_until};

on_both_databases!(
    an_ended_job_is_read_from_its_records_by_its_owner,
    a_restore_onto_a_new_gateway_keeps_running_jobs_and_their_ids,
);

fn an_ended_job_is_read_from_its_records_by_its_owner(setup: Setup) {
    let mut site = Site::start(setup, 1);
    let script = "[ $WIKIGATE_JOB_RESTARTS = 1 ] && exit 3; touch started; sleep 600";
    let id = site.submit(&["-n2", "--gres=gpu:1", "-A", "=physics"], script);
    site.await_file("started");
    site.cli(&["requeue", &id]);
    let listed = site.await_state(&id, "completed");

    // This is what ten minutes do.
    site.gateway.process.kill();
    site.gateway.setup.execute("DELETE FROM queue_tasks");
    site.gateway.restart();

    let job = site.job(&id);
    for field in [
        "user",
        "account",
        "nodes",
        "cpus",
        "gpus",
        "started_at",
        "ended_at",
        "cpu_seconds",
        "attempts",
    ] {
        assert_eq!(job[field], listed[field], "{field}");
    }
    let summary = |attempt: &serde_json::Value| {
        json!([
            attempt["outcome"],
            attempt["requeued"],
            attempt["exit_code"],
            attempt["gpus"]
        ])
    };
    let attempts: Vec<_> = job["attempts"]
        .as_array()
        .unwrap()
        .iter()
        .map(summary)
        .collect();
    assert_eq!(
        attempts,
        [
            json!(["cancelled", true, null, 1]),
            json!(["failed", false, 3, 1])
        ]
    );
    assert!(job["peak_memory_mb"].as_u64() > Some(0));

    let as_user = |name: &str, arguments: &[&str]| {
        let token = site.gateway.create_token(name, "user");
        let output = run(site.command(arguments).env("WIKIGATE_TOKEN", token));
        site.cli(&["token", "revoke", name]);
        output
    };
    assert_has(
        as_user(job["user"].as_str().unwrap(), &["why", &id]),
        "return-job",
    );
    assert!(!as_user("eve", &["why", &id]).contains("History"));
    assert_eq!(as_user("eve", &["report", "-o", "csv"]).lines().count(), 1);

    assert_has(
        site.cli(&["jobs", "--since", "1h", "--outcome", "failed"]),
        "completed(3)",
    );
    assert_eq!(
        site.cli(&["jobs", "--since", "2999-01-01"]).lines().count(),
        1
    );
    assert_has(
        site.cli(&["report", "--by", "account", "-o", "csv"]),
        "\n'=physics,2,",
    );
}

#[test]
fn a_job_that_somebody_holds_is_told_from_one_that_cannot_run_now() {
    let site = Site::start(Setup::new(), 1);
    site.cli(&["drain", "n1", "--reason", "fan"]);

    let held = site.submit(&["--hold"], "true");
    let blocked = site.submit(&[], "true");

    assert_eq!(site.job(&held)["held_by"], "owner");
    assert!(site.await_state(&blocked, "hold")["held_by"].is_null());
    assert_has(site.cli(&["jobs", "--search", &blocked]), "blocked");
}

fn a_restore_onto_a_new_gateway_keeps_running_jobs_and_their_ids(setup: Setup) {
    let mut site = Site::start(Setup::new(), 1);
    let running = site.submit(&[], &format!("echo once >>marks; {AWAIT_GO}"));
    let waiting = site.submit(&["--hold"], "echo waited");
    site.await_file("marks");
    site.cli(&["backup", "backup"]);
    let unknown = site.submit(&[], "true");
    site.await_state(&unknown, "completed");
    site.gateway.process.kill();

    let new = setup
        .set("queue", true)
        .set("report_interval", 1)
        .set("agents", &site.gateway.agents);
    let old = std::mem::replace(&mut site.gateway, new.start());
    site.cli(&[
        "restore",
        "--replace",
        &old.setup.path("backup").display().to_string(),
    ]);
    old.setup.write("go", "");

    assert_eq!(
        site.await_state(&running, "completed")["outcome"],
        "succeeded"
    );
    site.cli(&["release", &waiting]);
    site.await_state(&waiting, "completed");
    let read = |name: &str| std::fs::read_to_string(old.setup.path(name)).unwrap();
    assert_eq!(read("marks"), "once\n");
    assert_eq!(read(&format!("wikigate-{waiting}.out")), "waited\n");

    let number = |id: String| id.parse::<u32>().unwrap();
    assert_eq!(
        number(site.submit(&["--hold"], "true")),
        number(unknown) + 1
    );
}

#[test]
fn a_restore_onto_the_same_gateway_runs_no_job_again_and_loses_none() {
    let site = Site::start(Setup::new(), 1);
    let earlier = site.submit(&["--hold"], "true");
    site.cli(&["backup", "backup"]);
    site.cli(&["release", &earlier]);
    site.await_state(&earlier, "completed");
    let later = site.submit(&["--hold"], "true");

    site.cli(&["restore", "--replace", "backup"]);

    wait_until("the agent", || site.gateway.get("/activez").status == 200);
    assert_eq!(site.job(&earlier)["attempts"][0]["outcome"], "succeeded");
    assert_eq!(site.job(&later)["state"], "hold");
}
