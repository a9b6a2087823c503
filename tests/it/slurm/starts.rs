use std::thread;

use super::Site;
use crate::support::{Setup, assert_has, run, slurm::Slurm, wait_for};

#[test]
#[ignore = "needs Slurm"]
fn a_job_runs_where_the_scheduler_says_and_the_very_next_replies_show_it() {
    let site = Site::start();
    let id = site.submit(&["--ntasks=6", "--time=5", "--mem-per-cpu=50"]);
    assert_has(site.record(&id), "STATE=Idle;");
    assert_has(site.record(&id), "WCLIMIT=300;TASKS=6;DPROCS=1;");

    site.order(&format!("STARTJOB ARG={id} TASKLIST=n2:n2:n2:n4:n4:n4"));
    let job = site.record(&id);
    assert_has(&job, "STATE=Running;");
    assert_has(&job, "TASKLIST=n2:n2:n2:n4:n4:n4;");
    assert_has(
        site.gateway.ask("CMD=GETNODES ARG=0:n4"),
        "APROC=1;AMEMORY=850;",
    );

    site.slurm.await_shown(&id, "%T %N %C", "RUNNING n[2,4] 6");
    let entry = &site.gateway.history(&format!("job={id}"))[0];
    assert_eq!(
        [&entry["actor"], &entry["action"], &entry["nodes"]],
        ["maui@127.0.0.1", "start-job", "n[2,4]"]
    );
    assert_has(site.gateway.cli(&["jobs", "-w", "n4"]), "running");
}

#[test]
#[ignore = "needs Slurm"]
fn starts_in_quick_succession_fill_the_nodes_and_no_more() {
    let site = Site::start();
    let ids: Vec<_> = (0..17).map(|_| site.slurm.submit(&[])).collect();
    site.await_record(&ids[16], "STATE=Idle");

    for (index, id) in ids[..16].iter().enumerate() {
        site.order(&format!("STARTJOB ARG={id} TASKLIST=n{}", 1 + index % 4));
    }
    site.refuse(
        &format!("STARTJOB ARG={} TASKLIST=n4", ids[16]),
        -700,
        "n4 has room for 0",
    );

    for (index, id) in ids[..16].iter().enumerate() {
        site.slurm
            .await_shown(id, "%T %N", &format!("RUNNING n{}", 1 + index % 4));
    }
    assert_eq!(site.gateway.history("action=undo-start").len(), 0);
}

#[test]
#[ignore = "needs Slurm"]
fn moab_gets_folded_task_lists_and_an_empty_list_lets_slurm_choose() {
    let site = Site::start();
    site.gateway
        .ask_as("moab", "CMD=INITIALIZE ARG=USEHOSTEXP=T EPORT=0");

    let id = site.running(&["--ntasks=4"], "n[1-2]*2");
    assert_has(
        site.gateway
            .ask_as("moab", &format!("CMD=GETJOBS ARG=0:{id}")),
        "TASKLIST=n[1-2]*2;",
    );
    let id = site.running(&["--constraint=big"], "");
    assert_has(site.record(&id), "TASKLIST=n3;");
}

#[test]
#[ignore = "needs Slurm"]
fn a_repeated_start_neither_moves_nor_shrinks_the_job() {
    let site = Site::start();
    let id = site.submit(&["--ntasks=2"]);
    let start = format!("CMD=STARTJOB ARG={id} TASKLIST=n1:n2");

    let mut replies = thread::scope(|scope| {
        let askers = [(); 3].map(|()| scope.spawn(|| site.gateway.ask(&start)));
        askers.map(|asker| asker.join().unwrap())
    });
    replies.sort();
    assert_eq!(
        replies.map(|reply| reply[..5].to_owned()),
        ["SC=-7", "SC=-7", "SC=0 "]
    );

    site.await_gated(&id);
    site.refuse(
        &format!("STARTJOB ARG={id} TASKLIST=n1:n1"),
        -700,
        "is running, not pending",
    );
    assert_eq!(site.slurm.show(&id, "%T %N"), "RUNNING n[1-2]");
}

