//! Every Wiki command, on the queue's jobs.

use rustix::process::Signal;

use super::{TICKER, await_paused, await_ticking};
use crate::support::{
    Setup, assert_has,
    queue::{Site, is_alive, sorted_lines},
    wait_for, wait_until,
};

#[track_caller]
fn succeed(site: &Site, command: &str) -> String {
    let reply = site.gateway.ask_as("slurm", command);
    assert!(reply.starts_with("SC=0"), "{command}: {reply}");
    reply
}

#[test]
fn a_job_waits_for_the_scheduler_and_gets_its_very_layout() {
    let site = Site::start(Setup::new().with_key(), 3);
    let id = site.submit(&["-n4", "-t10"], "$W run -l printenv WIKIGATE_JOB_NODE");

    assert_has(
        succeed(&site, &format!("CMD=GETJOBS ARG=0:{id}")),
        "STATE=Idle",
    );
    assert_has(
        succeed(&site, &format!("CMD=JOBWILLRUN ARG={id} NODES=n[2-3]")),
        "n[2-3]",
    );
    succeed(
        &site,
        &format!("CMD=MODIFYJOB ARG={id} TIMELIMIT=20 JOBNAME=\"renamed\""),
    );
    assert_eq!(site.job(&id)["name"], "renamed");

    let too_many = site
        .gateway
        .ask(&format!("CMD=STARTJOB ARG={id} TASKLIST=n1:n1:n1:n2"));
    assert_has(too_many, "n1 has room for 2");
    succeed(
        &site,
        &format!("CMD=STARTJOB ARG={id} TASKLIST=n1:n2:n3:n3"),
    );

    site.await_state(&id, "completed");
    assert_eq!(
        sorted_lines(&site.output_of(&id)),
        ["0: n1", "1: n2", "2: n3", "3: n3"]
    );
    assert_has(
        succeed(&site, &format!("CMD=GETJOBS ARG=0:{id}")),
        "STATE=Completed",
    );
}

#[test]
fn a_running_job_is_suspended_signalled_notified_requeued_and_cancelled() {
    let site = Site::start(Setup::new().with_key(), 2);
    let rank = format!(
        "{TICKER}; trap \"touch signalled\" USR1; echo $$ >pid-$WIKIGATE_JOB_RESTARTS; tick ticks"
    );
    let id = site.submit(
        &["-N2", "-n4"],
        &format!("trap : USR1; $W run -wn2 -n1 sh -c '{rank}'"),
    );
    let start = format!("CMD=STARTJOB ARG={id} TASKLIST=n1:n1:n2:n2");

    succeed(&site, &start);
    assert_has(succeed(&site, "CMD=GETNODES ARG=0:n2"), "STATE=Busy");
    let first_rank = site.pid_in("pid-0");

    succeed(&site, &format!("CMD=SUSPENDJOB ARG={id}"));
    await_paused(&site, "ticks");
    succeed(&site, &format!("CMD=RESUMEJOB ARG={id}"));
    await_ticking(&site, "ticks");

    succeed(&site, &format!("CMD=SIGNALJOB ARG={id} VALUE=USR1"));
    site.await_file("signalled");
    succeed(&site, &format!("CMD=NOTIFYJOB ARG={id} MSG=time is short"));
    wait_until("the notice", || {
        site.output_of(&id).contains("time is short")
    });

    succeed(&site, &format!("CMD=REQUEUEJOB ARG={id}"));
    site.await_state(&id, "idle");
    assert!(!is_alive(first_rank));
    succeed(&site, &start);
    let second_rank = site.pid_in("pid-1");

    succeed(&site, &format!("CMD=SUSPENDJOB ARG={id}"));
    succeed(&site, &format!("CMD=CANCELJOB ARG={id} TYPE=ADMIN"));
    site.await_state(&id, "removed");
    assert!(!is_alive(second_rank));
    assert_has(site.output_of(&id), "it was requeued");
    assert_has(succeed(&site, "CMD=GETNODES ARG=0:n2"), "STATE=Idle");
}

#[test]
fn maui_is_told_once_that_a_requeued_jobs_node_is_no_longer_full_even_after_a_restart() {
    let mut site = Site::start(Setup::new().with_key(), 2);
    let [requeued, neighbour] = [(); 2].map(|()| site.submit(&[], "sleep 600"));

    // The states in each record of n1.
    let poll = |site: &Site| {
        let nodes = site.gateway.ask("CMD=GETNODES ARG=0:ALL");
        site.gateway.ask("CMD=GETJOBS ARG=0:ALL");

        let (head, records) = nodes.split_once('#').unwrap();
        let count = records.split_terminator('#').count();
        assert_eq!(head, format!("SC=0 ARG={count}"));
        let states = |record: &str| {
            let fields = record.split(';');
            let states = fields.filter_map(|field| field.strip_prefix("STATE="));
            states.collect::<Vec<_>>().join(" ")
        };
        let of_n1 = records.split('#').filter_map(|it| it.strip_prefix("n1:"));
        of_n1.map(states).collect::<Vec<_>>()
    };

    wait_until("an idle node", || poll(&site) == ["Idle"]);
    for id in [&requeued, &neighbour] {
        let reply = site
            .gateway
            .ask(&format!("CMD=STARTJOB ARG={id} TASKLIST=n1"));
        assert_has(reply, "started successfully");
    }
    wait_until("a full node", || poll(&site) == ["Busy"]);

    site.cli(&["requeue", &requeued]);
    site.await_state(&requeued, "idle");
    site.gateway.process.signal(Signal::TERM);
    wait_until("the gateway's end", || site.gateway.process.has_ended());
    site.agents["n1"].signal(Signal::STOP);
    site.gateway.restart();
    site.await_state(&neighbour, "running");
    wait_until("the node's new state", || {
        site.gateway.get("/v1/nodes/n1").json()["state"] == "running"
    });

    // The node is left out until its agent is linked again.
    assert!(poll(&site).is_empty());
    site.agents["n1"].signal(Signal::CONT);
    let first = wait_for("the node", || Some(poll(&site)).filter(|it| !it.is_empty()));
    assert_eq!(first, ["Running Draining", "Running Running"]);
    assert_eq!(poll(&site), ["Running"]);
}
