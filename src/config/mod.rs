//! Settings: flags override `WIKIGATE_*` variables, which override the TOML file.

mod load;
mod values;
mod wiki_conf;

use std::{
    collections::BTreeMap,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    num::{NonZeroU16, NonZeroU32},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use values::list;
pub use values::{Peers, Seconds};
use wikigate_core::{
    inventory::Fold,
    job::TimeLimit,
    wiki::{Dialect, HostFormat, checksum::Key},
};
use wikigate_host::files::read_text;

const MIN_TOKEN_BYTES: usize = 16;

/// `docs/settings.md` and `deploy/wikigate.toml` explain each of these.
#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub state_dir: Option<PathBuf>,
    pub database: Option<String>,
    pub replica: Option<String>,
    #[serde(deserialize_with = "list")]
    pub import: Vec<PathBuf>,
    pub history_days: NonZeroU16,
    pub log: String,

    pub http: SocketAddr,
    pub tls_cert: Option<PathBuf>,
    pub tls_key: Option<PathBuf>,
    pub plaintext_tokens: bool,
    pub open_reads: Option<bool>,
    #[serde(deserialize_with = "list")]
    pub http_hosts: Vec<String>,
    #[serde(deserialize_with = "list")]
    pub cors_origins: Vec<String>,
    pub rate_limit: Option<u32>,
    token: Option<String>,
    pub token_file: Option<PathBuf>,
    pub url: Option<String>,
    pub ca_file: Option<PathBuf>,

    pub wiki: SocketAddr,
    wiki_key: Option<String>,
    pub wiki_key_file: Option<PathBuf>,
    #[serde(deserialize_with = "list")]
    pub wiki_peers: Vec<Peers>,
    pub wiki_conf: Option<PathBuf>,
    pub wiki_dialect: Option<Dialect>,
    pub wiki_fold: Fold,
    pub host_format: Option<HostFormat>,
    /// That of `wiki.conf`, which Moab's INITIALIZE may change.
    #[serde(skip)]
    pub first_host_format: Option<HostFormat>,
    #[serde(deserialize_with = "list")]
    pub hide_partition_nodes: Vec<String>,
    #[serde(deserialize_with = "list")]
    pub hide_partition_jobs: Vec<String>,
    #[serde(deserialize_with = "list")]
    pub exclude_partitions: Vec<String>,
    pub event_port: u16,
    pub event_host: Option<String>,
    pub event_backup_host: Option<String>,
    pub event_interval: Seconds,
    pub suspend_requeues: bool,
    pub maui_max_jobs: NonZeroU32,
    pub maui_max_nodes: NonZeroU32,

    pub slurm: bool,
    pub slurm_conf: Option<PathBuf>,
    pub slurm_bin: Option<PathBuf>,
    pub poll_interval: Seconds,
    pub max_age: Seconds,
    pub takeover_after: Seconds,

    pub agents: Option<SocketAddr>,
    pub queue: bool,
    pub default_partition: Option<String>,
    pub partitions: BTreeMap<String, PartitionTimes>,
    pub checkpoint_timeout: Seconds,
    pub report_interval: Seconds,
    pub tree_width: NonZeroU32,
    pub topology: Option<PathBuf>,

    pub clusters: BTreeMap<String, OtherCluster>,
}

/// The time limits of the queue's jobs in one partition.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PartitionTimes {
    /// Without it, a job that names no time gets `max_time`.
    pub default_time: Option<TimeLimit>,
    pub max_time: Option<TimeLimit>,
}

/// Another cluster's gateway, which is read through this one.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct OtherCluster {
    pub url: String,
    pub token_file: Option<PathBuf>,
    pub ca_file: Option<PathBuf>,
}

impl Default for Settings {
    fn default() -> Self {
        let seconds = |count| Seconds(Duration::from_secs(count));
        Self {
            state_dir: None,
            database: None,
            replica: None,
            import: Vec::new(),
            history_days: const { NonZeroU16::new(90).unwrap() },
            log: "info".into(),
            http: ([127, 0, 0, 1], 7380).into(),
            tls_cert: None,
            tls_key: None,
            plaintext_tokens: false,
            open_reads: None,
            http_hosts: Vec::new(),
            cors_origins: Vec::new(),
            rate_limit: None,
            token: None,
            token_file: None,
            url: None,
            ca_file: None,
            wiki: ([127, 0, 0, 1], 7321).into(),
            wiki_key: None,
            wiki_key_file: None,
            wiki_peers: Vec::new(),
            wiki_conf: None,
            wiki_dialect: None,
            wiki_fold: Fold::Adjacent,
            host_format: None,
            first_host_format: None,
            hide_partition_nodes: Vec::new(),
            hide_partition_jobs: Vec::new(),
            exclude_partitions: Vec::new(),
            event_port: 0,
            event_host: None,
            event_backup_host: None,
            event_interval: seconds(10),
            suspend_requeues: false,
            maui_max_jobs: const { NonZeroU32::new(4096).unwrap() },
            maui_max_nodes: const { NonZeroU32::new(5120).unwrap() },
            slurm: false,
            slurm_conf: None,
            slurm_bin: None,
            poll_interval: seconds(2),
            max_age: seconds(60),
            takeover_after: seconds(10),
            agents: None,
            queue: false,
            default_partition: None,
            partitions: BTreeMap::new(),
            checkpoint_timeout: Seconds(Duration::from_secs(300)),
            report_interval: seconds(30),
            tree_width: const { NonZeroU32::new(16).unwrap() },
            topology: None,
            clusters: BTreeMap::new(),
        }
    }
}

