//! Starts the processes of this node's ranks.

use std::{
    ffi::OsStr,
    fs::File,
    io::{self, Write},
    ops::Range,
    os::{fd::AsRawFd, unix::ffi::OsStrExt},
    path::PathBuf,
    process::Stdio,
};

use anyhow::{Context, Result};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use pty_process::Pty;
use rustix::{
    fs::{MemfdFlags, memfd_create},
    io::{FdFlags, fcntl_setfd},
    thread::sched_setaffinity,
};
use tokio::{
    net::UnixStream,
    process::{Child, Command},
};
use wikigate_core::byte_string::ByteString;
use wikigate_pmi::{Program, Rank, World};
use wikigate_wire::launch::{Mpi, RankOptions, Ranks};

use super::{input::pty_size, pmix::Pmix, variables};
use crate::launch::{
    container::cpu_set,
    program_path,
    rank_files::{self, Writer},
    rlimits,
    shim::{NotStarted, Options, Setup, environment::Environment},
};

const PMI_CLIENT_LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libwikigate_pmi.so"));

pub(super) struct Starter<'a> {
    setup: &'a Setup,
    options: &'a RankOptions,
    world: &'a World,
    local_ranks: Range<Rank>,
    environment: Environment,
    /// Ranks inherit the library as a file in memory, which works where /tmp is `noexec`.
    pmi_library: Option<File>,
    pub pmix: Option<Pmix>,
}

pub(super) struct Started {
    pub rank: Rank,
    pub child: Child,
    pub socket: UnixStream,
    pub terminal: Option<Pty>,
}

impl<'a> Starter<'a> {
    pub fn new(
        shim: &Options,
        setup: &'a Setup,
        ranks: &'a Ranks,
        world: &'a World,
        mut environment: Environment,
    ) -> Result<Self> {
        let mpi = ranks.options.mpi;
        let workspace = &shim.workspace;
        let folder = workspace
            .shared_memory
            .as_ref()
            .unwrap_or(&workspace.folder);
        variables::describe_step(&mut environment, setup, ranks, &world.mapping);
        variables::name_open_mpi_folders(&mut environment, folder);
        if mpi != Mpi::None {
            variables::name_open_mpi_job(&mut environment, setup.launch.step);
        }

        let mut pmi_library = None;
        if matches!(mpi, Mpi::Pmi | Mpi::Both) {
            let mut library = File::from(memfd_create("libwikigate_pmi.so", MemfdFlags::empty())?);
            library.write_all(PMI_CLIENT_LIBRARY)?;
            let size = world.mapping.size();
            variables::offer_pmi(&mut environment, ranks, size, library.as_raw_fd());
            pmi_library = Some(library);
        }

        let start_pmix = || Pmix::start(setup, ranks, world, folder);
        let pmix = match mpi {
            Mpi::None | Mpi::Pmi => Err("wikigate serves PMI and not PMIx".into()),
            Mpi::Pmix => Ok(start_pmix().context("cannot serve PMIx")?),
            Mpi::Both => {
                start_pmix().map_err(|error| format!("wikigate cannot serve PMIx: {error}"))
            }
        };
        match &pmix {
            Ok(_) => variables::offer_pmix(&mut environment),
            Err(_) if mpi == Mpi::None || world.mapping.size() == 1 => {}
            Err(cause) => variables::refuse_pmix(&mut environment, cause),
        }

        Ok(Self {
            setup,
            options: &ranks.options,
            world,
            local_ranks: world.mapping.ranks_on(setup.ticket.position),
            environment,
            pmi_library,
            pmix: pmix.ok(),
        })
    }

    pub fn start_all(&self, programs: &[Program]) -> Result<Vec<Started>> {
        // The PMIx library must not work under the user's limits.
        let own_variables = self.local_ranks.clone().map(|rank| self.variables_of(rank));
        let own_variables = own_variables.collect::<Result<Vec<_>>>()?;
        let mut commands = Vec::from_iter(programs.iter().map(|program| self.command(program)));

        let _rlimits = rlimits::Inherited::apply(&self.setup.launch.context.rlimits)?;
        make_room_for_descriptors(self.local_ranks.len() as u64)?;

        let start = |(rank, variables): (Rank, Environment)| {
            let command = commands.get_mut(self.world.app_number(rank));
            let command = command.context("a rank has no program")?;
            self.start(rank, command.envs(variables.0))
        };
        self.local_ranks
            .clone()
            .zip(own_variables)
            .map(start)
            .collect()
    }

    fn variables_of(&self, rank: Rank) -> Result<Environment> {
        let gpus = self.options.gpus_per_task.map(|each| {
            let mut parts = self.setup.ticket.gpus.chunks(each.max(1) as usize);
            parts.nth(self.local_rank(rank)).unwrap_or_default()
        });
        let mut variables = variables::describe_rank(rank, &self.local_ranks, gpus);

        if let Some(pmix) = &self.pmix {
            variables.0.extend(pmix.admit(rank)?);
        }
        Ok(variables)
    }

