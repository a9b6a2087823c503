//! The queues by which the rules' effects reach ranks and other nodes. The senders' windows bound
//! what waits in them.

use std::fs::File;

use bytes::Bytes;
use foldhash::HashMap;
use tokio::sync::{
    mpsc::{self, UnboundedReceiver, UnboundedSender},
    watch,
};
use wikigate_channel::{Answer, Ports, Transit};
use wikigate_pmi::Rank;
use wikigate_rank::{gate, protocol::Reply};
use wikigate_wire::checkpoint::ChannelReport;

pub(super) struct Wiring {
    ranks: HashMap<Rank, (UnboundedSender<Frame>, File)>,
    peers: HashMap<u32, UnboundedSender<Transit>>,
    /// The queues of the nodes that have no connection yet.
    pub undialled: Vec<(u32, UnboundedReceiver<Transit>)>,
    report: watch::Sender<ChannelReport>,
}

pub(super) struct Frame {
    pub reply: Reply,
    pub data: Bytes,
    pub file: Option<File>,
}

impl Frame {
    pub fn new(reply: Reply, file: Option<File>) -> Self {
        Self {
            reply,
            data: Bytes::new(),
            file,
        }
    }
}

impl Wiring {
    pub fn new(report: watch::Sender<ChannelReport>) -> Self {
        Self {
            ranks: HashMap::default(),
            peers: HashMap::default(),
            undialled: Vec::new(),
            report,
        }
    }

    pub fn add_rank(&mut self, rank: Rank, gate: File) -> UnboundedReceiver<Frame> {
        let (queue, frames) = mpsc::unbounded_channel();
        self.ranks.insert(rank, (queue, gate));
        frames
    }

    /// Gives the queue for a node that has called, unless this one has called it too. Each then sends
    /// on the connection that it opened itself, so the order holds.
    pub fn add_peer(&mut self, position: u32) -> Option<UnboundedReceiver<Transit>> {
        if self.peers.contains_key(&position) {
            return None;
        }

        let (queue, transits) = mpsc::unbounded_channel();
        self.peers.insert(position, queue);
        Some(transits)
    }

    pub fn send(&self, rank: Rank, frame: Frame) {
        if let Some((queue, _)) = self.ranks.get(&rank) {
            // A rank that has ended needs no reply.
            let _ = queue.send(frame);
        }
    }
}

impl Ports for Wiring {
    fn reply(&mut self, rank: Rank, reply: Reply, data: Bytes) {
        self.send(
            rank,
            Frame {
                reply,
                data,
                file: None,
            },
        );
    }

    fn forward(&mut self, node: u32, transit: Transit) {
        if let Some(transits) = self.add_peer(node) {
            self.undialled.push((node, transits));
        }
        if let Some(queue) = self.peers.get(&node) {
            // The loss of the connection has failed the step already.
            let _ = queue.send(transit);
        }
    }

    fn set_gate(&mut self, rank: Rank, is_closed: bool) -> u64 {
        // A seek fails only if the rank has moved the offset out of range. That spoils its own count.
        let calls = self
            .ranks
            .get(&rank)
            .and_then(|(_, file)| gate::set_closed(file, is_closed).ok());
        calls.unwrap_or(0)
    }

    fn answer(&mut self, answer: Option<Answer>) {
        self.report.send_modify(|report| report.answer = answer);
    }
}
