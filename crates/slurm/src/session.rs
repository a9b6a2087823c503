//! One long-lived `scontrol`, which takes a command in a fifth of the time that a new one needs.

use std::{io, process::Stdio};

use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    process::{Child, ChildStderr, ChildStdin},
};

use crate::{Error, Result, Slurm};

/// scontrol answers a word that it does not know on its error stream, which marks the end of the errors before it.
const END_MARK: &str = "wikigate-end-of-command";
/// An scontrol that is built without readline cuts a longer line short.
const MAX_LINE_BYTES: usize = 4000;
/// scontrol keeps every line in its history, so it is replaced after this many.
const MAX_COMMANDS: usize = 2000;

pub struct Session {
    slurm: Slurm,
    process: Option<Process>,
}

struct Process {
    child: Child,
    input: ChildStdin,
    errors: BufReader<ChildStderr>,
    commands: usize,
}

impl Session {
    pub fn new(slurm: Slurm) -> Self {
        Self {
            slurm,
            process: None,
        }
    }

    /// Runs one scontrol command that prints nothing. If the future is dropped, scontrol is killed.
    pub async fn run(&mut self, words: &[String]) -> Result<()> {
        let line = words.join(" ");
        if line.len() > MAX_LINE_BYTES || !words.iter().all(|word| is_plain(word)) {
            let words: Vec<&str> = words.iter().map(String::as_str).collect();
            return self.slurm.scontrol(&words).await;
        }

        let errors = self.exchange(&line).await;
        match errors.map_err(|error| Error::Away(format!("scontrol broke off: {error}")))? {
            errors if errors.trim().is_empty() => Ok(()),
            errors => Err(Error::from_output(&errors)),
        }
    }

    /// Ends scontrol, so that the next command runs with the present configuration.
    pub fn close(&mut self) {
        self.process = None;
    }

    async fn exchange(&mut self, line: &str) -> io::Result<String> {
        let mut kept = self.process.take();
        let is_usable = kept.as_mut().is_some_and(Process::is_usable);
        let mut process = match kept {
            Some(process) if is_usable => process,
            _ => Process::start(&self.slurm).await?,
        };

        let errors = process.exchange(line).await?;
        self.process = Some(process);
        Ok(errors)
    }
}

/// Whether a word means the same on scontrol's line as in its arguments.
fn is_plain(word: &str) -> bool {
    !word.is_empty()
        && word
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "=,._-[]".contains(c))
}

impl Process {
    async fn start(slurm: &Slurm) -> io::Result<Self> {
        let mut child = slurm
            .command("scontrol")
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .spawn()?;
        let input = child.stdin.take().ok_or(io::ErrorKind::BrokenPipe)?;
        let errors = child.stderr.take().ok_or(io::ErrorKind::BrokenPipe)?;
        let mut process = Self {
            child,
            input,
            errors: BufReader::new(errors),
            commands: 0,
        };

        // What it says about slurm.conf as it starts is not the answer to any command.
        process.exchange("").await?;
        Ok(process)
    }

    fn is_usable(&mut self) -> bool {
        self.commands < MAX_COMMANDS && matches!(self.child.try_wait(), Ok(None))
    }

    async fn exchange(&mut self, line: &str) -> io::Result<String> {
        self.commands += 1;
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
