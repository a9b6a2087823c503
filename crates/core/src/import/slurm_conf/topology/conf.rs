//! topology.conf, which has the syntax of slurm.conf.

use super::Network;
use crate::{
    import::{
        Cause, ConfError, Error,
        slurm_conf::syntax::{included_path, logical_lines, pairs},
        text::is_one_of,
    },
    route::Topology,
};

pub(super) fn read(text: &str) -> Result<Topology, Error> {
    let mut network = Network::default();
    for (origin, line) in logical_lines(text) {
        read_line(&line, origin.line, &mut network).map_err(|cause| origin.error(cause))?;
    }

    network.into_topology()
}

fn read_line(line: &str, number: usize, network: &mut Network) -> Result<(), Cause> {
    if included_path(line).is_some() {
        return Err(ConfError::UnresolvedInclude.into());
    }

    let mut name = None;
    let mut nodes = "";
    let mut children = "";
    for pair in pairs(line) {
        let (key, value) = pair?;
        if is_one_of(key, &["SwitchName", "BlockName", "RingName"]) {
            name = Some(value);
        } else if key.eq_ignore_ascii_case("Nodes") {
            nodes = value;
        } else if key.eq_ignore_ascii_case("Switches") {
            children = value;
        }
    }

    match name {
        Some(name) => network.add(name, Some(number), nodes, children),
        None if nodes.is_empty() && children.is_empty() => Ok(()),
        None => Err(Cause::Missing("SwitchName, BlockName or RingName")),
    }
}
