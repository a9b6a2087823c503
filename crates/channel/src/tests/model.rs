//! Random programs, with rounds, lost orders and crashes at any moment.
//!
//! A program's state is how many messages it has sent and received, for each peer and tag. Each
//! message holds its own number, so a lost, repeated or overtaken one shows when it is received, or
//! when the counts are compared in the end.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;
use fastrand::Rng;
use wikigate_pmi::Mapping;
use wikigate_rank::{
    Rank,
    mailbox::Mailbox,
    protocol::{Reply, Request},
};

use super::Queues;
use crate::{Answer, Node, Round, Rounds, Verdict, part};

const TAGS: i32 = 2;

#[derive(Clone, Default)]
struct State {
    sent: BTreeMap<(Rank, i32), u64>,
    received: BTreeMap<(Rank, i32), u64>,
}

/// A rank's state, and the rest of its part's file.
type Checkpoint = BTreeMap<Rank, (State, Vec<u8>)>;

#[derive(Default)]
struct Program {
    has_joined: bool,
    state: State,
    mailbox: Mailbox,
    requests: VecDeque<(Request, Bytes)>,
    /// The request whose answer it waits for.
    asked: Option<Request>,
    is_due: bool,
    /// The state that it handed over last.
    saved: State,
}

/// All that a crash destroys.
struct Attempt {
    nodes: Vec<Node<Queues>>,
    programs: Vec<Program>,
    rounds: Rounds,
    heard: Vec<Option<Answer>>,
    /// The first answer that any rank got to each `due`.
    dues: BTreeMap<u64, bool>,
    written: BTreeMap<(Round, Rank), State>,
    copied: BTreeMap<Round, Checkpoint>,
}

struct Model {
    random: Rng,
    mapping: Mapping,
    attempt: Attempt,
    last_round: Round,
    checkpoint: Checkpoint,
    commits: usize,
    restored_messages: usize,
}

#[test]
fn no_message_is_lost_or_repeated_whatever_rounds_and_crashes_come_between() {
    let mut commits = 0;
    let mut restored_messages = 0;

    for seed in 0..200 {
        println!("seed {seed}");
        let mut model = Model::new(seed);
        for _ in 0..6000 {
            model.take_a_step();
        }
        model.finish();

        commits += model.commits;
        restored_messages += model.restored_messages;
    }

    println!("{commits} checkpoints, {restored_messages} restored messages");
    assert!(
        commits > 500 && restored_messages > 500,
        "the model no longer reaches its cases"
    );
}

impl Attempt {
    fn new(mapping: &Mapping) -> Self {
        let positions = 0..mapping.counts().count() as u32;
        let node = |position| Node::new(mapping.clone(), position, Queues::default());

        Self {
            nodes: positions.clone().map(node).collect(),
            programs: (0..mapping.size()).map(|_| Program::default()).collect(),
            rounds: Rounds::default(),
            heard: positions.map(|_| None).collect(),
            dues: BTreeMap::new(),
            written: BTreeMap::new(),
            copied: BTreeMap::new(),
        }
    }
}

impl Model {
    fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let mapping: Mapping = (0..random.u32(1..=3)).map(|_| random.u32(1..=2)).collect();

