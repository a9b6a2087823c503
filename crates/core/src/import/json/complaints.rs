//! The `errors` of a reply of Slurm's.

use std::fmt;

use serde::{
    Deserialize, Deserializer,
    de::{IgnoredAny, SeqAccess, Visitor},
};

use crate::{hostlist::excerpt, import::Cause};

/// With its controller down, Slurm 22.05 fills these in and still exits 0. The first is kept.
#[derive(Debug, Default)]
pub struct Complaints(Option<Complaint>);

#[derive(Debug, Deserialize)]
struct Complaint {
    error: Option<String>,
    description: Option<String>,
}

impl Complaints {
    /// The error is a sentence that quotes Slurm.
    pub fn check(&self) -> Result<(), String> {
        self.to_result().map_err(|cause| cause.to_string())
    }

    pub(in crate::import) fn to_result(&self) -> Result<(), Cause> {
        let Some(Complaint { error, description }) = &self.0 else {
            return Ok(());
        };

        let parts: Vec<_> = error
            .iter()
            .chain(description)
            .map(|part| excerpt(part))
            .collect();
        Err(Cause::SlurmFailed(parts.join(": ")))
    }
}

impl<'de> Deserialize<'de> for Complaints {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_seq(Self::default())
    }
}

impl<'de> Visitor<'de> for Complaints {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list of errors")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self, A::Error> {
        let first = items.next_element()?;
        if first.is_some() {
            IgnoredAny.visit_seq(items)?;
        }
        Ok(Self(first))
    }
}
