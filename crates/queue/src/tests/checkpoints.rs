use wikigate_channel::{Answer, Part, Phase as RoundPhase, Standing};
use wikigate_core::job::{Command, Phase, Request};
use wikigate_wire::{
    checkpoint::{ChannelReport, Origin, Restore, StepName},
    link::{Order, Progress},
};

use super::{Cluster, NODES, NOW, name, on_nodes};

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
        let node = NODES[rank as usize];
        let record = self.queue.record(1).unwrap();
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
            answer: standing.map(|standing| Answer { round, standing }),
        };

        let progress = Progress {
            attempt: record.attempt(),
            end: None,
            is_stopped: false,
            is_near_limit: false,
            channels: vec![report],
        };
        self.report(node, vec![progress]);
        self.queue.follow_checkpoints(NOW);
    }

    fn answer_all(&mut self, standing: Option<Standing>) {
        for rank in 0..2 {
            self.report_channel(rank, Restore::Told, standing.clone());
        }
    }

    fn begin_round(&mut self, command: Command) {
        self.command(1, command).unwrap();
        self.queue.follow_checkpoints(NOW);
    }

    fn restart_gateway(&mut self) {
        self.reload();
        NODES.into_iter().for_each(|node| self.link(node, 0));
    }

    fn order(&self) -> Order {
        self.queue.orders(&name("n1")).unwrap().attempts.remove(0)
    }

    fn kept_on(&self, node: &str) -> Vec<u64> {
        let kept = self.queue.orders(&name(node)).unwrap().checkpoints;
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
    standings()
        .into_iter()
        .for_each(|standing| cluster.answer_all(Some(standing)));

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
        assert_eq!(cluster.phase(1), Phase::Running);
        cluster.restart_gateway();
        cluster.answer_all(Some(standing));
    }

    assert_eq!(cluster.phase(1), Phase::Completing);
    assert_eq!(cluster.kept_on("n1"), [1]);
    assert_eq!(cluster.queue.record(1).unwrap().request.max_nodes, Some(2));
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
    assert_eq!(cluster.phase(1), Phase::Running);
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

        let round = cluster.order().channels.remove(0).round.unwrap();
        assert_eq!(round.rounds.phase, RoundPhase::Abandoned);
        assert!(cluster.kept_on("n1").is_empty());
    }
}

#[test]
fn ranks_resume_from_a_stored_checkpoint_and_none_starts_afresh_when_it_is_lost() {
    let mut cluster = Cluster::with_ranks(on_nodes(2));
    cluster.queue.edit(1).unwrap().checkpoints = serde_json::from_str(STORED).unwrap();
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
    assert_eq!(cluster.phase(1), Phase::Completing);
    assert!(cluster.kept_on("n3").is_empty());
}
