//! The time by which the history is aged.
//!
//! A machine may start with its clock years off, and deleting cannot be undone. So the database
//! keeps a time of its own, which follows the clock only a little faster than time really passes.

use std::time::Duration;

use wikigate_core::time::UnixSeconds;

/// It must be above 1, so that the time for which no gateway ran is made up.
const MAX_SPEED: i64 = 2;

/// The trusted time after a gateway has run for `running_time` more.
pub(super) fn advance(
    trusted: UnixSeconds,
    clock: UnixSeconds,
    running_time: Duration,
) -> UnixSeconds {
    let max_step = running_time
        .as_secs()
        .cast_signed()
        .saturating_mul(MAX_SPEED);
    trusted.plus_seconds(clock.seconds_since(trusted).clamp(-max_step, max_step))
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: UnixSeconds = UnixSeconds(1_800_000_000);
    const MINUTE: Duration = Duration::from_secs(60);

    #[test]
    fn it_follows_a_right_clock_exactly() {
        assert_eq!(
            advance(START, START.plus_seconds(60), MINUTE),
            START.plus_seconds(60)
        );
    }

    #[test]
    fn a_wrong_clock_moves_it_by_minutes_and_not_by_days() {
        let ahead = START.plus_seconds(100 * 86_400);
        assert_eq!(advance(START, ahead, Duration::ZERO), START);
        assert_eq!(advance(START, ahead, MINUTE), START.plus_seconds(120));
        assert_eq!(
            advance(START, UnixSeconds(0), MINUTE),
            START.plus_seconds(-120)
        );
    }

    #[test]
    fn an_hour_without_a_gateway_is_made_up_in_an_hour() {
        let mut trusted = START;
        let mut clock = START.plus_seconds(3600);
        for _ in 0..60 {
            clock = clock.plus_seconds(60);
            trusted = advance(trusted, clock, MINUTE);
        }
        assert_eq!(trusted, clock);
    }
}
