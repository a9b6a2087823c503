//! The branches below one member of a step's tree, which is a supervisor or `wikigate run`.

use std::{
    collections::BTreeMap,
    num::NonZeroU32,
    os::fd::AsFd,
    sync::{Arc, Mutex},
    time::Duration,
};

use tokio::{
    net::TcpStream,
    sync::mpsc,
    task::JoinSet,
    time::{Instant, sleep},
};
use wikigate_core::{hostlist::Name, route};
use wikigate_host::lock;
use wikigate_pmi::{Junction, Rank};
use wikigate_wire::{
    self as wire, AgentRequest, Blame, Connection, Connector, Encoded, Endpoint, Fault, Sender,
    launch::{Down, Hop, Launch, MAX_STEP_MESSAGE_BYTES, Start, Up},
};

const CONNECT_WITHIN: Duration = Duration::from_secs(20);
/// A step waits this long for an agent that is being restarted.
const AGENT_BACK_WITHIN: Duration = Duration::from_secs(15);
const ASK_AGAIN: Duration = Duration::from_millis(250);
/// Messages that may wait on their way up. With their limited size, this bounds the memory.
const QUEUE_UP: usize = 16;
/// Fewer may wait on their way down, since a user's own program can choose their size.
const QUEUE_DOWN: usize = 2;

/// Collects the branches, in the order of their ranks.
pub(super) struct Builder {
    first_ranks: Vec<Rank>,
    nodes: BTreeMap<usize, Option<Name>>,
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
    /// The branches that are not done, each with its first node unless the caller drives it.
    unfinished: BTreeMap<usize, Option<Name>>,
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
            nodes: BTreeMap::new(),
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
        self.nodes.insert(upward.index, None);
        self.first_ranks.push(first_rank);
        self.queues.push(queue);
        Branch { upward, downward }
    }

    /// Splits the nodes into at most `width` branches, and starts the step on the first of each.
    pub fn add_nodes(
        &mut self,
        launch: &Encoded<Launch>,
        hops: &[Hop],
        width: NonZeroU32,
        connector: &Connector,
    ) {
        for part in route::evenly(hops.len(), width.get() as usize) {
            let Some((head, below)) = hops[part].split_first() else {
                continue;
            };
            let start = Start {
                launch: launch.clone(),
                ticket: head.ticket.clone(),
                below: below.to_vec(),
                width,
                allows_hand_over: true,
            };
            let connector = connector.clone();
            let head = head.clone();
            let mut branch = self.add(head.first_rank);
            self.nodes
                .insert(branch.upward.index, Some(head.name.clone()));

            self.tasks.spawn(async move {
                if let Err(error) = follow_node(&connector, &head, start, &mut branch).await {
                    let why = format!("the step's connection to it failed: {error}");
                    let fault = Fault::new(&head.name, Blame::Interruption, why);
                    branch.upward.send(Up::fault(fault)).await;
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
            unfinished: self.nodes,
            _tasks: self.tasks,
        };
        let outbox = Outbox {
            junction,
            queues: self.queues,
        };
        (inbox, outbox)
    }
}

async fn follow_node(
    connector: &Connector,
    node: &Hop,
    start: Start,
    branch: &mut Branch,
) -> wire::Result<()> {
    let deadline = Instant::now() + AGENT_BACK_WITHIN;
    let (mut connection, mut message) = loop {
        match open(connector, &node.endpoint, start.clone()).await {
            // A node starts each step once, so it is safe to ask again.
            Err(wire::Error::Io(_) | wire::Error::Closed) if Instant::now() < deadline => {
                sleep(ASK_AGAIN).await
            }
            opened => break opened?,
        }
    };

    let receiving = async {
        loop {
            let next = match message.take() {
                Some(first) => first,
                None => connection.receiver.receive(MAX_STEP_MESSAGE_BYTES).await?,
            };
            let is_last = next == Up::Done;
            branch.upward.send(next).await;
            if is_last {
                break;
            }
        }

        // The connection stays open, since the job's exit status may follow.
        let _closed = connection.receiver.receive_frame(0).await;

        // The node hangs up when the job is over, and then a hung branch must not be waited for.
        let fault = Fault::new(&node.name, Blame::Interruption, "it has left the step");
        branch.upward.send(Up::fault(fault)).await;
        Ok(())
    };
    tokio::select! {
        done = receiving => done,
        () = send_all(&mut branch.downward, &mut connection.sender) => Ok(()),
    }
}

/// Starts the step on a node. Returns the connection to its supervisor, or else the one to its
/// agent, with that agent's first message.
async fn open(
    connector: &Connector,
    agent: &Endpoint,
    start: Start,
) -> wire::Result<(Connection, Option<Up>)> {
    let connecting = async {
        let stream = TcpStream::connect(agent.address).await?;
        let socket = stream.as_fd().try_clone_to_owned()?;
        Ok((
            Connection::to_agent_over(connector, stream, agent).await?,
            socket,
        ))
    };
    let (mut connection, socket) = wire::within(CONNECT_WITHIN, connecting).await?;
    connection.sender.send(&AgentRequest::Step(start)).await?;

    if !connection.peer.version.hands_over {
        return Ok((connection, None));
    }

    match connection.receiver.receive(MAX_STEP_MESSAGE_BYTES).await? {
        Up::HandOver => drop(connection),
        refusal => return Ok((connection, Some(refusal))),
    }
    let stream = TcpStream::from_std(socket.into())?;
    Ok((
        Connection::to_agent_over(connector, stream, agent).await?,
        None,
    ))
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
}

impl Inbox {
    /// The next message for the level above. It is `Done` once every branch is. Cancel-safe.
    pub async fn next(&mut self) -> Up {
        while !self.unfinished.is_empty() {
            match self.messages.recv().await {
                None => break,
                Some((branch, Up::Done)) => drop(self.unfinished.remove(&branch)),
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

    /// The first node of a branch that is not done.
    pub fn unfinished_node(&self) -> Option<&Name> {
        self.unfinished.values().flatten().next()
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
            Down::Input(_) | Down::Resize(_) | Down::Notice(_) => vec![(0, message)],
            _ => (0..self.queues.len())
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
