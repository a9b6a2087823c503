//! Running Slurm's programs. Each runs with an argument list, and is killed if its future is dropped.

use std::{ffi::OsStr, io, path::PathBuf, process::Stdio};

use tokio::{
    io::{AsyncRead, AsyncReadExt},
    process::Command,
};

/// Only the part that is filled takes memory. glibc gives a block this large back to the system, and keeps smaller ones.
const JSON_ROOM: usize = 33 << 20;

/// Variables that would change what a command shows or does, or hand it the gateway's secrets.
const FOREIGN_VARIABLES: [&str; 7] = [
    "SQUEUE_",
    "SINFO_",
    "SCANCEL_",
    "SCONTROL_",
    "SBATCH_",
    "SLURM_CLUSTERS",
    "WIKIGATE_",
];

const SIGNS_OF_ABSENCE: [&str; 6] = [
    "timed out",
    "Unable to contact",
    "Zero Bytes",
    "Communication",
    "Connection refused",
    "standby mode",
];

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// Whether the command took effect is not known.
    #[error("Slurm is not answering: {0}")]
    Away(String),
    #[error("Slurm's {what} cannot be read: {why}")]
    Unreadable { what: &'static str, why: String },
    #[error("Slurm refused: {0}")]
    Refused(String),
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    pub fn no_reply() -> Self {
        Self::Away("no reply in time".to_owned())
    }

    /// From what a command printed as it failed.
    pub(crate) fn from_output(text: &str) -> Self {
        let message = summary(text);
        if SIGNS_OF_ABSENCE.iter().any(|sign| message.contains(sign)) {
            Self::Away(message)
        } else {
            Self::Refused(message)
        }
    }

    pub(crate) fn unreadable(what: &'static str, why: impl ToString) -> Self {
        Self::Unreadable {
            what,
            why: why.to_string(),
        }
    }

    pub(crate) fn is_unknown_job(&self) -> bool {
        matches!(self, Self::Refused(message) if message.contains("Invalid job id"))
    }
}

/// The last line. The ones before it are complaints about slurm.conf, which matter only when they are fatal.
fn summary(text: &str) -> String {
    let mut lines = text.lines().rev().filter(|line| !is_noise(line));
    let last = lines
        .next()
        .or(text.lines().next())
        .unwrap_or("the command failed without a word");
    let cause = lines
        .next()
        .filter(|_| last.contains("Unable to process configuration"));
    cause.unwrap_or(last).chars().take(300).collect()
}

/// After a hold or a release has failed, scontrol adds a line about suspending, which may even say that all is well.
fn is_noise(line: &str) -> bool {
    line.trim().is_empty() || line.starts_with('*') || line.starts_with("slurm_suspend error")
}

#[derive(Debug, Clone)]
pub struct Slurm {
    /// The folder of the commands, if they are not on `PATH`.
    bin: Option<PathBuf>,
    conf: Option<PathBuf>,
}

pub(crate) struct Output {
    pub succeeded: bool,
    pub text: String,
    pub errors: String,
}

impl Output {
    pub fn into_text(self) -> Result<String> {
        match self.errors.trim() {
            _ if self.succeeded => Ok(self.text),
            "" => Err(Error::from_output(&self.text)),
            errors => Err(Error::from_output(errors)),
        }
    }
}

impl Slurm {
    pub fn new(bin: Option<PathBuf>, conf: Option<PathBuf>) -> Self {
        Self { bin, conf }
    }

    /// What a command that must succeed prints.
    pub(crate) async fn run(&self, program: &str, arguments: &[&str]) -> Result<String> {
        self.output(program, arguments).await?.into_text()
    }

    pub(crate) async fn output(&self, program: &str, arguments: &[&str]) -> Result<Output> {
        finish(self.command(program).args(arguments)).await
    }

    pub(crate) fn command(&self, program: &str) -> Command {
        let path = self
            .bin
            .as_ref()
            .map_or(program.into(), |folder| folder.join(program));
        let mut command = Command::new(path);

        for (name, _) in std::env::vars_os() {
            let is_foreign = |prefix: &&str| name.as_encoded_bytes().starts_with(prefix.as_bytes());
            if FOREIGN_VARIABLES.iter().any(is_foreign) {
                command.env_remove(name);
            }
        }
        // Without the first, the ranges of a long array are cut short.
        command.env("SLURM_BITSTR_LEN", "0");
        command.env("SLURM_TIME_FORMAT", "%s");
        command.env("SLURM_JSON", "compact");
        command.env("TZ", "UTC");
        command.envs(self.conf.iter().map(|conf| ("SLURM_CONF", conf)));

        command
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        command.kill_on_drop(true);
        command
    }
}

pub(crate) async fn finish(command: &mut Command) -> Result<Output> {
    let is_json = |argument: &OsStr| argument.as_encoded_bytes().starts_with(b"--json");
    let prints_json = command.as_std().get_args().any(is_json);
    let room = if prints_json { JSON_ROOM } else { 0 };

    let work = async {
        let mut child = command.spawn()?;
        let text = read_all(child.stdout.take(), room);
        let errors = read_all(child.stderr.take(), 0);
        let (status, text, errors) = tokio::try_join!(child.wait(), text, errors)?;
        io::Result::Ok(Output {
            succeeded: status.success(),
            text,
            errors,
        })
    };
    let output = work.await;

    output.map_err(|error| {
        Error::Away(format!(
            "cannot run {}: {error}",
            command.as_std().get_program().display()
        ))
    })
}

/// One job name that is not UTF-8 must not hide the whole queue, so stray bytes are replaced.
async fn read_all(pipe: Option<impl AsyncRead + Unpin>, room: usize) -> io::Result<String> {
    let mut bytes = Vec::with_capacity(room);
    pipe.ok_or(io::ErrorKind::BrokenPipe)?
        .read_to_end(&mut bytes)
        .await?;

    Ok(String::from_utf8(bytes)
        .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned()))
}
