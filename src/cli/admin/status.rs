use anyhow::Result;

use crate::{
    api::Status,
    cli::{Remote, output},
};

pub(super) fn run(remote: &Remote) -> Result<()> {
    let client = remote.client()?;
    let status: Status = client.json(client.get(&["v1", "status"]))?;

    let nodes = output::nodes(status.nodes);
    let summary = format!(
        "wikigate {} on {}: {nodes} at revision {}, {} s old",
        status.version, status.replica, status.revision, status.age_seconds,
    );
    output::line(output::printable(&summary))?;

    if let Some(replica) = status.slurm_replica {
        output::line(output::printable(&format!(
            "Slurm is followed by {replica}"
        )))?;
    } else if let Some(replica) = status.active_replica {
        output::line(output::printable(&format!("the queue is with {replica}")))?;
    }
    if let Some(cause) = status.stale {
        output::line(output::printable(&format!("stale: {cause}")))?;
    }

    // A server that is not ready refuses this with the cause, and so the command fails.
    client.send(client.get(&["readyz"]))?;
    Ok(())
}
