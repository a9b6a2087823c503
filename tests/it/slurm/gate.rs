//! Slurm starts nothing by itself, and the scheduler is offered only what can start.

use std::{ffi::OsStr, os::unix::ffi::OsStrExt};

use super::Site;
use crate::support::{Setup, assert_has, run, run_failing, slurm::Slurm, wait_until};

#[test]
#[ignore = "needs Slurm"]
fn an_owner_cannot_get_past_the_scheduler() {
    let site = Site::start();
    let id = site.submit(&["--licenses=wikigate:0,wikigate:0"]);
    let both = site.submit(&["--partition=own,batch"]);
    let job = format!("JobId={id}");
    for arguments in [
        &["release", &id][..],
        &["update", &job, "Priority=100"],
        &["update", &job, "Nice=5"],
        &["update", &job, "Partition=own"],
        &["update", &job, "TimeLimit=1"],
        &["update", &job, "Licenses="],
        &["update", &job, "Licenses=wikigate:0"],
        &["update", &job, "NumTasks=1", "TresPerTask=cpu=1"],
        &["top", &id],
        &["uhold", &id],
        &["release", &id],
        &["release", &both],
    ] {
        site.slurm.as_owner("scontrol", arguments).output().unwrap();
        assert_eq!(
            [&id, &both].map(|id| site.at_gate(id)),
            ["PENDING wikigate"; 2],
            "after {arguments:?}"
        );
    }
    let outsider = format!(
        "JobId={}",
        site.submit(&["--partition=own", "--begin=now+1hour"])
    );
    assert_has(
        run_failing(
            &mut site
                .slurm
                .as_owner("scontrol", &["update", &outsider, "Partition=batch"]),
        ),
        "denied",
    );
    assert_has(
        run_failing(
            &mut site
                .slurm
                .as_owner("sbatch", &["-n1", ":", "-n1", "--wrap=true"]),
        ),
        "heterogeneous",
    );

    site.run_on(&id, "n1");
    run(&mut site.slurm.as_owner("scontrol", &["requeue", &id]));
    site.await_record(&id, "STATE=Idle");

    site.let_slurm_schedule();
    assert_eq!(
        [&id, &both].map(|id| site.slurm.show(id, "%T")),
        ["PENDING"; 2]
    );
}

#[test]
#[ignore = "needs Slurm"]
fn a_job_that_slurm_would_not_start_is_on_hold() {
    let site = Site::start();
    let first = site.submit(&[]);
    for (options, why) in [
        (&["--hold"][..], "held by its owner"),
        (
            &[&format!("--dependency=afterok:{first}")],
            "waits for another job",
        ),
        (&["--begin=now+1hour"], "begin time"),
        (
            &["--partition=short", "--time=11"],
            "more time than its partition allows",
        ),
    ] {
        let id = site.submit(options);
        assert_has(site.record(&id), "STATE=Hold;");
        site.refuse(&format!("STARTJOB ARG={id} TASKLIST=n1"), -700, why);
    }
    for (mut hold, mut release) in [
        (
            site.slurm.as_owner("scontrol", &["hold", &first]),
            site.slurm.as_owner("scontrol", &["release", &first]),
        ),
        (
            site.slurm.command("scontrol", &["hold", &first]),
            site.slurm.command("scontrol", &["release", &first]),
        ),
    ] {
        run(&mut hold);
        site.refuse(
            &format!("STARTJOB ARG={first} TASKLIST=n1"),
            -700,
            "held by",
        );
        run(&mut release);
        site.await_record(&first, "STATE=Idle");
    }
}

#[test]
#[ignore = "needs Slurm"]
fn a_job_that_has_lost_the_gate_gets_it_back_and_its_owner_cannot_change_it_meanwhile() {
    let mut site = Site::start();
    let id = site.submit(&["--begin=now+1hour"]);
    let job = format!("JobId={id}");
    site.gateway.process.kill();

    site.slurm.scontrol(&["update", &job, "Licenses="]);
    let mut hurry = site
        .slurm
        .as_owner("scontrol", &["update", &job, "StartTime=now"]);
    assert_has(run_failing(&mut hurry), "denied");

    site.gateway.restart();
    site.await_gated(&id);
    run(&mut hurry);
    site.await_record(&id, "STATE=Idle");
}

