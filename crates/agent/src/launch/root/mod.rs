//! The root of a step's tree, which is the `wikigate run` command.

mod ending;
mod feeds;
mod input;
mod libraries;
mod output;
mod streams;
mod terminal;

use std::{io, mem::replace, path::PathBuf, time::Duration};

use anyhow::{Context, Result, ensure};
use futures_util::future::select_all;
use tokio::{
    sync::{mpsc, watch},
    task::JoinSet,
    time::{Instant, timeout, timeout_at},
};
use wikigate_pmi::{self as pmi, Answer, Caller, Failure, Names, Rank, Spawn};
use wikigate_wire::{
    Blame, Connector, Fault,
    launch::{Down, Launch, Permit, RankOptions, Ranks, StepRequest, Up},
    link::OUT_OF_MEMORY,
};

pub use self::{
    ending::EndRules,
    feeds::{Signals, describe_executable},
    input::has_no_input,
    libraries::mpi_for,
    output::Labels,
    streams::Redirections,
    terminal::terminal_size,
};
use self::{
    ending::{Action, Ending},
    input::Broadcast,
    output::Printer,
    terminal::RawMode,
};
use super::tree::{Builder, Inbox, Outbox};
pub use super::{
    fault_note::write as note_fault, program_path::find as find_program, rank_files::is_per_rank,
    stop_note::exists as is_job_stopping,
};

/// Inside a job, this names the file that holds the job's
/// [`JobAccess`](wikigate_wire::launch::JobAccess).
pub const JOB_ACCESS_VARIABLE: &str = "WIKIGATE_JOB_ACCESS";
/// It holds the value of `OMP_NUM_THREADS`, if the user has not chosen that.
pub const DEFAULT_THREADS_VARIABLE: &str = "WIKIGATE_JOB_DEFAULT_THREADS";

/// How many spawned worlds may run at once.
const MAX_WORLDS: usize = 256;
const STATUS_TAKEN_WITHIN: Duration = Duration::from_secs(2);
/// What a shell gives for a death by SIGPIPE.
const BROKEN_PIPE: u8 = 141;

pub struct Options {
    pub labels: Labels,
    pub redirections: Redirections,
    pub end_rules: EndRules,
    /// The file that the request's `executable` describes.
    pub executable: Option<PathBuf>,
    /// The folder of the job that this command runs in, if it does.
    pub job_folder: Option<PathBuf>,
    /// The program and its folder exist on this machine. A node that lacks them is then suspect,
    /// and otherwise the user has mistyped.
    pub exists_here: bool,
}

/// The ranks that were asked for, or those of one spawn.
struct World {
    number: usize,
    pmi_name: String,
    inbox: Inbox,
    outbox: Outbox,
    uses_channel: bool,
    /// The first rank that has ended without finalizing the channel.
    left_early: Option<Rank>,
}

struct Root<AskGateway> {
    request: StepRequest,
    ask_gateway: AskGateway,
    running: Vec<World>,
    worlds_started: usize,
    /// The ways down to the running worlds, for the task that passes on signals.
    outboxes: watch::Sender<Vec<Outbox>>,
    input_wanted: mpsc::Sender<()>,
    broadcast: Broadcast,
    names: Names,
    printer: Printer,
    ending: Ending,
    /// The first failure that was not the ranks' own.
    fault: Option<Fault>,
    options: Options,
    has_told_of_memory: bool,
}

/// Starts the step of `permit`, and returns its exit status. `ask_gateway` gets permits for spawns.
///
/// Writing the ranks' output blocks, so this needs a runtime with a worker thread beside it.
pub async fn run(
    request: StepRequest,
    permit: Permit,
    options: Options,
    signals: Signals,
    ask_gateway: impl AsyncFn(&StepRequest) -> Result<Permit>,
) -> Result<u8> {
    let launch = permit.launch.decode()?;
    let rank_options = &request.ranks.options;
    let streams = options.redirections.open(&launch)?;
    let raw_mode = rank_options
        .terminal
        .map(|_| RawMode::enter())
        .transpose()?;

    let ranks = launch.work.ranks();
    let mut printer = Printer::new(options.labels, ranks, streams.output, streams.errors);
    printer.is_raw = raw_mode.is_some();

    let first = World::start(0, &permit, &launch)?;
    let first_outbox = first.outbox.clone();
    let (input_wanted, wanted) = mpsc::channel(1);
    let outboxes = watch::Sender::new(vec![first_outbox.clone()]);

    let mut feeds = JoinSet::new();
    let size = request
        .ranks
        .executable
        .as_ref()
        .map(|executable| executable.size);
    feeds.spawn(feeds::send_files(
        options.executable.clone().zip(size),
        streams.input,
        match rank_options.readers.is_broadcast() {
            true => Down::InputForAll,
            false => Down::Input,
        },
        wanted,
        first_outbox.clone(),
    ));
    feeds.spawn(signals.pass_on(outboxes.subscribe()));
    if raw_mode.is_some() {
        feeds.spawn(terminal::pass_on_resizes(first_outbox.clone()));
    }

    let mut root = Root {
        request,
        ask_gateway,
        running: vec![first],
        worlds_started: 1,
        outboxes,
        input_wanted,
        broadcast: Broadcast::new(permit.hops.len()),
        names: Names::default(),
        printer,
        ending: Ending::new(options.end_rules, Instant::now()),
        fault: None,
        options,
        has_told_of_memory: false,
    };
    let first = tokio::select! {
        first = root.follow() => first,
        Some(failed) = feeds.join_next() => return failed?.map(|never| match never {}),
    };

    root.printer.finish();
    drop(raw_mode);

    let status = root.ending.status();
    if let (Some(first), true) = (first, root.request.ranks.ends_job) {
        let fault = root.fault.filter(|fault| fault.blame != Blame::Unclear);
        first_outbox
            .send(fault.map_or(Down::JobEnded(status), Down::JobFailed))
            .await;
        let taken = timeout(STATUS_TAKEN_WITHIN, first.inbox.closed()).await;
        if taken.is_err() {
            eprintln!("wikigate: the job's first node did not confirm its exit status");
        }
    }
    Ok(status)
}

