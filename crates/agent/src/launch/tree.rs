//! The branches below one member of a step's tree, which is an agent or `wikigate run`.

use std::{
    num::NonZeroU32,
    sync::{Arc, Mutex},
    time::Duration,
};

use tokio::{sync::mpsc, task::JoinSet};
use wikigate_core::route;
use wikigate_host::lock;
use wikigate_pmi::{Junction, Rank};
use wikigate_wire::{
    self as wire, AgentRequest, Connection, Encoded, Endpoint, Receiver, Sender,
    launch::{Down, Hop, Launch, MAX_STEP_MESSAGE_BYTES, Start, Up},
};

const CONNECT_WITHIN: Duration = Duration::from_secs(20);
/// Messages that may wait on their way up. With their limited size, this bounds the memory.
const QUEUE_UP: usize = 16;
/// Fewer may wait on their way down, since a user's own program can choose their size.
const QUEUE_DOWN: usize = 2;

/// Collects the branches, in the order of their ranks.
pub(super) struct Builder {
    first_ranks: Vec<Rank>,
    queues: Vec<mpsc::Sender<Down>>,
    to_inbox: mpsc::Sender<(usize, Up)>,
    messages: mpsc::Receiver<(usize, Up)>,
    tasks: JoinSet<()>,
}

/// One branch's ends of the queues.
pub(super) struct Branch {
    pub upward: Upward,
    pub downward: mpsc::Receiver<Down>,
}

#[derive(Clone)]
pub(super) struct Upward {
    index: usize,
    inbox: mpsc::Sender<(usize, Up)>,
}

/// What the branches send, merged. To drop it closes their connections, which kills their ranks.
pub(super) struct Inbox {
    junction: Arc<Mutex<Junction>>,
    messages: mpsc::Receiver<(usize, Up)>,
    unfinished: usize,
    _tasks: JoinSet<()>,
}

/// It is apart from the inbox, so that a signal gets down while output is held up.
#[derive(Clone)]
pub(super) struct Outbox {
    junction: Arc<Mutex<Junction>>,
    queues: Vec<mpsc::Sender<Down>>,
}

impl Builder {
    pub fn new() -> Self {
        let (to_inbox, messages) = mpsc::channel(QUEUE_UP);
        Self {
            first_ranks: Vec::new(),
            queues: Vec::new(),
            to_inbox,
            messages,
            tasks: JoinSet::new(),
        }
    }

    /// Adds a branch that the caller drives.
    pub fn add(&mut self, first_rank: Rank) -> Branch {
        let (queue, downward) = mpsc::channel(QUEUE_DOWN);
        let upward = Upward {
            index: self.queues.len(),
            inbox: self.to_inbox.clone(),
        };
        self.first_ranks.push(first_rank);
        self.queues.push(queue);
        Branch { upward, downward }
    }

    /// Splits the nodes into at most `width` branches, and starts the step on the first of each.
    pub fn add_nodes<Connecting>(
        &mut self,
        launch: &Encoded<Launch>,
        hops: &[Hop],
        width: NonZeroU32,
        connect: impl Fn(Endpoint) -> Connecting,
    ) where
        Connecting: Future<Output = wire::Result<Connection>> + Send + 'static,
    {
        for part in route::evenly(hops.len(), width.get() as usize) {
            let Some((head, below)) = hops[part].split_first() else {
                continue;
            };
            let start = Start {
                launch: launch.clone(),
                ticket: head.ticket.clone(),
                below: below.to_vec(),
                width,
            };
            let connecting = connect(head.endpoint.clone());
            let name = head.name.clone();
            let mut branch = self.add(head.first_rank);

            self.tasks.spawn(async move {
                if let Err(error) = follow_agent(connecting, start, &mut branch).await {
                    let failure = Up::failed(format!("lost the agent of {name}: {error}"));
                    branch.upward.send(failure).await;
                    branch.upward.send(Up::Done).await;
                }
            });
        }
    }

    pub fn finish(self) -> (Inbox, Outbox) {
        let junction = Arc::new(Mutex::new(Junction::new(self.first_ranks)));
        let inbox = Inbox {
            junction: junction.clone(),
            messages: self.messages,
            unfinished: self.queues.len(),
            _tasks: self.tasks,
        };
        let outbox = Outbox {
            junction,
            queues: self.queues,
        };
        (inbox, outbox)
    }
}

async fn follow_agent(
    connecting: impl Future<Output = wire::Result<Connection>>,
    start: Start,
    branch: &mut Branch,
) -> wire::Result<()> {
    let mut connection = wire::within(CONNECT_WITHIN, connecting).await?;
    connection.sender.send(&AgentRequest::Step(start)).await?;

    let receiving = async {
        branch.upward.relay(&mut connection.receiver).await?;
        branch.upward.send(Up::Done).await;

        // The connection stays open, since the job's exit status may follow.
        let _closed = connection.receiver.receive_frame(0).await;

        // The agent hangs up when the job is over, and then a hung branch must not be waited for.
        branch.upward.send(Up::failed("the job has ended")).await;
        Ok(())
    };
    tokio::select! {
        done = receiving => done,
        () = send_all(&mut branch.downward, &mut connection.sender) => Ok(()),
    }
}

/// Never returns: if the peer is gone, the receiving side learns that after its last messages.
async fn send_all(queue: &mut mpsc::Receiver<Down>, sender: &mut Sender) {
    while let Some(message) = queue.recv().await {
        if let Err(error) = sender.send(&message).await {
            tracing::debug!(%error, "a branch of a step takes no more messages");
            break;
        }
    }
    queue.close();
    std::future::pending().await
}

impl Upward {
    pub async fn send(&self, message: Up) {
        // Without an inbox the step is being torn down, and nobody wants the message.
        let _ = self.inbox.send((self.index, message)).await;
    }

    /// Passes on what a peer sends, up to its `Done`, which is left to the caller.
    pub async fn relay(&self, receiver: &mut Receiver) -> wire::Result<()> {
        loop {
            match receiver.receive(MAX_STEP_MESSAGE_BYTES).await? {
                Up::Done => return Ok(()),
                message => self.send(message).await,
            }
        }
    }
}

impl Inbox {
    /// The next message for the level above. It is `Done` once every branch is. Cancel-safe.
    pub async fn next(&mut self) -> Up {
        while self.unfinished > 0 {
            match self.messages.recv().await {
                None => break,
                Some((_, Up::Done)) => self.unfinished -= 1,
                Some((branch, Up::Pmi(message))) => {
                    let merged = lock(&self.junction).up(branch, message);
                    if let Some(merged) = merged {
                        return Up::Pmi(merged);
                    }
                }
                Some((_, message)) => return message,
            }
        }
        Up::Done
    }

    /// Waits until every branch has hung up.
    pub async fn closed(mut self) {
        while self.messages.recv().await.is_some() {}
    }
}

impl Outbox {
    /// Waits until each branch that the message is for has room for it.
    pub async fn send(&self, message: Down) {
        let shares: Vec<_> = match message {
            Down::Pmi(message) => {
                let shares = lock(&self.junction).down(message).into_iter();
                shares
                    .map(|(branch, share)| (branch, Down::Pmi(share)))
                    .collect()
            }
            Down::Input(_) | Down::Notice(_) => vec![(0, message)],
            Down::Executable(_) | Down::Signal(_) | Down::JobEnded(_) => (0..self.queues.len())
                .map(|branch| (branch, message.clone()))
                .collect(),
        };

        for (branch, share) in shares {
            if let Some(queue) = self.queues.get(branch) {
                // A branch that has ended needs no more messages.
                let _ = queue.send(share).await;
            }
        }
    }
}
