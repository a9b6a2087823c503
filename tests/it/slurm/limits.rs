//! A job that Slurm would not start now is held back, and is offered again when it would.

use super::Site;
use crate::support::{Setup, assert_has, slurm::Slurm, wait_until};

#[test]
#[ignore = "needs Slurm and slurmdbd"]
fn the_scheduler_chooses_which_job_runs_under_an_associations_limit_a_qos_limit_or_a_licence() {
    let slurm = Slurm::with_accounting("Licenses=solver:1,wikigate:1");
    slurm.sacctmgr("add qos small set MaxTRESPU=cpu=3");
    slurm.sacctmgr("add account chemistry");
    slurm.sacctmgr("add user daemon account=chemistry MaxJobs=1");
    slurm.sacctmgr("modify user daemon set qos=normal,small");
    wait_until("the limits", || {
        slurm
            .scontrol(&["show", "assoc_mgr", "flags=assoc"])
            .contains("MaxJobs=1(")
    });
    let site = Site::on(slurm, Setup::new());

    for (options, reason) in [
        (&["--account=chemistry"][..], "AssocMaxJobsLimit"),
        (&["--qos=small", "--ntasks=2"], "QOSMaxCpuPerUserLimit"),
        (&["--licenses=solver"], "Licenses"),
    ] {
        let tasks = if options.len() == 1 { "n1" } else { "n1*2" };
        let second = site.submit(options);
        let first = site.submit(options);
        assert_has(site.record(&second), "STATE=Idle;");

        site.run_on(&first, tasks);
        site.await_reason(&second, reason);
        site.refuse(
            &format!("STARTJOB ARG={second} TASKLIST={tasks}"),
            -700,
            reason,
        );
        site.order(&format!("CANCELJOB ARG={first} TYPE=ADMIN"));
        site.slurm.await_shown(&first, "%T", "CANCELLED");

        assert_has(site.await_record(&second, "STATE=Idle"), "QOS=");
        site.run_on(&second, tasks);
        site.order(&format!("CANCELJOB ARG={second} TYPE=ADMIN"));
    }
    assert_eq!(site.gateway.history("action=undo-start").len(), 0);

    // Slurm waives its limits on nodes for a job that the gateway has pinned.
    site.slurm
        .sacctmgr("modify account physics set GrpTRES=node=1");
    let wide = site.submit(&["--nodes=2"]);
    site.await_reason(&wide, "Limit");
    site.running(&[], "n1");
    let id = site.submit(&[]);
    site.refuse(
        &format!("STARTJOB ARG={id} TASKLIST=n2"),
        -700,
        "would pass a limit",
    );
    site.run_on(&id, "n1");

    // Root has an association here, so the trial is made as a user would be who has none.
    site.slurm.sacctmgr("modify user root set MaxSubmitJobs=0");
    assert_has(
        site.gateway.cli(&["doctor"]),
        "ok    jobs in batch wait for the scheduler",
    );
}

#[test]
#[ignore = "needs Slurm"]
fn a_job_is_kept_off_the_nodes_that_are_reserved_before_it_would_end() {
    let site = Site::start();
    let reservation = "create reservation ReservationName=soon StartTime=now+10minutes Duration=60 Users=root Nodes=n[1-2]";
    site.slurm
        .scontrol(&reservation.split(' ').collect::<Vec<_>>());

    let narrow = site.submit(&["--time=60"]);
    let wide = site.submit(&["--time=60", "--nodes=3"]);
    let brief = site.submit(&["--time=5", "--nodes=3"]);
    site.await_record(&narrow, "HOSTLIST=n3:n4;");
    site.await_reason(&wide, "Reservation");
    site.refuse(
        &format!("STARTJOB ARG={narrow} TASKLIST=n1"),
        -700,
        "n1 is reserved",
    );
    site.run_on(&brief, "n1:n2:n3");

    site.slurm.scontrol(&["delete", "ReservationName=soon"]);
    site.await_record(&wide, "STATE=Idle");
}
