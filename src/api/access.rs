use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use wikigate_core::actor::Actor;

/// Each role can read and do what the ones before it can, but only `user` and `admin` submit jobs.
#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    ToSchema,
    clap::ValueEnum,
)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    /// Nodes and jobs; also submit and control the jobs of the user whose name the token has
    User,
    /// Nodes, jobs and history
    Read,
    /// Also drain, down and resume
    Operate,
    /// Everything
    Admin,
}

impl Role {
    pub fn name(self) -> &'static str {
        match self {
            Self::User => "user",
            Self::Read => "read",
            Self::Operate => "operate",
            Self::Admin => "admin",
        }
    }
}

/// The name and role of a token.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Caller {
    #[schema(example = "grafana", pattern = "^[A-Za-z0-9._-]{1,63}$")]
    pub name: String,
    pub role: Role,
}

impl Caller {
    pub fn actor(&self) -> Actor {
        match self.role {
            Role::User => Actor::User(self.name.clone()),
            Role::Read | Role::Operate | Role::Admin => Actor::Token(self.name.clone()),
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Token {
    pub name: String,
    pub role: Role,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Timestamp,
    pub created_by: String,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct TokenList {
    pub tokens: Vec<Token>,
}

/// A new token. It is shown this once.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct Secret {
    pub token: String,
}