        Self {
            attempt: Attempt::new(&mapping),
            random,
            mapping,
            last_round: 0,
            checkpoint: Checkpoint::new(),
            commits: 0,
            restored_messages: 0,
        }
    }

    fn take_a_step(&mut self) {
        let rank = self.random.u32(..self.mapping.size());
        let node = self.random.usize(..self.attempt.nodes.len());
        let other = self.random.usize(..self.attempt.nodes.len());

        match self.random.u32(..1500) {
            0 => self.attempt = Attempt::new(&self.mapping),
            1..=2 if self.attempt.rounds.is_open() => self.attempt.rounds.abandon(),
            3..=80 => self.run_gateway(node),
            81..=150 => self.give_orders(node),
            151..=400 => self.carry(node, other),
            401..=750 => self.serve_request(rank),
            751..=1150 => self.read_reply(rank),
            _ => self.run_program(rank),
        }
    }

    /// Lets all that is on its way arrive, and compares the counts.
    fn finish(&mut self) {
        self.attempt.rounds.abandon();
        let nodes = self.attempt.nodes.len();
        let size = self.mapping.size();
        (0..nodes).for_each(|node| self.give_orders(node));
        (0..size).for_each(|rank| self.join(rank));

        while !self.is_quiet() {
            for rank in 0..size {
                self.serve_request(rank);
                self.read_reply(rank);
            }
            (0..nodes * nodes).for_each(|pair| self.carry(pair / nodes, pair % nodes));
        }

        for (rank, program) in (0..).zip(&mut self.attempt.programs) {
            assert_eq!(program.asked, None, "rank {rank} is left waiting");
            for tag in 0..TAGS {
                while program.receive(None, tag) {}
            }
        }
        for (sender, program) in (0..).zip(&self.attempt.programs) {
            for (receiver, peer) in (0..).zip(&self.attempt.programs) {
                for tag in 0..TAGS {
                    let sent = program.state.sent.get(&(receiver, tag));
                    assert_eq!(sent, peer.state.received.get(&(sender, tag)));
                }
            }
        }
    }

    fn is_quiet(&self) -> bool {
        let is_empty = |node: &Node<Queues>| {
            node.ports.to_ranks.values().all(VecDeque::is_empty)
                && node.ports.to_nodes.values().all(VecDeque::is_empty)
        };
        self.attempt.nodes.iter().all(is_empty)
            && self
                .attempt
                .programs
                .iter()
                .all(|program| program.requests.is_empty())
    }

    /// Hears one node, and takes the round further or begins one.
    fn run_gateway(&mut self, node: usize) {
        let attempt = &mut self.attempt;
        attempt.heard[node] = attempt.nodes[node].ports.answer.clone();

        if !attempt.rounds.is_open() {
            self.last_round += 1;
            attempt
                .rounds
                .begin(self.last_round, self.random.u32(..8) == 0);
            return;
        }

        let verdict = attempt
            .rounds
            .hear(attempt.heard.iter().map(Option::as_ref));
        if let Verdict::Committed(_) = verdict {
            self.checkpoint = attempt.copied.remove(&attempt.rounds.number).unwrap();
            assert_eq!(self.checkpoint.len(), attempt.programs.len());
            self.commits += 1;
            if attempt.rounds.stops {
                self.attempt = Attempt::new(&self.mapping);
            }
        }
    }

    fn give_orders(&mut self, node: usize) {
        let attempt = &mut self.attempt;
        let node = &mut attempt.nodes[node];
        node.obey(attempt.rounds);
        let Some(saves) = node.take_saves() else {
            return;
        };

        let round = attempt.rounds.number;
        for saved in saves {
            let state = attempt.written[&(round, saved.rank)].clone();
            let tail = part::encode_tail(0, &saved.messages);
            attempt
                .copied
                .entry(round)
                .or_default()
                .insert(saved.rank, (state, tail));
        }
        let has_room = self.random.u32(..20) > 0;
        node.stored(round, has_room.then(Vec::new).ok_or("no room".into()));
    }

    fn carry(&mut self, from: usize, to: usize) {
        let nodes = &mut self.attempt.nodes;
        let queue = nodes[from].ports.to_nodes.entry(to as u32).or_default();
        if let Some(transit) = queue.pop_front() {
            nodes[to].take(from as u32, transit);
        }
    }

    fn serve_request(&mut self, rank: Rank) {
        let attempt = &mut self.attempt;
        let node = &mut attempt.nodes[self.mapping.node_of(rank).unwrap() as usize];
        let program = &mut attempt.programs[rank as usize];
        let Some((request, data)) = program.requests.pop_front() else {
            return;
        };

        match Request::decode(&request.encode()).unwrap() {
            Request::Send { to, tag, .. } => node.send(rank, to, tag, data).unwrap(),
            Request::Received { id } => node.received(rank, id).unwrap(),
            Request::Stuck { from } => node.stuck(rank, from),
            Request::Due { number } => node.due(rank, number),
            Request::Save { bytes } => {
                if let Some(round) = node.begin_save(rank, bytes).unwrap() {
                    attempt.written.insert((round, rank), program.saved.clone());
                    let error = i32::from(self.random.u32(..50) == 0);
                    program.request(Request::Written { error }, Bytes::new());
                }
            }
            Request::Written { error: 0 } => node.end_save(rank, Ok(())).unwrap(),
            Request::Written { .. } => node.end_save(rank, Err("no room".into())).unwrap(),
            Request::Join { .. } | Request::Finalize => unreachable!(),
        }
    }

    fn read_reply(&mut self, rank: Rank) {
        let Some((reply, data)) = self
            .ports_of(rank)
            .to_ranks
            .entry(rank)
            .or_default()
            .pop_front()
        else {
            return;
        };
        let program = &mut self.attempt.programs[rank as usize];
        let Some(answer) = program.mailbox.absorb(reply, data.to_vec()) else {
            return;
        };

        match (program.asked.take(), answer) {
            (Some(Request::Due { number }), Reply::Due { is_due }) => {
                program.is_due = is_due;
                self.note_due(number, is_due);
            }
            (Some(Request::Save { .. }), Reply::Done) => {}
            other => panic!("rank {rank}: {other:?}"),
        }
    }

    fn run_program(&mut self, rank: Rank) {
        self.join(rank);
        let peer = self.random.u32(..self.mapping.size());
        let tag = self.random.i32(0..TAGS);
        let program = &mut self.attempt.programs[rank as usize];
        if program.asked.is_some() {
            return;
        }

        match self.random.u32(..100) {
            0..70 if program.is_due => program.save(),
            0..30 => program.send(peer, tag),
            30..55 => drop(program.receive(None, tag)),
            55..70 => drop(program.receive(Some(peer), tag)),
            70 => program.wait_for(peer, tag),
            _ if program.is_due && self.random.u32(..30) > 0 => {}
            _ => self.call_due(rank),
        }
    }

    fn join(&mut self, rank: Rank) {
        let program = &mut self.attempt.programs[rank as usize];
        if program.has_joined {
            return;
        }
        program.has_joined = true;

        let mut messages = Vec::new();
        if let Some((state, tail)) = self.checkpoint.get(&rank) {
            program.state = state.clone();
            let logged = tail[..tail.len() - part::TRAILER_BYTES].to_vec();
            messages = part::decode_messages(logged.into(), rank).unwrap();
        }

        self.restored_messages += messages.len();
        let node = self.mapping.node_of(rank).unwrap();
        self.attempt.nodes[node as usize]
            .join(rank, messages)
            .unwrap();
    }

    fn call_due(&mut self, rank: Rank) {
        let gate = self.ports_of(rank).gates.entry(rank).or_default();
        gate.calls += 1;
        let number = gate.calls;
        let must_ask = gate.is_closed;

        let program = &mut self.attempt.programs[rank as usize];
        program.is_due = false;
        if must_ask {
            program.ask(Request::Due { number });
        } else {
            self.note_due(number, false);
        }
    }

    fn note_due(&mut self, number: u64, is_due: bool) {
        let first = *self.attempt.dues.entry(number).or_insert(is_due);
        assert_eq!(is_due, first, "ranks got different answers to due {number}");
    }

    fn ports_of(&mut self, rank: Rank) -> &mut Queues {
        &mut self.attempt.nodes[self.mapping.node_of(rank).unwrap() as usize].ports
    }
}

