use std::io;

use anyhow::Result;
use serde::Serialize;

use crate::cli::{
    Remote,
    output::{self, or_empty},
};
use wikigate_core::{
    import::spreadsheet_cell,
    inventory::{Field, Gres, Info, NodeDocument, State},
};

#[derive(clap::Args)]
#[command(mut_arg("partition", |arg| arg.short('p')), mut_arg("feature", |arg| arg.short('f')))]
pub struct Nodes {
    /// Only these nodes, as a hostlist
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
    /// Only these nodes, as a hostlist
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
    /// A line for each group of like nodes
    Table,
    /// Every field; it imports back
    Json,
    /// Every field; it imports back
    Csv,
    /// The GETNODES reply
    Wiki,
    /// Moab's native lines
    Native,
    /// Just the names, folded
    Hostlist,
}

/// A group with the fields of the table.
#[derive(serde::Deserialize)]
struct Row {
    nodes: String,
    count: usize,
    state: Option<State>,
    reason: Option<String>,
    cpus: Option<u64>,
    memory_mb: Option<u64>,
    #[serde(default)]
    partitions: Vec<String>,
    #[serde(default)]
    features: Vec<String>,
    #[serde(default)]
    gres: Vec<Gres>,
}

#[derive(serde::Deserialize)]
struct Rows {
    groups: Vec<Row>,
}

impl Nodes {
    pub fn run(mut self) -> Result<()> {
        anyhow::ensure!(
            self.hostlist.is_none() || self.filter.nodes.is_none(),
            "give the hostlist once"
        );
        self.filter.nodes = self.filter.nodes.or(self.hostlist);
        let client = self.remote.client()?;
        let get = |path: &[&str]| client.get(path).query(&self.filter);
        let groups = |fields| {
            client
                .json::<Rows>(get(&["v1", "groups"]).query(&[("fields", fields)]))
                .map(|rows| rows.groups)
        };
        let copy = |request| Ok(io::copy(&mut client.send(request)?, &mut io::stdout()).map(drop)?);
        match self.output {
            Output::Table => table(groups(
                "state,reason,cpus,memory_mb,partitions,features,gres",
            )?),
            Output::Hostlist => groups("nodes")?
                .into_iter()
                .try_for_each(|all| output::line(all.nodes)),
            Output::Json => copy(get(&["v1", "nodes"])),
            Output::Csv => csv(client.json::<NodeList>(get(&["v1", "nodes"]))?.nodes),
            Output::Wiki => copy(get(&["v1", "wiki", "nodes"])),
            Output::Native => copy(get(&["v1", "wiki", "nodes"]).query(&[("format", "native")])),
        }
    }
}

fn table(mut rows: Vec<Row>) -> Result<()> {
    rows.sort_by(|a, b| (&a.partitions, a.state).cmp(&(&b.partitions, b.state)));
    let cells = |row: Row| {
        let (size, lists) = (
            [row.cpus, row.memory_mb].map(or_empty),
            [row.partitions, row.features].map(|list| list.join(",")),
        );
        let ([cpus, memory], [partitions, features]) = (size, lists);
        [
            partitions,
            row.count.to_string(),
            or_empty(row.state),
            cpus,
            memory,
            Gres::join(&row.gres),
            features,
            or_empty(row.reason),
            row.nodes,
        ]
    };
    output::table(
        [
            "PARTITION",
            "NODES",
            "STATE",
            "CPUS",
            "MEMORY",
            "GRES",
            "FEATURES",
            "REASON",
            "NODELIST",
        ],
        rows.into_iter().map(cells),
    )
}

#[derive(serde::Deserialize)]
struct NodeList {
    nodes: Vec<NodeDocument>,
}

fn csv(nodes: Vec<NodeDocument>) -> Result<()> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(NodeDocument::members())?;
    for node in nodes {
        let mut info = Info::default();
        node.edit.apply(&mut info);

        let mut cells = vec![or_empty(node.name), info.state().to_string()];
        cells.extend(Field::shown().map(|field| info.value(field).cell()));
        cells.extend([
            or_empty(node.load.flatten()),
            or_empty(node.free_memory_mb.flatten()),
            or_empty(node.updated_at),
        ]);
        writer.write_record(cells.iter().map(|cell| spreadsheet_cell(cell).into_owned()))?;
    }
    Ok(io::Write::write_all(
        &mut io::stdout(),
        &writer.into_inner()?,
    )?)
}
