//! Slurm's topology.conf and topology.yaml. A block, ring or torus counts as one switch.

mod conf;
#[cfg(test)]
mod tests;
mod yaml;

use foldhash::{HashMap, HashSet};

use crate::{
    hostlist::{self, Hostlist, MAX_NODES, Name, excerpt},
    import::{Cause, Error, TopologyError, prompt::without_prompts, text::filled_lines},
    route::Topology,
};

const MAX_LEVELS: usize = 16;
/// A node may be under more than one switch.
const MAX_MEMBERS: usize = 2 * MAX_NODES;

/// Reads either file. A node or switch that is under several switches counts as under the first.
pub fn read_topology(text: &str) -> Result<Topology, Error> {
    let text = without_prompts(text);
    let mut lines = filled_lines(&text).map(|(_, line)| line.trim_start());
    let first_line = lines
        .find(|line| !line.starts_with('#'))
        .unwrap_or_default();

    if first_line.starts_with(['-', '[', '%']) {
        yaml::read(&text)
    } else {
        conf::read(&text)
    }
}

/// The switches of a file, in its order.
#[derive(Default)]
struct Network {
    switches: Vec<Switch>,
    members: usize,
}

struct Switch {
    name: String,
    line: Option<usize>,
    nodes: Vec<Name>,
    children: Vec<Name>,
}

impl Network {
    /// `nodes` and `children` are hostlists, or empty.
    fn add(
        &mut self,
        name: &str,
        line: Option<usize>,
        nodes: &str,
        children: &str,
    ) -> Result<(), Cause> {
        let switch = Switch {
            name: name.to_owned(),
            line,
            nodes: self.expand(nodes)?,
            children: self.expand(children)?,
        };

        self.switches.push(switch);
        Ok(())
    }

    fn expand(&mut self, text: &str) -> Result<Vec<Name>, hostlist::Error> {
        if text.is_empty() {
            return Ok(Vec::new());
        }

        let list: Hostlist = text.parse()?;
        self.members += list.count();
        if self.members > MAX_MEMBERS {
            return Err(hostlist::Error::TooMany);
        }
        Ok(list.names())
    }

    fn into_topology(self) -> Result<Topology, Error> {
        let mut walk = Walk {
            switches: &self.switches,
            index_of: self.index_by_name()?,
            visited: vec![false; self.switches.len()],
            path: Vec::new(),
            topology: Topology::default(),
        };

        let children = self.switches.iter().flat_map(|switch| &switch.children);
        let children: HashSet<&str> = children.map(Name::as_ref).collect();
        for (index, switch) in self.switches.iter().enumerate() {
            if !children.contains(switch.name.as_str()) {
                walk.visit(index)?;
            }
        }

        // A switch that no top switch leads to must have a circle above it.
        if let Some(index) = walk.visited.iter().position(|visited| !visited) {
            let switch = &self.switches[index];
            return Err(switch.error(TopologyError::Circle(excerpt(&switch.name))));
        }
        if walk.topology.path_of.is_empty() {
            return Err(Error::new(TopologyError::NoNodes));
        }
        Ok(walk.topology)
    }

    fn index_by_name(&self) -> Result<HashMap<&str, usize>, Error> {
        let mut index_of = HashMap::default();
        for (index, switch) in self.switches.iter().enumerate() {
            let earlier = index_of.insert(switch.name.as_str(), index);
            if earlier.is_some() {
                return Err(switch.error(TopologyError::Redefined(excerpt(&switch.name))));
            }
        }
        Ok(index_of)
    }
}

impl Switch {
    fn error(&self, cause: TopologyError) -> Error {
        Error {
            line: self.line,
            ..Error::new(cause)
        }
    }
}

/// A depth-first walk through the switches.
struct Walk<'a> {
    switches: &'a [Switch],
    index_of: HashMap<&'a str, usize>,
    visited: Vec<bool>,
    path: Vec<u32>,
    topology: Topology,
}

impl Walk<'_> {
    fn visit(&mut self, index: usize) -> Result<(), Error> {
        let switch = &self.switches[index];
        if self.visited[index] {
            return Ok(());
        }
        if self.path.len() == MAX_LEVELS {
            return Err(switch.error(TopologyError::TooDeep));
        }
        self.visited[index] = true;
        self.path.push(index as u32);

        self.place_nodes(switch);

        for child in &switch.children {
            let Some(&child_index) = self.index_of.get(child.as_ref()) else {
                return Err(switch.error(TopologyError::Undefined(child.to_string())));
            };
            self.visit(child_index)?;
        }

        self.path.pop();
        Ok(())
    }

    /// Puts those of a switch's nodes under it that are under no earlier switch.
    fn place_nodes(&mut self, switch: &Switch) {
        let Topology {
            paths,
            path_of,
            leaves,
        } = &mut self.topology;

        let mut nodes: Vec<_> = switch
            .nodes
            .iter()
            .filter(|node| !path_of.contains_key(*node))
            .collect();
        nodes.sort();
        nodes.dedup();

        path_of.extend(nodes.iter().map(|&node| (node.clone(), paths.len())));
        paths.push(self.path.clone());
        if !nodes.is_empty() {
            leaves.push((switch.name.clone(), hostlist::fold(nodes)));
        }
    }
}
