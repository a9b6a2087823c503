//! The records of GETNODES.

use std::fmt::Write;

use super::{
    Dialect,
    maui::Vocabulary,
    record::{Record, feature, word},
};
use crate::{
    inventory::{Gres, Info, Memo, Node, State},
    time::UnixSeconds,
};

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
    /// For a client that last asked at `time`.
    pub fn since(time: UnixSeconds, changed_at: UnixSeconds, resized_at: UnixSeconds) -> Self {
        if time <= resized_at.max(UnixSeconds(0)) {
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
    /// Moab's, on a site where a node with one job has no room for another.
    WholeNodes,
    /// `name KEY=value;` and a newline, with the attributes of the specification.
    Native,
}

/// What a node has free. With a back end, starts that the inventory does not show yet count too.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Free {
    pub cpus: Option<u64>,
    pub memory_mb: Option<u64>,
    /// The configured and the free swap, which stand for GPUs.
    pub swap: Option<(u64, u64)>,
    /// The configured and the free disk, where they stand for a partition's limit on CPUs.
    pub disk: Option<(u64, u64)>,
    pub has_jobs: bool,
}

impl Free {
    pub fn of(info: &Info) -> Self {
        Self {
            cpus: info.free_cpus(),
            memory_mb: info.free_memory_mb(),
            swap: None,
            disk: None,
            has_jobs: false,
        }
    }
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
        let mut out = String::new();
        let mut count = 0;
        let mut fields = Memo::default();

        for node in nodes {
            if let Some(fields) = fields.get(&node.info, |info| self.fields(info)) {
                self.record(&mut out, &node.name, fields, node.gauges.load);
                count += 1;
            }
        }
        (out, count)
    }

    /// The fields of a listed node, with only the names that Maui has room for.
    pub(super) fn limited_fields(
        &self,
        info: &Info,
        free: &Free,
        vocabulary: &Vocabulary,
    ) -> String {
        self.describe(info, free, Some(vocabulary))
    }

    /// Appends a record. The load, which is in hundredths, goes after the state.
    pub fn record(&self, out: &mut String, name: &str, fields: &str, load: Option<u32>) {
        let (start, separator, end) = match self.style {
            Style::Native => ("", " ", "\n"),
            Style::Wiki(_) | Style::WholeNodes => ("#", ":", ""),
        };
        out.extend([start, name, separator]);

        match load.zip(fields.split_once(';')) {
            Some((load, (state, rest))) => {
                out.extend([state, ";CPULOAD=", itoa::Buffer::new().format(load / 100)]);
                if load % 100 > 0 {
                    // Writing to a string cannot fail.
                    let _ = write!(out, ".{:02}", load % 100);
                }
                out.extend([";", rest]);
            }
            None => out.push_str(fields),
        }
        out.push_str(end);
    }

    /// All but the load, with `STATE` first. `None` for a node that is not listed.
    pub fn fields(&self, info: &Info) -> Option<String> {
        self.lists(info)
            .then(|| self.describe(info, &Free::of(info), None))
    }

    pub(super) fn lists(&self, info: &Info) -> bool {
        let is_hidden = !info.partitions.is_empty()
            && info
                .partitions
                .iter()
                .all(|name| self.hidden_partitions.contains(name));
        info.state() != State::Future && !is_hidden
    }

    fn is_for_moab(&self) -> bool {
        matches!(self.style, Style::Wiki(Dialect::Moab) | Style::WholeNodes)
    }

    fn describe(&self, info: &Info, free: &Free, vocabulary: Option<&Vocabulary>) -> String {
        let state = match info.state() {
            State::Idle if free.has_jobs => State::Running,
            State::Running if self.style == Style::WholeNodes => State::Busy,
            state => state,
        };

        let mut record = Record::default();
        record.put("STATE", state.title());
        match &info.reason {
            // wiki2 blanked apostrophes too, since they confused Moab.
            Some(reason) if self.is_for_moab() => {
                record.quoted("CAT", Some(&reason.replace('\'', " ")))
            }
            reason => record.quoted("CAT", reason.as_deref()),
        }
        if self.level >= Level::Description {
            self.describe_machine(info, free, vocabulary, &mut record);
        }
        if self.level == Level::Full {
            record.maybe("CMEMORY", info.memory_mb);
            record.maybe(
                "CDISK",
                free.disk.map(|(configured, _)| configured).or(info.disk_mb),
            );
            record.maybe("CPROC", info.cpus);
        }

        // The text may be kept for each of a million nodes.
        record.0.shrink_to_fit();
        record.0
    }

    fn describe_machine(
        &self,
        info: &Info,
        free: &Free,
        vocabulary: Option<&Vocabulary>,
        record: &mut Record,
    ) {
        let is_shown = |name: &&String| {
            !self.hidden_partitions.contains(name)
                && vocabulary.is_none_or(|known| known.classes.contains(*name))
        };
        let classes = |cpus: Option<u64>| {
            let shown = info.partitions.iter().filter(is_shown);
            shown.filter_map(move |name| Some(format!("[{}:{}]", word(name)?, cpus?)))
        };
        let short = |name: &str| {
            if vocabulary.is_some() {
                super::maui::short_word(name)
            } else {
                word(name)
            }
        };
        let features = info
            .features
            .iter()
            .filter(|name| vocabulary.is_none_or(|known| known.features.contains(*name)));

        record.list("CCLASS", "", classes(info.cpus));
        record.maybe("ARCH", info.arch.as_deref().and_then(short));
        record.maybe(
            "OS",
            info.os
                .as_deref()
                .and_then(|os| short(os.split_whitespace().next()?)),
        );
        record.list("FEATURE", ":", features.filter_map(|name| feature(name)));
        if self.is_for_moab() {
            return record.list("GRES", ",", info.gres.iter().filter_map(typed_resource));
        }

        record.put(
            "CRES",
            resources(info, vocabulary, |name| Gres::total(&info.gres, name, None)),
        );
        record.put(
            "ARES",
            resources(info, vocabulary, |name| info.free_gres(name, None)),
        );
        // Without ACLASS, Maui defers every job that names a class.
        record.list("ACLASS", "", classes(free.cpus.or(info.cpus)));
        record.maybe("APROC", free.cpus);
        record.maybe("AMEMORY", free.memory_mb);
        if let Some((configured, available)) = free.swap {
            record.put("CSWAP", configured);
            record.put("ASWAP", available);
        }
        record.maybe("ADISK", free.disk.map(|(_, available)| available));
    }
}

pub(super) fn typed_resource(gres: &Gres) -> Option<String> {
    let plain = Gres {
        name: word(&gres.name)?,
        kind: gres.kind.as_deref().and_then(word),
        count: gres.count,
    };
    Some(plain.to_string())
}

/// Counts by name alone: the specification has no types.
fn resources(info: &Info, vocabulary: Option<&Vocabulary>, count: impl Fn(&str) -> u64) -> String {
    let mut text = String::new();
    for (index, gres) in info.gres.iter().enumerate() {
        let is_repeat = info.gres[..index]
            .iter()
            .any(|earlier| earlier.name == gres.name);
        let is_known = vocabulary.is_none_or(|known| known.resources.contains(&gres.name));
        let Some(name) = word(&gres.name).filter(|_| is_known && !is_repeat) else {
            continue;
        };

        let separator = if text.is_empty() { "" } else { "," };
        let item = format!("{separator}{name}:{}", count(&gres.name));
        if text.len() + item.len() <= MAX_RESOURCE_BYTES {
            text += &item;
        }
    }
    text
}
