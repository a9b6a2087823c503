//! slurm.conf, as slurmctld reads it.

mod lines;
mod node;
mod topology;

use std::collections::BTreeMap;

use foldhash::HashMap;
use lines::{Origin, included_path, logical_lines, pairs};
pub use lines::{has_include, resolve_includes};
use node::Values;
pub use topology::read_topology;

use super::{Error, Rows, strip_prefix_in_any_case};
use crate::{
    hostlist::{self, Hostlist, MAX_NODES, Name, natural_order},
    inventory::{Edit, Invalid, Words},
};

/// The most nodes that the partition, node set and `DownNodes` lines of a file may name between them.
const MAX_MENTIONS: usize = 64_000_000;

pub(super) fn read(text: &str, rows: &mut Rows) -> Result<(), Error> {
    let mut file = File::default();
    for (origin, line) in logical_lines(text) {
        file.line(origin, &line, rows)
            .map_err(|error| origin.error(error))?;
    }
    let mut cluster = Cluster::new(&file)?;
    for (origin, name, nodes, feature) in &file.sets {
        cluster
            .define_set(&file, name, nodes, feature.as_deref())
            .map_err(|error| origin.error(error))?;
    }
    for (index, (origin, nodes, _)) in file.additions.iter().enumerate() {
        cluster
            .add(nodes, index)
            .map_err(|error| origin.error(error))?;
    }
    cluster.finish(&file, rows)
}

