//! A node as a request or an export writes it.

use std::fmt;

use serde::{
    Deserialize, Deserializer,
    de::{self, MapAccess, Visitor},
};

use super::{Edit, Field, FieldError, Gauges};
use crate::hostlist::excerpt;

/// A JSON object, or a row of a table, with any of a node's fields.
#[derive(Debug, Default)]
pub struct NodeDocument {
    pub name: Option<String>,
    pub edit: Edit,
    /// The outer `None` means that the document leaves the gauge out.
    pub load: Option<Option<f64>>,
    pub free_memory_mb: Option<Option<u64>>,
    pub updated_at: Option<String>,
}

impl NodeDocument {
    /// What a document may hold before the stored fields.
    pub const LEADING: [&str; 2] = ["name", "state"];
    /// What it may hold after them. `updated_at` is ignored, so that a node can be written back.
    pub const TRAILING: [&str; 3] = ["load", "free_memory_mb", "updated_at"];

    /// Every member's name, in the order of an export.
    pub fn members() -> impl Iterator<Item = &'static str> + Clone {
        let stored = Field::shown().map(Field::name);
        Self::LEADING
            .into_iter()
            .chain(stored)
            .chain(Self::TRAILING)
    }

    /// The two gauges are set together, if the document has either.
    pub fn into_edit(self) -> Result<(Edit, Option<Gauges>), FieldError> {
        let load = self.load.flatten();
        let free_memory = self.free_memory_mb.flatten();
        let gauges = Gauges::new(load, free_memory);

        let lost_load = load.is_some() && gauges.load.is_none();
        let lost_memory = free_memory.is_some() && gauges.free_memory_mb.is_none();
        if lost_load || lost_memory {
            return Err(FieldError::UnrealGauge);
        }

        let has_gauges = self.load.is_some() || self.free_memory_mb.is_some();
        Ok((self.edit, has_gauges.then_some(gauges)))
    }
}

impl<'de> Deserialize<'de> for NodeDocument {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for NodeDocument {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object with a node's fields")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut object: A) -> Result<Self, A::Error> {
        let mut seen = Vec::new();
        while let Some(key) = object.next_key::<compact_str::CompactString>()? {
            let Some(name) = Self::members().find(|name| *name == key) else {
                let known: Vec<_> = Self::members().collect();
                let message = format!(
                    "unknown field `{}`; the fields are {}",
                    excerpt(&key),
                    known.join(", ")
                );
                return Err(de::Error::custom(message));
            };
            if seen.contains(&name) {
                return Err(de::Error::duplicate_field(name));
            }
            seen.push(name);

            match (name, Field::shown_as(name)) {
                (_, Some(field)) => self.edit.read_member(field, &mut object)?,
                ("name", _) => self.name = object.next_value()?,
                ("state", _) => self.edit.state = object.next_value()?,
                ("load", _) => self.load = Some(object.next_value()?),
                ("free_memory_mb", _) => self.free_memory_mb = Some(object.next_value()?),
                _ => self.updated_at = object.next_value()?,
            }
        }
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(json: &str) -> Result<Edit, String> {
        let document: NodeDocument =
            serde_json::from_str(json).map_err(|error| error.to_string())?;
        Ok(document.into_edit().map_err(|error| error.to_string())?.0)
    }

    #[test]
    fn null_makes_a_field_unknown_and_a_missing_field_is_left_alone() {
        let edit = read(r#"{"cpus": null, "features": null, "disk_mb": 5}"#).unwrap();
        assert_eq!(
            edit,
            Edit {
                cpus: Some(None),
                disk_mb: Some(Some(5)),
                ..Edit::default()
            }
        );
    }

    #[test]
    fn internal_and_repeated_fields_are_refused() {
        assert!(
            read(r#"{"owner": "slurm"}"#)
                .unwrap_err()
                .contains("unknown field `owner`")
        );
        assert!(
            read(r#"{"cpus": 1, "cpus": 2}"#)
                .unwrap_err()
                .contains("duplicate field")
        );
        assert!(read(r#"{"load": -1}"#).unwrap_err().contains("negative"));
    }
}
