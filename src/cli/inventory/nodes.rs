//! `wikigate nodes`.

use std::io::{self, Read, Write};

use anyhow::{Result, ensure};
use reqwest::blocking::RequestBuilder;
use serde::{Deserialize, Serialize};
use wikigate_core::{hostlist::Hostlist, import::slurm_conf, inventory::Unknown};

use super::{act::selection_or_input, table};
use crate::{
    api::Partitions,
    cli::{Remote, output},
    client::Client,
};

const SLURM_CONF_FIELDS: &str =
    "base_state,flags,reason,cpus,memory_mb,disk_mb,features,gres,partitions";

#[derive(clap::Args)]
#[command(mut_arg("partition", |arg| arg.short('p')), mut_arg("feature", |arg| arg.short('f')))]
pub struct Nodes {
    /// Only these nodes: a hostlist, a selection such as '@batch!@state:down', or - to read one from standard input
    hostlist: Option<String>,
    #[command(flatten)]
    filter: Filter,
    #[arg(short, long, default_value = "table")]
    output: Output,
    #[command(flatten)]
    remote: Remote,
}

/// It serialises as the query of a listing.
#[derive(clap::Args, Serialize)]
pub struct Filter {
    /// Only these nodes: a hostlist, or a selection such as '@batch!@state:down'
    #[arg(short = 'w', long, short_alias = 'n', value_name = "HOSTLIST")]
    pub nodes: Option<String>,
    /// Only nodes in one of these states: idle, running, busy, draining, drained, down, unknown, future
    #[arg(short = 't', long, value_name = "STATE,...")]
    pub state: Option<String>,
    /// Only nodes in one of these partitions
    #[arg(long, value_name = "NAME,...")]
    pub partition: Option<String>,
    /// Only nodes with all of these features
    #[arg(long, value_name = "NAME,...")]
    pub feature: Option<String>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Output {
    /// A line for each group of like nodes, with their allocated and free CPUs and GPUs
    Table,
    /// Every field; it imports back
    Json,
    /// Every field; it imports back
    Csv,
    /// The GETNODES reply
    Wiki,
    /// Moab's native lines
    Native,
    /// Folded lines for slurm.conf
    SlurmConf,
    /// Just the names, folded
    Hostlist,
}

#[derive(Deserialize)]
struct GroupList {
    groups: Vec<table::Group>,
}

impl Nodes {
    pub fn run(mut self) -> Result<()> {
        ensure!(
            self.hostlist.is_none() || self.filter.nodes.is_none(),
            "give the hostlist once"
        );
        self.filter.nodes = self
            .filter
            .nodes
            .or(self.hostlist)
            .map(selection_or_input)
            .transpose()?;

        let client = self.remote.client()?;
        self.filter.warn_of_unknown(&client)?;

        let get = |path: &[&str]| client.get(path).query(&self.filter);
        let groups = |fields: &str| {
            client.json::<GroupList>(get(&["v1", "groups"]).query(&[("fields", fields)]))
        };
        match self.output {
            Output::Table => table::print(groups(table::FIELDS)?.groups),
            Output::Hostlist => groups("nodes")?
                .groups
                .iter()
                .try_for_each(|all| output::line(&all.nodes)),
            Output::Json => copy_json(&client, get(&["v1", "nodes"])),
            Output::Csv => copy(&client, get(&["v1", "nodes.csv"])),
            Output::SlurmConf => {
                let partitions = client.json(get(&["v1", "partitions"]))?;
                print_slurm_conf(groups(SLURM_CONF_FIELDS)?.groups, partitions)
            }
            Output::Wiki => copy(&client, get(&["v1", "wiki", "nodes"])),
            Output::Native => copy(
                &client,
                get(&["v1", "wiki", "nodes"]).query(&[("format", "native")]),
            ),
        }
    }
}

impl Filter {
    /// A misspelt name matches nothing, which would otherwise pass for an answer.
    fn warn_of_unknown(&self, client: &Client) -> Result<()> {
        if self.nodes.is_none() && self.partition.is_none() && self.feature.is_none() {
            return Ok(());
        }

        let unknown: Unknown = client.json(
            client
                .get(&["v1", "nodes"])
                .query(self)
                .query(&[("limit", 0)]),
        )?;
        for message in unknown.messages() {
            eprintln!("wikigate: {}", output::printable(&message));
        }
        Ok(())
    }
}

/// The server has already blanked the control characters in Wiki text and in CSV.
fn copy(client: &Client, request: RequestBuilder) -> Result<()> {
    io::copy(&mut client.send(request)?, &mut io::stdout())?;
    Ok(())
}

fn copy_json(client: &Client, request: RequestBuilder) -> Result<()> {
    const BLOCK_BYTES: u64 = 256 << 10;
    let mut reply = client.send(request)?;

    // A block may end inside a character, whose first bytes then wait for the next block.
    let mut block = Vec::new();
    while reply.by_ref().take(BLOCK_BYTES).read_to_end(&mut block)? > 0 {
        let text = block.utf8_chunks().next().map_or("", |chunk| chunk.valid());
        io::stdout().write_all(output::escape_json_controls(text).as_bytes())?;
        block.drain(..text.len());
    }

    ensure!(block.is_empty(), "the server's answer is not UTF-8");
    Ok(())
}

fn print_slurm_conf(groups: Vec<table::Group>, totals: Partitions) -> Result<()> {
    let mut described = Vec::with_capacity(groups.len());
    for group in groups {
        let names = group.nodes.parse::<Hostlist>()?.names();
        described.push((names, group.info()));
    }

    let closed = totals
        .partitions
        .into_iter()
        .filter(|partition| partition.down);
    let closed: Vec<_> = closed.map(|partition| partition.name).collect();

    let text = slurm_conf::write_nodes(&described, &closed)?;
    Ok(io::stdout().write_all(text.as_bytes())?)
}
