//! A node's side of checkpoint rounds.

use std::collections::{BTreeMap, BTreeSet};

use wikigate_rank::{
    Rank,
    protocol::{Reply, cost},
};

use super::{Envelope, Node, Ports, Presence, Transit, Violation};
use crate::{Answer, Part, Phase, Round, Rounds, Standing};

/// How much may arrive for a rank between its own save and the last of its senders' saves.
const MAX_LATE_COST: u64 = 256 << 20;

/// A node's work in a round that can still succeed.
pub(super) struct Share {
    /// The ranks that have begun to save.
    saves: BTreeMap<Rank, Saved>,
    unwritten: usize,
    /// The nodes that have not yet confirmed a marker.
    unconfirmed: BTreeSet<u32>,
    is_handed_over: bool,
}

/// What goes into one rank's part.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Saved {
    pub rank: Rank,
    pub state_bytes: u64,
    pub messages: Vec<Envelope>,
    late_cost: u64,
}

/// What the rounds ask of one rank.
#[derive(Default)]
pub(super) struct Duties {
    pub saved_in: Round,
    /// It stays in its save, since the job is to stop.
    pub is_parked: bool,
    /// The numbers of the calls of `due` that will say yes, each with its round.
    yes_at: BTreeMap<u64, Round>,
    unanswered_due: Option<u64>,
    owed_save: Option<Round>,
    writing: Option<Round>,
}

impl<P: Ports> Node<P> {
    /// Follows the gateway's word. It may be repeated, and may skip any that came between.
    pub fn obey(&mut self, rounds: Rounds) {
        let before = self.rounds;
        if rounds == before || rounds.number < before.number {
            return;
        }

        let is_new = rounds.number > before.number;
        let goes_on = rounds.phase == Phase::Committed && !rounds.stops;
        if is_new || goes_on || rounds.phase == Phase::Abandoned {
            self.end_share();
            self.ports.answer(None);
        }
        self.rounds = rounds;

        if let Some(decision) = rounds
            .decision
            .filter(|_| rounds.decision != before.decision)
        {
            for local in &mut self.locals {
                local.duties.yes_at.insert(decision.due, decision.round);
            }
        }
        if is_new && rounds.phase == Phase::Counting {
            self.count();
        }
        for rank in self.own_ranks.clone() {
            self.answer_due(rank);
            self.adjust_gate(rank);
        }
    }

    /// A rank's `due` of this number has found its gate closed.
    pub fn due(&mut self, rank: Rank, number: u64) {
        if let Some(round) = self.local(rank).duties.owed_save.take() {
            self.fail(round, format!("rank {rank} did not save when it was due"));
        }

        self.local(rank).duties.unanswered_due = Some(number);
        self.answer_due(rank);
        self.adjust_gate(rank);
    }

    /// Returns the round if it still wants the state. The caller then has it written, and calls
    /// [`end_save`](Self::end_save).
    pub fn begin_save(&mut self, rank: Rank, state_bytes: u64) -> Result<Option<Round>, Violation> {
        let round = self.local(rank).duties.owed_save.take();
        let round = round.ok_or(Violation::OutOfTurn)?;
        self.adjust_gate(rank);

        let unreceived = self.local(rank).unreceived.values();
        let messages = unreceived.map(|held| held.envelope.clone()).collect();
        let Some(share) = self.share_in(round) else {
            self.reply(rank, Reply::Done);
            return Ok(None);
        };
        share.saves.insert(
            rank,
            Saved {
                rank,
                state_bytes,
                messages,
                late_cost: 0,
            },
        );

        let duties = &mut self.local(rank).duties;
        duties.saved_in = round;
        duties.writing = Some(round);
        self.offer_withheld(rank);
        Ok(Some(round))
    }

    pub fn end_save(&mut self, rank: Rank, written: Result<(), String>) -> Result<(), Violation> {
        let round = self.local(rank).duties.writing.take();
        let round = round.ok_or(Violation::OutOfTurn)?;
        if let Err(why) = written {
            self.fail(round, format!("rank {rank} cannot save: {why}"));
        }

        let Some(share) = self.share_in(round) else {
            self.reply(rank, Reply::Done);
            return Ok(());
        };
        share.unwritten -= 1;
        if share.unwritten == 0 {
            self.send_markers(round);
        }

        if self.rounds.stops {
            self.park(rank);
        } else {
            self.reply(rank, Reply::Done);
        }
        Ok(())
    }

    /// A rank waits for a message that is withheld until its save, which it will thus never reach.
    pub fn stuck(&mut self, rank: Rank, from: Rank) {
        let mut withheld = self.local(rank).withheld.iter();
        let round = withheld
            .find(|held| held.envelope.from == from)
            .map(|held| held.envelope.after);

        if let Some(round) = round {
            let why = format!(
                "before its save, rank {rank} needs a message that rank {from} sent after its own"
            );
            self.fail(round, why);
        }
    }

    /// Gives what the node must store, once in each round, when nothing is missing from it any more.
    /// The caller then calls [`stored`](Self::stored).
    pub fn take_saves(&mut self) -> Option<Vec<Saved>> {
        let is_copying = self.rounds.phase == Phase::Copying;
        let share = self
            .share
            .as_mut()
            .filter(|share| is_copying && !share.is_handed_over)?;
        share.is_handed_over = true;

        let saves = std::mem::take(&mut share.saves);
        Some(saves.into_values().collect())
    }

