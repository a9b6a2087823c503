//! Starts this node's ranks, and stays with them until the last has ended.

use std::{
    convert::Infallible,
    ffi::OsStr,
    fs::File,
    io::{self, Write},
    os::{
        fd::AsRawFd,
        unix::ffi::{OsStrExt, OsStringExt},
    },
    process::Stdio,
};

use anyhow::{Context, Result};
use bytes::Bytes;
use futures_util::future::try_join_all;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use rustix::{
    fs::{MemfdFlags, memfd_create},
    io::{FdFlags, fcntl_setfd},
};
use tokio::{
    io::AsyncWriteExt,
    net::UnixStream,
    process::{Child, ChildStdin, Command},
    sync::mpsc,
};
use tokio_util::sync::CancellationToken;
use wikigate_pmi::{Mapping, Program, Rank, Server, World};
use wikigate_rank::protocol::SOCKET_VARIABLE;
use wikigate_wire::{
    Blame, Sender,
    launch::{Down, Ranks, Stream, Up},
};

use super::{Downlink, NotStarted, Options, Setup, environment::Environment, executable, hub::Hub};
use crate::launch::{channel, rlimits};

const PMI_CLIENT_LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libwikigate_pmi.so"));

pub(super) struct Step<'a> {
    pub options: &'a Options,
    pub setup: &'a Setup,
    pub ranks: &'a Ranks,
    pub mapping: &'a Mapping,
    pub environment: Environment,
}

struct Started {
    rank: Rank,
    child: Child,
    socket: UnixStream,
}

