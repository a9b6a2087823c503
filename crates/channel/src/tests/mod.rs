//! Real nodes, rounds and mailboxes, joined by queues that the tests empty in any order.

mod cases;
mod model;

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;
use wikigate_rank::{Rank, protocol::Reply};

use crate::{Answer, Ports, Transit};

#[derive(Default)]
struct Queues {
    to_ranks: BTreeMap<Rank, VecDeque<(Reply, Bytes)>>,
    to_nodes: BTreeMap<u32, VecDeque<Transit>>,
    gates: BTreeMap<Rank, Gate>,
    answer: Option<Answer>,
}

#[derive(Default)]
struct Gate {
    calls: u64,
    is_closed: bool,
}

impl Ports for Queues {
    fn reply(&mut self, rank: Rank, reply: Reply, data: Bytes) {
        assert_eq!(Reply::decode(&reply.encode()), Some(reply));
        self.to_ranks
            .entry(rank)
            .or_default()
            .push_back((reply, data));
    }

    fn forward(&mut self, node: u32, transit: Transit) {
        self.to_nodes.entry(node).or_default().push_back(transit);
    }

    fn set_gate(&mut self, rank: Rank, is_closed: bool) -> u64 {
        let gate = self.gates.entry(rank).or_default();
        gate.is_closed = is_closed;
        gate.calls
    }

    fn answer(&mut self, answer: Option<Answer>) {
        self.answer = answer;
    }
}
