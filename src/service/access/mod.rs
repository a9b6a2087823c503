//! The tokens, and who holds which.

use std::sync::Arc;

use arc_swap::ArcSwap;
use foldhash::HashMap;
use tokio::sync::Notify;
use wikigate_core::{
    actor::Actor,
    hostlist::{Name, excerpt},
};
use wikigate_host::{now, random_hex};

use super::{
    Error, Result,
    database::{Cause, Database, detached},
};
use crate::{
    api::{Caller, Role, Token},
    store::Writing,
};

/// The name of the token that a replica is started with.
const ADMIN: &str = "admin";
const SECRET_BYTES: usize = 24;

#[derive(Debug, thiserror::Error)]
enum TokenError {
    #[error("a token's name is up to 63 letters, digits, '.', '_' and '-', and starts with no dot")]
    BadName,
    #[error("there is already a token named {0}")]
    NameTaken(String),
    #[error("there is no named token {:?}", excerpt(.0))]
    Unknown(String),
    #[error(
        "there is no named token \"admin\"; that one is changed in the server's \
         settings or state folder"
    )]
    NotNamed,
}

/// Tokens are long and random, so one fast hash hides them, and the time that a look-up takes
/// gives nothing of use away.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct TokenHash(blake3::Hash);

impl TokenHash {
    pub fn of(secret: &str) -> Self {
        Self(blake3::hash(secret.as_bytes()))
    }
}

pub struct Access {
    database: Arc<Database>,
    admin: TokenHash,
    named: ArcSwap<NamedTokens>,
    changed: Notify,
}

#[derive(Default)]
struct NamedTokens {
    /// The access revision at which they were read.
    revision: Option<i64>,
    by_hash: HashMap<String, Token>,
}

impl Access {
    pub(super) fn new(database: Arc<Database>, admin_token: &str) -> Self {
        Self {
            database,
            admin: TokenHash::of(admin_token),
            named: ArcSwap::default(),
            changed: Notify::new(),
        }
    }

    pub fn caller(&self, token: TokenHash) -> Option<Caller> {
        if token == self.admin {
            return Some(Caller {
                name: ADMIN.into(),
                role: Role::Admin,
            });
        }

        let named = self.named.load();
        let token = named.by_hash.get(token.0.to_hex().as_str())?;
        Some(Caller {
            name: token.name.clone(),
            role: token.role,
        })
    }

    /// Returns when the token is no longer valid.
    pub async fn revocation(&self, token: TokenHash) {
        loop {
            let changed = self.changed.notified();
            if self.caller(token).is_none() {
                return;
            }
            changed.await;
        }
    }

    /// The named tokens, by name.
    pub fn tokens(&self) -> Vec<Token> {
        let mut tokens: Vec<_> = self.named.load().by_hash.values().cloned().collect();
        tokens.sort_by(|a, b| a.name.cmp(&b.name));
        tokens
    }

    /// Returns the secret, which is not kept.
    pub async fn create_token(self: &Arc<Self>, actor: &Actor, holder: Caller) -> Result<String> {
        let Caller { name, role } = holder;
        if name.parse::<Name>().is_err() || name.starts_with('.') {
            return Err(TokenError::BadName.into());
        }
        if name == ADMIN {
            return Err(TokenError::NameTaken(name).into());
        }

        let secret = format!("wg_{}", random_hex(SECRET_BYTES)?);
        let hash = TokenHash::of(&secret).0.to_hex();
        let cause = Cause {
            reason: Some(format!("{name} ({})", role.name())),
            ..Cause::new(actor, "create-token")
        };
        let token = Token {
            name,
            role,
            created_at: now().timestamp(),
            created_by: actor.to_string(),
        };

        let access = self.clone();
        detached(async move {
            let mut writing = access.database.store.write().await?;
            let is_added = writing.add_token(&hash, &token).await?;
            if !is_added {
                return Err(TokenError::NameTaken(token.name).into());
            }

            access.commit(writing, cause).await?;
            Ok(secret)
        })
        .await
    }

    pub async fn revoke_token(self: &Arc<Self>, actor: &Actor, name: String) -> Result<()> {
        if name == ADMIN {
            return Err(TokenError::NotNamed.into());
        }
        if name.parse::<Name>().is_err() {
            return Err(TokenError::Unknown(name).into());
        }

        let cause = Cause {
            reason: Some(name.clone()),
            ..Cause::new(actor, "revoke-token")
        };

        let access = self.clone();
        detached(async move {
            let mut writing = access.database.store.write().await?;
            let is_revoked = writing.revoke_token(&name).await?;
            if !is_revoked {
                return Err(TokenError::Unknown(name).into());
            }

            access.commit(writing, cause).await
        })
        .await
    }

    async fn commit(&self, mut writing: Writing, cause: Cause) -> Result<()> {
        let revision = writing.head.access_revision;
        writing.record(cause.entry()).await?;
        writing.commit().await?;

        // The change is stored whatever happens now, and the follower reads the tokens too.
        if let Err(error) = self.refresh(revision).await {
            tracing::warn!("the changed tokens have not been read yet: {error}");
        }
        Ok(())
    }

    /// Reads the tokens, unless they are known as of this access revision.
    pub(super) async fn refresh(&self, revision: i64) -> Result<()> {
        let revision = Some(revision);
        if self.named.load().revision >= revision {
            return Ok(());
        }

        let by_hash = self.database.store.tokens().await?.into_iter().collect();
        let read = Arc::new(NamedTokens { revision, by_hash });

        // Another reader may have stored a later revision meanwhile.
        self.named.rcu(|known| {
            if known.revision < revision {
                read.clone()
            } else {
                known.clone()
            }
        });
        self.changed.notify_waiters();
        Ok(())
    }
}

impl From<TokenError> for Error {
    fn from(error: TokenError) -> Self {
        let message = error.to_string();
        match error {
            TokenError::BadName => Self::Invalid(message),
            TokenError::NameTaken(_) => Self::Conflict(message),
            TokenError::Unknown(_) | TokenError::NotNamed => Self::NotFound(message),
        }
    }
}
