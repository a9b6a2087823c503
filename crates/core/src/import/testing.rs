//! What the readers' tests share.

use jiff::tz::TimeZone;
use serde_json::{Map, Value, json};

use super::{Import, read};
use crate::{
    hostlist::Hostlist,
    inventory::{Field, Info},
};

#[track_caller]
pub(super) fn import(file: impl AsRef<[u8]>) -> Import {
    read(file.as_ref(), None, &TimeZone::UTC).unwrap()
}

/// Checks that the file gives just the nodes in the keys of `expected`, which are hostlists, and
/// that they have the fields given there. Resources are written as in a table.
#[track_caller]
pub(super) fn assert_nodes(file: impl AsRef<[u8]>, expected: Value) {
    assert_import(&import(file), expected);
}

#[track_caller]
pub(super) fn assert_import(import: &Import, expected: Value) {
    let mut nodes = nodes(import);

    for (names, fields) in expected.as_object().unwrap() {
        for name in names.parse::<Hostlist>().unwrap().names() {
            let node = nodes
                .remove(&*name)
                .unwrap_or_else(|| panic!("{name} is missing"));
            for (field, value) in fields.as_object().unwrap() {
                assert_eq!(node.get(field), Some(value), "{field} of {name}");
            }
        }
    }
    assert!(
        nodes.is_empty(),
        "there are also {:?}",
        nodes.keys().collect::<Vec<_>>()
    );
}

#[track_caller]
pub(super) fn assert_refused(file: impl AsRef<[u8]>, cause: &str) {
    let message = read(file.as_ref(), None, &TimeZone::UTC)
        .unwrap_err()
        .to_string();
    assert!(message.contains(cause), "{message:?} lacks {cause:?}");
}

/// The nodes that the import would create, by name.
pub(super) fn nodes(import: &Import) -> Map<String, Value> {
    let mut nodes = Map::new();
    for row in &import.rows {
        let mut info = Info::default();
        import.edits[row.edit as usize].apply(&mut info);
        let gauges = row.gauges.unwrap_or_default();

        let mut node = json!({
            "state": info.state(),
            "load": gauges.load.map(|load| f64::from(load) / 100.0),
            "free_memory_mb": gauges.free_memory_mb,
        });
        for &field in Field::ALL {
            node[field.name()] = match field {
                Field::Gres | Field::GresAllocated => info.value(field).cell().into(),
                _ => info.value(field).to_json(),
            };
        }
        nodes.insert(row.name.to_string(), node);
    }
    nodes
}