#[test]
#[ignore = "needs Slurm"]
fn one_task_of_an_array_starts_and_is_cancelled_alone() {
    let site = Site::start();
    let array = site.slurm.submit(&["--array=1-4%2"]);
    let task = |number| format!("{array}_{number}");
    site.await_record(&task(1), "STATE=Idle");
    assert_has(site.record(&task(3)), "STATE=Hold");
    site.refuse(
        &format!("CANCELJOB ARG={array} TYPE=ADMIN"),
        -700,
        "no such job",
    );

    site.run_on(&task(2), "n3");
    site.order(&format!("CANCELJOB ARG={} TYPE=ADMIN", task(1)));
    // Slurm keeps no record of a task that never ran, so the next poll drops it.
    let record = site.record(&task(1));
    assert!(
        record.contains("STATE=Removed") || record == "SC=0 ARG=0#",
        "{record}"
    );

    site.let_slurm_schedule();
    assert_eq!(
        [2, 3, 4].map(|number| site.slurm.show(&task(number), "%T %N")),
        ["RUNNING n3", "PENDING", "PENDING"]
    );
    site.run_on(&task(3), "n4");
}

#[test]
#[ignore = "needs Slurm"]
fn a_start_that_cannot_succeed_is_refused_and_touches_nothing() {
    let site = Site::start();
    site.running(&["--ntasks=4"], "n1*4");
    site.gateway.drain("n3", "fan").json();

    for (options, tasks, cause) in [
        (&["--ntasks=1"][..], "n1", "n1 has room for 0"),
        (&["--ntasks=1"], "n3", "n3 is in the state drained"),
        (&["--ntasks=1"], "n9", "no node n9"),
        (&["--ntasks=3"], "n2*2:n4*2", "has 4 tasks"),
        (&["--nodes=1", "--ntasks=2"], "n2:n4", "asks for 1 to 1"),
        (&["--constraint=ib"], "n4", "lacks the features"),
        (&["--gres=fpga:1"], "n2", "fpga:1"),
        (&["--exclude=n2"], "n2", "excludes n2"),
        (&["--nodelist=n4"], "n2", "lacks n4"),
        (&["--partition=short"], "n4", "not in the partition"),
    ] {
        let id = site.submit(options);
        let before = site.slurm.show(&id, "%T %W %n %D");
        site.refuse(&format!("STARTJOB ARG={id} TASKLIST={tasks}"), -700, cause);
        assert_eq!(site.slurm.show(&id, "%T %W %n %D"), before);
    }
    site.refuse("STARTJOB ARG=999 TASKLIST=n2", -700, "no such job");
}

#[test]
#[ignore = "needs Slurm"]
fn a_start_that_slurm_turns_down_is_undone_and_its_owner_can_see_why() {
    let slurm = Slurm::start_with("JobSubmitPlugins=lua\nLicenses=solver:1,wikigate:1");
    let site = Site::on(slurm, Setup::new());
    // The gateway does not know which licences a reservation takes, so this one looks free.
    let reservation = "create reservation ReservationName=soon StartTime=now+10minutes Duration=60 Users=root Licenses=solver Flags=ANY_NODES";
    site.slurm
        .scontrol(&reservation.split(' ').collect::<Vec<_>>());
    let id = site.submit(&["--ntasks=2", "--time=60", "--licenses=solver"]);

    site.order(&format!("STARTJOB ARG={id} TASKLIST=n1:n1"));
    let entry = wait_for("the undoing", || {
        site.gateway.history("action=undo-start").pop()
    });
    assert_has(entry["error"].as_str().unwrap(), "Slurm did not start");
    site.await_record(&id, "STATE=Idle;");
    assert_has(site.reason(&id), "its last start failed");
    assert_has(
        site.gateway.get("/metrics").text,
        "wikigate_job_starts_undone_total{cause=",
    );

    site.slurm.scontrol(&["delete", "ReservationName=soon"]);
    site.let_slurm_schedule();
    assert_eq!(
        site.at_gate(&id).replace(":1", ""),
        "PENDING solver,wikigate"
    );
    assert_has(
        site.slurm.scontrol(&["show", "job", &id]),
        "[wikigate] the last start failed: Slurm did not start",
    );
    site.run_on(&id, "n2:n4");
    assert_eq!(site.slurm.show(&id, "%N"), "n[2,4]");
}

