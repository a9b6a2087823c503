use std::{net::SocketAddr, path::PathBuf};

use wikigate_core::hostlist::Name;

pub struct Options {
    pub name: Name,
    /// As `host:port`. They are tried in turn.
    pub gateways: Vec<String>,
    pub listen: SocketAddr,
    pub state_dir: PathBuf,
    pub token: Option<String>,
    pub token_file: Option<PathBuf>,
    /// The only folders that a broadcast may write under.
    pub write_under: Vec<PathBuf>,
    /// A path on the file system whose size is reported.
    pub disk_path: PathBuf,
    /// Whether it runs the jobs of a gateway's own queue.
    pub run_jobs: bool,
    pub allow_root: bool,
    /// Users whose jobs it runs even if their accounts would be refused.
    pub allow_users: Vec<String>,
    /// Other users must be in this group.
    pub allow_group: Option<String>,
    /// The most bytes of checkpoints that it keeps. By default, half of their file system.
    pub checkpoint_limit: Option<u64>,
    /// The most bytes of messages that it holds for one user's ranks.
    pub message_limit: Option<u64>,
    /// Programs that the agent runs: regularly, and before and after each job.
    pub health_check: Option<PathBuf>,
    pub prolog: Option<PathBuf>,
    pub epilog: Option<PathBuf>,
}
