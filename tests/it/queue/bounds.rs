//! One user cannot use up what the gateway or an agent has for all.

use std::{
    io::{self, Write},
    net::TcpStream,
    process::Command,
    thread,
};

use reqwest::Method;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::{Value, json};
use wikigate_wire::{Encoded, launch::StepRequest};

use super::users::{as_user, shared_site};
use crate::support::{
    Setup, assert_has,
    gateway::{BINARY, Reply, TOKEN},
    queue::Site,
    run, wait_until,
};

fn submit_as(site: &Site, token: &str, job: &Value) -> Reply {
    let request = site.gateway.request(Method::POST, "/v1/jobs");
    Reply::to(request.bearer_auth(token).json(job))
}

/// Begins more requests than a caller may have in progress. `sent` is the start of each body.
fn flood(
    site: &Site,
    token: &str,
    request: &str,
    body_bytes: usize,
    sent: &[u8],
) -> Vec<TcpStream> {
    let files = getrlimit(Resource::Nofile);
    let raised = Rlimit {
        current: files.maximum,
        ..files
    };
    setrlimit(Resource::Nofile, raised).unwrap();

    let begin = |_| {
        let mut stream = site.gateway.open(request, token, body_bytes);
        // A request that has been refused is closed.
        let _ = stream.write_all(sent);
        stream
    };
    (0..1100).map(begin).collect()
}

#[test]
fn no_field_of_a_job_may_be_long() {
    let site = Site::start(Setup::new(), 1);
    let token = site.gateway.create_token("eve", "user");
    let long = "x".repeat(400_000);

    for (field, value, cause) in [
        ("gres", json!(format!("{long}:0")), "gres must have"),
        ("name", json!(long), "name must have"),
        ("account", json!(long), "account must have"),
        ("partition", json!(long), "partition must have"),
        ("constraint", json!(long), "constraint must have"),
        ("output", json!(long), "output must have"),
        ("error", json!(long), "error must have"),
        (
            "directory",
            json!(format!("/{long}")),
            "directory must have",
        ),
        ("required_nodes", json!(long), "--nodelist"),
        ("excluded_nodes", json!(long), "--exclude"),
        ("script", json!(format!("#!/{long}")), "#! line"),
        ("arguments", json!(vec![""; 20_001]), "at most 20000"),
    ] {
        let mut job = json!({"directory": "/", "script": "#!/bin/sh"});
        job[field] = value;
        submit_as(&site, &token, &job).assert_refused(400, cause);
    }
}

#[test]
fn a_long_gres_that_0_2_has_stored_is_dropped_and_its_job_runs() {
    let mut site = Site::start(Setup::new(), 1);
    let id = site.submit(&["--hold", "--gres=unheard:0"], "true");

    site.gateway.process.kill();
    let long = "x".repeat(1 << 20);
    let statement = format!("UPDATE queue_tasks SET record = replace(record, 'unheard', '{long}')");
    site.gateway.setup.execute(&statement);
    let longest = "SELECT max(length(record)) FROM queue_tasks";
    assert!(site.gateway.setup.count(longest) > 1 << 20);

    site.gateway.restart();
    site.job(&id);
    site.cli(&["release", &id]);
    site.await_state(&id, "completed");
    assert!(site.gateway.setup.count(longest) < 10_000);
}

#[test]
fn a_long_fault_that_a_job_claims_does_not_silence_its_node() {
    let site = Site::start(Setup::new(), 1);
    let fault = json!({"node": "n1", "blame": "Unclear", "why": "x".repeat(9 << 20)});
    site.gateway.setup.write("fault", fault.to_string());

    let script =
        "own=$(dirname $WIKIGATE_JOB_ACCESS); cp fault $own; mv $own/fault $own/fault.json";
    let id = site.submit(&[], script);
    assert_eq!(site.await_state(&id, "completed")["outcome"], "failed");
    assert_eq!(run(&mut site.run(&[], "echo alive")), "alive\n");
}

#[test]
fn over_a_thousand_waiting_runs_of_one_user_are_all_told_to_ask_again() {
    let site = Site::start(Setup::new(), 1);
    let id = site.submit(&["--hold"], "true");
    let step = Encoded::new(&StepRequest::default()).unwrap();

    let request = format!("POST /v1/jobs/{id}/steps");
    let waiting = flood(&site, TOKEN, &request, step.bytes().len(), step.bytes());
    assert_eq!(site.gateway.get("/healthz").status, 200);

    for stream in waiting {
        assert_has(io::read_to_string(stream).unwrap(), "202 Accepted");
    }
}

#[test]
fn a_job_that_its_owner_requeues_goes_to_the_back() {
    let site = Site::start(Setup::new(), 1);
    let script = "echo first >>order; [ $WIKIGATE_JOB_RESTARTS = 1 ] || sleep 600";
    let first = site.submit(&["--exclusive"], script);
    site.await_file("order");
    site.submit(&["--exclusive"], "echo second >>order");

    run(site
        .command(&["requeue", &first])
        .env_remove("WIKIGATE_TOKEN"));
    site.await_state(&first, "completed");
    assert_eq!(site.read("order"), "first\nsecond\nfirst\n");
}

#[test]
#[ignore = "needs root"]
fn each_local_user_has_a_rate_limit_of_their_own() {
    let (site, binary) = shared_site(Setup::new().set("rate_limit", 100), Command::new(BINARY));
    let status = || site.gateway.get("/v1/status").status;

    thread::scope(|scope| {
        let asking = scope.spawn(|| run(as_user("nobody", &binary, &site).arg("jobs")));
        let mut was_limited = false;
        while !(was_limited && asking.is_finished()) {
            was_limited |= status() == 429;
        }
    });
}

#[test]
#[ignore = "needs root and prlimit"]
fn while_one_user_takes_all_that_they_can_anothers_job_runs() {
    let mut agent = Command::new("prlimit");
    agent.args(["--nofile=256", BINARY]);
    let capped = Setup::new().under(&["prlimit", "--data=1000000000"]);
    let (site, binary) = shared_site(capped, agent);
    let token = site.gateway.create_token("nobody", "user");

    let steps = "for step in $(seq 60); do $W run --overlap sh -c 'until [ -e go ]; do sleep 1; done' \
                 2>>refusals & done; wait";
    run(as_user("nobody", &binary, &site).args(["submit", "--wrap", steps]));
    wait_until("a step to be refused", || {
        site.read("refusals")
            .contains("as many steps on this node as one user may")
    });

    let long = "x".repeat(4000);
    let held = json!({
        "directory": format!("/{long}"),
        "name": "x".repeat(255),
        "script": "#!/bin/sh",
        "hold": true,
    });
    thread::scope(|scope| {
        for _ in 0..16 {
            scope.spawn(|| while submit_as(&site, &token, &held).status == 201 {});
        }
    });
    assert_has(submit_as(&site, &token, &held).text, "16 MiB of options");
    let mut stalled = flood(&site, &token, "POST /v1/jobs", 100, b"{");
    wait_until("a request to be refused", || {
        // The last look may have held a place while the rest of the flood was refused.
        stalled.push(site.gateway.open("POST /v1/jobs", &token, 100));
        site.gateway.get_as(&token, "/v1/jobs").status == 503
    });

    assert_eq!(site.gateway.get_as(&token, "/healthz").status, 200);
    let other = run(as_user("daemon", &binary, &site).args(["run", "echo", "ran"]));
    assert_eq!(other, "ran\n");

    println!(
        "the peak was {:.0} MB",
        site.gateway.process.memory_mb("VmHWM")
    );
    site.touch("go");
}
