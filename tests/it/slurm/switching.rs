//! Taking a Slurm over, checking it, and giving it back.

use super::Site;
use crate::support::{
    Setup, assert_has, run, run_failing,
    slurm::{RULES, Slurm},
};

const LUA: &str = "JobSubmitPlugins=lua\n";

#[test]
#[ignore = "needs Slurm"]
fn a_queue_is_adopted_and_handed_back_with_every_hold_kept() {
    let mut slurm = Slurm::start_with("");
    let filler = slurm.submit(&["--ntasks=16"]);
    slurm.await_shown(&filler, "%T", "RUNNING");
    let waiting = slurm.submit(&["--ntasks=2"]);
    let owners = slurm.submit(&["--hold", "--comment=mine"]);
    let administrators = slurm.submit(&[]);
    slurm.scontrol(&["hold", &administrators]);

    let setup = slurm.behind(Setup::new());
    assert_has(
        run_failing(&mut setup.command(&["adopt"])),
        "install job_submit.lua first",
    );
    slurm.restart_with(|conf| conf + LUA);
    let newer = slurm.submit(&["--ntasks=2"]);

    assert_has(
        run(&mut setup.command(&["adopt", "--dry-run"])),
        "4 jobs would be adopted",
    );
    assert!(!slurm.show(&waiting, "%W").contains("wikigate"));
    assert_has(
        run(&mut setup.command(&["adopt"])),
        &format!("{owners}: stays held by its owner"),
    );
    assert_has(run(&mut setup.command(&["adopt"])), "0 jobs were adopted");

    let mut site = Site::on(slurm, setup.clone());
    // After its restart, Slurm takes a moment to hear from its nodes.
    for id in [&waiting, &newer] {
        site.await_record(id, "STATE=Idle");
    }
    let reasons = [&waiting, &owners, &administrators, &newer].map(|id| site.reason(id));
    assert_eq!(
        reasons,
        [
            "waiting for the scheduler",
            "held by its owner",
            "held by an administrator",
            "waiting for the scheduler"
        ]
    );

    // This job is requeued while no gateway runs, so it is still pinned to its nodes when it is handed back.
    site.order(&format!("CANCELJOB ARG={filler} TYPE=ADMIN"));
    site.slurm.await_shown(&filler, "%T", "CANCELLED");
    site.run_on(&newer, "n3:n4");
    site.await_gated(&newer);
    site.gateway.process.kill();
    site.slurm.scontrol(&["requeue", &newer]);
    site.slurm.await_shown(&newer, "%T", "PENDING");

    assert_has(
        run_failing(&mut setup.command(&["hand-back"])),
        "still kept for the scheduler",
    );
    site.slurm.restart_with(|conf| conf.replace(LUA, ""));
    assert_has(
        run(&mut setup.command(&["hand-back"])),
        "4 jobs were handed back",
    );

    site.slurm.await_shown(&waiting, "%T %D", "RUNNING 1");
    site.slurm.await_shown(&newer, "%T %D", "RUNNING 1");
    assert_eq!(site.slurm.show(&administrators, "%r"), "JobHeldAdmin");
    assert_eq!(site.slurm.show(&owners, "%r %k"), "JobHeldUser mine");
    run(&mut site.slurm.as_owner("scontrol", &["release", &owners]));
    site.slurm.await_shown(&owners, "%T", "RUNNING");

    let jobs = [&waiting, &owners, &administrators, &newer]
        .map(|id| site.slurm.scontrol(&["show", "job", id]));
    let all = jobs.concat() + &site.slurm.scontrol(&["show", "reservations"]);
    assert!(!all.contains("wikigate"), "{all}");
}

