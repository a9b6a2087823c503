//! Decides when the head of a branch holds the others up. The time is an argument.
//!
//! After a wrong verdict the node moves to the end of the branch and carries on there. That is
//! cheap unless the links are full, since the branch then cannot make up for the lost time. So the
//! first verdict comes quickly in a short transfer, and each further one takes twice as long.

use std::time::{Duration, Instant};

use wikigate_wire::broadcast::Progress;

use super::blocks::Supply;

/// How often an agent sends its progress.
pub(super) const HEARTBEAT: Duration = Duration::from_millis(60);
/// How long a branch's first head is watched before a verdict.
pub(super) const FIRST_WINDOW: Duration = Duration::from_millis(250);
/// A full link drops packets, and TCP then falls silent for some tenths of a second. So a head is
/// watched for this share of the time that the whole transfer should take, up to a limit.
const STALL_SHARE: f64 = 0.25;
const MAX_STALL_SECONDS: f64 = 2.0;

/// A head is slow if it falls behind at less than this share of the rate that is to be expected.
const SLOW_SHARE: f64 = 0.4;
/// If a branch is still slow after this many heads, the network is the cause.
const MAX_MOVES_FOR_SPEED: u32 = 3;
/// The source tries a second head only if the first would need more windows than this to finish.
const WINDOWS_WORTH_A_TRIAL: f64 = 8.0;
/// The rate allowed for hashing a file that is there, or for flushing a new one.
const DISK_BYTES_PER_SECOND: u64 = 50_000_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Verdict {
    Fine,
    /// It has missed its heartbeats for a window.
    Silent,
    /// It takes the file much more slowly than another node probably would.
    Slow,
    /// It has made no progress for the whole time-out.
    TimedOut,
}

/// What is known about one branch, across its heads.
pub(super) struct Pace {
    size: u64,
    timeout: Duration,
    /// How many branches share this machine's link.
    branch_count: usize,
    window: Duration,
    moves_for_speed: u32,
    /// The best average rate of any head so far, in bytes a second.
    best_rate: Option<f64>,
}

/// What is known about the present head.
pub(super) struct Head {
    /// The levels of the branch. A forwarder gets longer than the nodes below it, so that they time
    /// out first.
    height: u32,
    progress: Progress,
    heard: Instant,
    /// When it last took bytes, or had all that there were.
    kept_up: Instant,
    /// When anything last happened at it or below it, or it had to wait for this machine.
    active: Instant,
    first: Sample,
    window_start: Sample,
}

#[derive(Clone, Copy)]
struct Sample {
    at: Instant,
    received: u64,
    available: u64,
}

impl Pace {
    pub fn new(size: u64, timeout: Duration, branch_count: usize) -> Self {
        Self {
            size,
            timeout,
            branch_count,
            window: FIRST_WINDOW.min(timeout),
            moves_for_speed: 0,
            best_rate: None,
        }
    }

    pub fn window(&self) -> Duration {
        self.window
    }

    fn window_for(&self, supply: Supply) -> Duration {
        let rate = supply.inbound_rate.or(self.best_rate);
        let transfer_seconds = rate.map_or(0.0, |rate| self.size as f64 / rate.max(1.0));
        let stall_seconds = (transfer_seconds * STALL_SHARE).min(MAX_STALL_SECONDS);

        Duration::from_secs_f64(stall_seconds).clamp(self.window, self.timeout)
    }

    pub fn may_move_for_speed(&self) -> bool {
        self.moves_for_speed < MAX_MOVES_FOR_SPEED
    }

    pub fn head_was_moved(&mut self, verdict: Verdict) {
        self.window = self.window.saturating_mul(2).min(self.timeout);
        self.moves_for_speed += u32::from(verdict == Verdict::Slow);
    }

