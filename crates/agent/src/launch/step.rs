//! An agent's part in a step: it checks its ticket, runs its own share, and forwards the rest.

use std::{mem::replace, sync::Arc, time::Duration};

use anyhow::{Result, bail, ensure};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use wikigate_wire::{
    Connection,
    launch::{Down, Launch, MAX_STEP_MESSAGE_BYTES, Start, Ticket, Up, Work},
    link::End,
};

use super::{
    Launcher,
    attempts::{Admission, Directive, NotAdmitted},
    channel::Channel,
    local::GRACE,
    tree::{Builder, Inbox, Outbox},
};

/// How long a launch waits for the gateway's orders, which reach this node by another way.
const ORDERS_WITHIN: Duration = Duration::from_secs(20);
/// How long a parent gets to read how a step ended.
const LAST_WORDS_WITHIN: Duration = Duration::from_secs(2);

impl Launcher {
    /// Runs a job's script, and records how it ended.
    pub(super) async fn run_script(self: Arc<Self>, start: Start) -> Result<()> {
        let (launch, ticket) = self.check_ticket(&start)?;
        let attempt = launch.attempt;
        let admission = self.admit(&launch).await?;

        let mut tree = Builder::new();
        let branch = tree.add(0);
        let (mut inbox, _outbox) = tree.finish();
        let never = std::future::pending();
        let running = self.run_locally(launch, ticket, admission, branch, never);
        let ((), end) = tokio::join!(running, script_end(&mut inbox));

        self.change(|attempts| attempts.step_ended(attempt, Some(end)));
        self.prepare_spare();
        Ok(())
    }

    /// Takes part in a step of ranks, for the member of its tree that is above this node.
    pub(crate) async fn run_ranks(&self, parent: Connection, start: Start) -> Result<()> {
        let admitting = async {
            let (launch, ticket) = self.check_ticket(&start)?;
            let Work::Ranks(ranks, mapping) = launch.work.clone() else {
                bail!("a script starts only on the gateway's own link");
            };
            // The list of hops is not sealed, and this agent connects to them.
            ensure!(
                start.below.len() < mapping.counts().count(),
                "it lists more nodes than the step has"
            );
            let admission = self.admit(&launch).await?;
            Ok((launch, ticket, admission, ranks, mapping))
        };
        let (launch, ticket, admission, ranks, mapping) = match admitting.await {
            Ok(admitted) => admitted,
            Err(error) => return self.refuse(parent, &error).await,
        };
        let attempt = launch.attempt;
        let step = launch.step;
        let ends_job = ranks.ends_job && ticket.position == 0;
        let directives = admission.directives.clone();

        let mut tree = Builder::new();
        let branch = tree.add(mapping.ranks_on(ticket.position).start);
        tree.add_nodes(&start.launch, &start.below, start.width, |endpoint| {
            let membership = self.membership.clone();
            async move { membership.connect(&endpoint).await }
        });
        let (inbox, outbox) = tree.finish();

        let upward = branch.upward.clone();
        let (channel, _open) =
            self.open_channel(&launch, &ranks, &mapping, ticket.position, upward);
        let is_news = channel_news(&channel, directives.clone());

        let abandoned = CancellationToken::new();
        let running = self.run_locally(launch, ticket, admission, branch, abandoned.cancelled());
        let relaying = async {
            let status = tokio::select! {
                status = relay(parent, inbox, outbox, is_news) => status,
                never = self.report_on(&channel) => match never {},
                () = grace_is_over(directives) => None,
            };
            abandoned.cancel();
            status
        };
        let ((), status) = tokio::join!(running, relaying);

        let lost = || End::Failed("its `wikigate run` went away".into());
        let end = ends_job.then(|| status.map_or_else(lost, End::Exited));
        self.change(|attempts| {
            attempts.close_channel(attempt, step);
            attempts.step_ended(attempt, end);
        });
        self.prepare_spare();
        Ok(())
    }

