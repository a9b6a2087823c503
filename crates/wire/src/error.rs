use std::io;

use serde::{Deserialize, Serialize};

use crate::Version;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("timed out")]
    TimedOut,
    #[error("the connection ended")]
    Closed,
    #[error("the peer runs {theirs}, and this is {ours}: upgrade the older of the two")]
    VersionMismatch { ours: Version, theirs: Version },
    #[error("a message is over the limit of {limit} bytes")]
    TooLarge { limit: usize },
    #[error("a message cannot be encoded: {0}")]
    Encode(#[from] rmp_serde::encode::Error),
    #[error("a message cannot be read: {0}")]
    Decode(#[from] rmp_serde::decode::Error),
    #[error("the seal does not match")]
    BadSeal,
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("this is not a whole enrolment token from `wikigate agents invite`")]
    BadToken,
    #[error("a certificate cannot be made: {0}")]
    Signing(#[from] rcgen::Error),
    #[error("a certificate or key cannot be used: {0}")]
    BadCertificate(String),
}

impl Error {
    pub(crate) fn bad_certificate(cause: impl ToString) -> Self {
        Self::BadCertificate(cause.to_string())
    }

    /// Whether the peer simply went away, as a caller does that has stopped waiting.
    pub fn is_hang_up(&self) -> bool {
        use io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};

        match self {
            Self::Io(error) => matches!(error.kind(), BrokenPipe | ConnectionReset | UnexpectedEof),
            other => matches!(other, Self::Closed),
        }
    }

    pub fn is_refusal(&self, kind: RefusalKind) -> bool {
        matches!(self, Self::Refused(refusal) if refusal.kind == kind)
    }
}

/// A peer's answer when it does not admit a caller, or does not do what was requested.
#[derive(Debug, Clone, Serialize, Deserialize, thiserror::Error)]
#[error("{reason}")]
pub struct Refusal {
    pub kind: RefusalKind,
    pub reason: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum RefusalKind {
    /// Trying again, or trying another gateway, is of no use.
    Denied,
    /// The caller's membership certificate is older than a revocation. A check-in renews it.
    StaleMembership,
    /// It may work later, or elsewhere. A kind that a later release adds is read as this one.
    #[serde(other)]
    Unavailable,
}

impl Refusal {
    pub fn new(kind: RefusalKind, reason: impl ToString) -> Self {
        let reason = reason.to_string();
        Self { kind, reason }
    }

    pub fn denied(reason: impl ToString) -> Self {
        Self::new(RefusalKind::Denied, reason)
    }

    pub fn unavailable(reason: impl ToString) -> Self {
        Self::new(RefusalKind::Unavailable, reason)
    }
}
