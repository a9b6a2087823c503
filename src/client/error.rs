//! Why a request has failed.

use reqwest::StatusCode;

#[derive(Debug, thiserror::Error)]
pub enum RequestError {
    #[error("no answer from {server}: {cause}")]
    Unreachable { server: String, cause: String },
    #[error("no answer from {server}: {cause}; the change may have taken effect")]
    WriteUnanswered { server: String, cause: String },
    #[error("{0} has stopped answering")]
    TimedOut(String),
    #[error("{0} has stopped answering; the change may still take effect")]
    WriteTimedOut(String),
    #[error(
        "this needs a token of that server's: set WIKIGATE_TOKEN, or give the server's --state-dir"
    )]
    NeedsToken,
    #[error(
        "no gateway with a queue is known to run at {0} on this machine: it may be stopped; for \
         one on another machine, set WIKIGATE_TOKEN"
    )]
    NoLocalGateway(String),
    #[error("{detail}")]
    Refused { status: StatusCode, detail: String },
}

impl RequestError {
    /// Whether the server is only away, as during a restart, or its proxy says so.
    pub fn may_pass(&self) -> bool {
        match self {
            Self::NeedsToken | Self::NoLocalGateway(_) => false,
            Self::Refused { status, .. } => matches!(status.as_u16(), 429 | 502..=504),
            _ => true,
        }
    }
}
