//! FORMAT names the reader. What it accepts must print as one record a node, and come back whole from an export.

#![no_main]

use std::sync::LazyLock;

use clap::ValueEnum;
use jiff::tz::TimeZone;
use wikigate::api::{FieldSet, nodes_json};
use wikigate_core::{import::{self, Format, Import}, inventory::{Planner, Pool, Snapshot}, wiki::{Dialect, nodes::{Level, Printer, Style}}};

static FORMAT: LazyLock<Format> = LazyLock::new(|| Format::from_str(&std::env::var("FORMAT").unwrap(), false).unwrap());

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let text = import::decode(bytes).0;
    let _ = Format::detect(&text);
    match *FORMAT {
        Format::SlurmConf => drop(import::slurm_conf::read_topology(&text)),
        Format::SlurmJson | Format::Scontrol => drop(import::read_live(&text, *FORMAT)),
        _ => {}
    }
    let read = import::read(bytes, Some(*FORMAT), &TimeZone::UTC);
    let Some(snapshot) = read.ok().filter(|import| import.rows.len() <= 500).map(inventory) else { return };
    for dialect in [Dialect::Maui, Dialect::Moab] {
        let printer = Printer { style: Style::Wiki(dialect), level: Level::Full, hidden_partitions: &[] };
        let (records, count) = printer.unfolded(snapshot.nodes());
        assert_eq!(records.split('"').step_by(2).map(|unquoted| unquoted.matches('#').count()).sum::<usize>(), count);
    }
    let exported = export(&snapshot);
    assert_eq!(export(&inventory(import::read(exported.as_bytes(), None, &TimeZone::UTC).unwrap())), exported);
});

fn inventory(import: Import) -> Snapshot {
    let (empty, mut pool) = (Snapshot::default(), Pool::default());
    let mut planner = Planner::new(&empty, &mut pool, 0);
    import.plan(&mut planner, |_| true);
    empty.after(&planner.finish().unwrap().steps, 1)
}

fn export(snapshot: &Snapshot) -> String {
    format!("[{}]", &nodes_json(snapshot.nodes(), FieldSet::ALL)[1..])
}
