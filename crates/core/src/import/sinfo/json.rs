//! `sinfo --json` from 23.02 on, which has the rows of the table and no longer the nodes.

use serde::Deserialize;
use serde_json::value::RawValue;

use super::groups::{Group, Groups, Membership};
use crate::import::{
    Cause, Error, Rows,
    json::{self, Complaints, List},
    partitions::Partition,
    slurm_json::{Number, Words},
    slurm_node::unix_time,
    text::unless_null,
};

#[derive(Deserialize)]
struct Document<'a> {
    #[serde(borrow)]
    sinfo: List<'a>,
    #[serde(default)]
    errors: Complaints,
}

#[derive(Deserialize)]
struct Entry<'a> {
    #[serde(borrow)]
    nodes: Nodes<'a>,
    node: Option<NodeState>,
    #[serde(default)]
    cpus: Amount,
    #[serde(default)]
    memory: Amount,
    #[serde(default)]
    disk: Amount,
    features: Option<Features>,
    gres: Option<Resources>,
    reason: Option<Reason>,
    partition: Option<PartitionEntry>,
}

#[derive(Deserialize)]
struct Nodes<'a> {
    #[serde(borrow, default)]
    nodes: List<'a>,
}

#[derive(Deserialize)]
struct NodeState {
    state: Words,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Amount {
    minimum: Number,
    maximum: Number,
    /// Of all the entry's nodes together.
    allocated: Number,
}

#[derive(Deserialize)]
struct Features {
    total: Words,
}

#[derive(Deserialize)]
struct Resources {
    total: Option<String>,
    used: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Reason {
    description: Option<String>,
    user: Option<String>,
    time: Number,
}

#[derive(Deserialize)]
struct PartitionEntry {
    name: Option<String>,
    partition: Option<NodeState>,
}

pub(in crate::import) fn read_json(text: &str, rows: &mut Rows) -> Result<(), Error> {
    let document: Document<'_> = json::parse(1, text)?;
    document.errors.to_result().map_err(Error::new)?;

    let mut groups = Groups::default();
    json::for_each_object(text, document.sinfo.0, |line, entry: Entry<'_>| {
        let is_empty_partition = entry.nodes.nodes.0.is_empty();
        if is_empty_partition {
            return Ok(());
        }
        groups.add(line, read_entry(entry, rows)?)
    })?;

    groups.finish(rows)
}

fn read_entry(entry: Entry<'_>, rows: &mut Rows) -> Result<Group, Cause> {
    let mut group = Group::new(joined_names(&entry.nodes.nodes.0)?.parse()?);
    let edit = &mut group.edit;

    edit.cpus = entry.cpus.exact("cpus", rows);
    edit.memory_mb = entry.memory.exact("memory", rows);
    edit.disk_mb = entry.disk.exact("disk", rows);

    // A sum says what each node holds only if there is one node, or if it is nothing.
    let is_one_node = group.names.count() == 1;
    let each = |sum: Number| sum.0.filter(|&sum| is_one_node || sum == 0).map(Some);
    edit.cpus_allocated = each(entry.cpus.allocated);
    edit.memory_allocated_mb = each(entry.memory.allocated);

    let values = &mut rows.values;
    if let Some(node) = entry.node {
        let (base, flags) = values.slurm_state(&node.state.0.join("+"))?;
        edit.base = Some(base);
        edit.flags = Some(flags);
    }
    if let Some(features) = entry.features {
        edit.features = Some(values.words("features", text(Some(&features.total.0.join(","))))?);
    }
    if let Some(gres) = entry.gres {
        edit.gres = Some(values.gres(text(gres.total.as_deref()))?);
        if let Some(used) = gres.used.as_deref().and_then(unless_null) {
            edit.gres_allocated = Some(Some(values.gres(used)?));
        }
    }
    if let Some(reason) = entry.reason {
        edit.reason = Some(values.text("reason", text(reason.description.as_deref()))?);
        edit.reason_by = Some(values.label("reason_by", text(reason.user.as_deref()))?);
        edit.reason_at = Some(reason.time.0.and_then(unix_time));
    }

    if let Some(PartitionEntry {
        name: Some(name),
        partition,
    }) = entry.partition
    {
        let is_closed =
            partition.is_some_and(|it| it.state.has("DOWN") || it.state.has("INACTIVE"));
        group.membership = Membership::In(Partition { name, is_closed });
    }
    Ok(group)
}

impl Amount {
    /// The value for an edit, if all the nodes have the same one.
    fn exact(&self, what: &str, rows: &mut Rows) -> Option<Option<u64>> {
        if self.minimum != self.maximum {
            rows.note(format!(
                "the nodes of an entry differ in {what}, which is left out; \
                 import scontrol --json show nodes for it"
            ));
            return None;
        }
        self.minimum.0.map(Some)
    }
}

fn joined_names(names: &[&RawValue]) -> Result<String, Cause> {
    let mut joined = String::new();
    for name in names {
        let text: &str = serde_json::from_str(name.get())
            .map_err(|_| Cause::bad_value("a node", name.get(), "a name"))?;
        joined.extend([text, ","]);
    }
    Ok(joined)
}

fn text(value: Option<&str>) -> &str {
    value.and_then(unless_null).unwrap_or_default()
}
