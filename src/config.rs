//! Settings: flags override `WIKIGATE_*` variables, which override the TOML file.

use std::{
    fmt,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    num::{NonZeroU16, NonZeroU32},
    path::{Path, PathBuf},
    str::FromStr,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use ipnet::IpNet;
use serde::{Deserialize, Deserializer, de};

use wikigate_core::{
    inventory::Fold,
    wiki::{Dialect, HostFormat, checksum::Key},
};
use wikigate_host::files::read_text;

const SYSTEM_FILE: &str = "/etc/wikigate/wikigate.toml";
const MIN_TOKEN_BYTES: usize = 16;

/// `deploy/wikigate.toml` explains each of these.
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
    pub wiki_dialect: Option<Dialect>,
    pub wiki_fold: Fold,
    pub host_format: Option<HostFormat>,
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

    pub slurm: bool,
    pub slurm_conf: Option<PathBuf>,
    pub slurm_bin: Option<PathBuf>,
    pub poll_interval: Seconds,
    pub max_age: Seconds,
    pub takeover_after: Seconds,

    pub agents: Option<SocketAddr>,
    pub report_interval: Seconds,
    pub tree_width: NonZeroU32,
    pub topology: Option<PathBuf>,

    pub clusters: std::collections::BTreeMap<String, OtherCluster>,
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
            wiki_dialect: None,
            wiki_fold: Fold::Adjacent,
            host_format: None,
            hide_partition_nodes: Vec::new(),
            hide_partition_jobs: Vec::new(),
            exclude_partitions: Vec::new(),
            event_port: 0,
            event_host: None,
            event_backup_host: None,
            event_interval: seconds(10),
            slurm: false,
            slurm_conf: None,
            slurm_bin: None,
            poll_interval: seconds(2),
            max_age: seconds(60),
            takeover_after: seconds(10),
            agents: None,
            report_interval: seconds(30),
            tree_width: const { NonZeroU32::new(16).unwrap() },
            topology: None,
            clusters: Default::default(),
        }
    }
}

impl Settings {
    /// Reads the file, or the system's if there is one, and then the environment.
    pub fn load(file: Option<&Path>) -> Result<Self> {
        let mut builder = config::Config::builder();
        if let Some(path) = file.or(Some(Path::new(SYSTEM_FILE)).filter(|path| path.exists())) {
            let text = read_text(path)?;
            builder = builder.add_source(config::File::from_str(&text, config::FileFormat::Toml));
        }
        let variables = std::env::vars_os()
            .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        let own = variables
            .filter(|(name, _)| name != "WIKIGATE_CONFIG" && !name.starts_with("WIKIGATE_AGENT_"));
        let environment = config::Environment::with_prefix("WIKIGATE")
            .ignore_empty(true)
            .source(Some(own.collect()));
        builder
            .add_source(environment)
            .build()
            .and_then(config::Config::try_deserialize)
            .map_err(|error| {
                // A syntax error quotes the line, which may hold a secret.
                let text = error.to_string();
                let lines: Vec<_> = text
                    .lines()
                    .filter(|line| !line.contains(" |") && !line.is_empty())
                    .collect();
                match text.split_once(", expected one of `state_dir`") {
                    Some((start, _)) => anyhow::anyhow!(
                        "{} in the settings file or a WIKIGATE_ variable",
                        start.replace("field", "setting")
                    ),
                    None => anyhow::anyhow!("bad settings: {}", lines.join(": ")),
                }
            })
    }

    pub fn state_dir(&self) -> Result<PathBuf> {
        let users = || {
            Some(
                dirs::state_dir()
                    .or_else(dirs::data_local_dir)?
                    .join("wikigate"),
            )
        };
        let folder = self
            .state_dir
            .clone()
            .or_else(users)
            .context("there is no home folder: give --state-dir")?;
        ensure!(
            !folder.starts_with("~"),
            "state_dir starts with ~, which only a shell expands: give the whole path"
        );
        Ok(folder)
    }

    /// The token that the environment or a named file gives.
    pub fn token(&self) -> Result<Option<String>> {
        secret(&self.token, &self.token_file)?
            .map(checked_token)
            .transpose()
    }

