//! Finding and controlling jobs through the API and the commands, on a real Slurm.

use reqwest::Method;
use serde_json::{Value, json};

use crate::{
    CLUSTER,
    support::{Gateway, Setup, assert_has, gateway::Reply, run_failing, slurm::Slurm, wait_until},
};

fn ids(gateway: &Gateway, query: &str) -> Vec<String> {
    let page = gateway.get(&format!("/v1/jobs?{query}")).json();
    let jobs = page["jobs"].as_array().unwrap().iter();
    jobs.map(|job| job["id"].as_str().unwrap().to_owned())
        .collect()
}

fn job(gateway: &Gateway, id: &str) -> Value {
    gateway.get(&format!("/v1/jobs/{id}")).json()
}

#[test]
fn a_bad_request_about_jobs_names_its_fault() {
    let gateway = Setup::new().start_with(CLUSTER);

    for (path, status, cause) in [
        ("/v1/jobs?sort=colour", 400, "the choices are id, name"),
        ("/v1/jobs?search=+", 400, "from 1 to 16 words"),
        ("/v1/jobs?state=pending", 400, "`idle`"),
        ("/v1/jobs?fields=colour", 400, "waiting_seconds"),
        ("/v1/jobs/seven", 400, "not a job id"),
        ("/v1/jobs/7", 404, "no job 7"),
    ] {
        gateway.get(path).assert_refused(status, cause);
    }

    let page = gateway
        .get("/v1/jobs?nodes=tux[1-2000]&partition=btach")
        .json();
    assert_eq!(page["unknown"], "tux[13-2000]");
    assert_eq!(page["unknown_partitions"], json!(["btach"]));
}

#[test]
fn reading_jobs_needs_a_token_and_changing_them_needs_operate() {
    let gateway = Setup::new().start_with(CLUSTER);
    let reader = gateway.create_token("viewer", "read");

    for path in [
        "/v1/jobs",
        "/v1/jobs/7",
        "/v1/usage",
        "/v1/reservations",
        "/v1/licenses",
    ] {
        Reply::to(gateway.request(Method::GET, path)).assert_refused(401, "needs a token");
    }
    let mut cancel = gateway.command(&["cancel", "7", "8", "9"]);
    assert_has(
        run_failing(cancel.env("WIKIGATE_TOKEN", &reader)),
        "stopped at job 7, and did not try 8,9",
    );

    for command in ["cancel", "hold", "release", "requeue"] {
        let request = gateway.request(Method::POST, &format!("/v1/jobs/7/{command}"));
        Reply::to(request.bearer_auth(&reader)).assert_refused(403, "operate");
    }
}

#[test]
#[ignore = "needs Slurm"]
fn jobs_are_searched_sorted_paged_and_summed() {
    let slurm = Slurm::start();
    let running = slurm.submit(&[
        "--partition=own",
        "--nodelist=n3",
        "--ntasks=2",
        "--job-name=Mesh",
    ]);
    let array = slurm.submit(&["--array=1-250", "--job-name=sweep"]);
    let wide = slurm.submit(&["--ntasks=8", &format!("--dependency=afterok:{running}")]);
    let gateway = slurm.behind(Setup::new()).start();
    wait_until("the job to run", || {
        ids(&gateway, "state=RUNNING").len() == 1
    });

    assert_eq!(ids(&gateway, "").len(), 252);
    assert_eq!(ids(&gateway, "search=mesh+daemon"), [&*running]);
    assert_eq!(ids(&gateway, "name=Mesh"), [&*running]);
    assert_eq!(ids(&gateway, "nodes=@own"), [&*running]);
    assert!(ids(&gateway, "nodes=n[1-2,4-2000000]").is_empty());
    assert_eq!(ids(&gateway, "sort=-cpus&limit=2"), [&*wide, &*running]);

    let page = gateway
        .get(&format!(
            "/v1/jobs?search={array}&offset=9&limit=1&fields=name"
        ))
        .json();
    assert_eq!(page["total"], 250);
    assert_eq!(
        page["jobs"],
        json!([{"id": format!("{array}_10"), "name": "sweep"}])
    );
    gateway
        .get(&format!("/v1/jobs/{array}"))
        .assert_refused(404, "is an array");

    let usage = gateway.get("/v1/usage").json();
    let expected = json!({"name": "daemon", "running": 1, "pending": 251, "cpus": 2, "memory_mb": 200, "gpus": 0});
    assert_eq!(usage["users"], json!([expected]));
    assert_eq!(
        usage["pending"],
        json!([
            {"reason": "Scheduler", "description": "waiting for the scheduler", "jobs": 250},
            {"reason": "Dependency", "description": "it waits for another job", "jobs": 1},
        ])
    );
    assert_eq!(ids(&gateway, "reason=dependency").len(), 1);

    assert_has(
        gateway.get("/metrics").text,
        "wikigate_user_cpus{user=\"daemon\"} 2",
    );
    let open_metrics = Reply::to(gateway.request(Method::GET, "/metrics")).text;
    assert_has(
        &open_metrics,
        "wikigate_pending_jobs{reason=\"Dependency\"} 1",
    );
    assert!(
        !open_metrics.contains("daemon"),
        "users are named without a token"
    );

    assert_has(
        gateway.cli(&["why", &wide]),
        "is blocked: it waits for another job",
    );
    assert_has(gateway.cli(&["why", &running]), "is running on n3");
    let table = gateway.cli(&["jobs", "--sort", "-cpus", "--limit=1"]);
    assert!(table.lines().nth(1).unwrap().starts_with(&wide), "{table}");
}

