//! This agent's standing in the fleet: whom it calls, with which certificate, and who may call it.

use std::{
    fs, io,
    net::SocketAddr,
    path::PathBuf,
    sync::{Arc, Mutex},
    time::Duration,
};

use serde::de::DeserializeOwned;
use tokio::sync::watch;
use tracing::debug;
use wikigate_core::hostlist::Name;
use wikigate_host::{files, lock, now_micros};
use wikigate_wire::{
    Connection, Connector, Credentials, Endpoint, GatewayRequest, Generation, NodeKey, Refusal,
    RefusalKind, Result, Role,
    enrolment::{Assignment, CheckIn},
    report::{Epoch, Sequence},
};

use crate::{Enrolment, Options};

/// How long a connection waits for the first check-in of an agent that has just started.
const FIRST_CHECK_IN_WITHIN: Duration = Duration::from_secs(3);

pub(crate) struct Membership {
    enrolment: Enrolment,
    gateways: Vec<String>,
    listens_on: SocketAddr,
    /// Where an agent that runs jobs keeps its last assignment.
    assignment_file: Option<PathBuf>,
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
    /// No gateway has answered since the start. What the last agent was told still lets this one
    /// ask witnesses, and be one.
    Remembered(Arc<Member>),
    Member(Arc<Member>),
    Denied,
}

/// The result of the last check-in. It stays in force for as long as no gateway answers.
pub(crate) struct Member {
    pub assignment: Assignment,
    connector: Connector,
}

impl Membership {
    pub fn new(enrolment: Enrolment, options: &Options, listens_on: SocketAddr) -> Result<Self> {
        Ok(Self {
            gateway_connector: Connector::new(&enrolment.credentials)?,
            enrolment,
            gateways: options.gateways.clone(),
            listens_on,
            assignment_file: options
                .run_jobs
                .then(|| options.state_dir.join("assignment.json")),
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
            Standing::Starting | Standing::Remembered(_) | Standing::Denied => None,
        }
    }

    /// Waits until a gateway knows where this agent listens.
    pub async fn checked_in(&self) -> Arc<Member> {
        let mut standing = self.standing.subscribe();
        loop {
            if let Some(member) = self.current() {
                return member;
            }
            // `self` holds the sending end, so this cannot fail.
            let _ = standing.changed().await;
        }
    }

    /// The certificate that callers expect of this node, and that the gateway accepts from it.
    pub fn own_credentials(&self) -> &Credentials {
        &self.enrolment.credentials
    }

    /// What another process needs to call agents that may know of this generation already.
    pub async fn member_credentials(&self, generation: Generation) -> Result<Credentials> {
        let mut member = self.await_member().await?;
        if member.assignment.generation < generation {
            member = self.renew(&member).await?;
        }
        Ok(self.credentials_in(&member.assignment))
    }

    fn credentials_in(&self, assignment: &Assignment) -> Credentials {
        Credentials {
            certificate: assignment.membership_certificate.clone(),
            ..self.enrolment.credentials.clone()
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
            port: self.listens_on.port(),
            address: Some(self.listens_on.ip()).filter(|address| !address.is_unspecified()),
            sequence: self.next_sequence(),
        });
        let answer = self.call_gateway(&request).await;
        let member = self.member_with(answer.inspect_err(|_| self.recall())?)?;

        self.standing.send_replace(Standing::Member(member.clone()));
        if let Err(error) = self.remember(&member.assignment) {
            debug!(%error, "the assignment is not kept for the next start");
        }
        Ok(member)
    }

    fn member_with(&self, assignment: Assignment) -> Result<Arc<Member>> {
        let connector = Connector::new(&self.credentials_in(&assignment))?;
        Ok(Arc::new(Member {
            assignment,
            connector,
        }))
    }

    fn remember(&self, assignment: &Assignment) -> io::Result<()> {
        if let Some(path) = &self.assignment_file {
            files::replace_private(path, &serde_json::to_vec(assignment)?)?;
        }
        Ok(())
    }

    fn recall(&self) {
        let read = || {
            let bytes = fs::read(self.assignment_file.as_ref()?).ok()?;
            self.member_with(serde_json::from_slice(&bytes).ok()?).ok()
        };

        let is_starting = matches!(*self.standing.borrow(), Standing::Starting);
        if let Some(member) = is_starting.then(read).flatten() {
            self.standing.send_replace(Standing::Remembered(member));
        }
    }

    async fn await_member(&self) -> Result<Arc<Member>, Refusal> {
        let mut standing = self.standing.subscribe();
        let started = standing.wait_for(|standing| !matches!(standing, Standing::Starting));

        // After a time-out there is still no member, which is reported below.
        let _ = tokio::time::timeout(FIRST_CHECK_IN_WITHIN, started).await;

        match &*self.standing.borrow() {
            Standing::Member(member) | Standing::Remembered(member) => Ok(member.clone()),
            Standing::Starting | Standing::Denied => {
                let reason = format!("the agent of {} has not checked in", self.name());
                Err(Refusal::unavailable(reason))
            }
        }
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

    pub async fn open_to_gateway<T: DeserializeOwned>(
        &self,
        request: &GatewayRequest,
    ) -> Result<(Connection, T)> {
        Connection::to_any_gateway(&self.gateway_connector, &self.gateways, request).await
    }
}