    /// Takes a heartbeat, and judges the head's speed if a window has passed.
    pub fn on_progress(
        &mut self,
        head: &mut Head,
        progress: Progress,
        supply: Supply,
        now: Instant,
    ) -> Verdict {
        head.record(progress, now);

        let start = head.window_start;
        let is_behind = progress.received < start.available;
        let window = if is_behind {
            self.window_for(supply)
        } else {
            self.window
        };
        if now - start.at < window {
            return Verdict::Fine;
        }

        let end = Sample::new(progress, supply, now);
        head.window_start = end;

        let rate = end.rate_since(start);
        let is_slow = is_behind && self.is_too_slow(rate, end.received, supply);

        let average = end.rate_since(head.first);
        self.best_rate = Some(self.best_rate.map_or(average, |best| best.max(average)));

        if is_slow && self.may_move_for_speed() {
            Verdict::Slow
        } else {
            Verdict::Fine
        }
    }

    fn is_too_slow(&self, rate: f64, received: u64, supply: Supply) -> bool {
        let share_of_inbound = supply
            .inbound_rate
            .map(|inbound| inbound / self.branch_count as f64);

        match share_of_inbound.or(self.best_rate) {
            Some(expected) => rate <= expected * SLOW_SHARE,
            // The source cannot tell a slow head from a slow network until it has tried another.
            None => {
                let rest = self.size.saturating_sub(received) as f64;
                rest > rate * self.window.as_secs_f64() * WINDOWS_WORTH_A_TRIAL
            }
        }
    }

    /// Judges whether the head is alive, and gets anywhere.
    pub fn on_tick(&self, head: &mut Head, supply: Supply, now: Instant) -> Verdict {
        if head.progress.received >= supply.available {
            head.kept_up = now;
            if supply.is_growing {
                head.active = now;
            }
        }

        let disk_time = Duration::from_secs(self.size / DISK_BYTES_PER_SECOND);
        let inactivity_limit = (self.timeout + disk_time).saturating_mul(head.height);
        let silence = now - head.heard;

        if silence.max(now - head.kept_up) > self.timeout || now - head.active > inactivity_limit {
            Verdict::TimedOut
        } else if silence > self.window_for(supply) {
            Verdict::Silent
        } else {
            Verdict::Fine
        }
    }
}

impl Head {
    pub fn new(height: u32, progress: Progress, supply: Supply, now: Instant) -> Self {
        let first = Sample::new(progress, supply, now);

        Self {
            height,
            progress,
            heard: now,
            kept_up: now,
            active: now,
            first,
            window_start: first,
        }
    }

    pub fn progress(&self) -> Progress {
        self.progress
    }

    pub fn on_receipt(&mut self, now: Instant) {
        self.heard = now;
        self.active = now;
    }

    fn record(&mut self, progress: Progress, now: Instant) {
        if progress.received > self.progress.received {
            self.kept_up = now;
        }
        if progress != self.progress {
            self.active = now;
        }

        self.heard = now;
        self.progress = progress;
    }
}

impl Sample {
    fn new(progress: Progress, supply: Supply, at: Instant) -> Self {
        Self {
            at,
            received: progress.received,
            available: supply.available,
        }
    }

