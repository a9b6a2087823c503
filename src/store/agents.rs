//! Enrolled agents, their invitations, their certificate authority, and the fleet's counters.

use wikigate_core::{hostlist::Name, time::UnixMicros};
use wikigate_wire::{Endpoint, Generation, Identity, NodeKey};

use super::{Error, Result, Store, Writing, pool::Pool};

const GENERATION: &str = "generation";
const BROADCAST_SERIAL: &str = "broadcast serial";

#[derive(Clone)]
pub struct Enrolled {
    pub name: Name,
    pub endpoint: Endpoint,
    pub key: NodeKey,
    pub at: UnixMicros,
}

#[derive(Debug, Clone)]
pub struct Invited {
    pub nodes: String,
    pub created_at: UnixMicros,
    pub expires_at: UnixMicros,
}

type AgentRow = (String, String, String, String, i64);

impl Store {
    /// The agents that are not revoked, in natural order.
    pub async fn agents(&self) -> Result<Vec<Enrolled>> {
        read_agents(&self.pool).await
    }

    /// The generation and the agents, on connections that no client can use up.
    pub async fn roster(&self) -> Result<(Generation, Vec<Enrolled>)> {
        // In the other order, an agent that is revoked in between would get the new generation.
        let generation = sqlx::query_scalar("SELECT value FROM counters WHERE name = $1")
            .bind(GENERATION)
            .fetch_optional(&self.reserved)
            .await?;
        let agents = read_agents(&self.reserved).await?;

        Ok((generation.map(Generation).unwrap_or_default(), agents))
    }

    /// Records a new address, unless the node has meanwhile got another identity.
    pub async fn move_agent(&self, name: &str, endpoint: &Endpoint) -> Result<()> {
        sqlx::query("UPDATE agents SET address = $1 WHERE name = $2 AND identity = $3")
            .bind(endpoint.address.to_string())
            .bind(name)
            .bind(&endpoint.identity.0)
            .execute(&self.pool)
            .await?;

        Ok(())
    }

    pub async fn invitation(&self, hash: &str) -> Result<Option<Invited>> {
        let row =
            sqlx::query_as("SELECT nodes, created_at, expires_at FROM invitations WHERE hash = $1")
                .bind(hash)
                .fetch_optional(&self.pool)
                .await?;

        Ok(row.map(|(nodes, created_at, expires_at)| Invited {
            nodes,
            created_at: UnixMicros(created_at),
            expires_at: UnixMicros(expires_at),
        }))
    }

    pub async fn secret(&self, name: &str) -> Result<Option<String>> {
        let query = sqlx::query_scalar("SELECT secret FROM secrets WHERE name = $1");
        Ok(query.bind(name).fetch_optional(&self.reserved).await?)
    }

    /// Stores a secret, unless another replica has been quicker.
    pub async fn offer_secret(&self, name: &str, secret: &str) -> Result<()> {
        sqlx::query("INSERT INTO secrets (name, secret) VALUES ($1, $2) ON CONFLICT DO NOTHING")
            .bind(name)
            .bind(secret)
            .execute(&self.pool)
            .await?;

        Ok(())
    }
}

async fn read_agents(pool: &Pool) -> Result<Vec<Enrolled>> {
    let rows: Vec<AgentRow> = sqlx::query_as(
        "SELECT name, identity, node_key, address, enrolled_at FROM agents \
             WHERE identity <> ''",
    )
    .fetch_all(pool)
    .await?;

    let agents: Option<Vec<_>> = rows.into_iter().map(read_agent).collect();
    let mut agents = agents.ok_or(Error::UnreadableAgent)?;

    agents.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(agents)
}

fn read_agent((name, identity, key, address, at): AgentRow) -> Option<Enrolled> {
    Some(Enrolled {
        name: name.parse().ok()?,
        endpoint: Endpoint {
            address: address.parse().ok()?,
            identity: Identity(identity),
        },
        key: NodeKey(hex::decode(key).ok()?.try_into().ok()?),
        at: UnixMicros(at),
    })
}

