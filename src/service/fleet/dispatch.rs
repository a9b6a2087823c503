//! Hands an agent's request to the part of the gateway that it is for.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use serde::Serialize;
use tokio::{net::TcpStream, sync::mpsc, time::timeout};
use tracing::warn;
use wikigate_wire::{
    self as wire, Connection, EndReport, GatewayRequest, Refusal, launch::Attempt, link::Hello,
    within,
};

use super::Fleet;
use crate::service::{Error, Result};

/// For each step: the handshake, the request, and the answer.
const STEP_WITHIN: Duration = Duration::from_secs(20);

const WAITING_JOB_CALLS: usize = 64;

/// A request for the gateway's own queue, which checks the caller and answers it.
pub enum JobCall {
    Link(Hello),
    Step { attempt: Attempt, secret: String },
    Ended(Box<EndReport>),
}

/// A command inside a job that wants to use the API. Its secret has not been checked yet.
pub struct ApiCall {
    pub connection: Connection,
    pub from: SocketAddr,
    pub attempt: Attempt,
    pub secret: String,
}

impl Fleet {
    /// Only the first caller is given any.
    pub fn api_calls(&self) -> mpsc::Receiver<ApiCall> {
        let (sender, calls) = mpsc::channel(WAITING_JOB_CALLS);
        self.api_calls.get_or_init(|| sender);
        calls
    }

    /// The connections for the queue. Only the first caller is given any.
    pub fn job_calls(&self) -> mpsc::Receiver<(Connection, JobCall)> {
        let (sender, calls) = mpsc::channel(WAITING_JOB_CALLS);
        self.job_calls.get_or_init(|| sender);
        calls
    }

    pub(super) async fn serve_connection(
        self: &Arc<Self>,
        stream: TcpStream,
        from: SocketAddr,
    ) -> wire::Result<()> {
        let trust = self.trust().map_err(Refusal::unavailable)?;

        // An agent that enrols has no certificate yet, so each request checks its own caller.
        let accepting = Connection::accept(&trust.acceptor, stream, async |_| Ok(()));
        let mut connection = within(STEP_WITHIN, accepting).await?;
        let request = within(STEP_WITHIN, connection.receive_request()).await?;
        let caller = connection.peer.clone();

        match request {
            GatewayRequest::Enrol(application) => {
                let enrolling = self.enrol(application, from.ip());
                self.answer(&mut connection, from, enrolling).await
            }
            GatewayRequest::CheckIn(check_in) => {
                let checking_in = self.check_in(check_in, &caller, from.ip());
                self.answer(&mut connection, from, checking_in).await
            }
            GatewayRequest::Reports { sender, reports } => {
                let hearing = async {
                    self.authenticate(&sender, &caller)?;
                    Ok(self.hear(reports)?)
                };
                self.answer(&mut connection, from, hearing).await
            }
            GatewayRequest::Locate { sender, node } => {
                let locating = async {
                    self.authenticate(&sender, &caller)?;
                    let roster = self.roster()?;
                    Ok(roster.member(&node).map(|member| member.endpoint.clone()))
                };
                self.answer(&mut connection, from, locating).await
            }
            GatewayRequest::Link(hello) => self.hand_over(connection, JobCall::Link(hello)).await,
            GatewayRequest::JobEnded(report) => {
                self.hand_over(connection, JobCall::Ended(report)).await
            }
            GatewayRequest::JobApi { attempt, secret } => {
                let call = ApiCall {
                    connection,
                    from,
                    attempt,
                    secret,
                };
                let calls = self.api_calls.get().ok_or(wire::Error::Closed)?;
                calls.send(call).await.map_err(|_| wire::Error::Closed)
            }
            GatewayRequest::JobStep { attempt, secret } => {
                self.hand_over(connection, JobCall::Step { attempt, secret })
                    .await
            }
        }
    }

    async fn hand_over(&self, mut connection: Connection, call: JobCall) -> wire::Result<()> {
        let Some(queue) = self.job_calls.get() else {
            let refusal = Refusal::unavailable("the gateway runs without --queue");
            return within(STEP_WITHIN, connection.answer::<()>(Err(refusal))).await;
        };

        queue
            .send((connection, call))
            .await
            .map_err(|_| wire::Error::Closed)
    }

    async fn answer<T: Serialize>(
        &self,
        connection: &mut Connection,
        from: SocketAddr,
        work: impl Future<Output = Result<T>>,
    ) -> wire::Result<()> {
        let result = timeout(STEP_WITHIN, work).await;
        let result = result.map_err(|_| wire::Error::TimedOut)?;

        let answer = result.map_err(|error| self.refusal(error, from));
        within(STEP_WITHIN, connection.answer(answer)).await
    }

    fn refusal(&self, error: Error, from: SocketAddr) -> Refusal {
        if matches!(error, Error::Unavailable(_)) {
            return Refusal::unavailable(error);
        }

        self.metrics.refused("agents", 403);
        warn!("refused an agent at {}: {error}", from.ip());
        Refusal::denied(error)
    }
}
