//! Putting each node together from the rows that it is in, one for each of its partitions.

use std::{ops::Range, rc::Rc};

use foldhash::fast::RandomState;
use indexmap::IndexMap;

use crate::{
    hostlist::{self, Hostlist, MAX_NODES, Name},
    import::{
        Cause, Error, Rows, TableError,
        partitions::{Memberships, Partition},
        rows::Description,
    },
    inventory::{Edit, Gauges},
};

const MAX_MENTIONS: usize = 16_000_000;

/// What one row says.
pub(super) struct Group {
    pub names: Hostlist,
    pub membership: Membership,
    pub edit: Edit,
    pub load: Option<f64>,
    pub free_memory_mb: Option<u64>,
}

pub(super) enum Membership {
    Unstated,
    In(Partition),
    /// The partition's name may have been cut.
    Unsure,
}

impl Group {
    pub fn new(names: Hostlist) -> Self {
        Self {
            names,
            membership: Membership::Unstated,
            edit: Edit::default(),
            load: None,
            free_memory_mb: None,
        }
    }

    fn describe(&mut self) -> Description {
        let mut edit = std::mem::take(&mut self.edit);

        // What an earlier import said that jobs hold is out of date once the state is new.
        if edit.base.is_some() {
            edit.cpus_allocated.get_or_insert(None);
            edit.memory_allocated_mb.get_or_insert(None);
            edit.gres_allocated.get_or_insert(None);
        }

        let gauges = Gauges::new(self.load, self.free_memory_mb);
        Description {
            edit,
            gauges: (gauges != Gauges::default()).then_some(gauges),
        }
    }
}

#[derive(Default)]
pub(super) struct Groups {
    nodes: IndexMap<Name, Node, RandomState>,
    /// Each partition by its name, with the indexes of its nodes.
    partitions: IndexMap<String, (Partition, Vec<Range<usize>>), RandomState>,
    mentions: usize,
}

struct Node {
    line: usize,
    description: Rc<Description>,
    has_unsure_partition: bool,
}

impl Groups {
    pub fn add(&mut self, line: usize, mut group: Group) -> Result<(), Cause> {
        self.mentions += group.names.count();
        if self.mentions > MAX_MENTIONS {
            return Err(TableError::TooManyMembers.into());
        }

        let description = Rc::new(group.describe());
        let mut members: Vec<Range<usize>> = Vec::new();
        for name in group.names.names() {
            let index = self.add_node(line, name, &description)?;
            self.nodes[index].has_unsure_partition |=
                matches!(group.membership, Membership::Unsure);

            match members.last_mut() {
                Some(last) if last.end == index => last.end += 1,
                _ => members.push(index..index + 1),
            }
        }

        if let Membership::In(partition) = group.membership {
            let entry = self.partitions.entry(partition.name.clone());
            let (_, nodes) = entry.or_insert((partition, Vec::new()));
            nodes.append(&mut members);
        }
        Ok(())
    }

    fn add_node(
        &mut self,
        line: usize,
        name: Name,
        description: &Rc<Description>,
    ) -> Result<usize, Cause> {
        let Some((index, _, node)) = self.nodes.get_full_mut(&name) else {
            if self.nodes.len() == MAX_NODES {
                return Err(hostlist::Error::TooMany.into());
            }
            let node = Node {
                line,
                description: description.clone(),
                has_unsure_partition: false,
            };
            return Ok(self.nodes.insert_full(name, node).0);
        };

        let known = &node.description.edit;
        if contradict(known, &description.edit) {
            return Err(Cause::Contradiction {
                name: name.to_string(),
                line: node.line,
            });
        }

        // In one partition a node can share a row with larger ones, and in another have its own.
        if exact_sizes(&description.edit) > exact_sizes(known) {
            node.description = description.clone();
        }
        Ok(index)
    }

    pub fn finish(self, rows: &mut Rows) -> Result<(), Error> {
        let mut memberships = Memberships::new(self.nodes.len());
        for (partition, nodes) in self.partitions.into_values() {
            memberships.add(partition, &nodes).map_err(Error::new)?;
        }

        for (index, (name, node)) in self.nodes.into_iter().enumerate() {
            let fail = |cause| Error::at(node.line, cause);
            let mut edit = node.description.edit.clone();
            if !node.has_unsure_partition {
                memberships.set_partitions(index, &mut edit).map_err(fail)?;
            }

            let description = Description {
                edit,
                gauges: node.description.gauges,
            };
            rows.add(node.line, name, description).map_err(fail)?;
        }
        Ok(())
    }
}

fn contradict(first: &Edit, second: &Edit) -> bool {
    fn differ<T: PartialEq>(first: &Option<T>, second: &Option<T>) -> bool {
        first.is_some() && second.is_some() && first != second
    }

    differ(&first.base, &second.base)
        || differ(&first.flags, &second.flags)
        || differ(&first.cpus, &second.cpus)
        || differ(&first.memory_mb, &second.memory_mb)
        || differ(&first.features, &second.features)
        || differ(&first.gres, &second.gres)
}

fn exact_sizes(edit: &Edit) -> usize {
    let sizes = [edit.cpus, edit.cpus_allocated, edit.memory_mb, edit.disk_mb];
    sizes
        .into_iter()
        .filter(|size| size.flatten().is_some())
        .count()
}
