//! The supervisor's connection to the agent, which comes and goes.

use std::{
    cell::{Cell, RefCell},
    convert::Infallible,
    os::fd::OwnedFd,
    time::Duration,
};

use anyhow::Result;
use tokio::{
    net::UnixListener,
    sync::{Mutex, mpsc, watch},
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;
use wikigate_core::hostlist::Name;
use wikigate_pmi::Rank;
use wikigate_wire::{
    self as wire, Blame, Fault, Receiver, Sender,
    launch::{Down, MAX_STEP_MESSAGE_BYTES, Up},
};

use crate::launch::control::{Directive, FromSupervisor, Greeting, StepStatus, Task, ToSupervisor};

/// How long an agent that may be hung is waited for, before any rank has come to the channel.
const ANSWER_WITHIN: Duration = Duration::from_secs(2);
const ACCEPT_AGAIN: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct AgentLink {
    /// The last directive stays in force without an agent.
    pub directives: watch::Sender<Directive>,
    pub downward: Mailbox<Down>,
    pub upward: Mailbox<Up>,
    status: watch::Sender<StepStatus>,
    greeting: RefCell<Option<Greeting>>,
    /// `None` says that no more will come.
    tasks: Mailbox<Option<Task>>,
    outgoing: Mailbox<FromSupervisor>,
    /// `None` stands for an agent that went away instead of answering.
    answers: Mailbox<Option<bool>>,
    is_connected: Cell<bool>,
    uses_channel: Cell<bool>,
    received: CancellationToken,
}

/// A queue whose two ends stay together.
pub(super) struct Mailbox<T>(mpsc::UnboundedSender<T>, Mutex<mpsc::UnboundedReceiver<T>>);

impl AgentLink {
    /// The `first` connection is to the agent that has started this process.
    pub async fn serve(
        &self,
        first: (Sender, Receiver),
        listener: OwnedFd,
        node: &Name,
    ) -> Result<Infallible> {
        let listener = std::os::unix::net::UnixListener::from(listener);
        listener.set_nonblocking(true)?;
        let listener = UnixListener::from_std(listener)?;

        let mut connection = first;
        loop {
            self.is_connected.set(true);
            let Err(_agent_is_gone) = self.follow(connection).await;
            self.is_connected.set(false);

            // The channel's messages and rounds were in that agent's memory.
            if self.uses_channel.take() {
                let why = "its agent stopped, which carried the ranks' messages";
                self.upward
                    .put(Up::fault(Fault::new(node, Blame::Interruption, why)));
            }
            self.answers.put(None);
            self.tasks.put(None);

            connection = self.accept(&listener).await?;
        }
    }

    /// A later agent is first told all that it has missed.
    async fn accept(&self, listener: &UnixListener) -> Result<(Sender, Receiver)> {
        let (mut sender, receiver) = loop {
            match listener.accept().await {
                Ok((stream, _)) => break wire::split(stream),
                Err(_) => sleep(ACCEPT_AGAIN).await,
            }
        };

        if let Some(greeting) = &*self.greeting.borrow() {
            sender.queue(greeting)?;
        }
        sender.queue(&FromSupervisor::Status(self.status.borrow().clone()))?;
        Ok((sender, receiver))
    }

    async fn follow(
        &self,
        (mut sender, mut receiver): (Sender, Receiver),
    ) -> wire::Result<Infallible> {
        let mut status = self.status.subscribe();
        let sending = async {
            sender.flush().await?;
            loop {
                let message = tokio::select! {
                    biased;
                    _ = status.changed() => FromSupervisor::Status(status.borrow_and_update().clone()),
                    message = self.outgoing.take() => message,
                };
                sender.send(&message).await?;
            }
        };
        let receiving = async {
            loop {
                self.obey(receiver.receive(MAX_STEP_MESSAGE_BYTES).await?);
            }
        };
        tokio::select! {
            // What the agent has sent before it ended still counts.
            biased;
            failed = receiving => failed,
            failed = sending => failed,
        }
    }

    fn obey(&self, message: ToSupervisor) {
        match message {
            ToSupervisor::Task(task) => self.begin(*task),
            ToSupervisor::Directive(directive) => drop(self.directives.send_replace(directive)),
            ToSupervisor::Down(message) => self.downward.put(message),
            ToSupervisor::Up(message) => {
                self.uses_channel.set(true);
                self.upward.put(message);
            }
            ToSupervisor::HasFinalized(answer) => self.answers.put(Some(answer)),
            ToSupervisor::Received => {
                self.received.cancel();
                self.tasks.put(None);
            }
        }
    }

    /// Drops all that was about the last script. The agent need not be told of that.
    fn begin(&self, task: Task) {
        while self.downward.take_waiting().is_some() {}
        self.status.send_if_modified(|status| {
            *status = StepStatus::default();
            false
        });

        self.directives.send_replace(task.directive.clone());
        self.greeting.replace(Some(Greeting {
            launch: task.start.launch.clone(),
            position: task.ticket.position,
        }));
        self.tasks.put(Some(task));
    }

    /// Cancel-safe.
    pub async fn next_task(&self) -> Option<Task> {
        self.tasks.take().await
    }

    pub fn withdraw_offer(&self) {
        self.outgoing.put(FromSupervisor::ShimGone);
    }

    pub fn is_stopping(&self) -> bool {
        self.directives.borrow().stop.is_some()
    }

    pub fn publish(&self, status: StepStatus) {
        if *self.status.borrow() != status {
            self.status.send_replace(status);
        }
    }

    pub async fn received(&self) {
        self.received.cancelled().await;
    }

    /// Whether a rank that has ended had finalized the channel. Whatever the agent has said of the
    /// channel before is in `upward` by then.
    pub async fn has_finalized(&self, rank: Rank) -> bool {
        if !self.is_connected.get() {
            return false;
        }

        while self.answers.take_waiting().is_some() {}
        self.outgoing.put(FromSupervisor::RankEnded(rank));
        loop {
            match timeout(ANSWER_WITHIN, self.answers.take()).await {
                Ok(answer) => return answer.unwrap_or(false),
                Err(_) if self.uses_channel.get() => {}
                Err(_) => return false,
            }
        }
    }
}

impl<T> Default for Mailbox<T> {
    fn default() -> Self {
        let (sender, receiver) = mpsc::unbounded_channel();
        Self(sender, Mutex::new(receiver))
    }
}

impl<T> Mailbox<T> {
    pub fn put(&self, item: T) {
        // `self` holds the receiving end, so this cannot fail.
        let _ = self.0.send(item);
    }

    /// Cancel-safe.
    pub async fn take(&self) -> T {
        match self.1.lock().await.recv().await {
            Some(item) => item,
            None => std::future::pending().await,
        }
    }

    pub fn take_waiting(&self) -> Option<T> {
        self.1.try_lock().ok()?.try_recv().ok()
    }
}
