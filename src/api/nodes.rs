use std::{fmt::Write, str::FromStr};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use utoipa::ToSchema;

use super::timestamp;
use crate::{
    hostlist::excerpt,
    inventory::{self, Base, Delta, Fold, Gres, Info, Invalid, Memo, State, group},
};

/// What nodes in one group have in common. Unknown is null. Only `fields=` leaves a field out.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Description {
    #[schema(required = false)]
    pub state: State,
    #[schema(required = false)]
    pub base_state: Base,
    #[schema(required = false)]
    pub flags: Vec<String>,
    pub reason: Option<String>,
    pub cpus: Option<u64>,
    pub cpus_allocated: Option<u64>,
    pub memory_mb: Option<u64>,
    pub memory_allocated_mb: Option<u64>,
    pub disk_mb: Option<u64>,
    pub arch: Option<String>,
    pub os: Option<String>,
    #[schema(required = false)]
    pub features: Vec<String>,
    #[schema(required = false)]
    pub partitions: Vec<String>,
    #[schema(required = false)]
    pub gres: Vec<Gres>,
    pub gres_allocated: Option<Vec<Gres>>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Node {
    pub name: String,
    #[serde(flatten)]
    pub description: Description,
    pub reason_by: Option<String>,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub reason_at: Option<Timestamp>,
    pub load: Option<f64>,
    pub free_memory_mb: Option<u32>,
    #[schema(value_type = String, format = DateTime, required = false)]
    pub updated_at: Timestamp,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct NodeList {
    pub revision: i64,
    /// How many match, before paging.
    pub total: usize,
    pub nodes: Vec<Node>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Group {
    #[schema(example = "tux[001-004]")]
    pub nodes: String,
    pub count: usize,
    #[serde(flatten)]
    pub description: Description,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct GroupList {
    pub revision: i64,
    /// How many groups there are, before paging.
    pub total: usize,
    pub groups: Vec<Group>,
}

/// The data of a `change` event.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Event {
    pub revision: i64,
    /// Nodes that were added or changed, as they are now.
    pub groups: Vec<Group>,
    /// A hostlist.
    pub removed: Option<String>,
}

impl Event {
    pub fn new(revision: i64, deltas: &[Delta]) -> Self {
        let group = |delta: &Delta| {
            let description = Description::from(&**delta.info.as_ref()?);
            Some(Group { nodes: delta.nodes.clone(), count: delta.count(), description })
        };
        let removed = deltas.iter().find(|delta| delta.info.is_none()).map(|delta| delta.nodes.clone());
        Self { revision, groups: deltas.iter().filter_map(group).collect(), removed }
    }
}

impl From<&Info> for Description {
    fn from(info: &Info) -> Self {
        Self {
            state: info.state(),
            base_state: info.base,
            flags: info.flags.clone(),
            reason: info.reason.clone(),
            cpus: info.cpus,
            cpus_allocated: info.cpus_allocated,
            memory_mb: info.memory_mb,
            memory_allocated_mb: info.memory_allocated_mb,
            disk_mb: info.disk_mb,
            arch: info.arch.clone(),
            os: info.os.clone(),
            features: info.features.clone(),
            partitions: info.partitions.clone(),
            gres: info.gres.clone(),
            gres_allocated: info.gres_allocated.clone(),
        }
    }
}

impl Description {
    pub(super) fn members(info: &Info) -> Map<String, Value> {
        match serde_json::to_value(Self::from(info)) {
            Ok(Value::Object(members)) => members,
            _ => Map::new(),
        }
    }
}

/// The fields that `fields=` asks for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct FieldSet(u32);

impl FieldSet {
    pub const ALL: Self = Self(u32::MAX);
    /// A node's fields. Groups have the first 16, with `nodes` and `count` for `name`.
    pub const NAMES: [&str; 21] = [
        "name",
        "state",
        "base_state",
        "flags",
        "reason",
        "cpus",
        "cpus_allocated",
        "memory_mb",
        "memory_allocated_mb",
        "disk_mb",
        "arch",
        "os",
        "features",
        "partitions",
        "gres",
        "gres_allocated",
        "reason_by",
        "reason_at",
        "load",
        "free_memory_mb",
        "updated_at",
    ];

    fn has(self, name: &str) -> bool {
        Self::NAMES.iter().position(|known| *known == name).is_none_or(|bit| self.0 & 1 << bit != 0)
    }

    /// A field that groups do not have.
    pub fn only_of_nodes(self) -> Option<&'static str> {
        Self::NAMES[16..].iter().copied().find(|name| self != Self::ALL && self.has(name))
    }

    /// The members of a description, each after a comma.
    fn describe(self, info: &Info) -> String {
        let object = match self {
            Self::ALL => serde_json::to_string(&Description::from(info)).unwrap_or_default(),
            _ => {
                Value::from_iter(Description::members(info).into_iter().filter(|(name, _)| self.has(name))).to_string()
            }
        };
        let members = object.get(1..object.len().saturating_sub(1)).unwrap_or_default();
        if members.is_empty() { String::new() } else { format!(",{members}") }
    }
}

impl FromStr for FieldSet {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let mut wanted = text.split(',').map(str::trim).filter(|name| !matches!(*name, "nodes" | "count"));
        wanted.try_fold(Self(0), |set, name| match Self::NAMES.iter().position(|known| *known == name) {
            Some(bit) => Ok(Self(set.0 | 1 << bit)),
            None => {
                Err(Invalid(format!("{:?} is not a field; the fields are {}", excerpt(name), Self::NAMES.join(", "))))
            }
        })
    }
}

