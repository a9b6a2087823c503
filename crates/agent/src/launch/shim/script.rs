//! Runs a job's script, with its output in files that are opened as the user.

use std::{
    ffi::OsStr,
    fs::{File, OpenOptions},
    io::Write,
    mem::replace,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use anyhow::{Context, Result};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use tokio::{
    process::{Child, Command},
    time::{Instant, interval_at},
};
use wikigate_wire::{
    Blame, Sender,
    launch::{Down, OpenMode, Script, Up},
    link::OUT_OF_MEMORY,
};

use super::{Downlink, NotStarted, Options, Setup, environment::Environment, status_code};
use crate::launch::{container::Cgroup, rlimits};

/// A script that goes on after a node has failed one of its steps is stopped within this time.
const FAULT_NOTED_WITHIN: Duration = Duration::from_secs(1);
/// A script that ends sooner wakes its supervisor only once.
const START_TOLD_WITHIN: Duration = Duration::from_millis(100);

pub(super) fn path(options: &Options) -> PathBuf {
    options.workspace.folder.join("script")
}

pub(super) async fn run(
    options: &Options,
    setup: &Setup,
    script: &Script,
    environment: Environment,
    sender: &mut Sender,
    downlink: &mut Downlink,
) -> Result<()> {
    let is_restart = setup.launch.attempt.number > 0 && !setup.launch.is_first_run;
    let appends = script
        .open_mode
        .map_or(is_restart, |mode| mode == OpenMode::Append);
    let unclear = |error| setup.fault(Blame::Unclear, error);
    let output = open(script.output.as_path(), appends).map_err(unclear)?;
    let mut errors = match script.error == script.output {
        true => output.try_clone()?,
        false => open(script.error.as_path(), appends).map_err(unclear)?,
    };
    let input = script
        .input
        .as_ref()
        .map(|path| File::open(path.as_path()).with_context(|| format!("cannot open {path}")));
    let input = input.transpose().map_err(unclear)?;

    let (interpreter, option) = interpreter(&script.text);

    let mut command = Command::new(interpreter);
    command
        .args(option)
        .args(super::srun::arguments_for_login_shell(interpreter, option));
    command.arg(path(options)).args(&script.arguments);
    command.env_clear().envs(environment.0);
    command
        .stdin(input.map_or_else(Stdio::null, Stdio::from))
        .stdout(output)
        .stderr(errors.try_clone()?);
    let rlimits = rlimits::Inherited::apply(&setup.launch.context.rlimits)?;
    let mut child = command.spawn().map_err(|cause| NotStarted {
        program: interpreter.display().to_string(),
        cause,
    })?;
    drop(rlimits);

    sender.queue(&Up::Started)?;

    let mut looks = interval_at(Instant::now() + START_TOLD_WITHIN, FAULT_NOTED_WITHIN);
    let mut has_fault = false;
    let mut has_told_of_memory = false;
    let status = loop {
        tokio::select! {
            biased;
            status = child.wait() => break status_code(status?),
            message = downlink.next() => match message? {
                Down::Notice(text) => {
                    // The supervisor, the agent and the gateway may each say so.
                    if text.ends_with(OUT_OF_MEMORY) && replace(&mut has_told_of_memory, true) {
                        continue;
                    }

                    // A full disk must not end the job, and there is nowhere else to say so.
                    let _ = writeln!(errors, "wikigate: {text}");
                }
                Down::SignalScript(name) => signal(&child, name.parse()?),
                _ => {}
            },
            _ = looks.tick(), if !has_fault => {
                if let Some(fault) = setup.noted_fault(options) {
                    has_fault = true;
                    sender.queue(&fault)?;
                }
                sender.flush().await?;
            }
        }
    };

    // The script may have ended before the supervisor has looked.
    let job_cgroup = options.workspace.cgroup.as_ref().map(Cgroup::of_its_job);
    if !has_told_of_memory && job_cgroup.is_some_and(|cgroup| cgroup.has_oom_kill()) {
        let job = setup.launch.attempt.job_id();
        let _ = writeln!(
            errors,
            "wikigate: a process of job {job} was killed: {OUT_OF_MEMORY}"
        );
    }

    let was_terminated = downlink.was_terminated;
    let end = setup.noted_fault(options).unwrap_or(Up::ScriptEnded {
        status,
        was_terminated,
    });
    sender.queue(&end)?;

    if was_terminated {
        sender.flush().await?;
    }
    downlink.await_stragglers().await
}

fn signal(script: &Child, signal: Signal) {
    if let Some(pid) = script.id().and_then(|id| i32::try_from(id).ok()) {
        // This fails only if the script has become another user's.
        let _ = kill(Pid::from_raw(pid), signal);
    }
}

/// Each write goes to the end, so two names for one file do not overwrite each other.
fn open(path: &Path, appends: bool) -> Result<File> {
    let opening = || {
        let file = OpenOptions::new().create(true).append(true).open(path)?;
        if !appends && file.metadata()?.is_file() {
            file.set_len(0)?;
        }
        std::io::Result::Ok(file)
    };
    opening().with_context(|| format!("cannot open {}", path.display()))
}

/// Reads the `#!` line as the kernel does, since the step's folder may not allow programs to run.
fn interpreter(script: &[u8]) -> (&OsStr, Option<&OsStr>) {
    let first_line = script.split(|&byte| byte == b'\n').next();
    let command = first_line.and_then(|line| line.strip_prefix(b"#!"));
    let command = command.unwrap_or(b"/bin/sh").trim_ascii();

    let mut parts = command.splitn(2, |byte| b" \t".contains(byte));
    let program = parts.next().unwrap_or_default();
    let option = parts.next().map(<[u8]>::trim_ascii_start);
    (OsStr::from_bytes(program), option.map(OsStr::from_bytes))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn all_that_follows_the_interpreter_is_one_argument() {
        assert_eq!(
            interpreter(b"#!/bin/bash\necho"),
            ("/bin/bash".as_ref(), None)
        );
        assert_eq!(
            interpreter(b"#! /usr/bin/env  -S a b \n"),
            ("/usr/bin/env".as_ref(), Some("-S a b".as_ref()))
        );
    }
}
