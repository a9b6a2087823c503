//! A start that is cut off is finished or undone, and never made twice.

use std::{env, fs, os::unix::fs::symlink, thread, time::Duration};

use super::Site;
use crate::{
    faults::{rounds, seeded_pauses},
    support::{Setup, assert_has, slurm::Slurm, wait_for, wait_until, wiki},
};

fn with_tripwire() -> Site {
    let setup = Setup::new();
    let bin = setup.path("bin");
    let path = format!("TRIPWIRE={}", setup.path("tripwire").display());
    fs::create_dir(&bin).unwrap();
    symlink(
        env::current_dir().unwrap().join("tests/tripwire"),
        bin.join("scontrol"),
    )
    .unwrap();
    for name in ["squeue", "sbatch", "scancel"] {
        symlink(format!("/usr/bin/{name}"), bin.join(name)).unwrap();
    }
    Site::with(setup.set("slurm_bin", bin.display()).under(&["env", &path]))
}

#[test]
#[ignore = "needs Slurm"]
fn a_gateway_killed_between_any_two_steps_finishes_or_undoes_the_start() {
    let mut site = with_tripwire();
    for (step, runs) in [
        ("before start", false),
        ("after start", true),
        ("before gate", true),
        ("after gate", true),
    ] {
        let id = site.submit(&["--ntasks=2"]);
        site.gateway.setup.write("tripwire", step);
        let answer = wiki::ask(
            &site.gateway.wiki,
            "maui",
            &format!("CMD=STARTJOB ARG={id} TASKLIST=n1:n2"),
        );
        assert!(
            answer.is_err() || step.ends_with("gate"),
            "{step}: {answer:?}"
        );
        wait_until("the gateway's end", || site.gateway.process.has_ended());
        wait_until("the job", || {
            !runs || site.slurm.show(&id, "%T") == "RUNNING"
        });
        site.gateway.restart();

        // The gateway gates a running job only after it has stored the start's end.
        if !step.ends_with("gate") {
            let entry = wait_for("the recovery", || {
                site.gateway
                    .history(&format!("job={id}&actor=(gateway)"))
                    .pop()
            });
            assert_eq!(
                entry["action"],
                if runs { "finish-start" } else { "undo-start" },
                "{step}"
            );
        }
        site.await_gated(&id);
        if runs {
            assert_eq!(site.slurm.show(&id, "%T %N"), "RUNNING n[1-2]", "{step}");
        } else {
            assert_eq!(site.at_gate(&id), "PENDING wikigate", "{step}");
            site.run_on(&id, "n3:n3");
            site.await_gated(&id);
        }
    }
}

#[test]
#[ignore = "needs Slurm"]
fn a_start_that_timed_out_is_not_taken_for_a_failure() {
    let site = with_tripwire();
    let id = site.submit(&[]);
    site.gateway.setup.write("tripwire", "stall start");
    site.refuse(
        &format!("STARTJOB ARG={id} TASKLIST=n2"),
        -730,
        "no reply in time",
    );
    assert_has(site.await_record(&id, "STATE=Running"), "TASKLIST=n2;");
    site.await_gated(&id);
}

#[test]
#[ignore = "needs Slurm and PostgreSQL"]
fn a_standby_takes_over_from_a_replica_killed_during_starts_and_no_job_starts_twice() {
    let slurm = Slurm::start();
    let setup = slurm.behind(Setup::on_postgres()).set("takeover_after", 2);
    let mut replicas = ["a", "b"].map(|name| setup.clone().set("replica", name).start());
    let mut jobs = Vec::new();
    for pause in seeded_pauses(Duration::from_millis(1500)).take(rounds() / 10 + 2) {
        let active = wait_for("an active replica", || {
            replicas
                .iter()
                .position(|one| one.ask("CMD=GETJOBS ARG=0:0") == "SC=0 ARG=0#")
        });
        let name = format!("the active one is {}", ["a", "b"][active]);
        wait_until("the standby to name it", || {
            replicas[1 - active]
                .ask("CMD=CANCELJOB ARG=1 TYPE=ADMIN")
                .contains(&name)
        });
        let batch = ["n1", "n2", "n3", "n4"].map(|node| {
            (
                slurm.submit(&["--wrap=echo $SLURM_JOB_ID $SLURMD_NODENAME >>ran"]),
                node,
            )
        });
        let start = |address: &str, (id, node): &(String, &str)| {
            wiki::ask(
                address,
                "maui",
                &format!("CMD=STARTJOB ARG={id} TASKLIST={node}"),
            )
        };
        let address = replicas[active].wiki.clone();
        thread::scope(|scope| {
            scope.spawn(|| {
                batch
                    .iter()
                    .try_for_each(|job| start(&address, job).map(drop))
            });
            thread::sleep(pause);
            replicas[active].process.kill();
        });
        // Like a scheduler that heard no answer, this asks for every start again.
        for job in &batch {
            let is_answered =
                |reply: String| reply.starts_with("SC=0") || reply.contains("not pending");
            wait_until("the start", || {
                is_answered(start(&replicas[1 - active].wiki, job).unwrap())
            });
        }
        replicas[active].restart();
        jobs.extend(batch.map(|(id, node)| format!("{id} {node}")));
    }
    let ran = || fs::read_to_string(slurm.path("work/ran")).unwrap_or_default();
    wait_until("the jobs", || ran().lines().count() >= jobs.len());

    let mut ran: Vec<_> = ran().lines().map(str::to_owned).collect();
    ran.sort();
    jobs.sort();
    assert_eq!(ran, jobs);

    println!("{} kills, {} jobs", jobs.len() / 4, jobs.len());
}

#[test]
#[ignore = "needs Slurm"]
fn a_drain_that_slurm_does_not_answer_keeps_its_author() {
    let site = with_tripwire();
    site.gateway.setup.write("tripwire", "stall nodes");

    site.gateway
        .drain("n1", "fan")
        .assert_refused(503, "may still take effect");
    let entry = wait_for("the drain", || site.gateway.history("action=drain").pop());
    assert_eq!(
        [&entry["actor"], &site.gateway.node("n1")["reason_by"]],
        ["admin"; 2]
    );
}
