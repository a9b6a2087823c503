use std::{
    env,
    ffi::OsString,
    fs::File,
    io::{self, IsTerminal, Read},
    path::Path,
};

use anyhow::{Context, Result, ensure};
use clap::{Args, Parser};

use super::{directives::Script, inherited, new_job, options::BatchOptions};
use crate::{
    api::{Submission, Variables},
    backend::queue::MAX_SCRIPT_BYTES,
    cli::{Remote, output},
};

/// Options may also be given in `#SBATCH` lines at the top of the script. Those given here win.
#[derive(Args)]
#[command(args_override_self = true)]
pub struct Submit {
    /// The script, and its arguments [default: a script on standard input]
    #[arg(value_name = "SCRIPT", trailing_var_arg = true)]
    script: Vec<String>,
    /// Run this shell command in place of a script
    #[arg(long, value_name = "COMMAND", conflicts_with = "script")]
    wrap: Option<String>,
    /// Run as this user, without your variables; it needs the admin role [default: yourself]
    #[arg(long, visible_alias = "uid", value_name = "NAME")]
    user: Option<String>,
    #[command(flatten)]
    options: BatchOptions,
    #[command(flatten)]
    remote: Remote,
}

#[derive(Parser)]
#[command(no_binary_name = true)]
struct WithDirectives {
    #[command(flatten)]
    submit: Submit,
}

impl Submit {
    pub fn run(self) -> Result<()> {
        let (name, script) = self.read_script()?;
        let options = with_directives(script.options)?;
        let inherited = inherited::capture(options.layout.chdir.as_deref(), self.user.as_deref())?;

        let submission = Submission {
            user: self.user,
            script: Some(script.text.into()),
            arguments: self.script.into_iter().skip(1).map(Into::into).collect(),
            directory: inherited.directory,
            environment: Variables::from_pairs(inherited.environment),
            gid: inherited.gid,
            rlimits: inherited.rlimits,
            umask: Some(inherited.umask),
            output: options.output.map(Into::into),
            error: options.error.map(Into::into),
            hold: options.hold,
            no_requeue: options.no_requeue,
            checkpoint_interval_seconds: options.checkpoint_interval,
            ..options.resources.submission(&options.layout, &name)
        };
        let id = new_job::send(&self.remote.client()?, submission)?;

        // Programs that drive sbatch look for these words.
        match options.parsable {
            true => output::line(id),
            false => output::line(format!("Submitted batch job {id}")),
        }
    }

    /// Returns the job's default name too.
    fn read_script(&self) -> Result<(String, Script)> {
        if let Some(command) = &self.wrap {
            let script = Script {
                text: format!("#!/bin/sh\n{command}\n"),
                options: Vec::new(),
            };
            return Ok(("wrap".into(), script));
        }

        let Some(path) = self.script.first() else {
            ensure!(
                !io::stdin().is_terminal(),
                "name a script, or give a command with --wrap"
            );
            let script =
                read_limited(io::stdin()).context("cannot use the script on standard input")?;
            return Ok(("script".into(), script));
        };

        let script = File::open(path).map_err(Into::into).and_then(read_limited);
        let script = script.with_context(|| format!("cannot use {path}"))?;
        let name = Path::new(path).file_name().unwrap_or_default();
        Ok((name.to_string_lossy().into_owned(), script))
    }
}

fn read_limited(source: impl Read) -> Result<Script> {
    let mut bytes = Vec::new();
    source
        .take(MAX_SCRIPT_BYTES as u64 + 1)
        .read_to_end(&mut bytes)?;
    ensure!(
        bytes.len() <= MAX_SCRIPT_BYTES,
        "it is over the limit of {MAX_SCRIPT_BYTES} bytes"
    );
    Script::read(&bytes)
}

/// Reads the command line again behind the script's options, so that the last of each counts.
fn with_directives(directives: Vec<String>) -> Result<BatchOptions> {
    let after_command = env::args_os().skip(2);
    let words = directives
        .into_iter()
        .map(OsString::from)
        .chain(after_command);
    Ok(WithDirectives::try_parse_from(words)?.submit.options)
}
