//! Arrays and dependencies, and the commands that act on several jobs.

use super::AWAIT_GO;
use crate::support::{
    Setup, assert_has,
    queue::{Site, sorted_lines, stderr},
    run_failing,
};

#[test]
fn each_task_has_its_index_number_file_and_record_and_wait_gives_the_highest_status() {
    let site = Site::start(Setup::new(), 2);
    let script = "echo $SLURM_JOB_ID >>numbers; echo $SLURM_ARRAY_JOB_ID $SLURM_ARRAY_TASK_COUNT; \
                  exit $((SLURM_ARRAY_TASK_ID % 4))";

    let mut command = site.command(&["submit", "--parsable", "-W", "-a1-5:2", "--wrap", script]);
    let output = command.output().unwrap();

    assert_eq!(output.status.code(), Some(3), "{}", stderr(&output));
    let id: u32 = str::from_utf8(&output.stdout)
        .unwrap()
        .trim()
        .parse()
        .unwrap();
    assert_eq!(site.output_of(&format!("{id}_5")), format!("{id} 3\n"));
    let numbers = [id, id + 1, id + 2].map(|number| number.to_string());
    assert_eq!(sorted_lines(&site.read("numbers")), numbers);

    let failed = site.gateway.get("/v1/jobs?outcome=failed").json();
    assert_eq!(failed["total"], 3);
    assert_eq!(site.job(&format!("{id}_3"))["attempts"][0]["exit_code"], 3);
}

#[test]
fn a_whole_array_is_explained_changed_and_cancelled_by_its_number() {
    let mut site = Site::start(Setup::new(), 1);
    let id = site.submit(&["-a0-9%1", "-t10"], AWAIT_GO);
    site.await_state(&format!("{id}_0"), "running");
    site.gateway.restart();

    site.await_state(&format!("{id}_9"), "hold");
    let why = site.cli(&["why", &id]);
    assert_has(&why, &format!("Job {id}_[0] is running on n1"));
    assert_has(
        &why,
        &format!("Job {id}_[1-9] is blocked: its array runs at most 1"),
    );

    site.cli(&["update", &id, "--time", "1:30"]);
    assert_has(site.cli(&["why", &format!("{id}_4")]), "Time limit  1:30");

    site.cli(&["cancel", &id]);
    for index in [0, 9] {
        let job = site.await_state(&format!("{id}_{index}"), "removed");
        assert_eq!(job["attempts"][0]["outcome"], "cancelled");
    }
}

#[test]
fn a_task_cancels_itself_by_its_own_number_and_a_user_a_range_of_tasks() {
    let site = Site::start(Setup::new(), 1);
    let script = "[ $SLURM_ARRAY_TASK_ID = 0 ] || exit 0; $W cancel $SLURM_JOB_ID; sleep 600";
    let id = site.submit(&["-H", "-a0-5"], script);

    site.cli(&["cancel", &format!("{id}_[1-2,4]")]);
    site.cli(&["release", &id]);

    for index in [0, 1, 2, 4] {
        site.await_state(&format!("{id}_{index}"), "removed");
    }
    for index in [3, 5] {
        site.await_state(&format!("{id}_{index}"), "completed");
    }
}

#[test]
fn a_scheduler_sees_tasks_with_their_account_qos_and_seconds_and_starts_them() {
    let site = Site::start(Setup::new().with_key(), 1);
    let id = site.submit(&["-a1-2%1", "-Aphysics", "-qhigh", "-t1:30"], "true");
    let later = site.submit(&[&format!("-dafterok:{id}")], "true");

    for scheduler in ["maui", "slurm"] {
        let jobs = site.gateway.ask_as(scheduler, "CMD=GETJOBS ARG=0:ALL");
        for part in [
            &format!("{id}_1:"),
            "ACCOUNT=physics",
            "high",
            "WCLIMIT=90;",
        ] {
            assert_has(&jobs, part);
        }
    }

    let start = |job: &str| {
        site.gateway
            .ask(&format!("CMD=STARTJOB ARG={job} TASKLIST=n1"))
    };
    assert_has(start(&later), "waits for another job");
    for index in [1, 2] {
        assert_has(start(&format!("{id}_{index}")), "SC=0");
        site.await_state(&format!("{id}_{index}"), "completed");
    }
    site.await_state(&later, "idle");
}

on_both_databases!(a_job_that_is_only_in_the_records_still_decides_a_dependency);

fn a_job_that_is_only_in_the_records_still_decides_a_dependency(setup: Setup) {
    let mut site = Site::start(setup, 1);
    let failed = site.submit(&["-a1-2"], "[ $SLURM_ARRAY_TASK_ID = 2 ]");
    let [first, second] = [1, 2].map(|index| format!("{failed}_{index}"));
    site.await_state(&first, "completed");
    site.await_state(&second, "completed");
    site.gateway.setup.execute("DELETE FROM queue_tasks");
    site.gateway.restart();
    site.job(&first);

    let on_success = site.submit(&[&format!("-dafterok:{failed}")], "true");
    let on_failure = site.submit(&[&format!("-dafternotok:{failed}")], "true");

    site.await_state(&on_failure, "completed");
    assert_has(site.cli(&["why", &on_success]), "can never be met");

    let on_one_task = site.submit(&[&format!("-dafterok:{second}")], "true");
    let corresponding = site.submit(&["-a1-2", &format!("-daftercorr:{failed}")], "true");
    site.await_state(&on_one_task, "completed");
    site.await_state(&format!("{corresponding}_2"), "completed");
    assert_eq!(site.job(&format!("{corresponding}_1"))["state"], "hold");
}

#[test]
fn jobs_are_cancelled_by_name_or_by_user() {
    let site = Site::start(Setup::new(), 1);
    let [first, second, other] =
        ["a,b", "a,b", "a"].map(|name| site.submit(&["-H", "-J", name], "true"));

    site.cli(&["cancel", "--name", "a,b"]);
    let states = [&first, &second, &other].map(|id| site.job(id)["state"].clone());
    assert_eq!(states, ["removed", "removed", "hold"]);

    let refusal = run_failing(&mut site.command(&["cancel", "--user", "nobody"]));
    assert_has(refusal, "no such unfinished job");
    site.cli(&[
        "cancel",
        "--user",
        site.job(&other)["user"].as_str().unwrap(),
    ]);
    assert_eq!(site.job(&other)["state"], "removed");
}
