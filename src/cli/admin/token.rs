use anyhow::Result;
use reqwest::Method;

use crate::cli::{Remote, output};
use crate::{
    api::{Caller, Role, Secret, TokenList},
    client::Client,
};

#[derive(clap::Subcommand)]
pub(in crate::cli) enum Token {
    /// Create a token, and print it this once
    Create {
        /// Who or what holds it, for the history
        name: String,
        #[arg(long, default_value = "read")]
        role: Role,
        #[command(flatten)]
        remote: Remote,
    },
    /// List the named tokens
    List(Remote),
    /// Revoke a token, on every replica
    Revoke {
        name: String,
        #[command(flatten)]
        remote: Remote,
    },
}

impl Token {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Create { name, role, remote } => {
                create(&remote.client()?, &Caller { name, role })
            }
            Self::List(remote) => list(&remote.client()?),
            Self::Revoke { name, remote } => revoke(&remote.client()?, &name),
        }
    }
}

fn create(client: &Client, holder: &Caller) -> Result<()> {
    let request = client.request(Method::POST, &["v1", "tokens"]).json(holder);
    let secret: Secret = client.json(request)?;
    output::line(secret.token)
}

fn list(client: &Client) -> Result<()> {
    let list: TokenList = client.json(client.get(&["v1", "tokens"]))?;
    let rows = list.tokens.into_iter().map(|token| {
        let created_at = output::local_time(token.created_at);
        [
            token.name,
            token.role.name().into(),
            created_at,
            token.created_by,
        ]
    });
    output::table(["NAME", "ROLE", "CREATED", "BY"], rows)
}

fn revoke(client: &Client, name: &str) -> Result<()> {
    client.send(client.request(Method::DELETE, &["v1", "tokens", name]))?;
    output::line(format!("revoked {name}"))
}
