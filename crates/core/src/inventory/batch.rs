//! The stored form of changes to the inventory. Both forms here are store formats.
//!
//! A batch is written column by column, and each column lists its distinct values once. So nodes
//! that differ in one number do not each repeat a long list of features.

use std::{collections::BTreeMap, hash::Hash, sync::Arc};

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{
    Base, Field, Flags, GresList, Info, Label, Owner, Snapshot, Text, Words, step::address,
};
use crate::{
    hostlist::{Hostlist, Name, fold},
    time::UnixSeconds,
};

/// These nodes now have this description or, without one, are gone.
#[derive(Debug, Clone, PartialEq)]
pub struct Delta {
    pub nodes: String,
    pub info: Option<Arc<Info>>,
    pub updated_at: UnixSeconds,
}

impl Delta {
    /// Folds nodes that have the same description and time.
    pub fn fold<'a>(
        nodes: impl Iterator<Item = (&'a Name, Option<&'a Arc<Info>>, UnixSeconds)>,
    ) -> Vec<Self> {
        let mut kinds = Numbering::default();
        let mut members: Vec<_> = nodes
            .map(|node| (kinds.number((address(node.1), node.2)), node))
            .collect();
        drop(kinds);
        members.sort_by_key(|(kind, _)| *kind);

        let mut deltas = Vec::new();
        for members in members.chunk_by(|a, b| a.0 == b.0) {
            let (_, (_, info, updated_at)) = members[0];
            let nodes = fold(members.iter().map(|(_, (name, ..))| name));
            deltas.push(Self {
                nodes,
                info: info.cloned(),
                updated_at,
            });
        }
        deltas
    }

    /// A whole inventory.
    pub fn of_snapshot(snapshot: &Snapshot) -> Vec<Self> {
        Self::fold(
            snapshot
                .nodes()
                .map(|node| (&node.name, Some(&node.info), node.updated_at)),
        )
    }

    /// How many nodes it is about.
    pub fn count(&self) -> usize {
        self.nodes
            .parse::<Hostlist>()
            .map_or(0, |nodes| nodes.count())
    }
}

/// Numbers distinct keys in the order in which they are first seen.
pub(super) struct Numbering<K>(HashMap<K, u32>);

impl<K> Default for Numbering<K> {
    fn default() -> Self {
        Self(HashMap::default())
    }
}

impl<K: Eq + Hash> Numbering<K> {
    pub fn number(&mut self, key: K) -> u32 {
        let next = self.0.len() as u32;
        *self.0.entry(key).or_insert(next)
    }
}

