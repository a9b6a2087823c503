//! The agent's end of the rank channel. The rules are in `wikigate_channel`.
//!
//! | Module | Job |
//! |---|---|
//! | `session` | Serve one rank's socket |
//! | `turns` | Refuse requests that run ahead of the replies |
//! | `peers` | Connect to the step's other nodes, when a message first needs that |
//! | `copies` | Store and copy the parts of a round, and fetch those that ranks resume from |
//! | `wiring` | Carry the rules' effects to those tasks |
//!
//! A message takes three hops: to the sender's agent, to the receiver's, and to the receiver. It does
//! not pass the shim, so the agent reads a rank's headers itself. It never looks into the data.

mod copies;
mod peers;
mod session;
mod turns;
mod wiring;

use std::{
    collections::HashMap,
    convert::Infallible,
    path::PathBuf,
    sync::{Arc, Mutex, OnceLock, Weak},
};

use tokio::sync::{OnceCell, Semaphore, mpsc, watch};
use tokio_util::sync::{CancellationToken, DropGuard};
use wikigate_channel::Node;
use wikigate_core::hostlist::Name;
use wikigate_host::{lock, quota::Grant};
use wikigate_pmi::{Mapping, Rank};
use wikigate_wire::{
    Blame, Endpoint, Fault,
    checkpoint::{ChannelCall, ChannelOrder, ChannelReport, Origin, Restore},
    launch::{Attempt, Launch, Ranks, Up},
};

use self::wiring::Wiring;
use super::{Launcher, budgets::Budgets, checkpoints::Store};
use crate::membership::Membership;

/// How many parts one step fetches at once.
const FETCHES: usize = 4;

/// The channels of the steps that have a share on this node.
pub(super) type Channels = HashMap<(Attempt, u64), Weak<Channel>>;

/// It lasts until the whole step is over, so that the messages of ranks that have ended still leave.
pub(super) struct Channel {
    /// What this node says to the step's others.
    introduction: ChannelCall,
    user: String,
    budgets: Budgets,
    uid: OnceCell<u32>,
    size: u32,
    hostlist: String,
    node_names: OnceLock<Vec<Name>>,
    endpoints: Mutex<HashMap<Name, Endpoint>>,

    node: Mutex<Node<Wiring>>,
    origin: watch::Sender<Option<Origin>>,
    report: watch::Sender<ChannelReport>,
    /// Set once a rank has come. Until then, neither the gateway nor the root hears of the channel.
    is_in_use: watch::Sender<bool>,
    /// How many connections to other nodes are being opened.
    dialling: watch::Sender<usize>,
    fetches: Semaphore,

    gate_file: PathBuf,
    membership: Arc<Membership>,
    store: Arc<Store>,
    upward: mpsc::UnboundedSender<Up>,
    closed: CancellationToken,
}

/// The abstract name of the socket for a node's ranks. Other users cannot guess it and take it first.
pub(super) fn socket_name(launch: &Launch, position: u32) -> String {
    let text = format!("{} {} {position}", launch.secret, launch.step);
    format!("wikigate-{}", &blake3::hash(text.as_bytes()).to_hex()[..32])
}

impl Launcher {
    /// Listens for this node's ranks, until the guard is dropped.
    pub(super) fn open_channel(
        &self,
        launch: &Launch,
        ranks: &Ranks,
        mapping: &Mapping,
        position: u32,
        upward: mpsc::UnboundedSender<Up>,
    ) -> (Arc<Channel>, DropGuard) {
        let may_resume = launch.attempt.number > 0 && ranks.name.is_some();
        let report = watch::Sender::new(ChannelReport {
            step: launch.step,
            name: ranks.name,
            ranks: mapping.ranks_on(position),
            size: mapping.size(),
            restore: if may_resume {
                Restore::Asking
            } else {
                Restore::Told
            },
            answer: None,
            round: 0,
        });

        let channel = Arc::new(Channel {
            introduction: ChannelCall {
                attempt: launch.attempt,
                step: launch.step,
                secret: launch.secret.clone(),
                position,
            },
            user: launch.user.clone(),
            budgets: self.budgets.clone(),
            uid: OnceCell::new(),
            size: mapping.size(),
            hostlist: ranks.hostlist.clone(),
            node_names: OnceLock::new(),
            endpoints: Mutex::default(),
            node: Mutex::new(Node::new(
                mapping.clone(),
                position,
                Wiring::new(report.clone()),
            )),
            origin: watch::Sender::new((!may_resume).then_some(Origin::Beginning)),
            report,
            is_in_use: watch::Sender::default(),
            dialling: watch::Sender::default(),
            fetches: Semaphore::new(FETCHES),
            gate_file: self.gate_file.clone(),
            membership: self.membership.clone(),
            store: self.checkpoints.clone(),
            upward,
            closed: CancellationToken::new(),
        });
        channel.listen(&socket_name(launch, position));

        let mut channels = lock(&self.channels);
        channels.retain(|_, channel| channel.strong_count() > 0);
        channels.insert((launch.attempt, launch.step), Arc::downgrade(&channel));

        let guard = channel.closed.clone().drop_guard();
        (channel, guard)
    }

