//! This agent's standing in the fleet: whom it calls, with which certificate, and who may call it.

use std::{
    io,
    sync::{Arc, Mutex},
    time::Duration,
};

use serde::de::DeserializeOwned;
use tokio::sync::watch;
use tracing::debug;
use wikigate_core::hostlist::Name;
use wikigate_host::{lock, now_micros};
use wikigate_wire::{
    Connection, Connector, Credentials, Endpoint, Error, GatewayRequest, NodeKey, Refusal,
    RefusalKind, Result, Role,
    enrolment::{Assignment, CheckIn},
    report::{Epoch, Sequence},
    within,
};

use crate::Enrolment;

const GATEWAY_ANSWERS_WITHIN: Duration = Duration::from_secs(10);
/// How long a connection waits for the first check-in of an agent that has just started.
const FIRST_CHECK_IN_WITHIN: Duration = Duration::from_secs(3);

pub(crate) struct Membership {
    enrolment: Enrolment,
    gateways: Vec<String>,
    port: u16,
    /// Shows the enrolment certificate, which only the gateway accepts.
    gateway_connector: Connector,
    standing: watch::Sender<Standing>,
    sequence: Mutex<Sequence>,
    /// Held during a renewal, so that many callers cause one. It holds the last epoch that did.
    renewal: tokio::sync::Mutex<Option<Epoch>>,
}

#[derive(Clone)]
enum Standing {
    Starting,
    Member(Arc<Member>),
    Denied,
}

/// The result of the last check-in. It stays in force for as long as no gateway answers.
pub(crate) struct Member {
    pub assignment: Assignment,
    connector: Connector,
}

impl Membership {
    pub fn new(enrolment: Enrolment, gateways: Vec<String>, port: u16) -> Result<Self> {
        Ok(Self {
            gateway_connector: Connector::new(&enrolment.credentials)?,
            enrolment,
            gateways,
            port,
            standing: watch::Sender::new(Standing::Starting),
            sequence: Mutex::default(),
            renewal: tokio::sync::Mutex::default(),
        })
    }

    pub fn name(&self) -> &Name {
        &self.enrolment.name
    }

    pub fn node_key(&self) -> &NodeKey {
        &self.enrolment.node_key
    }

    pub fn current(&self) -> Option<Arc<Member>> {
        match &*self.standing.borrow() {
            Standing::Member(member) => Some(member.clone()),
            Standing::Starting | Standing::Denied => None,
        }
    }

    pub fn next_sequence(&self) -> Sequence {
        let mut sequence = lock(&self.sequence);
        *sequence = sequence.next(now_micros());
        *sequence
    }

    /// Decides whether a caller may send a request at all.
    pub async fn admit(&self, role: &Role) -> Result<(), Refusal> {
        let generation = match role {
            Role::Gateway | Role::Client { .. } => return Ok(()),
            Role::Member { generation, .. } => *generation,
            Role::Enrolled { .. } | Role::Anonymous => {
                return Err(Refusal::denied("agents do not accept this certificate"));
            }
        };

        if generation < self.await_member().await?.assignment.generation {
            let reason = "this membership certificate is older than a revocation";
            return Err(Refusal::new(RefusalKind::StaleMembership, reason));
        }

        Ok(())
    }

    /// Connects to another agent, first renewing the membership certificate if that agent asks.
    pub async fn connect(&self, agent: &Endpoint) -> Result<Connection> {
        let member = self.await_member().await?;

        match Connection::to_agent(&member.connector, agent).await {
            Err(error) if error.is_refusal(RefusalKind::StaleMembership) => {
                let renewed = self.renew(&member).await?;
                Connection::to_agent(&renewed.connector, agent).await
            }
            other => other,
        }
    }

    /// Checks in if a peer knows another tree. A collector's epoch may well be the older one, so
    /// each epoch causes only one check-in.
    pub async fn follow_epoch(&self, epoch: Epoch) {
        let mut last_followed = self.renewal.lock().await;
        let own = self.current().map(|member| member.assignment.epoch);
        if own == Some(epoch) || *last_followed == Some(epoch) {
            return;
        }

        match self.check_in().await {
            Ok(_) => *last_followed = Some(epoch),
            Err(error) => debug!(%error, "cannot learn the new tree yet"),
        }
    }

    async fn renew(&self, stale: &Arc<Member>) -> Result<Arc<Member>> {
        let _renewal = self.renewal.lock().await;

        match self.current() {
            Some(current) if !Arc::ptr_eq(&current, stale) => Ok(current),
            _ => self.check_in().await,
        }
    }

    /// Tells the gateway where this agent listens, and takes its assignment.
    pub async fn check_in(&self) -> Result<Arc<Member>> {
        let request = GatewayRequest::CheckIn(CheckIn {
            name: self.name().clone(),
            port: self.port,
            sequence: self.next_sequence(),
        });
        let assignment: Assignment = self.call_gateway(&request).await?;

        let connector = Connector::new(&Credentials {
            certificate: assignment.membership_certificate.clone(),
            ..self.enrolment.credentials.clone()
        })?;
        let member = Arc::new(Member {
            assignment,
            connector,
        });

        self.standing.send_replace(Standing::Member(member.clone()));
        Ok(member)
    }

    async fn await_member(&self) -> Result<Arc<Member>, Refusal> {
        let mut standing = self.standing.subscribe();
        let started = standing.wait_for(|standing| !matches!(standing, Standing::Starting));

        // After a time-out there is still no member, which is reported below.
        let _ = tokio::time::timeout(FIRST_CHECK_IN_WITHIN, started).await;

        let reason = || format!("the agent of {} has not checked in", self.name());
        self.current().ok_or_else(|| Refusal::unavailable(reason()))
    }

    /// Makes a check-in or sends reports. A denial of either means that this agent was revoked,
    /// so it stops acting as a member, and the nodes below it turn to their backups.
    pub async fn call_gateway<T: DeserializeOwned>(&self, request: &GatewayRequest) -> Result<T> {
        let answer = self.open_to_gateway(request).await;

        if let Err(error) = &answer
            && error.is_refusal(RefusalKind::Denied)
        {
            self.standing.send_replace(Standing::Denied);
        }

        answer.map(|(_, answer)| answer)
    }

    /// Sends a request to each replica in turn, until the active one answers it. The connection is
    /// returned for requests that go on after the answer.
    pub async fn open_to_gateway<T: DeserializeOwned>(
        &self,
        request: &GatewayRequest,
    ) -> Result<(Connection, T)> {
        let mut failures = Vec::new();

        for gateway in &self.gateways {
            let call = async {
                let mut connection =
                    Connection::to_gateway(&self.gateway_connector, gateway).await?;
                let answer = connection.call(request).await?;
                Ok((connection, answer))
            };

            match within(GATEWAY_ANSWERS_WITHIN, call).await {
                Ok(opened) => return Ok(opened),
                Err(error) if error.is_refusal(RefusalKind::Denied) => return Err(error),
                Err(error) => failures.push(format!("{gateway}: {error}")),
            }
        }

        Err(Error::Io(io::Error::other(failures.join("; "))))
    }
}
