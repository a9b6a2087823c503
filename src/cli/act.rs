use anyhow::{Result, ensure};
use reqwest::Method;

use super::{Remote, output};
use crate::{api::Reason, hostlist::Hostlist, inventory::Verb};

#[derive(clap::Args)]
pub(super) struct Act {
    /// A hostlist, such as 'tux[001-004]'
    nodes: String,
    /// Why; drain and down need one
    #[arg(short, long, allow_hyphen_values = true)]
    reason: Option<String>,
    #[command(flatten)]
    remote: Remote,
}

impl Act {
    pub fn run(self, verb: Verb) -> Result<()> {
        self.nodes.parse::<Hostlist>()?;
        ensure!(verb == Verb::Resume || self.reason.is_some(), "{} needs a reason: add --reason 'why'", verb.name());
        let client = self.remote.client()?;
        let request = client
            .request(Method::POST, &["v1", "nodes", &self.nodes, verb.name()])
            .json(&Reason { reason: self.reason });
        output::outcome(&client.json(request)?, false)
    }
}
