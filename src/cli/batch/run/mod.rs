//! `wikigate run`, which is also a job's `srun`.

mod demand;
mod job;
mod ledger;
mod options;
mod placement;
mod shell;
mod srun_lines;
mod step_name;
mod surrounding;

use std::{
    env,
    ffi::OsString,
    os::unix::ffi::OsStringExt,
    path::{Path, PathBuf},
    process::ExitCode,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use clap::{Args, FromArgMatches};
use wikigate_agent::launch::root::{self, EndRules, Labels, Signals};
use wikigate_core::job::TimeLimit;
use wikigate_pmi::Program;
use wikigate_wire::launch::{Mpi, RankOptions, Ranks, StepRequest};

use self::{
    demand::Wishes,
    job::Job,
    options::{Dialect, StepOptions},
    surrounding::Surrounding,
};
use super::{
    export::Export,
    inherited,
    new_job::JobOfRanks,
    options::{Layout, Resources},
};
use crate::cli::Remote;

/// It is printed after the word `slurm`. Open MPI reads the number, and chooses its options by that.
const SRUN_VERSION: &str = concat!("22.05 options, in wikigate ", env!("CARGO_PKG_VERSION"));

/// Inside a job, the ranks run on that job's nodes. Anywhere else, they are a job of their own.
#[derive(Args)]
#[command(args_override_self = true, infer_long_args = true)]
pub struct Run {
    /// The program, and its arguments
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    layout: Layout,
    /// Run as this user, which needs the admin role [default: yourself]
    #[arg(long, visible_alias = "uid", value_name = "NAME")]
    user: Option<String>,
    #[command(flatten)]
    resources: Resources,
    #[command(flatten)]
    step: StepOptions,
    #[command(flatten)]
    remote: Remote,
    #[arg(skip)]
    dialect: Dialect,
}

impl Run {
    pub fn is_called_as_srun() -> bool {
        let program = env::args_os().next().map(PathBuf::from);
        program.is_some_and(|program| program.ends_with("srun"))
    }

    pub fn srun() -> Result<ExitCode> {
        let mut run = Self::from_arg_matches(&Self::srun_command().get_matches())?;

        run.dialect = Dialect::Srun;
        run.step.take_srun_defaults()?;
        demand::take_srun_defaults(&mut run.layout, &mut run.resources)?;
        run.refuse_heterogeneous()?;
        run.run()
    }

    /// Names the options that `srun` would refuse in a script, as far as they are spelled out there.
    pub fn srun_problems(script: &[u8]) -> Vec<String> {
        srun_lines::problems(Self::srun_command(), script, |matches| {
            let run = Self::from_arg_matches(matches)?;
            run.refuse_heterogeneous()?;
            run.step.refuse_unsupported()?;
            demand::refuse_unsupported(&run.resources)
        })
    }

    fn refuse_heterogeneous(&self) -> Result<()> {
        ensure!(
            self.command.iter().all(|word| word != ":"),
            "a step with several programs, separated by a colon, is not supported"
        );
        Ok(())
    }

    fn srun_command() -> clap::Command {
        let command = Self::augment_args(clap::Command::new("srun"));
        command.display_name("slurm").version(SRUN_VERSION)
    }

    pub fn run(self) -> Result<ExitCode> {
        let surrounding = Surrounding::find()?;
        ensure!(
            surrounding.is_none() || self.user.is_none(),
            "--user is for a new job, and this command runs inside one"
        );
        let (mut request, options) = self.prepare(surrounding.as_ref())?;

        let counted = surrounding.as_ref().map(|job| {
            job.blame_node(step_name::next(
                &job.folder,
                &request.context.directory,
                &self.command,
            ))
        });
        let counted = counted
            .transpose()
            .context("cannot count this command among the job's")?;
        if let Some(counted) = &counted {
            request.ranks.options.number = counted.number;
            request.ranks.name = Some(counted.name);
            request.ranks.has_twin = counted.has_twin;
        }

        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()?;
        let signals = runtime.block_on(async { Signals::catch(surrounding.is_some()) })?;
        let job = match &surrounding {
            Some(surrounding) => Job::Surrounding(surrounding.access.clone()),
            None => self.submit(&request)?,
        };

        let status =
            runtime.block_on(self.run_in(&job, surrounding.as_ref(), request, options, signals));
        // A read of the standard input may never return.
        runtime.shutdown_background();
        Ok(status?.into())
    }

    /// What the nodes must know, and what only this command must.
    fn prepare(&self, surrounding: Option<&Surrounding>) -> Result<(StepRequest, root::Options)> {
        let mut context = inherited::capture(self.layout.chdir.as_deref(), self.user.as_deref())?;
        if let Some(export) = &self.step.export {
            Export::parse(export).apply(&mut context);
        }

        let name = &self.command[0];
        let directory = context.directory.as_path();
        let executable = self
            .step
            .bcast
            .then(|| find(name, Path::new(".")))
            .transpose();
        let executable = executable.with_context(|| format!("cannot send {}", name.display()))?;
        let program_here = executable.clone().or_else(|| find(name, directory).ok());

        let (stream_options, redirections) = self.step.streams(self.dialect)?;
        let options = root::Options {
            labels: match (self.step.label, self.dialect) {
                (false, _) => Labels::None,
                (true, Dialect::Run) => Labels::Plain,
                (true, Dialect::Srun) => Labels::Aligned,
            },
            redirections,
            end_rules: self.end_rules(surrounding.is_some()),
            exists_here: directory.is_dir() && program_here.is_some(),
            job_folder: surrounding.map(|job| job.folder.clone()),
            executable,
        };

        let mpi = self
            .step
            .mpi()
            .or_else(|| root::mpi_for(program_here.as_deref()?));
        let mpi = mpi.unwrap_or(match stream_options.terminal {
            // What is typed there may be Open MPI's `mpirun`, which fails if it seems to be a rank.
            Some(_) => Mpi::None,
            None if self.is_single_rank(surrounding) => Mpi::Pmi,
            None => Mpi::Both,
        });
        let gpus_per_task = self.resources.gpus_per_task.as_deref();
        let ranks = Ranks {
            programs: vec![self.program()],
            executable: options
                .executable
                .as_deref()
                .map(root::describe_executable)
                .transpose()?,
            ends_job: surrounding.is_none(),
            options: RankOptions {
                name: self.resources.job_name.clone(),
                mpi,
                cpus_per_task: self.resources.cpus_per_task,
                gpus_per_task: gpus_per_task.map(demand::gpu_count).transpose()?,
                ..stream_options
            },
            ..Ranks::default()
        };
        let request = StepRequest {
            context,
            ranks,
            overcommit: self.step.overcommit,
            ..StepRequest::default()
        };
        Ok((request, options))
    }

    fn program(&self) -> Program {
        let words = self.command.iter().map(|word| word.clone().into_vec());
        Program {
            command: words.map(Into::into).collect(),
            ranks: self.layout.ntasks.unwrap_or(0),
            directory: None,
        }
    }

    /// It says no if that is not known before the step is placed.
    fn is_single_rank(&self, surrounding: Option<&Surrounding>) -> bool {
        let layout = &self.layout;
        match (layout.ntasks, surrounding) {
            (Some(tasks), _) => tasks == 1,
            (None, _) if layout.ntasks_per_node.is_some() => false,
            (None, Some(job)) => job.access.capacity.nodes().map(|node| node.cpus).eq([1]),
            (None, None) => {
                layout.nodes.is_none() && layout.nodelist.is_none() && self.resources.gpus.is_none()
            }
        }
    }

    /// The agents keep a job of its own to its time limit.
    fn end_rules(&self, is_inside_job: bool) -> EndRules {
        let limit = self.resources.time.and_then(TimeLimit::finite);
        EndRules {
            takes_highest_status: self.dialect == Dialect::Srun,
            kills_on_bad_exit: self.step.kills_on_bad_exit(),
            time_limit: limit
                .filter(|_| is_inside_job)
                .map(|seconds| Duration::from_secs(seconds.into())),
            wait: self.step.wait(),
        }
    }

    fn submit(&self, request: &StepRequest) -> Result<Job> {
        let job = JobOfRanks {
            program: &self.command[0],
            layout: &self.layout,
            resources: &self.resources,
            context: &request.context,
            user: self.user.as_deref(),
            overcommit: self.step.overcommit,
        };

        let client = Arc::new(self.remote.client()?);
        let id = job.submit(&client)?;
        Ok(Job::Own { client, id })
    }

    async fn run_in(
        &self,
        job: &Job,
        surrounding: Option<&Surrounding>,
        mut request: StepRequest,
        options: root::Options,
        mut signals: Signals,
    ) -> Result<u8> {
        let admitting = async {
            let claim = match surrounding {
                Some(job) => job.place(&self.wishes(job), &mut request).await?,
                None => None,
            };
            anyhow::Ok((claim, job.permit(&request).await?))
        };
        let admitted = tokio::select! {
            admitted = admitting => admitted,
            status = signals.next_status() => {
                job.withdraw().await;
                return Ok(status);
            }
        };

        let running = async {
            let (_claim, permit) = admitted?;
            root::run(request, permit, options, signals, async |request| {
                job.permit(request).await
            })
            .await
        };
        let status = running.await;
        if status.is_err() {
            job.withdraw().await;
        }
        status
    }

    fn wishes<'a>(&'a self, job: &'a Surrounding) -> Wishes<'a> {
        Wishes {
            dialect: self.dialect,
            layout: &self.layout,
            resources: &self.resources,
            step: &self.step,
            job: &job.access,
        }
    }
}

fn find(program: &OsString, directory: &Path) -> Result<PathBuf> {
    Ok(root::find_program(
        program,
        env::var_os("PATH").unwrap_or_default(),
        &std::path::absolute(directory)?,
    )?)
}
