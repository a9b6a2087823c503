//! Writes nodes as the CSV that an import reads back.

use std::ops::Range;

use super::cell::spreadsheet_cell;
use crate::{
    inventory::{Field, Info, Memo, Node, NodeDocument},
    time::UnixSeconds,
};

pub fn csv_header() -> String {
    let names: Vec<_> = NodeDocument::members().collect();
    names.join(",") + "\n"
}

/// A row for each node. What nodes share is written once, and then copied.
pub fn csv_rows<'a>(nodes: impl Iterator<Item = &'a Node>) -> String {
    let mut out = String::new();
    let mut described: Memo<'_, Option<Range<usize>>> = Memo::default();
    let mut last_time = (UnixSeconds(i64::MIN), String::new());

    for node in nodes {
        push_cell(&mut out, &node.name);

        match described.get(&node.info, |_| None) {
            Some(earlier) => out.extend_from_within(earlier.clone()),
            first => {
                let start = out.len();
                push_description(&mut out, &node.info);
                *first = Some(start..out.len());
            }
        }

        if last_time.0 != node.updated_at {
            last_time = (node.updated_at, node.updated_at.timestamp().to_string());
        }

        let load = node.gauges.load.map(|load| f64::from(load) / 100.0);
        let load = load.map(|load| load.to_string());
        let free_memory = node.gauges.free_memory_mb.map(|free| free.to_string());
        for cell in [load.as_deref(), free_memory.as_deref(), Some(&last_time.1)] {
            out.extend([",", cell.unwrap_or_default()]);
        }
        out.push('\n');
    }
    out
}

fn push_description(out: &mut String, info: &Info) {
    let fields = Field::shown().map(|field| info.value(field).cell());
    for cell in [info.state().to_string()].into_iter().chain(fields) {
        out.push(',');
        push_cell(out, &cell);
    }
}

/// A quoted cell can hold a line break or a tab. CSV has no safe way to write other control characters.
fn push_cell(out: &mut String, text: &str) {
    let is_plain = |byte: u8| byte.is_ascii_graphic() && !matches!(byte, b',' | b'"');
    if text.bytes().all(is_plain) {
        return out.push_str(&spreadsheet_cell(text));
    }

    let is_unsafe = |character: char| character.is_control() && !matches!(character, '\n' | '\t');
    let text = text.replace(is_unsafe, " ");
    let text = spreadsheet_cell(&text);

    if text.contains([',', '"', '\n']) {
        out.extend(["\"", &text.replace('"', "\"\""), "\""]);
    } else {
        out.push_str(&text);
    }
}
