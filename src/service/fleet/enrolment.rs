use std::{
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

use wikigate_core::{
    hostlist::{Hostlist, excerpt, fold},
    inventory::Owner,
};
use wikigate_host::{lock, random_hex};
use wikigate_wire::{permit::Contact, report::mark_silent, trust::EnrolmentToken};

use wikigate_core::actor::Actor;
use wikigate_wire::enrolment::Application;

use super::{Fleet, microseconds};
use crate::{
    api::{self, Entry, Invitation},
    service::{
        Error, Result,
        database::{Cause, detached},
    },
    store::{Enrolled, Invited},
};

const MAX_INVITATION_SECONDS: u32 = 30 * 86_400;

impl Fleet {
    /// Returns the enrolment token, of which only a hash is kept.
    pub async fn invite(
        &self,
        actor: &Actor,
        Invitation {
            nodes,
            expires_in_seconds,
        }: Invitation,
    ) -> Result<String> {
        nodes
            .parse::<Hostlist>()
            .map_err(|error| Error::Invalid(error.to_string()))?;
        if !(1..=MAX_INVITATION_SECONDS).contains(&expires_in_seconds) {
            return Err(Error::Invalid(
                "an enrolment token lasts from one second to 30 days".into(),
            ));
        }
        let token = EnrolmentToken {
            secret: random_hex(24)?,
            authority: self.authority().await?.certificate,
        };
        let (mut writing, created_at) = (self.database.store.write().await?, microseconds());
        let invited = Invited {
            nodes,
            created_at,
            expires_at: created_at + i64::from(expires_in_seconds) * 1_000_000,
        };
        writing
            .invite(&blake3::hash(token.secret.as_bytes()).to_hex(), &invited)
            .await?;
        writing
            .record(Entry {
                nodes: Some(invited.nodes),
                ..Cause::new(actor, "invite-agents").entry()
            })
            .await?;
        writing.commit().await?;
        Ok(token.encode())
    }

    /// Returns the agent's certificate.
    pub async fn enrol(self: &Arc<Self>, application: Application, peer: IpAddr) -> Result<String> {
        let Application {
            secret,
            name,
            public_key,
            node_key,
            port,
        } = application;
        self.agent_identity(&name)?;
        let invited = self
            .database
            .store
            .invitation(&blake3::hash(secret.as_bytes()).to_hex())
            .await?;
        let invited = invited.filter(|invited| invited.expires_at > microseconds());
        let invited = invited.ok_or_else(|| {
            Error::Invalid("the enrolment token is unknown or has expired".into())
        })?;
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
        let (certificate, identity) = self
            .authority()
            .await?
            .certify(&public_key)
            .map_err(|error| Error::Invalid(error.to_string()))?;
        let (service, contact) = (
            self.clone(),
            Contact {
                address: SocketAddr::new(peer, port),
                identity,
            },
        );
        detached(async move {
            let _enrolling = service.enrolling.lock().await;
            let mut writing = service.database.store.write().await?;
            let agent = Enrolled {
                name,
                contact,
                key: node_key,
                at: microseconds().max(invited.created_at),
            };
            if !writing.enrol(&agent, invited.created_at).await? {
                return Err(Error::Conflict(format!(
                    "{} has enrolled or was revoked since this token was made: make a new one",
                    agent.name
                )));
            }
            let cause = Cause {
                reason: Some(format!("from {peer}")),
                ..Cause::new(&Actor::Agents, "enrol")
            };
            writing
                .record(Entry {
                    nodes: Some(agent.name.to_string()),
                    ..cause.entry()
                })
                .await?;
            writing.commit().await?;
            lock(&service.roster).add(agent);
            Ok(certificate)
        })
        .await
    }

    pub async fn enrolled_agents(&self) -> Result<Vec<api::Agent>> {
        let agent = |agent: Enrolled| api::Agent {
            name: agent.name.to_string(),
            address: agent.contact.address,
            enrolled_at: wikigate_core::time::UnixSeconds(agent.at / 1_000_000).timestamp(),
        };
        Ok(self
            .database
            .store
            .agents()
            .await?
            .into_iter()
            .map(agent)
            .collect())
    }

    /// Nothing vouches for these nodes any more, so they are not responding until an operator resumes them.
    pub async fn revoke_agents(
        self: &Arc<Self>,
        actor: &Actor,
        nodes: Hostlist,
    ) -> Result<api::Outcome> {
        let (service, cause) = (self.clone(), Cause::new(actor, "revoke-agents"));
        detached(async move {
            let (names, mut writing) = (nodes.sorted(), service.database.store.write().await?);
            for name in &names {
                if !writing.revoke_agent(name, microseconds()).await? {
                    return Err(Error::NotFound(format!("{name} has no agent")));
                }
            }
            writing
                .record(Entry {
                    nodes: Some(fold(&names)),
                    ..cause.entry()
                })
                .await?;
            writing.commit().await?;
            names
                .iter()
                .for_each(|name| _ = lock(&service.roster).members.remove(name));
            lock(&service.inbox).retain(|report| names.binary_search(&report.name).is_err());
            let change = service.inventory.change(cause, move |planner| {
                let (snapshot, now) = (planner.snapshot(), planner.now());
                for name in names.iter().filter(|name| {
                    snapshot
                        .get(name)
                        .is_some_and(|node| node.info.owner == Owner::Agent)
                }) {
                    planner.set(name, Some(Default::default()), 0, |info, _| {
                        info.owner = Owner::Operator;
                        info.sized_by_agent = false;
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
