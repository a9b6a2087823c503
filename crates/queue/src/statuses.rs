//! What agents report, and what follows when they stop reporting.

use std::time::Duration;

use wikigate_core::{
    hostlist::Name,
    job::JobId,
    time::{UnixMicros, UnixSeconds},
};
use wikigate_wire::{
    Blame, EndReport, Fault, Identity,
    launch::Attempt,
    link::{End, Findings, Hello, LEASE_INTERVALS, Progress, Status},
};

use crate::{
    Error, HeldBy, Result, attempts, checkpoints, orders,
    outcome::Outcome,
    parts::Parts,
    record::{Host, LaunchState, Run, Stage, State},
};

/// One interval more than the lease leaves an agent time to act, and allows for a slow clock.
const LOST_AFTER_INTERVALS: u32 = LEASE_INTERVALS + 1;
/// The most characters of an agent's reason that are kept.
const MAX_REASON: usize = 500;

/// A moment by the gateway's clock and by a node's, so that the node's may be wrong.
#[derive(Clone, Copy)]
struct Clocks {
    now: UnixSeconds,
    node: Option<UnixMicros>,
}

/// An agent of another enrolment knows nothing of the old one's processes, so it is refused until
/// the old one's jobs have been given away.
pub(crate) fn link(parts: &mut Parts, hello: Hello, identity: Identity) -> Result<()> {
    let node = hello.name.clone();
    if !identity.may_run(&hello.users) {
        return Err(Error::EnrolledForOneUser(node));
    }

    let is_anothers = |id| host_on(parts, id, &node).is_some_and(|host| host.identity != identity);
    if parts.ledger.jobs_on(&node).into_iter().any(is_anothers) {
        return Err(Error::EarlierAgent(node));
    }

    parts.jobs.skip_numbers_up_to(hello.last_job);
    parts.links.open(hello, identity);
    Ok(())
}

pub(crate) fn hear(parts: &mut Parts, node: &Name, status: Status, now: UnixSeconds) {
    let was_ready = parts.links.ready(node).is_some();
    let Some(is_new_link) = parts.links.hear(node, &status, parts.uptime) else {
        return;
    };
    let clocks = Clocks {
        now,
        node: status.clock,
    };

    let reported: Vec<_> = status
        .attempts
        .iter()
        .map(|progress| progress.attempt)
        .collect();
    for progress in status.attempts {
        follow(parts, node, progress, clocks);
    }
    for id in parts.ledger.jobs_on(node) {
        check_known(parts, id, node, &reported, now);

        // The last link may have ended before a script got through.
        if is_new_link
            && parts
                .jobs
                .run(id)
                .is_some_and(|run| run.position(node) == Some(0))
        {
            parts.effects.scripts.insert(id);
        }
    }

    let interval = orders::interval(parts, node);
    parts.links.expect_every(node, interval);
    parts.effects.orders.insert(node.clone());
    if !was_ready && parts.links.ready(node).is_some() {
        parts.note_link(node);
    }
}

/// A supervisor speaks for its own step only, so its node is not vacated.
pub(crate) fn hear_supervisor(parts: &mut Parts, report: EndReport, now: UnixSeconds) {
    let clocks = Clocks {
        now,
        node: Some(report.clock),
    };
    take_findings(parts, &report.node, report.attempt, report.findings, clocks);
}

fn follow(parts: &mut Parts, node: &Name, progress: Progress, clocks: Clocks) {
    let id = progress.attempt.job_id();
    let usage = progress.findings.usage;
    let last_exit = progress.findings.ended_at.map(|time| clocks.convert(time));
    let is_current = take_findings(parts, node, progress.attempt, progress.findings, clocks);
    if !is_current {
        return;
    }

    checkpoints::hear(
        parts,
        id,
        node,
        progress.channels,
        progress.is_near_limit,
        clocks.now,
    );

    let Some(outcome) = parts.jobs.run(id).and_then(Run::outcome) else {
        return;
    };
    if progress.is_stopped {
        // A job that was stopped from outside has worked until its last process was gone.
        let has_own_end = matches!(outcome, Outcome::Ended(_));
        if let Some(run) = parts.jobs.edit_run(id).filter(|_| !has_own_end) {
            run.ended_at = run.ended_at.max(last_exit);
        }
        attempts::vacate(parts, id, node, usage, clocks.now);
    }
}

/// Returns whether the attempt is on this node now. An agent speaks for no other.
fn take_findings(
    parts: &mut Parts,
    node: &Name,
    attempt: Attempt,
    findings: Findings,
    clocks: Clocks,
) -> bool {
    let id = attempt.job_id();
    let node_fault = findings
        .node_fault
        .clone()
        .map(|fault| printable(fault, node));
    if let Some(fault) = node_fault
        .as_ref()
        .filter(|fault| fault.blame == Blame::Node)
    {
        drain(parts, id, fault);
    }

    let Ok(record) = parts.jobs.get(id) else {
        return false;
    };
    let Some(run) = record.run().filter(|_| record.attempt() == attempt) else {
        take_late_end(parts, node, attempt, findings, clocks);
        return false;
    };
    if run.place_on(node).is_none() {
        return false;
    }

    let suspicion = node_fault.filter(|fault| fault.blame == Blame::Account);
    if let Some(suspicion) = suspicion.filter(|fault| !record.setbacks.suspects.contains(fault))
        && let Ok(record) = parts.jobs.edit(id)
    {
        record.setbacks.suspects.push(suspicion);
    }
    follow_launch(parts, id, node, &findings);

    let ended_at = findings.ended_at.map(|time| clocks.convert(time));
    if let Some(outcome) = outcome_of(parts, id, node, findings) {
        stop_at(parts, id, outcome, ended_at, clocks.now);
    }
    true
}

