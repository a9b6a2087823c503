//! Values that read alike, however each release of Slurm writes them.

use std::fmt;

use serde::{
    Deserialize, Deserializer,
    de::{self, IgnoredAny, MapAccess, SeqAccess, Visitor, value::MapAccessDeserializer},
};

use crate::{
    import::text::{items, unless_sentinel},
    inventory::MAX_LIST,
};

/// A plain number, null, or `{"set", "infinite", "number"}`. `None` is unset or infinite.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Number(pub Option<u64>);

impl<'de> Deserialize<'de> for Number {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(Self(None))
    }
}

impl<'de> Visitor<'de> for Number {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a whole number")
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<Self, E> {
        Ok(Self(unless_sentinel(number)))
    }

    /// Older releases write their sentinels as negative numbers.
    fn visit_i64<E: de::Error>(self, number: i64) -> Result<Self, E> {
        Ok(Self(number.try_into().ok().and_then(unless_sentinel)))
    }

    fn visit_unit<E: de::Error>(self) -> Result<Self, E> {
        Ok(Self(None))
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Self, A::Error> {
        #[derive(Deserialize)]
        struct Wrapped {
            set: bool,
            #[serde(default)]
            infinite: bool,
            #[serde(default)]
            number: Number,
        }

        let wrapped = Wrapped::deserialize(MapAccessDeserializer::new(map))?;
        Ok(Self(
            wrapped
                .number
                .0
                .filter(|_| wrapped.set && !wrapped.infinite),
        ))
    }
}

/// `"a,b"`, `["a", "b"]` or null. Only one word past a node's limit is kept, which is enough for
/// the list to be refused.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Words(pub Vec<String>);

impl Words {
    pub fn has(&self, wanted: &str) -> bool {
        self.0.iter().any(|word| word.eq_ignore_ascii_case(wanted))
    }
}

impl<'de> Deserialize<'de> for Words {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(Self::default())
    }
}

impl<'de> Visitor<'de> for Words {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string or a list of strings")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Self, E> {
        Ok(Self(
            items(text, &[','])
                .take(MAX_LIST + 1)
                .map(str::to_owned)
                .collect(),
        ))
    }

    fn visit_unit<E: de::Error>(self) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut list: A) -> Result<Self, A::Error> {
        while let Some(word) = list.next_element::<String>()? {
            if !word.is_empty() {
                self.0.push(word);
            }
            if self.0.len() > MAX_LIST {
                IgnoredAny.visit_seq(list)?;
                break;
            }
        }
        Ok(self)
    }
}
