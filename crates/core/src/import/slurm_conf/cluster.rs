//! Finding the nodes that partitions, node sets and `DownNodes` lines name.

use std::{ops::Range, rc::Rc};

use foldhash::HashMap;

use super::{DownNodes, NodeLine, NodeSet, PartitionLine, node::Status};
use crate::{
    hostlist::{Hostlist, Name, excerpt, natural_order},
    import::{Cause, ConfError, Error, Rows, partitions::Memberships, rows::Description},
    inventory::Edit,
};

/// The most nodes that a file's partitions, node sets and `DownNodes` lines may name between them.
const MAX_MENTIONS: usize = 64_000_000;

pub(super) struct Cluster<'a> {
    /// In natural order, each with the index of its line. A node is known by its index here.
    nodes: Vec<(Name, u32)>,
    lines: Vec<NodeLine<'a>>,
    sets: HashMap<&'a str, Members>,
    /// Many partitions have the same list of nodes, which is then looked up once.
    partition_members: HashMap<&'a str, Rc<Members>>,
    memberships: Memberships,
    /// For each node, the status that a `DownNodes` line gives it.
    down: Vec<Option<&'a Status>>,
    mentions: usize,
}

#[derive(Default)]
struct Members {
    ranges: Vec<Range<usize>>,
    count: usize,
    /// The first name that is neither a node nor a node set.
    unknown: Option<String>,
}

impl<'a> Cluster<'a> {
    pub fn new(mut nodes: Vec<(Name, u32)>, lines: Vec<NodeLine<'a>>) -> Result<Self, Error> {
        nodes.sort();
        for [(name, first), (next_name, second)] in nodes.array_windows() {
            if name == next_name {
                let line = lines[*first as usize].origin.line;
                let cause = ConfError::Redefined {
                    name: name.to_string(),
                    line,
                };
                return Err(lines[*second as usize].origin.error(cause));
            }
        }

        Ok(Self {
            memberships: Memberships::new(nodes.len()),
            down: vec![None; nodes.len()],
            nodes,
            lines,
            sets: HashMap::default(),
            partition_members: HashMap::default(),
            mentions: 0,
        })
    }

    /// A name that is not a node does no harm until a partition uses the set.
    pub fn define_set(&mut self, set: &'a NodeSet) -> Result<(), Cause> {
        let mut members = self.find(&set.nodes)?;
        if let Some(feature) = &set.feature {
            self.find_by_feature(feature, &mut members)?;
        }

        self.sets.insert(&set.name, members);
        Ok(())
    }

    pub fn add_partition(&mut self, line: &'a PartitionLine) -> Result<(), Cause> {
        let nodes = &*line.nodes;
        let members = match self.partition_members.get(nodes).cloned() {
            Some(known) => {
                self.count_mentions(known.count.max(nodes.len()))?;
                known
            }
            None => Rc::new(self.find(nodes)?.all_known()?),
        };

        self.memberships
            .add(line.partition.clone(), &members.ranges)?;
        self.partition_members.insert(nodes, members);
        Ok(())
    }

    /// Gives the first name that is not a node, which Slurm passes over.
    pub fn set_status(&mut self, down: &'a DownNodes) -> Result<Option<String>, Cause> {
        let members = self.find(&down.nodes)?;
        for range in members.ranges {
            self.down[range].fill(Some(&down.status));
        }

        Ok(members.unknown)
    }

    pub fn finish(mut self, rows: &mut Rows) -> Result<(), Error> {
        for (index, (name, line)) in self.nodes.into_iter().enumerate() {
            let NodeLine {
                origin,
                machine,
                status,
            } = &self.lines[line as usize];
            let status = self.down[index].unwrap_or(status);
            let mut edit = Edit {
                base: Some(status.base),
                flags: Some(status.flags.clone()),
                reason: Some(status.reason.clone()),
                cpus: Some(Some(machine.cpus)),
                memory_mb: Some(Some(machine.memory_mb)),
                disk_mb: Some(Some(machine.disk_mb)),
                features: Some(machine.features.clone()),
                gres: Some(machine.gres.clone()),
                ..Edit::default()
            };

            self.memberships
                .set_partitions(index, &mut edit)
                .map_err(|cause| origin.error(cause))?;
            rows.add(origin.line, name, Description { edit, gauges: None })
                .map_err(|cause| origin.error(cause))?;
        }
        Ok(())
    }

    /// The members of a list of hostlists, node sets, `ALL` and `feature{name}`.
    fn find(&mut self, list: &str) -> Result<Members, Cause> {
        let mut members = Members::default();

        for term in Hostlist::terms(list) {
            let function = term
                .strip_prefix("feature{")
                .and_then(|rest| rest.strip_suffix('}'));

            if term.eq_ignore_ascii_case("ALL") {
                self.count_mentions(self.nodes.len())?;
                members.push(0..self.nodes.len());
            } else if let Some(feature) = function {
                self.find_by_feature(feature, &mut members)?;
            } else if term.contains('{') {
                return Err(ConfError::UnknownFunction(excerpt(term)).into());
            } else {
                self.find_by_name(&term.parse()?, &mut members)?;
            }
        }
        Ok(members)
    }

    fn find_by_name(&mut self, names: &Hostlist, members: &mut Members) -> Result<(), ConfError> {
        self.count_mentions(names.count())?;

        // Names mostly come in the nodes' order, so the one after the last is tried first.
        let mut next = members.ranges.last().map_or(0, |range| range.end);
        names.for_each(|name| {
            let found = match self.nodes.get(next) {
                Some((known, _)) if **known == *name => Ok(next),
                _ => self
                    .nodes
                    .binary_search_by(|(known, _)| natural_order(known, name)),
            };

            if let Ok(index) = found {
                next = index + 1;
                members.push(index..next);
            } else if let Some(set) = self.sets.get(name) {
                members.unknown = members.unknown.take().or_else(|| set.unknown.clone());
                self.mentions += set.count;
                if self.mentions <= MAX_MENTIONS {
                    set.ranges
                        .iter()
                        .for_each(|range| members.push(range.clone()));
                }
            } else {
                members.unknown.get_or_insert_with(|| name.to_owned());
            }
        });

        self.count_mentions(0)
    }

    fn find_by_feature(&mut self, feature: &str, members: &mut Members) -> Result<(), ConfError> {
        if feature.contains([',', '&', '|']) {
            return Err(ConfError::UnknownFunction(excerpt(feature)));
        }
        self.count_mentions(self.nodes.len())?;

        let mut answers = HashMap::default();
        for (index, (_, line)) in self.nodes.iter().enumerate() {
            let features = &self.lines[*line as usize].machine.features;
            let has_feature = || features.iter().any(|known| known == feature);

            if *answers.entry(features).or_insert_with(has_feature) {
                members.push(index..index + 1);
            }
        }
        Ok(())
    }

    fn count_mentions(&mut self, count: usize) -> Result<(), ConfError> {
        self.mentions += count;
        if self.mentions > MAX_MENTIONS {
            return Err(ConfError::TooManyMembers);
        }
        Ok(())
    }
}

impl Members {
    fn push(&mut self, range: Range<usize>) {
        self.count += range.len();

        match self.ranges.last_mut() {
            Some(last) if last.end == range.start => last.end = range.end,
            _ => self.ranges.push(range),
        }
    }

    fn all_known(self) -> Result<Self, ConfError> {
        match self.unknown {
            Some(name) => Err(ConfError::Undefined(name)),
            None => Ok(self),
        }
    }
}
