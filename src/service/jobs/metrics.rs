//! Counts of starts, and of what Maui could not be told.

use std::{sync::Mutex, time::Instant};

use foldhash::HashSet;
use prometheus_client::{
    metrics::{
        counter::Counter,
        family::Family,
        gauge::{ConstGauge, Gauge},
    },
    registry::Registry,
};
use wikigate_core::wiki::maui::Excess;
use wikigate_host::lock;

use super::Jobs;

type Label = [(&'static str, &'static str); 1];

pub(super) struct Counts {
    pub since: Instant,
    pub starts: Counter,
    pub unscheduled_starts: Counter,
    refused: Family<Label, Counter>,
    undone: Family<Label, Counter>,
    left_out: Family<Label, Gauge>,
    /// The kinds of excess that the log has told of.
    logged: Mutex<HashSet<Excess>>,
}

impl Default for Counts {
    fn default() -> Self {
        let counts = Self {
            since: Instant::now(),
            starts: Counter::default(),
            unscheduled_starts: Counter::default(),
            refused: Family::default(),
            undone: Family::default(),
            left_out: Family::default(),
            logged: Mutex::default(),
        };

        // A family without a series is not shown at all, and rules about it would seem misspelt.
        for family in [&counts.refused, &counts.undone] {
            family.get_or_create(&[("cause", "refused")]).inc_by(0);
        }
        counts
            .left_out
            .get_or_create(&[("what", Excess::Jobs.label())])
            .set(0);
        counts
    }
}

impl Counts {
    pub fn count_refused(&self, cause: &'static str) {
        self.refused.get_or_create(&[("cause", cause)]).inc();
    }

    pub fn count_undone(&self, cause: &'static str) {
        self.undone.get_or_create(&[("cause", cause)]).inc();
    }
}

impl Jobs {
    /// Notes how much of each sort was left out of a reply to Maui. The log tells of each sort once.
    pub fn note_left_out(&self, left_out: &[(Excess, usize)]) {
        let counts = &self.board.counts;
        for &(excess, count) in left_out {
            counts
                .left_out
                .get_or_create(&[("what", excess.label())])
                .set(count as i64);
            if count == 0 {
                continue;
            }

            let is_first = lock(&counts.logged).insert(excess);
            if is_first {
                tracing::warn!(
                    "Maui has no room for everything, so it is not told of {count} {excess}"
                );
            }
        }
    }

    pub fn register_metrics(&self, registry: &mut Registry) {
        let counts = &self.board.counts;
        registry.register(
            "slurm_active",
            "Whether this replica follows Slurm and takes job commands",
            ConstGauge::new(i64::from(self.slurm_lease.is_mine())),
        );
        registry.register(
            "job_starts",
            "Starts after which the job ran",
            counts.starts.clone(),
        );
        registry.register(
            "job_starts_unscheduled",
            "Jobs that Slurm started without the scheduler",
            counts.unscheduled_starts.clone(),
        );
        registry.register(
            "job_starts_refused",
            "Starts that were not accepted, by cause",
            counts.refused.clone(),
        );
        registry.register(
            "job_starts_undone",
            "Starts that were accepted and came to nothing, by cause",
            counts.undone.clone(),
        );
        registry.register(
            "maui_left_out",
            "What Maui's last replies had no room for",
            counts.left_out.clone(),
        );
    }
}
