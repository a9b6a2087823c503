//! The gateway's counters, and `/metrics` as a whole.

mod jobs;
mod nodes;

use std::{
    sync::{Mutex, atomic::AtomicU64},
    time::{Duration, Instant},
};

use prometheus_client::{
    encoding::prometheus_text,
    metrics::{
        counter::Counter,
        family::Family,
        gauge::{ConstGauge, Gauge},
    },
    registry::Registry,
};
use wikigate_core::inventory::Tally;
use wikigate_host::lock;

use super::Services;
use crate::api::Caller;

const BYTES_PER_MB: f64 = 1_048_576.0;

type Labels = Vec<(&'static str, String)>;

#[derive(Debug)]
pub struct Metrics {
    pub http_requests: Counter,
    pub wiki_requests: Counter,
    pub agent_requests: Counter,
    refusals: Family<Labels, Counter>,
    started_at: Instant,
    scheduler_polled_at: Mutex<Option<Instant>>,
}

impl Default for Metrics {
    fn default() -> Self {
        Self {
            http_requests: Counter::default(),
            wiki_requests: Counter::default(),
            agent_requests: Counter::default(),
            refusals: Family::default(),
            started_at: Instant::now(),
            scheduler_polled_at: Mutex::default(),
        }
    }
}

impl Metrics {
    /// `code` is an HTTP status or a Wiki code.
    pub fn refused(&self, front_end: &str, code: i32) {
        let labels = vec![("frontend", front_end.into()), ("code", code.to_string())];
        self.refusals.get_or_create(&labels).inc();
    }

    pub fn scheduler_polled(&self) {
        *lock(&self.scheduler_polled_at) = Some(Instant::now());
    }

    /// `None` if no scheduler has asked for nodes since the start.
    pub fn scheduler_poll_age(&self) -> Option<Duration> {
        lock(&self.scheduler_polled_at).map(|at| at.elapsed())
    }

    fn register(&self, registry: &mut Registry) {
        let requests = Family::<Labels, Counter>::default();
        for (front_end, count) in [
            ("http", &self.http_requests),
            ("wiki", &self.wiki_requests),
            ("agents", &self.agent_requests),
        ] {
            let labels = vec![("frontend", front_end.into())];
            requests.get_or_create(&labels).inc_by(count.get());
        }

        registry.register("requests", "Requests, by front end", requests);
        registry.register(
            "refusals",
            "Requests that were refused, by front end and code",
            self.refusals.clone(),
        );

        let poll_age = self
            .scheduler_poll_age()
            .unwrap_or(self.started_at.elapsed());
        registry.register(
            "scheduler_poll_age_seconds",
            "Time since a scheduler asked for nodes, or else since the start",
            ConstGauge::new(poll_age.as_secs_f64()),
        );
    }
}

impl Services {
    /// Every metric, in Prometheus's text format. Like jobs, the names of users, accounts and QOS
    /// are shown only to a caller with a token.
    pub fn metrics_text(&self, caller: Option<&Caller>) -> String {
        let mut registry = Registry::with_prefix("wikigate");

        nodes::register(&mut registry, &Tally::of(self.inventory.snapshot().nodes()));
        self.metrics.register(&mut registry);
        self.register_health(&mut registry);
        self.jobs.register_metrics(&mut registry);

        // A replica that stands by has no jobs, and leaves these metrics to the active one.
        if let Ok(list) = self.jobs.jobs() {
            jobs::register(&mut registry, &list, caller.is_some());
        }

        let mut text = String::new();
        if let Err(error) = prometheus_text::encode(&mut text, &registry) {
            tracing::error!(%error, "the metrics are incomplete");
        }
        text
    }

    fn register_health(&self, registry: &mut Registry) {
        let (age, stale) = self.freshness();
        let revision = self.inventory.snapshot().revision;
        let is_database_up = self.database.problem().is_none();

        registry.register(
            "revision",
            "The inventory's revision",
            ConstGauge::new(revision),
        );
        registry.register(
            "snapshot_age_seconds",
            "Time since the snapshot was known to agree with its sources",
            ConstGauge::new(age.as_secs_f64()),
        );
        registry.register(
            "snapshot_stale",
            "Whether the database or Slurm is not answering",
            ConstGauge::new(i64::from(stale.is_some())),
        );
        registry.register(
            "database_up",
            "Whether the database answers",
            ConstGauge::new(i64::from(is_database_up)),
        );

        registry.register(
            "active",
            "Whether this replica has the jobs, with Slurm or with the queue",
            ConstGauge::new(i64::from(self.jobs.is_active())),
        );

        let clusters = Gauges::register(
            registry,
            "cluster_up",
            "Whether another cluster's gateway can be read",
        );
        for cluster in self.clusters.list().clusters {
            clusters.set(
                &[("cluster", &cluster.name)],
                f64::from(cluster.away.is_none()),
            );
        }
    }
}

/// A gauge with labels, which is filled for one scrape.
struct Gauges(Family<Labels, Gauge<f64, AtomicU64>>);

impl Gauges {
    fn register(registry: &mut Registry, name: &str, help: &str) -> Self {
        let family = Family::default();
        registry.register(name, help, family.clone());
        Self(family)
    }

    fn set(&self, labels: &[(&'static str, &str)], value: f64) {
        let labels = labels
            .iter()
            .map(|&(name, text)| (name, text.to_owned()))
            .collect();
        self.0.get_or_create(&labels).set(value);
    }
}
