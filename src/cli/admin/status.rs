use anyhow::Result;

use crate::api::Status;
use crate::cli::{Remote, output};

pub(super) fn run(remote: &Remote) -> Result<()> {
    let client = remote.client()?;
    let status: Status = client.json(client.get(&["v1", "status"]))?;
    let Status {
        version,
        replica,
        revision,
        age_seconds,
        ..
    } = &status;
    output::line(format!(
        "wikigate {version} on {replica}: {} at revision {revision}, {age_seconds} s old",
        output::nodes(status.nodes)
    ))?;
    status
        .slurm_replica
        .iter()
        .try_for_each(|active| output::line(format!("Slurm is followed by {active}")))?;
    status
        .stale
        .iter()
        .try_for_each(|why| output::line(format!("stale: {}", output::printable(why))))?;
    client.send(client.get(&["readyz"])).map(drop)
}
