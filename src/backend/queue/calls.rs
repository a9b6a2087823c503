//! What reaches the queue through the gateway's listener for agents.

use std::{convert::Infallible, sync::Arc, time::Duration};

use tokio::{sync::mpsc, task::JoinSet};
use tracing::debug;
use wikigate_core::hostlist::Name;
use wikigate_host::now;
use wikigate_wire::{
    self as wire, Connection, Peer, Receiver, Refusal,
    launch::{Attempt, Permit, StepRequest},
    link::{Hello, LEASE_INTERVALS, Status, ToAgent},
    within,
};

use super::{Queue, driver::Session};
use crate::service::{Error, Result, fleet::JobCall};

/// Messages that may wait for one agent: enough for a script and orders for each CPU of a large
/// node.
const LINK_QUEUE: usize = 4096;
/// During a checkpoint, a status holds a hash for each rank.
const MAX_STATUS_BYTES: usize = 8 << 20;
const MAX_STEP_REQUEST_BYTES: usize = 4 << 20;
const STEP_WITHIN: Duration = Duration::from_secs(20);

impl Queue {
    pub(super) async fn take_calls(self: &Arc<Self>) {
        let mut calls = self.fleet.job_calls();
        let mut serving = JoinSet::new();
        while let Some((connection, call)) = calls.recv().await {
            while serving.try_join_next().is_some() {}

            let queue = self.clone();
            serving.spawn(async move {
                let served = match call {
                    JobCall::Link(hello) => queue.serve_link(connection, hello).await,
                    JobCall::Step { attempt, secret } => {
                        within(STEP_WITHIN, queue.serve_step(connection, attempt, secret)).await
                    }
                };
                if let Err(error) = served {
                    debug!(%error, "a connection to the queue ended");
                }
            });
        }
    }

    async fn serve_link(&self, mut connection: Connection, hello: Hello) -> wire::Result<()> {
        let node = hello.name.clone();
        let (link, mut outgoing) = mpsc::channel(LINK_QUEUE);
        let own_link = link.downgrade();

        let opening = async {
            let endpoint = self.fleet.authenticate(&node, &connection.peer)?;
            let opened = self.ask(move |session| {
                let node = hello.name.clone();
                session.rules.link(hello, endpoint.identity, now())?;
                session.links.insert(node, link);
                Ok(())
            });
            Ok(opened.await??)
        };
        let opened = opening.await.map_err(refusal);
        connection.answer(opened.clone()).await?;
        opened?;

        // The messages end when the session does, or when a newer link replaces this one.
        let sending = async {
            while let Some(message) = outgoing.recv().await {
                connection.sender.send(&message).await?;
            }
            Ok(())
        };
        let hearing =
            self.hear_statuses(&node, &connection.peer, &mut connection.receiver, &own_link);
        let ended = tokio::select! {
            ended = sending => ended,
            Err(error) = hearing => Err(error),
        };

        self.if_still_linked(node, own_link, |session, node| {
            session.links.remove(node);
            session.rules.unlink(node);
        })
        .await;
        ended
    }

    async fn hear_statuses(
        &self,
        node: &Name,
        peer: &Peer,
        receiver: &mut Receiver,
        link: &mpsc::WeakSender<ToAgent>,
    ) -> wire::Result<Infallible> {
        let patience = self
            .settings
            .report_interval
            .0
            .saturating_mul(LEASE_INTERVALS);
        loop {
            let status: Status = within(patience, receiver.receive(MAX_STATUS_BYTES)).await?;
            // A revoked agent must get no new lease.
            self.fleet
                .authenticate(node, peer)
                .map_err(|error| refusal(error.into()))?;

            let hear =
                move |session: &mut Session, node: &Name| session.rules.hear(node, status, now());
            self.if_still_linked(node.clone(), link.clone(), hear).await;
        }
    }

    /// Only the session holds a link's sender, so the link counts for as long as that exists.
    async fn if_still_linked(
        &self,
        node: Name,
        link: mpsc::WeakSender<ToAgent>,
        act: impl FnOnce(&mut Session, &Name) + Send + 'static,
    ) {
        self.tell(Box::new(move |session| {
            if link.strong_count() > 0 {
                act(session, &node);
            }
            Box::new(|| ())
        }))
        .await;
    }

    /// The caller has no certificate, so it may send a large request only after its secret.
    async fn serve_step(
        &self,
        mut connection: Connection,
        attempt: Attempt,
        secret: String,
    ) -> wire::Result<()> {
        let known = self
            .check_secret(attempt, secret.clone())
            .await
            .map_err(refusal);
        connection.answer(known.clone()).await?;
        known?;

        let request = connection.receiver.receive(MAX_STEP_REQUEST_BYTES).await?;
        let permit = self.permit_inside(attempt, secret, request).await;
        connection.answer(permit.map_err(refusal)).await
    }

    async fn check_secret(&self, attempt: Attempt, secret: String) -> Result<()> {
        Ok(self
            .ask(move |session| session.rules.check_secret(attempt, &secret))
            .await??)
    }

    async fn permit_inside(
        &self,
        attempt: Attempt,
        secret: String,
        request: StepRequest,
    ) -> Result<Permit> {
        let plan = self.ask(move |session| {
            // The job may have been requeued and started again since the first check.
            session.rules.check_secret(attempt, &secret)?;
            session.rules.plan_ranks(attempt.job, request)
        });
        self.permit(plan.await??)
    }
}

fn refusal(error: Error) -> Refusal {
    match error {
        Error::Unavailable(_) => Refusal::unavailable(error),
        _ => Refusal::denied(error),
    }
}
