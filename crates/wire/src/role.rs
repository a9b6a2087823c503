//! Who a peer is. The authority writes that into a certificate as a DNS name.

use std::{fmt, net::SocketAddr};

use serde::{Deserialize, Serialize};

use crate::users::Users;

const GATEWAY: &str = "gateway.wikigate";
const AGENT_SUFFIX: &str = ".agent.wikigate";
const MEMBER_SUFFIX: &str = ".member.wikigate";
const CLIENT_SUFFIX: &str = ".client.wikigate";

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Role {
    Gateway,
    /// The certificate that an agent gets when it enrols, which never expires. The gateway checks
    /// it against the roster. Other agents cannot, so they do not admit callers that show it.
    Enrolled {
        identity: Identity,
    },
    /// The certificate that an agent gets at each check-in, and shows to other agents.
    Member {
        identity: Identity,
        generation: Generation,
    },
    /// A command's certificate, which expires. The grant names the one thing that it is for.
    Client {
        grant: String,
    },
    /// A peer without a certificate, or with one that gives it no role.
    Anonymous,
}

/// The name in an agent's enrolment certificate, which is derived from its public key. That of an
/// agent that may run only one user's jobs has a second label, with a hash of that user's name.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Identity(pub String);

/// Rises whenever the gateway stops trusting an agent. Agents refuse membership certificates of an
/// earlier generation, and a revoked agent cannot get a new one.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(transparent)]
pub struct Generation(pub i64);

/// Where an agent listens, and the identity that it must prove there.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Endpoint {
    pub address: SocketAddr,
    pub identity: Identity,
}

impl Identity {
    pub(crate) fn of_key(public_key: &[u8]) -> Self {
        let digest = blake3::hash(public_key).to_hex();
        Self(format!("a{}{AGENT_SUFFIX}", &digest[..32]))
    }

    pub(crate) fn for_user(self, user: &str) -> Self {
        let key_label = self.0.strip_suffix(AGENT_SUFFIX).unwrap_or(&self.0);
        Self(format!("{key_label}.{}{AGENT_SUFFIX}", user_label(user)))
    }

    /// Whether the agent's enrolment lets it run the jobs of these users.
    pub fn may_run(&self, users: &Users) -> bool {
        let labels = self.0.strip_suffix(AGENT_SUFFIX).unwrap_or_default();
        match (labels.split_once('.'), users) {
            (None, _) => true,
            (Some((_, label)), Users::Only(user)) => label == user_label(user),
            (Some(_), Users::All | Users::AllButRoot) => false,
        }
    }
}

fn user_label(user: &str) -> String {
    format!("u{}", &blake3::hash(user.as_bytes()).to_hex()[..32])
}

impl Role {
    pub(crate) fn from_dns_name(name: &str) -> Self {
        if name == GATEWAY {
            return Self::Gateway;
        }

        if name.ends_with(AGENT_SUFFIX) {
            let identity = Identity(name.into());
            return Self::Enrolled { identity };
        }

        if let Some(grant) = name.strip_suffix(CLIENT_SUFFIX) {
            let grant = grant.into();
            return Self::Client { grant };
        }

        Self::member(name).unwrap_or(Self::Anonymous)
    }

    fn member(name: &str) -> Option<Self> {
        let labels = name.strip_suffix(MEMBER_SUFFIX)?.strip_prefix('g')?;
        let (generation, identity) = labels.split_once('.')?;

        Some(Self::Member {
            identity: Identity(identity.into()),
            generation: Generation(generation.parse().ok()?),
        })
    }
}

/// Writes the DNS name.
impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Gateway => f.write_str(GATEWAY),
            Self::Enrolled { identity } => f.write_str(&identity.0),
            Self::Member {
                identity,
                generation,
            } => write!(f, "g{}.{}{MEMBER_SUFFIX}", generation.0, identity.0),
            Self::Client { grant } => write!(f, "{grant}{CLIENT_SUFFIX}"),
            Self::Anonymous => f.write_str("anonymous"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_role_is_read_back_from_its_name() {
        let identity = Identity::of_key(b"key");
        let roles = [
            Role::Gateway,
            Role::Member {
                identity: identity.clone(),
                generation: Generation(7),
            },
            Role::Enrolled { identity },
            Role::Client {
                grant: "broadcast-7".into(),
            },
            Role::Anonymous,
        ];

        for role in roles {
            assert_eq!(Role::from_dns_name(&role.to_string()), role);
        }
    }

    #[test]
    fn an_agent_that_enrolled_for_one_user_may_run_no_others_jobs() {
        let identity = Identity::of_key(b"key");
        assert!(identity.may_run(&Users::All));

        let adas = identity.for_user("ada");
        assert!(adas.may_run(&Users::Only("ada".into())));
        for users in [Users::Only("bob".into()), Users::AllButRoot, Users::All] {
            assert!(!adas.may_run(&users));
        }
    }

    #[test]
    fn the_lasting_certificate_that_0_1_gave_to_bcast_has_no_role() {
        assert_eq!(Role::from_dns_name("source.wikigate"), Role::Anonymous);
    }
}