#[test]
#[ignore = "needs Slurm"]
fn a_missing_reservation_is_made_again_and_a_job_that_slurm_started_meanwhile_is_counted() {
    let mut site = Site::start();
    let ours = site.running(&["--wrap=true"], "n1");
    site.await_record(&ours, "STATE=Completed");
    assert_eq!(
        site.gateway
            .get("/v1/reservations")
            .text
            .matches("wikigate")
            .count(),
        0
    );
    assert_eq!(
        site.gateway
            .get("/v1/licenses")
            .text
            .matches("wikigate")
            .count(),
        0
    );
    site.gateway.process.kill();

    site.slurm.scontrol(&["delete", "ReservationName=wikigate"]);
    let escaped = site.slurm.submit(&[]);
    site.slurm.await_shown(&escaped, "%T", "RUNNING");

    site.gateway.restart();
    site.await_record(&escaped, "STATE=Running");
    assert_has(
        site.slurm.scontrol(&["show", "reservations"]),
        "ReservationName=wikigate ",
    );
    assert_has(
        site.gateway.get("/metrics").text,
        "wikigate_job_starts_unscheduled_total 1\n",
    );

    // The gateway also renews a reservation that would soon end.
    site.slurm
        .scontrol(&["update", "ReservationName=wikigate", "Duration=60"]);
    wait_until("the renewal", || {
        site.slurm
            .scontrol(&["show", "reservations"])
            .contains("Duration=365-")
    });
}

#[test]
#[ignore = "needs Slurm"]
fn a_request_can_be_tested_without_the_gate_and_gets_no_job_past_it() {
    let site = Site::start();
    let test = ["--test-only", "--licenses=wikigate:0", "--wrap=true"];
    let answer = site.slurm.as_owner("sbatch", &test).output().unwrap();
    assert_has(String::from_utf8_lossy(&answer.stderr), "to start at");

    let id = site.submit(&["--licenses=wikigate:0"]);
    site.await_gated(&id);
    assert_eq!(site.reason(&id), "held by its owner");
}

#[test]
#[ignore = "needs Slurm"]
fn a_waiting_job_of_a_higher_tier_does_not_keep_its_required_nodes_from_a_start() {
    let slurm = Slurm::start_with("JobSubmitPlugins=lua\nSchedulerType=sched/builtin");
    slurm.scontrol(&["update", "PartitionName=short", "PriorityTier=9"]);
    let site = Site::on(slurm, Setup::new());
    let blocker = site.submit(&["--partition=short", "--nodelist=n1"]);

    site.running(&[], "n1");
    wait_until("its node back", || {
        site.at_gate(&blocker) == "PENDING wikigate n1"
    });
    site.run_on(&blocker, "n1");
    assert_eq!(site.gateway.history("action=undo-start").len(), 0);
}

#[test]
#[ignore = "needs Slurm"]
fn a_job_whose_failed_dependency_is_removed_waits_for_the_scheduler_again() {
    let site = Site::start();
    let first = site.submit(&["--wrap=exit 1"]);
    let second = site.submit(&[&format!("--dependency=afterok:{first}")]);
    let third = site.submit(&[&format!("--dependency=afternotok:{first}")]);

    site.run_on(&first, "n1");
    site.await_record(&third, "STATE=Idle");
    site.await_reason(&second, "can never be met");

    let change = ["update", &format!("JobId={second}"), "Dependency="];
    run(&mut site.slurm.as_owner("scontrol", &change));
    site.await_record(&second, "STATE=Idle");
    site.run_on(&second, "n1");
}

