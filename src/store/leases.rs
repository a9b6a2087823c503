use super::{Dialect, Result, Store, Writing};

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct LeaseRow {
    /// One run of one replica. It is empty once the lease is given up.
    pub holder: String,
    pub replica: String,
    /// Rises by one with each write of the row.
    pub beat: i64,
    /// How old the holder's data was at the last beat, in seconds, or -1 if it had none.
    pub age: i64,
}

impl Store {
    /// A duty that nobody has ever had gives the default row.
    pub async fn lease(&self, duty: &str) -> Result<LeaseRow> {
        let row =
            sqlx::query_as("SELECT holder, replica, beat, age FROM replica_leases WHERE duty = $1")
                .bind(duty)
                .fetch_optional(&self.reserved)
                .await?;

        let (holder, replica, beat, age) = row.unwrap_or_default();
        Ok(LeaseRow {
            holder,
            replica,
            beat,
            age,
        })
    }

    /// Writes the row only if its beat is the very next one, so that of two who try, one fails.
    pub async fn advance_lease(&self, duty: &str, row: &LeaseRow) -> Result<bool> {
        let written = sqlx::query(
            "INSERT INTO replica_leases (duty, holder, replica, beat, age) VALUES ($1, $2, $3, $4, $5) \
             ON CONFLICT (duty) DO UPDATE SET holder = $2, replica = $3, beat = $4, age = $5 \
             WHERE replica_leases.beat = $4 - 1",
        )
        .bind(duty)
        .bind(&row.holder)
        .bind(&row.replica)
        .bind(row.beat)
        .bind(row.age)
        .execute(&self.reserved)
        .await?;
        Ok(written.rows_affected() == 1)
    }
}

impl Writing {
    /// Whether `holder` has the lease. If so, it keeps it until this write ends.
    pub async fn holds(&mut self, duty: &str, holder: &str) -> Result<bool> {
        if self.dialect == Dialect::Sqlite {
            return Ok(true);
        }

        let locked =
            sqlx::query("UPDATE replica_leases SET beat = beat WHERE duty = $1 AND holder = $2")
                .bind(duty)
                .bind(holder)
                .execute(&mut *self.transaction)
                .await?;
        Ok(locked.rows_affected() == 1)
    }
}
