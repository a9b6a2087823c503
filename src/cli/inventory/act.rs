//! `wikigate drain`, `down` and `resume`.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use reqwest::Method;
use wikigate_core::{
    inventory::{Filter, State, Verb},
    job::JobId,
};

use crate::{
    api::{JobPage, NodesAndReason},
    cli::{Remote, jobs::send_to_each, output, times::parse_end_time},
    client::Client,
};

#[derive(clap::Args)]
pub struct Act {
    /// A hostlist such as 'tux[001-004]', a selection such as '@batch!@state:down', or - to read one from standard input
    nodes: String,
    /// Why; drain and down need one
    #[arg(short, long, allow_hyphen_values = true)]
    reason: Option<String>,
    #[command(flatten)]
    conditions: Conditions,
    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Args)]
struct Conditions {
    /// Only the nodes that have exactly this reason; '' means those without any
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    only_reason: Option<String>,
    /// Only the nodes whose reason was given by this name, as the history prints it
    #[arg(long, value_name = "NAME")]
    only_by: Option<String>,
    /// Only the nodes that have got no reason after this time: a date, a date and time, or an age such as 2h
    #[arg(long, value_name = "TIME", value_parser = parse_end_time)]
    only_until: Option<Timestamp>,
    /// Only the nodes in one of these states, between commas
    #[arg(long, value_name = "STATES", value_delimiter = ',')]
    only_state: Option<Vec<State>>,
}

#[derive(clap::Args)]
pub struct Resume {
    #[command(flatten)]
    act: Act,
}

#[derive(clap::Args)]
pub struct Drain {
    /// Also requeue the nodes' jobs; those that make checkpoints are saved first
    #[arg(long, conflicts_with = "Conditions")]
    move_jobs: bool,
    #[command(flatten)]
    act: Act,
}

impl Drain {
    pub fn run(mut self) -> Result<()> {
        if !self.move_jobs {
            return self.act.run(Verb::Drain);
        }

        let client = self.act.remote.client()?;
        self.act.nodes = selection_or_input(self.act.nodes)?;
        let nodes = self.act.nodes.clone();

        // A selection by state matches other nodes after the drain, and a job may start just before it.
        let mut jobs = jobs_on(&client, &nodes)?;
        self.act.run(Verb::Drain)?;
        jobs.extend(jobs_on(&client, &nodes)?);

        send_to_each(&client, &Vec::from_iter(jobs), "requeue", "requeued")
    }
}

fn jobs_on(client: &Client, nodes: &str) -> Result<BTreeSet<JobId>> {
    let query = [("nodes", nodes), ("state", "running,suspended")];
    let page: JobPage = client.json(client.get(&["v1", "jobs"]).query(&query))?;
    page.jobs
        .iter()
        .map(|timed| Ok(timed.job.id.parse()?))
        .collect()
}

impl Resume {
    pub fn run(self) -> Result<()> {
        self.act.send(Verb::Resume)
    }
}

impl Act {
    pub fn run(self, verb: Verb) -> Result<()> {
        ensure!(
            self.reason.is_some(),
            "{} needs a reason: add --reason 'why'",
            verb.name()
        );
        self.send(verb)
    }

    fn send(self, verb: Verb) -> Result<()> {
        let nodes = selection_or_input(self.nodes)?;
        Filter::of_nodes(&nodes)?;

        let client = self.remote.client()?;
        let body = NodesAndReason {
            nodes,
            reason: self.reason,
            only_reason: self.conditions.only_reason,
            only_by: self.conditions.only_by,
            only_until: self.conditions.only_until,
            only_state: self.conditions.only_state,
        };
        let outcome = client.json(
            client
                .request(Method::POST, &["v1", verb.name()])
                .json(&body),
        )?;
        output::outcome(&outcome, false)
    }
}

/// One argument holds at most 128 KiB, so a longer hostlist comes on standard input.
pub(super) fn selection_or_input(argument: String) -> Result<String> {
    if argument != "-" {
        return Ok(argument);
    }
    std::io::read_to_string(std::io::stdin()).context("cannot read the nodes from standard input")
}
