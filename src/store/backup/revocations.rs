//! Keeps a restore from reviving the tokens and agents that were revoked after its backup was made.

use foldhash::{HashMap, HashSet};

use super::Result;
use crate::{api::Entry, store::Writing};

/// The columns of `agents`. A revoked agent has an empty identity.
type AgentRow = (String, String, String, String, i64);

/// What the database knew before the restore.
pub(super) struct Revocations {
    /// When each token's name was last revoked. Release 0.1 kept that only in the history.
    token_names: HashMap<String, i64>,
    valid_hashes: HashSet<String>,
    agents: Vec<AgentRow>,
    authority: Option<String>,
}

impl Revocations {
    pub async fn read(writing: &mut Writing) -> Result<Self> {
        let entries: Vec<String> = sqlx::query_scalar(
            "SELECT entry FROM history WHERE action = 'revoke-token' ORDER BY id + 0",
        )
        .fetch_all(&mut *writing.transaction)
        .await?;

        let mut token_names = HashMap::default();
        for text in entries {
            let entry: Entry = serde_json::from_str(&text)?;
            token_names.extend(entry.reason.map(|name| (name, entry.at.as_second())));
        }

        let valid_hashes = sqlx::query_scalar("SELECT hash FROM tokens")
            .fetch_all(&mut *writing.transaction)
            .await?;
        let agents =
            sqlx::query_as("SELECT name, identity, node_key, address, enrolled_at FROM agents")
                .fetch_all(&mut *writing.transaction)
                .await?;

        Ok(Self {
            token_names,
            valid_hashes: valid_hashes.into_iter().collect(),
            agents,
            authority: authority(writing).await?,
        })
    }

    pub async fn apply(self, writing: &mut Writing) -> Result<()> {
        self.revoke_tokens(writing).await?;
        self.keep_later_enrolments(writing).await
    }

    async fn revoke_tokens(&self, writing: &mut Writing) -> Result<()> {
        sqlx::query("DELETE FROM tokens WHERE hash IN (SELECT hash FROM revoked_tokens)")
            .execute(&mut *writing.transaction)
            .await?;

        let restored: Vec<(String, String, i64)> =
            sqlx::query_as("SELECT name, hash, created_at FROM tokens")
                .fetch_all(&mut *writing.transaction)
                .await?;
        for (name, hash, created_at) in restored {
            let was_revoked = self
                .token_names
                .get(&name)
                .is_some_and(|at| *at >= created_at);
            if was_revoked && !self.valid_hashes.contains(&hash) {
                writing.revoke_token(&name).await?;
            }
        }
        Ok(())
    }

    /// A node's row is written when its agent is revoked or replaced, so the later row wins.
    async fn keep_later_enrolments(self, writing: &mut Writing) -> Result<()> {
        // An enrolment under another authority would be of no use with the restored one.
        let is_same_authority = authority(writing).await? == self.authority;

        for (name, identity, node_key, address, enrolled_at) in self.agents {
            if !identity.is_empty() && !is_same_authority {
                continue;
            }
            sqlx::query(
                "INSERT INTO agents (name, identity, node_key, address, enrolled_at) \
                 VALUES ($1, $2, $3, $4, $5) ON CONFLICT (name) \
                 DO UPDATE SET identity = $2, node_key = $3, address = $4, enrolled_at = $5 \
                 WHERE agents.enrolled_at < $5 OR $2 = ''",
            )
            .bind(name)
            .bind(identity)
            .bind(node_key)
            .bind(address)
            .bind(enrolled_at)
            .execute(&mut *writing.transaction)
            .await?;
        }
        Ok(())
    }
}

async fn authority(writing: &mut Writing) -> Result<Option<String>> {
    let query = sqlx::query_scalar("SELECT secret FROM secrets WHERE name = 'authority'");
    Ok(query.fetch_optional(&mut *writing.transaction).await?)
}
