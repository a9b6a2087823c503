//! A node's fault is not the job's.

use std::{fs, process::Command};

use crate::support::{
    Setup, assert_has,
    gateway::BINARY,
    queue::{RUNS_JOBS, Site, stdout},
};

/// Three nodes, of which this one loses its folder for temporary files once all are up.
fn site_without_tmp_on(node: &str) -> Site {
    let mut site = Site::without_agents(Setup::new(), 3);
    let folder = site.path("tmp");
    fs::create_dir(&folder).unwrap();
    for name in ["n1", "n2", "n3"] {
        let mut command = Command::new(BINARY);
        command.envs((name == node).then_some(("TMPDIR", &folder)));
        site.spawn_agent(command, name, "127.0.0.1:0", RUNS_JOBS);
    }

    site.await_nodes(3);
    fs::remove_dir(folder).unwrap();
    site
}

fn start_with_flags_on_n1(site: &mut Site, flags: &[&str]) {
    site.start_agent("n1", &[RUNS_JOBS, flags].concat());
    site.start_agent("n2", RUNS_JOBS);
    site.await_nodes(2);
}

#[test]
fn a_script_that_a_node_cannot_launch_runs_elsewhere_with_a_fresh_output() {
    let site = site_without_tmp_on("n1");
    site.gateway.setup.write("out", "stale\n");

    let id = site.submit(&["--no-requeue", "-o", "out"], "echo $WIKIGATE_JOB_NODE");

    let job = site.await_state(&id, "completed");
    assert_eq!(site.read("out"), "n2\n");
    assert_eq!(job["attempts"][0]["outcome"], "node_failure");
    assert_has(site.await_node("n1", "drained"), "cannot make a folder in");
}

#[test]
fn a_run_that_a_node_cannot_launch_requeues_the_job_though_its_script_succeeds() {
    let site = site_without_tmp_on("n2");

    let id = site.submit(&["-N2"], "$W run true; exit 0");

    let job = site.await_state(&id, "completed");
    assert_eq!(job["nodes"], "n[1,3]");
    assert_eq!(job["restarts"], 1);
    site.await_node("n2", "drained");
}

#[test]
fn a_typing_mistake_fails_the_job_and_drains_no_node() {
    let site = Site::start(Setup::new(), 2);

    for options in [["-D", "/nonexistent"], ["--user", "no-such-user"]] {
        let job = site.await_state(&site.submit(&options, "true"), "completed");
        assert_eq!(job["outcome"], "failed");
        assert_eq!(job["restarts"], 1);
    }

    let id = site.submit(
        &["-N2"],
        "$W run ./absent || $W run -D /nonexistent true || exit 7",
    );
    assert_eq!(site.await_state(&id, "completed")["exit_code"], 7);
    assert_eq!(site.gateway.hostlist("state=drained,draining"), "");
}

#[test]
fn hooks_run_around_each_job_and_their_failures_drain_the_node() {
    let mut site = Site::without_agents(Setup::new(), 2);
    let hook = |name| {
        let commands =
            format!("echo {name} $WIKIGATE_JOB_ID >>order; ! cat break-{name} 2>/dev/null");
        site.program(name, &commands)
    };
    let flags = ["--prolog", &hook("prolog"), "--epilog", &hook("epilog")];
    start_with_flags_on_n1(&mut site, &flags);
    let run_job = || {
        site.touch("order");
        site.await_state(&site.submit(&[], "echo job >>order"), "completed")
    };

    site.gateway.setup.write("break-epilog", "cannot clean up");
    let job = run_job();
    let id = job["id"].as_str().unwrap();
    assert_eq!(
        site.read("order"),
        format!("prolog {id}\njob\nepilog {id}\n")
    );
    assert_eq!(job["outcome"], "succeeded");
    assert_has(
        site.await_node("n1", "drained"),
        "the epilog failed: cannot clean up",
    );

    site.gateway.setup.write("break-prolog", "no licence");
    site.cli(&["resume", "n1"]);
    assert_eq!(run_job()["nodes"], "n2");
    assert_has(
        site.await_node("n1", "drained"),
        "the prolog failed: no licence",
    );
}

#[test]
fn a_passing_health_check_lifts_its_own_drain_and_not_an_operators() {
    let mut site = Site::without_agents(Setup::new(), 2);
    let check = site.program("check", "! cat ill 2>/dev/null && touch passed");
    start_with_flags_on_n1(&mut site, &["--health-check", &check]);
    let fall_ill = || {
        site.gateway.setup.write("draft", "ERROR: no /home");
        fs::rename(site.path("draft"), site.path("ill")).unwrap();
        assert_eq!(
            site.await_node("n1", "drained"),
            "Health check: ERROR: no /home"
        );
    };

    fall_ill();
    fs::remove_file(site.path("ill")).unwrap();
    site.await_node("n1", "idle");

    fall_ill();
    site.cli(&["drain", "n[1-2]", "--reason", "power"]);
    fs::remove_file(site.path("ill")).unwrap();
    for _ in 0..3 {
        fs::remove_file(site.path("passed")).unwrap();
        site.await_file("passed");
    }
    assert_eq!(site.await_node("n1", "drained"), "power");
}

#[test]
fn an_agent_is_called_at_the_address_that_it_listens_on() {
    let mut site = Site::without_agents(Setup::new(), 1);
    site.start_agent_at("n1", "127.0.0.2:0", RUNS_JOBS);
    site.await_nodes(1);

    assert_eq!(
        stdout(&site.run(&[], "echo ran").output().unwrap()),
        "ran\n"
    );
}

#[test]
#[ignore = "needs IPv6 on loopback"]
fn a_node_that_reports_but_cannot_be_reached_is_drained_until_it_can() {
    let mut site = Site::without_agents(Setup::new(), 1);
    let port = site.gateway.agents.rsplit(':').next().unwrap();
    site.gateway.setup = site
        .gateway
        .setup
        .clone()
        .set("agents", format!("[::1]:{port}"));
    site.gateway.restart();

    site.start_agent_at("n1", "0.0.0.0:0", RUNS_JOBS);
    assert_has(
        site.await_node("n1", "drained"),
        "Unreachable: its agent does not answer at [::1]",
    );

    site.start_agent_at("n1", "[::1]:0", RUNS_JOBS);
    site.await_node("n1", "idle");
}
