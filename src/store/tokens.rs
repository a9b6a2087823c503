use super::{Result, Store, Writing, promptly};
use crate::api::Token;

impl Store {
    /// Each token with its hash, by name.
    pub async fn tokens(&self) -> Result<Vec<(String, Token)>> {
        let query = sqlx::query_as(
            "SELECT hash, name, role, created_at, created_by FROM tokens ORDER BY name",
        );
        let token = |(hash, name, role, at, created_by): (String, String, String, i64, String)| {
            Ok((
                hash,
                Token {
                    name,
                    role: serde_json::from_value(role.into())?,
                    created_at: wikigate_core::time::UnixSeconds(at).timestamp(),
                    created_by,
                },
            ))
        };
        promptly(async {
            query
                .fetch_all(&self.pool)
                .await?
                .into_iter()
                .map(token)
                .collect()
        })
        .await
    }
}

impl Writing {
    /// False if the name is taken.
    pub async fn add_token(&mut self, hash: &str, token: &Token) -> Result<bool> {
        self.change_access().await?;
        let insert = sqlx::query(
            "INSERT INTO tokens (name, hash, role, created_at, created_by) VALUES ($1, $2, $3, $4, $5) ON CONFLICT DO NOTHING",
        );
        let insert = insert.bind(&token.name).bind(hash).bind(token.role.name());
        let insert = insert
            .bind(token.created_at.as_second())
            .bind(&token.created_by);
        Ok(insert
            .execute(&mut *self.transaction)
            .await?
            .rows_affected()
            == 1)
    }

    /// False if there is none.
    pub async fn remove_token(&mut self, name: &str) -> Result<bool> {
        self.change_access().await?;
        let delete = sqlx::query("DELETE FROM tokens WHERE name = $1").bind(name);
        Ok(delete
            .execute(&mut *self.transaction)
            .await?
            .rows_affected()
            == 1)
    }
}
