//! Slurm's node JSON, from 21.08 on.

mod types;

use serde::Deserialize;
pub use types::{Number, Words};

pub use super::json::Complaints;
use super::{
    Cause, Error, Rows, json,
    slurm_node::{SlurmNode, unix_time},
};
use crate::inventory::Gauges;

#[derive(Deserialize)]
struct Node {
    name: String,
    state: Words,
    cpus: Number,
    real_memory: Number,
    /// Up to 22.05, the flags are apart from the state.
    #[serde(default)]
    state_flags: Words,
    #[serde(default)]
    features: Words,
    #[serde(default)]
    partitions: Words,
    architecture: Option<String>,
    operating_system: Option<String>,
    gres: Option<String>,
    gres_used: Option<String>,
    reason: Option<String>,
    reason_set_by_user: Option<String>,
    #[serde(default)]
    reason_changed_at: Number,
    #[serde(default)]
    effective_cpus: Number,
    #[serde(default)]
    sockets: Number,
    #[serde(default)]
    threads: Number,
    #[serde(default)]
    specialized_memory: Number,
    #[serde(default)]
    alloc_cpus: Number,
    #[serde(default)]
    alloc_memory: Number,
    #[serde(default)]
    temporary_disk: Number,
    /// The load average, times 100.
    #[serde(default)]
    cpu_load: Number,
    #[serde(default, alias = "free_memory")]
    free_mem: Number,
}

pub(super) fn read(text: &str, rows: &mut Rows) -> Result<(), Error> {
    json::for_each_object(text, json::node_texts(text)?, |line, node| {
        add_node(line, node, rows)
    })
}

fn add_node(line: usize, mut node: Node, rows: &mut Rows) -> Result<(), Cause> {
    let values = &mut rows.values;
    node.state.0.append(&mut node.state_flags.0);
    let load = node.cpu_load.0.map(|load| load as f64 / 100.0);

    let description = SlurmNode {
        state: &node.state.0.join("+"),
        reason: node.reason.as_deref().unwrap_or_default(),
        reason_by: node.reason_set_by_user.as_deref().unwrap_or_default(),
        reason_at: node.reason_changed_at.0.and_then(unix_time),
        cpus: node.cpus.0,
        effective_cpus: node.effective_cpus.0,
        cpus_allocated: node.alloc_cpus.0,
        sockets: node.sockets.0,
        threads_per_core: node.threads.0,
        memory_mb: node.real_memory.0,
        system_memory_mb: node.specialized_memory.0,
        memory_allocated_mb: node.alloc_memory.0,
        disk_mb: node.temporary_disk.0,
        arch: node.architecture.as_deref().unwrap_or_default(),
        os: node.operating_system.as_deref().unwrap_or_default(),
        features: &node.features.0.join(","),
        partitions: &node.partitions.0.join(","),
        gres: values.gres(node.gres.as_deref().unwrap_or_default())?,
        gres_allocated: node
            .gres_used
            .as_deref()
            .map(|used| values.gres(used))
            .transpose()?,
        gauges: Gauges::new(load, node.free_mem.0),
    }
    .describe(values)?;

    rows.add(line, node.name.parse()?, description)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::import::testing::{assert_nodes, assert_refused};

    #[test]
    fn the_old_and_the_new_form_are_read() {
        let text = r#"{"errors": [], "nodes": [
          {"name": "old", "state": "idle", "state_flags": ["POWERED_DOWN"], "cpus": 8,
           "real_memory": 100, "features": "ib,ssd", "cpu_load": 4294967294, "free_memory": -2,
           "gres": "gpu:1080:7"},
          {"name": "new", "state": ["DOWN", "DRAIN", "NOT_RESPONDING"], "cpus": 8,
           "real_memory": 100, "features": ["ib"], "free_mem": {"set": false, "number": 0},
           "cpu_load": {"set": true, "infinite": false, "number": 125}, "reason": "fan",
           "reason_set_by_user": "root", "reason_changed_at": {"set": true, "number": 1700000000}}
        ]}"#;

        assert_nodes(
            text,
            json!({
                "new": {"state": "drained", "load": 1.25, "free_memory_mb": null,
                    "reason_by": "root", "reason_at": "2023-11-14T22:13:20Z"},
                "old": {"state": "idle", "flags": ["POWERED_DOWN"], "load": null,
                    "features": ["ib", "ssd"], "gres": "gpu:1080:7"},
            }),
        );
    }

    #[test]
    fn a_failed_query_is_not_an_empty_cluster() {
        let text = r#"{"errors": [{"error": "Unable to contact slurm controller"}], "nodes": []}"#;

        assert_refused(text, "Unable to contact");
    }

    #[test]
    fn a_long_list_is_refused_in_either_json_format() {
        let features = "\"f\",".repeat(5000);

        assert_refused(
            format!(r#"[{{"name": "a", "features": [{features}"f"]}}]"#),
            "limit of 1024",
        );
        assert_refused(
            format!(
                r#"[{{"name": "a", "state": "idle", "cpus": 1, "real_memory": 1,
                    "features": [{features}"f"]}}]"#
            ),
            "limit of 1024",
        );
    }
}
