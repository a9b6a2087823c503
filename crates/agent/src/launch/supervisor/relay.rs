//! A supervisor as a member of its step's tree: between the member above, its own ranks, and the
//! nodes below.

use std::{mem::replace, os::fd::OwnedFd, time::Duration};

use anyhow::Result;
use tokio::net::{TcpStream, UnixStream};
use tokio_util::sync::CancellationToken;
use wikigate_wire::{
    self as wire, Acceptor, Connection, Connector, Receiver, Refusal, Role, Sender,
    launch::{Down, MAX_STEP_MESSAGE_BYTES, Up},
    link::End,
    within,
};

use super::{
    Step,
    local::{self, GRACE},
    shim_process::Shim,
};
use crate::launch::{
    control::TreePlace,
    step::LAST_WORDS_WITHIN,
    tree::{Builder, Inbox, Outbox},
};

const HANDSHAKE_WITHIN: Duration = Duration::from_secs(60);

pub(super) async fn run(
    step: &Step,
    place: &TreePlace,
    parent: OwnedFd,
    shim: &Shim,
) -> Result<()> {
    let task = &step.task;
    let mut tree = Builder::new();
    let branch = tree.add(place.mapping.ranks_on(task.ticket.position).start);
    if let Some(credentials) = &place.member_credentials {
        let connector = Connector::new(credentials)?;
        tree.add_nodes(
            &task.start.launch,
            &task.start.below,
            task.start.width,
            &connector,
        );
    }
    let (inbox, outbox) = tree.finish();

    let abandoned = CancellationToken::new();
    let running = local::run(step, shim, branch, abandoned.cancelled());
    let relaying = async {
        let last_word = tokio::select! {
            last_word = relay(step, parent, inbox, outbox) => last_word,
            () = grace_is_over(step) => None,
        };
        abandoned.cancel();

        match last_word {
            _ if !step.workspace().ends_job || step.agent.is_stopping() => {}
            Some(Down::JobEnded(status)) => step.end_with(End::Exited(status)),
            Some(Down::JobFailed(fault)) => step.fail_with(fault),
            _ => step.end_with(End::Failed("its `wikigate run` went away".into())),
        }
    };
    tokio::join!(running, relaying);
    Ok(())
}

/// A job that is over must not wait for a parent or a branch that has gone silent.
async fn grace_is_over(step: &Step) {
    let mut directives = step.agent.directives.subscribe();
    drop(
        directives
            .wait_for(|directive| directive.stop.is_some())
            .await,
    );

    tokio::time::sleep(GRACE + LAST_WORDS_WITHIN).await;
}

/// Carries messages both ways until the parent hangs up, or says how the job has ended.
async fn relay(step: &Step, parent: OwnedFd, inbox: Inbox, outbox: Outbox) -> Option<Down> {
    let opened = within(HANDSHAKE_WITHIN, meet(step, parent)).await;
    let (sender, mut receiver) = opened.ok()?;

    let downward = async {
        loop {
            match receiver.receive(MAX_STEP_MESSAGE_BYTES).await.ok()? {
                last_word @ (Down::JobEnded(_) | Down::JobFailed(_)) => return Some(last_word),
                message => outbox.send(message).await,
            }
        }
    };
    tokio::select! {
        Err(_) = send_upward(step, inbox, sender) => None,
        last_word = downward => last_word,
    }
}

/// Only the caller that the agent has admitted may go on.
async fn meet(step: &Step, socket: OwnedFd) -> wire::Result<(Sender, Receiver)> {
    let place = step.task.tree.as_ref();
    let Some(expected) = place.and_then(|place| place.parent_role.as_ref()) else {
        return Ok(wire::split(UnixStream::from_std(socket.into())?));
    };

    let admit = async |role: &Role| match role.to_string() == *expected {
        true => Ok(()),
        false => Err(Refusal::denied("this is not the step's caller")),
    };
    let acceptor = Acceptor::new(&step.config.own_credentials)?;
    let connection =
        Connection::accept(&acceptor, TcpStream::from_std(socket.into())?, admit).await?;
    Ok((connection.sender, connection.receiver))
}

/// The root needs to hear only once that the channel is in use, and only once that a rank has left
/// it too early. Ranks that are being stopped leave as they like.
async fn send_upward(step: &Step, mut inbox: Inbox, mut sender: Sender) -> wire::Result<()> {
    let agent = &step.agent;
    let mut has_opened = false;
    let mut has_left = false;

    loop {
        let message = tokio::select! {
            biased;
            message = agent.upward.take() => message,
            message = inbox.next() => message,
        };
        let is_news = match &message {
            Up::ChannelOpened => !replace(&mut has_opened, true),
            Up::RankLeft { .. } if has_left || agent.is_stopping() => false,
            Up::RankLeft { rank } => {
                has_left = !agent.has_finalized(*rank).await;
                has_left
            }
            Up::Interrupted(_) => step.task.start.allows_hand_over,
            _ => true,
        };

        if is_news {
            sender.send(&message).await?;
        }
        if message == Up::Done {
            return std::future::pending().await;
        }
    }
}
