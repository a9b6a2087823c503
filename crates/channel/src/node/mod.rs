//! One node's part in the channel: its ranks, and the messages that they have not received.

mod round;

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    ops::Range,
};

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use wikigate_pmi::Mapping;
use wikigate_rank::{
    Rank,
    protocol::{CREDIT_STEP, Reply, WINDOW, cost},
};

pub use self::round::Saved;
use self::round::{Duties, Share};
use crate::{Answer, Round, Rounds};

/// Where a node's effects go. Each way must keep its order, and none may wait.
pub trait Ports {
    fn reply(&mut self, rank: Rank, reply: Reply, data: Bytes);
    /// To the node at this position in the step.
    fn forward(&mut self, node: u32, transit: Transit);
    /// Returns how often the rank had called `due` at that moment.
    fn set_gate(&mut self, rank: Rank, is_closed: bool) -> u64;
    /// What the gateway must be told, in place of any earlier answer.
    fn answer(&mut self, answer: Option<Answer>);
}

/// What one node sends another.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Transit {
    Message(Envelope),
    Credit {
        sender: Rank,
        receiver: Rank,
        cost: u64,
    },
    /// It follows all that the node's ranks sent before their saves.
    Marker(Round),
    MarkerSeen(Round),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Envelope {
    pub from: Rank,
    pub to: Rank,
    pub tag: i32,
    /// The last round in which the sender had saved, or 0.
    pub after: Round,
    pub data: Bytes,
}

/// What no rank does that uses the library.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Violation {
    #[error("rank {0} is not on this node")]
    NotHere(Rank),
    #[error("rank {0} has joined the channel before")]
    Repeated(Rank),
    #[error("there is no rank {0}")]
    NoSuchRank(Rank),
    #[error("a rank sends more than it has credit for")]
    OverWindow,
    #[error("a request comes out of turn")]
    OutOfTurn,
}

pub struct Node<P> {
    pub ports: P,
    mapping: Mapping,
    position: u32,
    own_ranks: Range<Rank>,
    locals: Vec<Local>,
    /// The nodes that have been sent a message, and so need a marker.
    recipients: BTreeSet<u32>,
    /// The gateway's last word.
    rounds: Rounds,
    /// This node's work in the latest round, unless that is over for it.
    share: Option<Share>,
    /// No rank of this node has passed a higher `due` since the latest round closed the gates.
    highest_due: u64,
}

#[derive(Default)]
struct Local {
    presence: Presence,
    /// Messages that the rank cannot be passed yet, in the order of their arrival.
    withheld: VecDeque<Held>,
    /// Messages that it has been passed, by id.
    unreceived: BTreeMap<u64, Held>,
    last_id: u64,
    /// The cost of what it has sent to each rank, and not been credited.
    outstanding: BTreeMap<Rank, u64>,
    /// The credit that has built up for each sender.
    owed: BTreeMap<Rank, u64>,
    duties: Duties,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Presence {
    #[default]
    Awaited,
    Joined,
    Finalized,
}

struct Held {
    envelope: Envelope,
    /// What the sender gets back once the message is received.
    credit: u64,
}

impl<P: Ports> Node<P> {
    pub fn new(mapping: Mapping, position: u32, ports: P) -> Self {
        let own_ranks = mapping.ranks_on(position);
        Self {
            ports,
            mapping,
            position,
            locals: own_ranks.clone().map(|_| Local::default()).collect(),
            own_ranks,
            recipients: BTreeSet::new(),
            rounds: Rounds::default(),
            share: None,
            highest_due: 0,
        }
    }

    pub fn check_joinable(&self, rank: Rank) -> Result<(), Violation> {
        match self.presence(rank) {
            None => Err(Violation::NotHere(rank)),
            Some(Presence::Awaited) => Ok(()),
            Some(_) => Err(Violation::Repeated(rank)),
        }
    }

    /// `restored` are the messages in the rank's part of the checkpoint. The methods that take a
    /// rank's requests are only for a rank that has joined.
    pub fn join(&mut self, rank: Rank, restored: Vec<Envelope>) -> Result<(), Violation> {
        self.check_joinable(rank)?;
        let local = self.local(rank);
        local.presence = Presence::Joined;
        let early = std::mem::take(&mut local.withheld);

        // The senders of restored messages have begun again with a whole window.
        for envelope in restored {
            self.offer(Held {
                envelope,
                credit: 0,
            });
        }
        for held in early {
            self.offer(held);
        }
        self.adjust_gate(rank);
        Ok(())
    }

