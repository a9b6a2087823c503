//! Hands an agent's request to the part of the gateway that it is for.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use serde::Serialize;
use tokio::{net::TcpStream, time::timeout};
use tracing::warn;
use wikigate_wire::{self as wire, Connection, GatewayRequest, Refusal, within};

use super::Fleet;
use crate::service::{Error, Result};

/// For each step: the handshake, the request, and the answer.
const STEP_WITHIN: Duration = Duration::from_secs(20);

impl Fleet {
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
        }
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
