//! The options that only `run` has, and the variables from which `srun` takes their defaults.

use std::{env, ffi::OsString, time::Duration};

use anyhow::{Context, Result, ensure};
use clap::{ArgAction, Args, ValueEnum};
use wikigate_agent::launch::root::{self, Redirections};
use wikigate_core::byte_string::ByteString;
use wikigate_wire::launch::{Mpi, RankOptions, Readers};

use crate::cli::batch::values::distribution;

/// The name that the command was called by. The two differ only in their defaults.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(super) enum Dialect {
    #[default]
    Run,
    Srun,
}

#[derive(Args)]
#[command(next_help_heading = "Ranks")]
pub(super) struct StepOptions {
    /// Allow more ranks than CPUs; a new job then takes one task on each node
    #[arg(short = 'O', long)]
    pub overcommit: bool,
    /// Take only the tasks' CPUs, and leave the rest of their nodes to other steps
    #[arg(long)]
    pub exact: bool,
    /// Share CPUs with other steps, and do not wait for them
    #[arg(long, conflicts_with = "exclusive")]
    pub overlap: bool,
    /// Pass over so many of the job's first nodes
    #[arg(short, long, value_name = "COUNT", conflicts_with_all = ["nodelist", "exclude"])]
    pub relative: Option<usize>,
    /// Only block is supported: ranks are numbered node by node
    #[arg(short = 'm', long, value_name = "METHOD", value_parser = distribution, hide = true)]
    distribution: Option<String>,
    /// With cores, threads or rank, give each rank its own part of the step's CPUs [default: none]
    #[arg(long, alias = "cpu_bind", value_name = "KIND", value_parser = binds_ranks)]
    cpu_bind: Option<bool>,
    /// What to serve [default: PMI, and PMIx unless the program's libraries rule it out]
    #[arg(long, value_name = "KIND")]
    mpi: Option<MpiChoice>,
    /// Start each line of output with its rank
    #[arg(short, long)]
    pub label: bool,
    /// Pass output on without waiting for the end of its line
    #[arg(short, long)]
    unbuffered: bool,
    /// Run rank 0 in a terminal, and drop the other ranks' output
    #[arg(long, conflicts_with_all = ["input", "output", "error", "label"])]
    pty: bool,
    /// Who gets the input: all, none or a rank; or a file for all to read [default: 0]
    #[arg(short, long, value_name = "READERS")]
    input: Option<OsString>,
    /// The file for standard output, with %t for one for each rank
    #[arg(short, long, value_name = "FILE")]
    output: Option<OsString>,
    /// The file for standard error [default: that of --output]
    #[arg(short, long, value_name = "FILE")]
    error: Option<OsString>,
    /// Whether those files are emptied first [default: truncate]
    #[arg(long, value_name = "MODE", value_parser = ["append", "truncate"])]
    open_mode: Option<String>,
    /// Which variables to pass on: ALL, NONE, or a list of ALL, NAME and NAME=VALUE [default: ALL]
    #[arg(long, value_name = "LIST")]
    pub export: Option<OsString>,
    /// Stop all ranks when one fails
    #[arg(short = 'K', long, value_name = "0|1", num_args = 0..=1, require_equals = true, default_missing_value = "1")]
    kill_on_bad_exit: Option<u8>,
    // The parser reads `-K0` and `-K1` as two options each.
    #[arg(short = '0', hide = true, requires = "kill_on_bad_exit")]
    spares_on_bad_exit: bool,
    #[arg(short = '1', hide = true, requires = "kill_on_bad_exit")]
    _kills_on_bad_exit: bool,
    /// Kill the other ranks this long after the first has ended
    #[arg(short = 'W', long, value_name = "SECONDS")]
    wait: Option<u32>,
    /// Do not say that the step waits for others
    #[arg(short = 'Q', long)]
    pub quiet: bool,
    /// Send the program to the nodes first
    #[arg(long)]
    pub bcast: bool,
    #[command(flatten)]
    _without_effect: WithoutEffect,
}

/// Options of `srun` that change no step's ranks or output. Slurm too follows a hint only where it
/// is set up to bind tasks.
#[derive(Args)]
struct WithoutEffect {
    #[arg(long, hide = true, value_parser = ["compute_bound", "memory_bound", "multithread", "nomultithread"])]
    hint: Option<String>,
    #[arg(long, hide = true, value_parser = ["none"])]
    gpu_bind: Option<String>,
    #[arg(short, long, hide = true, action = ArgAction::Count)]
    verbose: u8,
    #[arg(short = 's', long, hide = true)]
    oversubscribe: bool,
    #[arg(short = 'X', long, hide = true)]
    disable_status: bool,
    #[arg(long, hide = true)]
    mail_type: Option<String>,
    #[arg(long, hide = true)]
    mail_user: Option<String>,
}

#[derive(Clone, Copy, ValueEnum)]
enum MpiChoice {
    None,
    #[value(alias = "pmi2")]
    Pmi,
    #[value(aliases = ["pmix_v2", "pmix_v3", "pmix_v4", "pmix_v5"])]
    Pmix,
}