#[test]
#[ignore = "needs Slurm"]
fn a_requeued_job_waits_for_the_scheduler_with_its_own_request() {
    let site = Site::start();
    let id = site.running(&["--ntasks=2"], "n1:n2");
    site.order(&format!("REQUEUEJOB ARG={id}"));
    assert!(!site.record(&id).contains("STATE=Running"));
    assert!(!site.await_record(&id, "STATE=Idle").contains("HOSTLIST"));
    site.order(&format!("STARTJOB ARG={id} TASKLIST=n3:n3"));

    // Slurm requeues it by itself when its node goes down.
    site.order(&format!("SUSPENDJOB ARG={id}"));
    site.order(&format!("RESUMEJOB ARG={id}"));
    site.gateway.cli(&["down", "n3", "-r", "smoke"]);
    site.slurm.await_shown(&id, "%T", "PENDING");
    site.await_record(&id, "STATE=Idle");

    site.let_slurm_schedule();
    assert_eq!(site.at_gate(&id), "PENDING wikigate");
    site.run_on(&id, "n2:n4");
    assert_eq!(site.slurm.show(&id, "%N"), "n[2,4]");
}

#[test]
#[ignore = "needs Slurm"]
fn maui_is_asked_for_whole_nodes_for_an_exclusive_job_even_while_none_is_free() {
    let site = Site::start();
    let other = site.running(&["--ntasks=3"], "n1:n2:n3");
    let id = site.submit(&["--exclusive", "--ntasks=6"]);
    assert_has(site.record(&id), "STATE=Idle;");
    assert_has(site.record(&id), "TASKS=2;NODES=2;DPROCS=4;");
    site.refuse(
        &format!("STARTJOB ARG={id} TASKLIST=n3:n4"),
        -700,
        "n3 has other jobs",
    );

    site.order(&format!("CANCELJOB ARG={other} TYPE=ADMIN"));
    site.slurm.await_shown(&other, "%T", "CANCELLED");
    site.run_on(&id, "n3:n4");
    assert_eq!(site.slurm.show(&id, "%T %N %C"), "RUNNING n[3-4] 8");
}

#[test]
#[ignore = "needs Slurm"]
fn where_slurm_hands_out_whole_nodes_a_small_job_is_offered_as_one() {
    let site = Site::on(
        Slurm::start_with("JobSubmitPlugins=lua\nSelectType=select/linear"),
        Setup::new(),
    );
    let id = site.submit(&[]);
    assert_has(site.record(&id), "TASKS=1;NODES=1;DPROCS=4;");

    site.order(&format!("STARTJOB ARG={id} TASKLIST=n2"));
    assert_has(site.gateway.ask("CMD=GETNODES ARG=0:n2"), "APROC=0;");
    site.slurm.await_shown(&id, "%T %C", "RUNNING 4");
}

#[test]
#[ignore = "needs Slurm"]
fn a_job_takes_no_more_of_a_node_than_the_scheduler_gave_it() {
    let site = Site::start();
    let uneven = site.submit(&["--ntasks=5"]);
    let beside = site.submit(&["--ntasks=3"]);
    let one_a_node = site.submit(&["--nodes=2", "--ntasks=5"]);

    site.order(&format!("STARTJOB ARG={uneven} TASKLIST=n1:n2*4"));
    site.order(&format!("STARTJOB ARG={beside} TASKLIST=n1*3"));
    site.run_on(&one_a_node, "n3:n4");
    site.await_gated(&uneven);
    site.slurm.await_shown(&beside, "%T %N", "RUNNING n1");

    let mut sinfo = site.slurm.command("sinfo", &["-hN", "-pbatch", "-o%C"]);
    assert_eq!(run(&mut sinfo), "4/0/0/4\n4/0/0/4\n3/1/0/4\n2/2/0/4\n");
    assert!(
        !site
            .slurm
            .scontrol(&["show", "reservations"])
            .contains("fence")
    );
    assert_eq!(site.gateway.history("action=undo-start").len(), 0);
}

#[test]
#[ignore = "needs Slurm"]
fn a_suspend_that_requeues_frees_a_jobs_memory_for_the_very_next_start() {
    let site = Site::with(Setup::new().set("suspend_requeues", true));
    let slow_to_die = "--wrap=trap '' TERM; sleep 300";
    let victim = site.running(&["--ntasks=4", "--mem=1000", slow_to_die], "n1*4");
    let lasting = site.running(&["--no-requeue"], "n2");
    let urgent = site.submit(&["--mem=1000"]);

    site.order(&format!("SUSPENDJOB ARG={victim}"));
    site.run_on(&urgent, "n1");
    site.await_record(&victim, "STATE=Idle");

    site.order(&format!("SUSPENDJOB ARG={lasting}"));
    assert_eq!(site.slurm.show(&lasting, "%T"), "SUSPENDED");
}
