//! One long-lived `scontrol`, which takes a command in a fifth of the time that a new one needs.

use std::{
    io,
    process::Stdio,
    time::{Duration, Instant},
};

use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    process::{Child, ChildStderr, ChildStdin, Command},
};

use crate::{Call, Error, Output, Result};

/// scontrol answers a word that it does not know on its error stream, which marks the end of the errors before it.
const END_MARK: &str = "wikigate-end-of-command";
/// An scontrol that is built without readline cuts a longer line short.
const MAX_LINE_BYTES: usize = 4000;
/// scontrol reads slurm.conf only once, and keeps every line in its history, so it is replaced after this long.
const LIFETIME: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Session(Option<Process>);

struct Process {
    child: Child,
    input: ChildStdin,
    errors: BufReader<ChildStderr>,
    started_at: Instant,
}

impl Session {
    /// The line that stands for a call, if it is an update of a job that scontrol would read the same way.
    pub fn line_for(call: Call<'_>) -> Option<String> {
        let ["--", words @ ..] = call.arguments else {
            return None;
        };
        let updates_job = matches!(words, ["update", job, ..] if job.starts_with("JobId="));

        let line = words.join(" ");
        let is_safe = line.len() <= MAX_LINE_BYTES && words.iter().all(|word| is_plain(word));
        (updates_job && is_safe).then_some(line)
    }

    /// `scontrol` is started if none is running. If the future is dropped, scontrol is killed.
    pub async fn run(&mut self, scontrol: Command, line: &str) -> Result<Output> {
        let errors = self.exchange(scontrol, line).await;
        let errors = errors.map_err(|error| Error::Away(format!("scontrol broke off: {error}")))?;
        Ok(Output {
            succeeded: errors.trim().is_empty(),
            text: String::new(),
            errors,
        })
    }

    async fn exchange(&mut self, scontrol: Command, line: &str) -> io::Result<String> {
        let mut kept = self.0.take();
        let is_usable = kept.as_mut().is_some_and(Process::is_usable);
        let mut process = match kept {
            Some(process) if is_usable => process,
            _ => Process::start(scontrol).await?,
        };

        let errors = process.exchange(line).await?;
        self.0 = Some(process);
        Ok(errors)
    }
}

/// Whether a word means the same on scontrol's line as in its arguments.
fn is_plain(word: &str) -> bool {
    !word.is_empty()
        && word
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "=,._-[]:@".contains(c))
}

impl Process {
    async fn start(mut scontrol: Command) -> io::Result<Self> {
        let mut child = scontrol
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .spawn()?;
        let input = child.stdin.take().ok_or(io::ErrorKind::BrokenPipe)?;
        let errors = child.stderr.take().ok_or(io::ErrorKind::BrokenPipe)?;
        let mut process = Self {
            child,
            input,
            errors: BufReader::new(errors),
            started_at: Instant::now(),
        };

        // What it says about slurm.conf as it starts is not the answer to any command.
        process.exchange("").await?;
        Ok(process)
    }

    fn is_usable(&mut self) -> bool {
        self.started_at.elapsed() < LIFETIME && matches!(self.child.try_wait(), Ok(None))
    }

    async fn exchange(&mut self, line: &str) -> io::Result<String> {
        self.input
            .write_all(format!("{line}\n{END_MARK}\n").as_bytes())
            .await?;

        let mut errors = String::new();
        loop {
            let mut bytes = Vec::new();
            self.errors.read_until(b'\n', &mut bytes).await?;

            match String::from_utf8_lossy(&bytes) {
                line if line.is_empty() => return Err(io::Error::other(errors.trim().to_owned())),
                line if line.contains(END_MARK) => return Ok(errors),
                line => errors.push_str(&line),
            }
        }
    }
}
