//! Beginning, following and ending a job's rounds.

use std::{sync::Arc, time::Duration};

use wikigate_channel::{Part, Phase as RoundPhase, Rounds, Verdict};
use wikigate_core::{
    hostlist::Name,
    inventory::Snapshot,
    job::{self, Phase},
    time::UnixSeconds,
};

use super::{
    Purpose,
    layout::Obstacle,
    stored::{Checkpoint, Latest, Layout, Member},
};
use crate::{Queue, Record, agents::reason_from_agent, record::Outcome};

/// How long ranks that are starting have to open the channel, and nodes to count. Ranks wait in
/// `due` during the count, so this is short.
const ASKED_WITHIN: Duration = Duration::from_secs(10);
/// The copies may take this many times as long as the saves.
const COPY_TIMEOUTS: u32 = 12;

impl Queue {
    /// Acts on what has been heard and ordered. Call it before taking the changes. It is apart from
    /// hearing, so that one look at a wide job serves many statuses.
    pub fn follow_checkpoints(&mut self, nodes: &Snapshot, now: UnixSeconds) {
        let mut ids = Vec::new();
        for (id, hearing) in &mut self.hearings {
            let has_news = std::mem::take(&mut hearing.has_news);
            if has_news || self.changes.jobs.contains(id) {
                ids.push(*id);
            }
        }

        for id in ids {
            self.follow_job(id, nodes, now);
        }
    }

    /// Has the intervals and deadlines of all jobs looked at.
    pub(crate) fn review_checkpoints(&mut self) {
        for hearing in self.hearings.values_mut() {
            hearing.has_news = true;
        }
    }

    fn follow_job(&mut self, id: u32, nodes: &Snapshot, now: UnixSeconds) {
        let Some(record) = self.records.get(&id) else {
            return;
        };
        let Some(saving) = record.run().map(|run| &run.saving) else {
            return;
        };

        match (record.phase(), saving.purpose()) {
            (Phase::Running, Some(_)) if saving.open_round().is_some() => {
                self.follow_round(id, now)
            }
            (Phase::Running, Some(purpose)) => self.try_to_begin(id, purpose, nodes, now),
            (Phase::Running, None) if is_interval_over(record, now) => {
                self.order(id, Purpose::Routine);
                self.try_to_begin(id, Purpose::Routine, nodes, now);
            }
            (Phase::Suspended, Some(_)) => self.give_up(id, "the job was suspended".into(), now),
            (_, Some(_)) => self.end_round(id, now),
            (_, None) => {}
        }
    }

    fn try_to_begin(&mut self, id: u32, purpose: Purpose, nodes: &Snapshot, now: UnixSeconds) {
        let obstacle = match self.lay_out_round(id, nodes) {
            Some(Ok((step, layout))) => return self.begin_round(id, purpose, step, layout),
            Some(Err(obstacle)) => obstacle,
            None => return,
        };

        let patience = match obstacle {
            Obstacle::Unheard(_) => self.checkpoint_timeout,
            _ => ASKED_WITHIN.min(self.checkpoint_timeout),
        };
        if self.has_waited(id, patience) {
            self.give_up(id, obstacle.to_string(), now);
        }
    }

    fn begin_round(&mut self, id: u32, purpose: Purpose, step: u64, layout: Layout) {
        let Some(record) = self.records.get_mut(&id) else {
            return;
        };
        record.checkpoints.last_round += 1;
        let number = record.checkpoints.last_round;

        self.edit_saving(id, |saving| {
            let earlier = saving.latest.take().filter(|latest| latest.step == step);
            let mut rounds = earlier.map(|latest| latest.rounds).unwrap_or_default();
            rounds.begin(number, purpose.stops());

            saving.order = None;
            saving.first_round.get_or_insert(number);
            saving.latest = Some(Latest {
                step,
                purpose,
                rounds,
                layout,
            });
        });
        self.announce_phase(id);
    }

    fn follow_round(&mut self, id: u32, now: UnixSeconds) {
        let Some((latest, hearing)) = self
            .saving(id)
            .and_then(|saving| saving.open_round())
            .zip(self.hearings.get(&id))
        else {
            return;
        };
        let members = &latest.layout.members;
        let report_of = |member: &Member| {
            let reports = hearing.reports.get(&member.node)?;
            reports.iter().find(|report| report.step == latest.step)
        };

        let mut rounds = latest.rounds;
        let answers = members
            .iter()
            .map(|member| report_of(member)?.answer.as_ref());
        match rounds.hear(answers) {
            Verdict::Advanced => {
                self.set_rounds(id, rounds);
                self.announce_phase(id);
            }
            Verdict::Committed(parts) => self.commit(id, rounds, parts, now),
            Verdict::Failed { node, why } => {
                let why = format!("{}: {}", members[node].node, reason_from_agent(&why));
                self.give_up(id, why, now);
            }
            Verdict::WaitingFor(node) => {
                let member = &members[node];
                let has_ended =
                    hearing.reports.contains_key(&member.node) && report_of(member).is_none();
                let patience = self.patience_in(rounds.phase);

                if has_ended {
                    self.give_up(id, "its ranks have ended".into(), now);
                } else if self.has_waited(id, patience) {
                    let why = too_late(&member.node, rounds.phase, patience);
                    self.give_up(id, why, now);
                }
            }
        }
    }

