//! What commands print. Text from the cluster never reaches a terminal with its control characters.

use std::io::{self, Write};

use anyhow::Result;
use comfy_table::{Table, presets};
use indicatif::{ProgressBar, ProgressStyle};
use jiff::{Timestamp, tz::TimeZone};
use serde_json::Value;

use crate::api::Outcome;
use wikigate_core::inventory::{Change, ChangeKind, Gres};

const CELL_CHARACTERS: usize = 48;

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
pub(super) enum TableOrJson {
    #[default]
    Table,
    Json,
}

/// Unlike `println!`, this does not panic on a closed pipe.
pub(super) fn line(text: impl std::fmt::Display) -> Result<()> {
    Ok(writeln!(io::stdout(), "{text}")?)
}

pub(super) fn json(value: &impl serde::Serialize) -> Result<()> {
    line(serde_json::to_string_pretty(value)?)
}

pub(super) fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}

/// The last column is never padded or cut, so it is the place for hostlists.
pub(super) fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> Result<()> {
    let (mut table, mut lasts) = (Table::new(), Vec::new());
    table.load_style(presets::NOTHING);
    for row in [header.map(str::to_owned)].into_iter().chain(rows) {
        let Some((last, cells)) = row.split_last() else {
            continue;
        };
        lasts.push(printable(last));
        table.add_row(cells.iter().map(|cell| {
            match printable(cell) {
                cell if cell.is_empty() => "-".into(),
                cell if cell.chars().count() > CELL_CHARACTERS => cell
                    .chars()
                    .take(CELL_CHARACTERS - 1)
                    .chain(['+'])
                    .collect(),
                cell => cell,
            }
        }));
    }
    table
        .column_iter_mut()
        .for_each(|column| _ = column.set_padding((0, 2)));
    table
        .lines()
        .zip(lasts)
        .try_for_each(|(cells, last)| line((cells + &last).trim_end()))
}

pub(super) fn or_empty(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

pub(super) fn local_time(time: Timestamp) -> String {
    TimeZone::system()
        .to_datetime(time)
        .strftime("%Y-%m-%d %H:%M:%S")
        .to_string()
}

pub(super) fn nodes(count: usize) -> String {
    format!("{count} node{}", if count == 1 { "" } else { "s" })
}

pub(super) fn outcome(outcome: &Outcome, is_dry_run: bool) -> Result<()> {
    outcome
        .notes
        .iter()
        .for_each(|note| eprintln!("note: {}", printable(note)));
    outcome
        .changes
        .iter()
        .try_for_each(|change| line(self::change(change)))?;
    let Outcome {
        added,
        changed,
        removed,
        ..
    } = outcome;
    let left_out = (added + changed + removed)
        .saturating_sub(outcome.changes.iter().map(|change| change.count).sum());
    if left_out > 0 && !outcome.changes.is_empty() {
        line(format!("... and {}", nodes(left_out)))?;
    }
    let end = if is_dry_run {
        "; this was a dry run, so nothing is stored"
    } else {
        ""
    };
    line(format!(
        "{added} added, {changed} changed, {removed} removed{end}"
    ))
}

/// One line, in the manner of a diff.
pub(super) fn change(change: &Change) -> String {
    let fields = change
        .fields
        .iter()
        .filter(|(name, _)| *name != "base_state" || change.fields.len() == 1);
    let (mark, parts): (_, Vec<_>) = match change.kind {
        ChangeKind::Added => (
            '+',
            fields
                .map(|(name, field)| format!(" {name}={}", value(&field.to)))
                .collect(),
        ),
        ChangeKind::Changed => (
            '~',
            fields
                .map(|(name, field)| {
                    format!("  {name}: {} -> {}", value(&field.from), value(&field.to))
                })
                .collect(),
        ),
        ChangeKind::Removed => ('-', Vec::new()),
    };
    printable(&format!("{mark} {}{}", change.nodes, parts.concat()))
}

fn value(value: &Value) -> String {
    match value {
        Value::String(text) if !text.contains(' ') => text.clone(),
        Value::Array(items) if !items.is_empty() => {
            items.iter().map(self::value).collect::<Vec<_>>().join(",")
        }
        Value::Null | Value::Array(_) => "none".into(),
        other => serde_json::from_value::<Gres>(other.clone())
            .map_or_else(|_| other.to_string(), |gres| gres.to_string()),
    }
}

/// A bar of bytes on standard error, drawn only on a terminal.
pub(super) fn progress(bytes: u64, message: &str) -> ProgressBar {
    let style =
        ProgressStyle::with_template("{spinner} {msg} {wide_bar} {bytes}/{total_bytes} {elapsed}");
    let bar = ProgressBar::new(bytes)
        .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
        .with_message(printable(message));
    bar.enable_steady_tick(std::time::Duration::from_millis(100));
    bar
}