    pub fn stored(&mut self, round: Round, parts: Result<Vec<Part>, String>) {
        match parts {
            Ok(parts) if self.share_in(round).is_some() => self.answer(Standing::Stored(parts)),
            Ok(_) => {}
            Err(why) => self.fail(round, why),
        }
    }

    fn count(&mut self) {
        self.share = Some(Share {
            saves: BTreeMap::new(),
            unwritten: self.locals.len(),
            unconfirmed: BTreeSet::new(),
            is_handed_over: false,
        });

        for rank in self.own_ranks.clone() {
            if self.presence(rank) == Some(Presence::Joined) {
                let calls = self.ports.set_gate(rank, true);
                self.highest_due = self.highest_due.max(calls);
            }
        }
        self.answer(Standing::Counted(self.highest_due));

        if let Some(rank) = self
            .own_ranks
            .clone()
            .find(|&rank| self.has_finalized(rank))
        {
            self.fail_unless_saved(rank);
        }
    }

    /// While the nodes count, any `due` beyond this node's count may yet be the one to say yes.
    fn answer_due(&mut self, rank: Rank) {
        let known_through = match self.rounds.phase {
            Phase::Counting => self.highest_due,
            _ => u64::MAX,
        };
        let duties = &mut self.local(rank).duties;
        let Some(number) = duties
            .unanswered_due
            .take_if(|number| *number <= known_through)
        else {
            return;
        };

        duties.owed_save = duties.yes_at.remove(&number);
        let is_due = duties.owed_save.is_some();
        self.reply(rank, Reply::Due { is_due });
    }

    pub(super) fn adjust_gate(&mut self, rank: Rank) {
        let is_counting = self.rounds.phase == Phase::Counting;
        let local = self.local(rank);
        let duties = &local.duties;
        let is_closed = is_counting || !duties.yes_at.is_empty() || duties.owed_save.is_some();

        if local.presence == Presence::Joined {
            self.ports.set_gate(rank, is_closed);
        }
    }

    /// Whether the sender had saved in the present round, and the receiver has not.
    pub(super) fn is_from_after_save(&mut self, envelope: &Envelope) -> bool {
        self.share_in(envelope.after).is_some()
            && self.local(envelope.to).duties.saved_in < envelope.after
    }

    pub(super) fn log_if_in_flight(&mut self, envelope: &Envelope) {
        let round = self.rounds.number;
        let share = self.share.as_mut().filter(|_| envelope.after < round);
        let Some(saved) = share.and_then(|share| share.saves.get_mut(&envelope.to)) else {
            return;
        };

        saved.messages.push(envelope.clone());
        saved.late_cost += cost(envelope.data.len());
        if saved.late_cost > MAX_LATE_COST {
            let why = format!(
                "rank {} was sent over {} MiB between its save and those of its senders",
                envelope.to,
                MAX_LATE_COST >> 20
            );
            self.fail(round, why);
        }
    }

    fn send_markers(&mut self, round: Round) {
        for &node in &self.recipients {
            self.ports.forward(node, Transit::Marker(round));
        }

        // The node confirms to itself last, which also covers one that has sent nothing.
        if let Some(share) = &mut self.share {
            share.unconfirmed = self.recipients.clone();
            share.unconfirmed.insert(self.position);
        }
        self.note_marker_seen(round, self.position);
    }

    pub(super) fn note_marker_seen(&mut self, round: Round, node: u32) {
        let Some(share) = self.share_in(round) else {
            return;
        };

        let was_awaited = share.unconfirmed.remove(&node);
        if was_awaited && share.unconfirmed.is_empty() {
            self.answer(Standing::Saved);
        }
    }

    fn park(&mut self, rank: Rank) {
        let local = self.local(rank);
        local.duties.is_parked = true;

        let unreceived = local.unreceived.values_mut();
        let credits: Vec<_> = unreceived
            .map(|held| (held.envelope.from, std::mem::take(&mut held.credit)))
            .collect();
        for (sender, credit) in credits {
            self.give_credit(rank, sender, credit);
        }
    }

    pub(super) fn fail_unless_saved(&mut self, rank: Rank) {
        let round = self.rounds.number;
        if self.local(rank).duties.saved_in < round {
            self.fail(round, format!("rank {rank} has finished"));
        }
    }

    fn fail(&mut self, round: Round, why: String) {
        if self.share_in(round).is_some() {
            self.answer(Standing::Failed(why));
            self.end_share();
        }
    }

    /// Lets the ranks go on as if there had been no round.
    fn end_share(&mut self) {
        self.share = None;
        for rank in self.own_ranks.clone() {
            self.offer_withheld(rank);

            let was_parked = std::mem::take(&mut self.local(rank).duties.is_parked);
            if was_parked {
                self.reply(rank, Reply::Done);
            }
        }
    }

    fn answer(&mut self, standing: Standing) {
        let round = self.rounds.number;
        self.ports.answer(Some(Answer { round, standing }));
    }

    fn share_in(&mut self, round: Round) -> Option<&mut Share> {
        self.share.as_mut().filter(|_| round == self.rounds.number)
    }
}
