use wikigate_wire::link::End;

use super::*;
use crate::launch::control::Stop;

const ATTEMPT: Attempt = Attempt {
    job: 7,
    task: None,
    number: 0,
};
const CLOCK: UnixMicros = UnixMicros(0);

fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// Orders with an interval of a second and a time limit of 25, which arrive at once.
fn order_at(attempts: &mut Attempts, second: u64, action: Option<Action>) -> Vec<Attempt> {
    let order = |action| Order {
        warning: None,
        mail: None,
        attempt: ATTEMPT,
        action,
        time_limit: Some(seconds(25)),
        awaits_command: true,
        channels: Vec::new(),
        user: "ada".into(),
        share: NodeShare::default(),
    };
    let orders = Orders {
        heard: seconds(second),
        interval: seconds(1),
        attempts: action.into_iter().map(order).collect(),
        ..Orders::default()
    };
    attempts.obey(orders, seconds(second), CLOCK)
}

fn running_since(second: u64) -> (Attempts, Admission) {
    let mut attempts = Attempts::default();
    order_at(&mut attempts, second, Some(Action::Run));
    let admission = attempts.admit(ATTEMPT, 0).unwrap();
    (attempts, admission)
}

#[test]
fn a_step_starts_once_and_only_while_its_attempt_runs() {
    assert_eq!(
        Attempts::default().admit(ATTEMPT, 0).err(),
        Some(NotAdmitted::Unknown)
    );

    let (mut attempts, _admission) = running_since(0);
    assert_eq!(
        attempts.admit(ATTEMPT, 0).err(),
        Some(NotAdmitted::Repeated)
    );

    order_at(&mut attempts, 1, Some(Action::Stop(None)));
    assert_eq!(attempts.admit(ATTEMPT, 2).err(), Some(NotAdmitted::Ended));
    assert!(!attempts.progress()[0].is_stopped);

    attempts.hear_step(ATTEMPT, Findings::default(), true);
    assert!(attempts.progress()[0].is_stopped);
}

#[test]
fn paused_and_suspended_time_does_not_count_against_the_limit() {
    let (mut attempts, admission) = running_since(100);
    assert_eq!(admission.directives.borrow().run_until, seconds(110));

    // Ten seconds count before the lease ends, and eight before the job is suspended.
    attempts.tick(seconds(500), CLOCK);
    order_at(&mut attempts, 1000, Some(Action::Run));
    order_at(&mut attempts, 1008, Some(Action::Suspend));
    assert_eq!(admission.directives.borrow().run_until, Uptime::ZERO);

    order_at(&mut attempts, 1016, Some(Action::Run));
    assert!(!attempts.progress()[0].is_near_limit);
    attempts.tick(seconds(1022), CLOCK);
    assert!(attempts.progress()[0].is_near_limit);
    assert_eq!(attempts.progress()[0].findings.end, None);
    attempts.tick(seconds(1023), CLOCK);
    assert_eq!(attempts.progress()[0].findings.end, Some(End::TimedOut));
    assert!(admission.directives.borrow().stop.is_some());
}

#[test]
fn the_time_without_an_agent_counts_against_the_limit() {
    let (mut attempts, _admission) = running_since(100);
    order_at(&mut attempts, 109, Some(Action::Run));
    order_at(&mut attempts, 118, Some(Action::Run));

    let mut next = Attempts::load(attempts.to_save(), true, Vec::new());
    next.adopt(ATTEMPT, 0);
    next.tick(seconds(125), CLOCK);

    assert_eq!(next.progress()[0].findings.end, Some(End::TimedOut));
}

#[test]
fn witnesses_renew_a_lease_but_not_one_that_has_lapsed() {
    let (mut attempts, admission) = running_since(100);
    assert!(!attempts.needs_witnesses(seconds(102)));
    assert!(attempts.needs_witnesses(seconds(104)));

    attempts.renew(0, seconds(104), seconds(105), CLOCK);
    assert_eq!(admission.directives.borrow().run_until, seconds(114));

    attempts.renew(0, seconds(113), seconds(114), CLOCK);
    assert_eq!(admission.directives.borrow().run_until, seconds(114));
}

#[test]
fn an_attempt_that_was_given_away_is_killed_without_running_again() {
    let (mut attempts, admission) = running_since(0);

    assert!(order_at(&mut attempts, 60, None).is_empty());
    assert_eq!(admission.directives.borrow().run_until, Uptime::ZERO);
    assert_eq!(admission.directives.borrow().stop, Some(Stop::AtOnce));

    attempts.hear_step(ATTEMPT, Findings::default(), true);
    assert_eq!(order_at(&mut attempts, 61, None), [ATTEMPT]);
}
