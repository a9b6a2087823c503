use std::sync::Arc;

use arc_swap::ArcSwap;
use foldhash::HashMap;

use super::{Error, Result, Service, detached, now, writer::Cause};
use crate::{
    api::{Caller, Role, Token, timestamp},
    hostlist::Name,
    store::Store,
};

/// The name of the token that a replica is started with.
const ADMIN: &str = "admin";

/// Tokens are long and random, so one fast hash hides them, and looking a hash up leaks nothing of use.
pub(super) struct Tokens {
    admin: blake3::Hash,
    /// By hash, with the access revision at which they were read.
    named: ArcSwap<(i64, HashMap<String, Token>)>,
}

impl Tokens {
    pub fn new(admin_token: &str) -> Self {
        Self { admin: blake3::hash(admin_token.as_bytes()), named: ArcSwap::from_pointee((-1, HashMap::default())) }
    }

    pub fn revision(&self) -> i64 {
        self.named.load().0
    }

    pub async fn refresh(&self, store: &Store, revision: i64) -> Result<()> {
        if self.named.load().0 < revision {
            let read = Arc::new((revision, store.tokens().await?.into_iter().collect()));
            self.named.rcu(|known| if known.0 < revision { read.clone() } else { known.clone() });
        }
        Ok(())
    }
}

pub fn random_hex(bytes: usize) -> Result<String> {
    let mut random = vec![0; bytes];
    getrandom::fill(&mut random)
        .map_err(|error| Error::Unavailable(format!("the system gives no random numbers: {error}")))?;
    Ok(hex::encode(random))
}

impl Service {
    pub fn caller(&self, token: &str) -> Option<Caller> {
        let hash = blake3::hash(token.as_bytes());
        if hash == self.tokens.admin {
            return Some(Caller { name: ADMIN.into(), role: Role::Admin });
        }
        self.tokens
            .named
            .load()
            .1
            .get(hash.to_hex().as_str())
            .map(|token| Caller { name: token.name.clone(), role: token.role })
    }

    /// Whether a token that was good when a long request began still is.
    pub fn is_valid(&self, caller: &Caller) -> bool {
        caller.name == ADMIN || self.tokens.named.load().1.values().any(|token| token.name == caller.name)
    }

    pub fn tokens(&self) -> Vec<Token> {
        let mut tokens: Vec<_> = self.tokens.named.load().1.values().cloned().collect();
        tokens.sort_by(|a, b| a.name.cmp(&b.name));
        tokens
    }

    /// Returns the secret, which is not kept.
    pub async fn create_token(self: &Arc<Self>, actor: &str, Caller { name, role }: Caller) -> Result<String> {
        if name.parse::<Name>().is_err() || name.starts_with('.') {
            return Err(Error::Invalid(
                "a token's name is up to 63 letters, digits, '.', '_' and '-', and starts with no dot".into(),
            ));
        }
        let secret = format!("wg_{}", random_hex(24)?);
        let cause = Cause { reason: Some(format!("{name} ({})", role.name())), ..Cause::new(actor, "create-token") };
        let token = Token { name, role, created_at: timestamp(now()), created_by: actor.to_owned() };
        let service = self.clone();
        detached(async move {
            let mut writing = service.store.write().await?;
            if token.name == ADMIN || !writing.add_token(&blake3::hash(secret.as_bytes()).to_hex(), &token).await? {
                return Err(Error::Conflict(format!("there is already a token named {}", token.name)));
            }
            writing.record(cause.entry()).await?;
            writing.commit().await?;
            service.follow_once().await.map(|()| secret)
        })
        .await
    }

    pub async fn revoke_token(self: &Arc<Self>, actor: &str, name: String) -> Result<()> {
        let (service, cause) =
            (self.clone(), Cause { reason: Some(name.clone()), ..Cause::new(actor, "revoke-token") });
        detached(async move {
            let mut writing = service.store.write().await?;
            if name.parse::<Name>().is_err() || !writing.remove_token(&name).await? {
                let hint =
                    if name == ADMIN { "; that one is changed in the server's settings or state folder" } else { "" };
                return Err(Error::NotFound(format!(
                    "there is no named token {:?}{hint}",
                    crate::hostlist::excerpt(&name)
                )));
            }
            writing.record(cause.entry()).await?;
            writing.commit().await?;
            service.follow_once().await
        })
        .await
    }
}
