//! Slurm's topology.conf, which has the syntax of slurm.conf.

use foldhash::{HashMap, HashSet};

use super::lines::{logical_lines, pairs};
use crate::{
    hostlist::{self, Hostlist, MAX_NODES, Name},
    import::Error,
    inventory::Invalid,
    route::Topology,
};

const MAX_LEVELS: usize = 16;

struct Switch {
    line: usize,
    name: String,
    nodes: Vec<Name>,
    children: Vec<Name>,
}

/// A node or switch that is under several switches counts as under the first. A block counts as a switch.
pub fn read_topology(text: &str) -> Result<Topology, Error> {
    let (mut switches, mut mentions) = (Vec::new(), 0);
    for (origin, line) in logical_lines(text) {
        switches.extend(
            switch(origin.line, &line, &mut mentions).map_err(|error| origin.error(error))?,
        );
    }
    let numbers: HashMap<&str, usize> = switches
        .iter()
        .enumerate()
        .map(|(number, switch)| (&*switch.name, number))
        .collect();
    let children: HashSet<&str> = switches
        .iter()
        .flat_map(|switch| &switch.children)
        .map(|name| &**name)
        .collect();
    let roots = (0..switches.len())
        .rev()
        .filter(|&number| !children.contains(&*switches[number].name));
    let mut open: Vec<Vec<u32>> = roots.map(|root| vec![root as u32]).collect();
    let (mut topology, mut seen) = (Topology::default(), HashSet::default());
    while let Some(path) = open.pop() {
        let Some(switch) = path
            .last()
            .filter(|&&last| seen.insert(last))
            .map(|&last| &switches[last as usize])
        else {
            continue;
        };
        if path.len() > MAX_LEVELS {
            return Err(Error::at(
                switch.line,
                format!("switches are nested past the limit of {MAX_LEVELS}"),
            ));
        }
        for child in switch.children.iter().rev() {
            let number = numbers.get(&**child).ok_or_else(|| {
                Error::at(switch.line, format!("no SwitchName line defines {child}"))
            })?;
            open.push([&path[..], &[*number as u32]].concat());
        }
        for node in &switch.nodes {
            topology
                .path_of
                .entry(node.clone())
                .or_insert(topology.paths.len());
        }
        topology.paths.push(path);
    }
    match (0..)
        .zip(&switches)
        .find(|(number, _)| !seen.contains(number))
    {
        Some((_, switch)) => Err(Error::at(
            switch.line,
            format!("{} is in or under a circle of switches", switch.name),
        )),
        None if topology.path_of.is_empty() => Err(Error::new("no SwitchName line has Nodes")),
        None => Ok(topology),
    }
}

fn switch(line: usize, text: &str, mentions: &mut usize) -> Result<Option<Switch>, Invalid> {
    let pairs = pairs(text)?;
    let Some((_, name)) = pairs
        .first()
        .filter(|(key, _)| key == "switchname" || key == "blockname")
    else {
        return Ok(None);
    };
    let mut names = |wanted: &str| {
        let Some((_, list)) = pairs.iter().find(|(key, _)| key == wanted) else {
            return Ok(Vec::new());
        };
        let list: Hostlist = list.parse()?;
        *mentions += list.count();
        if *mentions > 2 * MAX_NODES {
            Err(hostlist::Error::TooMany)
        } else {
            Ok(list.names())
        }
    };
    Ok(Some(Switch {
        line,
        name: name.to_string(),
        nodes: names("nodes")?,
        children: names("switches")?,
    }))
}
