//! Records the cluster's use over time, for the dashboard's charts.

mod sample;

use std::time::{Duration, Instant};

use tokio::{task::block_in_place, time::sleep};
use wikigate_core::{
    inventory::{Tally, Totals},
    time::UnixSeconds,
};
use wikigate_host::now;

use super::{Result, Services};
use crate::{
    api::{Period, Sample, Trend},
    store::SampleRing,
};

const RINGS: [SampleRing; 2] = [SampleRing::HOUR, SampleRing::WEEK];
const DAY_SECONDS: i64 = 24 * 60 * 60;

const READ_EVERY: Duration = Duration::from_millis(500);
/// Adding up a large inventory takes at most one part in so many of a core's time.
const REST_FACTOR: u32 = 50;
/// A change in the nodes that are out of service is saved at once.
const SAVE_EVERY: Duration = Duration::from_secs(20);

impl Services {
    pub async fn trend(&self, period: Period) -> Result<Trend> {
        let (ring, length) = match period {
            Period::Hour => (SampleRing::HOUR, SampleRing::HOUR.span_seconds),
            Period::Day => (SampleRing::WEEK, DAY_SECONDS),
            Period::Week => (SampleRing::WEEK, SampleRing::WEEK.span_seconds),
        };
        let to = now();
        let from = ring.interval_start(to).plus_seconds(-length);

        self.database.require_up()?;
        let samples = self.database.store.samples(ring, from, to).await?;

        Ok(Trend {
            from: from.timestamp(),
            to: to.timestamp(),
            interval_seconds: ring.interval_seconds,
            samples,
        })
    }

    /// Adds readings of the cluster, oldest first, to the samples of their intervals.
    pub async fn save_readings(&self, readings: &[(UnixSeconds, Totals)]) -> Result<()> {
        let (Some((first, _)), Some((last, _))) = (readings.first(), readings.last()) else {
            return Ok(());
        };

        let store = &self.database.store;
        for ring in RINGS {
            // What this replica saved before, or another one has, is part of the first interval.
            let start = ring.interval_start(*first);
            let mut samples = store.samples(ring, start, start).await?;

            let oldest = last.plus_seconds(-ring.span_seconds);
            for (time, totals) in readings.iter().filter(|(time, _)| *time > oldest) {
                let reading = Sample::of(totals, ring.interval_start(*time), *time);
                match samples.last_mut() {
                    Some(sample) if sample.at == reading.at => sample.follow_with(reading),
                    _ => samples.push(reading),
                }
            }
            store.save_samples(ring, &samples).await?;
        }
        Ok(())
    }

    /// Every replica records. They add to the same samples, so that needs no lease.
    pub(super) async fn record_trend(self) {
        let mut latest: Option<(i64, Totals)> = None;
        let mut unsaved = Vec::new();
        let mut saved: Option<(Instant, [u64; 3])> = None;

        loop {
            let began = Instant::now();
            latest = self.current_totals(latest);
            let rest = READ_EVERY.max(began.elapsed() * REST_FACTOR);

            if let Some((_, totals)) = &latest {
                unsaved.push((now(), totals.clone()));

                let outages = sample::outages(totals);
                if saved.is_none_or(|(at, known)| known != outages || at.elapsed() >= SAVE_EVERY) {
                    if let Err(error) = self.save_readings(&unsaved).await {
                        tracing::warn!(%error, "a sample for the chart of use was not saved");
                    }
                    unsaved.clear();
                    saved = Some((Instant::now(), outages));
                }
            }
            sleep(rest).await;
        }
    }

    /// The revision and its totals. Stale data gives none, so that it shows as a gap and not as a level line.
    fn current_totals(&self, known: Option<(i64, Totals)>) -> Option<(i64, Totals)> {
        let (_, stale) = self.freshness();
        let snapshot = self.inventory.snapshot();
        if stale.is_some() || snapshot.count() == 0 {
            return None;
        }

        let add_up = || block_in_place(|| Tally::of(snapshot.nodes()).cluster());
        let known = known.filter(|(revision, _)| *revision == snapshot.revision);
        known.or_else(|| Some((snapshot.revision, add_up())))
    }
}
