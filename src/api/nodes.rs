//! Nodes as JSON. The members follow core's table of fields; `schemas` describes them.

use std::{io::Write, str::FromStr};

use wikigate_core::{
    hostlist::excerpt,
    inventory::{Delta, Field, Info, Json, Memo, Node, NodeDocument, Role},
    time::UnixSeconds,
};

/// No group with all its members is shorter.
const MIN_GROUP_BYTES: usize = 250;

#[derive(Debug, thiserror::Error)]
#[error("{:?} is not a field; the fields are {}", .0, NodeDocument::members().collect::<Vec<_>>().join(", "))]
pub struct UnknownField(String);

/// The members that `fields=` asks for, a bit for each of a node's.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct FieldSet(u64);

impl FieldSet {
    pub const ALL: Self = Self(u64::MAX);

    fn has(self, name: &str) -> bool {
        self == Self::ALL || Self::bit(name).is_some_and(|bit| self.0 & bit != 0)
    }

    fn bit(name: &str) -> Option<u64> {
        NodeDocument::members()
            .position(|known| known == name)
            .map(|index| 1 << index)
    }

    /// A member that was asked for by name, and that groups do not have.
    pub fn only_of_nodes(self) -> Option<&'static str> {
        let mut names = NodeDocument::TRAILING.into_iter();
        names.find(|name| self != Self::ALL && self.has(name))
    }
}

impl FromStr for FieldSet {
    type Err = UnknownField;

    fn from_str(text: &str) -> Result<Self, UnknownField> {
        let mut bits = 0;
        for name in text.split(',').map(str::trim) {
            // A group always has these two, as a node always has its name.
            if !matches!(name, "nodes" | "count") {
                bits |= Self::bit(name).ok_or_else(|| UnknownField(excerpt(name)))?;
            }
        }
        Ok(Self(bits))
    }
}

/// Writes the members that come from a node's description.
#[derive(Debug, Clone)]
pub struct Describer {
    has_state: bool,
    fields: Vec<Field>,
}

impl Describer {
    pub fn for_nodes(wanted: FieldSet) -> Self {
        Self {
            has_state: wanted.has("state"),
            fields: Field::shown()
                .filter(|field| wanted.has(field.name()))
                .collect(),
        }
    }

    /// A reason's author and time would split groups, so they are written only if asked for by name.
    pub fn for_groups(wanted: FieldSet) -> Self {
        let mut describer = Self::for_nodes(wanted);
        if wanted == FieldSet::ALL {
            describer.fields.retain(|field| field.role() != Role::Stamp);
        }
        describer
    }

    /// Each member comes after a comma.
    pub fn write(&self, info: &Info, out: &mut Vec<u8>) {
        if self.has_state {
            write_member("state", &info.state(), out);
        }
        for &field in &self.fields {
            write_member(field.name(), info.value(field), out);
        }
    }
}

fn write_member(name: &str, value: &(impl Json + ?Sized), out: &mut Vec<u8>) {
    out.extend_from_slice(b",\"");
    out.extend_from_slice(name.as_bytes());
    out.extend_from_slice(b"\":");
    value.write_json(out);
}

/// Each node as an object, after a comma. What nodes share is serialised once.
pub fn nodes_json<'a>(nodes: impl Iterator<Item = &'a Node>, fields: FieldSet) -> Vec<u8> {
    let describer = Describer::for_nodes(fields);
    let [has_load, has_free_memory, has_time] = NodeDocument::TRAILING.map(|name| fields.has(name));

    let mut out = Vec::new();
    let mut described = Memo::default();
    let mut last_time = (UnixSeconds(i64::MIN), Vec::new());
    for node in nodes {
        // No name holds a character that JSON must escape.
        out.extend_from_slice(b",{\"name\":\"");
        out.extend_from_slice(node.name.as_bytes());
        out.push(b'"');

        match described.get(&node.info, |_| None) {
            Some(earlier) => out.extend_from_within(std::ops::Range::clone(earlier)),
            first => {
                let start = out.len();
                describer.write(&node.info, &mut out);
                *first = Some(start..out.len());
            }
        }

        if has_load {
            write_member(
                "load",
                &node.gauges.load.map(|load| f64::from(load) / 100.0),
                &mut out,
            );
        }
        if has_free_memory {
            write_member("free_memory_mb", &node.gauges.free_memory_mb, &mut out);
        }
        if has_time {
            if last_time.0 != node.updated_at {
                last_time = (node.updated_at, Vec::new());
                write_member("updated_at", &node.updated_at.timestamp(), &mut last_time.1);
            }
            out.extend_from_slice(&last_time.1);
        }
        out.push(b'}');
    }
    out
}

/// The data of a `change` event, or `None` if it would be longer than `limit`.
pub fn event_json(revision: i64, deltas: &[Delta], limit: usize) -> Option<Vec<u8>> {
    if deltas.len() > limit / MIN_GROUP_BYTES {
        return None;
    }

    let describer = Describer::for_groups(FieldSet::ALL);
    let mut out = format!("{{\"revision\":{revision},\"groups\":[").into_bytes();
    let mut separator = "";
    for delta in deltas {
        let Some(info) = &delta.info else { continue };
        write!(
            out,
            "{separator}{{\"nodes\":\"{}\",\"count\":{}",
            delta.nodes,
            delta.count()
        )
        .ok()?;
        describer.write(info, &mut out);
        out.push(b'}');
        separator = ",";

        if out.len() > limit {
            return None;
        }
    }
    out.push(b']');

    let removed = deltas.iter().find(|delta| delta.info.is_none());
    write_member(
        "removed",
        &removed.map(|delta| delta.nodes.clone()),
        &mut out,
    );
    out.push(b'}');
    Some(out)
}
