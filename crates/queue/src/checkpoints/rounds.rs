//! Beginning, following and ending a job's rounds.

use std::{sync::Arc, time::Duration};

use wikigate_channel::{Part, Phase as RoundPhase, Rounds, Verdict};
use wikigate_core::{
    hostlist::Name,
    job::{self, Phase},
    time::UnixSeconds,
};
use wikigate_wire::checkpoint::ChannelReport;

use super::{
    Hearing, Purpose,
    stored::{Checkpoint, Latest, Layout, Member},
};
use crate::{
    Queue, Record,
    agents::reason_from_agent,
    record::{Outcome, random_secret},
};

/// How long ranks that are starting have to open the channel, and nodes to count. Ranks wait in
/// `due` during the count, so this is short.
const ASKED_WITHIN: Duration = Duration::from_secs(10);
/// The copies may take this many times as long as the saves.
const COPY_TIMEOUTS: u32 = 12;
/// A job keeps the last checkpoints of so many `run` commands.
const MAX_CHECKPOINTS: usize = 8;

/// Why a round cannot begin yet.
#[derive(Debug, thiserror::Error)]
enum Obstacle {
    #[error("the agent of {0} is not heard")]
    Unheard(Name),
    #[error("it has no `run` whose ranks all use the channel")]
    NoChannel,
    #[error("its ranks on the channel are of more than one `run`, or were spawned")]
    SeveralSteps,
    #[error("no other node runs this user's jobs, to take the second copy")]
    NoPartner,
    #[error("the system gives no random numbers: {0}")]
    Random(#[from] getrandom::Error),
}

impl Queue {
    /// Acts on what has been heard and ordered. Call it before taking the changes. It is apart from
    /// hearing, so that one look at a wide job serves many statuses.
    pub fn follow_checkpoints(&mut self, now: UnixSeconds) {
        let mut ids = Vec::new();
        for (id, hearing) in &mut self.hearings {
            let has_news = std::mem::take(&mut hearing.has_news);
            if has_news || self.changes.jobs.contains(id) {
                ids.push(*id);
            }
        }

        for id in ids {
            self.follow_job(id, now);
        }
    }

    /// Has the intervals and deadlines of all jobs looked at.
    pub(crate) fn review_checkpoints(&mut self) {
        for hearing in self.hearings.values_mut() {
            hearing.has_news = true;
        }
    }

    fn follow_job(&mut self, id: u32, now: UnixSeconds) {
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
            (Phase::Running, Some(purpose)) => self.try_to_begin(id, purpose, now),
            (Phase::Running, None) if is_interval_over(record, now) => {
                self.order(id, Purpose::Interval);
                self.try_to_begin(id, Purpose::Interval, now);
            }
            (Phase::Suspended, Some(_)) => self.give_up(id, "the job was suspended".into(), now),
            (_, Some(_)) => self.end_round(id, now),
            (_, None) => {}
        }
    }

    fn try_to_begin(&mut self, id: u32, purpose: Purpose, now: UnixSeconds) {
        let obstacle = match self.lay_out_round(id) {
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

    fn lay_out_round(&self, id: u32) -> Option<Result<(u64, Layout), Obstacle>> {
        let record = self.records.get(&id)?;
        let mut nodes = record.run()?.allocation.nodes();

        Some(match nodes.find(|node| !self.is_ready(node)) {
            Some(node) => Err(Obstacle::Unheard(node.clone())),
            None => self.lay_out(record, self.hearings.get(&id)?),
        })
    }

    /// Each node's partner is the step's next node. A step on one node takes any other.
    fn lay_out(&self, record: &Record, hearing: &Hearing) -> Result<(u64, Layout), Obstacle> {
        let by_node = hearing.reports.iter();
        let reports: Vec<_> = by_node
            .flat_map(|(node, reports)| reports.iter().map(move |report| (node, report)))
            .collect();
        let (_, first) = reports.first().ok_or(Obstacle::NoChannel)?;
        let name = first
            .name
            .filter(|_| reports.iter().all(|(_, report)| report.step == first.step));
        let name = name.ok_or(Obstacle::SeveralSteps)?;

        let follow = |next, (_, report): &(&Name, &ChannelReport)| {
            (report.ranks.start == next).then_some(report.ranks.end)
        };
        if reports.iter().try_fold(0, follow) != Some(first.size) {
            return Err(Obstacle::NoChannel);
        }

        let mut partners: Vec<_> = reports.iter().map(|(node, _)| *node).collect();
        partners.rotate_left(1);
        if let [only] = &mut partners[..] {
            *only = self
                .partner_outside(record, only)
                .ok_or(Obstacle::NoPartner)?;
        }

        let members = reports
            .iter()
            .zip(partners)
            .map(|((node, report), partner)| Member {
                node: (*node).clone(),
                partner: partner.clone(),
                ranks: report.ranks.clone(),
            });
        let layout = Layout {
            name,
            secret: random_secret()?,
            members: members.collect(),
        };
        Ok((first.step, layout))
    }

    /// An agent that would not run the user's jobs is not trusted with the user's data either.
    fn partner_outside(&self, record: &Record, own: &Name) -> Option<&Name> {
        let runs_user = |node: &Name| {
            self.ready_agent(node)
                .is_some_and(|agent| agent.users.includes(&record.user))
        };
        let mut others: Vec<_> = self
            .agents
            .keys()
            .filter(|node| *node != own && runs_user(node))
            .collect();

        // Jobs spread over the nodes, and each keeps its partner while the nodes stay the same.
        let index = (record.id as usize).checked_rem(others.len())?;
        Some(*others.select_nth_unstable(index).1)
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
        let Some(record) = self.records.get_mut(&id) else {
            return;
        };
        let number = rounds.number;
        let bytes = parts
            .iter()
            .fold(0, |sum: u64, part| sum.saturating_add(part.bytes));
        keep_task_count(record);

        let checkpoints = &mut record.checkpoints;
        checkpoints
            .whole
            .retain(|earlier| earlier.layout.name != latest.layout.name);
        checkpoints.whole.push(Checkpoint {
            number,
            layout: latest.layout,
            parts,
        });
        if checkpoints.whole.len() > MAX_CHECKPOINTS {
            checkpoints.whole.remove(0);
        }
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
        let Some(record) = self.records.get_mut(&id) else {
            return;
        };

        let earlier = record.checkpoints.failure.replace(why.clone());
        let is_repeat = purpose == Some(Purpose::Interval) && earlier.as_ref() == Some(&why);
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
