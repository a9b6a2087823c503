use std::fs;

use wikigate_host::now;

use super::Site;
use crate::support::{assert_has, wait_until};

#[test]
#[ignore = "needs Slurm"]
fn a_job_is_suspended_resumed_and_cancelled() {
    let site = Site::start();
    let id = site.running(&[], "n1");
    for (command, shown, in_slurm) in [
        ("SUSPENDJOB", "Suspended", "SUSPENDED"),
        ("RESUMEJOB", "Running", "RUNNING"),
    ] {
        site.order(&format!("{command} ARG={id}"));
        assert_has(site.record(&id), &format!("STATE={shown};"));
        assert_eq!(site.slurm.show(&id, "%T"), in_slurm);
        site.refuse(
            &format!("{command} ARG={id}"),
            -700,
            &format!("is {}", shown.to_lowercase()),
        );
    }
    site.order(&format!("CANCELJOB ARG={id} TYPE=WALLCLOCK"));
    assert_has(site.record(&id), "STATE=Removed;");
    wait_until("the job's end", || {
        site.slurm.show(&id, "%T") == "CANCELLED"
    });

    for command in ["CANCELJOB TYPE=ADMIN", "REQUEUEJOB", "SIGNALJOB VALUE=10"] {
        site.refuse(&format!("{command} ARG={id}"), -700, "is removed");
    }
    let actions = site.gateway.history(&format!("job={id}"));
    assert_eq!(
        actions
            .iter()
            .filter(|entry| entry["error"].is_null())
            .count(),
        4
    );
}

#[test]
#[ignore = "needs Slurm"]
fn a_suspended_job_that_is_requeued_is_offered_again_unless_it_was_to_be_held() {
    let site = Site::start();
    let ids = ["n1", "n2", "n3"].map(|node| site.running(&[], node));
    for id in &ids {
        site.await_gated(id);
        site.order(&format!("SUSPENDJOB ARG={id}"));
    }

    let [by_scheduler, by_slurm, held] = &ids;
    site.order(&format!("REQUEUEJOB ARG={by_scheduler}"));
    site.slurm.scontrol(&["requeue", by_slurm]);
    site.slurm.scontrol(&["requeuehold", held]);

    for id in [by_scheduler, by_slurm] {
        site.await_record(id, "STATE=Idle");
        site.run_on(id, "n4");
    }
    site.await_record(held, "STATE=Hold");
    assert_eq!(site.slurm.show(held, "%T %Q"), "PENDING 0");
}

#[test]
#[ignore = "needs Slurm"]
fn a_signal_and_a_message_reach_the_job_and_its_exit_code_comes_back() {
    let site = Site::start();
    let script = "--wrap=trap 'exit 3' USR1; echo waiting; while :; do sleep 0.1; done";
    let id = site.running(&["--output=out", script], "n1");
    let output = || fs::read_to_string(site.slurm.path("work/out")).unwrap_or_default();
    wait_until("the job to begin", || output().contains("waiting"));

    site.order(&format!(
        "NOTIFYJOB ARG={id} MSG=--help $(reboot) in 5 minutes"
    ));
    wait_until("the message", || {
        output().contains("--help $(reboot) in 5 minutes")
    });
    site.order(&format!("SIGNALJOB ARG={id} ACTION=signal VALUE=SIGUSR1"));
    site.await_record(&id, "STATE=Completed");

    site.gateway
        .ask_as("moab", "CMD=INITIALIZE ARG=USEHOSTEXP=F");
    assert_has(
        site.gateway
            .ask_as("moab", &format!("CMD=GETJOBS ARG=0:{id}")),
        "EXITCODE=3;",
    );
    site.refuse(&format!("REQUEUEJOB ARG={id}"), -700, "is completed");
}

#[test]
#[ignore = "needs Slurm"]
fn a_pending_job_is_modified_and_goes_on_waiting() {
    let site = Site::start();
    let id = site.submit(&["--ntasks=2"]);
    let other = site.submit(&[]);
    let modify = |changes: &str| site.order(&format!("MODIFYJOB ARG={id} {changes}"));
    modify("TIMELIMIT=7 PARTITION=short JOBNAME='a b' COMMENT='x Priority=9' RFEATURES=ib NODES=2");
    assert_has(site.record(&id), "WCLIMIT=420;TASKS=2;NODES=2;");
    assert_eq!(
        site.slurm.show(&id, "%l|%P|%j|%k|%f"),
        "7:00|short|a b|x Priority=9|ib"
    );

    modify("HOSTLIST=n1:n2");
    assert_eq!(site.slurm.show(&id, "%n"), "n[1-2]");
    for change in [
        format!("DEPEND=afterok:{other}"),
        format!("MINSTARTTIME={}", now().0 + 3600),
    ] {
        modify(&change);
        assert_has(site.record(&id), "STATE=Hold;");
        modify("DEPEND= MINSTARTTIME=0");
        assert_has(site.record(&id), "STATE=Idle;");
    }
    site.order(&format!("MODIFYJOB ARG={other} GRES=fpga:2"));
    assert_has(site.record(&other), "HOSTLIST=n4;");

    site.refuse(
        &format!("MODIFYJOB ARG={id} TIMELIMIT=9 VARIABLELIST=A=1"),
        -810,
        "VARIABLELIST",
    );
    site.refuse(
        &format!("MODIFYJOB ARG={id} PARTITION=nowhere"),
        -700,
        "did not change Partition",
    );
    // Without an accounting database, Slurm says that it changed the account, and does not.
    site.refuse(
        &format!("MODIFYJOB ARG={id} BANK=physics"),
        -700,
        "did not change Account",
    );

    site.let_slurm_schedule();
    assert_eq!(site.slurm.show(&id, "%T %l"), "PENDING 7:00");
    site.order(&format!("STARTJOB ARG={id} TASKLIST=n1:n2"));
    site.refuse(
        &format!("MODIFYJOB ARG={id} HOSTLIST=n1"),
        -700,
        "is running",
    );
}

#[test]
#[ignore = "needs Slurm"]
fn both_forms_of_jobwillrun_say_when_and_where() {
    let site = Site::start();
    let id = site.submit(&["--ntasks=2", "--time=5"]);
    let reply = site
        .gateway
        .ask(&format!("CMD=JOBWILLRUN ARG={id} NODES=n3"));
    assert!(
        reply.starts_with(&format!("SC=0 ARG=STARTINFO={id} TASKS=2 STARTTIME="))
            && reply.ends_with(" NODES=n3"),
        "{reply}"
    );

    let later = now().0 + 3600;
    let reply = site
        .gateway
        .ask(&format!("CMD=JOBWILLRUN ARG=JOBID={id}@{later},n2"));
    let time = reply
        .strip_prefix(&format!("SC=0 ARG=STARTINFO={id}:2@"))
        .and_then(|rest| rest.strip_suffix(",n2"));
    assert!(
        time.is_some_and(|time| time.parse::<i64>().unwrap() >= later),
        "{reply}"
    );

    let choosy = site.submit(&["--constraint=big"]);
    assert_eq!(
        site.gateway
            .ask(&format!("CMD=JOBWILLRUN ARG={choosy} NODES=n1")),
        "SC=0 ARG=Jobs not runable on selected nodes"
    );
    site.refuse(
        &format!("JOBWILLRUN ARG={choosy} NODES=n9"),
        -700,
        "does not exist",
    );
}