    fn rate_since(self, earlier: Self) -> f64 {
        let bytes = self.received.saturating_sub(earlier.received);
        bytes as f64 / (self.at - earlier.at).as_secs_f64()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MB: u64 = 1_000_000;
    const SIZE: u64 = 1000 * MB;
    const TIMEOUT: Duration = Duration::from_secs(20);

    fn pace() -> Pace {
        Pace::new(SIZE, TIMEOUT, 1)
    }

    /// Watches a head for five seconds, and returns the first verdict against it. Rates are in MB a
    /// second, and the source has no inbound rate.
    fn watch(pace: &mut Pace, inbound: Option<u64>, head_rate: u64) -> Option<(Verdict, Duration)> {
        let bytes = |rate: u64, time: Duration| (rate * time.as_micros() as u64).min(SIZE);
        let supply = |time| Supply {
            available: inbound.map_or(SIZE, |rate| bytes(rate, time)),
            is_growing: inbound.is_some(),
            inbound_rate: inbound.map(|rate| (rate * MB) as f64),
        };

        let start = Instant::now();
        let mut head = Head::new(2, Progress::default(), supply(Duration::ZERO), start);

        (1..84).map(|beat| HEARTBEAT * beat).find_map(|time| {
            let progress = Progress {
                received: bytes(head_rate, time),
                activity_below: 0,
            };
            let verdict = pace.on_progress(&mut head, progress, supply(time), start + time);
            (verdict != Verdict::Fine).then_some((verdict, time))
        })
    }

    #[test]
    fn a_forwarder_moves_only_a_head_that_is_much_slower_than_itself() {
        assert_eq!(watch(&mut pace(), Some(100), 100), None);
        assert_eq!(watch(&mut pace(), Some(100), 60), None);
        assert_eq!(watch(&mut Pace::new(SIZE, TIMEOUT, 4), Some(100), 25), None);

        // The transfer should take ten seconds. The head first has to fall a window behind.
        let (verdict, after) = watch(&mut pace(), Some(100), 20).unwrap();
        assert_eq!(verdict, Verdict::Slow);
        assert!(after < Duration::from_secs(4), "{after:?}");
    }

    #[test]
    fn half_a_seconds_silence_moves_a_head_only_in_a_short_transfer() {
        for (seconds, expected) in [(1, Verdict::Silent), (5, Verdict::Fine)] {
            let supply = Supply {
                available: MB,
                is_growing: true,
                inbound_rate: Some((SIZE / seconds) as f64),
            };
            let start = Instant::now();
            let mut head = Head::new(2, Progress::default(), supply, start);

            let later = start + Duration::from_millis(500);
            assert_eq!(pace().on_tick(&mut head, supply, later), expected);
        }
    }

    #[test]
    fn the_source_tries_a_second_head_and_keeps_it_unless_it_is_slower() {
        for (second_rate, is_kept) in [(100, true), (10, true), (2, false)] {
            let mut pace = pace();
            let (verdict, _) = watch(&mut pace, None, 10).unwrap();
            pace.head_was_moved(verdict);

            assert_eq!(watch(&mut pace, None, second_rate).is_none(), is_kept);
        }
    }

    #[test]
    fn the_source_keeps_a_first_head_that_will_soon_be_done() {
        assert_eq!(watch(&mut pace(), None, 800), None);
    }

    #[test]
    fn a_branch_in_which_every_head_is_slow_is_left_in_peace() {
        let mut pace = pace();
        for _ in 0..MAX_MOVES_FOR_SPEED {
            let (verdict, _) = watch(&mut pace, Some(100), 1).unwrap();
            pace.head_was_moved(verdict);
        }

        assert_eq!(watch(&mut pace, Some(100), 1), None);
    }

    #[test]
    fn a_frozen_head_is_silent_at_once_and_timed_out_later() {
        let start = Instant::now();
        let mut head = Head::new(1, Progress::default(), Supply::default(), start);
        let mut after = |time| pace().on_tick(&mut head, Supply::default(), start + time);

        assert_eq!(after(HEARTBEAT * 2), Verdict::Fine);
        assert_eq!(after(FIRST_WINDOW * 2), Verdict::Silent);
        assert_eq!(after(TIMEOUT * 2), Verdict::TimedOut);
    }

    #[test]
    fn heartbeats_save_a_head_from_the_time_out_only_while_it_has_nothing_to_take() {
        for (available, expected) in [(0, Verdict::Fine), (MB, Verdict::TimedOut)] {
            let supply = Supply {
                available,
                is_growing: true,
                inbound_rate: None,
            };
            let start = Instant::now();
            let later = start + TIMEOUT * 10;

            let mut head = Head::new(1, Progress::default(), supply, start);
            head.record(Progress::default(), later);
            assert_eq!(pace().on_tick(&mut head, supply, later), expected);
        }
    }
}
