use std::{
    sync::{Mutex, atomic::AtomicU64},
    time::Instant,
};

use prometheus_client::{
    metrics::{counter::Counter, family::Family, gauge::Gauge},
    registry::Registry,
};

use wikigate_host::lock;

use super::Services;
use wikigate_core::{
    inventory::{Amounts, Tally, Totals},
    job::JobState,
};

type Labels = Vec<(&'static str, String)>;
type Gauges = Family<Labels, Gauge<f64, AtomicU64>>;

#[derive(Debug)]
pub struct Metrics {
    pub http_requests: Counter,
    pub wiki_requests: Counter,
    pub agent_requests: Counter,
    refusals: Family<Labels, Counter>,
    started: Instant,
    scheduler_polled: Mutex<Option<Instant>>,
}

impl Default for Metrics {
    fn default() -> Self {
        let (http_requests, wiki_requests, agent_requests, refusals, scheduler_polled) =
            Default::default();
        Self {
            http_requests,
            wiki_requests,
            agent_requests,
            refusals,
            started: Instant::now(),
            scheduler_polled,
        }
    }
}

impl Metrics {
    /// `code` is an HTTP status or a Wiki code.
    pub fn refused(&self, front_end: &str, code: i32) {
        self.refusals
            .get_or_create(&vec![
                ("frontend", front_end.into()),
                ("code", code.to_string()),
            ])
            .inc();
    }

    pub fn scheduler_polled(&self) {
        *lock(&self.scheduler_polled) = Some(Instant::now());
    }
}

impl Services {
    /// Every metric, in Prometheus's text format.
    pub fn metrics_text(&self) -> String {
        let (mut registry, metrics, snapshot) = (
            Registry::with_prefix("wikigate"),
            &self.metrics,
            self.inventory.snapshot(),
        );
        let tally = Tally::of(snapshot.nodes());
        let (cluster, partitions) = (tally.cluster(), tally.partitions().collect::<Vec<_>>());
        register_totals(
            &mut registry,
            "",
            "the cluster",
            [(Labels::new(), &cluster)].into_iter(),
        );
        let labelled = partitions
            .iter()
            .map(|(name, totals)| (vec![("partition", name.to_string())], totals));
        register_totals(&mut registry, "partition_", "a partition", labelled);

        let requests = Family::<Labels, Counter>::default();
        for (front_end, count) in [
            ("http", &metrics.http_requests),
            ("wiki", &metrics.wiki_requests),
            ("agents", &metrics.agent_requests),
        ] {
            requests
                .get_or_create(&vec![("frontend", front_end.into())])
                .inc_by(count.get());
        }
        registry.register("requests", "Requests, by front end", requests);
        registry.register(
            "refusals",
            "Requests that were refused, by front end and code",
            metrics.refusals.clone(),
        );

        let (age, stale) = self.freshness();
        let polled = lock(&metrics.scheduler_polled).unwrap_or(metrics.started);
        let flag = |on: bool| f64::from(u8::from(on));
        for (name, help, value) in [
            (
                "revision",
                "The inventory's revision",
                snapshot.revision as f64,
            ),
            (
                "snapshot_age_seconds",
                "Time since the snapshot was known to agree with its sources",
                age.as_secs_f64(),
            ),
            (
                "snapshot_stale",
                "Whether the database or Slurm is not answering",
                flag(stale.is_some()),
            ),
            (
                "database_up",
                "Whether the database answers",
                flag(self.database.problem().is_none()),
            ),
            (
                "scheduler_poll_age_seconds",
                "Time since a scheduler asked for nodes, or else since the start",
                polled.elapsed().as_secs_f64(),
            ),
        ] {
            let gauge = Gauge::<f64, AtomicU64>::default();
            gauge.set(value);
            registry.register(name, help, gauge);
        }
        if let Ok(jobs) = self.jobs.jobs() {
            let gauges = Gauges::default();
            for state in [
                JobState::Idle,
                JobState::Hold,
                JobState::Running,
                JobState::Suspended,
            ] {
                let count = jobs.all.values().filter(|job| job.state() == state).count();
                gauges
                    .get_or_create(&vec![("state", state.title().to_ascii_lowercase())])
                    .set(count as f64);
            }
            registry.register("jobs", "Jobs that have not ended, by state", gauges);
        }
        self.jobs.register_metrics(&mut registry);
        let mut text = String::new();
        let _ = prometheus_client::encoding::prometheus_text::encode(&mut text, &registry);
        text
    }
}

/// The cluster and its partitions have names of their own, so that no sum counts a node twice.
fn register_totals<'a>(
    registry: &mut Registry,
    prefix: &str,
    whose: &str,
    all: impl Iterator<Item = (Labels, &'a Totals)>,
) {
    let [nodes, cpus, memory, gpus]: [Gauges; 4] = Default::default();
    for (labels, totals) in all {
        let set = |gauges: &Gauges, more: Labels, value: f64| {
            gauges
                .get_or_create(&[labels.clone(), more].concat())
                .set(value)
        };
        let amounts = |gauges: &Gauges, more: Labels, amounts: Amounts, unit: f64| {
            let Amounts {
                total,
                usable,
                allocated,
                free,
            } = amounts;
            for (status, value) in [
                ("total", total),
                ("usable", usable),
                ("allocated", allocated),
                ("free", free),
            ] {
                set(
                    gauges,
                    [more.clone(), vec![("status", status.into())]].concat(),
                    value as f64 * unit,
                );
            }
        };
        for (state, count) in &totals.states {
            set(&nodes, vec![("state", state.to_string())], *count as f64);
        }
        amounts(&cpus, Labels::new(), totals.cpus, 1.0);
        amounts(&memory, Labels::new(), totals.memory_mb, 1_048_576.0);
        for kind in &totals.gpus {
            amounts(
                &gpus,
                vec![("model", kind.kind.clone().unwrap_or_default())],
                kind.amounts,
                1.0,
            );
        }
    }
    for (name, what, gauges) in [
        ("nodes", "Nodes", nodes),
        ("cpus", "CPUs", cpus),
        ("memory_bytes", "Memory", memory),
        ("gpus", "GPUs", gpus),
    ] {
        registry.register(
            format!("{prefix}{name}"),
            format!("{what} of {whose}"),
            gauges,
        );
    }
}
