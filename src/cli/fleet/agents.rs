use std::time::Duration;

use anyhow::Result;
use reqwest::Method;

use crate::api::{AgentList, Invitation, Secret};
use crate::cli::{Remote, output};

#[derive(clap::Subcommand)]
pub enum Agents {
    /// Print a token with which each of these nodes can enrol once
    Invite {
        /// A hostlist
        nodes: String,
        /// How long it lasts, such as 10m or 2d
        #[arg(long, default_value = "1h", value_parser = humantime::parse_duration)]
        expires: Duration,
        #[command(flatten)]
        remote: Remote,
    },
    /// List the enrolled agents
    List(Remote),
    /// Stop trusting these nodes' agents
    Revoke {
        /// A hostlist
        nodes: String,
        #[command(flatten)]
        remote: Remote,
    },
}

impl Agents {
    pub fn run(self) -> Result<()> {
        let (Self::Invite { remote, .. } | Self::List(remote) | Self::Revoke { remote, .. }) =
            &self;
        let client = remote.client()?;
        match self {
            Self::Invite { nodes, expires, .. } => {
                let invitation = Invitation {
                    nodes,
                    expires_in_seconds: expires.as_secs().try_into().unwrap_or(u32::MAX),
                };
                output::line(
                    client
                        .json::<Secret>(
                            client
                                .request(Method::POST, &["v1", "invitations"])
                                .json(&invitation),
                        )?
                        .token,
                )
            }
            Self::List(_) => {
                let agents = client
                    .json::<AgentList>(client.get(&["v1", "agents"]))?
                    .agents
                    .into_iter();
                let rows = agents.map(|agent| {
                    [
                        output::local_time(agent.enrolled_at),
                        agent.address.to_string(),
                        agent.name,
                    ]
                });
                output::table(["ENROLLED", "ADDRESS", "NODE"], rows)
            }
            Self::Revoke { nodes, .. } => output::outcome(
                &client.json(client.request(Method::DELETE, &["v1", "agents", &nodes]))?,
                false,
            ),
        }
    }
}
