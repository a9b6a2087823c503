use anyhow::Result;
use wikigate_core::inventory::State;

use super::{
    Remote,
    output::{self, TableOrJson, or_empty},
};
use crate::api::{ClusterList, ClusterSummary};

#[derive(clap::Args)]
pub struct Clusters {
    #[arg(short, long, default_value = "table")]
    output: TableOrJson,
    #[command(flatten)]
    remote: Remote,
}

impl Clusters {
    pub fn run(self) -> Result<()> {
        let client = self.remote.client()?;
        let list: ClusterList = client.json(client.get(&["v1", "clusters"]))?;

        if self.output == TableOrJson::Json {
            return output::json(&list);
        }
        let header = ["CLUSTER", "NODES", "OUT", "FREE_CPUS", "URL", "STATUS"];
        output::table(header, list.clusters.into_iter().map(row))
    }
}

fn row(cluster: ClusterSummary) -> [String; 6] {
    let status = match (&cluster.away, &cluster.stale, &cluster.seen_at) {
        (Some(cause), _, _) => format!("away: {cause}"),
        (None, Some(cause), _) => format!("stale: {cause}"),
        (None, None, Some(_)) => "up".to_owned(),
        (None, None, None) => "not checked yet".to_owned(),
    };

    let totals = cluster.totals.as_ref();
    let out_of_service = totals.map(|totals| {
        let states = [State::Draining, State::Drained, State::Down];
        states
            .iter()
            .filter_map(|state| totals.states.get(state))
            .sum::<u64>()
    });

    [
        cluster.name,
        or_empty(totals.map(|totals| totals.nodes)),
        or_empty(out_of_service),
        or_empty(totals.map(|totals| totals.cpus.free)),
        cluster.url,
        status,
    ]
}
