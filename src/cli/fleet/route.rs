use std::{
    io::{self, Write},
    num::NonZeroU32,
    path::PathBuf,
};

use anyhow::Result;
use foldhash::HashSet;

use wikigate_core::{
    hostlist::Hostlist,
    import::slurm_conf::read_topology,
    route::{self, Hop},
};

/// Past this, a line shows its depth as a number, so that a chain's drawing stays as small as the chain.
const MAX_DRAWN_DEPTH: usize = 32;

#[derive(clap::Args)]
pub struct Route {
    /// The nodes, in order
    hostlist: Hostlist,
    /// The most nodes that one node, or the gateway, forwards to
    #[arg(short, long, default_value = "16")]
    width: NonZeroU32,
    /// Slurm's topology.conf, to keep lists under one switch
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

impl Route {
    pub fn run(self) -> Result<()> {
        let read = |path: PathBuf| {
            anyhow::Ok(
                read_topology(&wikigate_host::files::read_text(&path)?)
                    .map_err(|error| error.in_file(&path.to_string_lossy()))?,
            )
        };
        let topology = self.topology.map(read).transpose()?.unwrap_or_default();
        let (mut names, mut seen) = (self.hostlist.names(), HashSet::default());
        names.retain(|name| seen.insert(name.clone()));
        let (hops, mut out) = (
            route::Route::new(names, self.width, &topology).hops,
            io::BufWriter::new(io::stdout().lock()),
        );
        match self.output {
            Output::Tree => draw(&hops, &mut out)?,
            Output::Json => json(&hops, &mut out)?,
        }
        Ok(out.flush()?)
    }
}

fn json(hops: &[Hop], out: &mut impl Write) -> io::Result<()> {
    let name =
        |place: Option<usize>| serde_json::Value::from(place.map(|place| &*hops[place].name));
    for (at, hop) in hops.iter().enumerate() {
        let before = if at == 0 { "[" } else { "," };
        write!(
            out,
            "{before}\n  {{\"node\": {}, \"parent\": {}, \"backup\": {}}}",
            name(Some(at)),
            name(hop.parent),
            name(hop.backup)
        )?;
    }
    writeln!(out, "\n]")
}

fn draw(hops: &[Hop], out: &mut impl Write) -> io::Result<()> {
    writeln!(out, "gateway")?;
    // For each ancestor, where its subtree ends, and whether it is the last of its siblings.
    let mut above: Vec<(usize, bool)> = Vec::new();
    for (at, hop) in hops.iter().enumerate() {
        while above.pop_if(|(end, _)| *end < at).is_some() {}
        let is_last = at + hop.below == above.last().map_or(hops.len() - 1, |(end, _)| *end);
        let indent = match above.len() {
            0..=MAX_DRAWN_DEPTH => above
                .iter()
                .map(|(_, is_last)| if *is_last { "    " } else { "│   " })
                .collect(),
            depth => format!("({depth} deep) "),
        };
        let backup = hop.parent.map(|_| {
            format!(
                "  (backup: {})",
                hop.backup.map_or("gateway", |backup| &hops[backup].name)
            )
        });
        writeln!(
            out,
            "{indent}{}{}{}",
            if is_last { "└── " } else { "├── " },
            hop.name,
            backup.unwrap_or_default()
        )?;
        above.push((at + hop.below, is_last));
    }
    Ok(())
}
