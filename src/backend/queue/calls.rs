//! What reaches the queue through the gateway's listener for agents.

use std::{convert::Infallible, sync::Arc, time::Duration};

use tokio::{
    sync::{mpsc, watch},
    task::JoinSet,
    time::{sleep, timeout},
};
use tracing::debug;
use wikigate_core::{hostlist::Name, job::JobId};
use wikigate_host::now;
use wikigate_queue::Input;
use wikigate_wire::{
    self as wire, Connection, EndReport, Peer, Receiver, Refusal,
    launch::{Attempt, Permit, STEP_GRANT, StepRequest},
    link::{Hello, LEASE_INTERVALS, Status},
    within,
};

use super::{
    QueueBackend, nodes,
    request::{LinkHandle, Request},
};
use crate::service::{Error, Result, fleet::JobCall};

/// Messages that may wait for one agent: enough for a script and orders for each CPU of a large
/// node.
const LINK_QUEUE: usize = 4096;
/// During a checkpoint, a status holds a hash for each rank.
const MAX_STATUS_BYTES: usize = 8 << 20;
const MAX_STEP_REQUEST_BYTES: usize = 4 << 20;
/// The pause of a call for a step while its user has too many others being read.
const PLACE_AWAITED: Duration = Duration::from_millis(10);
const CALL_WITHIN: Duration = Duration::from_secs(20);
/// The certificate is only for opening a step's connections. This allows for clocks that differ.
const PERMIT_SECONDS: i64 = 3600;
/// A node is drained only if so many calls to it fail in a row, a second apart.
const FAILED_CALLS: u32 = 3;

pub(super) async fn serve(backend: Arc<QueueBackend>) {
    let mut calls = backend.fleet.job_calls();
    let mut serving = JoinSet::new();
    while let Some((connection, call)) = calls.recv().await {
        while serving.try_join_next().is_some() {}

        let backend = backend.clone();
        serving.spawn(async move {
            // A link lasts, so it must not carry the room that the other calls need.
            let served = match call {
                JobCall::Link(hello) => serve_link(&backend, connection, hello).await,
                JobCall::Step { attempt, secret } => {
                    Box::pin(within(
                        CALL_WITHIN,
                        serve_step(&backend, connection, attempt, secret),
                    ))
                    .await
                }
                JobCall::Ended(report) => {
                    Box::pin(within(CALL_WITHIN, take_end(&backend, connection, report))).await
                }
            };
            if let Err(error) = served {
                debug!(%error, "a connection to the queue ended");
            }
        });
    }
}

/// One agent's link.
struct Link<'a> {
    backend: &'a QueueBackend,
    node: Name,
    handle: LinkHandle,
    /// An agent of release 0.2 cannot tell an array's tasks apart, and gives a job no `srun`.
    is_outdated: bool,
    /// By how many minutes the node's clock is ahead, if that is too much. It is `None` until the
    /// first status.
    wrong_clock: watch::Sender<Option<Option<i64>>>,
}

async fn serve_link(
    backend: &QueueBackend,
    mut connection: Connection,
    hello: Hello,
) -> wire::Result<()> {
    let (sender, mut outgoing) = mpsc::channel(LINK_QUEUE);
    let link = Link {
        backend,
        node: hello.name.clone(),
        handle: sender.downgrade(),
        is_outdated: hello.controllers.is_none(),
        wrong_clock: watch::Sender::default(),
    };

    let opening = async {
        let identity = backend
            .fleet
            .authenticate(&link.node, &connection.peer)?
            .identity;
        backend
            .fleet
            .note_controllers(&link.node, hello.controllers);

        Ok(backend
            .requests
            .ask(|answer| Request::Link {
                hello,
                identity,
                sender,
                answer,
            })
            .await??)
    };
    let opened = Box::pin(opening).await.map_err(refusal);
    connection.answer(opened.clone()).await?;
    opened?;

    // The messages end when the session drops the link, or when a newer one replaces it.
    let sending = async {
        while let Some(message) = outgoing.recv().await {
            let has_next = !outgoing.is_empty();
            connection.sender.send_batched(&message, has_next).await?;
        }
        Ok(())
    };
    let ended = tokio::select! {
        ended = sending => ended,
        Err(error) = link.hear(&connection.peer, &mut connection.receiver) => Err(error),
        never = link.watch_reach() => match never {},
    };

    backend
        .requests
        .send(Request::Unlink {
            link: link.handle,
            node: link.node,
        })
        .await;
    ended
}

