//! slurm.conf, as slurmctld reads it.
//!
//! A partition may come before its nodes, so the file is read in two steps: [`File`] collects the
//! lines, and [`Cluster`] then works out which nodes each of them names.

mod cluster;
mod export;
mod include;
mod node;
pub(super) mod syntax;
#[cfg(test)]
mod tests;
mod topology;

use std::rc::Rc;

use cluster::Cluster;
pub use export::{Unwritable, write_nodes};
pub use include::{Included, has_include, resolve_includes};
use node::{Machine, Settings, Status};
use syntax::{Origin, included_path, logical_lines, pairs};
pub use topology::read_topology;

use super::{
    Cause, ConfError, Error, Rows,
    partitions::Partition,
    text::{is_one_of, sets_key},
};
use crate::{
    hostlist::{self, Hostlist, MAX_NODES, Name, excerpt},
    inventory::Words,
};

pub(super) fn read(text: &str, rows: &mut Rows) -> Result<(), Error> {
    let mut file = File::default();
    for (origin, line) in logical_lines(text) {
        file.read_line(origin, &line, rows)
            .map_err(|cause| origin.error(cause))?;
    }

    let mut cluster = Cluster::new(file.nodes, file.node_lines)?;
    for (origin, set) in &file.sets {
        cluster
            .define_set(set)
            .map_err(|cause| origin.error(cause))?;
    }
    for (origin, line) in &file.partitions {
        cluster
            .add_partition(line)
            .map_err(|cause| origin.error(cause))?;
    }
    for (origin, down) in &file.down_nodes {
        let unknown = cluster
            .set_status(down)
            .map_err(|cause| origin.error(cause))?;
        if let Some(name) = unknown {
            let note = format!("no NodeName line defines {name}; like Slurm, passing over it");
            rows.note(origin.note(&note));
        }
    }

    cluster.finish(rows)
}

/// The lines that concern the inventory.
#[derive(Default)]
struct File<'a> {
    node_defaults: Settings,
    partition_defaults: PartitionLine,
    /// Each with the index of its line in `node_lines`.
    nodes: Vec<(Name, u32)>,
    node_lines: Vec<NodeLine<'a>>,
    sets: Vec<(Origin<'a>, NodeSet)>,
    partitions: Vec<(Origin<'a>, PartitionLine)>,
    down_nodes: Vec<(Origin<'a>, DownNodes)>,
}

struct NodeLine<'a> {
    origin: Origin<'a>,
    machine: Machine,
    status: Status,
}

#[derive(Clone, Default)]
struct PartitionLine {
    partition: Partition,
    /// Shared by the partitions under one `DEFAULT`.
    nodes: Rc<str>,
}

#[derive(Default)]
struct NodeSet {
    name: String,
    nodes: String,
    feature: Option<String>,
}

struct DownNodes {
    nodes: String,
    status: Status,
}

impl<'a> File<'a> {
    fn read_line(&mut self, origin: Origin<'a>, line: &str, rows: &mut Rows) -> Result<(), Cause> {
        if sets_key(line, "NodeName") {
            self.read_node_line(origin, line, rows)
        } else if sets_key(line, "PartitionName") {
            rows.values.check_encoding(line)?;
            self.read_partition(origin, line)
        } else if sets_key(line, "NodeSet") {
            self.read_node_set(origin, line)
        } else if sets_key(line, "DownNodes") {
            let (nodes, settings) = Settings::parse(line, &mut rows.values)?;
            let down = DownNodes {
                nodes: nodes.to_owned(),
                status: settings.down_status(),
            };
            self.down_nodes.push((origin, down));
            Ok(())
        } else {
            Ok(check_other_line(line)?)
        }
    }

    fn read_node_line(
        &mut self,
        origin: Origin<'a>,
        line: &str,
        rows: &mut Rows,
    ) -> Result<(), Cause> {
        let (names, own) = Settings::parse(line, &mut rows.values)?;
        if names.eq_ignore_ascii_case("DEFAULT") {
            self.node_defaults = own.or(&self.node_defaults);
            return Ok(());
        }

        let settings = own.with_defaults(&self.node_defaults);
        let names: Hostlist = names.parse()?;
        if self.nodes.len() + names.count() > MAX_NODES {
            return Err(hostlist::Error::TooMany.into());
        }
        let index = self.node_lines.len() as u32;
        self.nodes
            .extend(names.names().into_iter().map(|name| (name, index)));

        let machine = settings.machine();
        let overruled = settings.asked_cpus().filter(|&asked| asked != machine.cpus);
        if let Some(asked) = overruled.filter(|_| rows.has_room_for_notes()) {
            rows.note(origin.note(&format!(
                "CPUs={asked} fits no count of sockets, cores or threads; like Slurm, taking {}",
                machine.cpus
            )));
        }

        self.node_lines.push(NodeLine {
            origin,
            machine,
            status: settings.status(),
        });
        Ok(())
    }

    fn read_partition(&mut self, origin: Origin<'a>, line: &str) -> Result<(), Cause> {
        let PartitionLine {
            mut partition,
            mut nodes,
        } = self.partition_defaults.clone();
        for pair in pairs(line) {
            let (key, value) = pair?;
            if key.eq_ignore_ascii_case("PartitionName") {
                Words::new([value]).map_err(|error| error.in_field("partitions"))?;
                partition.name = value.to_owned();
            } else if key.eq_ignore_ascii_case("Nodes") {
                nodes = Rc::from(value);
            } else if key.eq_ignore_ascii_case("State") {
                partition.is_closed = is_one_of(value, &["DOWN", "INACTIVE"]);
            }
        }

        if partition.name.eq_ignore_ascii_case("DEFAULT") {
            self.partition_defaults = PartitionLine { partition, nodes };
        } else {
            self.partitions
                .push((origin, PartitionLine { partition, nodes }));
        }
        Ok(())
    }

    fn read_node_set(&mut self, origin: Origin<'a>, line: &str) -> Result<(), Cause> {
        let mut set = NodeSet::default();
        for pair in pairs(line) {
            let (key, value) = pair?;
            if key.eq_ignore_ascii_case("NodeSet") {
                set.name = value.to_owned();
            } else if key.eq_ignore_ascii_case("Nodes") {
                set.nodes = value.to_owned();
            } else if is_one_of(key, &["Feature", "Features"]) {
                set.feature = Some(value.to_owned());
            }
        }

        self.sets.push((origin, set));
        Ok(())
    }
}

/// Other settings are ignored, but not the remains of a node line, whose values would be lost unseen.
fn check_other_line(line: &str) -> Result<(), ConfError> {
    const NODE_KEYS: [&str; 12] = [
        "NodeName",
        "Nodes",
        "CPUs",
        "Procs",
        "RealMemory",
        "Sockets",
        "CoresPerSocket",
        "ThreadsPerCore",
        "Gres",
        "Feature",
        "Features",
        "State",
    ];

    if included_path(line).is_some() {
        return Err(ConfError::UnresolvedInclude);
    }

    let mut keys = line
        .split_whitespace()
        .filter_map(|word| Some(word.split_once('=')?.0));
    match keys.find(|key| is_one_of(key, &NODE_KEYS)) {
        Some(key) => Err(ConfError::StrayKey(excerpt(key))),
        None => Ok(()),
    }
}
