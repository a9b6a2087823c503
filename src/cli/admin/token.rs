use anyhow::Result;
use reqwest::Method;

use crate::api::{Caller, Role, Secret, TokenList};
use crate::cli::{Remote, output};

#[derive(clap::Subcommand)]
pub enum Token {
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
        let (Self::Create { remote, .. } | Self::List(remote) | Self::Revoke { remote, .. }) =
            &self;
        let client = remote.client()?;
        match self {
            Self::Create { name, role, .. } => {
                let secret: Secret = client.json(
                    client
                        .request(Method::POST, &["v1", "tokens"])
                        .json(&Caller { name, role }),
                )?;
                output::line(secret.token)
            }
            Self::List(_) => {
                let tokens = client
                    .json::<TokenList>(client.get(&["v1", "tokens"]))?
                    .tokens
                    .into_iter();
                let rows = tokens.map(|token| {
                    [
                        token.name,
                        token.role.name().into(),
                        output::local_time(token.created_at),
                        token.created_by,
                    ]
                });
                output::table(["NAME", "ROLE", "CREATED", "BY"], rows)
            }
            Self::Revoke { name, .. } => {
                client.send(client.request(Method::DELETE, &["v1", "tokens", &name]))?;
                output::line(format!("revoked {name}"))
            }
        }
    }
}
