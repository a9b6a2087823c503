//! The totals of the cluster and its partitions, as metrics.

use prometheus_client::registry::Registry;
use wikigate_core::inventory::{Amounts, Tally, Totals};

use super::{BYTES_PER_MB, Gauges};

/// The cluster and its partitions have metrics of their own, so that no sum counts a node twice.
pub(super) fn register(registry: &mut Registry, tally: &Tally) {
    TotalsGauges::register(registry, "", "the cluster").set(&[], &tally.cluster());

    let partitions = TotalsGauges::register(registry, "partition_", "a partition");
    for (name, totals) in tally.partitions() {
        partitions.set(&[("partition", name)], &totals);
    }
}

struct TotalsGauges {
    nodes: Gauges,
    cpus: Gauges,
    memory: Gauges,
    gpus: Gauges,
}

impl TotalsGauges {
    fn register(registry: &mut Registry, prefix: &str, owner: &str) -> Self {
        let mut gauges = |name, what| {
            Gauges::register(
                registry,
                &format!("{prefix}{name}"),
                &format!("{what} of {owner}"),
            )
        };

        Self {
            nodes: gauges("nodes", "Nodes"),
            cpus: gauges("cpus", "CPUs"),
            memory: gauges("memory_bytes", "Memory"),
            gpus: gauges("gpus", "GPUs"),
        }
    }

    fn set(&self, labels: &[(&'static str, &str)], totals: &Totals) {
        for (state, count) in &totals.states {
            let state = state.to_string();
            self.nodes
                .set(&[labels, &[("state", &state)]].concat(), *count as f64);
        }

        set_amounts(&self.cpus, labels, totals.cpus, 1.0);
        set_amounts(&self.memory, labels, totals.memory_mb, BYTES_PER_MB);
        for gpus in &totals.gpus {
            let model = gpus.kind.as_deref().unwrap_or_default();
            set_amounts(
                &self.gpus,
                &[labels, &[("model", model)]].concat(),
                gpus.amounts,
                1.0,
            );
        }
    }
}

fn set_amounts(gauges: &Gauges, labels: &[(&'static str, &str)], amounts: Amounts, unit: f64) {
    for (status, amount) in [
        ("total", amounts.total),
        ("usable", amounts.usable),
        ("allocated", amounts.allocated),
        ("free", amounts.free),
    ] {
        gauges.set(
            &[labels, &[("status", status)]].concat(),
            amount as f64 * unit,
        );
    }
}
