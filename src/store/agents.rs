use super::{Error, Result, Store, Writing};
use wikigate_core::hostlist::Name;
use wikigate_wire::{permit::Contact, report::NodeKey};

#[derive(Clone)]
pub struct Enrolled {
    pub name: Name,
    pub contact: Contact,
    pub key: NodeKey,
    /// In microseconds.
    pub at: i64,
}

/// Times are in microseconds.
#[derive(Debug, Clone)]
pub struct Invited {
    pub nodes: String,
    pub created_at: i64,
    pub expires_at: i64,
}

impl Store {
    /// Those that are not revoked, in natural order.
    pub async fn agents(&self) -> Result<Vec<Enrolled>> {
        let query = sqlx::query_as(
            "SELECT name, identity, node_key, address, enrolled_at FROM agents WHERE identity <> ''",
        );
        let enrolled =
            |(name, identity, key, address, at): (String, String, String, String, i64)| {
                let (contact, key) = (
                    Contact {
                        address: address.parse().ok()?,
                        identity,
                    },
                    hex::decode(key).ok()?,
                );
                Some(Enrolled {
                    name: name.parse().ok()?,
                    contact,
                    key: NodeKey(key.try_into().ok()?),
                    at,
                })
            };
        let agents: Option<Vec<_>> = query
            .fetch_all(&self.pool)
            .await?
            .into_iter()
            .map(enrolled)
            .collect();
        let mut agents = agents.ok_or_else(|| {
            Error::Refused("the database holds an agent that cannot be read".into())
        })?;
        agents.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(agents)
    }

    pub async fn move_agent(&self, name: &str, contact: &Contact) -> Result<()> {
        let update =
            sqlx::query("UPDATE agents SET address = $1 WHERE name = $2 AND identity = $3");
        update
            .bind(contact.address.to_string())
            .bind(name)
            .bind(&contact.identity)
            .execute(&self.pool)
            .await?;
        Ok(())
    }

    pub async fn invitation(&self, hash: &str) -> Result<Option<Invited>> {
        let query =
            sqlx::query_as("SELECT nodes, created_at, expires_at FROM invitations WHERE hash = $1")
                .bind(hash);
        Ok(query
            .fetch_optional(&self.pool)
            .await?
            .map(|(nodes, created_at, expires_at)| Invited {
                nodes,
                created_at,
                expires_at,
            }))
    }

    pub async fn secret(&self, name: &str) -> Result<Option<String>> {
        Ok(
            sqlx::query_scalar("SELECT secret FROM secrets WHERE name = $1")
                .bind(name)
                .fetch_optional(&self.pool)
                .await?,
        )
    }

    /// Stores a secret, unless another replica has been quicker.
    pub async fn offer_secret(&self, name: &str, secret: &str) -> Result<()> {
        let insert = sqlx::query(
            "INSERT INTO secrets (name, secret) VALUES ($1, $2) ON CONFLICT DO NOTHING",
        );
        insert.bind(name).bind(secret).execute(&self.pool).await?;
        Ok(())
    }
}

impl Writing {
    /// Also forgets the invitations that have expired.
    pub async fn invite(&mut self, hash: &str, invited: &Invited) -> Result<()> {
        sqlx::query("DELETE FROM invitations WHERE expires_at < $1")
            .bind(invited.created_at)
            .execute(&mut *self.transaction)
            .await?;
        let insert = sqlx::query(
            "INSERT INTO invitations (hash, nodes, created_at, expires_at) VALUES ($1, $2, $3, $4)",
        );
        insert
            .bind(hash)
            .bind(&invited.nodes)
            .bind(invited.created_at)
            .bind(invited.expires_at)
            .execute(&mut *self.transaction)
            .await?;
        Ok(())
    }

    /// False if the name has enrolled with other keys, or was revoked, since the invitation was made.
    pub async fn enrol(&mut self, agent: &Enrolled, invited_at: i64) -> Result<bool> {
        let write = sqlx::query(
            "INSERT INTO agents (name, identity, node_key, address, enrolled_at) VALUES ($1, $2, $3, $4, $5) ON CONFLICT (name) \
             DO UPDATE SET identity = $2, node_key = $3, address = $4, enrolled_at = $5 \
             WHERE agents.enrolled_at < $6 OR (agents.identity = $2 AND agents.node_key = $3)",
        );
        let write = write
            .bind(&*agent.name)
            .bind(&agent.contact.identity)
            .bind(hex::encode(agent.key.0));
        let write = write
            .bind(agent.contact.address.to_string())
            .bind(agent.at)
            .bind(invited_at);
        Ok(write.execute(&mut *self.transaction).await?.rows_affected() == 1)
    }

    /// False if the node has no agent.
    pub async fn revoke_agent(&mut self, name: &str, now: i64) -> Result<bool> {
        self.change_access().await?;
        let update = sqlx::query(
            "UPDATE agents SET identity = '', node_key = '', enrolled_at = $1 WHERE name = $2 AND identity <> ''",
        );
        Ok(update
            .bind(now)
            .bind(name)
            .execute(&mut *self.transaction)
            .await?
            .rows_affected()
            == 1)
    }
}
