//! The messages that a rank has been passed, and how much it may send. There is no I/O here.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    Message, Rank,
    protocol::{CREDIT_STEP, Reply, Request, WINDOW, cost},
};

#[derive(Default)]
pub struct Mailbox {
    /// By tag, sender and id. Ids rise in the order of arrival.
    by_source: BTreeMap<(i32, Rank, u64), Vec<u8>>,
    /// The sender of each message, by tag and id.
    by_arrival: BTreeMap<(i32, u64), Rank>,
    waiting_cost: BTreeMap<Rank, u64>,
    withheld: BTreeSet<(Rank, i32)>,
    /// The cost of what was sent to each rank, and not yet credited.
    outstanding: BTreeMap<Rank, u64>,
    receipts: Vec<u64>,
    receipts_cost: u64,
}

/// A message that is in the mailbox.
#[derive(Debug, Clone, Copy)]
pub struct Found {
    key: (i32, Rank, u64),
    pub bytes: usize,
}

impl Mailbox {
    /// Takes in what the agent sends unasked, and gives back any other reply.
    pub fn absorb(&mut self, reply: Reply, data: Vec<u8>) -> Option<Reply> {
        match reply {
            Reply::Message { id, from, tag, .. } => {
                // A sender's messages keep their order, so those that were withheld now follow.
                self.withheld.retain(|(sender, _)| *sender != from);
                *self.waiting_cost.entry(from).or_default() += cost(data.len());
                self.by_arrival.insert((tag, id), from);
                self.by_source.insert((tag, from, id), data);
            }
            Reply::Withheld { from, tag } => {
                self.withheld.insert((from, tag));
            }
            Reply::Credit { to, cost } => {
                let outstanding = self.outstanding.entry(to).or_default();
                *outstanding = outstanding.saturating_sub(cost);
            }
            answer => return Some(answer),
        }
        None
    }

    /// The oldest message with this tag, from one rank or from any.
    pub fn find(&self, from: Option<Rank>, tag: i32) -> Option<Found> {
        let source = match from {
            Some(source) => source,
            None => *self.by_arrival.range((tag, 0)..=(tag, u64::MAX)).next()?.1,
        };

        let keys = (tag, source, 0)..=(tag, source, u64::MAX);
        let (&key, data) = self.by_source.range(keys).next()?;
        Some(Found {
            key,
            bytes: data.len(),
        })
    }

    pub fn take(&mut self, found: Found) -> Message {
        let (tag, source, id) = found.key;
        self.by_arrival.remove(&(tag, id));
        let data = self.by_source.remove(&found.key).unwrap_or_default();

        let waiting = self.waiting_cost.entry(source).or_default();
        *waiting = waiting.saturating_sub(cost(data.len()));
        self.receipts.push(id);
        self.receipts_cost += cost(data.len());
        Message { source, data }
    }

    /// Whether such a message was withheld. It says so only once.
    pub fn take_withheld(&mut self, from: Rank, tag: i32) -> bool {
        self.withheld.remove(&(from, tag))
    }

    /// Whether the receipts must go now, and cannot wait for the next request.
    pub fn owes_receipts(&self) -> bool {
        self.receipts_cost >= CREDIT_STEP
    }

    /// They must go ahead of every other request, so that a save finds the agent up to date.
    pub fn take_receipts(&mut self) -> impl Iterator<Item = Request> {
        self.receipts_cost = 0;
        self.receipts.drain(..).map(|id| Request::Received { id })
    }

    pub fn may_send(&self, to: Rank) -> bool {
        self.outstanding.get(&to).is_none_or(|cost| *cost < WINDOW)
    }

    pub fn note_sent(&mut self, to: Rank, bytes: usize) {
        *self.outstanding.entry(to).or_default() += cost(bytes);
    }

    /// Whether so much from this rank waits here that its next send might wait too.
    pub fn is_far_behind(&self, from: Rank) -> bool {
        self.waiting_cost
            .get(&from)
            .is_some_and(|cost| *cost >= WINDOW / 2)
    }
}