    pub(super) fn channel(&self, attempt: Attempt, step: u64) -> Option<Arc<Channel>> {
        lock(&self.channels).get(&(attempt, step))?.upgrade()
    }

    /// Keeps the gateway told about a channel, once it is in use.
    pub(super) async fn report_on(&self, channel: &Channel) -> Infallible {
        until(&channel.is_in_use, |is_in_use| *is_in_use).await;

        let mut reports = channel.report.subscribe();
        loop {
            let report = reports.borrow_and_update().clone();
            self.change(|attempts| attempts.report_channel(channel.introduction.attempt, report));
            // The channel holds the sending end, so this cannot fail.
            let _ = reports.changed().await;
        }
    }
}

impl Channel {
    pub fn obey(self: &Arc<Self>, order: ChannelOrder) {
        if order.origin.is_some() && self.origin.borrow().is_none() {
            // A rank that learns its origin may report a loss at once, which must come last.
            self.report
                .send_modify(|report| report.restore = Restore::Told);
            self.origin.send_replace(order.origin);
        }

        let Some(round) = order.round else {
            return;
        };
        self.report.send_if_modified(|report| {
            let is_new = round.rounds.number > report.round;
            report.round = report.round.max(round.rounds.number);
            is_new
        });

        let saves = self.apply(|node| {
            node.obey(round.rounds);
            node.take_saves()
        });
        if let Some(saves) = saves {
            self.spawn(self.clone().store_and_copy(round, saves));
        }
    }

    pub fn has_finalized(&self, rank: Rank) -> bool {
        lock(&self.node).has_finalized(rank)
    }

    /// Acts on the rules, and opens the connections that their effects need.
    fn apply<T>(self: &Arc<Self>, act: impl FnOnce(&mut Node<Wiring>) -> T) -> T {
        let mut node = lock(&self.node);
        let result = act(&mut node);

        for (position, queue) in node.ports.undialled.drain(..) {
            self.dialling.send_modify(|count| *count += 1);
            self.dial(position, queue);
        }
        result
    }

    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(self.closed.clone().run_until_cancelled_owned(task));
    }

    /// The step cannot go on, though its ranks have done nothing wrong.
    fn fail_step(&self, error: anyhow::Error) {
        let fault = Fault::new(self.membership.name(), Blame::Interruption, error);
        self.tell_root(Up::fault(fault));
    }

    /// To wait for room could be a deadlock, as when all ranks send before any receives. So without
    /// room the step fails, and this never returns.
    async fn room_for_message(&self, bytes: usize) -> Grant<String> {
        match self.budgets.add_message(&self.user, bytes) {
            Ok(grant) => grant,
            Err(error) => {
                self.refuse_step(&error);
                std::future::pending().await
            }
        }
    }

    /// The step has asked for too much, and would do so again.
    fn refuse_step(&self, error: &anyhow::Error) {
        self.tell_root(Up::failed(format!("{}: {error}", self.membership.name())));
    }

    fn tell_root(&self, message: Up) {
        // Without a receiver the step is over, and nobody wants the message.
        let _ = self.upward.send(message);
    }
}

async fn until<T>(value: &watch::Sender<T>, holds: impl FnMut(&T) -> bool) {
    // The caller holds the sending end, so this cannot fail.
    let _ = value.subscribe().wait_for(holds).await;
}