impl Program {
    fn send(&mut self, to: Rank, tag: i32) {
        let number = self.state.sent.entry((to, tag)).or_default();
        *number += 1;

        let data = Bytes::copy_from_slice(&number.to_le_bytes());
        self.request(Request::Send { to, tag, bytes: 8 }, data);
    }

    /// Returns whether there was a message.
    fn receive(&mut self, from: Option<Rank>, tag: i32) -> bool {
        let Some(found) = self.mailbox.find(from, tag) else {
            return false;
        };

        let message = self.mailbox.take(found);
        let number = self
            .state
            .received
            .entry((message.source, tag))
            .or_default();
        *number += 1;
        assert_eq!(message.data, number.to_le_bytes());
        true
    }

    fn wait_for(&mut self, from: Rank, tag: i32) {
        let is_stuck = self.mailbox.take_withheld(from, tag);
        if is_stuck {
            self.request(Request::Stuck { from }, Bytes::new());
        }
    }

    fn save(&mut self) {
        self.is_due = false;
        self.saved = self.state.clone();
        self.ask(Request::Save { bytes: 0 });
    }

    fn ask(&mut self, request: Request) {
        self.asked = Some(request);
        self.request(request, Bytes::new());
    }

    fn request(&mut self, request: Request, data: Bytes) {
        let receipts = self.mailbox.take_receipts();
        self.requests
            .extend(receipts.map(|receipt| (receipt, Bytes::new())));
        self.requests.push_back((request, data));
    }
}