#[test]
#[ignore = "needs Slurm"]
fn a_queue_that_release_0_2_kept_with_holds_is_upgraded_with_every_hold_meaning_what_it_meant() {
    let mut slurm = Slurm::start_with("");
    let keep = |id: &str| {
        let mark = "AdminComment=of the site wikigate: kept for the scheduler";
        slurm.scontrol(&["update", &format!("JobId={id}"), mark]);
        slurm.scontrol(&["uhold", id]);
    };
    let running = slurm.submit(&[]);
    slurm.await_shown(&running, "%T", "RUNNING");
    let [waiting, administrators, array, unmarked] =
        ["--nice=0", "--nice=0", "--array=1-2", "--nice=0"]
            .map(|option| slurm.submit(&["--hold", option]));
    let owners = slurm.submit(&["--hold", "--comment=[held] mine"]);
    for id in [&running, &waiting, &administrators, &array, &owners] {
        keep(id);
    }
    slurm.scontrol(&["hold", &administrators]);
    let in_parts = run(&mut slurm.as_owner(
        "sbatch",
        &[
            "--parsable",
            "--begin=now+1hour",
            "-n1",
            ":",
            "-n1",
            "--wrap=true",
        ],
    ));
    slurm.restart_with(|conf| conf + LUA);

    let site = Site::on(slurm, Setup::new());
    assert_has(site.reason(&waiting), "not kept for the scheduler yet");
    assert_has(
        run_failing(&mut site.gateway.command(&["doctor"])),
        "adopt --upgrade",
    );
    assert_has(
        site.gateway.cli(&["adopt", "--upgrade", "--dry-run"]),
        &format!("{}: the scheduler can never start it", in_parts.trim()),
    );

    site.gateway.cli(&["adopt", "--upgrade"]);
    assert_has(
        site.gateway.cli(&["adopt", "--upgrade"]),
        "0 jobs were adopted",
    );
    for id in [&waiting, &format!("{array}_2")] {
        site.await_record(id, "STATE=Idle");
    }
    site.await_reason(&owners, "held by its owner");
    assert_eq!(
        [&administrators, &unmarked].map(|id| site.reason(id)),
        ["held by an administrator", "held by its owner"]
    );
    assert_eq!(site.slurm.show(&owners, "%k"), "mine");
    let shown = site.slurm.scontrol(&["show", "job", &owners]);
    let mut lines = shown.lines().map(str::trim);
    assert!(
        lines.any(|line| line == "AdminComment=of the site [wikigate] held by its owner"),
        "{shown}"
    );

    site.order(&format!("REQUEUEJOB ARG={running}"));
    site.await_record(&running, "STATE=Idle");
    site.let_slurm_schedule();
    assert_eq!(
        [&waiting, &running].map(|id| site.at_gate(id)),
        ["PENDING wikigate"; 2]
    );

    site.gateway.cli(&["adopt", "--upgrade=0.1"]);
    site.await_record(&unmarked, "STATE=Idle");
    assert_eq!(site.slurm.show(&owners, "%r"), "JobHeldUser");
}

#[test]
#[ignore = "needs Slurm and PostgreSQL"]
fn a_replica_without_slurm_leaves_slurms_nodes_alone_until_they_are_handed_back() {
    let slurm = Slurm::start_with("");
    let setup = Setup::on_postgres().set("takeover_after", 2);
    let mut site = Site::on(slurm, setup.clone());
    let other = setup.with_key().start();
    assert_has(
        run_failing(&mut site.gateway.command(&["hand-back"])),
        "still follows Slurm",
    );

    site.gateway.process.kill();
    assert_eq!(other.drain("n1", "fan").status, 503);
    assert_eq!(other.get("/v1/jobs").status, 503);
    assert_has(other.ask("CMD=GETJOBS ARG=0:ALL"), "SC=-730");

    run(&mut site.gateway.command(&["hand-back"]));
    crate::support::wait_until("the nodes", || other.drain("n1", "fan").status == 200);
}

#[test]
#[ignore = "needs Slurm"]
fn the_doctor_passes_a_sound_site_and_names_a_fault() {
    let site = Site::start();
    assert_has(
        site.gateway.cli(&["doctor"]),
        "ok    jobs in batch wait for the scheduler",
    );

    let mut doctor = site.gateway.command(&["doctor"]);
    let said = run_failing(
        doctor
            .env("WIKIGATE_EXCLUDE_PARTITIONS", "short")
            .env("WIKIGATE_WIKI_KEY", "5"),
    );
    for finding in [
        "jobs in own get past the scheduler",
        "jobs in short wait for a gateway",
        "SC=-422",
        "3 of the checks",
    ] {
        assert_has(&said, finding);
    }
    assert_eq!(run(&mut site.slurm.command("squeue", &["--noheader"])), "");
}

#[test]
#[ignore = "needs Slurm"]
fn the_doctor_fails_on_old_rules_and_on_rules_that_it_cannot_check() {
    let mut site = Site::start();
    let mut doctor_with = |script: &str| {
        site.slurm.write("job_submit.lua", script);
        site.slurm.restart_with(|conf| conf);
        run_failing(&mut site.gateway.command(&["doctor"]))
    };

    assert_has(
        doctor_with(&RULES.replace("local VERSION = ", "local VERSION = -1 + ")),
        "out of date: install version",
    );
    let refuses_all = "function slurm_job_submit() return slurm.ERROR end\nfunction slurm_job_modify() return slurm.SUCCESS end";
    assert_has(
        doctor_with(refuses_all),
        "FAIL  job_submit.lua is missing or out of date",
    );
}

#[test]
#[ignore = "needs Slurm"]
fn a_sites_own_script_calls_the_rules_and_keeps_its_own() {
    let mut slurm = Slurm::start();
    slurm.write("wikigate.lua", RULES);
    let script = format!(
        "local wikigate = dofile('{}')\n\
         wikigate.exempt = {{ 'own' }}\n\
         function slurm_job_submit(request, partitions, uid)\n\
             request.time_limit = 7\n\
             return wikigate.job_submit(request, partitions, uid)\n\
         end",
        slurm.path("wikigate.lua").display()
    );
    slurm.write("job_submit.lua", &script);
    slurm.restart_with(|conf| conf);

    let site = Site::on(slurm, Setup::new());
    assert_has(site.slurm.show(&site.submit(&[]), "%l %W"), "7:00 wikigate");
    assert_has(
        site.gateway.cli(&["doctor"]),
        "ok    job_submit.lua is up to date",
    );
}
