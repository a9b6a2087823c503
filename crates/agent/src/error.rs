use std::{io, path::PathBuf};

use wikigate_core::hostlist::Name;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why the agent cannot start, or cannot answer a request.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("no gateway is given")]
    NoGateway,
    #[error("--write-under takes absolute paths, not {}", .0.display())]
    RelativeFolder(PathBuf),
    #[error("a health check, prolog or epilog needs an absolute path, not {}", .0.display())]
    RelativeProgram(PathBuf),
    #[error("the first health check has not ended")]
    HealthUnknown,
    #[error(
        "this node has not enrolled: give a token from `wikigate agents invite` in \
         WIKIGATE_AGENT_TOKEN or --token-file"
    )]
    NoToken,
    #[error("{} is the identity of {found}, not of {wanted}", path.display())]
    OtherNodesIdentity {
        path: PathBuf,
        found: Name,
        wanted: Name,
    },
    #[error("{} is damaged: remove it, and enrol again", .0.display())]
    DamagedIdentity(PathBuf),
    #[error("cannot measure {}: {cause}", path.display())]
    MeasureDisk { path: PathBuf, cause: io::Error },
    #[error("cannot measure this node: {0}")]
    Measure(#[from] sysinfo::Error),
    /// A file, a folder or the listening address cannot be used.
    #[error("{0:#}")]
    Host(anyhow::Error),
    #[error(transparent)]
    Wire(#[from] wikigate_wire::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl From<anyhow::Error> for Error {
    fn from(error: anyhow::Error) -> Self {
        Self::Host(error)
    }
}
