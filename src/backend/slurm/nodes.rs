//! Slurm's nodes into the inventory, and operators' commands through to Slurm.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use foldhash::{HashMap, HashSet};
use tokio::{sync::Mutex, time::timeout};
use wikigate_core::{
    actor::Actor,
    hostlist::{Name, excerpt, fold, sorted_names},
    import::Import,
    inventory::{
        Base, Edit, Effect, Flags, Info, Kept, Label, NodeCommand, Owner, Snapshot, Verb, Words,
        flag,
    },
    job::Site,
};
use wikigate_host::lock;
use wikigate_slurm::{self as slurm, Slurm, gate};

use super::{Polls, await_term, short_interval};
use crate::{
    api::Outcome,
    config::Settings,
    service::{
        Error, Result,
        database::Cause,
        inventory::is_slurms,
        jobs::{Board, Journal, Nodes},
    },
    store::CommitGate,
};

/// Keeps one argument of scontrol well under the system's limit.
const NAMES_PER_COMMAND: usize = 1500;
/// For reading a few nodes after a job command.
const REFRESH_WITHIN: Duration = Duration::from_secs(2);
/// How long an unanswered command can still be the cause of a change.
const LATE_EFFECT: Duration = Duration::from_secs(300);

pub(super) struct SlurmNodes {
    slurm: Slurm,
    nodes: Nodes,
    board: Arc<Board>,
    /// It is taken before the inventory's writer.
    log: Mutex<NodeLog>,
    pub polls: Polls,
}

/// What a poll must know of the readings and commands that came before it.
#[derive(Default)]
struct NodeLog {
    /// The term of the lease in which all nodes were last read.
    term: Option<u64>,
    /// When single nodes were read. A poll that began earlier knows less about them than the inventory does.
    read_at: HashMap<Name, Instant>,
    unanswered: Vec<Unanswered>,
}

/// An operator's command that may still take effect.
struct Unanswered {
    cause: Cause,
    names: Vec<Name>,
    command: NodeCommand,
    sent_at: Instant,
}

/// What Slurm says of a node, as the inventory would have it.
type Reading = (Name, Info);

