use std::process::Command;

use nix::unistd::{User, geteuid};
use reqwest::Method;
use serde_json::json;
use wikigate_pmi::Program;
use wikigate_wire::{
    AgentRequest, Connection, Connector, Encoded,
    launch::{Context, Launch, MAX_STEP_MESSAGE_BYTES, Permit, Ranks, Start, StepRequest, Up},
};

use super::users::{as_user, open_to_all, shared_site};
use crate::support::{
    Process, Setup, assert_has,
    gateway::{BINARY, Reply, TOKEN},
    queue::{RUNS_JOBS, Site},
    run, run_failing, wait_until,
};

#[test]
fn an_agent_runs_nothing_without_run_jobs() {
    let mut site = Site::without_agents(Setup::new(), 2);
    site.start_agent("n1", &[]);
    site.start_agent("n2", RUNS_JOBS);
    site.await_nodes(1);
    wait_until("both reports", || {
        site.gateway.hostlist("state=idle") == "n[1-2]"
    });

    let unwanted = site.submit(&["-wn1"], "true");
    let anywhere = site.submit(&[], "echo $WIKIGATE_JOB_NODE");

    site.await_state(&anywhere, "completed");
    assert_eq!(site.output_of(&anywhere), "n2\n");
    assert_eq!(site.job(&unwanted)["state"], "hold");
}

#[test]
fn nothing_runs_as_root_without_allow_root() {
    let mut site = Site::without_agents(Setup::new(), 1);
    site.start_agent("n1", &["--run-jobs"]);
    let restriction = if geteuid().is_root() {
        "--allow-root"
    } else {
        "its agent is not root"
    };

    wait_until("the refusal", || {
        let output = site
            .command(&["submit", "--user=root", "--wrap", "touch ran"])
            .output()
            .unwrap();
        String::from_utf8_lossy(&output.stderr).contains(restriction)
    });
    assert!(!site.path("ran").exists());
}

#[test]
fn a_users_token_acts_only_on_that_users_jobs_and_nobody_is_shown_a_script() {
    let site = Site::start(Setup::new(), 1);
    let mut submit = site.command(&[
        "submit",
        "--parsable",
        "--hold",
        "--wrap",
        "echo secret-script",
    ]);
    let id = run(submit.env("PASSWORD", "secret-variable"))
        .trim()
        .to_owned();
    let token = site.gateway.create_token("stranger", "user");
    let post = |token: &str, path: &str, body: serde_json::Value| {
        Reply::to(
            site.gateway
                .request(Method::POST, path)
                .bearer_auth(token)
                .json(&body),
        )
    };

    for action in [
        "cancel",
        "hold",
        "release",
        "requeue",
        "checkpoint",
        "steps",
    ] {
        post(&token, &format!("/v1/jobs/{id}/{action}"), json!({}))
            .assert_refused(403, "is not stranger's");
    }
    let as_root = json!({"user": "root", "directory": "/"});
    post(&token, "/v1/jobs", as_root.clone()).assert_refused(403, "only the admin role");
    post(
        &site.gateway.create_token("night", "operate"),
        "/v1/jobs",
        as_root,
    )
    .assert_refused(403, "user or admin");
    post(&token, "/v1/nodes/n1/drain", json!({"reason": "x"})).assert_refused(403, "operate");

    assert_eq!(site.gateway.get_as(&token, "/v1/jobs").status, 200);
    for path in ["/v1/jobs", &format!("/v1/jobs/{id}"), "/v1/history"] {
        let reply = site.gateway.get(path);
        assert!(
            reply.status == 200 && !reply.text.contains("secret-"),
            "{path}"
        );
    }
}

#[test]
fn without_a_token_the_kernel_names_the_user() {
    let site = Site::start(Setup::new(), 1);
    let tokenless = |arguments: &[&str]| {
        let mut command = site.command(arguments);
        command.env_remove("WIKIGATE_TOKEN").env("USER", "forged");
        command
    };
    let own_name = User::from_uid(geteuid()).unwrap().unwrap().name;

    assert_eq!(run(&mut tokenless(&["run", "id", "-un"])).trim(), own_name);
    assert_has(
        run_failing(&mut tokenless(&["run", "--user=daemon", "true"])),
        "only the admin role",
    );

    let id = run(&mut tokenless(&[
        "submit",
        "--parsable",
        "--hold",
        "--wrap",
        "true",
    ]));
    site.cli(&["hold", id.trim()]);
    assert_has(
        run_failing(&mut tokenless(&["release", id.trim()])),
        "held by an administrator",
    );
    run(&mut tokenless(&["cancel", id.trim()]));
}

/// What an agent says to a start: nothing if it ran the step, or else why not.
fn refusal_of(permit: &Permit, node: usize, launch: &Encoded<Launch>, ticket_of: usize) -> String {
    let start = Start {
        launch: launch.clone(),
        ticket: permit.hops[ticket_of].ticket.clone(),
        below: Vec::new(),
        width: permit.width,
        allows_hand_over: false,
    };

    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let connector = Connector::new(&permit.credentials).unwrap();
        let mut agent = Connection::to_agent(&connector, &permit.hops[node].endpoint)
            .await
            .unwrap();
        agent.sender.send(&AgentRequest::Step(start)).await.unwrap();
        loop {
            match agent
                .receiver
                .receive(MAX_STEP_MESSAGE_BYTES)
                .await
                .unwrap()
            {
                Up::Failed { message, .. } => return message,
                Up::Done => return String::new(),
                _ => {}
            }
        }
    })
}