impl Settings {
    pub fn state_dir(&self) -> Result<PathBuf> {
        let Some(folder) = &self.state_dir else {
            let users = dirs::state_dir().or_else(dirs::data_local_dir);
            return Ok(users
                .context("there is no home folder: give --state-dir")?
                .join("wikigate"));
        };

        Ok(folder.clone())
    }

    /// The token that the environment or a named file gives.
    pub fn token(&self) -> Result<Option<String>> {
        let token = secret(self.token.as_deref(), self.token_file.as_deref())?;
        token.map(checked_token).transpose()
    }

    pub fn wiki_key(&self) -> Result<Option<Key>> {
        let key = secret(self.wiki_key.as_deref(), self.wiki_key_file.as_deref())?;
        Ok(key.map(|key| key.parse()).transpose()?)
    }

    /// The URL of the server that these settings describe.
    pub fn own_url(&self) -> String {
        let scheme = if self.tls_cert.is_some() {
            "https"
        } else {
            "http"
        };
        format!("{scheme}://{}", reachable(self.http))
    }

    pub fn reads_are_open(&self) -> bool {
        self.open_reads.unwrap_or(self.http.ip().is_loopback())
    }

    /// Refuses a server that would be unsafe, or that could not work.
    pub fn check_server(&self) -> Result<()> {
        let has_key = self.wiki_key()?.is_some();
        ensure!(
            self.wiki.ip().is_loopback() || (has_key && !self.wiki_peers.is_empty()),
            "the Wiki socket listens beyond loopback only with a key (see `wikigate keygen`) \
             and a list in wiki_peers"
        );

        ensure!(
            self.tls_cert.is_some() == self.tls_key.is_some(),
            "tls_cert and tls_key go together"
        );
        let takes_tokens =
            self.http.ip().is_loopback() || self.tls_cert.is_some() || self.plaintext_tokens;
        ensure!(
            takes_tokens || self.reads_are_open(),
            "on {} tokens would cross the network in the clear: set tls_cert and tls_key, \
             or open_reads to serve node reads alone, or plaintext_tokens behind a TLS proxy",
            self.http
        );

        ensure!(
            self.max_age.0 > self.poll_interval.0,
            "max_age must be longer than poll_interval"
        );

        ensure!(
            !(self.queue && self.slurm),
            "queue and slurm exclude each other: only one can keep the jobs"
        );
        ensure!(
            !self.queue || self.agents.is_some(),
            "queue needs agents, which run its jobs: give --agents an address"
        );
        self.check_partitions()
    }

    fn check_partitions(&self) -> Result<()> {
        ensure!(
            self.queue || self.default_partition.is_none(),
            "default_partition and partitions are for the gateway's own queue"
        );
        ensure!(
            self.partitions.is_empty() || self.default_partition.is_some(),
            "partitions needs default_partition, or a job without one would escape their limits"
        );

        for (name, times) in &self.partitions {
            let seconds = |time: TimeLimit| time.finite().unwrap_or(u32::MAX);
            ensure!(
                times.default_time.map_or(0, seconds) <= times.max_time.map_or(u32::MAX, seconds),
                "the default_time of the partition {name} is over its max_time"
            );
        }
        Ok(())
    }
}

/// A value that is given outright comes before one in a file.
fn secret(value: Option<&str>, file: Option<&Path>) -> Result<Option<String>> {
    match (value, file) {
        (Some(value), _) => Ok(Some(value.trim().to_owned())),
        (None, Some(file)) => Ok(Some(read_text(file)?.trim().to_owned())),
        (None, None) => Ok(None),
    }
}

pub fn read_token(path: &Path) -> Result<String> {
    let token = read_text(path)?.trim().to_owned();
    checked_token(token).with_context(|| path.display().to_string())
}

fn checked_token(token: String) -> Result<String> {
    ensure!(
        token.len() >= MIN_TOKEN_BYTES && token.bytes().all(|byte| byte.is_ascii_graphic()),
        "a token is at least {MIN_TOKEN_BYTES} ASCII characters, with no blank"
    );
    Ok(token)
}

/// Where a program on the same machine reaches a listener.
pub fn reachable(mut address: SocketAddr) -> SocketAddr {
    if address.ip().is_unspecified() {
        address.set_ip(match address {
            SocketAddr::V4(_) => Ipv4Addr::LOCALHOST.into(),
            SocketAddr::V6(_) => Ipv6Addr::LOCALHOST.into(),
        });
    }
    address
}
