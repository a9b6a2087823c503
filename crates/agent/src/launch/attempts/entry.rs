//! One attempt on this node.

use std::{
    collections::{BTreeMap, HashSet},
    time::Duration,
};

use serde::{Deserialize, Serialize};
use tokio::sync::{broadcast, watch};
use wikigate_core::time::UnixMicros;
use wikigate_wire::{
    checkpoint::ChannelReport,
    launch::Down,
    link::{Action, End, Findings, OUT_OF_MEMORY, Order, Progress},
};

use super::Admission;
use crate::launch::{
    clock::Uptime,
    control::{Directive, Stop},
};

/// How long a job without a script waits for the `wikigate run` that submitted it.
const FIRST_STEP_WITHIN: Duration = Duration::from_secs(60);
/// A job is near its limit for the last tenth of its time, within these bounds.
const SHORTEST_WARNING: Duration = Duration::from_secs(5);
const LONGEST_WARNING: Duration = Duration::from_secs(600);
const EARLIEST_SIGNAL: Duration = Duration::from_secs(2);

/// What the next agent cannot learn from the steps' own files.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Kept {
    pub order: Order,
    pub running_time: Duration,
    /// What the agent has found without any supervisor.
    pub findings: Findings,
    pub prolog: HookState,
    pub epilog: HookState,
    /// The gateway no longer lists it.
    pub is_given_away: bool,
    /// It has been sent the signal that it asked for before its limit.
    #[serde(default)]
    pub is_warned: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) enum HookState {
    Due,
    Running,
    Done,
}

pub(super) struct Entry {
    pub kept: Kept,
    /// The agent's and all supervisors' together.
    pub findings: Findings,
    pub started_steps: HashSet<u64>,
    pub live_steps: usize,
    pub channels: BTreeMap<u64, ChannelReport>,
    pub messages: broadcast::Sender<Down>,
    directives: watch::Sender<Directive>,
}

impl Entry {
    pub fn new(kept: Kept) -> Self {
        Self {
            findings: kept.findings.clone(),
            kept,
            started_steps: HashSet::new(),
            live_steps: 0,
            channels: BTreeMap::new(),
            messages: broadcast::Sender::new(16),
            directives: watch::Sender::default(),
        }
    }

    pub fn add_step(&mut self, step: u64) -> Admission {
        self.started_steps.insert(step);
        self.live_steps += 1;
        Admission {
            directives: self.directives.subscribe(),
            messages: self.messages.subscribe(),
        }
    }

    pub fn add_own(&mut self, findings: Findings) {
        self.kept.findings.add(findings.clone());
        self.findings.add(findings);
    }

    /// Ends the attempt if its time is up.
    pub fn check_time(&mut self, clock: UnixMicros) {
        let Kept {
            order,
            running_time,
            ..
        } = &self.kept;
        let is_awaited = order.awaits_command && self.started_steps.is_empty();

        let end = match order.time_limit {
            _ if self.is_ending() => return,
            Some(limit) if *running_time >= limit => End::TimedOut,
            _ if is_awaited && *running_time >= FIRST_STEP_WITHIN => {
                End::Failed("its `wikigate run` never reached the node".into())
            }
            _ => return,
        };
        self.add_own(Findings {
            end: Some(end),
            ended_at: Some(clock),
            ..Findings::default()
        });
    }

    /// Returns whether it has sent the signal now.
    pub fn warn_if_due(&mut self) -> bool {
        let order = &self.kept.order;
        let Some((warning, limit)) = order.warning.as_ref().zip(order.time_limit) else {
            return false;
        };

        // A script that has only just begun would die of the signal before it has set its trap.
        let due = limit.saturating_sub(warning.before).max(EARLIEST_SIGNAL);
        if self.kept.is_warned || self.kept.running_time < due || self.is_ending() {
            return false;
        }

        let signal = warning.signal.clone();
        // This fails when the job has no step on this node, and so no process to tell.
        let _ = self.messages.send(match warning.is_for_script {
            true => Down::SignalScript(signal),
            false => Down::SignalRanks(signal),
        });
        self.kept.is_warned = true;
        true
    }

    pub fn direct(&self, lease_end: Uptime) {
        let gently = |why| Some(Stop::Gently { why });
        let stop = match (&self.findings.end, &self.kept.order.action) {
            _ if self.kept.is_given_away => Some(Stop::AtOnce),
            (Some(End::TimedOut), _) => gently(Some("it reached its time limit".into())),
            (Some(End::OutOfMemory), _) => gently(Some(OUT_OF_MEMORY.into())),
            (Some(_), _) => gently(self.findings.fault.as_ref().map(ToString::to_string)),
            (None, Action::Stop(why)) => gently(why.clone()),
            (None, Action::Run | Action::Suspend) => None,
        };

        let is_suspended = stop.is_none() && self.kept.order.action == Action::Suspend;
        let is_paused = is_suspended || self.kept.is_given_away;
        let directive = Directive {
            run_until: if is_paused { Uptime::ZERO } else { lease_end },
            stop,
            share: self.kept.order.share.clone(),
        };
        if !directive.is_close_to(&self.directives.borrow()) {
            self.directives.send_replace(directive);
        }
    }

    pub fn progress(&self) -> Progress {
        Progress {
            attempt: self.kept.order.attempt,
            is_stopped: self.is_stopped(),
            is_near_limit: self.is_near_limit(),
            channels: self.channels.values().cloned().collect(),
            findings: self.findings.clone(),
        }
    }

    pub fn is_ending(&self) -> bool {
        self.kept.is_given_away
            || self.findings.end.is_some()
            || matches!(self.kept.order.action, Action::Stop(_))
    }

    /// Whether only the epilog is left to do.
    pub fn is_empty(&self) -> bool {
        self.is_ending() && self.live_steps == 0 && self.kept.prolog != HookState::Running
    }

    pub fn is_stopped(&self) -> bool {
        self.is_empty() && self.kept.epilog == HookState::Done
    }

    fn is_near_limit(&self) -> bool {
        self.kept.order.time_limit.is_some_and(|limit| {
            let warning = (limit / 10).clamp(SHORTEST_WARNING, LONGEST_WARNING);
            self.kept.running_time >= limit - warning.min(limit / 2)
        })
    }
}
