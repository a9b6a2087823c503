use anyhow::{Result, ensure};
use reqwest::Method;

use crate::api::Reason;
use crate::cli::{Remote, output};
use wikigate_core::{hostlist::Hostlist, inventory::Verb};

#[derive(clap::Args)]
pub struct Act {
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
        ensure!(
            verb == Verb::Resume || self.reason.is_some(),
            "{} needs a reason: add --reason 'why'",
            verb.name()
        );
        let client = self.remote.client()?;
        let request = client
            .request(Method::POST, &["v1", "nodes", &self.nodes, verb.name()])
            .json(&Reason {
                reason: self.reason,
                only_reason: None,
            });
        output::outcome(&client.json(request)?, false)
    }
}