fn stop_at(
    parts: &mut Parts,
    id: JobId,
    outcome: Outcome,
    ended_at: Option<UnixSeconds>,
    now: UnixSeconds,
) {
    let earlier = parts.jobs.run(id).and_then(Run::outcome);
    if earlier.is_some_and(|earlier| !outcome.overrides(earlier)) {
        return;
    }

    if let Outcome::Fault(fault) = &outcome
        && earlier.is_none()
        && fault.blame == Blame::Interruption
    {
        parts.effects.probes.insert(fault.node.clone());
    }
    attempts::stop(parts, id, outcome, now);
    if let Some(run) = parts.jobs.edit_run(id) {
        run.ended_at = ended_at;
    }
}

fn outcome_of(parts: &Parts, id: JobId, node: &Name, findings: Findings) -> Option<Outcome> {
    let Some(mut fault) = findings.fault else {
        return Some(Outcome::Ended(match findings.end? {
            End::Failed(why) => End::Failed(reason_from_agent(&why)),
            end => end,
        }));
    };

    // Only a node's word on itself is believed, so that a job cannot be requeued without end.
    if fault.blame == Blame::Node && findings.node_fault.as_ref() != Some(&fault) {
        fault.blame = Blame::Interruption;
    }
    let is_own_node = parts.jobs.run(id)?.allocation.has(&fault.node);
    let blamed = if is_own_node { &fault.node } else { node }.clone();
    Some(Outcome::Fault(printable(fault, &blamed)))
}

/// Notes whether the script has started. If it has, the job's user exists.
fn follow_launch(parts: &mut Parts, id: JobId, node: &Name, findings: &Findings) {
    let Some(run) = parts
        .jobs
        .run(id)
        .filter(|run| run.position(node) == Some(0))
    else {
        return;
    };
    let launch = match &findings.fault {
        _ if findings.has_started => LaunchState::Started,
        // After an interruption, the news of a start may have been lost.
        Some(fault) if fault.blame != Blame::Interruption => LaunchState::NeverStarted,
        _ => return,
    };
    if run.launch == launch {
        return;
    }

    let Ok(record) = parts.jobs.edit(id) else {
        return;
    };
    if let Some(run) = record.run_mut() {
        run.launch = launch;
    }
    if launch == LaunchState::Started {
        let suspects = std::mem::take(&mut record.setbacks.suspects);
        for suspect in suspects.iter().filter(|suspect| suspect.node != *node) {
            drain(parts, id, suspect);
        }
    }
}

/// A node that was given up may come back to say that the script had ended. If the job has not
/// started again yet, that end counts.
fn take_late_end(
    parts: &mut Parts,
    node: &Name,
    attempt: Attempt,
    findings: Findings,
    clocks: Clocks,
) {
    let id = attempt.job_id();
    let (Some(End::Exited(status)), None) = (findings.end, findings.fault) else {
        return;
    };
    let is_awaited = parts.jobs.get(id).is_ok_and(|record| {
        let run = record.setbacks.unconfirmed.as_ref();
        let is_first_node = run.is_some_and(|run| run.position(node) == Some(0));
        is_first_node && record.restarts.checked_sub(1) == Some(attempt.number)
    });
    if !is_awaited {
        return;
    }

    if let Ok(record) = parts.jobs.edit(id)
        && let Some(mut run) = record.setbacks.unconfirmed.take()
    {
        run.stage = Stage::Stopping(Outcome::Ended(End::Exited(status)));
        run.ended_at = findings.ended_at.map(|time| clocks.convert(time));
        if let Some(first) = run.hosts.first_mut() {
            first.usage = findings.usage;
        }

        record.restarts = attempt.number;
        record.state = State::Active(run);
        attempts::end(parts, id, clocks.now);
    }
}

/// Gives up an attempt that the agent cannot have any more. What it did report has been taken.
fn check_known(parts: &mut Parts, id: JobId, node: &Name, reported: &[Attempt], now: UnixSeconds) {
    let (Ok(record), Some(link)) = (parts.jobs.get(id), parts.links.get(node)) else {
        return;
    };
    let Some(run) = record.run() else {
        return;
    };

    if host_on(parts, id, node).is_some_and(|host| host.incarnation != link.incarnation) {
        return attempts::lose(parts, id, node, now);
    }

    // An agent forgets a script only once its end is stored, so the database has gone back in time.
    let was_started_here = run.launch == LaunchState::Started && run.position(node) == Some(0);
    if was_started_here && run.outcome().is_none() && !reported.contains(&record.attempt()) {
        if let Ok(record) = parts.jobs.edit(id) {
            let why = "it stopped running after the backup was made, and may have finished";
            record.held_by = Some(HeldBy::Gateway(why.into()));
        }
        attempts::lose(parts, id, node, now);
    }
}