impl SlurmNodes {
    pub fn new(slurm: Slurm, nodes: Nodes, board: Arc<Board>) -> Self {
        Self {
            slurm,
            nodes,
            board,
            log: Mutex::default(),
            polls: Polls::default(),
        }
    }

    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.nodes.snapshot()
    }

    pub async fn run(&self, journal: &Journal, settings: &Settings) {
        loop {
            let term = await_term(journal).await;
            let began = Instant::now();
            let outcome = self.read_all(began, term).await;
            lock(&self.polls.health).note("Slurm", began, &outcome);

            // A node takes no job while another is completing on it, which mostly lasts only a moment.
            let is_completing = self
                .snapshot()
                .nodes()
                .any(|node| node.info.has_flag(flag::COMPLETING));
            let interval = if is_completing {
                short_interval(began, settings)
            } else {
                settings.poll_interval.0
            };
            self.polls.rest(began, interval, settings).await;
        }
    }

    /// An error if the nodes cannot be read.
    pub async fn were_read_in(&self, term: u64, journal: &Journal) -> Result<bool> {
        let has_read = self.log.lock().await.term == Some(term);
        match lock(&self.polls.health).problem.clone() {
            Some(problem) if !has_read => Err(Error::Unavailable(problem)),
            _ => Ok(has_read || journal.require_term()? != term),
        }
    }

    /// Slurm flags a node as reserved for a fence too, and for some seconds after it. Those flags are left out.
    async fn import(&self, hostlist: Option<&str>) -> slurm::Result<Import> {
        let mut import = self.slurm.nodes(hostlist).await?;
        let is_flagged = |edit: &Edit| {
            edit.flags
                .iter()
                .flat_map(|flags| flags.iter())
                .any(|flag| flag == flag::RESERVED)
        };
        if !import.edits.iter().any(is_flagged) {
            return Ok(import);
        }

        let reservations = self.slurm.reservations().await?;
        let of_site = reservations
            .iter()
            .filter(|one| !gate::is_own(one) && one.starts_at <= wikigate_host::now());
        let reserved: HashSet<Name> = of_site.flat_map(|one| sorted_names(&one.nodes)).collect();
        for row in import
            .rows
            .iter_mut()
            .filter(|row| !reserved.contains(&row.name))
        {
            let mut edit = import.edits[row.edit as usize].clone();
            if is_flagged(&edit) {
                let others = edit
                    .flags
                    .iter()
                    .flat_map(|flags| flags.iter())
                    .filter(|flag| *flag != flag::RESERVED);
                edit.flags = Flags::new(others.cloned()).ok();
                row.edit = import.edits.len() as u32;
                import.edits.push(edit);
            }
        }
        Ok(import)
    }

    async fn read_all(&self, began: Instant, term: u64) -> Result<()> {
        let import = self.import(None).await?;

        let mut log = self.log.lock().await;
        log.read_at.retain(|_, at| *at >= began);
        self.credit_late_effects(&import, &mut log).await?;

        let newer: HashSet<Name> = log.read_at.keys().cloned().collect();
        let site = self.board.jobs().site.clone();
        let poll = self
            .nodes
            .publish(Cause::new(&Actor::Slurm, "poll"), move |planner| {
                for row in import.rows.iter().filter(|row| !newer.contains(&row.name)) {
                    let rule = row.edit as usize;
                    planner.set(&row.name, row.gauges, rule, |info, _| {
                        apply(&import.edits[rule], &site, info)
                    });
                }
                planner.prune(import.rows.iter().map(|row| &row.name), is_slurms);
                Ok(())
            });
        poll.await?;

        let earlier_term = log.term.replace(term);
        if earlier_term != Some(term) {
            self.warn_of_other_nodes();
        }
        Ok(())
    }

    fn warn_of_other_nodes(&self) {
        let snapshot = self.nodes.snapshot();
        let others = fold(
            snapshot
                .nodes()
                .filter(|node| !is_slurms(node))
                .map(|node| &node.name),
        );
        if !others.is_empty() {
            tracing::warn!(
                "Slurm lacks {}, so no scheduler is told of them; DELETE /v1/nodes/HOSTLIST removes nodes",
                excerpt(&others)
            );
        }
    }

    /// Records under the operator's name what a poll shows of a command that Slurm did not answer.
    async fn credit_late_effects(&self, import: &Import, log: &mut NodeLog) -> Result<()> {
        log.unanswered
            .retain(|late| late.sent_at.elapsed() < LATE_EFFECT && !late.names.is_empty());

        for late in &mut log.unanswered {
            let mut readings = self.readings(import, &late.names);
            readings.retain(|(_, info)| shows_effect(&late.command, info));
            late.names.retain(|name| {
                readings
                    .binary_search_by(|(done, _)| done.cmp(name))
                    .is_err()
            });

            self.publish_readings(late.cause.clone(), readings).await?;
        }
        Ok(())
    }

    /// Reads a few nodes again after a job command. If that fails, the next poll does it.
    pub async fn refresh(&self, names: Vec<Name>) {
        if names.is_empty() {
            return;
        }

        let refresh = async {
            let mut log = self.log.lock().await;
            self.reread(&names, Cause::new(&Actor::Slurm, "poll"), &mut log)
                .await
        };
        match timeout(REFRESH_WITHIN, refresh).await {
            Ok(Ok(_)) => {}
            Ok(Err(error)) => tracing::warn!("the job's nodes could not be read again: {error}"),
            Err(_) => tracing::debug!("the job's nodes were not read again in time"),
        }
    }

    /// Has Slurm drain, down or resume nodes, and records the result under the operator's name.
    pub async fn command(
        &self,
        cause: Cause,
        names: Vec<Name>,
        command: NodeCommand,
    ) -> Result<Outcome> {
        // Holding this keeps a poll from showing the change first, as Slurm's own doing.
        let mut log = self.log.lock().await;
        let before = self.read(&names).await?;
        let infos: Vec<_> = before.iter().map(|(name, info)| (name, info)).collect();
        let effects = command.effects(&infos);

        CommitGate::current().pass()?;
        let sent = self.send(&command, &before, &effects).await;
        let outcome = match &sent {
            Ok(()) | Err(slurm::Error::Refused(_)) => {
                self.reread(&names, cause.clone(), &mut log).await
            }
            Err(error) => Err(Error::Unavailable(format!(
                "{error}; the command may still take effect"
            ))),
        };
        let outcome = outcome.or_else(|error| {
            log.unanswered.push(Unanswered {
                cause,
                names,
                command,
                sent_at: Instant::now(),
            });
            // Slurm has done it, and the next poll will show that.
            let pending = Outcome {
                revision: self.nodes.snapshot().revision,
                ..Outcome::default()
            };
            sent.as_ref().map(|()| pending).map_err(|_| error)
        })?;
        if let Err(refusal) = sent {
            return Err(partly_done(&refusal, &outcome));
        }

        let named = before
            .iter()
            .zip(&effects)
            .map(|((name, info), effect)| (name, info, *effect));
        Ok(Outcome {
            kept: Kept::fold(named),
            ..outcome
        })
    }

    /// Slurm sets a state and a reason together, so a node that keeps its reason is given that one again.
    async fn send(
        &self,
        command: &NodeCommand,
        nodes: &[Reading],
        effects: &[Effect],
    ) -> slurm::Result<()> {
        let verb = command.verb();
        let mut by_reason: BTreeMap<&str, Vec<&Name>> = BTreeMap::new();
        for ((name, info), effect) in nodes.iter().zip(effects) {
            let reason = match effect {
                Effect::Nothing => continue,
                // Slurm refuses to resume a node that is in service.
                Effect::Whole if verb == Verb::Resume && has_state(verb, info) => continue,
                Effect::KeepsReason if has_state(verb, info) => continue,
                Effect::KeepsReason => info.reason.as_deref(),
                Effect::Whole => command.reason(),
            };
            by_reason
                .entry(reason.unwrap_or_default())
                .or_default()
                .push(name);
        }

        for (reason, names) in by_reason {
            for names in names.chunks(NAMES_PER_COMMAND) {
                self.slurm.set_nodes(&fold(names), verb, reason).await?;
            }
        }
        Ok(())
    }

    async fn reread(&self, names: &[Name], cause: Cause, log: &mut NodeLog) -> Result<Outcome> {
        let began = Instant::now();
        let readings = self.read(names).await?;

        log.read_at
            .extend(names.iter().map(|name| (name.clone(), began)));
        self.publish_readings(cause, readings).await
    }

    pub async fn read(&self, names: &[Name]) -> slurm::Result<Vec<Reading>> {
        let mut readings = Vec::with_capacity(names.len());
        for names in names.chunks(NAMES_PER_COMMAND) {
            let import = self.import(Some(&fold(names))).await?;
            readings.extend(self.readings(&import, names));
        }
        Ok(readings)
    }

    /// What an import says of those of `names` that the inventory has.
    fn readings(&self, import: &Import, names: &[Name]) -> Vec<Reading> {
        let snapshot = self.nodes.snapshot();
        let jobs = self.board.jobs();

        let mut readings = Vec::new();
        for row in import
            .rows
            .iter()
            .filter(|row| names.binary_search(&row.name).is_ok())
        {
            if let Some(node) = snapshot.get(&row.name) {
                let mut info = Info::clone(&node.info);
                apply(&import.edits[row.edit as usize], &jobs.site, &mut info);
                readings.push((row.name.clone(), info));
            }
        }
        readings
    }

    /// Slurm names the gateway's user as the author of a reason, so a new reason is credited to the cause's actor.
    async fn publish_readings(&self, cause: Cause, readings: Vec<Reading>) -> Result<Outcome> {
        let author = (cause.actor != Actor::Slurm).then(|| Label::cut(&cause.actor.to_string()));

        let change = self.nodes.publish(cause, move |planner| {
            for (rule, (name, read)) in readings.iter().enumerate() {
                planner.set(name, None, rule, |info, _| {
                    let has_new_reason = read.reason.is_some() && read.reason != info.reason;
                    info.clone_from(read);
                    if has_new_reason && author.is_some() {
                        info.reason_by.clone_from(&author);
                    }
                });
            }
            Ok(())
        });
        change.await
    }
}