impl World {
    fn start(number: usize, permit: &Permit, launch: &Launch) -> Result<Self> {
        let connector = Connector::new(&permit.credentials)?;
        let mut tree = Builder::new();
        tree.add_nodes(&permit.launch, &permit.hops, permit.width, &connector);

        let (inbox, outbox) = tree.finish();
        Ok(Self {
            number,
            pmi_name: launch.pmi_name(),
            inbox,
            outbox,
            uses_channel: false,
            left_early: None,
        })
    }
}

impl<AskGateway: AsyncFn(&StepRequest) -> Result<Permit>> Root<AskGateway> {
    /// Serves the worlds until all are done. Returns the first, whose connections are still open.
    async fn follow(&mut self) -> Option<World> {
        let mut first = None;
        while !self.running.is_empty() {
            let (index, message) = match self.next_message().await {
                Ok(next) => next,
                Err(Action::Terminate(why)) => {
                    self.terminate(why).await;
                    continue;
                }
                Err(Action::Kill { status, why }) => {
                    self.fail(status, why).await;
                    continue;
                }
                Err(Action::GiveUp) => {
                    self.blame_silent_node();
                    return None;
                }
            };
            if message != Up::Done {
                self.take(index, message).await;
                continue;
            }

            let world = self.running.remove(index);
            self.publish_outboxes();
            if world.number == 0 {
                first = Some(world);
            }
        }
        first
    }

    /// The error is what has become due meanwhile.
    async fn next_message(&mut self) -> Result<(usize, Up), Action> {
        // Ranks that never stop writing must not put it off. Killed ones are heard to their end.
        let planned = self.ending.next();
        let is_due =
            |&(at, action): &(Instant, Action)| action != Action::GiveUp && at <= Instant::now();
        if let Some((_, action)) = planned.filter(is_due) {
            return Err(action);
        }

        // The worlds take turns at being asked first, so that a talkative one starves no other.
        self.running.rotate_left(1);
        let next = select_all(
            self.running
                .iter_mut()
                .map(|world| Box::pin(world.inbox.next())),
        );

        let (message, index, _) = match planned {
            Some((deadline, action)) => timeout_at(deadline, next).await.map_err(|_| action)?,
            None => next.await,
        };
        Ok((index, message))
    }

    async fn take(&mut self, index: usize, message: Up) {
        let world = self.running[index].number;
        match message {
            Up::Output {
                rank,
                stream,
                bytes,
            } => match self.printer.print(world, rank, stream, &bytes) {
                Ok(()) => {}
                Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {
                    self.kill(BROKEN_PIPE).await
                }
                Err(error) => {
                    self.fail(1, &format!("cannot write the output: {error}"))
                        .await
                }
            },
            // If the queue is full, a block has been asked for already.
            Up::InputWanted => drop(self.input_wanted.try_send(())),
            Up::InputTaken { node, wants_more } => {
                if self.broadcast.taken(node, wants_more) {
                    let _ = self.input_wanted.try_send(());
                }
            }
            Up::RankFailed { rank, status } => {
                if self.ending.rank_failed(status, Instant::now()) {
                    let rank = output::rank_name(world, rank);
                    self.printer
                        .say(&format!("rank {rank} ended with status {status}"));
                }
            }
            Up::Failed {
                status,
                message,
                fault,
            } => {
                let is_suspect = world == 0 && self.options.exists_here;
                if let Some(fault) =
                    fault.filter(|fault| fault.blame != Blame::Unclear || is_suspect)
                {
                    self.note(fault);
                }
                self.fail(status, &message).await;
            }
            Up::Interrupted(fault) => self.note(fault),
            Up::Pmi(message) => self.serve_pmi(index, message).await,
            Up::ChannelOpened => {
                self.running[index].uses_channel = true;
                self.check_channel(index).await;
            }
            Up::RankLeft { rank } => {
                self.running[index].left_early.get_or_insert(rank);
                self.check_channel(index).await;
            }
            Up::HandOver | Up::Started | Up::ScriptEnded { .. } | Up::Waiting(_) | Up::Done => {}
        }
    }

