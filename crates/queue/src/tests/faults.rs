use wikigate_core::{
    job::{JobOutcome, PendingReason},
    time::UnixMicros,
};
use wikigate_wire::{Blame, Fault, link::LEASE_INTERVALS};

use super::*;

fn failed(node: &str, blame: Blame) -> Findings {
    let fault = Fault::new(&name(node), blame, "it is broken");
    Findings {
        node_fault: matches!(blame, Blame::Node | Blame::Account).then(|| fault.clone()),
        ..Findings::failed(fault, UnixMicros(0))
    }
}

impl Cluster {
    fn fail_on(&mut self, node: &str, job: JobId, blame: Blame) {
        self.report_stopped(node, job, failed(node, blame));
        self.settle();
        self.settle();
    }

    fn drained(&self) -> Vec<&str> {
        self.drains.keys().map(|node| &**node).collect()
    }
}

#[test]
fn a_nodes_fault_drains_it_and_moves_even_a_job_that_may_not_be_requeued() {
    let mut cluster = Cluster::new();
    let no_requeue = Record {
        restartable: false,
        ..script_job(tasks(1))
    };
    let job = cluster.queue.submit(no_requeue, NOW).unwrap();
    cluster.settle();

    cluster.fail_on("n1", job, Blame::Node);

    assert_eq!(cluster.layout(job), "n2*1");
    assert_eq!(cluster.drains[&name("n1")], "Job 1: it is broken");
    assert_eq!(
        cluster.records[0].job.outcome,
        Some(JobOutcome::NodeFailure)
    );
}

#[test]
fn a_fault_that_follows_a_job_to_every_node_is_its_own_and_drains_none() {
    for blame in [Blame::Unclear, Blame::Account] {
        let mut cluster = Cluster::new();
        let job = cluster.submit_and_schedule(tasks(1));

        NODES
            .into_iter()
            .for_each(|node| cluster.fail_on(node, job, blame));

        assert_eq!(cluster.job(job).outcome, Some(JobOutcome::Failed));
        assert!(cluster.drained().is_empty());
    }
}

#[test]
fn a_node_without_the_user_is_drained_once_the_job_starts_on_another() {
    let mut cluster = Cluster::new();
    let job = cluster.submit_and_schedule(tasks(1));
    cluster.fail_on("n1", job, Blame::Account);
    assert!(cluster.drained().is_empty());

    cluster.report_stopped("n2", job, exited(0));
    cluster.settle();

    assert_eq!(cluster.drained(), ["n1"]);
}

#[test]
fn a_job_cannot_drain_a_node_by_blaming_it_and_is_held_if_it_keeps_trying() {
    let mut cluster = Cluster::new();
    let job = cluster.submit_and_schedule(tasks(1));

    for _ in 0..10 {
        cluster.report_stopped(
            "n1",
            job,
            Findings {
                node_fault: None,
                ..failed("n2", Blame::Node)
            },
        );
        cluster.settle();
    }

    assert!(cluster.drained().is_empty());
    assert!(matches!(
        cluster.job(job).hold,
        Some(PendingReason::Fault(_))
    ));
}

#[test]
fn a_script_that_has_ended_never_runs_again_whichever_node_is_heard_first() {
    for is_end_first in [true, false] {
        let mut cluster = Cluster::new();
        let job = cluster.submit_and_schedule(on_nodes(2));

        if !is_end_first {
            cluster.link("n2", 1);
        }
        cluster.report_stopped("n1", job, exited(0));
        cluster.link("n2", 1);

        assert_eq!(cluster.job(job).outcome, Some(JobOutcome::Succeeded));
    }
}

#[test]
fn an_end_has_its_true_time_whatever_the_nodes_clock_says() {
    let mut cluster = Cluster::new();
    let job = cluster.submit_and_schedule(tasks(1));
    let started_at = cluster.now;
    cluster.now = started_at.plus_seconds(500);

    let findings = Findings {
        ended_at: Some(UnixMicros(3_000_000)),
        ..exited(0)
    };
    let status = Status {
        attempts: vec![progress(Attempt::new(job, 0), true, findings)],
        clock: Some(UnixMicros(500_000_000)),
        ..Status::default()
    };
    cluster.apply(Input::Status(name("n1"), status)).unwrap();

    assert_eq!(cluster.job(job).ended_at, Some(started_at.plus_seconds(3)));
}

#[test]
fn the_end_of_a_job_that_was_given_away_counts_if_it_has_not_started_again() {
    let mut cluster = Cluster::new();
    let job = cluster.submit_and_schedule(Request {
        required_nodes: "n1".into(),
        ..tasks(1)
    });
    cluster.pass(20, &["n2", "n3"]);
    assert_eq!(cluster.job(job).restarts, 1);

    cluster.report("n1", vec![progress(Attempt::new(job, 0), true, exited(0))]);
    cluster.settle();

    assert_eq!(cluster.job(job).outcome, Some(JobOutcome::Succeeded));
    assert_eq!(cluster.job(job).restarts, 0);
}

#[test]
fn a_silent_nodes_job_is_requeued_only_after_the_lease_and_the_other_nodes_word() {
    let mut cluster = Cluster::new();
    let job = cluster.submit_and_schedule(on_nodes(2));

    cluster.pass(LEASE_INTERVALS, &["n1", "n3"]);
    assert_eq!(cluster.phase(job), Phase::Running);
    cluster.pass(30, &["n1", "n3"]);
    assert_eq!(cluster.phase(job), Phase::Completing);

    cluster.report_stopped("n1", job, Findings::default());
    cluster.settle();
    assert_eq!(cluster.layout(job), "n1*1 n3*1");
}

#[test]
fn a_gateway_that_hears_a_minority_gives_a_job_away_only_on_an_operators_word() {
    let mut cluster = Cluster::new();
    let job = cluster.submit_and_schedule(tasks(1));

    cluster.pass(1000, &["n3"]);
    assert_eq!(cluster.layout(job), "n1*1");

    cluster.change_node("n1", |info| info.base = Base::Down);
    cluster.pass(2, &["n3"]);
    assert_eq!(cluster.layout(job), "n3*1");
}

#[test]
fn a_spare_that_is_enrolled_under_a_nodes_name_waits_for_the_old_lease() {
    let mut cluster = Cluster::new();
    let job = cluster.submit_and_schedule(tasks(1));

    assert_eq!(
        cluster.open_link("n1", 9, "spare"),
        Err(Error::EarlierAgent(name("n1")))
    );
    assert_eq!(cluster.layout(job), "n1*1");

    cluster.pass(20, &["n2", "n3"]);
    assert_eq!(cluster.open_link("n1", 9, "spare"), Ok(()));
    assert_eq!(cluster.layout(job), "n2*1");
}

#[test]
fn an_agent_cannot_end_a_job_that_is_not_on_its_node() {
    let mut cluster = Cluster::new();
    let job = cluster.submit_and_schedule(tasks(1));

    cluster.report_stopped("n2", job, exited(0));

    assert_eq!(cluster.phase(job), Phase::Running);
}

#[test]
fn a_job_that_ran_in_a_backup_and_is_gone_from_its_node_is_held() {
    let mut cluster = Cluster::new();
    let job = cluster.submit_and_schedule(tasks(1));
    let started = Findings {
        has_started: true,
        ..Findings::default()
    };
    cluster.report("n1", vec![progress(Attempt::new(job, 0), false, started)]);
    cluster.settle();

    cluster.reload();
    cluster.link("n1", 0);
    cluster.settle();

    assert!(matches!(
        cluster.job(job).hold,
        Some(PendingReason::Fault(_))
    ));
}
