//! An agent's life at the gateway: it is invited, enrols, checks in, and may be revoked.

use std::{
    net::{IpAddr, SocketAddr},
    ops::RangeInclusive,
    sync::Arc,
};

use wikigate_core::{
    actor::Actor,
    hostlist::{Hostlist, Name, excerpt, fold},
    time::UnixMicros,
};
use wikigate_host::{lock, now_micros, random_hex};
use wikigate_wire::{
    Endpoint, Peer, Role,
    enrolment::{Application, Assignment, CheckIn, EnrolmentToken},
    link::Controllers,
};

use super::{Fleet, FleetError, node, roster::Now};
use crate::{
    api::{self, Entry, Outcome},
    service::{
        Result,
        database::{Cause, detached},
    },
    store::{Enrolled, Invited},
};

const INVITATION_SECONDS: RangeInclusive<u32> = 1..=30 * 86_400;
const MAX_USER_BYTES: usize = 255;
/// An invitation's user is a part of its secret, so the stored hash keeps it from being changed.
const USER_SEPARATOR: char = '-';

impl Fleet {
    /// Returns the enrolment token, of which only a hash is stored. With `only_user`, the agents
    /// that enrol by it may run only that user's jobs, whatever they claim.
    pub async fn invite(
        &self,
        actor: &Actor,
        nodes: &Hostlist,
        seconds: u32,
        only_user: Option<&str>,
    ) -> Result<String> {
        if !INVITATION_SECONDS.contains(&seconds) {
            return Err(FleetError::TokenLifetime.into());
        }

        let mut secret = random_hex(24)?;
        if let Some(user) = only_user {
            if !(1..=MAX_USER_BYTES).contains(&user.len()) {
                return Err(FleetError::BadUser.into());
            }
            secret = format!("{secret}{USER_SEPARATOR}{}", hex::encode(user));
        }

        let token = EnrolmentToken {
            secret,
            authority: self.authority().await?.certificate,
        };

        let mut writing = self.database.store.write().await?;
        let created_at = now_micros();
        let invited = Invited {
            nodes: nodes.as_str().into(),
            created_at,
            expires_at: created_at.plus_seconds(seconds.into()),
        };
        writing.invite(&hash_of(&token.secret), &invited).await?;

        let entry = Entry {
            nodes: Some(invited.nodes),
            reason: only_user.map(|user| format!("for the jobs of {}", excerpt(user))),
            ..Cause::new(actor, "invite-agents").entry()
        };
        writing.record(entry).await?;
        writing.commit().await?;

        Ok(token.encode())
    }

    /// Returns the agent's enrolment certificate.
    pub(super) async fn enrol(
        self: &Arc<Self>,
        application: Application,
        from: IpAddr,
    ) -> Result<String> {
        self.term().ok_or(FleetError::NotActive)?;
        let invited_at = self.check_invitation(&application).await?;

        let only_user = invited_user(&application.secret).or(application.only_user);
        let authority = self.authority().await?;
        let (certificate, identity) = authority
            .enrolment_certificate(&application.public_key, only_user.as_deref())
            .map_err(FleetError::BadPublicKey)?;

        let agent = Enrolled {
            name: application.name,
            endpoint: Endpoint {
                address: SocketAddr::new(from, application.port),
                identity,
            },
            key: application.node_key,
            // The token's replica may have a clock that is ahead, and the token must be used up.
            at: now_micros().max(invited_at),
        };

        let fleet = self.clone();
        detached(async move { fleet.store_enrolment(agent, invited_at).await }).await?;
        Ok(certificate)
    }

    /// Returns when the invitation was made.
    async fn check_invitation(&self, application: &Application) -> Result<UnixMicros> {
        let hash = hash_of(&application.secret);
        let invited = self.database.store.invitation(&hash).await?;
        let invited = invited
            .filter(|invited| invited.expires_at > now_micros())
            .ok_or(FleetError::UnknownToken)?;

        let nodes: Hostlist = invited.nodes.parse()?;
        if !nodes.contains(&application.name) {
            let name = application.name.clone();
            let invited = excerpt(&invited.nodes);
            return Err(FleetError::NotInvited { invited, name }.into());
        }

        Ok(invited.created_at)
    }

    async fn store_enrolment(&self, agent: Enrolled, invited_at: UnixMicros) -> Result<()> {
        let _stored_agents = self.stored_agents.lock().await;
        let mut writing = self.database.store.write().await?;

        let is_enrolled = writing.enrol(&agent, invited_at).await?;
        if !is_enrolled {
            return Err(FleetError::TokenUsed(agent.name).into());
        }

        let entry = Entry {
            nodes: Some(agent.name.to_string()),
            reason: Some(format!("from {}", agent.endpoint.address.ip())),
            ..Cause::new(&Actor::Agents, "enrol").entry()
        };
        writing.record(entry).await?;
        writing.commit().await?;

        lock(&self.roster).add(agent, Now::read());
        Ok(())
    }

