use wikigate_channel::{Answer, Part, Phase as RoundPhase, Standing};
use wikigate_core::job::{Command, JobId, Phase, Request};
use wikigate_wire::{
    Blame, Fault,
    checkpoint::{ChannelReport, Origin, Restore, RoundOrder, StepName},
    link::{Findings, Order, Progress},
};

use super::{Cluster, NODES, name, on_nodes};
use crate::Checkpoints;

const JOB: JobId = JobId {
    number: 1,
    task: None,
};
const SAVE: Command = Command::Checkpoint { stops: false };

/// As the first release with checkpoints stores them.
const STORED: &str = r#"{"interval_seconds": 600, "last_round": 5, "failure": null,
    "last": {"number": 4, "saved_at": 1000, "bytes": 40},
    "whole": [{"number": 4, "parts": [{"bytes": 20, "hash": "aa"}, {"bytes": 20, "hash": "bb"}],
        "layout": {"name": {"command": 9, "occurrence": 1}, "secret": "s", "members": [
            {"node": "n2", "partner": "n3", "ranks": {"start": 0, "end": 1}},
            {"node": "n3", "partner": "n2", "ranks": {"start": 1, "end": 2}}]}}]}"#;

/// Job 1 has one rank on n1, and one on n2.
impl Cluster {
    fn with_ranks(request: Request) -> Self {
        let mut cluster = Self::new();
        cluster.submit_and_schedule(request);
        cluster.answer_all(None);
        cluster
    }

    fn report_channel(&mut self, rank: u32, restore: Restore, standing: Option<Standing>) {
        let progress = self.progress(rank, restore, standing);
        self.report_progress(rank, progress);
    }

    fn report_near_limit(&mut self, step: u64) {
        for rank in 0..2 {
            let mut progress = self.progress(rank, Restore::Told, None);
            progress.is_near_limit = true;
            progress.channels[0].step = step;
            self.report_progress(rank, progress);
        }
    }

    fn report_progress(&mut self, rank: u32, progress: Progress) {
        self.report(NODES[rank as usize], vec![progress]);
        self.settle();
    }

    fn progress(&self, rank: u32, restore: Restore, standing: Option<Standing>) -> Progress {
        let record = self.queue.record(JOB).unwrap();
        let round = record.checkpoints.last_round;
        let report = ChannelReport {
            step: 1,
            name: Some(StepName {
                command: 9,
                occurrence: 1,
            }),
            ranks: rank..rank + 1,
            size: 2,
            restore,
            round: 0,
            answer: standing.map(|standing| Answer { round, standing }),
        };

        Progress {
            attempt: record.attempt(),
            findings: Findings::default(),
            is_stopped: false,
            is_near_limit: false,
            channels: vec![report],
        }
    }

    fn finish_round(&mut self) {
        for standing in standings() {
            self.answer_all(Some(standing));
        }
    }

    fn start_again(&mut self) {
        self.report_stopped("n1", JOB, Findings::default());
        self.report_stopped("n2", JOB, Findings::default());
        self.settle();
    }

    fn round(&self) -> RoundOrder {
        self.order().channels.remove(0).round.unwrap()
    }

    fn answer_all(&mut self, standing: Option<Standing>) {
        for rank in 0..2 {
            self.report_channel(rank, Restore::Told, standing.clone());
        }
    }

    fn begin_round(&mut self, command: Command) {
        self.command(JOB, command).unwrap();
        self.settle();
    }

    fn restart_gateway(&mut self) {
        self.reload();
        NODES.into_iter().for_each(|node| self.link(node, 0));
    }

    fn order(&self) -> Order {
        self.orders("n1").unwrap().attempts.remove(0)
    }

    fn kept_on(&self, node: &str) -> Vec<u64> {
        let kept = self.orders(node).unwrap().checkpoints;
        kept.iter().map(|access| access.id.number).collect()
    }
}

fn standings() -> [Standing; 3] {
    let part = Part {
        bytes: 20,
        hash: "aa".into(),
    };
    [
        Standing::Counted(3),
        Standing::Saved,
        Standing::Stored(vec![part]),
    ]
}

#[test]
fn a_checkpoint_replaces_the_one_before_only_once_every_node_has_stored_it() {
    let mut cluster = Cluster::with_ranks(on_nodes(2));
    cluster.begin_round(SAVE);
    cluster.finish_round();

    let [counted, saved, stored] = standings();
    cluster.begin_round(SAVE);
    cluster.answer_all(Some(counted));
    cluster.answer_all(Some(saved));
    cluster.report_channel(0, Restore::Told, Some(stored.clone()));
    assert_eq!(cluster.kept_on("n2"), [1, 2]);

    cluster.report_channel(1, Restore::Told, Some(stored));
    assert_eq!(cluster.kept_on("n2"), [2]);
    assert!(cluster.kept_on("n3").is_empty());
}