    /// Given a path, the standard library starts a process without copying this one.
    fn locate(&self, program: &Program) -> PathBuf {
        let name = OsStr::from_bytes(program.command.first().map_or(&[], |name| name));
        if name.as_bytes().contains(&b'/') {
            return name.into();
        }

        let folders = self.environment.get("PATH").unwrap_or_default().to_owned();
        let directory = self.setup.launch.context.directory.as_path();
        program_path::find(name, folders, directory).unwrap_or(name.into())
    }

    /// What all the ranks of one program have in common. Each of them sets the same further variables.
    fn command(&self, program: &Program) -> Command {
        let mut words = program.command.iter().map(|word| OsStr::from_bytes(word));

        let mut command = Command::new(self.locate(program));
        command.arg0(words.next().unwrap_or_default()).args(words);
        command.env_clear().envs(&self.environment.0);
        if let Some(directory) = &program.directory {
            command.current_dir(OsStr::from_bytes(directory));
        }
        command
    }

    fn start(&self, rank: Rank, command: &mut Command) -> Result<Started> {
        // Only this thread starts processes, so no other rank inherits this end before it is closed.
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        if self.pmi_library.is_some() {
            fcntl_setfd(&theirs, FdFlags::empty())?;
            command.env("PMI_FD", theirs.as_raw_fd().to_string());
            command.env("PMI_RANK", rank.to_string());
        }
        if self.options.binds_ranks {
            self.bind_next_process(rank)?;
        }

        let program = command.as_std().get_program().display().to_string();
        let (spawned, terminal) = match self.options.terminal.filter(|_| rank == 0) {
            Some(size) => {
                let (terminal, device) = pty_process::open().context("cannot open a terminal")?;
                terminal.resize(pty_size(size))?;
                let spawned = copy_for_terminal(command.as_std()).spawn(device);
                (spawned.map_err(as_io_error), Some(terminal))
            }
            None => {
                self.connect_streams(rank, command)?;
                (command.spawn(), None)
            }
        };

        Ok(Started {
            rank,
            child: spawned.map_err(|cause| NotStarted { program, cause })?,
            socket: UnixStream::from_std(ours)?,
            terminal,
        })
    }

    /// The ranks share the step's CPUs evenly, and take turns if they are more.
    fn bind_next_process(&self, rank: Rank) -> io::Result<()> {
        let cpus = &self.setup.cpus;
        let each = (cpus.len() / self.local_ranks.len()).max(1);
        match cpus.chunks(each).cycle().nth(self.local_rank(rank)) {
            Some(own) => Ok(sched_setaffinity(None, &cpu_set(own))?),
            None => Ok(()),
        }
    }

    fn connect_streams(&self, rank: Rank, command: &mut Command) -> Result<()> {
        let reads = self.options.readers.includes(rank) && self.world.spawner.is_none();
        command.stdin(if reads { Stdio::piped() } else { Stdio::null() });

        let stream = |pattern: &Option<ByteString>| match pattern {
            _ if self.options.terminal.is_some() => Ok(Stdio::null()),
            Some(pattern) => self.open(pattern, rank).map(Stdio::from),
            None => Ok(Stdio::piped()),
        };
        command.stdout(stream(&self.options.output)?);
        command.stderr(stream(&self.options.error)?);
        Ok(())
    }

    /// Only the first rank to use a file may empty it.
    fn open(&self, pattern: &ByteString, rank: Rank) -> Result<File> {
        let name_for = |rank| {
            let writer = Writer {
                rank,
                node: &self.setup.node,
                position: self.setup.ticket.position,
            };
            rank_files::name(pattern, &self.setup.launch, Some(writer))
        };

        let name = name_for(rank);
        let is_in_use = rank > self.local_ranks.start && name == name_for(rank - 1);
        rank_files::open(&name, self.options.appends || is_in_use)
    }

    fn local_rank(&self, rank: Rank) -> usize {
        (rank - self.local_ranks.start) as usize
    }
}

/// Only rank 0 gets a terminal, so the command that the ranks share stays as it is.
fn copy_for_terminal(command: &std::process::Command) -> pty_process::Command {
    let variables = command
        .get_envs()
        .filter_map(|(name, value)| Some((name, value?)));
    pty_process::Command::new(command.get_program())
        .args(command.get_args())
        .env_clear()
        .envs(variables)
}

fn as_io_error(error: pty_process::Error) -> io::Error {
    match error {
        pty_process::Error::Io(error) => error,
        other => io::Error::other(other),
    }
}

/// The shim holds up to six for each rank. Ranks inherit the limit, so it is raised no more than needed.
fn make_room_for_descriptors(ranks: u64) -> io::Result<()> {
    let (current, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
    let needed = (6 * ranks + 64).min(most);
    Ok(setrlimit(
        Resource::RLIMIT_NOFILE,
        current.max(needed),
        most,
    )?)
}
