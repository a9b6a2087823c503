use super::{Result, Store, Writing, promptly};

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct LeaseRow {
    /// One run of one replica. Empty once the lease is given up.
    pub holder: String,
    pub replica: String,
    pub beat: i64,
    /// How old the holder's data was at the last beat, in seconds.
    pub age: i64,
}

impl Store {
    pub async fn lease(&self, duty: &str) -> Result<LeaseRow> {
        let query = sqlx::query_as("SELECT holder, replica, beat, age FROM leases WHERE duty = $1")
            .bind(duty);
        let row = promptly(async { Ok(query.fetch_optional(&self.pool).await?) }).await?;
        Ok(row
            .map(|(holder, replica, beat, age)| LeaseRow {
                holder,
                replica,
                beat,
                age,
            })
            .unwrap_or_default())
    }

    /// Writes the row if its beat is the very next one, so that of two who try, one fails.
    pub async fn advance_lease(&self, duty: &str, row: &LeaseRow) -> Result<bool> {
        let write = sqlx::query(
            "INSERT INTO leases (duty, holder, replica, beat, age) VALUES ($1, $2, $3, $4, $5) ON CONFLICT (duty) \
             DO UPDATE SET holder = $2, replica = $3, beat = $4, age = $5 WHERE leases.beat = $4 - 1",
        );
        let write = write
            .bind(duty)
            .bind(&row.holder)
            .bind(&row.replica)
            .bind(row.beat)
            .bind(row.age);
        promptly(async { Ok(write.execute(&self.pool).await?.rows_affected() == 1) }).await
    }
}

impl Writing {
    /// Whether `holder` has the lease. If so, it keeps it until this write ends.
    pub async fn holds(&mut self, duty: &str, holder: &str) -> Result<bool> {
        let touch = sqlx::query("UPDATE leases SET beat = beat WHERE duty = $1 AND holder = $2")
            .bind(duty)
            .bind(holder);
        Ok(!self.shared || touch.execute(&mut *self.transaction).await?.rows_affected() == 1)
    }
}
