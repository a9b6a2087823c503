//! topology.yaml: a list of topologies, of which Slurm uses one for its own messages.

use serde::{Deserialize, de::IgnoredAny};

use super::Network;
use crate::{
    import::{Cause, Error, TopologyError},
    route::Topology,
};

#[derive(Deserialize)]
struct Entry {
    #[serde(default)]
    cluster_default: bool,
    #[serde(alias = "tree", alias = "block", alias = "ring", alias = "torus3d")]
    layout: Option<SwitchList>,
    flat: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct SwitchList {
    #[serde(alias = "blocks", alias = "rings", alias = "toruses")]
    switches: Vec<Switch>,
}

#[derive(Deserialize)]
struct Switch {
    #[serde(alias = "switch", alias = "block", alias = "ring")]
    name: String,
    nodes: Option<String>,
    children: Option<String>,
    /// The parts of a torus.
    #[serde(default)]
    regions: Vec<Region>,
}

#[derive(Deserialize)]
struct Region {
    nodes: Option<String>,
}

pub(super) fn read(text: &str) -> Result<Topology, Error> {
    let entries: Vec<Entry> = serde_saphyr::from_str(text)
        .map_err(|error| Error::new(Cause::syntax(&error.without_snippet().to_string())))?;

    let default = entries
        .iter()
        .find(|entry| entry.cluster_default)
        .or(entries.first());
    let layout = match default {
        Some(Entry {
            layout: Some(layout),
            ..
        }) => layout,
        Some(Entry { flat: Some(_), .. }) => return Ok(Topology::default()),
        _ => return Err(Error::new(TopologyError::NoNodes)),
    };

    // Nodes that are added while Slurm runs can bring their own switches.
    if layout.switches.is_empty() {
        return Ok(Topology::default());
    }

    let mut network = Network::default();
    for switch in &layout.switches {
        let in_regions = switch
            .regions
            .iter()
            .filter_map(|region| region.nodes.as_deref());
        let nodes: Vec<_> = switch
            .nodes
            .as_deref()
            .into_iter()
            .chain(in_regions)
            .collect();
        let children = switch.children.as_deref().unwrap_or_default();

        network
            .add(&switch.name, None, &nodes.join(","), children)
            .map_err(Error::new)?;
    }

    network.into_topology()
}
