//! Records the cluster's use over time, for the dashboard's charts.

use std::time::Duration;

use tokio::{task::block_in_place, time::sleep};
use wikigate_core::{
    inventory::{Amounts, State, Tally, Totals},
    time::UnixSeconds,
};
use wikigate_host::now;

use super::{Result, Services};
use crate::api::{Period, Sample, Trend, Utilisation};

const INTERVAL_SECONDS: i64 = 5 * 60;
const DAY_SECONDS: i64 = 24 * 60 * 60;
const WEEK_SECONDS: i64 = 7 * DAY_SECONDS;
const SLOTS: i64 = WEEK_SECONDS / INTERVAL_SECONDS;

/// Each sample replaces the last one of its interval, which keeps the end of the chart recent.
const SAMPLE_EVERY: Duration = Duration::from_secs(60);
const LOOK_AGAIN_AFTER: Duration = Duration::from_secs(1);

impl Services {
    pub async fn trend(&self, period: Period) -> Result<Trend> {
        let length = match period {
            Period::Day => DAY_SECONDS,
            Period::Week => WEEK_SECONDS,
        };
        let to = interval_start(now());
        let from = to.plus_seconds(-length);

        self.database.require_up()?;
        let samples = self.database.store.samples(from, to).await?;

        Ok(Trend {
            from: from.timestamp(),
            to: to.timestamp(),
            interval_seconds: INTERVAL_SECONDS,
            samples,
        })
    }

    /// Every replica records. They write the same slot, so that does no harm and needs no lease.
    pub(super) async fn record_trend(self) {
        loop {
            let Some(totals) = self.current_totals() else {
                sleep(LOOK_AGAIN_AFTER).await;
                continue;
            };

            let at = interval_start(now());
            let sample = sample_of(&totals, at);
            let saved = self.database.store.save_sample(slot_of(at), &sample).await;
            if let Err(error) = saved {
                tracing::warn!(%error, "a sample for the chart of use was not saved");
            }
            sleep(SAMPLE_EVERY).await;
        }
    }

    /// Stale data is not recorded, so that an outage shows as a gap and not as a level line.
    fn current_totals(&self) -> Option<Totals> {
        let (_, stale) = self.freshness();
        let snapshot = self.inventory.snapshot();
        if stale.is_some() || snapshot.count() == 0 {
            return None;
        }

        Some(block_in_place(|| Tally::of(snapshot.nodes()).cluster()))
    }
}

fn interval_start(time: UnixSeconds) -> UnixSeconds {
    time.plus_seconds(-time.0.rem_euclid(INTERVAL_SECONDS))
}

/// A sample takes the place of the one from a week before, whatever the clock does.
fn slot_of(time: UnixSeconds) -> i64 {
    time.0.div_euclid(INTERVAL_SECONDS).rem_euclid(SLOTS)
}

fn sample_of(totals: &Totals, at: UnixSeconds) -> Sample {
    let in_state = |state| totals.states.get(&state).copied().unwrap_or(0);

    Sample {
        at: at.timestamp(),
        nodes: totals.nodes,
        draining: in_state(State::Draining),
        drained: in_state(State::Drained),
        down: in_state(State::Down),
        cpus: utilisation([totals.cpus]),
        memory_mb: utilisation([totals.memory_mb]),
        gpus: utilisation(totals.gpus.iter().map(|gpus| gpus.amounts)),
    }
}

fn utilisation(parts: impl IntoIterator<Item = Amounts>) -> Utilisation {
    let mut sum = Utilisation::default();
    for part in parts {
        sum.total = sum.total.saturating_add(part.total);
        sum.allocated = sum.allocated.saturating_add(part.allocated);
    }
    sum
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn a_week_fills_every_slot_and_a_year_needs_no_more() {
        let slots_in = |seconds: i64| -> BTreeSet<i64> {
            let start = UnixSeconds(1_800_000_000);
            (0..seconds)
                .step_by(60)
                .map(|passed| slot_of(start.plus_seconds(passed)))
                .collect()
        };

        assert_eq!(slots_in(DAY_SECONDS).len(), 288);
        assert_eq!(slots_in(WEEK_SECONDS).len(), 2016);
        assert_eq!(slots_in(52 * WEEK_SECONDS), slots_in(WEEK_SECONDS));
    }
}
