//! Writes nodes as the lines that slurm.conf has for them.

use indexmap::{IndexMap, IndexSet};

use crate::{
    hostlist::{Name, excerpt, fold},
    inventory::{Base, Info, flag},
};

/// Slurm runs no job without a partition, and Torque's nodes have none.
const ONLY_PARTITION: &str = "batch";

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("slurm.conf cannot hold {0:?} as the name of a {1}: rename it first")]
pub struct Unwritable(String, &'static str);

/// The nodes of each line, by what the line says of them.
#[derive(Default)]
struct Lines<'a>(IndexMap<String, Vec<&'a Name>>);

impl<'a> Lines<'a> {
    fn add(&mut self, key: String, names: &'a [Name]) {
        self.0.entry(key).or_default().extend(names);
    }

    fn folded(self) -> impl Iterator<Item = (String, String)> {
        self.0.into_iter().map(|(key, mut names)| {
            names.sort();
            (key, fold(names))
        })
    }
}

/// Each group has some nodes that are alike. `closed` names the partitions that start no jobs.
pub fn write_nodes(groups: &[(Vec<Name>, Info)], closed: &[String]) -> Result<String, Unwritable> {
    let mut gres_types = IndexSet::new();
    let mut machines = Lines::default();
    let mut out_of_service = Lines::default();
    let mut partitions = Lines::default();

    for (names, info) in groups {
        for name in names {
            word(name, "node")?;
        }

        machines.add(machine(info)?, names);
        gres_types.extend(info.gres.iter().map(|gres| &*gres.name));
        if let Some(status) = status(info) {
            out_of_service.add(status, names);
        }
        for partition in &info.partitions {
            partitions.add(word(partition, "partition")?.to_owned(), names);
        }
    }

    if partitions.0.is_empty() {
        for (names, _) in groups {
            partitions.add(ONLY_PARTITION.to_owned(), names);
        }
    }

    let mut text = String::new();
    if !gres_types.is_empty() {
        text += &format!("GresTypes={}\n", Vec::from_iter(gres_types).join(","));
    }
    for (settings, nodes) in machines.folded() {
        text += &format!("NodeName={nodes}{settings}\n");
    }
    for (status, nodes) in out_of_service.folded() {
        text += &format!("DownNodes={nodes} {status}\n");
    }

    let default = if partitions.0.len() == 1 {
        " Default=YES"
    } else {
        ""
    };
    for (name, nodes) in partitions.folded() {
        let state = if closed.contains(&name) {
            " State=DOWN"
        } else {
            ""
        };
        text += &format!("PartitionName={name} Nodes={nodes}{default}{state}\n");
    }
    Ok(text)
}

/// Each setting follows a blank. One that is unknown is left to Slurm's default.
fn machine(info: &Info) -> Result<String, Unwritable> {
    let mut settings = String::new();

    let sizes = [
        ("CPUs", info.cpus),
        ("RealMemory", info.memory_mb),
        ("TmpDisk", info.disk_mb),
    ];
    for (key, size) in sizes {
        if let Some(size) = size.filter(|size| *size > 0) {
            settings += &format!(" {key}={size}");
        }
    }

    let features = info.features.to_vec();
    let gres = info.gres.iter().map(ToString::to_string).collect();
    for (key, what, items) in [
        ("Features", "feature", features),
        ("Gres", "resource", gres),
    ] {
        for item in &items {
            word(item, what)?;
        }
        if !items.is_empty() {
            settings += &format!(" {key}={}", items.join(","));
        }
    }

    if info.base == Base::Future {
        settings += " State=FUTURE";
    } else if info.has_flag("CLOUD") {
        settings += " State=CLOUD";
    }
    Ok(settings)
}

/// Only what somebody has decided. Slurm finds out by itself that a node does not answer.
fn status(info: &Info) -> Option<String> {
    let state = match &info.reason {
        _ if info.failed_check().is_some() => return None,
        _ if info.has_flag(flag::DRAIN) => "DRAIN",
        Some(reason) if info.base == Base::Down && !reason.starts_with("Not responding") => "DOWN",
        _ => return None,
    };

    let is_special = |character: char| character.is_control() || "\"#\\".contains(character);
    let reason = info.reason.as_deref().unwrap_or("offline");
    Some(format!(
        "State={state} Reason=\"{}\"",
        reason.replace(is_special, " ")
    ))
}

/// Refuses a name that Slurm would read as something else.
fn word<'a>(name: &'a str, what: &'static str) -> Result<&'a str, Unwritable> {
    let is_special = |character: char| character.is_whitespace() || "\"#\\".contains(character);
    let is_keyword = matches!(what, "node" | "partition") && name.eq_ignore_ascii_case("DEFAULT");

    if name.contains(is_special) || is_keyword {
        return Err(Unwritable(excerpt(name), what));
    }
    Ok(name)
}
