//! Slurm's node JSON from 21.08 on, and the value types that read alike across its releases.

use std::fmt;

use foldhash::HashMap;
use serde::{
    Deserialize, Deserializer,
    de::{self, MapAccess, SeqAccess, Visitor, value::MapAccessDeserializer},
};

use super::{Error, Rows, json, list, unless_sentinel};
use crate::import::read_slurm_state;
use crate::inventory::{Edit, Gauges, Gres, Invalid, MAX_LIST};
use crate::inventory::{Flags, GresList, Words as WordList};

#[derive(PartialEq, Eq, Hash, Deserialize)]
struct Node {
    name: String,
    state: Words,
    cpus: Number,
    real_memory: Number,
    #[serde(default)]
    state_flags: Words,
    #[serde(default)]
    features: Words,
    #[serde(default)]
    partitions: Words,
    architecture: Option<String>,
    operating_system: Option<String>,
    gres: Option<String>,
    gres_used: Option<String>,
    reason: Option<String>,
    reason_set_by_user: Option<String>,
    reason_changed_at: Option<Number>,
    effective_cpus: Option<Number>,
    specialized_memory: Option<Number>,
    alloc_cpus: Option<Number>,
    alloc_memory: Option<Number>,
    temporary_disk: Option<Number>,
    cpu_load: Option<Number>,
    #[serde(alias = "free_memory")]
    free_mem: Option<Number>,
}

pub(super) fn read_node(line: usize, text: &str, rows: &mut Rows) -> Result<(), Error> {
    let mut node: Node = json::parse(line, text)?;
    let (name, gauges) = node.take_own();
    rows.add(
        line,
        &name,
        node.into_edit(false).map(|edit| (edit, Some(gauges))),
    )
}

/// A poll needs no line numbers, so it is read in one pass, and each distinct description is checked once.
pub(super) fn read_live(text: &str, rows: &mut Rows) -> Result<(), Error> {
    let Poll { nodes, kinds } = json::collect::<Node, _>(text)?;
    let mut edits = vec![0; kinds.len()];
    for (kind, place) in kinds {
        edits[place] = kind
            .into_edit(true)
            .and_then(|edit| rows.edit(edit))
            .map_err(Error::new)?;
    }
    for (name, gauges, place) in nodes {
        rows.push(
            1,
            name.parse().map_err(Error::new)?,
            edits[place],
            Some(gauges),
        )?;
    }
    Ok(())
}

#[derive(Default)]
struct Poll {
    nodes: Vec<(String, Gauges, usize)>,
    kinds: HashMap<Node, usize>,
}

impl Extend<Node> for Poll {
    fn extend<I: IntoIterator<Item = Node>>(&mut self, nodes: I) {
        for mut node in nodes {
            let ((name, gauges), next) = (node.take_own(), self.kinds.len());
            self.nodes
                .push((name, gauges, *self.kinds.entry(node).or_insert(next)));
        }
    }
}

fn value(number: Option<Number>) -> Option<u64> {
    number?.0
}

impl Node {
    /// Takes out what no two nodes share.
    fn take_own(&mut self) -> (String, Gauges) {
        let load = value(self.cpu_load.take()).map(|load| load as f64 / 100.0);
        (
            std::mem::take(&mut self.name),
            Gauges::new(load, value(self.free_mem.take())),
        )
    }

    /// For a live Slurm, the size is what jobs can have: cores and memory kept for the system are left out.
    fn into_edit(self, live: bool) -> Result<Edit, Invalid> {
        let words = self
            .state
            .0
            .iter()
            .chain(&self.state_flags.0)
            .flat_map(|word| word.split('+'));
        let (base, flags) = read_slurm_state(words);
        let kept = value(self.specialized_memory).filter(|_| live).unwrap_or(0);
        Ok(Edit {
            base: Some(base),
            flags: Some(Flags::new(flags)?),
            reason: Some(super::reason(self.reason.as_deref(), live)?),
            reason_by: Some(super::label(self.reason_set_by_user.as_deref())?),
            reason_at: Some(
                value(self.reason_changed_at)
                    .and_then(|at| at.try_into().ok())
                    .filter(|&at| at > 0)
                    .map(|at| crate::time::UnixSeconds(at).timestamp()),
            ),
            cpus: Some(
                value(self.effective_cpus)
                    .filter(|&cpus| live && cpus > 0)
                    .or(self.cpus.0),
            ),
            cpus_allocated: Some(value(self.alloc_cpus)),
            memory_mb: Some(self.real_memory.0.map(|memory| memory.saturating_sub(kept))),
            memory_allocated_mb: Some(value(self.alloc_memory)),
            disk_mb: Some(value(self.temporary_disk)),
            arch: Some(super::label(self.architecture.as_deref())?),
            os: Some(super::text(
                self.operating_system.as_deref().map(str::trim),
            )?),
            features: Some(WordList::new(self.features.0)?),
            partitions: Some(WordList::new(self.partitions.0)?),
            gres: Some(GresList::new(Gres::parse_list(
                &self.gres.unwrap_or_default(),
            )?)?),
            gres_allocated: Some(
                self.gres_used
                    .as_deref()
                    .map(Gres::parse_list)
                    .transpose()?
                    .map(GresList::new)
                    .transpose()?,
            ),
            ..Edit::default()
        })
    }
}

/// The `errors` of a reply. With the controller down, 22.05 fills them in and still exits 0.
#[derive(Debug, Default, Deserialize)]
pub struct Complaints(Vec<Complaint>);

#[derive(Debug, Deserialize)]
struct Complaint {
    error: Option<String>,
    description: Option<String>,
}

impl Complaints {
    pub fn check(&self) -> Result<(), String> {
        let Some(first) = self.0.first() else {
            return Ok(());
        };
        let parts: Vec<_> = [&first.error, &first.description]
            .into_iter()
            .flatten()
            .map(String::as_str)
            .collect();
        Err(format!("Slurm reported an error: {}", parts.join(": ")))
    }
}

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

/// `"a,b"`, `["a", "b"]` or null.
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
        Ok(Self(list(text, &[','])))
    }

    fn visit_unit<E: de::Error>(self) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while let Some(word) = items.next_element::<String>()? {
            if !word.is_empty() && self.0.len() <= MAX_LIST {
                self.0.push(word);
            }
        }
        Ok(self)
    }
}
