//! The outer shape that Slurm's node JSON and wikigate's own share, and wikigate's nodes.

use std::{fmt, marker::PhantomData};

use serde::{
    Deserialize, Deserializer,
    de::{self, SeqAccess, Visitor},
};
use serde_json::value::RawValue;

use super::{Error, LineCounter, Rows, slurm_json::Complaints};
use crate::{
    hostlist::{self, MAX_NODES},
    inventory::NodeDocument,
};

#[derive(Deserialize)]
#[serde(bound = "T: Deserialize<'de>, C: Default + Extend<T>")]
struct Document<T, C> {
    nodes: Nodes<T, C>,
    #[serde(default)]
    errors: Complaints,
}

/// Each node goes into the collection as it is read.
struct Nodes<T, C>(C, PhantomData<T>);

impl<'de, T: Deserialize<'de>, C: Default + Extend<T>> Deserialize<'de> for Nodes<T, C> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_seq(Self(C::default(), PhantomData))
    }
}

impl<'de, T: Deserialize<'de>, C: Extend<T>> Visitor<'de> for Nodes<T, C> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list of nodes")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        for _ in 0..=MAX_NODES {
            match items.next_element()? {
                Some(node) => self.0.extend([node]),
                None => return Ok(self),
            }
        }
        Err(de::Error::custom(hostlist::Error::TooMany))
    }
}

/// The nodes in `{"nodes": [...]}` or `[...]`.
pub(super) fn collect<'a, T: Deserialize<'a>, C: Default + Extend<T>>(
    text: &'a str,
) -> Result<C, Error> {
    let document = match text.trim_start().starts_with('[') {
        true => serde_json::from_str(text).map(|nodes| Document {
            nodes,
            errors: Complaints::default(),
        }),
        false => serde_json::from_str::<Document<T, C>>(text),
    };
    let document = document.map_err(|error| located(1, "", &error))?;
    document.errors.check().map_err(Error::new)?;
    Ok(document.nodes.0)
}

/// Visits the text of each node, with its line.
pub(super) fn for_each_node(
    text: &str,
    mut visit: impl FnMut(usize, &str) -> Result<(), Error>,
) -> Result<(), Error> {
    let mut lines = LineCounter::new(text);
    let mut nodes = collect::<&RawValue, Vec<&RawValue>>(text)?
        .into_iter()
        .map(RawValue::get);
    nodes.try_for_each(|node| visit(lines.at(node.as_ptr().addr() - text.as_ptr().addr()), node))
}

/// Reads one node, whose text starts on `line`.
pub(super) fn parse<'a, T: Deserialize<'a>>(line: usize, text: &'a str) -> Result<T, Error> {
    if !text.starts_with('{') {
        return Err(Error::at(line, "a node must be a JSON object"));
    }
    serde_json::from_str(text).map_err(|error| {
        // Tracking the path is slow, so it is done only to explain a failure.
        let again =
            serde_path_to_error::deserialize::<_, T>(&mut serde_json::Deserializer::from_str(text));
        let path = again
            .err()
            .map(|error| format!("{}: ", error.path()))
            .filter(|path| path != ".: ");
        located(line, &path.unwrap_or_default(), &error)
    })
}

fn located(first_line: usize, path: &str, error: &serde_json::Error) -> Error {
    let text = error.to_string();
    let message: String = text
        .rsplit_once(" at line ")
        .map_or(&*text, |(message, _)| message)
        .chars()
        .take(500)
        .collect();
    Error::at(
        first_line + error.line().saturating_sub(1),
        format!("{}{message}", hostlist::excerpt(path)),
    )
}

pub(super) fn read_node(line: usize, text: &str, rows: &mut Rows) -> Result<(), Error> {
    let mut fields: NodeDocument = parse(line, text)?;
    let name = fields
        .name
        .take()
        .ok_or_else(|| Error::at(line, "the node has no name"))?;
    rows.add(line, &name, fields.into_edit().map_err(Into::into))
}
