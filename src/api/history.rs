use std::{collections::BTreeMap, sync::Arc};

use foldhash::HashMap;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use super::Description;
use crate::{
    hostlist::Folder,
    inventory::{Info, Step},
};

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct History {
    /// Newest first.
    pub entries: Vec<Entry>,
    /// The `before` that gives the next page, if there may be one.
    pub next: Option<i64>,
}

/// Something that somebody did. Its JSON form is a store format.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
pub struct Entry {
    pub id: i64,
    #[schema(value_type = String, format = DateTime)]
    pub at: Timestamp,
    /// A token's name, `(startup)`, `(slurm)`, `(agents)`, or a scheduler as `AUTH@address`.
    pub actor: String,
    pub action: String,
    /// Why, or with what.
    pub reason: Option<String>,
    /// The revision that it made, if it changed the inventory.
    pub revision: Option<i64>,
    pub job: Option<String>,
    /// Why it failed, if it did.
    pub error: Option<String>,
    /// The hostlist of the nodes concerned.
    pub nodes: Option<String>,
    pub changes: Vec<Change>,
}

/// Nodes that changed in the same way.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Change {
    pub nodes: String,
    pub count: usize,
    pub kind: ChangeKind,
    pub fields: BTreeMap<String, FieldChange>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum ChangeKind {
    Added,
    Changed,
    Removed,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
pub struct FieldChange {
    #[schema(value_type = Value)]
    pub from: Value,
    #[schema(value_type = Value)]
    pub to: Value,
}

type Difference = (ChangeKind, BTreeMap<String, FieldChange>);

/// Folds steps by how they change a node, for those that `matters` admits.
pub fn changes<'a>(steps: impl Iterator<Item = &'a Step>, matters: impl Fn(&Step) -> bool) -> Vec<Change> {
    let mut by_address = HashMap::default();
    let mut by_difference: HashMap<Difference, usize> = HashMap::default();
    let mut folders: Vec<Folder> = Vec::new();
    for step in steps {
        let addresses = [&step.before, &step.after].map(|info| info.as_ref().map(Arc::as_ptr));
        let place = by_address.entry(addresses).or_insert_with(|| {
            let difference = matters(step).then(|| difference(step)).filter(|(_, fields)| !fields.is_empty())?;
            let next = by_difference.len();
            Some(*by_difference.entry(difference).or_insert(next))
        });
        if let Some(place) = *place {
            folders.resize_with(folders.len().max(place + 1), Folder::default);
            folders[place].push(&step.name);
        }
    }
    let mut differences: Vec<_> = by_difference.into_iter().collect();
    differences.sort_by_key(|(_, place)| *place);
    let change = |(((kind, fields), _), names): (_, Folder)| Change {
        count: names.count(),
        nodes: names.finish(),
        kind,
        fields,
    };
    differences.into_iter().zip(folders).map(change).collect()
}

fn difference(step: &Step) -> Difference {
    let members = |info: &Option<Arc<Info>>| info.as_deref().map(Description::members).unwrap_or_default();
    let (before, after) = (members(&step.before), members(&step.after));
    let is_empty = |value: &Value| value.is_null() || value.as_array().is_some_and(Vec::is_empty);
    let mut fields = BTreeMap::new();
    for name in if after.is_empty() { before.keys() } else { after.keys() } {
        let [from, to] = [&before, &after].map(|members| members.get(name).cloned().unwrap_or_default());
        if from != to && !(is_empty(&from) && is_empty(&to)) {
            fields.insert(name.clone(), FieldChange { from, to });
        }
    }
    let kind = match (&step.before, &step.after) {
        (None, _) => ChangeKind::Added,
        (_, None) => ChangeKind::Removed,
        _ => ChangeKind::Changed,
    };
    (kind, fields)
}