#[test]
fn a_requeue_saves_the_job_first_though_the_gateway_restarts_at_every_step() {
    let mut cluster = Cluster::with_ranks(Request {
        tasks_follow_nodes: true,
        max_nodes: Some(3),
        excluded_nodes: "n3".into(),
        ..on_nodes(2)
    });
    cluster.restart_gateway();
    cluster.begin_round(Command::Requeue);
    cluster.restart_gateway();
    cluster.answer_all(None);

    for standing in standings() {
        assert_eq!(cluster.phase(JOB), Phase::Running);
        cluster.restart_gateway();
        cluster.answer_all(Some(standing));
    }

    assert_eq!(cluster.phase(JOB), Phase::Completing);
    assert_eq!(cluster.kept_on("n1"), [1]);
    assert_eq!(
        cluster.queue.record(JOB).unwrap().request.max_nodes,
        Some(2)
    );
}

#[test]
fn ranks_that_wait_for_their_last_copies_do_not_reach_the_time_limit() {
    let mut cluster = Cluster::with_ranks(on_nodes(2));
    cluster.begin_round(Command::Checkpoint { stops: true });
    cluster.answer_all(Some(Standing::Counted(0)));
    assert!(cluster.order().time_limit.is_some());

    cluster.answer_all(Some(Standing::Saved));
    assert_eq!(cluster.order().time_limit, None);

    cluster.report_channel(1, Restore::Told, Some(Standing::Failed("no room".into())));
    assert!(cluster.order().time_limit.is_some());
    assert_eq!(cluster.phase(JOB), Phase::Running);
}

#[test]
fn a_cancel_or_a_suspension_lets_ranks_out_of_the_count() {
    let cancel = Command::Cancel {
        timed_out: false,
        comment: None,
    };

    for command in [cancel, Command::Suspend] {
        let mut cluster = Cluster::with_ranks(on_nodes(2));
        cluster.begin_round(SAVE);
        cluster.begin_round(command);

        assert_eq!(cluster.round().rounds.phase, RoundPhase::Abandoned);
        assert!(cluster.kept_on("n1").is_empty());
    }
}

#[test]
fn ranks_resume_from_a_stored_checkpoint_and_none_starts_afresh_when_it_is_lost() {
    let mut cluster = Cluster::with_ranks(on_nodes(2));
    cluster.reload_with(|record| record.checkpoints = serde_json::from_str(STORED).unwrap());
    cluster.restart_gateway();
    assert_eq!(cluster.kept_on("n3"), [4]);

    cluster.report_channel(0, Restore::Asking, None);
    let Some(Origin::Checkpoint { sources, .. }) = cluster.order().channels.remove(0).origin else {
        panic!("rank 0 is given no checkpoint");
    };
    assert_eq!(sources[0].part.hash, "aa");
    assert_eq!(sources[0].holders, [name("n2"), name("n3")]);

    cluster.report_channel(1, Restore::Lost("gone".into()), None);
    assert_eq!(cluster.order().channels[0].origin, None);
    assert_eq!(cluster.phase(JOB), Phase::Completing);
    assert!(cluster.kept_on("n3").is_empty());
}

#[test]
fn a_job_that_has_resumed_is_saved_again_unasked() {
    let mut cluster = Cluster::with_ranks(on_nodes(2));
    cluster.reload_with(|record| record.checkpoints = serde_json::from_str(STORED).unwrap());
    cluster.restart_gateway();

    cluster.report_channel(0, Restore::Asking, None);
    cluster.report_channel(1, Restore::Asking, None);
    cluster.finish_round();

    assert_eq!(cluster.kept_on("n1"), [6]);
    assert!(cluster.kept_on("n3").is_empty());
}

#[test]
fn a_job_on_drained_nodes_is_copied_to_a_node_in_service() {
    let mut cluster = Cluster::with_ranks(on_nodes(2));
    cluster.set_drained("n1", true);
    cluster.set_drained("n2", true);

    cluster.begin_round(Command::Requeue);

    assert_eq!(cluster.round().partner, name("n3"));
    assert_eq!(cluster.kept_on("n3"), [1]);
}