impl Writing {
    /// Also forgets the invitations that have expired.
    pub async fn invite(&mut self, hash: &str, invited: &Invited) -> Result<()> {
        sqlx::query("DELETE FROM invitations WHERE expires_at < $1")
            .bind(invited.created_at.0)
            .execute(&mut *self.transaction)
            .await?;

        sqlx::query(
            "INSERT INTO invitations (hash, nodes, created_at, expires_at) VALUES ($1, $2, $3, $4)",
        )
        .bind(hash)
        .bind(&invited.nodes)
        .bind(invited.created_at.0)
        .bind(invited.expires_at.0)
        .execute(&mut *self.transaction)
        .await?;

        Ok(())
    }

    /// Returns false if, since the invitation was made, the name has enrolled with other keys or
    /// has been revoked. An agent that this one replaces is no longer trusted.
    pub async fn enrol(&mut self, agent: &Enrolled, invited_at: UnixMicros) -> Result<bool> {
        let identity = &agent.endpoint.identity.0;
        let replaced =
            sqlx::query("SELECT 1 FROM agents WHERE name = $1 AND identity NOT IN ('', $2)")
                .bind(&*agent.name)
                .bind(identity)
                .fetch_optional(&mut *self.transaction)
                .await?;

        let written = sqlx::query(
            "INSERT INTO agents (name, identity, node_key, address, enrolled_at) \
             VALUES ($1, $2, $3, $4, $5) \
             ON CONFLICT (name) DO UPDATE \
             SET identity = $2, node_key = $3, address = $4, enrolled_at = $5 \
             WHERE agents.enrolled_at < $6 OR (agents.identity = $2 AND agents.node_key = $3)",
        )
        .bind(&*agent.name)
        .bind(identity)
        .bind(hex::encode(agent.key.0))
        .bind(agent.endpoint.address.to_string())
        .bind(agent.at.0)
        .bind(invited_at.0)
        .execute(&mut *self.transaction)
        .await?;

        let is_enrolled = written.rows_affected() == 1;
        if is_enrolled && replaced.is_some() {
            self.advance_generation().await?;
        }

        Ok(is_enrolled)
    }

    /// Returns false if the node has no agent. [`Self::advance_generation`] must follow.
    pub async fn revoke_agent(&mut self, name: &str, now: UnixMicros) -> Result<bool> {
        // The time never moves back, or a clock that is behind would let an old token be reused.
        let revoked = sqlx::query(
            "UPDATE agents SET identity = '', node_key = '', \
             enrolled_at = CASE WHEN enrolled_at > $1 THEN enrolled_at ELSE $1 END \
             WHERE name = $2 AND identity <> ''",
        )
        .bind(now.0)
        .bind(name)
        .execute(&mut *self.transaction)
        .await?;

        Ok(revoked.rows_affected() == 1)
    }

    /// Voids every membership certificate, so that agents which are no longer enrolled cannot
    /// reach the others. Those that are enrolled get new ones by themselves.
    pub async fn advance_generation(&mut self) -> Result<()> {
        self.advance_counter(GENERATION, wikigate_host::now_micros())
            .await?;
        self.change_access().await
    }

    pub async fn next_broadcast_serial(&mut self, issued: UnixMicros) -> Result<i64> {
        self.advance_counter(BROADCAST_SERIAL, issued).await
    }

    /// A counter rises whatever the clock says. It also keeps up with the clock, so that the
    /// counters of a new database start above those of the one that it replaces.
    async fn advance_counter(&mut self, name: &str, now: UnixMicros) -> Result<i64> {
        let query = sqlx::query_scalar(
            "INSERT INTO counters (name, value) VALUES ($1, $2) \
             ON CONFLICT (name) DO UPDATE \
             SET value = CASE WHEN counters.value < $2 THEN $2 ELSE counters.value + 1 END \
             RETURNING value",
        );

        let query = query.bind(name).bind(now.0);
        Ok(query.fetch_one(&mut *self.transaction).await?)
    }
}
