use std::{net::SocketAddr, path::PathBuf};

use anyhow::Result;

use wikigate_agent::Options;
use wikigate_core::hostlist::Name;
use wikigate_host::files::expand_home;

use crate::cli::batch::megabytes;

const USUAL_PORT: u16 = 7322;

/// The first start needs a token from `wikigate agents invite`, in WIKIGATE_AGENT_TOKEN or
/// --token-file.
#[derive(clap::Args)]
pub struct Agent {
    /// The address of a gateway's --agents, with the port 7322 unless given; name each replica
    #[arg(
        long,
        env = "WIKIGATE_AGENT_GATEWAY",
        value_name = "HOST[:PORT]",
        value_parser = host_and_port,
        value_delimiter = ',',
        required = true
    )]
    gateway: Vec<String>,
    /// This node's name [default: the host name, up to its first dot]
    #[arg(long, env = "WIKIGATE_AGENT_NAME")]
    name: Option<Name>,
    /// Where other agents and the gateway reach this one
    #[arg(
        long,
        env = "WIKIGATE_AGENT_LISTEN",
        value_name = "ADDR",
        default_value = "0.0.0.0:7323"
    )]
    listen: SocketAddr,
    /// Where it keeps its keys, and what it knows of its jobs
    #[arg(
        long,
        env = "WIKIGATE_AGENT_STATE_DIR",
        value_name = "DIR",
        default_value = "/var/lib/wikigate-agent"
    )]
    state_dir: PathBuf,
    /// A file with the enrolment token
    #[arg(long, env = "WIKIGATE_AGENT_TOKEN_FILE", value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// A folder that broadcasts may write under; may be repeated [default: none]
    #[arg(
        long,
        env = "WIKIGATE_AGENT_WRITE_UNDER",
        value_name = "DIR",
        value_delimiter = ','
    )]
    write_under: Vec<PathBuf>,
    /// Report the size of the file system that holds this
    #[arg(
        long,
        env = "WIKIGATE_AGENT_DISK_PATH",
        value_name = "DIR",
        default_value = "/tmp"
    )]
    disk_path: PathBuf,
    /// Run the jobs of a gateway that has --queue
    #[arg(long, env = "WIKIGATE_AGENT_RUN_JOBS")]
    run_jobs: bool,
    /// Also run jobs as root
    #[arg(long, env = "WIKIGATE_AGENT_ALLOW_ROOT")]
    allow_root: bool,
    /// Run this user's jobs even from a system account, or one that has expired or has no shell; may be repeated
    #[arg(
        long,
        env = "WIKIGATE_AGENT_ALLOW_USER",
        value_name = "NAME",
        value_delimiter = ','
    )]
    allow_user: Vec<String>,
    /// Run only the jobs of this group's members, and of users who are allowed by name
    #[arg(long, env = "WIKIGATE_AGENT_ALLOW_GROUP", value_name = "NAME")]
    allow_group: Option<String>,
    /// The most that jobs' checkpoints may take, in MB or with K, M, G or T [default: half of the disk]
    #[arg(long, env = "WIKIGATE_AGENT_CHECKPOINT_LIMIT", value_name = "SIZE", value_parser = megabytes)]
    checkpoint_limit: Option<u64>,
    /// The most that one user's unreceived messages may take, in MB or with K, M, G or T [default: 1/64 of the memory, at least 256M]
    #[arg(long, env = "WIKIGATE_AGENT_MESSAGE_LIMIT", value_name = "SIZE", value_parser = megabytes)]
    message_limit: Option<u64>,
    /// A program to run in each report interval; the node is drained for as long as it fails
    #[arg(long, env = "WIKIGATE_AGENT_HEALTH_CHECK", value_name = "PROGRAM")]
    health_check: Option<PathBuf>,
    /// A program to run before each job; if it fails, the node is drained and the job requeued
    #[arg(long, env = "WIKIGATE_AGENT_PROLOG", value_name = "PROGRAM")]
    prolog: Option<PathBuf>,
    /// A program to run after each job; if it fails, the node is drained
    #[arg(long, env = "WIKIGATE_AGENT_EPILOG", value_name = "PROGRAM")]
    epilog: Option<PathBuf>,
}

impl Agent {
    pub fn run(self) -> Result<()> {
        crate::cli::start_logging(&std::env::var("WIKIGATE_LOG").unwrap_or("info".into()))?;
        let options = self.into_options()?;

        // A node's cores are for its jobs.
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(2)
            .enable_all()
            .build()?;

        // On this thread, the agent would have to be woken by a worker for every message.
        let ended = runtime.block_on(runtime.spawn(wikigate_agent::run(options)));

        // A thread that waits for a hung file system must not keep the agent from ending.
        runtime.shutdown_background();
        Ok(ended??)
    }

    fn into_options(self) -> Result<Options> {
        let bytes = |megabytes: u64| megabytes.saturating_mul(1 << 20);
        Ok(Options {
            name: self.name.map_or_else(short_host_name, Ok)?,
            gateways: self.gateway,
            listen: self.listen,
            state_dir: expand_home(&self.state_dir),
            token: std::env::var("WIKIGATE_AGENT_TOKEN").ok(),
            token_file: self.token_file.as_deref().map(expand_home),
            write_under: self
                .write_under
                .iter()
                .map(|folder| expand_home(folder))
                .collect(),
            disk_path: self.disk_path,
            run_jobs: self.run_jobs,
            allow_root: self.allow_root,
            allow_users: self.allow_user,
            allow_group: self.allow_group,
            health_check: self.health_check,
            prolog: self.prolog,
            epilog: self.epilog,
            checkpoint_limit: self.checkpoint_limit.map(bytes),
            message_limit: self.message_limit.map(bytes),
        })
    }
}

fn host_and_port(text: &str) -> Result<String, &'static str> {
    let has_port = text.contains(':') && !text.ends_with(']');
    let address = match has_port {
        true => text.to_owned(),
        false => format!("{text}:{USUAL_PORT}"),
    };

    let is_sound = address.rsplit_once(':').is_some_and(|(host, port)| {
        !host.is_empty() && !host.contains('/') && port.parse::<u16>().is_ok()
    });
    is_sound
        .then_some(address)
        .ok_or("it is not HOST or HOST:PORT")
}

fn short_host_name() -> Result<Name> {
    let system = rustix::system::uname();
    let host = system.nodename().to_string_lossy();
    Ok(host.split('.').next().unwrap_or_default().parse()?)
}