impl Step<'_> {
    pub async fn run(mut self, sender: &mut Sender, downlink: &mut Downlink) -> Result<()> {
        let mut programs = self.ranks.programs.clone();
        if let Some(expected) = &self.ranks.executable {
            let name = programs
                .first_mut()
                .and_then(|program| program.command.first_mut());
            let name = name.context("the step has no program")?;
            let path = executable::receive(
                expected,
                OsStr::from_bytes(name),
                &self.options.workspace.folder,
                downlink,
            )
            .await;
            // The program may be too large for any node.
            let path = path.map_err(|error| match error.is::<io::Error>() {
                true => self.setup.fault(Blame::Unclear, error).into(),
                false => error,
            })?;
            *name = path.into_os_string().into_vec().into();
        }

        let world = self.world();
        let started = self.start_all(&programs, &world)?;
        let hub = Hub::new(Server::new(world, self.setup.ticket.position));
        hub.send(Up::Started);

        let serving = async {
            let served = self.serve(&hub, started, downlink).await;
            if let Some(fault) = self.setup.noted_fault(self.options) {
                hub.send(fault);
            }
            hub.close();
            served
        };
        let (served, sent) = tokio::join!(serving, hub.send_upward(sender));
        served.and(sent)
    }

    fn world(&self) -> World {
        let launch = &self.setup.launch;
        World {
            name: launch.pmi_name(),
            mapping: self.mapping.clone(),
            program_sizes: self
                .ranks
                .programs
                .iter()
                .map(|program| program.ranks)
                .collect(),
            universe_size: launch.allocation.counts.size().max(self.mapping.size()),
            spawner: self.ranks.spawner.clone(),
            preput: self.ranks.preput.clone(),
        }
    }

    fn start_all(&mut self, programs: &[Program], world: &World) -> Result<Vec<Started>> {
        let local_ranks = self.mapping.ranks_on(self.setup.ticket.position);

        // Ranks inherit the library as a file in memory, which works where /tmp is `noexec`.
        let mut library = File::from(memfd_create("libwikigate_pmi.so", MemfdFlags::empty())?);
        library.write_all(PMI_CLIENT_LIBRARY)?;

        let environment = &mut self.environment;
        environment.set(
            "FLUX_PMI_LIBRARY_PATH",
            format!("/proc/self/fd/{}", library.as_raw_fd()),
        );
        environment.set("FLUX_JOB_ID", open_mpi_job_id(self.setup.launch.step));
        // Open MPI's files are then removed with the step, and two agents on one machine do not
        // share them.
        environment.set(
            "OMPI_MCA_btl_vader_backing_directory",
            self.options.workspace.shared_memory.display(),
        );
        environment.set(
            "OMPI_MCA_orte_tmpdir_base",
            self.options.workspace.shared_memory.display(),
        );
        let socket = channel::socket_name(&self.setup.launch, self.setup.ticket.position);
        environment.set(SOCKET_VARIABLE, socket);
        environment.set("PMI_SIZE", self.mapping.size());
        environment.set("WIKIGATE_JOB_LOCAL_SIZE", local_ranks.len());
        if self.mapping.size() > 1 {
            // An MPI that speaks only PMIx would run each rank as a job of its own, and succeed.
            // This makes it fail at once, with a message that quotes the value.
            environment.set(
                "PMIX_MCA_gds",
                "none-because-wikigate-serves-PMI-and-not-PMIx",
            );
        }
        if self.ranks.spawner.is_some() {
            environment.set("PMI_SPAWNED", 1);
        }

        let commands = programs.iter().map(|program| self.command_for(program));
        let mut commands = commands.collect::<Result<Vec<_>>>()?;

        let _rlimits = rlimits::Inherited::apply(&self.setup.launch.context.rlimits)?;
        make_room_for_descriptors(local_ranks.len() as u64)?;

        let start = |(local_rank, rank)| {
            let command = commands.get_mut(world.app_number(rank));
            self.start(command.context("a rank has no program")?, rank, local_rank)
        };
        local_ranks.enumerate().map(start).collect()
    }

    /// What all the ranks of one program have in common.
    fn command_for(&self, program: &Program) -> Result<Command> {
        let (name, arguments) = program
            .command
            .split_first()
            .context("the command is empty")?;

        let mut command = Command::new(OsStr::from_bytes(name));
        command
            .args(arguments.iter().map(|word| OsStr::from_bytes(word)))
            .env_clear()
            .envs(&self.environment.0);
        if let Some(directory) = &program.directory {
            command.current_dir(OsStr::from_bytes(directory));
        }
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        Ok(command)
    }

    fn start(&self, command: &mut Command, rank: Rank, local_rank: usize) -> Result<Started> {
        // The shim has one thread, so no other rank can inherit this end before it is closed.
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        fcntl_setfd(&theirs, FdFlags::empty())?;
        ours.set_nonblocking(true)?;

        command.env("PMI_FD", theirs.as_raw_fd().to_string());
        command.env("PMI_RANK", rank.to_string());
        command.env("WIKIGATE_JOB_LOCAL_RANK", local_rank.to_string());

        let takes_input = rank == 0 && self.ranks.spawner.is_none();
        command.stdin(if takes_input {
            Stdio::piped()
        } else {
            Stdio::null()
        });

        let child = command.spawn().map_err(|cause| NotStarted {
            program: command.as_std().get_program().display().to_string(),
            cause,
        })?;
        let socket = UnixStream::from_std(ours)?;
        Ok(Started {
            rank,
            child,
            socket,
        })
    }

    async fn serve(&self, hub: &Hub, started: Vec<Started>, downlink: &mut Downlink) -> Result<()> {
        let all_ended = CancellationToken::new();
        let mut input = None;
        let mut ranks = Vec::new();
        let mut outputs = Vec::new();
        let mut errors = Vec::new();
        for Started {
            rank,
            mut child,
            socket,
        } in started
        {
            input = input.or(child.stdin.take());
            outputs.extend(
                child
                    .stdout
                    .take()
                    .map(|pipe| hub.forward(rank, Stream::Output, pipe, &all_ended)),
            );
            errors.extend(
                child
                    .stderr
                    .take()
                    .map(|pipe| hub.forward(rank, Stream::Error, pipe, &all_ended)),
            );
            ranks.push(hub.follow(rank, child, socket));
        }

        let running = async {
            let (to_input, blocks) = mpsc::unbounded_channel();
            tokio::select! {
                exited = try_join_all(ranks) => drop(exited?),
                Err(error) = self.follow_root(hub, downlink, to_input) => return Err(error),
                never = feed_input(hub, input, blocks) => match never {},
            }

            downlink.await_stragglers().await?;
            all_ended.cancel();
            Ok(())
        };
        tokio::try_join!(running, try_join_all(outputs), try_join_all(errors))?;
        Ok(())
    }

    async fn follow_root(
        &self,
        hub: &Hub,
        downlink: &mut Downlink,
        to_input: mpsc::UnboundedSender<Bytes>,
    ) -> Result<Infallible> {
        // In a job with a script, notices go to the script's own file.
        let shows_notices = self.ranks.ends_job && self.setup.ticket.position == 0;
        loop {
            match downlink.next().await? {
                Down::Pmi(message) => hub.take_from_root(message),
                // Input for a rank that has closed its end is of no use.
                Down::Input(block) => drop(to_input.send(block)),
                Down::Notice(text) if shows_notices => hub.send(Up::Output {
                    rank: 0,
                    stream: Stream::Error,
                    bytes: format!("wikigate: {text}\n").into(),
                }),
                Down::SignalRanks(name) => downlink.deliver(name.parse()?)?,
                Down::Notice(_)
                | Down::SignalScript(_)
                | Down::Executable(_)
                | Down::Signal(_)
                | Down::JobEnded(_)
                | Down::JobFailed(_) => {}
            }
        }
    }
}

/// Asks for one block at a time, so input that rank 0 does not read piles up nowhere.
async fn feed_input(
    hub: &Hub,
    mut input: Option<ChildStdin>,
    mut blocks: mpsc::UnboundedReceiver<Bytes>,
) -> Infallible {
    while let Some(pipe) = &mut input {
        hub.send(Up::InputWanted);
        let block = blocks.recv().await.unwrap_or_default();

        let written = pipe.write_all(&block).await;
        if block.is_empty() || written.is_err() {
            input = None;
        }
    }
    blocks.close();
    std::future::pending().await
}

/// The shim holds four for each rank. Ranks inherit the limit, so it is raised no more than needed.
fn make_room_for_descriptors(ranks: u64) -> io::Result<()> {
    let (current, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
    let needed = (4 * ranks + 64).min(most);
    Ok(setrlimit(
        Resource::RLIMIT_NOFILE,
        current.max(needed),
        most,
    )?)
}

/// Open MPI names its shared memory after this number, so steps on one node must differ in it.
/// It takes bit 15 for a mark of its own, and a low half of 0 for a daemon's job.
fn open_mpi_job_id(step: u64) -> u64 {
    (step & 0x7fff_7ffe) | 1
}