#[test]
fn a_job_on_one_node_tries_another_partner_after_a_failure() {
    let mut cluster = Cluster::new();
    cluster.submit_and_schedule(on_nodes(1));
    let report = |cluster: &mut Cluster, standing| {
        let mut progress = cluster.progress(0, Restore::Told, standing);
        progress.channels[0].size = 1;
        cluster.report_progress(0, progress);
    };
    report(&mut cluster, None);

    cluster.begin_round(SAVE);
    let full = cluster.round().partner;
    report(&mut cluster, Some(Standing::Failed("no room".into())));
    cluster.begin_round(SAVE);

    assert_eq!(cluster.round().rounds.number, 2);
    assert_ne!(cluster.round().partner, full);
}

#[test]
fn the_save_near_the_limit_waits_for_no_other_round_and_each_step_gets_one() {
    let mut cluster = Cluster::with_ranks(on_nodes(2));
    cluster.begin_round(SAVE);

    cluster.report_near_limit(1);
    assert!(cluster.round().rounds.stops);
    assert_eq!(cluster.round().rounds.number, 2);

    cluster.answer_all(Some(Standing::Failed("the rank has finished".into())));
    cluster.report_near_limit(1);
    assert_eq!(cluster.round().rounds.phase, RoundPhase::Abandoned);

    cluster.report_near_limit(2);
    assert_eq!(cluster.round().rounds.phase, RoundPhase::Counting);
}

#[test]
fn only_a_job_that_resumes_is_requeued_at_its_limit_again_and_again() {
    for (resumes, expected_restarts) in [(true, 6), (false, 3)] {
        let mut cluster = Cluster::with_ranks(on_nodes(2));
        for _ in 0..6 {
            cluster.report_near_limit(1);
            cluster.finish_round();
            if cluster.phase(JOB) == Phase::Running {
                break;
            }

            cluster.start_again();
            if resumes {
                cluster.report_channel(0, Restore::Asking, None);
            }
        }

        assert_eq!(
            cluster.queue.record(JOB).unwrap().restarts,
            expected_restarts
        );
    }
}

#[test]
fn a_job_that_is_saved_at_its_limit_goes_behind_those_that_wait() {
    let mut cluster = Cluster::with_ranks(on_nodes(2));
    let waiting = cluster.submit_and_schedule(super::tasks(12));

    cluster.report_near_limit(1);
    cluster.finish_round();
    cluster.start_again();

    assert_eq!(cluster.phase(waiting), Phase::Running);
    assert_eq!(cluster.phase(JOB), Phase::Pending);
}

#[test]
fn a_long_script_that_starts_again_keeps_the_checkpoint_of_its_interrupted_run() {
    let sample: Checkpoints = serde_json::from_str(STORED).unwrap();
    let mut checkpoints = Checkpoints::default();
    let mut save_runs = |first_round: u64, last_run: u64| {
        for occurrence in 1..=last_run {
            let mut checkpoint = sample.complete[0].clone();
            checkpoint.number = first_round + occurrence - 1;
            checkpoint.layout.name.occurrence = occurrence;
            checkpoints.keep(checkpoint, first_round);
        }
    };

    save_runs(1, 20);
    save_runs(21, 19);

    assert_eq!(checkpoints.complete.len(), 8);
    assert!(checkpoints.complete.iter().any(|kept| kept.number == 20));
}

#[test]
fn a_job_whose_folder_no_node_has_is_held_and_keeps_its_checkpoint() {
    let mut cluster = Cluster::with_ranks(on_nodes(3));
    cluster.reload_with(|record| record.checkpoints = serde_json::from_str(STORED).unwrap());
    cluster.restart_gateway();

    let fault = Fault::new(&name("n1"), Blame::Unclear, "cannot enter /data");
    cluster.report_stopped("n1", JOB, Findings::failed(fault, Default::default()));
    for node in ["n2", "n3"] {
        cluster.report_stopped(node, JOB, Findings::default());
    }

    let hold = cluster.job(JOB).hold.unwrap().to_string();
    assert_eq!(
        hold,
        "n1: cannot enter /data; it is held until `wikigate release 1`"
    );
    assert_eq!(cluster.kept_on("n3"), [4]);
}

#[test]
fn a_job_that_was_saved_after_a_restored_backup_is_saved_again_in_a_later_round() {
    let mut cluster = Cluster::with_ranks(on_nodes(2));
    let mut progress = cluster.progress(0, Restore::Told, None);
    progress.channels[0].round = 40;

    cluster.report_progress(0, progress);
    cluster.finish_round();

    assert_eq!(cluster.kept_on("n1"), [41]);
}
