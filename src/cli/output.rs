//! What commands print. Text from the cluster never reaches a terminal with its control characters.

use std::{borrow::Cow, time::Duration};

use anyhow::Result;
use indicatif::{ProgressBar, ProgressStyle};
use jiff::{Timestamp, tz::TimeZone};
use serde_json::Value;
use wikigate_core::inventory::{Change, ChangeKind, Field, Gres, Role};

use super::table::Table;
pub(super) use super::terminal::{line, printable};
use crate::api::Outcome;

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
pub(super) enum TableOrJson {
    #[default]
    Table,
    Json,
}

pub(super) fn json(value: &impl serde::Serialize) -> Result<()> {
    line(escape_json_controls(&serde_json::to_string_pretty(value)?))
}

/// JSON escapes the control characters below a blank. A terminal also obeys those from DEL to U+009F.
pub(super) fn escape_json_controls(json: &str) -> Cow<'_, str> {
    let is_unescaped = |c: char| c.is_control() && c >= '\x7f';
    let may_hold_one = json.as_bytes().contains(&0x7f) || json.as_bytes().contains(&0xc2);
    if !may_hold_one {
        return json.into();
    }

    let mut escaped = String::with_capacity(json.len());
    for c in json.chars() {
        if is_unescaped(c) {
            escaped.push_str(&format!("\\u{:04x}", u32::from(c)));
        } else {
            escaped.push(c);
        }
    }
    escaped.into()
}

/// The last column is never cut, so it is the place for hostlists.
pub(super) fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> Result<()> {
    Table::new(header, rows).print()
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

/// "1 node", "2 nodes".
pub(super) fn nodes(count: usize) -> String {
    let ending = if count == 1 { "" } else { "s" };
    format!("{count} node{ending}")
}

/// What a write did: a line for each group of nodes, and the counts.
pub(super) fn outcome(outcome: &Outcome, is_dry_run: bool) -> Result<()> {
    let Outcome {
        added,
        changed,
        removed,
        changes,
        kept,
        notes,
        ..
    } = outcome;
    for note in notes {
        eprintln!("note: {}", printable(note));
    }

    for group in changes {
        line(change(group))?;
    }
    let listed: usize = changes.iter().map(|change| change.count).sum();
    let unlisted = (added + changed + removed).saturating_sub(listed);
    if unlisted > 0 && listed > 0 {
        line(format!("... and {}", nodes(unlisted)))?;
    }

    for group in kept {
        let why = match &group.reason {
            Some(reason) => format!("keeps its reason {reason:?}"),
            None => "stays out of service".to_owned(),
        };
        line(printable(&format!("= {}  {why}", group.nodes)))?;
    }

    let ending = if is_dry_run {
        "; this was a dry run, so nothing is stored"
    } else {
        ""
    };
    line(format!(
        "{added} added, {changed} changed, {removed} removed{ending}"
    ))
}

/// One line, in the manner of a diff.
pub(super) fn change(change: &Change) -> String {
    let mark = match change.kind {
        ChangeKind::Added => '+',
        ChangeKind::Changed => '~',
        ChangeKind::Removed => '-',
    };

    let mut text = format!("{mark} {}", change.nodes);
    for (name, field) in change
        .fields
        .iter()
        .filter(|(name, _)| is_worth_showing(name, change))
    {
        match change.kind {
            ChangeKind::Added => text += &format!(" {name}={}", value(&field.to)),
            ChangeKind::Changed => {
                text += &format!("  {name}: {} -> {}", value(&field.from), value(&field.to))
            }
            ChangeKind::Removed => {}
        }
    }
    printable(&text)
}

/// The base state follows from the state, and a reason's author and time are those of the change.
fn is_worth_showing(name: &str, change: &Change) -> bool {
    let is_implied = |name: &str| {
        Field::shown_as(name)
            .is_some_and(|field| field == Field::Base || field.role() == Role::Stamp)
    };
    !is_implied(name) || change.fields.keys().all(|other| is_implied(other))
}

fn value(json: &Value) -> String {
    match json {
        Value::String(text) if !text.contains(' ') => text.clone(),
        Value::Array(items) if !items.is_empty() => {
            items.iter().map(value).collect::<Vec<_>>().join(",")
        }
        Value::Null | Value::Array(_) => "none".into(),
        other => match serde_json::from_value::<Gres>(other.clone()) {
            Ok(gres) => gres.to_string(),
            Err(_) => other.to_string(),
        },
    }
}

/// A bar of bytes on standard error, drawn only on a terminal.
pub(super) fn progress(bytes: u64, message: &str) -> ProgressBar {
    let style =
        ProgressStyle::with_template("{spinner} {msg} {wide_bar} {bytes}/{total_bytes} {elapsed}");
    let style = style.unwrap_or_else(|_| ProgressStyle::default_bar());

    let bar = ProgressBar::new(bytes)
        .with_style(style)
        .with_message(printable(message));
    bar.enable_steady_tick(Duration::from_millis(100));
    bar
}
