//! Running Slurm's programs. Each runs with an argument list, and is killed if its future is dropped.

use std::{io, path::PathBuf, process::Stdio, time::Duration};

use async_trait::async_trait;
use tokio::{
    io::{AsyncRead, AsyncReadExt},
    process::Command,
    sync::Mutex,
    time::timeout,
};

use crate::{Call, Commands, Error, Output, Result, Slurm, session::Session};

/// For a command whose work does not grow with the cluster. With its controller down, Slurm gives up after 9 s.
pub(crate) const SHORT_TIMEOUT: Duration = Duration::from_secs(12);
/// For reading all nodes or all jobs.
pub(crate) const LONG_TIMEOUT: Duration = Duration::from_secs(120);

/// Only the part that is filled takes memory. glibc gives a block this large back to the system, and keeps smaller ones.
const JSON_ROOM: usize = 33 << 20;

/// Variables that would change what a command shows or does, or hand it the gateway's secrets.
const FOREIGN_VARIABLES: [&str; 8] = [
    "SQUEUE_",
    "SINFO_",
    "SCANCEL_",
    "SCONTROL_",
    "SBATCH_",
    "SACCT_",
    "SLURM_CLUSTERS",
    "WIKIGATE_",
];

impl Slurm {
    pub(crate) async fn call(&self, limit: Duration, call: Call<'_>) -> Result<Output> {
        let output = timeout(limit, self.0.run(call)).await;
        output.unwrap_or_else(|_| Err(Error::no_reply()))
    }

    pub(crate) async fn output(
        &self,
        limit: Duration,
        program: &str,
        arguments: &[&str],
    ) -> Result<Output> {
        let call = Call {
            program,
            arguments,
            format: None,
        };
        self.call(limit, call).await
    }

    /// What a command that must succeed prints.
    pub(crate) async fn run(
        &self,
        limit: Duration,
        program: &str,
        arguments: &[&str],
    ) -> Result<String> {
        self.output(limit, program, arguments).await?.into_text()
    }
}

/// The programs that are installed on this machine.
pub(crate) struct Programs {
    bin: Option<PathBuf>,
    conf: Option<PathBuf>,
    session: Mutex<Session>,
}

#[async_trait]
impl Commands for Programs {
    async fn run(&self, call: Call<'_>) -> Result<Output> {
        let mut command = self.command(call.program);
        if let Some(line) = Session::line_for(call) {
            return self.session.lock().await.run(command, &line).await;
        }

        command.args(call.arguments);
        command.envs(call.format.map(|format| ("SQUEUE_FORMAT2", format)));
        let prints_json = call.arguments.iter().any(|word| word.starts_with("--json"));
        let output = finish(&mut command, if prints_json { JSON_ROOM } else { 0 }).await;

        let path = command.as_std().get_program().display();
        output.map_err(|error| Error::Away(format!("cannot run {path}: {error}")))
    }
}

impl Programs {
    pub fn new(bin: Option<PathBuf>, conf: Option<PathBuf>) -> Self {
        Self {
            bin,
            conf,
            session: Mutex::default(),
        }
    }

    fn command(&self, program: &str) -> Command {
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

async fn finish(command: &mut Command, room: usize) -> io::Result<Output> {
    let mut child = command.spawn()?;
    let text = read_all(child.stdout.take(), room);
    let errors = read_all(child.stderr.take(), 0);

    let (status, text, errors) = tokio::try_join!(child.wait(), text, errors)?;
    Ok(Output {
        succeeded: status.success(),
        text,
        errors,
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