    /// Has the surrounding job requeued, whatever its script makes of this command's status.
    fn note(&mut self, fault: Fault) {
        if let Some(folder) = &self.options.job_folder
            && let Err(error) = note_fault(folder, Some(&fault))
        {
            self.printer
                .say(&format!("cannot tell the job of this fault: {error}"));
        }
        self.fault.get_or_insert(fault);
    }

    /// Ranks often fail of a node that has died, long before its connection is known to be broken.
    fn blame_silent_node(&mut self) {
        let silent = self
            .running
            .iter()
            .find_map(|world| world.inbox.unfinished_node());
        if let Some(node) = silent.cloned() {
            let why = "it, or a node below it, did not answer when the ranks were killed";
            self.note(Fault::new(&node, Blame::Interruption, why));
        }
    }

    /// The other ranks could wait for ever for a message from one that has left.
    async fn check_channel(&mut self, index: usize) {
        let world = &self.running[index];
        if let Some(rank) = world.left_early.filter(|_| world.uses_channel) {
            let rank = output::rank_name(world.number, rank);
            self.fail(
                1,
                &format!("rank {rank} ended without finalizing the channel"),
            )
            .await;
        }
    }

    async fn serve_pmi(&mut self, index: usize, message: pmi::Up) {
        let answer = |caller: Caller, answer| pmi::Down::Answer(caller, answer);
        let reply = match message {
            pmi::Up::Arrived(arrival) => pmi::Down::Released(arrival.release()),
            pmi::Up::Name(caller, request) => answer(caller, self.names.answer(request)),
            pmi::Up::Spawn(caller, spawn) => match self.spawn(index, spawn).await {
                Ok(name) => answer(caller, Answer::Value(name.into())),
                Err(error) => {
                    self.printer.say(&format!("a spawn failed: {error:#}"));
                    answer(caller, Answer::Refused(format!("{error:#}")))
                }
            },
            pmi::Up::Failed(failure) => {
                return self.fail(status_of(&failure), &failure.to_string()).await;
            }
            pmi::Up::Left(_) => return self.ending.rank_ended(Instant::now()),
        };
        self.running[index].outbox.send(Down::Pmi(reply)).await;
    }

    /// Returns the PMI name of the new world.
    async fn spawn(&mut self, spawner: usize, spawn: Spawn) -> Result<String> {
        ensure!(!self.ending.is_killing(), "the ranks are being killed");
        ensure!(
            self.running.len() <= MAX_WORLDS,
            "at most {MAX_WORLDS} spawns can run at once"
        );

        let request = StepRequest {
            context: self.request.context.clone(),
            ranks: Ranks {
                programs: spawn.programs,
                preput: spawn.preput,
                spawner: Some(self.running[spawner].pmi_name.clone()),
                options: RankOptions {
                    number: self.request.ranks.options.number,
                    ..RankOptions::default()
                },
                ..Ranks::default()
            },
            // The ranks that ask usually fill the job already.
            overcommit: true,
            ..StepRequest::default()
        };
        let permit = (self.ask_gateway)(&request)
            .await
            .context("the gateway refuses it")?;

        let world = World::start(self.worlds_started, &permit, &permit.launch.decode()?)?;
        let name = world.pmi_name.clone();
        self.worlds_started += 1;
        self.running.push(world);
        self.publish_outboxes();
        Ok(name)
    }

    async fn fail(&mut self, status: u8, message: &str) {
        // Ranks often fail of a kill for memory before their node has named that cause.
        let is_news = match message.ends_with(OUT_OF_MEMORY) {
            true => !replace(&mut self.has_told_of_memory, true),
            false => !self.ending.is_killing(),
        };
        if is_news {
            self.printer.say(message);
        }
        self.kill(status).await;
    }

    async fn terminate(&mut self, why: &str) {
        self.printer.say(why);
        let deadline = self.ending.terminated(Instant::now());
        self.signal("SIGTERM", deadline).await;
    }

    async fn kill(&mut self, status: u8) {
        if !self.ending.is_killing() {
            // At the deadline the connections are closed, which kills the ranks as well.
            let deadline = self.ending.killed(status, Instant::now());
            self.signal("SIGKILL", deadline).await;
        }
    }

    async fn signal(&self, name: &str, deadline: Instant) {
        for world in &self.running {
            let _not_taken =
                timeout_at(deadline, world.outbox.send(Down::Signal(name.into()))).await;
        }
    }

    fn publish_outboxes(&self) {
        let outboxes = self.running.iter().map(|world| world.outbox.clone());
        self.outboxes.send_replace(outboxes.collect());
    }
}

fn status_of(failure: &Failure) -> u8 {
    match failure {
        Failure::Aborted { code: 0, .. } => 0,
        // A status has eight bits, and a code such as 256 must not come out as success.
        Failure::Aborted { code, .. } => code.to_le_bytes()[0].max(1),
        _ => 1,
    }
}
