use std::{
    io::{self, Write},
    num::NonZeroU32,
    path::PathBuf,
};

use anyhow::Result;
use foldhash::HashSet;
use serde_json::Value;
use wikigate_core::{
    hostlist::Hostlist,
    route::{self, Hop, Topology},
};

use crate::files::read_topology;

/// Past this, a line shows its depth as a number, or a chain's drawing would grow with its square.
const MAX_DRAWN_DEPTH: usize = 32;

#[derive(clap::Args)]
pub struct Route {
    /// The nodes, in order
    hostlist: Hostlist,
    /// The most nodes that one node, or the gateway, forwards to
    #[arg(short, long, default_value = "16")]
    width: NonZeroU32,
    /// Slurm's topology.conf or topology.yaml, to keep lists under one switch
    #[arg(long, value_name = "FILE")]
    topology: Option<PathBuf>,
    #[arg(short, long, default_value = "tree")]
    output: Output,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Output {
    Tree,
    /// A list of {"node", "parent", "backup"}, where null is the gateway
    Json,
}

/// A node above the one that is being drawn.
struct Ancestor {
    /// The position of the last node below it.
    end: usize,
    is_last_sibling: bool,
}

impl Route {
    pub fn run(self) -> Result<()> {
        let topology = match &self.topology {
            Some(path) => read_topology(path)?.0,
            None => Topology::default(),
        };

        let mut names = self.hostlist.names();
        let mut seen = HashSet::default();
        names.retain(|name| seen.insert(name.clone()));
        let hops = route::Route::new(names, self.width, &topology).hops;

        let mut out = io::BufWriter::new(io::stdout().lock());
        match self.output {
            Output::Tree => draw(&hops, &mut out)?,
            Output::Json => write_json(&hops, &mut out)?,
        }

        Ok(out.flush()?)
    }
}

/// Writes a node to a line, so that the output can be searched.
fn write_json(hops: &[Hop], out: &mut impl Write) -> io::Result<()> {
    let name = |position: Option<usize>| Value::from(position.map(|at| &*hops[at].name));

    write!(out, "[")?;
    for (at, hop) in hops.iter().enumerate() {
        let comma = if at == 0 { "" } else { "," };
        let node = name(Some(at));
        let parent = name(hop.parent);
        let backup = name(hop.backup);

        writeln!(out, "{comma}")?;
        write!(
            out,
            r#"  {{"node": {node}, "parent": {parent}, "backup": {backup}}}"#
        )?;
    }

    writeln!(out, "\n]")
}

fn draw(hops: &[Hop], out: &mut impl Write) -> io::Result<()> {
    writeln!(out, "gateway")?;
    let mut ancestors: Vec<Ancestor> = Vec::new();

    for (at, hop) in hops.iter().enumerate() {
        let still_open = ancestors.partition_point(|ancestor| ancestor.end >= at);
        ancestors.truncate(still_open);

        let end = at + hop.below;
        let siblings_end = ancestors.last().map_or(hops.len() - 1, |parent| parent.end);
        let is_last_sibling = end == siblings_end;

        let branch = if is_last_sibling {
            "└── "
        } else {
            "├── "
        };
        write!(out, "{}{branch}{}", indent(&ancestors), hop.name)?;
        if hop.parent.is_some() {
            let backup = hop.backup.map_or("gateway", |backup| &hops[backup].name);
            write!(out, "  (backup: {backup})")?;
        }
        writeln!(out)?;

        ancestors.push(Ancestor {
            end,
            is_last_sibling,
        });
    }

    Ok(())
}

fn indent(ancestors: &[Ancestor]) -> String {
    if ancestors.len() > MAX_DRAWN_DEPTH {
        return format!("({} deep) ", ancestors.len());
    }

    let column = |ancestor: &Ancestor| {
        if ancestor.is_last_sibling {
            "    "
        } else {
            "│   "
        }
    };
    ancestors.iter().map(column).collect()
}
