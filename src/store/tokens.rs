use super::{Result, Store, Writing};
use crate::api::Token;
use wikigate_core::time::UnixSeconds;

impl Store {
    /// Each token with its hash.
    pub async fn tokens(&self) -> Result<Vec<(String, Token)>> {
        let rows: Vec<(String, String, String, i64, String)> =
            sqlx::query_as("SELECT hash, name, role, created_at, created_by FROM tokens")
                .fetch_all(&self.reserved)
                .await?;

        let mut tokens = Vec::new();
        for (hash, name, role, created_at, created_by) in rows {
            let token = Token {
                name,
                role: serde_json::from_value(role.into())?,
                created_at: UnixSeconds(created_at).timestamp(),
                created_by,
            };
            tokens.push((hash, token));
        }
        Ok(tokens)
    }
}

impl Writing {
    /// Returns false if the name is taken.
    pub async fn add_token(&mut self, hash: &str, token: &Token) -> Result<bool> {
        self.change_access().await?;

        let inserted = sqlx::query(
            "INSERT INTO tokens (name, hash, role, created_at, created_by) \
             VALUES ($1, $2, $3, $4, $5) ON CONFLICT DO NOTHING",
        )
        .bind(&token.name)
        .bind(hash)
        .bind(token.role.name())
        .bind(token.created_at.as_second())
        .bind(&token.created_by)
        .execute(&mut *self.transaction)
        .await?;
        Ok(inserted.rows_affected() == 1)
    }

    /// Returns false if there is no such token.
    pub async fn revoke_token(&mut self, name: &str) -> Result<bool> {
        self.change_access().await?;

        sqlx::query(
            "INSERT INTO revoked_tokens (hash) SELECT hash FROM tokens WHERE name = $1 \
             ON CONFLICT DO NOTHING",
        )
        .bind(name)
        .execute(&mut *self.transaction)
        .await?;

        let deleted = sqlx::query("DELETE FROM tokens WHERE name = $1")
            .bind(name)
            .execute(&mut *self.transaction)
            .await?;
        Ok(deleted.rows_affected() == 1)
    }
}