    fn patience_in(&self, phase: RoundPhase) -> Duration {
        match phase {
            RoundPhase::Counting => ASKED_WITHIN,
            RoundPhase::Copying => self.checkpoint_timeout.saturating_mul(COPY_TIMEOUTS),
            _ => self.checkpoint_timeout,
        }
    }

    fn commit(&mut self, id: u32, rounds: Rounds, parts: Vec<Part>, now: UnixSeconds) {
        let Some(latest) = self.saving(id).and_then(|saving| saving.latest.clone()) else {
            return;
        };
        let first_round = self.saving(id).and_then(|saving| saving.first_round);
        let Some(record) = self.records.get_mut(&id) else {
            return;
        };
        let number = rounds.number;
        let bytes = parts
            .iter()
            .fold(0, |sum: u64, part| sum.saturating_add(part.bytes));
        keep_task_count(record);

        let checkpoints = &mut record.checkpoints;
        let checkpoint = Checkpoint {
            number,
            layout: latest.layout,
            parts,
        };
        checkpoints.keep(checkpoint, first_round.unwrap_or(number));
        checkpoints.last = Some(job::Checkpoint {
            number,
            saved_at: now,
            bytes,
        });
        checkpoints.failure = None;

        self.set_rounds(id, rounds);
        self.edit_saving(id, |saving| saving.idle_since = Some(now));
        self.announce_phase(id);
        self.note(
            id,
            "save-checkpoint",
            format!("checkpoint {number} has {bytes} bytes"),
        );
        if rounds.stops {
            self.stop(id, Outcome::Requeued);
            self.end_round(id, now);
        }
    }

    /// The job is now treated as one without checkpoints. An order that waits behind a failed round
    /// fails with it, so that nobody waits for two time-outs.
    fn give_up(&mut self, id: u32, why: String, now: UnixSeconds) {
        let purpose = self.saving(id).and_then(|saving| saving.purpose());
        self.end_round(id, now);
        self.edit_saving(id, |saving| {
            saving.failures = saving.failures.wrapping_add(1)
        });
        let Some(record) = self.records.get_mut(&id) else {
            return;
        };

        let earlier = record.checkpoints.failure.replace(why.clone());
        let is_repeat = purpose == Some(Purpose::Routine) && earlier.as_ref() == Some(&why);
        if !is_repeat {
            self.note(id, "fail-checkpoint", why);
        }
        if purpose == Some(Purpose::Requeue) {
            self.stop(id, Outcome::Requeued);
        }
    }

    /// Drops any order, and abandons any round that is open.
    fn end_round(&mut self, id: u32, now: UnixSeconds) {
        self.edit_saving(id, |saving| {
            saving.order = None;
            saving.idle_since = Some(now);
        });
        self.abandon_round(id);
    }

    pub(super) fn abandon_round(&mut self, id: u32) {
        self.edit_saving(id, |saving| {
            if let Some(latest) = saving
                .latest
                .as_mut()
                .filter(|latest| latest.rounds.is_open())
            {
                latest.rounds.abandon();
            }
        });
        self.announce_phase(id);
    }

    fn set_rounds(&mut self, id: u32, rounds: Rounds) {
        self.edit_saving(id, |saving| {
            if let Some(latest) = &mut saving.latest {
                latest.rounds = rounds;
            }
        });
    }

    /// Tells the nodes of the round, and starts the clock for what comes next.
    fn announce_phase(&mut self, id: u32) {
        let latest = self.saving(id).and_then(|saving| saving.latest.as_ref());
        let members = latest.iter().flat_map(|latest| &latest.layout.members);
        let nodes: Vec<_> = members.map(|member| member.node.clone()).collect();

        self.changes.orders.extend(nodes);
        self.hearing(id).since = self.uptime;
        self.update_holdings(id);
    }

    fn has_waited(&self, id: u32, patience: Duration) -> bool {
        self.hearings
            .get(&id)
            .is_some_and(|hearing| self.uptime - hearing.since > patience)
    }
}

fn is_interval_over(record: &Record, now: UnixSeconds) -> bool {
    let since = record
        .run()
        .map(|run| run.saving.idle_since.unwrap_or(run.started_at));
    let waited = since.and_then(|since| u64::try_from(now.seconds_since(since)).ok());
    record
        .checkpoints
        .interval_seconds
        .is_some_and(|interval| waited >= Some(interval))
}

fn too_late(node: &Name, phase: RoundPhase, patience: Duration) -> String {
    let seconds = patience.as_secs();
    match phase {
        RoundPhase::Counting => format!("the agent of {node} did not answer within {seconds} s"),
        RoundPhase::Copying => format!("the copies from {node} were not made within {seconds} s"),
        _ => {
            format!("the ranks on {node} did not save within the checkpoint_timeout of {seconds} s")
        }
    }
}

/// A checkpoint fits only as many ranks as it has parts. A job that asked for a range of nodes, with a
/// task on each, must get the same number again.
fn keep_task_count(record: &mut Record) {
    let nodes = record.run().map(|run| run.allocation.len() as u64);
    if let Some(nodes) = nodes.filter(|_| record.request.tasks_follow_nodes) {
        let request = Arc::make_mut(&mut record.request);
        request.tasks = nodes;
        request.min_nodes = nodes;
        request.max_nodes = Some(nodes);
    }
}