#[test]
fn a_ticket_starts_one_launch_on_one_node_once() {
    let mut site = Site::start(Setup::new(), 2);
    let id = site.submit(&["-N2"], "sleep 600");
    let command = ["sh", "-c", "echo $WIKIGATE_JOB_NODE >>ran"]
        .map(Into::into)
        .to_vec();
    let request = StepRequest {
        context: Context {
            directory: site.path("").into(),
            ..Context::default()
        },
        ranks: Ranks {
            programs: vec![Program {
                command,
                ranks: 2,
                directory: None,
            }],
            ..Ranks::default()
        },
        ..StepRequest::default()
    };
    site.await_state(&id, "running");
    let asking = site
        .gateway
        .request(Method::POST, &format!("/v1/jobs/{id}/steps"))
        .bearer_auth(TOKEN);
    let answer = asking
        .body(Encoded::new(&request).unwrap().bytes().to_vec())
        .send()
        .unwrap();
    let permit: Permit = Encoded::from_bytes(answer.bytes().unwrap())
        .decode()
        .unwrap();
    let altered = Encoded::new(&Launch {
        user: "daemon".into(),
        ..permit.launch.decode().unwrap()
    })
    .unwrap();

    assert_has(
        refusal_of(&permit, 1, &permit.launch, 0),
        "the seal does not match",
    );
    assert_has(refusal_of(&permit, 1, &altered, 1), "for another launch");
    assert_eq!(refusal_of(&permit, 1, &permit.launch, 1), "");
    assert_has(refusal_of(&permit, 1, &permit.launch, 1), "started before");

    let same_port = permit.hops[1].endpoint.address.to_string();
    site.start_agent_at("n2", &same_port, RUNS_JOBS);
    wait_until("the new agent", || {
        std::net::TcpStream::connect(&same_port).is_ok()
    });
    assert_has(refusal_of(&permit, 1, &permit.launch, 1), "started before");

    site.agents.remove("n2");
    std::fs::remove_dir_all(site.path("n2/jobs")).unwrap();
    site.start_agent_at("n2", &same_port, RUNS_JOBS);
    wait_until("the requeue", || {
        !site.gateway.history("action=return-job").is_empty()
    });
    assert_has(refusal_of(&permit, 1, &permit.launch, 1), "restarted");
    assert_eq!(site.read("ran"), "n2\n");
}

#[test]
#[ignore = "needs root"]
fn one_users_job_cannot_reach_anothers() {
    let (site, binary) = shared_site(Setup::new(), Command::new(BINARY));
    let script = "echo $WIKIGATE_JOB_ACCESS >access; echo $$ >pid; exec sleep 600";
    let other =
        run(as_user("daemon", &binary, &site).args(["submit", "--parsable", "--wrap", script]));
    let pid = site.pid_in("pid");

    let attempts = format!(
        "id -un; id -G; for try in 'kill {pid}' 'cat /proc/{pid}/environ' \"cat $(cat access)\" \
         \"env WIKIGATE_JOB_ACCESS=$(cat access) $W run true\" \"$W cancel {}\" 'cat n1/identity.json'; \
         do $try >/dev/null 2>&1 && echo \"allowed: $try\"; done; true",
        other.trim()
    );
    let printed = run(as_user("nobody", &binary, &site).args(["run", "sh", "-c", &attempts]));

    assert_eq!(
        printed,
        format!("nobody\n{}", run(Command::new("id").args(["-G", "nobody"])))
    );
    assert_eq!(site.job(other.trim())["state"], "running");

    site.gateway.setup.write("roots", "kept");
    let id = run(as_user("nobody", &binary, &site).args([
        "submit",
        "--parsable",
        "-oroots",
        "--wrap",
        "echo",
    ]));
    site.await_state(id.trim(), "completed");
    assert_eq!(site.read("roots"), "kept");
}

#[test]
#[ignore = "needs root"]
fn an_agent_that_is_not_root_runs_its_own_users_jobs_without_a_cgroup() {
    let mut site = Site::without_agents(Setup::new().with_key(), 1);
    let binary = open_to_all(&site);
    let mut command = as_user("nobody", &binary, &site);
    site.agent_arguments(&mut command, "n1", "127.0.0.1:0")
        .arg("--run-jobs");
    site.agents
        .insert("n1".into(), Process::spawn(&mut command));

    wait_until("the refusal", || {
        let output = site
            .command(&["submit", "--user=daemon", "--wrap", "true"])
            .output()
            .unwrap();
        String::from_utf8_lossy(&output.stderr).contains("only nobody's jobs")
    });
    let daemon = format!(
        "(setsid sh -c '{}; echo $$ >pid; tick ticks' &); sleep 600",
        super::TICKER
    );
    let id = site.submit(&["--user=nobody"], &daemon);
    wait_until("the start", || {
        site.gateway
            .ask(&format!("CMD=STARTJOB ARG={id} TASKLIST=n1"))
            .starts_with("SC=0")
    });
    let pid = site.pid_in("pid");

    site.gateway.ask(&format!("CMD=SUSPENDJOB ARG={id}"));
    super::await_paused(&site, "ticks");
    site.gateway.ask(&format!("CMD=RESUMEJOB ARG={id}"));
    super::await_ticking(&site, "ticks");

    site.cli(&["cancel", &id]);
    wait_until("the daemon's end", || !crate::support::queue::is_alive(pid));
    assert_has(site.gateway.setup.log(), "under a subreaper");
}
