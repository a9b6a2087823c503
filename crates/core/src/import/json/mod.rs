//! What the JSON formats share, and wikigate's own export.
//!
//! A document is read in two steps: first the text of each node is found, and then each text is
//! parsed. That gives every node a line number, and holds only one parsed node at a time.

mod complaints;
mod limited;

pub use complaints::Complaints;
pub(super) use limited::{Entries, List};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_path_to_error::{Path, Segment};

use super::{
    Cause, Error, Rows,
    rows::Description,
    text::{LineCounter, offset_in},
};
use crate::{hostlist::excerpt, inventory::NodeDocument};

/// Reads what `wikigate nodes -o json` writes.
pub(super) fn read_export(text: &str, rows: &mut Rows) -> Result<(), Error> {
    let nodes = node_texts(text)?;

    // Every member of an export is a value, so no damaged byte in one is harmless.
    for node in &nodes {
        if let Err(cause) = rows.values.check_encoding(node.get()) {
            let line = LineCounter::new(text, 1).line_at(offset_in(text, node.get()));
            return Err(Error::at(line, cause));
        }
    }

    for_each_object(text, nodes, |line, node| add_node(line, node, rows))
}

fn add_node(line: usize, mut node: NodeDocument, rows: &mut Rows) -> Result<(), Cause> {
    let name = node.name.take().ok_or(Cause::Missing("name"))?;
    let (edit, gauges) = node.into_edit()?;

    rows.add(line, name.parse()?, Description { edit, gauges })
}

/// The items of `{"nodes": [...]}` or of `[...]`.
pub(super) fn node_texts(text: &str) -> Result<Vec<&RawValue>, Error> {
    #[derive(Deserialize)]
    struct Document<'a> {
        #[serde(borrow)]
        nodes: Option<List<'a>>,
        #[serde(default)]
        errors: Complaints,
    }

    if text.trim_start().starts_with('[') {
        return parse(1, text).map(|List(nodes)| nodes);
    }

    let document: Document<'_> = parse(1, text)?;
    document.errors.to_result().map_err(Error::new)?;
    document
        .nodes
        .map(|List(nodes)| nodes)
        .ok_or(Error::new(Cause::Missing("\"nodes\"")))
}

/// Parses and visits each of `objects`, which are parts of `text`, in the order that they have there.
pub(super) fn for_each_object<'a, T: Deserialize<'a>>(
    text: &'a str,
    objects: impl IntoIterator<Item = &'a RawValue>,
    mut visit: impl FnMut(usize, T) -> Result<(), Cause>,
) -> Result<(), Error> {
    let mut lines = LineCounter::new(text, 1);

    for object in objects.into_iter().map(RawValue::get) {
        let line = lines.line_at(offset_in(text, object));
        if !object.starts_with('{') {
            return Err(Error::at(line, Cause::NotAnObject));
        }

        visit(line, parse(line, object)?).map_err(|cause| Error::at(line, cause))?;
    }
    Ok(())
}

/// Parses a text that starts on `first_line` of its file.
pub(super) fn parse<'a, T: Deserialize<'a>>(first_line: usize, text: &'a str) -> Result<T, Error> {
    serde_json::from_str(text).map_err(|error| {
        let message = error.to_string();
        let message = message
            .rsplit_once(" at line ")
            .map_or(&*message, |(start, _)| start);
        let line = first_line + error.line().saturating_sub(1);

        Error::at(
            line,
            Cause::syntax(&format!("{}{message}", failing_path::<T>(text))),
        )
    })
}

/// Tracking the path is slow, so the text is parsed a second time only to explain a failure.
fn failing_path<'a, T: Deserialize<'a>>(text: &'a str) -> String {
    let mut input = serde_json::Deserializer::from_str(text);
    let is_in_value = |path: &Path| !matches!(path.iter().next(), None | Some(Segment::Unknown));

    match serde_path_to_error::deserialize::<_, T>(&mut input) {
        Err(error) if is_in_value(error.path()) => excerpt(&error.path().to_string()) + ": ",
        _ => String::new(),
    }
}