    pub fn wiki_key(&self) -> Result<Option<Key>> {
        Ok(secret(&self.wiki_key, &self.wiki_key_file)?
            .map(|key| key.parse())
            .transpose()?)
    }

    /// The URL of the server that these settings describe.
    pub fn own_url(&self) -> String {
        format!(
            "{}://{}",
            if self.tls_cert.is_some() {
                "https"
            } else {
                "http"
            },
            reachable(self.http)
        )
    }

    pub fn reads_are_open(&self) -> bool {
        self.open_reads.unwrap_or(self.http.ip().is_loopback())
    }

    /// Refuses a server that would be unsafe, or that could not work.
    pub fn check_server(&self) -> Result<()> {
        if !self.wiki.ip().is_loopback()
            && (self.wiki_key()?.is_none() || self.wiki_peers.is_empty())
        {
            bail!(
                "the Wiki socket listens beyond loopback only with a key (see `wikigate keygen`) and a list in wiki_peers"
            );
        }
        ensure!(
            self.tls_cert.is_some() == self.tls_key.is_some(),
            "tls_cert and tls_key go together"
        );
        if !self.http.ip().is_loopback()
            && self.tls_cert.is_none()
            && !self.plaintext_tokens
            && !self.reads_are_open()
        {
            bail!(
                "on {} tokens would cross the network in the clear: set tls_cert and tls_key, \
                 or open_reads to serve node reads alone, or plaintext_tokens behind a TLS proxy",
                self.http
            );
        }
        ensure!(
            self.max_age.0 > self.poll_interval.0,
            "max_age must be longer than poll_interval"
        );
        Ok(())
    }
}

pub fn read_token(path: &Path) -> Result<String> {
    checked_token(read_text(path)?.trim().to_owned()).with_context(|| path.display().to_string())
}

fn checked_token(token: String) -> Result<String> {
    let is_fit =
        token.len() >= MIN_TOKEN_BYTES && token.bytes().all(|byte| byte.is_ascii_graphic());
    ensure!(
        is_fit,
        "a token is at least {MIN_TOKEN_BYTES} ASCII characters, with no blank"
    );
    Ok(token)
}

/// Where a program on the same machine reaches a listener.
pub fn reachable(mut address: SocketAddr) -> SocketAddr {
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() {
            Ipv4Addr::LOCALHOST.into()
        } else {
            Ipv6Addr::LOCALHOST.into()
        });
    }
    address
}

fn secret(value: &Option<String>, file: &Option<PathBuf>) -> Result<Option<String>> {
    let text = value
        .clone()
        .map(Ok)
        .or_else(|| file.as_deref().map(read_text))
        .transpose()?;
    Ok(text.map(|text| text.trim().to_owned()))
}

/// From a tenth of a second to a day.
#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(try_from = "f64")]
pub struct Seconds(pub Duration);

impl TryFrom<f64> for Seconds {
    type Error = &'static str;

    fn try_from(seconds: f64) -> Result<Self, Self::Error> {
        let in_range = (0.1..=86_400.0).contains(&seconds);
        in_range
            .then(|| Self(Duration::from_secs_f64(seconds)))
            .ok_or("expected from 0.1 to 86400 seconds")
    }
}

/// An address, or a network such as `10.0.0.0/24`.
#[derive(Debug, Clone, Copy)]
pub struct Peers(pub IpNet);

impl FromStr for Peers {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let network = text
            .parse()
            .or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
        network
            .map(Self)
            .map_err(|_| "expected an IP address or a network such as 10.0.0.0/24")
    }
}

/// A TOML list, or the commas of an environment variable.
fn list<'de, T: FromStr<Err: fmt::Display>, D: Deserializer<'de>>(
    input: D,
) -> Result<Vec<T>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected a list of strings")]
    enum Written {
        Joined(String),
        List(Vec<String>),
    }
    let items = match Written::deserialize(input)? {
        Written::Joined(text) => text
            .split_terminator(',')
            .map(|item| item.trim().to_owned())
            .collect(),
        Written::List(items) => items,
    };
    items
        .iter()
        .map(|item| {
            item.parse()
                .map_err(|error| de::Error::custom(format!("{item:?}: {error}")))
        })
        .collect()
}