#[test]
#[ignore = "needs Slurm"]
fn a_users_text_forges_no_field_and_no_record() {
    let site = Site::start();
    let text: &[u8] = b"a\"#;:\\\n9:STATE=Idle;#77:STATE=Idle;|RUNNING|\xff\xfe\\";
    let options =
        [&b"--job-name="[..], b"--comment=", b"--account="].map(|option| [option, text].concat());
    let arguments = options
        .iter()
        .map(|option| OsStr::from_bytes(option))
        .chain(["--parsable", "--wrap=sleep 300"].map(OsStr::new));
    let id = run(&mut site
        .slurm
        .as_owner("sbatch", &arguments.collect::<Vec<_>>()))
    .trim()
    .to_owned();
    site.await_record(&id, "STATE=Idle");

    site.run_on(&id, "n1");
    site.gateway
        .ask_as("moab", "CMD=INITIALIZE ARG=USEHOSTEXP=F");
    for scheduler in ["maui", "moab"] {
        let reply = site.gateway.ask_as(scheduler, "CMD=GETJOBS ARG=0:ALL");
        assert!(
            reply.starts_with(&format!("SC=0 ARG=1#{id}:STATE=Running;")),
            "{reply}"
        );
        assert!(
            reply.matches('#').count() == 1
                && !reply.contains(['\\', '\n'])
                && !reply.contains(";STATE"),
            "{reply}"
        );
    }
    let job = &site.gateway.get("/v1/jobs").json()["jobs"][0];
    assert_eq!(
        [&job["name"], &job["comment"]],
        [&*String::from_utf8_lossy(text); 2]
    );
}

#[test]
#[ignore = "needs Slurm"]
fn the_jobs_of_a_hidden_partition_are_not_listed() {
    let site = Site::with(Setup::new().set("hide_partition_jobs", "short"));
    site.slurm.submit(&["--partition=short"]);
    let shown = site.submit(&[]);
    assert_has(
        site.gateway.ask("CMD=GETJOBS ARG=0:ALL"),
        &format!("SC=0 ARG=1#{shown}:"),
    );
}

#[test]
#[ignore = "needs Slurm"]
fn an_owner_can_requeue_a_failed_job_and_a_requeue_with_a_hold_stays_held() {
    let site = Site::start();
    let id = site.running(
        &["--wrap=sleep 1; [ $SLURM_RESTART_COUNT ] && sleep 300"],
        "n1",
    );
    site.await_record(&id, "STATE=Completed");

    run(&mut site.slurm.as_owner("scontrol", &["requeue", &id]));
    site.let_slurm_schedule();
    site.await_record(&id, "STATE=Idle");

    site.run_on(&id, "n2");

    run(&mut site.slurm.as_owner("scontrol", &["requeuehold", &id]));
    wait_until("its request back", || {
        site.gateway.history("action=restore-job").len() == 2
    });
    site.refuse(
        &format!("STARTJOB ARG={id} TASKLIST=n1"),
        -700,
        "held by its owner",
    );

    run(&mut site.slurm.as_owner("scontrol", &["release", &id]));
    site.await_record(&id, "STATE=Idle");
}

#[test]
#[ignore = "needs Slurm"]
fn an_administrators_hold_outlasts_a_requeue() {
    let site = Site::start();
    let id = site.running(&["--wrap=trap 'exit 1' TERM; sleep 300 & wait"], "n1");
    site.await_gated(&id);
    site.slurm.scontrol(&["hold", &id]);

    site.order(&format!("REQUEUEJOB ARG={id}"));
    site.await_reason(&id, "held by an administrator");
    site.slurm
        .await_shown(&id, "%T %r %n", "PENDING JobHeldAdmin");
}

#[test]
#[ignore = "needs Slurm"]
fn a_job_may_spread_further_once_its_owner_gives_it_more_tasks() {
    let site = Site::start();
    let id = site.submit(&["--ntasks=1"]);

    let change = ["update", &format!("JobId={id}"), "NumTasks=6", "NumCPUs=6"];
    run(&mut site.slurm.as_owner("scontrol", &change));
    site.await_record(&id, "TASKS=6;DPROCS=1;");

    site.run_on(&id, "n[1-3]*2");
}