#[test]
#[ignore = "needs Slurm"]
fn an_operator_holds_releases_requeues_and_cancels() {
    let slurm = Slurm::start();
    let first = slurm.submit(&[]);
    let second = slurm.submit(&[]);
    let gateway = slurm.behind(Setup::new()).start();
    wait_until("the jobs", || ids(&gateway, "").len() == 2);

    let held = gateway
        .send(Method::POST, &format!("/v1/jobs/{first}/hold"), "")
        .json();
    assert_eq!(held["state"], "hold");
    assert_has(gateway.cli(&["why", &first]), "held by an administrator");
    assert_has(gateway.cli(&["release", &first]), "was released");
    assert_eq!(job(&gateway, &first)["state"], "idle");

    let requeue = format!("/v1/jobs/{first}/requeue");
    gateway
        .send(Method::POST, &requeue, "")
        .assert_refused(409, "pending");
    assert_has(
        gateway.ask(&format!("CMD=STARTJOB ARG={first} TASKLIST=n1")),
        "SC=0",
    );
    wait_until("the job to run", || slurm.show(&first, "%T") == "RUNNING");
    gateway.cli(&["requeue", &first]);
    wait_until("the job to wait again", || {
        slurm.show(&first, "%T") == "PENDING"
    });

    let output = run_failing(&mut gateway.command(&["cancel", &first, "99999", &second]));
    assert_has(output, "1 of the 3 jobs could not be cancelled");
    assert_eq!(
        slurm.show(&format!("{first},{second}"), "%T"),
        "CANCELLED\nCANCELLED"
    );
    assert_eq!(
        gateway.history(&format!("job={second}"))[0]["actor"],
        "admin"
    );
}

#[test]
#[ignore = "needs Slurm"]
fn reservations_and_licences_are_listed() {
    let slurm = Slurm::start_with("Licenses=matlab:5");
    slurm.submit(&["--partition=own", "--licenses=matlab:2", "--time=5"]);
    slurm.scontrol(&[
        "create",
        "reservation",
        "ReservationName=course",
        "Nodes=n1",
        "Users=daemon",
        "StartTime=now+2hours",
        "Duration=60",
    ]);
    let gateway = slurm.behind(Setup::new()).start();

    let expected = json!([{"name": "matlab", "total": 5, "used": 2, "free": 3}]);
    wait_until("the licence to be in use", || {
        gateway.get("/v1/licenses").json()["licenses"] == expected
    });

    let reservation = &gateway.get("/v1/reservations").json()["reservations"][0];
    assert_eq!(reservation["name"], "course");
    assert_eq!(reservation["nodes"], "n1");
    assert_eq!(reservation["users"], json!(["daemon"]));
}