/// Stops the jobs that agents have which are no longer enrolled. Such an agent knows its jobs'
/// secrets. Its node is vacated only once its lease is over.
pub(crate) fn stop_jobs_of_revoked(
    parts: &mut Parts,
    is_enrolled: impl Fn(&Name, &Identity) -> bool,
    now: UnixSeconds,
) {
    let mut exposed = Vec::new();
    for node in parts.ledger.occupied() {
        for id in parts.ledger.jobs_on(node) {
            if host_on(parts, id, node).is_some_and(|host| !is_enrolled(node, &host.identity)) {
                exposed.push((id, node.clone()));
            }
        }
    }

    exposed.sort_unstable();
    for (id, node) in exposed {
        attempts::stop(parts, id, Outcome::NodeLost(node), now);
    }
}

/// Gives away the jobs of silent nodes, as far as that is safe.
pub(crate) fn give_up_silent_nodes(parts: &mut Parts, now: UnixSeconds) {
    let mut lost = Vec::new();
    for node in parts
        .ledger
        .occupied()
        .filter(|node| !parts.links.is_heard(node))
    {
        let jobs = parts.ledger.jobs_on(node).into_iter();
        lost.extend(
            jobs.filter(|&id| is_lost(parts, id, node))
                .map(|id| (id, node.clone())),
        );
    }

    lost.sort_unstable();
    for (id, node) in lost {
        attempts::lose(parts, id, &node, now);
    }
}

fn is_lost(parts: &Parts, id: JobId, node: &Name) -> bool {
    let Some(run) = parts.jobs.run(id) else {
        return false;
    };
    let heard_at = parts.links.heard_at(node);
    let timeout = run.interval.saturating_mul(LOST_AFTER_INTERVALS);
    if parts.uptime.saturating_sub(heard_at) <= timeout {
        return false;
    }

    // No witness is needed for a job that will not start again, or against an operator's word.
    let is_final = run.outcome().is_some_and(|outcome| !outcome.requeues());
    let oldest = oldest_panel(parts, run, node);
    is_final
        || parts.ledger.is_down(node)
        || parts
            .witnesses
            .have_refused(oldest, &parts.links, heard_at, timeout)
}

/// The oldest panel that the node may be asking on behalf of this attempt.
fn oldest_panel(parts: &Parts, run: &Run, node: &Name) -> u64 {
    let testimony = parts.links.get(node).and_then(|link| link.testimony);
    let confirmed = testimony.map(|testimony| testimony.panel);

    // A number that this gateway has not given out is from before a restore.
    let confirmed = confirmed.filter(|&number| number <= parts.witnesses.number());
    run.panel.max(confirmed.unwrap_or(0))
}

/// Keeps the panel full of live agents.
pub(crate) fn seat_witnesses(parts: &mut Parts) {
    // A witness stays for well over the time that its word on a silent node takes.
    let timeout: Duration = parts
        .timing
        .interval
        .saturating_mul(3 * LOST_AFTER_INTERVALS);
    if parts
        .witnesses
        .review(&parts.links, parts.uptime.checked_sub(timeout))
    {
        let members = parts
            .witnesses
            .newest()
            .into_iter()
            .flat_map(|panel| &panel.names);
        let told = parts.ledger.occupied().chain(members);
        parts.effects.orders.extend(told.cloned());
    }
}

pub(crate) fn forget_unused_panels(parts: &mut Parts) {
    if parts.witnesses.has_older_panels() {
        let in_use = parts.ledger.occupied().flat_map(|node| {
            let runs = parts
                .ledger
                .jobs_on(node)
                .into_iter()
                .filter_map(|id| parts.jobs.run(id));
            runs.map(|run| oldest_panel(parts, run, node))
        });
        let oldest = in_use.min().unwrap_or(u64::MAX);
        parts.witnesses.forget_before(oldest);
    }
}

fn host_on<'a>(parts: &'a Parts, id: JobId, node: &Name) -> Option<&'a Host> {
    Some(parts.jobs.run(id)?.place_on(node)?.1)
}

fn drain(parts: &mut Parts, job: JobId, fault: &Fault) {
    let why = format!("Job {job}: {}", fault.why);
    parts
        .effects
        .drains
        .entry(fault.node.clone())
        .or_insert(why);
}

fn printable(fault: Fault, node: &Name) -> Fault {
    Fault::new(node, fault.blame, reason_from_agent(&fault.why))
}

pub(crate) fn reason_from_agent(text: &str) -> String {
    let printable = text.chars().filter(|character| !character.is_control());
    printable.take(MAX_REASON).collect()
}

impl Clocks {
    fn convert(self, time: UnixMicros) -> UnixSeconds {
        let age = self
            .node
            .map_or(0, |clock| clock.0.saturating_sub(time.0).max(0));
        self.now
            .plus_seconds(-(age.saturating_add(500_000) / 1_000_000))
    }
}
