use anyhow::Result;
use jiff::Timestamp;

use crate::cli::times::{parse_end_time, parse_time};
use crate::cli::{
    Remote,
    output::{self, TableOrJson},
};
use crate::{
    api::{self, Entry},
    client::Client,
};

const MAX_PAGE: usize = 1000;

#[derive(clap::Args)]
pub(in crate::cli) struct History {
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
    #[arg(long, value_parser = parse_time)]
    since: Option<Timestamp>,
    /// Up to this time, or to the end of this day
    #[arg(long, value_parser = parse_end_time)]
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
        let history = self.fetch(&self.remote.client()?)?;
        match self.output {
            TableOrJson::Json => output::json(&history),
            TableOrJson::Table => history.entries.iter().rev().try_for_each(print),
        }
    }

    /// Joins as many pages as the limit takes.
    fn fetch(&self, client: &Client) -> Result<api::History> {
        let filters = [
            ("nodes", &self.nodes),
            ("actor", &self.actor),
            ("action", &self.action),
            ("job", &self.job),
        ];
        let mut entries = Vec::new();
        let mut next = Some(i64::MAX);

        while next.is_some() && entries.len() < self.limit {
            let request = client
                .get(&["v1", "history"])
                .query(&filters)
                .query(&[("since", self.since), ("until", self.until)])
                .query(&[("before", next)])
                .query(&[("limit", MAX_PAGE.min(self.limit - entries.len()))]);

            let page: api::History = client.json(request)?;
            entries.extend(page.entries);
            next = page.next;
        }
        Ok(api::History { entries, next })
    }
}

fn print(entry: &Entry) -> Result<()> {
    let mut parts = vec![
        output::local_time(entry.at),
        entry.actor.clone(),
        entry.action.clone(),
    ];
    parts.extend(entry.job.clone());
    if entry.changes.is_empty() {
        parts.extend(entry.nodes.clone());
    }
    parts.extend(entry.reason.as_ref().map(|reason| format!("{reason:?}")));
    parts.extend(entry.error.as_ref().map(|error| format!("failed: {error}")));
    output::line(output::printable(&parts.join("  ")))?;

    for change in &entry.changes {
        output::line(format!("    {}", output::change(change)))?;
    }
    Ok(())
}