    pub fn send(&mut self, from: Rank, to: Rank, tag: i32, data: Bytes) -> Result<(), Violation> {
        let node = self.mapping.node_of(to).ok_or(Violation::NoSuchRank(to))?;
        let local = self.local(from);
        let outstanding = local.outstanding.entry(to).or_default();
        if *outstanding >= WINDOW {
            return Err(Violation::OverWindow);
        }
        *outstanding += cost(data.len());

        let after = local.duties.saved_in;
        if node != self.position {
            self.recipients.insert(node);
        }
        self.route(
            node,
            Transit::Message(Envelope {
                from,
                to,
                tag,
                after,
                data,
            }),
        );
        Ok(())
    }

    pub fn received(&mut self, rank: Rank, id: u64) -> Result<(), Violation> {
        let held = self.local(rank).unreceived.remove(&id);
        let held = held.ok_or(Violation::OutOfTurn)?;
        self.give_credit(rank, held.envelope.from, held.credit);
        Ok(())
    }

    /// Messages to the rank are dropped from now on, so that no sender waits for it.
    pub fn finalize(&mut self, rank: Rank) {
        self.fail_unless_saved(rank);

        let local = self.local(rank);
        local.presence = Presence::Finalized;
        let unreceived = std::mem::take(&mut local.unreceived);
        let withheld = std::mem::take(&mut local.withheld);
        for held in unreceived.into_values().chain(withheld) {
            self.offer(held);
        }
    }

    pub fn has_finalized(&self, rank: Rank) -> bool {
        self.presence(rank) == Some(Presence::Finalized)
    }

    /// Takes what the node at position `from` has sent. What is not for this node is dropped.
    pub fn take(&mut self, from: u32, transit: Transit) {
        match transit {
            Transit::Message(envelope) if self.own_ranks.contains(&envelope.to) => {
                self.arrive(envelope)
            }
            Transit::Credit {
                sender,
                receiver,
                cost,
            } if self.presence(sender) == Some(Presence::Joined) => {
                let outstanding = self.local(sender).outstanding.entry(receiver).or_default();
                *outstanding = outstanding.saturating_sub(cost);
                self.reply(sender, Reply::Credit { to: receiver, cost });
            }
            Transit::Marker(round) => self.ports.forward(from, Transit::MarkerSeen(round)),
            Transit::MarkerSeen(round) => self.note_marker_seen(round, from),
            Transit::Message(_) | Transit::Credit { .. } => {}
        }
    }

    fn arrive(&mut self, envelope: Envelope) {
        let rank = envelope.to;
        let mut credit = cost(envelope.data.len());
        self.log_if_in_flight(&envelope);

        // A rank that waits to be stopped receives nothing, and must not keep others from their saves.
        if self.local(rank).duties.is_parked {
            self.give_credit(rank, envelope.from, std::mem::take(&mut credit));
        }
        self.offer(Held { envelope, credit });
    }

    /// Passes a message to its rank, keeps it for later, or drops it.
    fn offer(&mut self, held: Held) {
        let Envelope { from, to, tag, .. } = held.envelope;
        let is_early = self.is_from_after_save(&held.envelope);
        let local = self.local(to);

        match local.presence {
            Presence::Finalized => self.give_credit(to, from, held.credit),
            Presence::Awaited => local.withheld.push_back(held),
            Presence::Joined if is_early => {
                local.withheld.push_back(held);
                self.reply(to, Reply::Withheld { from, tag });
            }
            Presence::Joined => {
                local.last_id += 1;
                let id = local.last_id;
                let data = held.envelope.data.clone();
                local.unreceived.insert(id, held);

                let bytes = data.len() as u32;
                self.ports.reply(
                    to,
                    Reply::Message {
                        id,
                        from,
                        tag,
                        bytes,
                    },
                    data,
                );
            }
        }
    }

    fn offer_withheld(&mut self, rank: Rank) {
        for held in std::mem::take(&mut self.local(rank).withheld) {
            self.offer(held);
        }
    }

    fn give_credit(&mut self, receiver: Rank, sender: Rank, credit: u64) {
        let owed = self.local(receiver).owed.entry(sender).or_default();
        *owed += credit;
        if *owed < CREDIT_STEP {
            return;
        }

        let cost = std::mem::take(owed);
        if let Some(node) = self.mapping.node_of(sender) {
            self.route(
                node,
                Transit::Credit {
                    sender,
                    receiver,
                    cost,
                },
            );
        }
    }

    fn route(&mut self, node: u32, transit: Transit) {
        if node == self.position {
            self.take(node, transit);
        } else {
            self.ports.forward(node, transit);
        }
    }

    fn reply(&mut self, rank: Rank, reply: Reply) {
        self.ports.reply(rank, reply, Bytes::new());
    }

    fn presence(&self, rank: Rank) -> Option<Presence> {
        let index = rank.checked_sub(self.own_ranks.start)?;
        self.locals.get(index as usize).map(|local| local.presence)
    }

    /// The rank must be one of this node's.
    fn local(&mut self, rank: Rank) -> &mut Local {
        &mut self.locals[(rank - self.own_ranks.start) as usize]
    }
}
