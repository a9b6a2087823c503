//! Starts this node's ranks, and stays with them until the last has ended.

mod executable;
mod hub;
mod input;
mod lines;
mod pmix;
mod start;
mod variables;

use std::{
    convert::Infallible,
    ffi::OsStr,
    os::unix::ffi::{OsStrExt, OsStringExt},
};

use anyhow::{Context, Result};
use futures_util::future::try_join_all;
use pty_process::Pty;
use tokio::{process::ChildStdin, sync::mpsc, time::timeout};
use tokio_util::sync::CancellationToken;
use wikigate_pmi::{Mapping, Program, Server, World};
use wikigate_wire::{
    Blame, Sender,
    launch::{Down, Ranks, Stream, Up},
    link::OUT_OF_MEMORY,
};

pub(in crate::launch) use self::pmix::OWN_VARIABLES;
pub(super) use self::variables::forget_outer_step;
use self::{
    hub::Hub,
    lines::Lines,
    start::{Started, Starter},
};
use super::{Downlink, Options, Setup, environment::Environment};
use crate::launch::processes::LEFTOVERS_END_WITHIN;

pub(super) struct Step<'a> {
    pub options: &'a Options,
    pub setup: &'a Setup,
    pub ranks: &'a Ranks,
    pub mapping: &'a Mapping,
    pub environment: Environment,
}

impl Step<'_> {
    pub async fn run(self, sender: &mut Sender, downlink: &mut Downlink) -> Result<()> {
        let programs = self.programs(downlink).await?;
        let world = self.world();

        let environment = self.environment.clone();
        let starter = Starter::new(self.options, self.setup, self.ranks, &world, environment)?;
        let started = starter.start_all(&programs)?;

        let server = Server::new(world.clone(), self.setup.ticket.position);
        let hub = Hub::new(server, starter.pmix);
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

    /// Waits for the first one's executable, if that is sent.
    async fn programs(&self, downlink: &mut Downlink) -> Result<Vec<Program>> {
        let mut programs = self.ranks.programs.clone();
        let Some(expected) = &self.ranks.executable else {
            return Ok(programs);
        };

        let name = programs
            .first_mut()
            .and_then(|program| program.command.first_mut());
        let name = name.context("the step has no program")?;
        let folder = &self.options.workspace.folder;
        let path = executable::receive(expected, OsStr::from_bytes(name), folder, downlink).await;

        // The program may be too large for any node.
        let path = path.map_err(|error| match error.is::<std::io::Error>() {
            true => self.setup.fault(Blame::Unclear, error).into(),
            false => error,
        })?;
        *name = path.into_os_string().into_vec().into();
        Ok(programs)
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

    async fn serve(&self, hub: &Hub, started: Vec<Started>, downlink: &mut Downlink) -> Result<()> {
        let all_ended = CancellationToken::new();
        let lines = || Lines::new(self.ranks.options.is_unbuffered);

        let mut terminal = None;
        let mut inputs = Vec::new();
        let mut outputs = Vec::new();
        let mut errors = Vec::new();
        let mut ranks = Vec::new();
        for mut process in started {
            let rank = process.rank;
            terminal = terminal.or(process.terminal);
            inputs.extend(process.child.stdin.take());
            if let Some(pipe) = process.child.stdout.take() {
                outputs.push(hub.forward(rank, Stream::Output, pipe, lines(), &all_ended));
            }
            if let Some(pipe) = process.child.stderr.take() {
                errors.push(hub.forward(rank, Stream::Error, pipe, lines(), &all_ended));
            }
            ranks.push(hub.follow(rank, process.child, process.socket));
        }

        let (to_input, from_root) = mpsc::unbounded_channel();
        let all_closed = CancellationToken::new();
        let forwarding = async {
            tokio::try_join!(try_join_all(outputs), try_join_all(errors))?;
            all_closed.cancel();
            Ok(())
        };
        let running = async {
            tokio::select! {
                exited = try_join_all(ranks) => drop(exited?),
                Err(error) = self.follow_root(hub, downlink, to_input) => return Err(error),
                never = hub.follow_pmix() => match never {},
            }

            downlink.await_stragglers().await?;
            let _still_open = timeout(LEFTOVERS_END_WITHIN, all_closed.cancelled()).await;
            all_ended.cancel();
            Ok(())
        };
        tokio::try_join!(
            running,
            forwarding,
            self.serve_input(hub, inputs, terminal, from_root, &all_ended),
        )?;
        Ok(())
    }

    async fn serve_input(
        &self,
        hub: &Hub,
        pipes: Vec<ChildStdin>,
        terminal: Option<Pty>,
        from_root: mpsc::UnboundedReceiver<Down>,
        all_ended: &CancellationToken,
    ) -> Result<()> {
        if let Some(terminal) = terminal {
            return input::serve_terminal(hub, terminal, from_root, all_ended).await;
        }

        let node = self.setup.ticket.position;
        let taken = |wants_more| Up::InputTaken { node, wants_more };
        let is_broadcast = self.ranks.options.readers.is_broadcast();
        let request = if is_broadcast {
            taken(true)
        } else {
            Up::InputWanted
        };

        let feeding = input::feed_pipes(hub, request, pipes, from_root);
        all_ended.run_until_cancelled(feeding).await;
        if is_broadcast {
            hub.send(taken(false));
        }
        Ok(())
    }

    async fn follow_root(
        &self,
        hub: &Hub,
        downlink: &mut Downlink,
        to_input: mpsc::UnboundedSender<Down>,
    ) -> Result<Infallible> {
        // In a job with a script, notices go to the script's own file.
        let shows_notices = self.ranks.ends_job && self.setup.ticket.position == 0;
        loop {
            match downlink.next().await? {
                Down::Pmi(message) => hub.take_from_root(message),
                Down::SignalRanks(name) => downlink.deliver(name.parse()?)?,
                // Input for ranks that have closed their ends is of no use.
                input @ (Down::Input(_) | Down::InputForAll(_) | Down::Resize(_)) => {
                    drop(to_input.send(input))
                }
                // The root hears that from the node that has run out.
                Down::Notice(text) if text.ends_with(OUT_OF_MEMORY) => {}
                Down::Notice(text) if shows_notices => hub.send(Up::Output {
                    rank: 0,
                    stream: Stream::Error,
                    bytes: format!("wikigate: {text}\n").into(),
                }),
                _ => {}
            }
        }
    }
}
