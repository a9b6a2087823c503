//! The attempts that the gateway has put on this node. The time is an argument, and there is no
//! I/O.

use std::{
    collections::{BTreeMap, HashSet},
    time::Duration,
};

use tokio::sync::{broadcast, watch};
use wikigate_wire::{
    checkpoint::ChannelReport,
    launch::{Attempt, Down},
    link::{Action, End, LEASE_INTERVALS, Order, Orders, Progress},
};

use super::clock::Uptime;

/// How long a job without a script waits for the `wikigate run` that submitted it.
const FIRST_STEP_WITHIN: Duration = Duration::from_secs(60);
/// A job is near its limit for the last tenth of its time, within these bounds.
const SHORTEST_WARNING: Duration = Duration::from_secs(5);
const LONGEST_WARNING: Duration = Duration::from_secs(600);

/// What the steps of an attempt must do now.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Directive {
    /// The processes are paused from this time on.
    pub run_until: Uptime,
    /// Set once they must end, with any line for the job's standard error.
    pub stop: Option<Option<String>>,
}

/// A step's right to run. The step must be killed at once when `directives` closes.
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
    #[error("the job has ended")]
    Ended,
    #[error("this step has been started before")]
    Repeated,
}

#[derive(Default)]
pub(super) struct Attempts {
    all: BTreeMap<Attempt, Entry>,
    lease_end: Uptime,
    /// Up to when the attempts' running time has been counted.
    counted_until: Uptime,
}

struct Entry {
    order: Order,
    end: Option<End>,
    running_time: Duration,
    started_steps: HashSet<u64>,
    live_steps: usize,
    channels: BTreeMap<u64, ChannelReport>,
    directives: watch::Sender<Directive>,
    messages: broadcast::Sender<Down>,
}

impl Attempts {
    pub fn obey(&mut self, orders: Orders, now: Uptime) {
        self.count_time(now);
        let lease = orders.interval.saturating_mul(LEASE_INTERVALS);
        self.lease_end = orders.heard.saturating_add(lease);

        // The entries that are left here are dropped, which kills their steps while still paused.
        let mut earlier = std::mem::take(&mut self.all);
        for order in orders.attempts {
            let entry = match earlier.remove(&order.attempt) {
                Some(entry) => Entry { order, ..entry },
                None => Entry::new(order),
            };
            self.all.insert(entry.order.attempt, entry);
        }
        self.tick(now);
    }

    /// Ends the attempts whose time is up.
    pub fn tick(&mut self, now: Uptime) {
        self.count_time(now);

        for entry in self.all.values_mut() {
            let is_awaited = entry.order.awaits_command && entry.started_steps.is_empty();
            if entry
                .order
                .time_limit
                .is_some_and(|limit| entry.running_time >= limit)
            {
                entry.end_with(End::TimedOut);
            } else if is_awaited && entry.running_time >= FIRST_STEP_WITHIN {
                entry.end_with(End::Failed(
                    "its `wikigate run` never reached the node".into(),
                ));
            }
            entry.direct(self.lease_end);
        }
    }

    pub fn admit(&mut self, attempt: Attempt, step: u64) -> Result<Admission, NotAdmitted> {
        let entry = self.all.get_mut(&attempt).ok_or(NotAdmitted::Unknown)?;
        if entry.is_ending() {
            return Err(NotAdmitted::Ended);
        }
        if entry.started_steps.contains(&step) {
            return Err(NotAdmitted::Repeated);
        }

        entry.started_steps.insert(step);
        entry.live_steps += 1;
        Ok(Admission {
            directives: entry.directives.subscribe(),
            messages: entry.messages.subscribe(),
        })
    }

    /// An admitted step has no process left. It gives an `end` if the job ends with it.
    pub fn step_ended(&mut self, attempt: Attempt, end: Option<End>) {
        let Some(entry) = self.all.get_mut(&attempt) else {
            return;
        };

        entry.live_steps = entry.live_steps.saturating_sub(1);
        if let Some(end) = end {
            entry.end_with(end);
        }
        entry.direct(self.lease_end);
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
        let progress = |entry: &Entry| Progress {
            attempt: entry.order.attempt,
            end: entry.end.clone(),
            is_stopped: entry.is_ending() && entry.live_steps == 0,
            is_near_limit: entry.is_near_limit(),
            channels: entry.channels.values().cloned().collect(),
        };
        self.all.values().map(progress).collect()
    }

    fn count_time(&mut self, now: Uptime) {
        let unpaused = now.min(self.lease_end).saturating_sub(self.counted_until);
        self.counted_until = now;

        for entry in self.all.values_mut() {
            if entry.order.action == Action::Run {
                entry.running_time += unpaused;
            }
        }
    }
}

