//! The text in the `entry` column. This is a store format.
//!
//! An entry with one change or none is the JSON object that the API returns. A larger one is the
//! array `[entry, fields, changes]`: each distinct change of a field is written once in `fields`,
//! and `changes` refers to those by position.

use std::{borrow::Cow, sync::Arc};

use foldhash::HashMap;
use serde::{
    Deserialize,
    de::{Error as _, IgnoredAny},
};
use serde_json::{Error, Value};

use wikigate_core::inventory::{Change, ChangeKind, FieldChange};

use crate::api::Entry;

/// The nodes, their count, the kind of change, and positions in the list of fields.
type PackedChange<'a> = (Cow<'a, str>, usize, ChangeKind, Vec<usize>);

pub(super) fn encode(mut entry: Entry) -> Result<String, Error> {
    if entry.changes.len() <= 1 {
        return serde_json::to_string(&entry);
    }

    let changes = std::mem::take(&mut entry.changes);
    let mut dictionary = Dictionary::default();
    let mut packed: Vec<PackedChange<'_>> = Vec::with_capacity(changes.len());
    for change in &changes {
        let fields = change.fields.iter();
        let positions = fields.map(|(name, field)| dictionary.position(name, field));
        packed.push((
            Cow::from(&change.nodes),
            change.count,
            change.kind,
            positions.collect(),
        ));
    }

    serde_json::to_string(&(entry, dictionary.fields, packed))
}

#[derive(Default)]
struct Dictionary<'a> {
    /// Each field's name, old value and new value.
    fields: Vec<(&'a str, &'a Value, &'a Value)>,
    by_value: HashMap<(&'a str, &'a FieldChange), usize>,
    /// Most equal values are shared already, and an address is quicker to hash than a long list.
    by_address: HashMap<(&'a str, *const FieldChange), usize>,
}

impl<'a> Dictionary<'a> {
    fn position(&mut self, name: &'a str, field: &'a FieldChange) -> usize {
        let at_address = self.by_address.entry((name, std::ptr::from_ref(field)));
        *at_address.or_insert_with(|| {
            *self.by_value.entry((name, field)).or_insert_with(|| {
                self.fields.push((name, &field.from, &field.to));
                self.fields.len() - 1
            })
        })
    }
}

/// The entry, with only those changes whose hostlist `is_wanted` admits.
pub(super) fn decode(text: &str, is_wanted: impl Fn(&str) -> bool) -> Result<Entry, Error> {
    if !is_packed(text) {
        let mut entry: Entry = serde_json::from_str(text)?;
        entry.changes.retain(|change| is_wanted(&change.nodes));
        return Ok(entry);
    }

    type Packed<'a> = (Entry, Vec<(String, Value, Value)>, Vec<PackedChange<'a>>);
    let (mut entry, fields, changes): Packed<'_> = serde_json::from_str(text)?;
    let fields: Vec<_> = fields
        .into_iter()
        .map(|(name, from, to)| (Cow::from(name), Arc::new(FieldChange { from, to })))
        .collect();

    for (nodes, count, kind, positions) in changes {
        if !is_wanted(&nodes) {
            continue;
        }

        let own_fields = positions
            .iter()
            .map(|position| fields.get(*position).cloned());
        let own_fields: Option<_> = own_fields.collect();
        entry.changes.push(Change {
            nodes: nodes.into_owned(),
            count,
            kind,
            fields: own_fields.ok_or_else(|| Error::custom("a change refers to no field"))?,
        });
    }
    Ok(entry)
}

/// The hostlist of the nodes that an entry concerns, without the cost of reading its changes.
pub(super) fn nodes(text: &str) -> Result<Option<String>, Error> {
    #[derive(Deserialize)]
    struct OnlyNodes {
        nodes: Option<String>,
    }

    let entry = if is_packed(text) {
        serde_json::from_str::<(OnlyNodes, IgnoredAny, IgnoredAny)>(text)?.0
    } else {
        serde_json::from_str::<OnlyNodes>(text)?
    };
    Ok(entry.nodes)
}

fn is_packed(text: &str) -> bool {
    text.starts_with('[')
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Each node has its own memory, and an equal copy of a thousand features.
    fn import_of(count: usize) -> Entry {
        let features: Vec<_> = (0..1000).map(|number| format!("feature{number}")).collect();
        let change = |number: usize| {
            json!({"nodes": format!("n{number}"), "count": 1, "kind": "added", "fields": {
                "features": {"from": null, "to": features},
                "memory_mb": {"from": null, "to": 1000 + number},
            }})
        };

        let changes = (1..=count).map(change).collect();
        Entry {
            nodes: Some(format!("n[1-{count}]")),
            changes: serde_json::from_value(changes).unwrap(),
            ..Entry::default()
        }
    }

    #[test]
    fn an_entry_reads_back_as_it_was_written() {
        for entry in [import_of(0), import_of(1), import_of(5)] {
            let text = encode(entry.clone()).unwrap();
            assert_eq!(json!(decode(&text, |_| true).unwrap()), json!(entry));
            assert_eq!(nodes(&text).unwrap(), entry.nodes);
        }
    }

    #[test]
    fn equal_values_are_stored_once() {
        let text = encode(import_of(50)).unwrap();
        assert_eq!(text.matches("feature999").count(), 1);
    }

    #[test]
    fn only_the_wanted_changes_are_read() {
        let text = encode(import_of(5)).unwrap();
        let entry = decode(&text, |nodes| nodes == "n4").unwrap();
        assert_eq!(json!(entry.changes), json!(import_of(5).changes[3..4]));
    }

    #[test]
    fn a_position_past_the_fields_is_an_error() {
        let text = encode(import_of(2)).unwrap().replace("[0,2]", "[0,9]");
        assert!(decode(&text, |_| true).is_err());
    }
}