#[derive(Debug, thiserror::Error)]
pub enum UnreadableBatch {
    #[error(transparent)]
    Json(#[from] serde_json::Error),
    #[error("a node has the field {0:?}, which this release does not know")]
    UnknownField(String),
    #[error("a column is shorter than its list of nodes")]
    ShortColumn,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Batch<'a> {
    #[serde(borrow)]
    nodes: Vec<&'a str>,
    updated_at: Column<UnixSeconds>,
    is_removed: Column<bool>,
    /// A field that is left out has its default value, which is how older rows gain a new field.
    #[serde(borrow)]
    fields: BTreeMap<&'a str, Column<Box<RawValue>>>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Column<T> {
    values: Vec<T>,
    /// For each delta, the index of its value. It is left out when there is only one value.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    indexes: Vec<u32>,
}

impl<T> Column<T> {
    fn of<'a, K: Eq + Hash>(
        deltas: &'a [Delta],
        key: impl Fn(&'a Delta) -> K,
        value: impl Fn(&'a Delta) -> serde_json::Result<T>,
    ) -> serde_json::Result<Self> {
        let mut keys = Numbering::default();
        let mut column = Self {
            values: Vec::new(),
            indexes: Vec::with_capacity(deltas.len()),
        };
        for delta in deltas {
            let index = keys.number(key(delta));
            if index as usize == column.values.len() {
                column.values.push(value(delta)?);
            }
            column.indexes.push(index);
        }

        if column.values.len() == 1 {
            column.indexes.clear();
        }
        Ok(column)
    }

    fn get(&self, row: usize) -> Result<&T, UnreadableBatch> {
        let index = if self.indexes.is_empty() {
            Some(&0)
        } else {
            self.indexes.get(row)
        };
        let value = index.and_then(|index| self.values.get(*index as usize));
        value.ok_or(UnreadableBatch::ShortColumn)
    }
}

/// The text of one row of the store, or of one line of a backup.
pub fn encode_batch(deltas: &[Delta]) -> serde_json::Result<String> {
    let default = Info::default();

    let mut fields = BTreeMap::new();
    for &field in Field::ALL {
        let identity = |delta: &Delta| {
            delta
                .info
                .as_deref()
                .unwrap_or(&default)
                .value(field)
                .identity()
        };
        if deltas
            .iter()
            .all(|delta| identity(delta) == default.value(field).identity())
        {
            continue;
        }

        let json = |delta: &Delta| {
            let value = delta.info.as_deref().unwrap_or(&default).value(field);
            serde_json::value::to_raw_value(&value.to_json())
        };
        fields.insert(field.name(), Column::of(deltas, identity, json)?);
    }

    serde_json::to_string(&Batch {
        nodes: deltas.iter().map(|delta| delta.nodes.as_str()).collect(),
        updated_at: Column::of(
            deltas,
            |delta| delta.updated_at,
            |delta| Ok(delta.updated_at),
        )?,
        is_removed: Column::of(
            deltas,
            |delta| delta.info.is_none(),
            |delta| Ok(delta.info.is_none()),
        )?,
        fields,
    })
}

/// Reads what [`encode_batch`] wrote, or the plain list that release 0.1 did.
pub fn decode_batch(text: &str) -> Result<Vec<Delta>, UnreadableBatch> {
    if text.starts_with('[') {
        let deltas: Vec<ListedDelta> = serde_json::from_str(text)?;
        return Ok(deltas.into_iter().map(Delta::from).collect());
    }

    let batch: Batch<'_> = serde_json::from_str(text)?;
    let mut infos = vec![Info::default(); batch.nodes.len()];
    for (name, column) in batch.fields {
        let field = Field::ALL.iter().find(|field| field.name() == name);
        let field = *field.ok_or_else(|| UnreadableBatch::UnknownField(name.into()))?;
        read_column(field, column, &mut infos)?;
    }

    let mut deltas = Vec::with_capacity(infos.len());
    for (row, (nodes, info)) in batch.nodes.into_iter().zip(infos).enumerate() {
        let is_removed = *batch.is_removed.get(row)?;
        deltas.push(Delta {
            nodes: nodes.to_owned(),
            info: (!is_removed).then(|| Arc::new(info)),
            updated_at: *batch.updated_at.get(row)?,
        });
    }
    Ok(deltas)
}

/// Reads each distinct value once, and copies it to the descriptions that have it.
fn read_column(
    field: Field,
    column: Column<Box<RawValue>>,
    infos: &mut [Info],
) -> Result<(), UnreadableBatch> {
    let mut values = vec![Info::default(); column.values.len()];
    for (holder, json) in values.iter_mut().zip(&column.values) {
        holder.value_mut(field).read_json(json.get())?;
    }

    let column = Column {
        values,
        indexes: column.indexes,
    };
    for (row, info) in infos.iter_mut().enumerate() {
        info.copy_field(field, column.get(row)?);
    }
    Ok(())
}

/// A delta as release 0.1 stored it. No field is ever added here.
#[derive(Deserialize)]
struct ListedDelta {
    nodes: String,
    info: Option<ListedInfo>,
    updated_at: UnixSeconds,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct ListedInfo {
    base: Base,
    flags: Flags,
    reason: Option<Text>,
    reason_by: Option<Label>,
    reason_at: Option<UnixSeconds>,
    cpus: Option<u64>,
    cpus_allocated: Option<u64>,
    memory_mb: Option<u64>,
    memory_allocated_mb: Option<u64>,
    disk_mb: Option<u64>,
    /// An agent of 0.1 could report up to 255 bytes here, as a label holds.
    arch: Option<Label>,
    os: Option<Text>,
    features: Words,
    partitions: Words,
    gres: GresList,
    gres_allocated: Option<GresList>,
    source: ListedSource,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum ListedSource {
    #[default]
    Operator,
    Slurm,
    Agent,
    /// An agent reports on the node, and its size comes from those reports.
    Discovered,
}

impl From<ListedDelta> for Delta {
    fn from(delta: ListedDelta) -> Self {
        let info = delta.info.map(|old| Info {
            base: old.base,
            flags: old.flags,
            reason: old.reason,
            reason_by: old.reason_by,
            reason_at: old.reason_at.map(UnixSeconds::timestamp),
            cpus: old.cpus,
            cpus_allocated: old.cpus_allocated,
            memory_mb: old.memory_mb,
            memory_allocated_mb: old.memory_allocated_mb,
            disk_mb: old.disk_mb,
            arch: old.arch,
            os: old.os,
            features: old.features,
            partitions: old.partitions,
            gres: old.gres,
            gres_allocated: old.gres_allocated,
            sized_by_agent: old.source == ListedSource::Discovered,
            owner: match old.source {
                ListedSource::Operator => Owner::Operator,
                ListedSource::Slurm => Owner::Slurm,
                ListedSource::Agent | ListedSource::Discovered => Owner::Agent,
            },
            ..Info::default()
        });
        Self {
            nodes: delta.nodes,
            info: info.map(Arc::new),
            updated_at: delta.updated_at,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_batch_reads_back_and_holds_a_long_list_once() {
        let features = Words::new((0..1000).map(|number| format!("feature{number}"))).unwrap();
        let delta = |number: u64| {
            let info = Info {
                memory_mb: Some(number),
                features: features.clone(),
                gres_allocated: number.is_multiple_of(2).then(GresList::default),
                reason_at: Some(UnixSeconds(0).timestamp()),
                owner: Owner::Slurm,
                ..Info::default()
            };
            let info = (number != 7).then(|| Arc::new(info));
            Delta {
                nodes: format!("n{number}"),
                info,
                updated_at: UnixSeconds(number as i64 / 50),
            }
        };
        let deltas: Vec<_> = (0..100).map(delta).collect();

        let text = encode_batch(&deltas).unwrap();
        assert_eq!(text.matches("feature999").count(), 1);
        assert_eq!(decode_batch(&text).unwrap(), deltas);
    }

    #[test]
    fn a_discovered_node_of_release_0_1_belongs_to_its_agent() {
        let text =
            r#"[{"nodes": "n1", "info": {"cpus": 4, "source": "discovered"}, "updated_at": 9}]"#;
        let expected = Info {
            cpus: Some(4),
            owner: Owner::Agent,
            sized_by_agent: true,
            ..Info::default()
        };
        assert_eq!(
            decode_batch(text).unwrap()[0].info.as_deref(),
            Some(&expected)
        );
    }

    #[test]
    fn a_damaged_batch_is_an_error() {
        let text = r#"{"nodes": ["a", "b"], "updated_at": {"values": [1], "indexes": [0]},
            "is_removed": {"values": [false]}, "fields": {}}"#;
        assert!(matches!(
            decode_batch(text),
            Err(UnreadableBatch::ShortColumn)
        ));
    }
}
