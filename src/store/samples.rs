//! The samples behind the charts. They are not part of a backup.

use sqlx::AssertSqlSafe;
use wikigate_core::time::UnixSeconds;

use super::{Result, Store, transaction::Transaction};
use crate::api::Sample;

/// A table with a slot for each interval of a span, so that it never grows.
#[derive(Debug, Clone, Copy)]
pub struct SampleRing {
    table: &'static str,
    pub interval_seconds: i64,
    pub span_seconds: i64,
}

impl SampleRing {
    pub const HOUR: Self = Self {
        table: "minute_samples",
        interval_seconds: 60,
        span_seconds: 60 * 60,
    };

    pub const WEEK: Self = Self {
        table: "samples",
        interval_seconds: 5 * 60,
        span_seconds: 7 * 24 * 60 * 60,
    };

    pub fn interval_start(self, time: UnixSeconds) -> UnixSeconds {
        time.plus_seconds(-time.0.rem_euclid(self.interval_seconds))
    }

    /// A sample takes the place of the one from a span before, whatever the clock does.
    fn slot_of(self, time: UnixSeconds) -> i64 {
        time.0.rem_euclid(self.span_seconds) / self.interval_seconds
    }
}

impl Store {
    /// Replaces what the slots held. Replicas need not hear of it, so it is not a `Writing`.
    pub async fn save_samples(&self, ring: SampleRing, samples: &[Sample]) -> Result<()> {
        let statement = format!(
            "INSERT INTO {} (slot, at, sample) VALUES ($1, $2, $3) \
             ON CONFLICT (slot) DO UPDATE SET at = $2, sample = $3",
            ring.table
        );

        let dialect = self.connector.dialect;
        let mut transaction = Transaction::begin(&self.writer, dialect, "BEGIN").await?;
        for sample in samples {
            sqlx::query(AssertSqlSafe(statement.as_str()))
                .bind(ring.slot_of(sample.at.into()))
                .bind(sample.at.as_second())
                .bind(serde_json::to_string(sample)?)
                .execute(&mut *transaction)
                .await?;
        }
        transaction.commit("COMMIT").await
    }

    /// Oldest first.
    pub async fn samples(
        &self,
        ring: SampleRing,
        from: UnixSeconds,
        to: UnixSeconds,
    ) -> Result<Vec<Sample>> {
        let table = ring.table;
        let statement =
            format!("SELECT sample FROM {table} WHERE at BETWEEN $1 AND $2 ORDER BY at");
        let rows: Vec<String> = sqlx::query_scalar(AssertSqlSafe(statement))
            .bind(from.0)
            .bind(to.0)
            .fetch_all(&self.pool)
            .await?;

        rows.iter()
            .map(|text| Ok(serde_json::from_str(text)?))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn a_span_fills_every_slot_and_fifty_need_no_more() {
        for (ring, slots) in [(SampleRing::HOUR, 60), (SampleRing::WEEK, 2016)] {
            let slots_in = |spans: i64| -> BTreeSet<i64> {
                let start = UnixSeconds(1_800_000_000);
                (0..spans * ring.span_seconds)
                    .step_by(60)
                    .map(|passed| ring.slot_of(start.plus_seconds(passed)))
                    .collect()
            };

            assert_eq!(slots_in(1).len(), slots);
            assert_eq!(slots_in(50), slots_in(1));
        }
    }
}
