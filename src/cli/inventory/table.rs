//! The table of `wikigate nodes`.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::Deserialize;
use wikigate_core::{
    hostlist::{Hostlist, fold},
    inventory::{Amounts, Field, Info, NodeDocument, State, Tally},
};

use crate::cli::table::Table;

/// The fields that the table shows or sums.
pub(super) const FIELDS: &str =
    "base_state,flags,reason,cpus,cpus_allocated,memory_mb,partitions,features,gres,gres_allocated";

const HEADER: [&str; 11] = [
    "PARTITION",
    "NODES",
    "STATE",
    "CPUS",
    "MEMORY",
    "GRES",
    "FEATURES",
    "CPUS(A/F)",
    "GPUS(A/F)",
    "REASON",
    "NODELIST",
];

#[derive(Deserialize)]
pub(super) struct Group {
    pub nodes: String,
    count: i64,
    #[serde(flatten)]
    fields: NodeDocument,
}

impl Group {
    pub fn info(&self) -> Info {
        let mut info = Info::default();
        self.fields.edit.apply(&mut info);
        info
    }
}

/// Groups that differ only in how much of them jobs hold.
#[derive(Default)]
struct Row {
    order: usize,
    hostlists: Vec<String>,
    tally: Tally,
}

/// What the nodes of a row have in common: their partitions and state, and then the other cells.
type Likeness = (String, State, [String; 5]);

pub(super) fn print(groups: Vec<Group>) -> Result<()> {
    let mut rows: BTreeMap<Likeness, Row> = BTreeMap::new();
    for (order, group) in groups.into_iter().enumerate() {
        let info = group.info();

        let row = rows.entry(likeness(&info)).or_insert_with(|| Row {
            order,
            ..Row::default()
        });
        row.hostlists.push(group.nodes);
        row.tally.add(&info, group.count);
    }

    let mut rows: Vec<_> = rows.into_iter().collect();
    rows.sort_by(|(a, row_a), (b, row_b)| (&a.0, a.1, row_a.order).cmp(&(&b.0, b.1, row_b.order)));
    let rows = rows.into_iter().map(|(likeness, row)| row.cells(likeness));

    let table = Table::new(HEADER, rows.collect::<Result<Vec<_>>>()?);
    table
        .dropping_if_narrow(&["FEATURES", "GRES", "MEMORY", "CPUS"])
        .print()
}

fn likeness(info: &Info) -> Likeness {
    let cell = |field| info.value(field).cell();
    (
        cell(Field::Partitions),
        info.state(),
        [
            Field::Cpus,
            Field::Memory,
            Field::Gres,
            Field::Features,
            Field::Reason,
        ]
        .map(cell),
    )
}

impl Row {
    fn cells(
        self,
        (partitions, state, [cpus, memory, gres, features, reason]): Likeness,
    ) -> Result<[String; 11]> {
        let totals = self.tally.cluster();
        let gpus = totals.gpus.iter().map(|model| model.amounts);

        let mut nodes = self.hostlists.join(",");
        if self.hostlists.len() > 1 {
            nodes = fold(nodes.parse::<Hostlist>()?.sorted());
        }

        Ok([
            partitions,
            totals.nodes.to_string(),
            state.to_string(),
            cpus,
            memory,
            gres,
            features,
            allocated_and_free([totals.cpus].into_iter()),
            allocated_and_free(gpus),
            reason,
            nodes,
        ])
    }
}

fn allocated_and_free(amounts: impl Iterator<Item = Amounts> + Clone) -> String {
    let sum = |part: fn(Amounts) -> u64| amounts.clone().map(part).fold(0, u64::saturating_add);
    if sum(|amounts| amounts.total) == 0 {
        return String::new();
    }
    format!(
        "{}/{}",
        sum(|amounts| amounts.allocated),
        sum(|amounts| amounts.free)
    )
}