    fn check_ticket(&self, start: &Start) -> Result<(Launch, Ticket)> {
        let ticket = start.ticket.open(self.membership.node_key())?;
        ensure!(
            ticket.launch_hash == Ticket::hash_of(&start.launch),
            "the ticket is for another launch"
        );
        ensure!(
            ticket.incarnation == self.incarnation,
            "the agent has restarted since the ticket was made"
        );
        Ok((start.launch.decode()?, ticket))
    }

    async fn admit(&self, launch: &Launch) -> Result<Admission, NotAdmitted> {
        let mut changes = self.progress.subscribe();
        let deadline = tokio::time::Instant::now() + ORDERS_WITHIN;
        loop {
            match self.change(|attempts| attempts.admit(launch.attempt, launch.step)) {
                Err(NotAdmitted::Unknown) => {}
                decided => return decided,
            }

            let changed = tokio::time::timeout_at(deadline, changes.changed()).await;
            if changed.is_err() {
                return Err(NotAdmitted::Unknown);
            }
        }
    }

    async fn refuse(&self, mut parent: Connection, error: &anyhow::Error) -> Result<()> {
        let message = format!("{} refuses the step: {error:#}", self.membership.name());
        tracing::warn!("{message}");

        parent.sender.send(&Up::failed(message)).await?;
        parent.sender.send(&Up::Done).await?;
        // To close with unread messages would reset the connection, and could lose the refusal.
        let draining = async { while parent.receiver.receive_frame(1 << 20).await.is_ok() {} };
        let _timed_out = tokio::time::timeout(LAST_WORDS_WITHIN, draining).await;
        Ok(())
    }
}

/// A job that is over must not wait for a parent or a branch that has gone silent.
async fn grace_is_over(mut directives: watch::Receiver<Directive>) {
    // The wait also ends, with an error, when the job is given up.
    let stopping = directives.wait_for(|directive| directive.stop.is_some());
    drop(stopping.await);

    tokio::time::sleep(GRACE + LAST_WORDS_WITHIN).await;
}

async fn script_end(inbox: &mut Inbox) -> End {
    let mut end = None;
    loop {
        match inbox.next().await {
            Up::RankFailed { status, .. } => end = end.or(Some(End::Exited(status))),
            Up::Failed { message, .. } => end = end.or(Some(End::Failed(message))),
            Up::Done => return end.unwrap_or(End::Exited(0)),
            Up::Output { .. }
            | Up::InputWanted
            | Up::Pmi(_)
            | Up::RankLeft { .. }
            | Up::ChannelOpened => {}
        }
    }
}

/// Tells which messages go up. The root needs to hear only once that the channel is in use, and only
/// once that a rank has left it too early. Ranks that are being stopped leave as they like.
fn channel_news(
    channel: &Channel,
    directives: watch::Receiver<Directive>,
) -> impl FnMut(&Up) -> bool {
    let mut has_opened = false;
    let mut has_left = false;

    move |message| match message {
        Up::ChannelOpened => !replace(&mut has_opened, true),
        Up::RankLeft { rank }
            if channel.has_finalized(*rank) || directives.borrow().stop.is_some() =>
        {
            false
        }
        Up::RankLeft { .. } => !replace(&mut has_left, true),
        _ => true,
    }
}

/// Carries messages both ways until the parent hangs up, or gives the job's exit status.
async fn relay(
    mut parent: Connection,
    mut inbox: Inbox,
    outbox: Outbox,
    mut is_news: impl FnMut(&Up) -> bool,
) -> Option<u8> {
    let upward = async {
        loop {
            let message = inbox.next().await;
            if !is_news(&message) {
                continue;
            }

            let sent = parent.sender.send(&message).await;
            if sent.is_err() {
                return None;
            }
            if message == Up::Done {
                return std::future::pending().await;
            }
        }
    };
    let downward = async {
        loop {
            match parent.receiver.receive(MAX_STEP_MESSAGE_BYTES).await.ok()? {
                Down::JobEnded(status) => return Some(status),
                message => outbox.send(message).await,
            }
        }
    };
    tokio::select! {
        status = upward => status,
        status = downward => status,
    }
}
