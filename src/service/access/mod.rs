use std::sync::Arc;

use arc_swap::ArcSwap;
use foldhash::HashMap;

use wikigate_core::hostlist::Name;

use wikigate_core::actor::Actor;

use super::{
    Error, Result,
    database::{Cause, Database, detached},
};
use crate::api::{Caller, Role, Token};
use wikigate_host::{now, random_hex};

/// The name of the token that a replica is started with.
const ADMIN: &str = "admin";

/// Tokens are long and random, so one fast hash hides them, and looking a hash up leaks nothing of use.
pub struct Access {
    database: Arc<Database>,
    admin: blake3::Hash,
    /// By hash, with the access revision at which they were read.
    named: ArcSwap<(i64, HashMap<String, Token>)>,
}

impl Access {
    pub(super) fn new(database: Arc<Database>, admin_token: &str) -> Self {
        Self {
            database,
            admin: blake3::hash(admin_token.as_bytes()),
            named: ArcSwap::from_pointee((-1, HashMap::default())),
        }
    }

    pub async fn refresh(&self, revision: i64) -> Result<()> {
        if self.named.load().0 < revision {
            let read = Arc::new((
                revision,
                self.database.store.tokens().await?.into_iter().collect(),
            ));
            self.named.rcu(|known| {
                if known.0 < revision {
                    read.clone()
                } else {
                    known.clone()
                }
            });
        }
        Ok(())
    }

    pub fn caller(&self, token: &str) -> Option<Caller> {
        let hash = blake3::hash(token.as_bytes());
        if hash == self.admin {
            return Some(Caller {
                name: ADMIN.into(),
                role: Role::Admin,
            });
        }
        self.named
            .load()
            .1
            .get(hash.to_hex().as_str())
            .map(|token| Caller {
                name: token.name.clone(),
                role: token.role,
            })
    }

    /// Whether a token that was good when a long request began still is.
    pub fn is_valid(&self, caller: &Caller) -> bool {
        caller.name == ADMIN
            || self
                .named
                .load()
                .1
                .values()
                .any(|token| token.name == caller.name)
    }

    pub fn tokens(&self) -> Vec<Token> {
        let mut tokens: Vec<_> = self.named.load().1.values().cloned().collect();
        tokens.sort_by(|a, b| a.name.cmp(&b.name));
        tokens
    }

    /// Returns the secret, which is not kept.
    pub async fn create_token(
        self: &Arc<Self>,
        actor: &Actor,
        Caller { name, role }: Caller,
    ) -> Result<String> {
        if name.parse::<Name>().is_err() || name.starts_with('.') {
            return Err(Error::Invalid(
                "a token's name is up to 63 letters, digits, '.', '_' and '-', and starts with no dot".into(),
            ));
        }
        let secret = format!("wg_{}", random_hex(24)?);
        let cause = Cause {
            reason: Some(format!("{name} ({})", role.name())),
            ..Cause::new(actor, "create-token")
        };
        let token = Token {
            name,
            role,
            created_at: wikigate_core::time::UnixSeconds(now().0).timestamp(),
            created_by: actor.to_string(),
        };
        let service = self.clone();
        detached(async move {
            let mut writing = service.database.store.write().await?;
            if token.name == ADMIN
                || !writing
                    .add_token(&blake3::hash(secret.as_bytes()).to_hex(), &token)
                    .await?
            {
                return Err(Error::Conflict(format!(
                    "there is already a token named {}",
                    token.name
                )));
            }
            writing.record(cause.entry()).await?;
            writing.commit().await?;
            service
                .refresh(service.database.store.head().await?.access_revision)
                .await
                .map(|()| secret)
        })
        .await
    }

    pub async fn revoke_token(self: &Arc<Self>, actor: &Actor, name: String) -> Result<()> {
        let (service, cause) = (
            self.clone(),
            Cause {
                reason: Some(name.clone()),
                ..Cause::new(actor, "revoke-token")
            },
        );
        detached(async move {
            let mut writing = service.database.store.write().await?;
            if name.parse::<Name>().is_err() || !writing.remove_token(&name).await? {
                let hint = if name == ADMIN {
                    "; that one is changed in the server's settings or state folder"
                } else {
                    ""
                };
                return Err(Error::NotFound(format!(
                    "there is no named token {:?}{hint}",
                    wikigate_core::hostlist::excerpt(&name)
                )));
            }
            writing.record(cause.entry()).await?;
            writing.commit().await?;
            service
                .refresh(service.database.store.head().await?.access_revision)
                .await
        })
        .await
    }
}
