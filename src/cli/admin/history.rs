use anyhow::Result;
use jiff::{Timestamp, civil::DateTime, tz::TimeZone};

use crate::api::{self, Entry};
use crate::cli::{
    Remote,
    output::{self, TableOrJson},
};

#[derive(clap::Args)]
pub struct History {
    /// Only what concerns one of these nodes, as a hostlist
    nodes: Option<String>,
    /// Only what this token or scheduler did
    #[arg(long)]
    actor: Option<String>,
    /// Only this kind, such as drain, import or start-job
    #[arg(long)]
    action: Option<String>,
    /// Only commands on this job
    #[arg(long)]
    job: Option<String>,
    /// From this time on: 2026-01-31, '2026-01-31 14:00', or an age such as 2h or 7d
    #[arg(long, value_parser = time)]
    since: Option<Timestamp>,
    /// Up to this time, or to the end of this day
    #[arg(long, value_parser = end_time)]
    until: Option<Timestamp>,
    /// How many of the newest entries
    #[arg(short = 'n', long, default_value_t = 50)]
    limit: usize,
    #[arg(short, long, default_value = "table")]
    output: TableOrJson,
    #[command(flatten)]
    remote: Remote,
}

impl History {
    pub fn run(self) -> Result<()> {
        let client = self.remote.client()?;
        let filters = [
            ("nodes", self.nodes),
            ("actor", self.actor),
            ("action", self.action),
            ("job", self.job),
        ];
        let mut all = api::History {
            entries: Vec::new(),
            next: Some(i64::MAX),
        };
        while all.next.is_some() && all.entries.len() < self.limit {
            let request = client
                .get(&["v1", "history"])
                .query(&filters)
                .query(&[("since", self.since), ("until", self.until)]);
            let request = request
                .query(&[("before", all.next)])
                .query(&[("limit", (self.limit - all.entries.len()).min(1000))]);
            let page: api::History = client.json(request)?;
            all.entries.extend(page.entries);
            all.next = page.next;
        }
        match self.output {
            TableOrJson::Json => output::json(&all),
            TableOrJson::Table => all.entries.iter().rev().try_for_each(print),
        }
    }
}

fn print(entry: &Entry) -> Result<()> {
    let parts = [
        Some(output::local_time(entry.at)),
        Some(entry.actor.clone()),
        Some(entry.action.clone()),
        entry.job.clone(),
        entry.nodes.clone().filter(|_| entry.changes.is_empty()),
        entry.reason.as_ref().map(|reason| format!("{reason:?}")),
        entry.error.as_ref().map(|error| format!("failed: {error}")),
    ];
    output::line(output::printable(
        &parts.into_iter().flatten().collect::<Vec<_>>().join("  "),
    ))?;
    entry
        .changes
        .iter()
        .try_for_each(|change| output::line(format!("    {}", output::change(change))))
}

fn end_time(text: &str) -> Result<Timestamp, &'static str> {
    time(&format!("{text} 23:59:59")).or_else(|_| time(text))
}

fn time(text: &str) -> Result<Timestamp, &'static str> {
    let local = || {
        TimeZone::system()
            .to_timestamp(text.parse::<DateTime>().ok()?)
            .ok()
    };
    let ago = || {
        Some(
            wikigate_core::time::UnixSeconds(
                Timestamp::now().as_second().checked_sub(
                    humantime::parse_duration(text)
                        .ok()?
                        .as_secs()
                        .try_into()
                        .ok()?,
                )?,
            )
            .timestamp(),
        )
    };
    text.parse()
        .ok()
        .or_else(local)
        .or_else(ago)
        .ok_or("expected a date, a date and time, or an age such as 2h")
}