impl StepOptions {
    /// MPI launchers steer `srun` by these variables too.
    pub fn take_srun_defaults(&mut self) -> Result<()> {
        let is_set = |name| env::var_os(name).is_some();
        let is_launcher = is_set("SLURM_EXTERNAL_LAUNCHER");

        self.overcommit |= is_set("SLURM_OVERCOMMIT");
        self.exact |= is_set("SLURM_EXACT");
        self.overlap |= is_set("SLURM_OVERLAP") || is_launcher;
        self.label |= is_set("SLURM_LABELIO") && !self.pty;
        self.unbuffered |= is_set("SLURM_UNBUFFEREDIO");
        self.export = self.export.take().or(env::var_os("SLURM_EXPORT_ENV"));

        or_variable(&mut self.cpu_bind, "SLURM_CPU_BIND", binds_ranks)?;
        or_variable(&mut self.distribution, "SLURM_DISTRIBUTION", distribution)?;
        or_variable(
            &mut self.kill_on_bad_exit,
            "SLURM_KILL_BAD_EXIT",
            str::parse,
        )?;
        or_variable(&mut self.wait, "SLURM_WAIT", str::parse)?;
        if is_launcher {
            self.mpi.get_or_insert(MpiChoice::None);
        }
        or_variable(&mut self.mpi, "SLURM_MPI_TYPE", |text| {
            MpiChoice::from_str(text, false)
        })
    }

    pub fn mpi(&self) -> Option<Mpi> {
        self.mpi.map(|choice| match choice {
            MpiChoice::None => Mpi::None,
            MpiChoice::Pmi => Mpi::Pmi,
            MpiChoice::Pmix => Mpi::Pmix,
        })
    }

    pub fn kills_on_bad_exit(&self) -> bool {
        self.kill_on_bad_exit.is_some_and(|value| value != 0) && !self.spares_on_bad_exit
    }

    pub fn wait(&self) -> Option<Duration> {
        let seconds = self.wait.filter(|&seconds| seconds > 0)?;
        Some(Duration::from_secs(seconds.into()))
    }

    pub fn refuse_unsupported(&self) -> Result<()> {
        let is_per_rank = |pattern: &Option<OsString>| {
            pattern
                .as_ref()
                .is_some_and(|pattern| root::is_per_rank(pattern.as_encoded_bytes()))
        };

        ensure!(
            !self.label || !(is_per_rank(&self.output) || is_per_rank(&self.error)),
            "--label is not supported with a file for each rank or node"
        );
        ensure!(
            !is_per_rank(&self.input),
            "--input is not supported with a file for each rank or node"
        );
        Ok(())
    }

    /// Divides the options for input and output between the nodes and the command itself.
    pub fn streams(&self, dialect: Dialect) -> Result<(RankOptions, Redirections)> {
        self.refuse_unsupported()?;

        let terminal = self.pty.then(root::terminal_size).flatten();
        if self.pty && terminal.is_none() {
            eprintln!("wikigate: --pty is ignored, since the input is not a terminal");
        }

        let output = self.output.clone().map(ByteString::from);
        let error = self.error.clone().map(ByteString::from).or(output.clone());
        let [(node_output, output), (node_error, error)] = [output, error].map(|pattern| {
            match pattern
                .as_ref()
                .is_some_and(|pattern| root::is_per_rank(pattern))
            {
                true => (pattern, None),
                false => (None, pattern),
            }
        });

        let (readers, input) = match terminal {
            Some(_) => (Readers::First, None),
            None => self.readers(dialect),
        };
        let appends = self.open_mode.as_deref() == Some("append");
        let for_nodes = RankOptions {
            binds_ranks: self.cpu_bind.unwrap_or(false),
            is_unbuffered: self.unbuffered,
            readers,
            terminal,
            output: node_output,
            error: node_error,
            appends,
            ..RankOptions::default()
        };
        Ok((
            for_nodes,
            Redirections {
                input,
                output,
                error,
                appends,
            },
        ))
    }

    /// Also returns the file that they read, if it is not the standard input.
    fn readers(&self, dialect: Dialect) -> (Readers, Option<ByteString>) {
        let readers = match self
            .input
            .as_deref()
            .map(|input| (input, input.to_string_lossy()))
        {
            None if dialect == Dialect::Srun => Readers::All,
            None => Readers::First,
            Some((_, word)) if word.eq_ignore_ascii_case("all") => Readers::All,
            Some((_, word)) if word.eq_ignore_ascii_case("none") => Readers::Nobody,
            Some((file, word)) => match word.parse() {
                Ok(0) => Readers::First,
                Ok(rank) => Readers::One(rank),
                Err(_) => return (Readers::All, Some(file.to_owned().into())),
            },
        };
        match root::has_no_input() {
            true => (Readers::Nobody, None),
            false => (readers, None),
        }
    }
}

/// Gives an option that was not on the command line the value of a variable, if that is set.
pub(super) fn or_variable<T, Problem: ToString>(
    option: &mut Option<T>,
    name: &str,
    parse: impl FnOnce(&str) -> Result<T, Problem>,
) -> Result<()> {
    let text = env::var(name).ok().filter(|text| !text.is_empty());
    if let (None, Some(text)) = (&option, text) {
        let value = parse(&text).map_err(|problem| anyhow::Error::msg(problem.to_string()));
        *option = Some(value.with_context(|| format!("{name} is {text:?}"))?);
    }
    Ok(())
}

fn binds_ranks(text: &str) -> Result<bool, &'static str> {
    let mut binds = false;
    for word in text.split(',') {
        match word {
            "q" | "quiet" | "v" | "verbose" => {}
            // A rank then keeps all of the step's CPUs, which include those of its socket.
            "no" | "none" | "socket" | "sockets" | "ldom" | "ldoms" => binds = false,
            "core" | "cores" | "thread" | "threads" | "rank" => binds = true,
            _ => return Err("only none, cores, threads, rank, sockets and ldoms are supported"),
        }
    }
    Ok(binds)
}
