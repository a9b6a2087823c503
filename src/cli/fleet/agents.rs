use std::time::Duration;

use anyhow::Result;
use reqwest::Method;

use crate::{
    api::{AgentList, Invitation, Revocation, Secret},
    cli::{Remote, output},
    client::Client,
};

#[derive(clap::Subcommand)]
pub enum Agents {
    /// Print a token with which each of these nodes can enrol once
    Invite {
        /// A hostlist, or a selection such as '@batch'
        nodes: String,
        /// How long it lasts, such as 10m or 2d
        #[arg(long, default_value = "1h", value_parser = humantime::parse_duration)]
        expires: Duration,
        /// Let these agents run only this user's jobs; give it for a token that you hand to a user
        #[arg(long, value_name = "NAME")]
        user: Option<String>,
        #[command(flatten)]
        remote: Remote,
    },
    /// List the enrolled agents
    List(Remote),
    /// Stop trusting these nodes' agents
    Revoke {
        /// A hostlist, or a selection such as '@batch'
        nodes: String,
        #[command(flatten)]
        remote: Remote,
    },
}

impl Agents {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Invite {
                nodes,
                expires,
                user,
                remote,
            } => invite(&remote.client()?, nodes, expires, user),
            Self::List(remote) => list(&remote.client()?),
            Self::Revoke { nodes, remote } => revoke(&remote.client()?, nodes),
        }
    }
}

fn invite(client: &Client, nodes: String, expires: Duration, user: Option<String>) -> Result<()> {
    let invitation = Invitation {
        nodes,
        user,
        // The gateway refuses a time that is too long, and names the limit.
        expires_in_seconds: expires.as_secs().try_into().unwrap_or(u32::MAX),
    };

    let request = client.request(Method::POST, &["v1", "invitations"]);
    let secret: Secret = client.json(request.json(&invitation))?;
    output::line(secret.token)
}

fn list(client: &Client) -> Result<()> {
    let list: AgentList = client.json(client.get(&["v1", "agents"]))?;
    let rows = list.agents.into_iter().map(|agent| {
        let enrolled = output::local_time(agent.enrolled_at);
        let confinement = agent.confinement.map_or("-".into(), |by| {
            format!("{},{},{}", by.cpus, by.memory, by.processes)
        });
        [enrolled, agent.address.to_string(), confinement, agent.name]
    });

    output::table(["ENROLLED", "ADDRESS", "CONFINEMENT", "NODE"], rows)
}

fn revoke(client: &Client, nodes: String) -> Result<()> {
    let request = client.request(Method::POST, &["v1", "revocations"]);
    let request = request.json(&Revocation { nodes });
    output::outcome(&client.json(request)?, false)
}
