use std::io::{self, Write};

use anyhow::Result;
use jiff::Timestamp;
use wikigate_core::import::spreadsheet_cell;

use crate::{
    api::{self, GroupBy, ReportRow},
    cli::{
        Remote,
        output::{self, or_empty, printable},
        times::{parse_exclusive_end, parse_time},
    },
};

/// The hours are those for which jobs held CPUs and GPUs, within the span. Running jobs count too.
#[derive(clap::Args)]
pub struct Report {
    /// What to add up by
    #[arg(long, default_value = "user")]
    by: GroupBy,
    /// From this time on: 2026-01-01, '2026-01-01 14:00', or an age such as 30d [default: the oldest record]
    #[arg(long, value_parser = parse_time)]
    since: Option<Timestamp>,
    /// Up to this time, or to the end of this day [default: now]
    #[arg(long, value_parser = parse_exclusive_end)]
    until: Option<Timestamp>,
    #[arg(short, long, default_value = "table")]
    output: Format,
    #[command(flatten)]
    remote: Remote,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Table,
    Csv,
    Json,
}

impl Report {
    pub fn run(self) -> Result<()> {
        let client = self.remote.client()?;
        let request = client
            .get(&["v1", "report"])
            .query(&[("by", self.by)])
            .query(&[("since", self.since), ("until", self.until)]);
        let report: api::Report = client.json(request)?;

        let name = match self.by {
            GroupBy::User => "user",
            GroupBy::Account => "account",
            GroupBy::Partition => "partition",
        };
        let header = [name, "attempts", "cpu_hours", "gpu_hours", "used_cpu_hours"];

        match self.output {
            Format::Json => output::json(&report),
            Format::Table => {
                let titles = header.map(str::to_uppercase);
                let rows = report.rows.iter().map(|row| cells(row, 2));
                output::table(titles.each_ref().map(String::as_str), rows)
            }
            Format::Csv => {
                let mut writer = csv::Writer::from_writer(Vec::new());
                writer.write_record(header)?;
                for row in &report.rows {
                    let cells =
                        cells(row, 6).map(|cell| spreadsheet_cell(&printable(&cell)).into_owned());
                    writer.write_record(cells)?;
                }
                Ok(io::stdout().write_all(&writer.into_inner()?)?)
            }
        }
    }
}

fn cells(row: &ReportRow, decimals: usize) -> [String; 5] {
    let hours = |hours: f64| format!("{hours:.decimals$}");
    [
        row.name.clone(),
        row.attempts.to_string(),
        hours(row.cpu_hours),
        hours(row.gpu_hours),
        or_empty(row.used_cpu_hours.map(hours)),
    ]
}
