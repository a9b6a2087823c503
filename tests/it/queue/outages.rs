//! Jobs outlive the gateway and its database.

use std::{fs, process::Stdio, thread::sleep, time::Duration};

use super::{AWAIT_GO, TICKER, await_paused, await_ticking};
use crate::{
    faults::disk::Disk,
    support::{
        Process, Setup, assert_has,
        queue::{RUNS_JOBS, Site, is_alive, stdout},
        run_failing, spare_port, wait_until,
    },
};

/// Longer than a lease, at the tests' interval of a second.
const LONG_OUTAGE: Duration = Duration::from_secs(13);

#[test]
fn jobs_run_through_a_long_outage_and_an_agents_restart_and_keep_their_true_ends() {
    let mut site = Site::without_agents(Setup::new(), 2);
    let address = format!("127.0.0.1:{}", spare_port());
    site.start_agent_at("n1", &address, RUNS_JOBS);
    site.start_agent("n2", RUNS_JOBS);
    site.await_nodes(2);
    let long = site.submit(&[], &format!("{TICKER}; tick ticks"));
    let short = site.submit(&[], &format!("echo $$ >pid; {AWAIT_GO}; exit 4"));
    site.await_file("ticks");
    let script = site.pid_in("pid");

    site.gateway.process.kill();
    site.touch("go");
    wait_until("the short job's end", || !is_alive(script));
    let ended_at = jiff::Timestamp::now();
    site.start_agent_at("n1", &address, RUNS_JOBS);
    sleep(LONG_OUTAGE);
    await_ticking(&site, "ticks");
    site.gateway.restart();

    let job = site.await_state(&short, "completed");
    let recorded: jiff::Timestamp = job["ended_at"].as_str().unwrap().parse().unwrap();
    assert!(recorded.duration_since(ended_at).as_secs() < 8, "{job}");
    assert_eq!(job["exit_code"], 4);
    assert_eq!(site.job(&long)["state"], "running");
    assert!(site.gateway.history("action=return-job").is_empty());
}

#[test]
fn a_node_that_reaches_neither_a_gateway_nor_its_witnesses_pauses_its_jobs() {
    let mut site = Site::start(Setup::new(), 3);
    wait_until("a panel of all three", || {
        site.gateway.setup.count(
            "SELECT COUNT(*) FROM queue_head WHERE witnesses LIKE '%n2%' AND witnesses LIKE '%n3%'",
        ) == 1
    });
    site.submit(&[], &format!("{TICKER}; tick ticks"));
    site.await_file("ticks");

    site.gateway.process.kill();
    site.agents.retain(|node, _| node == "n1");
    await_paused(&site, "ticks");

    site.gateway.restart();
    await_ticking(&site, "ticks");
}

#[test]
fn a_waiting_run_survives_a_restart_and_one_that_dies_leaves_no_job() {
    let mut site = Site::start(Setup::new(), 1);
    site.submit(&["--exclusive"], AWAIT_GO);
    let count = |site: &Site, query: &str| {
        site.gateway.get(&format!("/v1/jobs?{query}")).json()["total"].clone()
    };

    let waiting = site
        .run(&[], "echo ran")
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    wait_until("its job", || count(&site, "state=idle") == 1);
    site.gateway.restart();
    assert_eq!(site.gateway.get("/activez").status, 200);

    let killed = Process::spawn(&mut site.run(&["-J", "killed"], "true"));
    wait_until("the second job", || count(&site, "name=killed") == 1);
    drop(killed);
    wait_until("its cancellation", || {
        count(&site, "name=killed&outcome=cancelled") == 1
    });

    site.touch("go");
    assert_eq!(stdout(&waiting.wait_with_output().unwrap()), "ran\n");
}

#[test]
#[ignore = "needs root, to mount a small disk"]
fn a_full_disk_refuses_submissions_and_stops_no_job() {
    let setup = Setup::new();
    let _disk = Disk::mount(setup.path("state"));
    let site = Site::start(setup, 2);
    site.submit(&[], &format!("{TICKER}; tick ticks"));
    let short = site.submit(&[], &format!("touch started; {AWAIT_GO}"));
    site.await_file("started");

    fs::write(site.path("state/ballast"), vec![0; 16 << 20]).unwrap_err();
    let large = format!("touch refused # {}", "x".repeat(100_000));
    assert_has(
        run_failing(&mut site.command(&["submit", "--wrap", &large])),
        "disk is full",
    );
    site.touch("go");
    sleep(LONG_OUTAGE);
    await_ticking(&site, "ticks");

    fs::remove_file(site.path("state/ballast")).unwrap();
    assert_eq!(site.await_state(&short, "completed")["restarts"], 0);
    assert!(!site.path("refused").exists());
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_submission_whose_client_hangs_up_before_the_commit_never_runs() {
    let site = Site::start(Setup::on_postgres(), 1);
    let setup = &site.gateway.setup;
    let postgres = setup.postgres.as_ref().unwrap();
    let locking = Process::spawn(
        postgres
            .psql("BEGIN; LOCK queue_payloads; SELECT pg_sleep(5); COMMIT")
            .stdout(Stdio::null()),
    );
    let waits = |event: &str| {
        setup.count(&format!(
            "SELECT COUNT(*) FROM pg_stat_activity WHERE wait_event = '{event}'"
        )) > 0
    };
    wait_until("the lock", || waits("PgSleep"));

    let client = Process::spawn(&mut site.command(&["submit", "--wrap", "touch ran"]));
    wait_until("the submission's write", || waits("relation"));
    drop(client);
    wait_until("the lock's end", || !waits("PgSleep"));
    drop(locking);

    site.await_state(&site.submit(&["--exclusive"], "true"), "completed");
    assert!(!site.path("ran").exists());
}