    /// Checks that a caller is this node's agent, and returns where that agent is known to listen.
    pub fn authenticate(&self, name: &Name, caller: &Peer) -> Result<Endpoint, FleetError> {
        let roster = self.roster()?;

        match (roster.member(name), &caller.role) {
            (Some(member), Role::Enrolled { identity })
                if member.endpoint.identity == *identity =>
            {
                Ok(member.endpoint.clone())
            }
            _ => Err(FleetError::WrongCertificate(name.clone())),
        }
    }

    /// Gives an agent its assignment. It may have a new address, or a clock that was set back.
    pub(super) async fn check_in(
        &self,
        check_in: CheckIn,
        caller: &Peer,
        from: IpAddr,
    ) -> Result<Assignment> {
        let name = check_in.name;
        let known = self.authenticate(&name, caller)?;
        let endpoint = Endpoint {
            address: SocketAddr::new(check_in.address.unwrap_or(from), check_in.port),
            identity: known.identity.clone(),
        };

        if endpoint != known {
            self.database.store.move_agent(&name, &endpoint).await?;
        }

        // The roster checks the identity again, since the agent may have been revoked meanwhile.
        let position = self.roster()?.check_in(&name, endpoint, check_in.sequence);
        let position = position.ok_or(FleetError::WrongCertificate(name))?;

        let membership_certificate = self
            .trust()?
            .authority
            .membership_certificate(&caller.public_key, position.generation)
            .map_err(FleetError::from)?;

        Ok(Assignment {
            epoch: position.epoch,
            report_interval: self.settings.report_interval.0,
            collectors: position.collectors,
            generation: position.generation,
            membership_certificate,
        })
    }

    /// Keeps what an agent that runs jobs has said it can enforce, for the list of agents.
    pub fn note_controllers(&self, name: &Name, controllers: Option<Controllers>) {
        let mut known = lock(&self.controllers);
        match controllers {
            Some(controllers) => known.insert(name.clone(), controllers),
            None => known.remove(name),
        };
    }

    pub async fn enrolled_agents(&self) -> Result<Vec<api::Agent>> {
        let agents = self.database.store.agents().await?;
        let controllers = lock(&self.controllers);
        let describe = |agent: Enrolled| api::Agent {
            confinement: controllers.get(&agent.name).map(|known| {
                let [cpus, memory, processes] = known.mechanisms().map(str::to_owned);
                api::Confinement {
                    cpus,
                    memory,
                    processes,
                }
            }),
            name: agent.name.to_string(),
            address: agent.endpoint.address,
            enrolled_at: agent.at.seconds().timestamp(),
        };

        Ok(agents.into_iter().map(describe).collect())
    }

    /// Nothing vouches for the nodes any more, so they do not respond until they are resumed.
    pub async fn revoke_agents(
        self: &Arc<Self>,
        actor: &Actor,
        nodes: Hostlist,
    ) -> Result<Outcome> {
        let fleet = self.clone();
        let cause = Cause::new(actor, "revoke-agents");

        detached(async move {
            let names = fleet.store_revocation(&cause, &nodes).await?;

            // If this fails, the replica that hears the agents releases the nodes by itself.
            let change = fleet.inventory.change(cause, move |planner| {
                node::plan_release(planner, &names);
                Ok(())
            });
            change.await
        })
        .await
    }

    async fn store_revocation(&self, cause: &Cause, nodes: &Hostlist) -> Result<Vec<Name>> {
        let _stored_agents = self.stored_agents.lock().await;
        let names = nodes.sorted();
        let mut writing = self.database.store.write().await?;

        for name in &names {
            let had_agent = writing.revoke_agent(name, now_micros()).await?;
            if !had_agent {
                return Err(FleetError::NoAgent(name.clone()).into());
            }
        }
        writing.advance_generation().await?;

        let entry = Entry {
            nodes: Some(fold(&names)),
            ..cause.entry()
        };
        writing.record(entry).await?;
        writing.commit().await?;

        lock(&self.roster).remove(&names);
        Ok(names)
    }
}

fn invited_user(secret: &str) -> Option<String> {
    let (_, user) = secret.split_once(USER_SEPARATOR)?;
    String::from_utf8(hex::decode(user).ok()?).ok()
}

fn hash_of(secret: &str) -> String {
    blake3::hash(secret.as_bytes()).to_string()
}
