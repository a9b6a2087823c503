//! How a group is printed in Wiki text and in JSON.

use wikigate_core::{
    inventory::{Filter, Group, Info, Node, RecordForm},
    wiki::nodes::{Level, Printer, Style},
};

use super::Shared;
use crate::api::Describer;

/// Moab cuts a longer name expression short.
const MAX_EXPRESSION_BYTES: usize = 16_000;

impl Shared {
    pub(super) fn printer(&self, style: Style, level: Level) -> Printer<'_> {
        Printer {
            style,
            level,
            hidden_partitions: &self.hidden_partitions,
        }
    }
}

pub(super) struct WikiRecords<'a> {
    pub printer: Printer<'a>,
    pub filter: &'a Filter,
}

impl RecordForm for WikiRecords<'_> {
    fn describe(&self, info: &Info) -> Option<String> {
        self.filter
            .admits(info)
            .then(|| self.printer.fields(info))?
    }

    /// The load is rounded to a whole number, or hardly any nodes would fold.
    fn gauge(&self, node: &Node) -> Option<u32> {
        node.gauges
            .load
            .map(|hundredths| hundredths.saturating_add(50) / 100 * 100)
    }

    fn max_hostlist_bytes(&self) -> usize {
        MAX_EXPRESSION_BYTES
    }

    fn write(&self, group: Group<'_>, out: &mut String) {
        self.printer
            .record(out, group.nodes, group.description, group.gauge);
    }
}

/// Each group is an object, after a comma.
pub(super) struct JsonGroups<'a> {
    pub describer: Describer,
    pub filter: &'a Filter,
}

impl RecordForm for JsonGroups<'_> {
    fn describe(&self, info: &Info) -> Option<String> {
        if !self.filter.admits(info) {
            return None;
        }

        let mut members = Vec::with_capacity(512);
        self.describer.write(info, &mut members);
        String::from_utf8(members).ok()
    }

    fn gauge(&self, _: &Node) -> Option<u32> {
        None
    }

    fn max_hostlist_bytes(&self) -> usize {
        usize::MAX
    }

    fn write(&self, group: Group<'_>, out: &mut String) {
        let count = group.count.to_string();
        out.extend([
            ",{\"nodes\":\"",
            group.nodes,
            "\",\"count\":",
            &count,
            group.description,
            "}",
        ]);
    }
}
