//! The `wiki.conf` of Slurm's `sched/wiki2`, which has the syntax of slurm.conf.

use std::str::FromStr;

use super::slurm_conf::syntax::{logical_lines, pairs};
use crate::{
    hostlist::excerpt,
    wiki::{HostFormat, checksum::Key},
};

/// What a file leaves out is `None` or empty.
#[derive(Default)]
pub struct WikiConf {
    pub key: String,
    pub event_host: Option<String>,
    pub event_backup_host: Option<String>,
    pub event_port: Option<u16>,
    pub event_seconds: Option<u16>,
    pub host_format: Option<HostFormat>,
    pub excluded_partitions: Vec<String>,
    pub partitions_with_hidden_jobs: Vec<String>,
    pub partitions_with_hidden_nodes: Vec<String>,
    /// `JobPriority=run`: Slurm started jobs without waiting for the scheduler.
    pub lets_jobs_run: bool,
}

/// It never quotes the file beyond a setting's name, since the file holds a key.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum BadWikiConf {
    #[error("line {0} is not of the form Name=value")]
    Syntax(usize),
    #[error("line {0}: {1} is not a setting of wiki.conf")]
    Unknown(usize, String),
    #[error("line {0}: {1} must be {2}")]
    Value(usize, String, &'static str),
    #[error("it has no AuthKey")]
    NoKey,
}

impl FromStr for WikiConf {
    type Err = BadWikiConf;

    fn from_str(text: &str) -> Result<Self, BadWikiConf> {
        let mut conf = Self::default();
        for (origin, line) in logical_lines(text) {
            for pair in pairs(&line) {
                let (name, value) = pair.map_err(|_| BadWikiConf::Syntax(origin.line))?;
                conf.set(origin.line, name, value)?;
            }
        }

        if conf.key.is_empty() {
            return Err(BadWikiConf::NoKey);
        }
        Ok(conf)
    }
}

impl WikiConf {
    fn set(&mut self, line: usize, name: &str, value: &str) -> Result<(), BadWikiConf> {
        let wrong = |expected| BadWikiConf::Value(line, name.to_owned(), expected);
        let number = || value.parse().map_err(|_| wrong("a number up to 65535"));
        let names = || {
            value
                .split_terminator(',')
                .map(|name| name.trim().to_owned())
                .collect()
        };

        match name.to_ascii_lowercase().as_str() {
            "authkey" => self.key = key(value).ok_or_else(|| wrong("a number"))?,
            "ehost" => self.event_host = Some(value.to_owned()),
            "ehostbackup" => self.event_backup_host = Some(value.to_owned()),
            "eport" => self.event_port = Some(number()?),
            "jobaggregationtime" => self.event_seconds = Some(number()?),
            "excludepartitions" => self.excluded_partitions = names(),
            "hidepartitionjobs" => self.partitions_with_hidden_jobs = names(),
            "hidepartitionnodes" => self.partitions_with_hidden_nodes = names(),
            "hostformat" => {
                self.host_format = Some(match value {
                    "0" => HostFormat::List,
                    "1" => HostFormat::Tasks,
                    "2" => HostFormat::Nodes,
                    _ => return Err(wrong("0, 1 or 2")),
                });
            }
            "jobpriority" => {
                self.lets_jobs_run = match value.to_ascii_lowercase().as_str() {
                    "hold" => false,
                    "run" => true,
                    _ => return Err(wrong("hold or run")),
                };
            }
            _ => return Err(BadWikiConf::Unknown(line, excerpt(name))),
        }
        Ok(())
    }
}

/// wiki2 kept the low 32 bits of a long number. It took a word for the key 0, which anybody can guess.
fn key(text: &str) -> Option<String> {
    match text.parse::<i64>() {
        Ok(number) if !text.starts_with('0') => Some((number as u32).to_string()),
        _ => text.parse::<Key>().ok().map(|_| text.to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_reads_as_slurm_read_it() {
        let text = "# Moab\r\nauthkey = 4294967338 # long\r\nEPort=15017 EHost=tux0\nHostFormat=2\n\
                    HidePartitionJobs=\"debug,\\\nviz\"\nJobPriority=HOLD\n";
        let conf: WikiConf = text.parse().unwrap();

        assert_eq!(conf.key, "42");
        assert_eq!(
            (conf.event_host.as_deref(), conf.event_port),
            (Some("tux0"), Some(15017))
        );
        assert_eq!(conf.host_format, Some(HostFormat::Nodes));
        assert_eq!(conf.partitions_with_hidden_jobs, ["debug", "viz"]);
    }

    #[test]
    fn an_error_names_its_cause_and_never_the_key() {
        let error = |text: &str| text.parse::<WikiConf>().err().unwrap().to_string();

        assert_eq!(error("EPort=1"), "it has no AuthKey");
        assert_eq!(
            error("\nAuthKey=secret"),
            "line 2: AuthKey must be a number"
        );
        assert_eq!(
            error("AuthKey 1234"),
            "line 1 is not of the form Name=value"
        );
        assert_eq!(
            error("AuthKey=1 Port=2"),
            "line 1: Port is not a setting of wiki.conf"
        );
    }
}