/// The lines that concern the inventory. Partitions may come before their nodes, so nothing is expanded yet.
#[derive(Default)]
struct File<'a> {
    node_defaults: HashMap<String, String>,
    partition_defaults: HashMap<String, String>,
    nodes: Vec<(Origin<'a>, Hostlist, Edit)>,
    count: usize,
    sets: Vec<(Origin<'a>, String, String, Option<String>)>,
    additions: Vec<(Origin<'a>, String, Addition)>,
}

enum Addition {
    Partition(String),
    Down(Box<Edit>),
}

impl<'a> File<'a> {
    fn line(&mut self, origin: Origin<'a>, line: &str, rows: &mut Rows) -> Result<(), Invalid> {
        if included_path(line).is_some() {
            return Err(Invalid(
                "the server opens no files for Include: send this file with `wikigate import`"
                    .into(),
            ));
        }
        let starts = |key: &&str| {
            strip_prefix_in_any_case(line.trim_start(), key)
                .is_some_and(|rest| rest.trim_start().starts_with('='))
        };
        let Some(kind) = ["NodeName", "PartitionName", "NodeSet", "DownNodes"]
            .into_iter()
            .find(starts)
        else {
            return check_other_line(line);
        };
        let pairs = pairs(line)?;
        let Some(((_, subject), own)) = pairs.split_first() else {
            return Ok(());
        };
        let none = HashMap::default();
        let plain = Values {
            own,
            defaults: &none,
        };
        match (kind, subject.eq_ignore_ascii_case("DEFAULT")) {
            ("NodeName", true) => {
                plain.node()?;
                remember(&mut self.node_defaults, own);
            }
            ("PartitionName", true) => remember(&mut self.partition_defaults, own),
            ("NodeName", false) => {
                let names: Hostlist = subject.parse()?;
                self.count += names.count();
                if self.count > MAX_NODES {
                    return Err(hostlist::Error::TooMany.into());
                }
                let (edit, overruled) = Values {
                    own,
                    defaults: &self.node_defaults,
                }
                .node()?;
                if let (Some(asked), Some(Some(cpus))) = (overruled, edit.cpus) {
                    rows.note(
                        origin
                            .error(format!(
                                "CPUs={asked} fits no count of sockets, cores or threads; like Slurm, taking {cpus}"
                            ))
                            .to_string(),
                    );
                }
                self.nodes.push((origin, names, edit.checked()?));
            }
            ("PartitionName", false) => {
                Words::new([*subject])?;
                let values = Values {
                    own,
                    defaults: &self.partition_defaults,
                };
                let nodes = values.text(&["Nodes"]).unwrap_or_default().to_owned();
                self.additions
                    .push((origin, nodes, Addition::Partition(subject.to_string())));
            }
            ("NodeSet", _) => {
                let (nodes, feature) = (
                    plain.text(&["Nodes"]).unwrap_or_default(),
                    plain.text(&["Feature"]),
                );
                self.sets.push((
                    origin,
                    subject.to_string(),
                    nodes.to_owned(),
                    feature.map(str::to_owned),
                ));
            }
            _ => {
                let state = plain.state("DOWN")?.checked()?;
                self.additions
                    .push((origin, subject.to_string(), Addition::Down(Box::new(state))));
            }
        }
        Ok(())
    }
}

fn remember(defaults: &mut HashMap<String, String>, pairs: &[(String, &str)]) {
    for (key, value) in pairs {
        defaults.insert(
            if key == "features" {
                "feature".into()
            } else {
                key.clone()
            },
            value.to_string(),
        );
    }
}

/// Other settings are ignored, but not the remains of a node line, whose nodes or values would be lost unseen.
fn check_other_line(line: &str) -> Result<(), Invalid> {
    const OF_NODES: [&str; 12] = [
        "nodename",
        "nodes",
        "cpus",
        "procs",
        "realmemory",
        "sockets",
        "corespersocket",
        "threadspercore",
        "gres",
        "feature",
        "features",
        "state",
    ];
    let mut keys = line
        .split_whitespace()
        .filter_map(|word| Some(word.split_once('=')?.0));
    match keys.find(|key| OF_NODES.iter().any(|known| known.eq_ignore_ascii_case(key))) {
        Some(key) => Err(Invalid(format!(
            "{key} is on a line that starts with neither NodeName nor PartitionName; a line that goes on must end in a backslash"
        ))),
        None => Ok(()),
    }
}

/// What a node is: its line, or another kind with one more partition or `DownNodes` line.
enum Kind {
    Line(usize),
    Added { to: u32, addition: usize },
}

struct Cluster {
    /// In natural order, each with its kind.
    nodes: Vec<(Name, u32)>,
    kinds: Vec<Kind>,
    sets: BTreeMap<String, Vec<usize>>,
    mentions: usize,
}

impl Cluster {
    fn new(file: &File<'_>) -> Result<Self, Error> {
        let mut nodes = Vec::with_capacity(file.count);
        for (kind, (_, names, _)) in (0..).zip(&file.nodes) {
            nodes.extend(names.names().into_iter().map(|name| (name, kind)));
        }
        nodes.sort();
        if let Some([(name, first), (_, second)]) = nodes.array_windows().find(|[a, b]| a.0 == b.0)
        {
            let message = format!(
                "{name} is already defined on line {}",
                file.nodes[*first as usize].0.line
            );
            return Err(file.nodes[*second as usize].0.error(message));
        }
        let kinds = (0..file.nodes.len()).map(Kind::Line).collect();
        Ok(Self {
            nodes,
            kinds,
            sets: BTreeMap::new(),
            mentions: 0,
        })
    }

    fn define_set(
        &mut self,
        file: &File<'_>,
        name: &str,
        nodes: &str,
        feature: Option<&str>,
    ) -> Result<(), Invalid> {
        let mut members = self.members(nodes)?;
        if let Some(feature) = feature {
            self.mention(self.nodes.len())?;
            let has = |kind: u32| {
                file.nodes[kind as usize]
                    .2
                    .features
                    .iter()
                    .flatten()
                    .any(|known| known == feature)
            };
            members.extend((0..self.nodes.len()).filter(|&at| has(self.nodes[at].1)));
        }
        self.sets.insert(name.to_owned(), members);
        Ok(())
    }

    fn add(&mut self, nodes: &str, addition: usize) -> Result<(), Invalid> {
        let (mut successors, first_new) = (HashMap::default(), self.kinds.len() as u32);
        for at in self.members(nodes)? {
            let kind = &mut self.nodes[at].1;
            if *kind < first_new {
                *kind = *successors.entry(*kind).or_insert_with(|| {
                    self.kinds.push(Kind::Added {
                        to: *kind,
                        addition,
                    });
                    self.kinds.len() as u32 - 1
                });
            }
        }
        Ok(())
    }

    /// The places of the nodes in a list of hostlists and node sets.
    fn members(&mut self, nodes: &str) -> Result<Vec<usize>, Invalid> {
        if nodes.eq_ignore_ascii_case("ALL") {
            self.mention(self.nodes.len())?;
            return Ok((0..self.nodes.len()).collect());
        }
        let names = match nodes.parse::<Hostlist>() {
            Err(hostlist::Error::Empty) => return Ok(Vec::new()),
            parsed => parsed?,
        };
        let (mut members, mut unknown, mut next) = (Vec::new(), None, 0);
        names.for_each(|name| {
            let found = match self.nodes.get(next) {
                Some((known, _)) if **known == *name => Ok(next),
                _ => self
                    .nodes
                    .binary_search_by(|(known, _)| natural_order(known, name)),
            };
            match (found, self.sets.get(name)) {
                (Ok(at), _) => {
                    members.push(at);
                    next = at + 1;
                }
                (_, Some(set)) if members.len() <= MAX_MENTIONS => members.extend(set),
                (_, Some(_)) => {}
                (_, None) => drop(unknown.get_or_insert_with(|| name.to_owned())),
            }
        });
        self.mention(members.len())?;
        unknown.map_or(Ok(members), |name| {
            Err(Invalid(format!(
                "no NodeName or NodeSet line defines {name}"
            )))
        })
    }

    fn mention(&mut self, count: usize) -> Result<(), Invalid> {
        self.mentions += count;
        match self.mentions {
            0..=MAX_MENTIONS => Ok(()),
            _ => Err(Invalid(
                "partitions and node sets have more members between them than the limit of 64,000,000".into(),
            )),
        }
    }

    fn finish(self, file: &File<'_>, rows: &mut Rows) -> Result<(), Error> {
        let mut edits = HashMap::default();
        for (name, kind) in self.nodes {
            let (line, edit) = match edits.get(&kind) {
                Some(&known) => known,
                None => {
                    let (origin, edit) = describe(file, &self.kinds, kind)?;
                    *edits.entry(kind).or_insert((
                        origin.line,
                        rows.edit(edit).map_err(|error| origin.error(error))?,
                    ))
                }
            };
            rows.push(line, name, edit, None)?;
        }
        Ok(())
    }
}

fn describe<'a>(
    file: &File<'a>,
    kinds: &[Kind],
    mut kind: u32,
) -> Result<(Origin<'a>, Edit), Error> {
    let mut additions = Vec::new();
    let (origin, _, edit) = loop {
        match kinds[kind as usize] {
            Kind::Line(line) => break &file.nodes[line],
            Kind::Added { to, addition } => {
                additions.push(&file.additions[addition].2);
                kind = to;
            }
        }
    };
    let (mut edit, mut partitions) = (edit.clone(), Vec::new());
    for addition in additions.into_iter().rev() {
        match addition {
            Addition::Partition(name) => partitions.push(name.clone()),
            Addition::Down(down) => {
                (edit.base, edit.flags, edit.reason) =
                    (down.base, down.flags.clone(), down.reason.clone())
            }
        }
    }
    // A file of node lines alone says nothing about partitions, so it takes no node out of one.
    let has_partitions = file
        .additions
        .iter()
        .any(|(.., addition)| matches!(addition, Addition::Partition(_)));
    edit.partitions =
        has_partitions.then_some(Words::new(partitions).map_err(|error| origin.error(error))?);
    Ok((*origin, edit))
}
