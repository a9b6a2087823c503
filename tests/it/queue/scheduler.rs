//! Every Wiki command, on the queue's jobs.

use super::{TICKER, await_paused, await_ticking};
use crate::support::{
    Setup, assert_has,
    queue::{Site, is_alive, sorted_lines},
    wait_until,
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
