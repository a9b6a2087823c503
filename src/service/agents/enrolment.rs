use std::{
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

use serde::{Deserialize, Serialize};

use super::microseconds;
use crate::{
    api::{self, Contact, Entry, Invitation},
    hostlist::{Hostlist, Name, excerpt, fold},
    inventory::Source,
    report::{NodeKey, mark_silent},
    service::{Error, Result, Service, detached, lock, random_hex, writer::Cause},
    store::{Enrolled, Invited},
    trust::EnrolmentToken,
};

const MAX_INVITATION_SECONDS: u32 = 30 * 86_400;

/// An agent makes both of its keys, so enrolling gives no secret away, and can safely be tried again.
#[derive(Clone, Serialize, Deserialize)]
pub struct Application {
    pub secret: String,
    pub name: Name,
    pub public_key: Vec<u8>,
    pub node_key: NodeKey,
    pub port: u16,
}

impl Service {
    /// Returns the enrolment token, of which only a hash is kept.
    pub async fn invite(&self, actor: &str, Invitation { nodes, expires_in_seconds }: Invitation) -> Result<String> {
        nodes.parse::<Hostlist>().map_err(|error| Error::Invalid(error.to_string()))?;
        if !(1..=MAX_INVITATION_SECONDS).contains(&expires_in_seconds) {
            return Err(Error::Invalid("an enrolment token lasts from one second to 30 days".into()));
        }
        let token = EnrolmentToken { secret: random_hex(24)?, authority: self.authority().await?.certificate };
        let (mut writing, created_at) = (self.store.write().await?, microseconds());
        let invited = Invited { nodes, created_at, expires_at: created_at + i64::from(expires_in_seconds) * 1_000_000 };
        writing.invite(&blake3::hash(token.secret.as_bytes()).to_hex(), &invited).await?;
        writing.record(Entry { nodes: Some(invited.nodes), ..Cause::new(actor, "invite-agents").entry() }).await?;
        writing.commit().await?;
        Ok(token.encode())
    }

    /// Returns the agent's certificate.
    pub async fn enrol(self: &Arc<Self>, application: Application, peer: IpAddr) -> Result<String> {
        let Application { secret, name, public_key, node_key, port } = application;
        self.agent_identity(&name)?;
        let invited = self.store.invitation(&blake3::hash(secret.as_bytes()).to_hex()).await?;
        let invited = invited.filter(|invited| invited.expires_at > microseconds());
        let invited = invited.ok_or_else(|| Error::Invalid("the enrolment token is unknown or has expired".into()))?;
        let mut is_invited = false;
        invited
            .nodes
            .parse::<Hostlist>()
            .iter()
            .for_each(|nodes| nodes.for_each_run(|run| is_invited |= run.contains(&name)));
        if !is_invited {
            return Err(Error::Invalid(format!(
                "the enrolment token is for {}, not for {name}",
                excerpt(&invited.nodes)
            )));
        }
        let (certificate, identity) =
            self.authority().await?.certify(&public_key).map_err(|error| Error::Invalid(error.to_string()))?;
        let (service, contact) = (self.clone(), Contact { address: SocketAddr::new(peer, port), identity });
        detached(async move {
            let _writer = service.writer.lock().await;
            let mut writing = service.store.write().await?;
            let agent = Enrolled { name, contact, key: node_key, at: microseconds().max(invited.created_at) };
            if !writing.enrol(&agent, invited.created_at).await? {
                return Err(Error::Conflict(format!(
                    "{} has enrolled or was revoked since this token was made: make a new one",
                    agent.name
                )));
            }
            let cause = Cause { reason: Some(format!("from {peer}")), ..Cause::new(crate::report::AGENTS, "enrol") };
            writing.record(Entry { nodes: Some(agent.name.to_string()), ..cause.entry() }).await?;
            writing.commit().await?;
            lock(&service.agents.roster).add(agent);
            Ok(certificate)
        })
        .await
    }

    pub async fn enrolled_agents(&self) -> Result<Vec<api::Agent>> {
        let agent = |agent: Enrolled| api::Agent {
            name: agent.name.to_string(),
            address: agent.contact.address,
            enrolled_at: api::timestamp(agent.at / 1_000_000),
        };
        Ok(self.store.agents().await?.into_iter().map(agent).collect())
    }

    /// Nothing vouches for these nodes any more, so they are not responding until an operator resumes them.
    pub async fn revoke_agents(self: &Arc<Self>, actor: &str, nodes: Hostlist) -> Result<api::Outcome> {
        let (service, cause) = (self.clone(), Cause::new(actor, "revoke-agents"));
        detached(async move {
            let (names, mut writing) = (nodes.sorted(), service.store.write().await?);
            for name in &names {
                if !writing.revoke_agent(name, microseconds()).await? {
                    return Err(Error::NotFound(format!("{name} has no agent")));
                }
            }
            writing.record(Entry { nodes: Some(fold(&names)), ..cause.entry() }).await?;
            writing.commit().await?;
            names.iter().for_each(|name| _ = lock(&service.agents.roster).members.remove(name));
            lock(&service.agents.inbox).retain(|report| names.binary_search(&report.name).is_err());
            let change = service.change(cause, move |planner| {
                let (snapshot, now) = (planner.snapshot(), planner.now());
                for name in names.iter().filter(|name| {
                    snapshot
                        .get(name)
                        .is_some_and(|node| matches!(node.info.source, Source::Agent | Source::Discovered))
                }) {
                    planner.set(name, Some(Default::default()), 0, |info, _| {
                        info.source = Source::Operator;
                        mark_silent(info, now);
                    });
                }
                Ok(())
            });
            change.await
        })
        .await
    }
}
