use super::{
    STEPS, await_no_checkpoints, await_starts, history, programs::ring_result, result_of,
    run_command, save, site_with_ring, start_ring, starts, stored_on,
};
use crate::support::{Setup, assert_has, queue::Site, run_failing, wait_until};

on_both_databases!(a_job_that_is_saved_and_stopped_resumes_where_it_was);

fn a_job_that_is_saved_and_stopped_resumes_where_it_was(setup: Setup) {
    let site = Site::start(setup, 2);
    let id = start_ring(&site, &["-N2", "-n3"]);

    assert_eq!(save(&site, &id), 1);
    assert_eq!(site.job(&id)["restarts"], 0);
    let said = site.cli(&["checkpoint", &id, "--stop"]);
    assert_has(&said, "has checkpoint 2, of");
    assert_has(&said, "and is requeued");
    let starts = await_starts(&site, &id, 2);
    assert!(starts[1] > 0);

    wait_until("the save after the restart", || {
        let is_shown = site.job(&id)["checkpoint"]["number"] == 3;
        is_shown && stored_on(&site, "n1") == [format!("{id}.3")]
    });
    let why = site.cli(&["why", &id]);
    assert_has(&why, "Restarts    1");
    assert_has(&why, "Checkpoint  3, of");

    assert_eq!(result_of(&site, &id), ring_result(3, STEPS));
    assert_has(site.output_of(&id), "will resume from checkpoint 2");
    assert_has(site.output_of(&id), "restoring checkpoint 2");
    await_no_checkpoints(&site);
}

#[test]
fn tasks_of_an_array_on_the_same_nodes_resume_from_their_own_checkpoints() {
    let site = Site::start(Setup::new(), 2);

    // The ring refuses a state of another size than its own.
    let script = format!("RING_BYTES=$SLURM_ARRAY_TASK_ID {}", run_command("ring"));
    let array = site.submit(&["-N2", "-a1-2"], &script);
    let tasks = [1, 2].map(|index| format!("{array}_{index}"));

    for task in &tasks {
        await_starts(&site, task, 1);
        save(&site, task);
    }
    for task in &tasks {
        site.cli(&["checkpoint", task, "--stop"]);
        assert!(await_starts(&site, task, 2)[1] > 0);
    }

    // One task's end removes only its own checkpoints.
    site.cli(&["cancel", &tasks[0]]);
    wait_until("the removal of the first task's checkpoints", || {
        let names = stored_on(&site, "n1");
        !names.is_empty() && names.iter().all(|name| name.starts_with(&tasks[1]))
    });

    assert_eq!(result_of(&site, &tasks[1]), ring_result(2, STEPS));
    await_no_checkpoints(&site);
}

#[test]
fn a_drain_moves_a_job_of_one_node_to_another_and_a_cancel_removes_its_checkpoints() {
    let (site, id) = site_with_ring(3, &["-n2"]);
    site.await_file("under-way");
    assert_eq!(site.job(&id)["nodes"], "n1");

    let said = site.cli(&["drain", "n1", "--reason", "fan", "--move-jobs"]);
    assert_has(said, &format!("job {id} will be requeued once it is saved"));
    assert!(await_starts(&site, &id, 2)[1] > 0);
    assert_eq!(site.job(&id)["nodes"], "n2");

    site.cli(&["cancel", &id]);
    await_no_checkpoints(&site);
}

#[test]
fn a_schedulers_requeue_saves_the_job_for_whatever_nodes_it_gives_next() {
    let site = Site::start(Setup::new().with_key(), 4);
    let id = site.submit(&["-n3"], &run_command("ring"));
    let ask = |request: &str| assert_has(site.gateway.ask(request), "SC=0");

    ask(&format!("CMD=STARTJOB ARG={id} TASKLIST=n1:n1:n2"));
    site.await_file("under-way");
    ask(&format!("CMD=REQUEUEJOB ARG={id}"));
    site.await_state(&id, "idle");
    ask(&format!("CMD=STARTJOB ARG={id} TASKLIST=n3:n4:n4"));

    assert!(await_starts(&site, &id, 2)[1] > 0);
    assert_eq!(result_of(&site, &id), ring_result(3, STEPS));
}

#[test]
fn a_job_near_its_time_limit_is_saved_and_requeued() {
    let (site, id) = site_with_ring(2, &["-N2", "-t0:08"]);

    assert!(await_starts(&site, &id, 2)[1] > 0);
    assert_has(
        history(&site, &id, "checkpoint-job").concat(),
        "near its time limit",
    );
    assert_eq!(result_of(&site, &id), ring_result(2, STEPS));
}

#[test]
fn a_job_that_does_not_answer_in_time_is_handled_as_one_without_checkpoints() {
    let site = Site::start(Setup::new().set("checkpoint_timeout", 3), 2);
    site.touch("deaf");
    let id = start_ring(&site, &["-N2"]);

    let said = run_failing(&mut site.command(&["checkpoint", &id, "--stop"]));
    assert_has(&said, &format!("waiting for job {id} to save"));
    assert_has(&said, "did not save within the checkpoint_timeout of 3 s");
    assert_eq!(site.job(&id)["state"], "running");

    site.cli(&["requeue", &id]);
    assert_eq!(await_starts(&site, &id, 2), [0, 0]);
    assert_eq!(history(&site, &id, "fail-checkpoint").len(), 2);
    assert_has(site.output_of(&id), "starts from the beginning");
}

#[test]
fn what_cannot_be_saved_is_told_why() {
    let site = Site::start(Setup::new().set("checkpoint_timeout", 1), 1);
    let refusal = |arguments: &[&str]| run_failing(&mut site.command(arguments));

    let useless = [
        "submit",
        "--no-requeue",
        "--checkpoint-interval=1m",
        "--wrap=true",
    ];
    assert_has(refusal(&useless), "needs a job that can start again");
    assert_has(
        refusal(&["submit", "--checkpoint-interval=10", "--wrap=true"]),
        "with its unit",
    );

    let plain = site.submit(&[], "sleep 60");
    site.await_state(&plain, "running");
    assert_has(
        refusal(&["checkpoint", &plain]),
        "no `run` whose ranks all use the channel",
    );

    let alone = start_ring(&site, &[]);
    assert_has(refusal(&["checkpoint", &alone]), "no other node");
}

#[test]
fn each_run_of_a_script_resumes_from_its_own_checkpoint() {
    let site = Site::start(Setup::new(), 2);
    let ring = run_command("ring");
    let id = site.submit(
        &["-N2"],
        &format!("RING_STEPS=1 {ring} && rm under-way && {ring}"),
    );

    await_starts(&site, &id, 2);
    save(&site, &id);
    site.cli(&["requeue", &id]);

    wait_until("both runs again", || starts(&site, &id).len() == 4);
    let starts = starts(&site, &id);
    assert!(starts[2] == 0 && starts[3] > 0, "{starts:?}");
    assert_eq!(result_of(&site, &id), ring_result(2, STEPS));
}

#[test]
fn a_command_that_has_run_twice_at_once_is_not_saved() {
    let site = Site::start(Setup::new().set("checkpoint_timeout", 1), 2);
    let ring = run_command("ring").replace("$W run", "$W run --overlap");
    let script = format!(
        "{ring} & until [ -e under-way ]; do sleep 0.1; done; RING_STEPS=1 {ring}; touch alone; wait"
    );
    let id = site.submit(&["-N2"], &script);
    site.await_file("alone");

    let said = run_failing(&mut site.command(&["checkpoint", &id]));
    assert_has(said, "has run this command twice at once");
}
