//! `wikigate doctor` without Slurm.

use crate::support::{Setup, assert_has, queue::Site, run, run_failing};

#[test]
fn a_gateway_that_serves_only_nodes_passes() {
    let gateway = Setup::new().start();
    assert_has(
        gateway.cli(&["doctor"]),
        "ok    the gateway serves nodes only",
    );
}

#[test]
fn a_queue_without_agents_fails() {
    let site = Site::without_agents(Setup::new(), 1);

    // The gateway is asked what it has, since it may have been told so by an option.
    let mut doctor = site.gateway.command(&["doctor"]);
    let said = run_failing(doctor.env_remove("WIKIGATE_QUEUE"));
    assert_has(said, "FAIL  no agent has enrolled");
}

#[test]
fn jobs_that_wait_for_a_scheduler_that_never_came_are_a_fault() {
    let site = Site::start(Setup::new().with_key(), 1);
    let doctor = || site.gateway.command(&["doctor"]);
    assert_has(run(&mut doctor()), "warn  no scheduler has asked");

    site.submit(&[], "true");
    assert_has(
        run_failing(&mut doctor()),
        "FAIL  jobs wait (1), and no scheduler",
    );

    site.gateway.ask("CMD=GETNODES ARG=0:ALL");
    assert_has(run(&mut doctor()), "ok    a scheduler asked for nodes");
}
