//! OpenPBS's `pbsnodes -a -F json`, with or without `-v`.

use std::fmt;

use serde::{
    Deserialize, Deserializer,
    de::{self, Visitor},
};

use super::openpbs::{Hosts, Vnode};
use crate::import::{
    Error, Rows,
    json::{self, Entries},
};

#[derive(Deserialize)]
struct Document<'a> {
    #[serde(borrow, default)]
    nodes: Entries<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Node {
    state: Scalar,
    comment: Scalar,
    queue: Scalar,
    resources_available: Resources,
    resources_assigned: Resources,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Resources {
    host: Scalar,
    arch: Scalar,
    ncpus: Scalar,
    mem: Scalar,
    ngpus: Scalar,
}

pub(in crate::import) fn read_json(text: &str, rows: &mut Rows) -> Result<(), Error> {
    let document: Document<'_> = json::parse(1, text)?;
    let (names, objects): (Vec<_>, Vec<_>) = document.nodes.0.into_iter().unzip();
    let mut names = names.iter();

    let mut hosts = Hosts::default();
    json::for_each_object(text, objects, |line, node: Node| {
        let mut vnode = Vnode::named(names.next().map_or("", |name| name));
        let available = &node.resources_available;
        let assigned = &node.resources_assigned;

        for (key, Scalar(value)) in [
            ("state", &node.state),
            ("comment", &node.comment),
            ("queue", &node.queue),
            ("resources_available.host", &available.host),
            ("resources_available.arch", &available.arch),
            ("resources_available.ncpus", &available.ncpus),
            ("resources_available.mem", &available.mem),
            ("resources_available.ngpus", &available.ngpus),
            ("resources_assigned.ncpus", &assigned.ncpus),
            ("resources_assigned.mem", &assigned.mem),
            ("resources_assigned.ngpus", &assigned.ngpus),
        ] {
            vnode.set(key, value);
        }
        hosts.add(line, &vnode, &mut rows.values)
    })?;

    hosts.finish(rows)
}

/// A value's text. pbsnodes writes any text that looks like a number as one, even a comment.
#[derive(Default)]
struct Scalar(String);

impl<'de> Deserialize<'de> for Scalar {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(Self::default())
    }
}

impl Visitor<'_> for Scalar {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string or a number")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Self, E> {
        Ok(Self(text.trim().to_owned()))
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<Self, E> {
        Ok(Self(number.to_string()))
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<Self, E> {
        Ok(Self(number.to_string()))
    }
}
