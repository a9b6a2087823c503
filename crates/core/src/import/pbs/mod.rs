//! Torque's and OpenPBS's `pbsnodes`, and Torque's nodes file.

mod json;
mod nodes_file;
mod openpbs;
mod state;
#[cfg(test)]
mod tests;
mod torque;

pub(super) use json::read_json;
pub(super) use nodes_file::read_nodes_file;
use openpbs::{Hosts, Vnode};

use super::{
    Cause, Error, Rows,
    prompt::is_prompt,
    text::{LineCounter, filled_lines},
};
use crate::inventory::{Gres, GresList};

/// `pbsnodes -a`: each node's name, and then a `key = value` line for each of its attributes.
pub(super) fn read_text(text: &str, rows: &mut Rows) -> Result<(), Error> {
    let mut hosts = Hosts::default();
    let mut lines = filled_lines(text).peekable();

    while let Some((number, name)) = lines.next() {
        if is_prompt(name) {
            continue;
        }

        // Which program wrote the record shows only in its keys, so both kinds are filled in.
        let mut torque = torque::Node::named(name.trim());
        let mut vnode = Vnode::named(name.trim());
        while let Some((key, value)) = lines.peek().and_then(|(_, line)| line.split_once(" =")) {
            torque.set(key.trim(), value.trim());
            vnode.set(key.trim(), value.trim());
            lines.next();
        }

        let added = if vnode.is_openpbs && !torque.has_np() {
            hosts.add(number, &vnode, &mut rows.values)
        } else {
            torque.add_to(number, rows)
        };
        added.map_err(|cause| Error::at(number, cause))?;
    }

    hosts.finish(rows)
}

/// Torque's `pbsnodes -x`. It escapes `<` in text, so each tag that is found here is a real one.
pub(super) fn read_xml(text: &str, rows: &mut Rows) -> Result<(), Error> {
    let mut lines = LineCounter::new(text, 1);
    let mut rest = text;

    while let Some(start) = rest.find("<Node>") {
        let line = lines.line_at(text.len() - rest.len() + start);
        let fail = |cause| Error::at(line, cause);

        let length = rest[start..]
            .find("</Node>")
            .ok_or(fail(Cause::OpenElement("Node")))?;
        let (element, after) = rest[start..].split_at(length + "</Node>".len());
        rest = after;

        let node: torque::Node<'_> = quick_xml::de::from_str(element)
            .map_err(|error| fail(Cause::syntax(&error.to_string())))?;
        node.add_to(line, rows).map_err(fail)?;
    }

    if !rest.contains("</Data>") {
        return Err(Error::new(Cause::OpenElement("Data")));
    }
    Ok(())
}

/// A size such as `8388608kb`, in bytes. Its units are powers of 1,024, of bytes or of words.
fn size_in_bytes(text: &str) -> Option<u64> {
    const WORD_BYTES: u64 = 8;

    match text.strip_suffix(['w', 'W']) {
        Some(words) => Gres::count(words)?.checked_mul(WORD_BYTES),
        None => Gres::count(text.strip_suffix(['b', 'B']).unwrap_or(text)),
    }
}

/// PBS counts accelerators without a type.
fn accelerators<const N: usize>(counts: [(&str, u64); N]) -> Result<GresList, Cause> {
    let present = counts.into_iter().filter(|(_, count)| *count > 0);
    let list = present.map(|(name, count)| Gres {
        name: name.into(),
        kind: None,
        count,
    });

    Ok(GresList::new(list)?)
}
