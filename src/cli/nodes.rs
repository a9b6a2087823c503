use std::io;

use anyhow::Result;
use serde::Serialize;

use super::{
    Remote,
    output::{self, or_empty},
};
use crate::{
    api::{FieldSet, Node, NodeList},
    import::spreadsheet_cell,
    inventory::{Gres, State},
};

#[derive(clap::Args)]
#[command(mut_arg("partition", |arg| arg.short('p')), mut_arg("feature", |arg| arg.short('f')))]
pub(super) struct Nodes {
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
pub(super) struct Filter {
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
        anyhow::ensure!(self.hostlist.is_none() || self.filter.nodes.is_none(), "give the hostlist once");
        self.filter.nodes = self.filter.nodes.or(self.hostlist);
        let client = self.remote.client()?;
        let get = |path: &[&str]| client.get(path).query(&self.filter);
        let groups =
            |fields| client.json::<Rows>(get(&["v1", "groups"]).query(&[("fields", fields)])).map(|rows| rows.groups);
        let copy = |request| Ok(io::copy(&mut client.send(request)?, &mut io::stdout()).map(drop)?);
        match self.output {
            Output::Table => table(groups("state,reason,cpus,memory_mb,partitions,features,gres")?),
            Output::Hostlist => groups("nodes")?.into_iter().try_for_each(|all| output::line(all.nodes)),
            Output::Json => copy(get(&["v1", "nodes"])),
            Output::Csv => csv(&client.json::<NodeList>(get(&["v1", "nodes"]))?.nodes),
            Output::Wiki => copy(get(&["v1", "wiki", "nodes"])),
            Output::Native => copy(get(&["v1", "wiki", "nodes"]).query(&[("format", "native")])),
        }
    }
}

fn table(mut rows: Vec<Row>) -> Result<()> {
    rows.sort_by(|a, b| (&a.partitions, a.state).cmp(&(&b.partitions, b.state)));
    let cells = |row: Row| {
        let (size, lists) =
            ([row.cpus, row.memory_mb].map(or_empty), [row.partitions, row.features].map(|list| list.join(",")));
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
        ["PARTITION", "NODES", "STATE", "CPUS", "MEMORY", "GRES", "FEATURES", "REASON", "NODELIST"],
        rows.into_iter().map(cells),
    )
}

fn csv(nodes: &[Node]) -> Result<()> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(FieldSet::NAMES)?;
    for node in nodes {
        let all = &node.description;
        let cells: [String; FieldSet::NAMES.len()] = [
            node.name.clone(),
            all.state.to_string(),
            State::derive(all.base_state, &[]).to_string(),
            all.flags.join(","),
            or_empty(all.reason.as_ref()),
            or_empty(all.cpus),
            or_empty(all.cpus_allocated),
            or_empty(all.memory_mb),
            or_empty(all.memory_allocated_mb),
            or_empty(all.disk_mb),
            or_empty(all.arch.as_ref()),
            or_empty(all.os.as_ref()),
            all.features.join(","),
            all.partitions.join(","),
            Gres::join(&all.gres),
            or_empty(
                all.gres_allocated
                    .as_deref()
                    .map(|used| if used.is_empty() { "none".into() } else { Gres::join(used) }),
            ),
            or_empty(node.reason_by.as_ref()),
            or_empty(node.reason_at),
            or_empty(node.load),
            or_empty(node.free_memory_mb),
            node.updated_at.to_string(),
        ];
        writer.write_record(cells.iter().map(|cell| spreadsheet_cell(cell).into_owned()))?;
    }
    Ok(io::Write::write_all(&mut io::stdout(), &writer.into_inner()?)?)
}
