//! What Maui is told from one poll to the next.

use super::Site;
use crate::support::{Setup, assert_has, run, slurm::Slurm, wait_for, wait_until};

#[track_caller]
fn assert_taken_back(site: &Site, id: &str) {
    let states = ["Deferred", "Hold", "SystemHold", "Idle"].map(|state| format!("{id} {state}"));
    assert_eq!([site.poll(), site.poll()].concat(), states);
}

#[test]
#[ignore = "needs Slurm"]
fn a_start_that_maui_was_offered_is_never_refused_and_the_next_poll_takes_it_back() {
    let site = Site::start();
    let id = site.submit(&["--ntasks=4"]);
    assert_eq!(site.poll(), [format!("{id} Idle")]);
    site.gateway.drain("n1", "fan").json();

    site.order(&format!("STARTJOB ARG={id} TASKLIST=n1*4"));
    assert_taken_back(&site, &id);

    assert_has(site.reason(&id), "n1 is in the state drained");
    assert_eq!(
        site.gateway.history(&format!("job={id}"))[0]["error"],
        "n1 is in the state drained"
    );
    assert_has(
        site.gateway.get("/metrics").text,
        "wikigate_job_starts_refused_total{cause=\"wrong_nodes\"} 1",
    );
}

#[test]
#[ignore = "needs Slurm"]
fn a_requeued_job_is_taken_back_without_being_forgotten() {
    let site = Site::start();
    let id = site.running(&[], "n1");
    assert_eq!(site.poll(), [format!("{id} Running")]);

    site.slurm.scontrol(&["requeue", &id]);
    site.await_record(&id, "STATE=Idle");
    assert_taken_back(&site, &id);
}

#[test]
#[ignore = "needs Slurm"]
fn a_job_that_vanishes_while_the_gateway_is_down_is_reported_as_removed() {
    let mut site = Site::start();
    let array = site.slurm.submit(&["--array=1-3"]);
    wait_until("the tasks", || site.poll().len() == 3);
    // This is answered only once all that is known of the schedulers is stored.
    site.gateway
        .ask_as("moab", "CMD=INITIALIZE ARG=USEHOSTEXP=N");

    site.gateway.process.kill();
    run(&mut site.slurm.command("scancel", &[format!("{array}_[2-3]")]));
    site.gateway.restart();

    let states = wait_for("the first poll", || {
        Some(site.poll()).filter(|states| !states.is_empty())
    });
    assert_eq!(
        states,
        [
            format!("{array}_2 Removed"),
            format!("{array}_3 Removed"),
            format!("{array}_1 Idle")
        ]
    );
}

#[test]
#[ignore = "needs Slurm"]
fn a_large_queue_follows_each_change_to_a_job() {
    let site = Site::on(Slurm::start(), Setup::new().set("maui_max_jobs", 100));
    site.slurm.submit(&["--array=1-600"]);
    let id = site.submit(&["--time=5"]);
    assert_eq!(site.poll().len(), 88);
    site.await_reason(&id, "place in the scheduler's queue");
    assert_has(
        site.gateway.get("/metrics").text,
        "wikigate_maui_left_out{what=\"jobs\"} 513",
    );

    for minutes in 6..9 {
        site.slurm.scontrol(&[
            "update",
            &format!("JobId={id}"),
            &format!("TimeLimit={minutes}"),
        ]);
        site.await_record(&id, &format!("WCLIMIT={};", minutes * 60));
    }
    run(&mut site.slurm.command("scancel", &[&id]));
    site.await_record(&id, "STATE=Removed");
}