/// Slurm can take a command for some nodes and refuse it for others.
fn partly_done(refusal: &slurm::Error, outcome: &Outcome) -> Error {
    let changed: Vec<_> = outcome
        .changes
        .iter()
        .map(|change| change.nodes.as_str())
        .collect();
    if changed.is_empty() {
        return refusal.clone().into();
    }
    Error::Conflict(format!(
        "{refusal}; {} nodes did change: {}",
        outcome.changed,
        excerpt(&changed.join(","))
    ))
}

/// Brings a node up to date. A reason that has not changed keeps its author and its time.
fn apply(edit: &Edit, site: &Site, info: &mut Info) {
    let before = info.clone();
    edit.apply(info);
    info.owner = Owner::Slurm;

    if info.reason.is_some() && info.reason == before.reason && before.reason_by.is_some() {
        info.reason_by = before.reason_by;
        info.reason_at = before.reason_at;
    }

    // A part of a list that is valid is valid too.
    let closed = info
        .partitions
        .iter()
        .filter(|name| !site.partition(name).starts_jobs);
    info.closed_partitions = Words::new(closed.cloned()).unwrap_or_default();
}

fn has_state(verb: Verb, info: &Info) -> bool {
    let awaits_reboot = info.flags.iter().any(|flag| flag.starts_with("REBOOT"));
    match verb {
        Verb::Drain => info.has_flag(flag::DRAIN),
        Verb::Down => info.base == Base::Down,
        Verb::Resume => !(info.is_taken_out() || info.base == Base::Future || awaits_reboot),
    }
}

fn shows_effect(command: &NodeCommand, info: &Info) -> bool {
    let sent_reason = command
        .reason()
        .map(|reason| reason.replace(char::is_control, " "));
    let has_reason =
        command.verb() == Verb::Resume || info.reason.as_deref() == sent_reason.as_deref();
    has_state(command.verb(), info) && has_reason
}
