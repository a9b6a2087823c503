//! Collections of nodes that are refused as soon as they pass the limit, before they take memory.

use std::{borrow::Cow, fmt};

use serde::{
    Deserialize, Deserializer,
    de::{self, MapAccess, SeqAccess, Visitor},
};
use serde_json::value::RawValue;

use crate::hostlist::{self, MAX_NODES};

/// The text of each item of a list.
#[derive(Default)]
pub(in crate::import) struct List<'a>(pub Vec<&'a RawValue>);

/// The name and the text of each member of an object.
#[derive(Default)]
pub(in crate::import) struct Entries<'a>(pub Vec<(Cow<'a, str>, &'a RawValue)>);

impl<'de: 'a, 'a> Deserialize<'de> for List<'a> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_seq(Self::default())
    }
}

impl<'de: 'a, 'a> Visitor<'de> for List<'a> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list of nodes")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while let Some(item) = items.next_element()? {
            push_limited(&mut self.0, item)?;
        }
        Ok(self)
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Entries<'a> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_map(Self::default())
    }
}

impl<'de: 'a, 'a> Visitor<'de> for Entries<'a> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object with a member for each node")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut members: A) -> Result<Self, A::Error> {
        while let Some(member) = members.next_entry()? {
            push_limited(&mut self.0, member)?;
        }
        Ok(self)
    }
}

fn push_limited<T, E: de::Error>(nodes: &mut Vec<T>, node: T) -> Result<(), E> {
    if nodes.len() == MAX_NODES {
        return Err(E::custom(hostlist::Error::TooMany));
    }

    nodes.push(node);
    Ok(())
}
