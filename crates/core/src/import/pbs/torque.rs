//! A node as Torque's `pbsnodes` describes it.

use std::borrow::Cow;

use serde::Deserialize;

use super::{accelerators, size_in_bytes, state::NodeState};
use crate::{
    import::{
        Cause, Rows,
        rows::Description,
        text::{LowerKey, items, whole_number},
    },
    inventory::{Edit, Gauges, Gres},
};

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct Node<'a> {
    name: Cow<'a, str>,
    state: Cow<'a, str>,
    np: Cow<'a, str>,
    properties: Cow<'a, str>,
    jobs: Cow<'a, str>,
    /// What the node itself last reported, as `key=value,key=value`.
    status: Cow<'a, str>,
    note: Cow<'a, str>,
    gpus: Cow<'a, str>,
    mics: Cow<'a, str>,
}

impl<'a> Node<'a> {
    pub fn named(name: &'a str) -> Self {
        Self {
            name: name.into(),
            ..Self::default()
        }
    }

    pub fn set(&mut self, key: &str, value: &'a str) {
        let field = match LowerKey::new(key).as_bytes() {
            b"state" => &mut self.state,
            b"np" => &mut self.np,
            b"properties" => &mut self.properties,
            b"jobs" => &mut self.jobs,
            b"status" => &mut self.status,
            b"note" => &mut self.note,
            b"gpus" => &mut self.gpus,
            b"mics" => &mut self.mics,
            _ => return,
        };
        *field = value.into();
    }

    pub fn has_np(&self) -> bool {
        !self.np.trim().is_empty()
    }

    pub fn add_to(&self, line: usize, rows: &mut Rows) -> Result<(), Cause> {
        let name = self.name.trim().parse()?;
        if self.state.trim().is_empty() {
            return Err(Cause::Missing("state"));
        }
        if !self.has_np() {
            return Err(Cause::Missing("np"));
        }

        let values = &mut rows.values;
        let cpus = whole_number("np", self.np.trim())?;
        let allocated = allocated_slots(&self.jobs)?.min(cpus);
        let (base, flags) = NodeState::parse(&self.state)?.into_parts(allocated > 0);
        let gres = [
            (Gres::GPU, count("gpus", &self.gpus)?),
            ("mic", count("mics", &self.mics)?),
        ];

        // A node that is down reports no status, and keeps what it reported last.
        let machine = || self.status("uname")?.split_whitespace().next_back();
        let arch = self.status("arch").or_else(machine);
        let memory = self.status("physmem").and_then(size_in_bytes);
        let load = self.status("loadave").and_then(|load| load.parse().ok());

        let edit = Edit {
            base: Some(base),
            flags: Some(flags),
            reason: Some(values.text("reason", self.note.trim())?),
            cpus: Some(Some(cpus)),
            cpus_allocated: Some(Some(allocated)),
            memory_mb: memory.map(|bytes| Some(bytes >> 20)),
            arch: arch.map(|arch| values.label("arch", arch)).transpose()?,
            os: self
                .status("opsys")
                .map(|os| values.text("os", os))
                .transpose()?,
            features: Some(values.words("features", &self.properties)?),
            gres: Some(accelerators(gres)?),
            ..Edit::default()
        };
        rows.add(
            line,
            name,
            Description {
                edit,
                gauges: Some(Gauges::new(load, None)),
            },
        )
    }

    fn status(&self, key: &str) -> Option<&str> {
        let mut pairs = self
            .status
            .split(',')
            .filter_map(|pair| pair.split_once('='));
        let (_, value) = pairs.find(|(name, _)| name.trim().eq_ignore_ascii_case(key))?;

        Some(value.trim())
    }
}

fn count(key: &str, text: &str) -> Result<u64, Cause> {
    match text.trim() {
        "" => Ok(0),
        digits => whole_number(key, digits),
    }
}

/// Counts the slots in `0/7.head, 1/7.head` and in `0,2-3/8.head+4-7/9.head`.
fn allocated_slots(jobs: &str) -> Result<u64, Cause> {
    let mut total: u64 = 0;

    for item in items(jobs, &[',', '+']) {
        let slots = item.split_once('/').map_or(item, |(slots, _)| slots);
        let (first, last) = slots.split_once('-').unwrap_or((slots, slots));
        let first = whole_number("a slot in jobs", first)?;
        let last = whole_number("a slot in jobs", last)?;

        total = total
            .saturating_add(last.saturating_sub(first))
            .saturating_add(1);
    }
    Ok(total)
}
