//! All of Slurm's commands. Each runs with an argument list, and is killed if its future is dropped.

mod control;
pub mod jobs;
mod partitions;
mod probe;
mod will_run;

use std::{collections::BTreeMap, io, path::PathBuf, process::Stdio};

pub use partitions::{Partition, Partitions};
pub use probe::Probe;
use tokio::{
    io::{AsyncRead, AsyncReadExt},
    process::Command,
};
pub use will_run::Forecast;

use wikigate_core::{
    import::{self, Format, Import},
    job::{Job, JobId},
};

/// `job_submit.lua` puts this before the comment of a job that its owner holds.
pub const OWNER_HOLD: &str = "[held] ";

/// Only the part that is filled takes memory. glibc gives a block this large back to the system, and keeps smaller ones.
const JSON_ROOM: usize = 33 << 20;

/// This reason is all that makes a job's steps wait for its prolog, and a hold would overwrite it.
pub const IN_PROLOG: &str = "Prolog";

#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    /// Whether the command took effect is not known.
    #[error("Slurm is not answering: {0}")]
    Away(String),
    #[error("{0}")]
    Failed(String),
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, Clone)]
pub struct Slurm {
    /// The folder of the commands, if they are not on `PATH`.
    bin: Option<PathBuf>,
    conf: Option<PathBuf>,
}

/// The lines of `scontrol show config`.
#[derive(Debug, Clone, Default)]
pub struct Config(BTreeMap<String, String>);

impl Config {
    pub fn get(&self, key: &str) -> &str {
        self.0.get(key).map_or("", String::as_str)
    }

    pub fn lists(&self, key: &str, wanted: &str) -> bool {
        self.get(key).split(',').any(|item| {
            item.trim_start_matches("job_submit/")
                .eq_ignore_ascii_case(wanted)
        })
    }
}

impl Slurm {
    pub fn new(bin: Option<PathBuf>, conf: Option<PathBuf>) -> Self {
        Self { bin, conf }
    }

    /// The year and month of the commands' release.
    pub async fn version(&self) -> Result<(u32, u32)> {
        let text = self.run("scontrol", &["--version"]).await?;
        let mut numbers = text
            .split([' ', '.'])
            .filter_map(|part| part.trim().parse().ok());
        numbers
            .next()
            .zip(numbers.next())
            .ok_or_else(|| Error::Failed(format!("unknown version: {}", text.trim())))
    }

    /// Answers at once when the controller is down, where other commands hang.
    pub async fn ping(&self) -> Result<()> {
        match self.output("scontrol", &["ping"]).await? {
            (_, text, _) if text.contains(" is UP") => Ok(()),
            (_, text, errors) => Err(Error::Away(summary(if text.is_empty() {
                &errors
            } else {
                &text
            }))),
        }
    }

    pub async fn config(&self) -> Result<Config> {
        let text = self.run("scontrol", &["show", "config"]).await?;
        let pairs = text.lines().filter_map(|line| line.split_once(" = "));
        Ok(Config(
            pairs
                .map(|(key, value)| (key.trim().to_owned(), value.trim().to_owned()))
                .collect(),
        ))
    }

    pub async fn nodes(&self, version: (u32, u32)) -> Result<Import> {
        let text = match version {
            (..23, _) => self.run("sinfo", &["--all", "--json"]).await?,
            _ => {
                self.run("scontrol", &["--all", "--json", "show", "nodes"])
                    .await?
            }
        };
        tokio::task::block_in_place(|| import::read_live(&text, Format::SlurmJson))
            .map_err(unreadable("nodes"))
    }

    /// A few nodes, as text: on 22.05, JSON is always the whole cluster.
    pub async fn some_nodes(&self, hostlist: &str) -> Result<Import> {
        let text = self
            .run(
                "scontrol",
                &[
                    "--all",
                    "--details",
                    "--oneliner",
                    "--",
                    "show",
                    "nodes",
                    hostlist,
                ],
            )
            .await?;
        import::read_live(&text, Format::Scontrol).map_err(unreadable("nodes"))
    }

    pub async fn partitions(&self) -> Result<Partitions> {
        Ok(partitions::read(
            &self
                .run("scontrol", &["--all", "--oneliner", "show", "partitions"])
                .await?,
        ))
    }

    pub async fn jobs(&self, partitions: &Partitions, now: i64) -> Result<Vec<Job>> {
        self.read_jobs(&[], partitions, now).await
    }

