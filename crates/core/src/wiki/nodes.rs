//! The records of GETNODES.

use std::fmt::Write;

use super::{Dialect, Record, feature, word};
use crate::inventory::{Gres, Info, Memo, Node, State};

/// Maui copies a resource list into a buffer of 1,024 bytes without looking.
const MAX_RESOURCE_BYTES: usize = 1000;

/// How much is said about each node.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Level {
    State,
    Description,
    Full,
}

impl Level {
    pub fn since(time: i64, changed_at: i64, resized_at: i64) -> Self {
        if time <= resized_at.max(0) {
            Self::Full
        } else if time <= changed_at {
            Self::Description
        } else {
            Self::State
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Style {
    /// `#name:KEY=value;`
    Wiki(Dialect),
    /// `name KEY=value;` and a newline, with the attributes of the specification.
    Native,
}

/// A way of printing nodes.
#[derive(Debug, Clone, Copy)]
pub struct Printer<'a> {
    pub style: Style,
    pub level: Level,
    /// A node that is only in these is not listed.
    pub hidden_partitions: &'a [String],
}

impl Printer<'_> {
    /// One record a node. Returns the text and the number of records.
    pub fn unfolded<'n>(&self, nodes: impl Iterator<Item = &'n Node>) -> (String, usize) {
        let (mut out, mut count, mut fields) = (String::new(), 0, Memo::default());
        for node in nodes {
            if let Some(fields) = fields.get(&node.info, |info| self.fields(info)) {
                self.record(&mut out, &node.name, fields, node.gauges.load);
                count += 1;
            }
        }
        (out, count)
    }

    /// Appends one record, from the result of [`Self::fields`].
    pub fn record(&self, out: &mut String, name: &str, fields: &str, load: Option<u32>) {
        let (start, separator, end) = if self.style == Style::Native {
            ("", " ", "\n")
        } else {
            ("#", ":", "")
        };
        out.extend([start, name, separator]);
        match load.zip(fields.split_once(';')) {
            Some((load, (state, rest))) => {
                let _ = match load % 100 {
                    0 => write!(out, "{state};CPULOAD={};{rest}", load / 100),
                    cents => write!(out, "{state};CPULOAD={}.{cents:02};{rest}", load / 100),
                };
            }
            None => out.push_str(fields),
        }
        out.push_str(end);
    }

    /// All but the load, with `STATE` first. `None` for a node that is not listed.
    pub fn fields(&self, info: &Info) -> Option<String> {
        let shown: Vec<_> = info
            .partitions
            .iter()
            .filter(|name| !self.hidden_partitions.contains(name))
            .collect();
        if info.state() == State::Future || (shown.is_empty() && !info.partitions.is_empty()) {
            return None;
        }
        let classes = |cpus: Option<u64>| {
            shown
                .iter()
                .filter_map(move |name| Some(format!("[{}:{}]", word(name)?, cpus?)))
        };
        let mut record = Record::default();
        record.put("STATE", info.state().title());
        record.quoted("CAT", info.reason.as_deref());
        if self.level >= Level::Description {
            record.list("CCLASS", "", classes(info.cpus));
            record.maybe("ARCH", info.arch.as_deref().and_then(word));
            record.maybe(
                "OS",
                info.os
                    .as_deref()
                    .and_then(|os| word(os.split_whitespace().next()?)),
            );
            record.list(
                "FEATURE",
                ":",
                info.features.iter().filter_map(|name| feature(name)),
            );
            if self.style == Style::Wiki(Dialect::Moab) {
                record.list("GRES", ",", info.gres.iter().filter_map(typed_resource));
            } else {
                record.put(
                    "CRES",
                    resources(&info.gres, |name| Gres::total(&info.gres, name, None)),
                );
                record.put(
                    "ARES",
                    resources(&info.gres, |name| info.free_gres(name, None)),
                );
                // Without ACLASS, Maui defers every job that names a class.
                record.list("ACLASS", "", classes(info.free_cpus().or(info.cpus)));
                record.maybe("APROC", info.free_cpus());
                record.maybe("AMEMORY", info.free_memory_mb());
            }
        }
        if self.level == Level::Full {
            record.maybe("CMEMORY", info.memory_mb);
            record.maybe("CDISK", info.disk_mb);
            record.maybe("CPROC", info.cpus);
        }
        Some(record.0)
    }
}

pub(super) fn typed_resource(gres: &Gres) -> Option<String> {
    Some(
        Gres {
            name: word(&gres.name)?,
            kind: gres.kind.as_deref().and_then(word),
            count: gres.count,
        }
        .to_string(),
    )
}

/// Counts by name alone: the specification has no types.
fn resources(list: &[Gres], count: impl Fn(&str) -> u64) -> String {
    let mut text = String::new();
    let firsts = list
        .iter()
        .enumerate()
        .filter(|(at, gres)| list[..*at].iter().all(|other| other.name != gres.name));
    for (name, count) in firsts.filter_map(|(_, gres)| Some((word(&gres.name)?, count(&gres.name))))
    {
        let item = format!("{}{name}:{count}", if text.is_empty() { "" } else { "," });
        if text.len() + item.len() <= MAX_RESOURCE_BYTES {
            text += &item;
        }
    }
    text
}
