//! The attempts that the gateway has put on this node, and the lease under which they run. The time
//! is an argument, and there is no I/O.

mod entry;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};
use tokio::sync::{broadcast, watch};
use wikigate_core::time::UnixMicros;
use wikigate_wire::{
    checkpoint::ChannelReport,
    launch::{Attempt, Down},
    link::{Action, End, Findings, LEASE_INTERVALS, NodeShare, Order, Orders, Panel, Progress},
};

use self::entry::{Entry, HookState, Kept};
use super::{clock::Uptime, control::Directive};

/// Witnesses are asked once so many intervals of the lease have passed.
const ASK_AFTER_INTERVALS: u32 = 3;

/// A step's right to run.
pub(super) struct Admission {
    pub directives: watch::Receiver<Directive>,
    /// Signals and notices from the gateway.
    pub messages: broadcast::Receiver<Down>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub(super) enum NotAdmitted {
    /// The orders may still be on their way, since a launch takes another path.
    #[error("the gateway has not given this node the job")]
    Unknown,
    #[error("the prolog has not ended")]
    Preparing,
    #[error("the job has ended")]
    Ended,
    #[error("this step has been started before")]
    Repeated,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Hook {
    Prolog,
    Epilog,
}

pub(super) struct DueHook {
    pub hook: Hook,
    pub order: Order,
    /// How the job has ended, if this node knows.
    pub end: Option<End>,
}

/// What one agent leaves to the next.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Saved {
    lease: Lease,
    last_job: u32,
    attempts: Vec<Kept>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Lease {
    end: Uptime,
    interval: Duration,
    panel: Panel,
    /// Up to when the attempts' running time has been counted.
    counted_until: Uptime,
}

#[derive(Default)]
pub(super) struct Attempts {
    all: BTreeMap<Attempt, Entry>,
    lease: Lease,
    /// The hooks that the agent has programs for.
    hooks: Vec<Hook>,
    pub last_job: u32,
    /// Something has changed that the next agent must know.
    pub is_unsaved: bool,
}

impl Attempts {
    /// Uptimes mean nothing after a reboot, so the lease is then over.
    pub fn load(saved: Saved, is_same_boot: bool, hooks: Vec<Hook>) -> Self {
        let entry = |mut kept: Kept| {
            for state in [&mut kept.prolog, &mut kept.epilog] {
                if *state == HookState::Running {
                    *state = HookState::Due;
                }
            }
            (kept.order.attempt, Entry::new(kept))
        };

        Self {
            all: saved.attempts.into_iter().map(entry).collect(),
            lease: if is_same_boot {
                saved.lease
            } else {
                Lease::default()
            },
            hooks,
            last_job: saved.last_job,
            is_unsaved: true,
        }
    }

    pub fn to_save(&self) -> Saved {
        Saved {
            lease: self.lease.clone(),
            last_job: self.last_job,
            attempts: self.all.values().map(|entry| entry.kept.clone()).collect(),
        }
    }

    /// Takes over a step that an earlier agent has started.
    pub fn adopt(&mut self, attempt: Attempt, step: u64) -> Admission {
        // Without saved orders, the step stays paused until the gateway's next.
        self.adopt_under(attempt, Action::Suspend).add_step(step)
    }

    /// Takes over the end of such a step. If its attempt has been forgotten, no epilog is due.
    pub fn adopt_ended(&mut self, attempt: Attempt, step: u64, findings: Findings) {
        let action = match findings.end {
            Some(_) => Action::Stop(None),
            None => Action::Suspend,
        };
        self.adopt_under(attempt, action).add_step(step);
        self.hear_step(attempt, findings, true);
    }

    /// The action counts only for an attempt that has no saved orders.
    fn adopt_under(&mut self, attempt: Attempt, action: Action) -> &mut Entry {
        let unknown = Order {
            attempt,
            action,
            time_limit: None,
            awaits_command: false,
            channels: Vec::new(),
            user: String::new(),
            share: NodeShare::default(),
            warning: None,
            mail: None,
        };
        let lease_end = self.lease.end;
        let entry = self.entry(unknown);
        entry.kept.prolog = HookState::Done;
        entry.direct(lease_end);
        entry
    }

    /// Returns the attempts of which nothing is needed any more.
    pub fn obey(&mut self, orders: Orders, now: Uptime, clock: UnixMicros) -> Vec<Attempt> {
        self.count_time(now);
        self.is_unsaved |= !self.all.is_empty() || !orders.attempts.is_empty();
        self.lease.interval = orders.interval;
        self.lease.end = self.lease_from(orders.heard);
        self.lease.panel = orders.panel;
        self.last_job = self.last_job.max(orders.last_job);

        for (attempt, entry) in &mut self.all {
            let is_listed = orders
                .attempts
                .iter()
                .any(|order| order.attempt == *attempt);
            entry.kept.is_given_away |= !is_listed;
        }
        for order in orders.attempts {
            self.last_job = self.last_job.max(order.attempt.job);
            let entry = self.entry(order.clone());
            entry.kept.order = order;
        }
        self.tick(now, clock);

        let is_over =
            |_: &Attempt, entry: &mut Entry| entry.kept.is_given_away && entry.is_stopped();
        self.all
            .extract_if(.., is_over)
            .map(|(attempt, _)| attempt)
            .collect()
    }

    /// Ends the attempts whose time is up.
    pub fn tick(&mut self, now: Uptime, clock: UnixMicros) {
        self.count_time(now);
        for entry in self.all.values_mut() {
            let was_ending = entry.is_ending();
            entry.check_time(clock);
            self.is_unsaved |= entry.warn_if_due();
            entry.direct(self.lease.end);
            self.is_unsaved |= entry.is_ending() != was_ending;
        }
    }

    pub fn has(&self, attempt: Attempt) -> bool {
        self.all.contains_key(&attempt)
    }

    pub fn has_ended_with_one_step(&self, attempt: Attempt) -> bool {
        let entry = self.all.get(&attempt);
        entry.is_some_and(|entry| entry.is_ending() && entry.started_steps.len() == 1)
    }

    pub fn panel(&self) -> &Panel {
        &self.lease.panel
    }

    pub fn interval(&self) -> Duration {
        self.lease.interval
    }

    /// Whether the gateway is overdue, and witnesses could still renew the lease.
    pub fn needs_witnesses(&self, now: Uptime) -> bool {
        let left = self.lease.end.saturating_sub(now);
        let low = self
            .lease
            .interval
            .saturating_mul(LEASE_INTERVALS - ASK_AFTER_INTERVALS);
        !left.is_zero() && left < low && self.all.values().any(|entry| !entry.is_stopped())
    }

    /// A majority of the panel has vouched. After a lapse that is too late: the jobs may have been
    /// given away before the gateway failed.
    pub fn renew(&mut self, panel: u64, asked_at: Uptime, now: Uptime, clock: UnixMicros) {
        if now < self.lease.end && panel == self.lease.panel.number {
            self.lease.end = self.lease.end.max(self.lease_from(asked_at));
            self.is_unsaved = true;
            self.tick(now, clock);
        }
    }

    pub fn admit(&mut self, attempt: Attempt, step: u64) -> Result<Admission, NotAdmitted> {
        let entry = self.all.get_mut(&attempt).ok_or(NotAdmitted::Unknown)?;
        if entry.started_steps.contains(&step) {
            return Err(NotAdmitted::Repeated);
        }
        if entry.is_ending() {
            return Err(NotAdmitted::Ended);
        }
        if entry.kept.prolog != HookState::Done {
            return Err(NotAdmitted::Preparing);
        }
        Ok(entry.add_step(step))
    }

    /// Takes what a supervisor has found, which it also keeps in a file.
    pub fn hear_step(&mut self, attempt: Attempt, findings: Findings, is_over: bool) {
        if let Some(entry) = self.all.get_mut(&attempt) {
            entry.findings.add(findings);
            entry.live_steps = entry.live_steps.saturating_sub(is_over.into());
            entry.direct(self.lease.end);
        }
    }

    /// Ends a step that has no supervisor to speak for it.
    pub fn fail_step(&mut self, attempt: Attempt, findings: Findings) {
        self.add_own(attempt, findings);
        self.hear_step(attempt, Findings::default(), true);
    }

    /// The hooks to run now. Each must be followed by [`Self::hook_ended`].
    pub fn take_due_hooks(&mut self) -> Vec<DueHook> {
        let mut due = Vec::new();
        for entry in self.all.values_mut() {
            let (hook, state) = match (entry.is_ending(), entry.is_empty()) {
                (false, _) => (Hook::Prolog, &mut entry.kept.prolog),
                (true, true) => (Hook::Epilog, &mut entry.kept.epilog),
                (true, false) => continue,
            };
            if *state == HookState::Due {
                *state = HookState::Running;
                due.push(DueHook {
                    hook,
                    order: entry.kept.order.clone(),
                    end: entry.findings.end.clone(),
                });
            }
        }
        due
    }

    pub fn hook_ended(&mut self, attempt: Attempt, hook: Hook, findings: Findings, now: Uptime) {
        self.count_time(now);
        if let Some(entry) = self.all.get_mut(&attempt) {
            match hook {
                Hook::Prolog => entry.kept.prolog = HookState::Done,
                Hook::Epilog => entry.kept.epilog = HookState::Done,
            }
        }
        self.add_own(attempt, findings);
    }

    pub fn report_channel(&mut self, attempt: Attempt, report: ChannelReport) {
        if let Some(entry) = self.all.get_mut(&attempt) {
            entry.channels.insert(report.step, report);
        }
    }

    pub fn close_channel(&mut self, attempt: Attempt, step: u64) {
        if let Some(entry) = self.all.get_mut(&attempt) {
            entry.channels.remove(&step);
        }
    }

    pub fn pass_on(&self, attempt: Attempt, message: Down) {
        if let Some(entry) = self.all.get(&attempt) {
            // This fails when the job has no step on this node, and so no process to tell.
            let _ = entry.messages.send(message);
        }
    }

    pub fn progress(&self) -> Vec<Progress> {
        self.all.values().map(Entry::progress).collect()
    }

    fn add_own(&mut self, attempt: Attempt, findings: Findings) {
        if let Some(entry) = self.all.get_mut(&attempt) {
            entry.add_own(findings);
            entry.direct(self.lease.end);
            self.is_unsaved = true;
        }
    }

    /// An attempt that is over before this node hears of it needs no hooks.
    fn entry(&mut self, order: Order) -> &mut Entry {
        let is_over = matches!(order.action, Action::Stop(_));
        let state = |hook| match self.hooks.contains(&hook) && !is_over {
            true => HookState::Due,
            false => HookState::Done,
        };

        self.all.entry(order.attempt).or_insert_with(|| {
            Entry::new(Kept {
                order,
                running_time: Duration::ZERO,
                findings: Findings::default(),
                prolog: state(Hook::Prolog),
                epilog: state(Hook::Epilog),
                is_given_away: false,
                is_warned: false,
            })
        })
    }

    fn lease_from(&self, start: Uptime) -> Uptime {
        start.saturating_add(self.lease.interval.saturating_mul(LEASE_INTERVALS))
    }

    fn count_time(&mut self, now: Uptime) {
        let unpaused = now
            .min(self.lease.end)
            .saturating_sub(self.lease.counted_until);
        self.lease.counted_until = now;

        for Entry { kept, .. } in self.all.values_mut() {
            if kept.order.action == Action::Run && kept.prolog == HookState::Done {
                kept.running_time += unpaused;
            }
        }
    }
}
