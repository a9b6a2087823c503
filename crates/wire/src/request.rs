//! The first message of a connection. Variants are told apart by name, so a name is never reused.

use serde::{Deserialize, Serialize};
use wikigate_core::{hostlist::Name, time::UnixMicros};

use crate::{
    broadcast::Offer,
    checkpoint::{ChannelCall, Transfer},
    enrolment::{Application, CheckIn},
    launch::{Attempt, Start},
    link::{Findings, Hello},
    report::{Epoch, SealedReport},
};

#[derive(Serialize, Deserialize)]
pub enum GatewayRequest {
    /// The answer is the agent's enrolment certificate, in PEM.
    Enrol(Application),
    /// The answer is an [`Assignment`](crate::enrolment::Assignment).
    CheckIn(CheckIn),
    /// The answer is the current [`Epoch`].
    Reports {
        sender: Name,
        reports: Vec<SealedReport>,
    },
    /// After an empty answer, the connection is the agent's [`link`](crate::link).
    Link(Hello),
    /// From `wikigate run` inside a job. After an empty answer it sends a
    /// [`StepRequest`](crate::launch::StepRequest), which is answered with a permit.
    JobStep { attempt: Attempt, secret: String },
    /// From any other command inside a job. After an empty answer it sends an
    /// [`ApiRequest`](crate::job_api::ApiRequest).
    JobApi { attempt: Attempt, secret: String },
    /// The answer is the [`Endpoint`](crate::Endpoint) of that node's agent, if it has one.
    Locate { sender: Name, node: Name },
    /// From a supervisor whose job has ended while its agent is away. The answer is empty.
    JobEnded(Box<EndReport>),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct EndReport {
    pub node: Name,
    pub attempt: Attempt,
    pub findings: Findings,
    /// The node's wall clock when this was sent.
    pub clock: UnixMicros,
}

#[derive(Serialize, Deserialize)]
pub enum AgentRequest {
    /// Asks a collector to pass reports on. The answer is the [`Epoch`] that it knows.
    Reports { reports: Vec<SealedReport> },
    /// From the gateway to an agent whose reports do not arrive. The answer is a [`SealedReport`].
    Probe { epoch: Epoch },
    /// See [`broadcast`](crate::broadcast) for what follows.
    Broadcast(Offer),
    /// See [`launch`](crate::launch) for what follows.
    Step(Start),
    /// From another node of a step, for the ranks' messages.
    Channel(ChannelCall),
    /// Gives or fetches a part of a checkpoint.
    Checkpoint(Transfer),
    /// Asks a [witness](crate::link::Panel). The answer is true if it has no gateway either.
    Vouch,
}
