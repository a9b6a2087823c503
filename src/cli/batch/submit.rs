use std::{
    env,
    ffi::OsString,
    fs::File,
    io::{self, IsTerminal, Read},
    os::unix::ffi::OsStrExt,
    path::Path,
    process::ExitCode,
};

use anyhow::{Context, Result, bail, ensure};
use clap::{Args, Parser};

use super::{
    batch_options::BatchOptions, directives::Directives, export::Export, inherited, new_job,
    script::Script, wait,
};
use crate::{
    api::{Submission, Variables},
    backend::queue::MAX_SCRIPT_BYTES,
    cli::{Remote, output},
    client::RequestError,
};

const MAX_NAMED_PROBLEMS: usize = 50;

/// Options may also be given in `#SBATCH` lines at the top of the script. Those given here win.
#[derive(Args)]
#[command(args_override_self = true)]
pub struct Submit {
    /// The script, and its arguments [default: a script on standard input]
    #[arg(value_name = "SCRIPT", trailing_var_arg = true)]
    script: Vec<OsString>,
    /// Run this shell command in place of a script
    #[arg(long, value_name = "COMMAND", conflicts_with = "script")]
    wrap: Option<OsString>,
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
    pub fn run(mut self) -> Result<ExitCode> {
        let (name, mut script) = self.read_script()?;
        let mut directives = Directives::read(&script.words);
        directives.read_variables();
        if !directives.options.is_empty() {
            self.options = with_directives(directives.options)?;
        }

        let mut problems = std::mem::take(&mut script.problems);
        problems.extend(directives.problems);
        problems.extend(super::Run::srun_problems(&script.text));
        if !self.options.ignore_pbs {
            problems.extend(script.foreign_lines);
        }

        let mut submission = self.submission(&name, script.text)?;
        if !problems.is_empty() {
            problems.truncate(MAX_NAMED_PROBLEMS);
            problems.extend(self.gateways_objection(submission));
            return refuse(&problems);
        }

        let options = &self.options;
        let client = self.remote.client()?;
        if options.test_only {
            new_job::check(&client, &mut submission)?;
            output::line("The job would be accepted")?;
            return Ok(ExitCode::SUCCESS);
        }

        let id = new_job::send(&client, submission)?;
        self.announce(&id)?;
        match options.wait {
            true => Ok(wait::for_end(&client, &id)?.into()),
            false => Ok(ExitCode::SUCCESS),
        }
    }

    fn submission(&self, default_name: &str, script: Vec<u8>) -> Result<Submission> {
        let options = &self.options;
        let mut context =
            inherited::capture(options.layout.chdir.as_deref(), self.user.as_deref())?;
        inherited::leave_surrounding_job(&mut context);
        let export = options.export.as_deref().map(Export::parse);
        if let Some(export) = &export {
            export.apply(&mut context);
        }

        let mut submission = Submission {
            user: self.user.clone(),
            script: Some(script[..].into()),
            arguments: self
                .script
                .iter()
                .skip(1)
                .cloned()
                .map(Into::into)
                .collect(),
            directory: context.directory,
            submit_directory: env::current_dir().ok().map(Into::into),
            environment: Variables::from_pairs(context.environment),
            gid: context.gid,
            rlimits: context.rlimits,
            umask: Some(context.umask),
            ..options.submission(default_name)
        };
        submission.login_environment |= export.is_some_and(|it| it.wants_login_environment());
        Ok(submission)
    }

    /// What the gateway has against the rest of a job that is refused already. Its silence adds nothing.
    fn gateways_objection(&self, mut submission: Submission) -> Option<String> {
        submission.script = Some("#!".into());
        let error = new_job::check(&self.remote.client().ok()?, &mut submission).err()?;
        match error.downcast() {
            Ok(RequestError::Refused { detail, .. }) => Some(detail),
            _ => None,
        }
    }

    fn announce(&self, id: &str) -> Result<()> {
        let options = &self.options;
        if !options.quiet {
            for note in options.notes() {
                eprintln!("wikigate: {note}");
            }
        }

        // Programs that drive sbatch look for these words.
        match (options.parsable, options.quiet) {
            (true, _) => output::line(id),
            (false, true) => Ok(()),
            (false, false) => output::line(format!("Submitted batch job {id}")),
        }
    }

    /// Returns the job's default name too.
    fn read_script(&self) -> Result<(String, Script)> {
        if let Some(command) = &self.wrap {
            let script = Script {
                text: [b"#!/bin/sh\n", command.as_bytes(), b"\n"].concat(),
                ..Script::default()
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
        let script = script.with_context(|| format!("cannot use {}", path.display()))?;
        let name = Path::new(path).file_name().unwrap_or_default();
        Ok((name.to_string_lossy().into_owned(), script))
    }
}

fn refuse(problems: &[String]) -> Result<ExitCode> {
    for problem in problems {
        eprintln!("wikigate: {}", output::printable(problem));
    }
    bail!("the job was not submitted")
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
fn with_directives(directives: Vec<OsString>) -> Result<BatchOptions> {
    let after_command = env::args_os().skip(2);
    let words = directives.into_iter().chain(after_command);
    Ok(WithDirectives::try_parse_from(words)?.submit.options)
}