/// Each node as a [`Node`], after a comma. What nodes share is serialised once.
pub fn nodes_json<'a>(nodes: impl Iterator<Item = &'a inventory::Node>, fields: FieldSet) -> String {
    let [load, free, updated] = ["load", "free_memory_mb", "updated_at"].map(|name| fields.has(name));
    let (mut out, mut shared, mut time) = (String::new(), Memo::default(), (i64::MIN, String::new()));
    for node in nodes {
        let shared: &str = shared.get(&node.info, |info| {
            let mut text = fields.describe(info);
            let at = info.reason_at.map(|at| timestamp(at).to_string());
            for (name, value) in [("reason_by", info.reason_by.clone()), ("reason_at", at)] {
                if fields.has(name) {
                    let _ = write!(text, ",\"{name}\":{}", Value::from(value));
                }
            }
            text
        });
        out.extend([",{\"name\":\"", &node.name, "\"", shared]);
        if load {
            let _ = write!(out, ",\"load\":{}", Value::from(node.gauges.load.map(|load| f64::from(load) / 100.0)));
        }
        if free {
            let _ = write!(out, ",\"free_memory_mb\":{}", Value::from(node.gauges.free_memory_mb));
        }
        if updated {
            if time.0 != node.updated_at {
                time = (node.updated_at, format!(",\"updated_at\":\"{}\"", timestamp(node.updated_at)));
            }
            out.push_str(&time.1);
        }
        out.push('}');
    }
    out
}

/// A [`GroupList`]. Nodes fold when the fields that are asked for are equal.
pub fn groups_json<'a>(
    revision: i64,
    nodes: impl Iterator<Item = &'a inventory::Node>,
    fields: FieldSet,
    (offset, limit): (usize, usize),
) -> String {
    let groups = group(nodes, Fold::Global, usize::MAX, |info| Some(fields.describe(info)), |_| None);
    let mut out = format!("{{\"revision\":{revision},\"total\":{},\"groups\":[", groups.len());
    for (index, group) in groups.iter().skip(offset).take(limit).enumerate() {
        let comma = if index == 0 { "" } else { "," };
        let _ = write!(out, "{comma}{{\"nodes\":\"{}\",\"count\":{}{}}}", group.nodes, group.count, group.text);
    }
    out + "]}\n"
}