    pub async fn job(&self, id: JobId, partitions: &Partitions, now: i64) -> Result<Option<Job>> {
        // The whole array is read, since its running tasks count against its limit.
        match self
            .read_jobs(&[&format!("--jobs={}", id.number)], partitions, now)
            .await
        {
            Err(error) if error.is_unknown_job() => Ok(None),
            jobs => Ok(jobs?.into_iter().find(|job| job.id == id)),
        }
    }

    async fn read_jobs(
        &self,
        filter: &[&str],
        partitions: &Partitions,
        now: i64,
    ) -> Result<Vec<Job>> {
        let text = self
            .run(
                "squeue",
                &[&["--json", "--all", "--states=all"], filter].concat(),
            )
            .await?;
        tokio::task::block_in_place(|| jobs::read(&text, partitions, now))
            .map_err(unreadable("jobs"))
    }

    async fn run(&self, program: &str, arguments: &[&str]) -> Result<String> {
        match self.output(program, arguments).await? {
            (true, text, _) => Ok(text),
            (false, text, errors) => {
                Err(Error::from_message(summary(if errors.trim().is_empty() {
                    &text
                } else {
                    &errors
                })))
            }
        }
    }

    /// Whether it succeeded, its output and its errors.
    async fn output(&self, program: &str, arguments: &[&str]) -> Result<(bool, String, String)> {
        let mut command = Command::new(
            self.bin
                .as_ref()
                .map_or(program.into(), |folder| folder.join(program)),
        );
        // These would change what a command shows or does, or hand it our secrets.
        const FOREIGN: [&str; 6] = [
            "SQUEUE_",
            "SINFO_",
            "SCANCEL_",
            "SCONTROL_",
            "SBATCH_",
            "WIKIGATE_",
        ];
        for (name, _) in std::env::vars_os() {
            if FOREIGN
                .iter()
                .any(|prefix| name.as_encoded_bytes().starts_with(prefix.as_bytes()))
            {
                command.env_remove(name);
            }
        }
        command.envs([
            ("SLURM_BITSTR_LEN", "0"),
            ("SLURM_TIME_FORMAT", "%s"),
            ("SLURM_JSON", "compact"),
            ("TZ", "UTC"),
        ]);
        command.envs(self.conf.iter().map(|conf| ("SLURM_CONF", conf)));
        command
            .args(arguments)
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true);
        let finish = async {
            let mut child = command.spawn()?;
            let room = if arguments.contains(&"--json") {
                JSON_ROOM
            } else {
                0
            };
            let (text, errors) = (
                read_all(child.stdout.take(), room),
                read_all(child.stderr.take(), 0),
            );
            tokio::try_join!(async { Ok(child.wait().await?.success()) }, text, errors)
        };
        finish
            .await
            .map_err(|error: io::Error| Error::Away(format!("cannot run {program}: {error}")))
    }
}

async fn read_all(pipe: Option<impl AsyncRead + Unpin>, room: usize) -> io::Result<String> {
    let mut bytes = Vec::with_capacity(room);
    pipe.ok_or(io::ErrorKind::BrokenPipe)?
        .read_to_end(&mut bytes)
        .await?;
    Ok(String::from_utf8(bytes)
        .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned()))
}

impl Error {
    fn from_message(message: String) -> Self {
        const AWAY: [&str; 6] = [
            "timed out",
            "Unable to contact",
            "Zero Bytes",
            "Communication",
            "Connection refused",
            "standby mode",
        ];
        if AWAY.iter().any(|sign| message.contains(sign)) {
            Self::Away(message)
        } else {
            Self::Failed(message)
        }
    }

    fn is_unknown_job(&self) -> bool {
        self.to_string().contains("Invalid job id")
    }
}

/// The last line. The ones before it are complaints about slurm.conf, which matter only when they are fatal.
fn summary(text: &str) -> String {
    let mut lines = text
        .lines()
        .rev()
        .filter(|line| !line.trim().is_empty() && !line.starts_with('*'));
    let last = lines.next().unwrap_or("the command failed without a word");
    let cause = lines
        .next()
        .filter(|_| last.contains("Unable to process configuration"));
    cause.unwrap_or(last).chars().take(300).collect()
}

fn unreadable<E: std::fmt::Display>(what: &str) -> impl Fn(E) -> Error {
    move |error| Error::Away(format!("its {what} cannot be read: {error}"))
}
