//! Admits a caller, and hands its request to the part of the agent that it is for.

use std::{os::fd::AsFd, sync::Arc, time::Duration};

use tokio::net::TcpStream;
use wikigate_wire::{
    Acceptor, AgentRequest, Connection, Refusal, Role,
    launch::{STEP_GRANT, Up},
    report::Epoch,
    within,
};

use crate::{
    Result, broadcast::Relay, launch::Launcher, membership::Membership, reporter::Reporter,
};

const REQUEST_WITHIN: Duration = Duration::from_secs(60);

pub(crate) struct Dispatcher {
    pub acceptor: Acceptor,
    pub membership: Arc<Membership>,
    pub reporter: Reporter,
    pub relay: Relay,
    /// Set by `--run-jobs`.
    pub launcher: Option<Arc<Launcher>>,
}

impl Dispatcher {
    pub async fn serve(&self, stream: TcpStream) -> Result<()> {
        // A step's socket is given to its supervisor.
        let socket = stream.as_fd().try_clone_to_owned()?;
        let admit = async |role: &Role| self.membership.admit(role).await;
        let accepting = Connection::accept(&self.acceptor, stream, admit);
        let mut connection = within(REQUEST_WITHIN, accepting).await?;
        let request = within(REQUEST_WITHIN, connection.receive_request()).await?;
        let socket = matches!(request, AgentRequest::Step(_)).then_some(socket);

        match (request, &connection.peer.role) {
            (AgentRequest::Reports { reports }, Role::Member { .. }) => {
                connection.answer(self.reporter.collect(reports)).await?;
            }
            (AgentRequest::Probe { epoch }, Role::Gateway) => {
                self.answer_probe(connection, epoch).await?;
            }
            (AgentRequest::Broadcast(offer), _) => self.relay.serve(connection, offer).await?,
            (AgentRequest::Step(_), Role::Client { grant }) if grant != STEP_GRANT => {
                let refusal = Up::failed("this certificate does not allow a step");
                connection.sender.send(&refusal).await?;
            }
            (AgentRequest::Step(start), _) => match &self.launcher {
                Some(launcher) => launcher.run_ranks(connection, socket, start).await?,
                None => {
                    let refusal = Up::failed("an agent of the step runs without --run-jobs");
                    connection.sender.send(&refusal).await?;
                }
            },
            (AgentRequest::Channel(call), Role::Member { .. }) => {
                let launcher = connection.refuse_on_error(self.launcher()).await?;
                launcher.answer_channel_call(connection, call).await?;
            }
            (AgentRequest::Checkpoint(transfer), Role::Member { .. }) => {
                let launcher = connection.refuse_on_error(self.launcher()).await?;
                launcher.checkpoints.serve(connection, transfer).await?;
            }
            (AgentRequest::Vouch, Role::Member { .. }) => {
                let launcher = connection.refuse_on_error(self.launcher()).await?;
                connection.answer(Ok(launcher.witness.vouch())).await?;
            }
            (
                AgentRequest::Vouch
                | AgentRequest::Reports { .. }
                | AgentRequest::Probe { .. }
                | AgentRequest::Channel(_)
                | AgentRequest::Checkpoint(_),
                _,
            ) => {
                let refusal = Refusal::denied("this certificate does not allow that request");
                connection.answer::<()>(Err(refusal)).await?;
            }
        }

        Ok(())
    }

    fn launcher(&self) -> Result<&Launcher, Refusal> {
        let launcher = self.launcher.as_deref();
        launcher.ok_or_else(|| Refusal::unavailable("its agent runs without --run-jobs"))
    }

    async fn answer_probe(&self, mut connection: Connection, epoch: Epoch) -> Result<()> {
        let report = self.reporter.own_report().map_err(Refusal::unavailable);
        connection.answer(report).await?;

        // The collector that loses this node's reports may also hide that the tree has changed.
        self.membership.follow_epoch(epoch).await;
        Ok(())
    }
}
