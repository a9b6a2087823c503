//! When a step's ranks are stopped, and which exit status it gets.

use std::time::Duration;

use tokio::time::Instant;

/// The time between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_secs(10);
/// How long killed ranks are waited for. A node that is paused or cut off never answers.
const KILLED_WITHIN: Duration = Duration::from_secs(10);
/// What a shell gives for a death by SIGTERM, and by SIGKILL.
const TERMINATED: u8 = 143;
const KILLED: u8 = 137;

#[derive(Debug, Clone, Copy, Default)]
pub struct EndRules {
    /// The step's status is the highest of its ranks', and not that of the first to fail.
    pub takes_highest_status: bool,
    pub kills_on_bad_exit: bool,
    pub time_limit: Option<Duration>,
    /// How long the other ranks may go on after the first has ended.
    pub wait: Option<Duration>,
}

/// What is due at a deadline.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Action {
    Terminate(&'static str),
    Kill { status: u8, why: &'static str },
    GiveUp,
}

pub(super) struct Ending {
    rules: EndRules,
    status: Option<u8>,
    next: Option<(Instant, Action)>,
    is_terminated: bool,
}

impl Ending {
    pub fn new(rules: EndRules, now: Instant) -> Self {
        let mut ending = Self {
            rules,
            status: None,
            next: None,
            is_terminated: false,
        };
        if let Some(limit) = rules.time_limit {
            let action = Action::Terminate("the step has reached its time limit");
            ending.plan(now + limit, action);
        }
        ending
    }

    pub fn status(&self) -> u8 {
        self.status.unwrap_or(0)
    }

    pub fn next(&self) -> Option<(Instant, Action)> {
        self.next
    }

    pub fn is_killing(&self) -> bool {
        matches!(self.next, Some((_, Action::GiveUp)))
    }

    /// Returns whether this is the step's first failure.
    pub fn rank_failed(&mut self, status: u8, now: Instant) -> bool {
        let is_first = self.status.is_none();
        if is_first || (self.rules.takes_highest_status && !self.is_killing()) {
            self.status = self.status.max(Some(status));
        }

        if self.rules.kills_on_bad_exit && !self.is_terminated {
            self.plan(now, Action::Terminate("the other ranks are stopped"));
        }
        is_first
    }

    pub fn rank_ended(&mut self, now: Instant) {
        if let Some(wait) = self.rules.wait {
            let why = "the other ranks have outlasted the first by more than --wait";
            self.plan(
                now + wait,
                Action::Kill {
                    status: KILLED,
                    why,
                },
            );
        }
    }

    /// Returns when the ranks will be killed.
    pub fn terminated(&mut self, now: Instant) -> Instant {
        self.is_terminated = true;
        let status = *self.status.get_or_insert(TERMINATED);
        let why = "the ranks have outlasted SIGTERM, and are killed";
        self.next = Some((now + GRACE, Action::Kill { status, why }));
        now + GRACE
    }

    /// Returns when to stop waiting. The deaths that follow do not change the status.
    pub fn killed(&mut self, status: u8, now: Instant) -> Instant {
        let deadline = now + KILLED_WITHIN;
        self.status.get_or_insert(status);
        self.next = Some((deadline, Action::GiveUp));
        deadline
    }

    fn plan(&mut self, at: Instant, action: Action) {
        if !self.is_killing() && self.next.is_none_or(|(planned, _)| at < planned) {
            self.next = Some((at, action));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_highest_status_leaves_out_the_ranks_that_were_killed_for_an_abort() {
        let now = Instant::now();
        let rules = EndRules {
            takes_highest_status: true,
            ..EndRules::default()
        };
        let mut ending = Ending::new(rules, now);

        assert_eq!(
            [3, 7, 5].map(|status| ending.rank_failed(status, now)),
            [true, false, false]
        );
        ending.killed(1, now);
        ending.rank_failed(KILLED, now);

        assert_eq!(ending.status(), 7);
    }

    #[test]
    fn a_step_over_its_time_is_terminated_then_killed_then_given_up() {
        let start = Instant::now();
        let limit = Duration::from_secs(60);
        let rules = EndRules {
            time_limit: Some(limit),
            ..EndRules::default()
        };
        let mut ending = Ending::new(rules, start);
        assert!(matches!(ending.next(), Some((at, Action::Terminate(_))) if at == start + limit));

        ending.terminated(start + limit);
        assert!(
            matches!(ending.next(), Some((at, Action::Kill { .. })) if at == start + limit + GRACE)
        );

        let deadline = ending.killed(KILLED, start + limit + GRACE);
        assert_eq!(ending.next(), Some((deadline, Action::GiveUp)));
        assert_eq!(ending.status(), TERMINATED);
    }
}