impl Entry {
    fn new(order: Order) -> Self {
        let paused = Directive {
            run_until: Uptime::ZERO,
            stop: None,
        };
        Self {
            order,
            end: None,
            running_time: Duration::ZERO,
            started_steps: HashSet::new(),
            live_steps: 0,
            channels: BTreeMap::new(),
            directives: watch::Sender::new(paused),
            messages: broadcast::Sender::new(16),
        }
    }

    fn is_ending(&self) -> bool {
        self.end.is_some() || matches!(self.order.action, Action::Stop(_))
    }

    fn is_near_limit(&self) -> bool {
        self.order.time_limit.is_some_and(|limit| {
            let warning = (limit / 10).clamp(SHORTEST_WARNING, LONGEST_WARNING);
            self.running_time >= limit - warning.min(limit / 2)
        })
    }

    /// The first cause counts: a script that is stopped for its time limit also exits.
    fn end_with(&mut self, end: End) {
        if !self.is_ending() {
            self.end = Some(end);
        }
    }

    fn direct(&self, lease_end: Uptime) {
        let stop = match (&self.end, &self.order.action) {
            (Some(End::TimedOut), _) => Some(Some("it reached its time limit".into())),
            (Some(_), _) => Some(None),
            (None, Action::Stop(why)) => Some(why.clone()),
            (None, Action::Run | Action::Suspend) => None,
        };
        let is_suspended = stop.is_none() && self.order.action == Action::Suspend;
        let run_until = if is_suspended {
            Uptime::ZERO
        } else {
            lease_end
        };

        let directive = Directive { run_until, stop };
        if *self.directives.borrow() != directive {
            self.directives.send_replace(directive);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ATTEMPT: Attempt = Attempt { job: 7, number: 0 };

    fn seconds(count: u64) -> Duration {
        Duration::from_secs(count)
    }

    /// Orders with an interval of a second and a time limit of 25, which arrive at once.
    fn order_at(attempts: &mut Attempts, second: u64, action: Option<Action>) {
        let order = |action| Order {
            attempt: ATTEMPT,
            action,
            time_limit: Some(seconds(25)),
            awaits_command: true,
            channels: Vec::new(),
        };
        let orders = Orders {
            heard: seconds(second),
            interval: seconds(1),
            attempts: action.into_iter().map(order).collect(),
            checkpoints: Vec::new(),
        };
        attempts.obey(orders, seconds(second));
    }

    #[test]
    fn a_step_starts_once_and_only_while_its_attempt_runs() {
        let mut attempts = Attempts::default();
        assert_eq!(attempts.admit(ATTEMPT, 1).err(), Some(NotAdmitted::Unknown));

        order_at(&mut attempts, 0, Some(Action::Run));
        assert!(attempts.admit(ATTEMPT, 1).is_ok());
        assert_eq!(
            attempts.admit(ATTEMPT, 1).err(),
            Some(NotAdmitted::Repeated)
        );

        order_at(&mut attempts, 1, Some(Action::Stop(None)));
        assert_eq!(attempts.admit(ATTEMPT, 2).err(), Some(NotAdmitted::Ended));
        assert!(!attempts.progress()[0].is_stopped);

        attempts.step_ended(ATTEMPT, Some(End::Exited(143)));
        assert!(attempts.progress()[0].is_stopped);
        assert_eq!(attempts.progress()[0].end, None);
    }

    #[test]
    fn paused_and_suspended_time_does_not_count_against_the_limit() {
        let mut attempts = Attempts::default();
        order_at(&mut attempts, 100, Some(Action::Run));
        let admission = attempts.admit(ATTEMPT, 0).unwrap();
        assert_eq!(admission.directives.borrow().run_until, seconds(110));

        // Ten seconds count before the lease ends, and eight before the job is suspended.
        attempts.tick(seconds(500));
        order_at(&mut attempts, 1000, Some(Action::Run));
        order_at(&mut attempts, 1008, Some(Action::Suspend));
        assert_eq!(admission.directives.borrow().run_until, Uptime::ZERO);

        order_at(&mut attempts, 1016, Some(Action::Run));
        assert!(!attempts.progress()[0].is_near_limit);
        attempts.tick(seconds(1022));
        assert!(attempts.progress()[0].is_near_limit);
        assert_eq!(attempts.progress()[0].end, None);
        attempts.tick(seconds(1023));
        assert_eq!(attempts.progress()[0].end, Some(End::TimedOut));
        assert!(admission.directives.borrow().stop.is_some());
    }

    #[test]
    fn an_attempt_that_was_given_away_is_killed_without_running_again() {
        let mut attempts = Attempts::default();
        order_at(&mut attempts, 0, Some(Action::Run));
        let admission = attempts.admit(ATTEMPT, 0).unwrap();

        order_at(&mut attempts, 60, None);

        assert!(admission.directives.has_changed().is_err());
        assert_eq!(admission.directives.borrow().run_until, seconds(10));
    }
}