impl Link<'_> {
    async fn hear(&self, peer: &Peer, receiver: &mut Receiver) -> wire::Result<Infallible> {
        let backend = self.backend;
        let silence = backend
            .settings
            .report_interval
            .0
            .saturating_mul(LEASE_INTERVALS);
        loop {
            let status: Status = within(silence, receiver.receive(MAX_STATUS_BYTES)).await?;
            // A revoked agent must get no new lease.
            let known = backend.fleet.authenticate(&self.node, peer);
            known.map_err(|error| refusal(error.into()))?;

            let ahead = status
                .clock
                .map(|clock| clock.seconds().seconds_since(now()));
            let minutes = ahead
                .filter(|&ahead| ahead > PERMIT_SECONDS / 2)
                .map(|ahead| (ahead + 30) / 60);
            self.wrong_clock
                .send_if_modified(|known| known.replace(minutes) != Some(minutes));

            self.feed(Input::Status(self.node.clone(), status)).await;
        }
    }

    /// The node gets jobs only once its agent has been called as a step will call it. It is out of
    /// service, with the cause, for as long as that fails.
    async fn watch_reach(&self) -> Infallible {
        let mut wrong_clock = self.wrong_clock.subscribe();
        drop(wrong_clock.wait_for(Option::is_some).await);

        let mut failures = 0;
        loop {
            let minutes = wrong_clock.borrow_and_update().flatten();
            let failure = match minutes {
                Some(minutes) => Some(format!(
                    "its clock is {minutes} minutes ahead of the gateway's"
                )),
                None if self.is_outdated => Some("its agent is of release 0.2: upgrade it".into()),
                None => Box::pin(self.call_back()).await.err(),
            };
            failures = if failure.is_some() { failures + 1 } else { 0 };
            self.feed(Input::Reachable(self.node.clone(), failure.is_none()))
                .await;

            if (1..FAILED_CALLS).contains(&failures) {
                sleep(Duration::from_secs(1)).await;
                continue;
            }

            let shown = Box::pin(nodes::show_reach(
                &self.backend.handles.nodes,
                &self.node,
                failure,
            ))
            .await;
            if failures == 0 && shown.is_ok() {
                // `self` holds the sending end, so this cannot fail.
                let _ = wrong_clock.changed().await;
            } else {
                let _same_clock = timeout(
                    self.backend.settings.report_interval.0,
                    wrong_clock.changed(),
                )
                .await;
            }
        }
    }

    async fn call_back(&self) -> Result<(), String> {
        let fleet = &self.backend.fleet;
        let (endpoint, _) = fleet
            .member(&self.node)
            .map_err(|error| error.to_string())?;

        within(CALL_WITHIN / 4, fleet.connect(&endpoint))
            .await
            .map(drop)
            .map_err(|error| {
                format!(
                    "its agent does not answer at {} ({error}): check its --listen",
                    endpoint.address
                )
            })
    }

    async fn feed(&self, input: Input) {
        let link = self.handle.clone();
        self.backend
            .requests
            .send(Request::FromLink { link, input })
            .await;
    }
}

async fn take_end(
    backend: &QueueBackend,
    mut connection: Connection,
    report: Box<EndReport>,
) -> wire::Result<()> {
    let taking = async {
        backend.fleet.authenticate(&report.node, &connection.peer)?;
        let input = Input::JobEnded(report);
        Ok(backend
            .requests
            .ask(|answer| Request::Change {
                input,
                entry: None,
                answer,
            })
            .await??)
    };
    let taken = taking.await.map_err(refusal);
    connection.answer(taken).await
}

/// The caller has no certificate, so it may send a large request only after its secret.
async fn serve_step(
    backend: &QueueBackend,
    mut connection: Connection,
    attempt: Attempt,
    secret: String,
) -> wire::Result<()> {
    let checking = async {
        let secret = secret.clone();
        Ok(backend
            .requests
            .ask(|answer| Request::CheckSecret {
                attempt,
                secret,
                answer,
            })
            .await??)
    };
    let known = checking.await.map_err(refusal);
    connection.answer(known.clone()).await?;
    known?;

    let user = backend.user_of(attempt.job_id());
    let _place = loop {
        match backend.step_calls.take(&user, 1) {
            Some(place) => break place,
            None => sleep(PLACE_AWAITED).await,
        }
    };

    let request = connection.receiver.receive(MAX_STEP_REQUEST_BYTES).await?;
    let permit = permit(backend, attempt.job_id(), Some((attempt, secret)), request).await;
    connection.answer(permit.map_err(refusal)).await
}

pub(super) async fn permit(
    backend: &QueueBackend,
    job: JobId,
    proof: Option<(Attempt, String)>,
    request: StepRequest,
) -> Result<Permit> {
    let request = Box::new(request);
    let plan = backend
        .requests
        .ask(|answer| Request::Step {
            job,
            proof,
            request,
            answer,
        })
        .await??;

    let fleet = &backend.fleet;
    let (launch, hops) = plan.seal(fleet.generation(), |node| fleet.member(node).ok())?;
    Ok(Permit {
        launch,
        hops,
        width: backend.settings.tree_width,
        credentials: fleet
            .client_credentials(STEP_GRANT.into(), now().plus_seconds(PERMIT_SECONDS))?,
    })
}

fn refusal(error: Error) -> Refusal {
    match error {
        Error::Unavailable(_) => Refusal::unavailable(error),
        _ => Refusal::denied(error),
    }
}
