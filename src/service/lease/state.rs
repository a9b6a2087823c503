//! The rules of a lease, without a database or a clock.
//!
//! The holder raises the row's beat again and again. Another replica takes over when it has seen
//! the beat stand still for `takeover_after`. Each measures that on its own clock, so no two
//! machines' clocks are compared.

use std::time::{Duration, Instant};

use crate::store::LeaseRow;

/// The holder stops after this share of `takeover_after`, well before another may start.
const HELD_FOR: f32 = 0.7;
const NO_AGE: i64 = -1;

/// Whether a replica would do a duty, or only watches who does.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Part {
    Contender,
    Watcher,
}

/// What one run of one replica knows of a lease.
#[derive(Debug, Clone)]
pub(super) struct LeaseState {
    part: Part,
    id: String,
    takeover_after: Duration,
    row: LeaseRow,
    /// When the row was first seen as it is, or just before this replica wrote it. It is `None`
    /// for a row of this replica's whose writing was never confirmed.
    since: Option<Instant>,
    /// Rises each time that this replica comes into the duty.
    term: u64,
}

impl LeaseState {
    pub fn new(part: Part, id: String, takeover_after: Duration) -> Self {
        Self {
            part,
            id,
            takeover_after,
            row: LeaseRow::default(),
            since: None,
            term: 0,
        }
    }

    /// Takes the row that was just read, and returns the row to write, if this replica should
    /// renew the lease or take it. `replica` is this one's name, and `age` that of its data.
    pub fn read(
        &mut self,
        row: LeaseRow,
        replica: &str,
        age: Option<Duration>,
        now: Instant,
    ) -> Option<LeaseRow> {
        if row != self.row || self.since.is_none() {
            self.since = (row.holder != self.id).then_some(now);
            self.row = row;
        }

        let has_lapsed = self
            .unchanged_for(now)
            .is_some_and(|time| time >= self.takeover_after);
        let is_available = has_lapsed || self.row.holder.is_empty() || self.row.holder == self.id;
        if self.part == Part::Watcher || !is_available {
            return None;
        }

        let age = age.or(self.holders_age(now));
        Some(LeaseRow {
            holder: self.id.clone(),
            replica: replica.to_owned(),
            beat: self.row.beat + 1,
            age: age.map_or(NO_AGE, |age| age.as_secs().cast_signed()),
        })
    }

    /// Takes a row that was written by a statement sent at `sent_at`. Returns whether a new term
    /// has begun.
    pub fn written(&mut self, row: LeaseRow, sent_at: Instant, now: Instant) -> bool {
        let is_new_term = self.term(now).is_none();
        self.term += u64::from(is_new_term);
        self.row = row;
        self.since = Some(sent_at);
        is_new_term
    }

    /// Ends this replica's term. Given the row in the database, returns the one that lets another
    /// replica take over at once.
    pub fn give_up(&mut self, row: LeaseRow) -> Option<LeaseRow> {
        self.part = Part::Watcher;
        self.since = None;

        (row.holder == self.id).then(|| LeaseRow {
            holder: String::new(),
            beat: row.beat + 1,
            ..row
        })
    }

    /// The number of this replica's term, while it has the duty.
    pub fn term(&self, now: Instant) -> Option<u64> {
        let is_fresh = self.unchanged_for(now)? < self.takeover_after.mul_f32(HELD_FOR);
        (is_fresh && self.row.holder == self.id).then_some(self.term)
    }

    /// The name of the replica that has the duty.
    pub fn holder(&self, now: Instant) -> Option<&str> {
        let is_held = if self.row.holder == self.id {
            self.term(now).is_some()
        } else {
            !self.row.holder.is_empty() && self.unchanged_for(now)? < self.takeover_after
        };
        is_held.then_some(&self.row.replica)
    }

    /// How old the last holder's data is by now.
    pub fn holders_age(&self, now: Instant) -> Option<Duration> {
        if self.row.beat == 0 {
            return None;
        }
        let at_last_beat = Duration::from_secs(self.row.age.try_into().ok()?);
        Some(at_last_beat + self.unchanged_for(now)?)
    }

    fn unchanged_for(&self, now: Instant) -> Option<Duration> {
        Some(now.saturating_duration_since(self.since?))
    }
}

#[cfg(test)]
mod tests {
    use proptest::{
        prelude::*,
        test_runner::{Config, RngSeed},
    };

    use super::*;

    const TAKEOVER: Duration = Duration::from_secs(10);

    /// A database and a clock.
    struct World {
        row: LeaseRow,
        now: Instant,
    }

    impl World {
        fn new() -> Self {
            Self {
                row: LeaseRow::default(),
                now: Instant::now(),
            }
        }

        fn wait(&mut self, seconds: u64) {
            self.now += Duration::from_secs(seconds);
        }

        fn write(&mut self, row: &LeaseRow) -> bool {
            let is_next = row.beat == self.row.beat + 1;
            if is_next {
                self.row = row.clone();
            }
            is_next
        }

        fn step(&mut self, state: &mut LeaseState, age: Option<Duration>) {
            let name = state.id.clone();
            if let Some(row) = state.read(self.row.clone(), &name, age, self.now) {
                assert!(self.write(&row));
                state.written(row, self.now, self.now);
            }
        }
    }

    fn replica(name: &str, part: Part) -> LeaseState {
        LeaseState::new(part, name.into(), TAKEOVER)
    }

    #[test]
    fn the_holder_stops_before_another_takes_over() {
        let mut world = World::new();
        let mut first = replica("first", Part::Contender);
        let mut second = replica("second", Part::Contender);
        world.step(&mut first, None);
        world.step(&mut second, None);
        assert_eq!(second.holder(world.now), Some("first"));

        world.wait(9);
        world.step(&mut second, None);
        assert_eq!(
            [first.term(world.now), second.term(world.now)],
            [None, None]
        );

        world.wait(1);
        world.step(&mut second, None);
        assert_eq!(second.term(world.now), Some(1));
    }

    #[test]
    fn a_renewal_keeps_the_term_and_a_gap_begins_a_new_one() {
        let mut world = World::new();
        let mut holder = replica("holder", Part::Contender);

        for (pause, term) in [(0, 1), (6, 1), (6, 1), (8, 2)] {
            world.wait(pause);
            world.step(&mut holder, None);
            assert_eq!(holder.term(world.now), Some(term));
        }
    }

    #[test]
    fn a_lease_that_is_given_up_passes_at_once() {
        let mut world = World::new();
        let mut first = replica("first", Part::Contender);
        let mut second = replica("second", Part::Contender);
        world.step(&mut first, None);

        let released = first.give_up(world.row.clone()).unwrap();
        assert!(world.write(&released));
        world.step(&mut first, None);
        world.step(&mut second, None);
        assert_eq!(
            [first.term(world.now), second.term(world.now)],
            [None, Some(1)]
        );
    }

    #[test]
    fn a_watcher_never_takes_over_and_sees_the_holders_data_age() {
        let mut world = World::new();
        let mut holder = replica("holder", Part::Contender);
        let mut watcher = replica("watcher", Part::Watcher);
        world.step(&mut watcher, None);
        assert_eq!(watcher.holders_age(world.now), None);

        world.step(&mut holder, Some(Duration::from_secs(3)));
        world.step(&mut watcher, None);
        world.wait(60);
        world.step(&mut watcher, None);
        assert_eq!(watcher.holder(world.now), None);
        assert_eq!(
            watcher.holders_age(world.now),
            Some(Duration::from_secs(63))
        );
    }

    /// How far one replica has come in one step.
    #[derive(Clone)]
    enum Progress {
        Resting,
        Read(LeaseRow),
        Sent(LeaseRow, Instant),
        Stored(LeaseRow, Instant),
    }

    proptest! {
        #![proptest_config(Config {
            rng_seed: RngSeed::Fixed(7321),
            failure_persistence: None,
            ..Config::default()
        })]

        /// Every statement and answer may be late by any time, or lost.
        #[test]
        fn two_replicas_never_hold_the_lease_at_once(
            moves in prop::collection::vec((0..3_usize, 0..20_u64, 0..8_u8), 0..400),
        ) {
            let mut world = World::new();
            let mut replicas = ["a", "b", "c"].map(|name| replica(name, Part::Contender));
            let mut progress = [const { Progress::Resting }; 3];

            for (who, pause, luck) in moves {
                world.wait(pause.saturating_sub(15));
                progress[who] = match progress[who].clone() {
                    _ if luck == 0 => Progress::Resting,
                    Progress::Resting => Progress::Read(world.row.clone()),
                    Progress::Read(row) => match replicas[who].read(row, "any", None, world.now) {
                        Some(next) => Progress::Sent(next, world.now),
                        None => Progress::Resting,
                    },
                    Progress::Sent(row, sent_at) => {
                        let is_stored = world.write(&row);
                        if is_stored { Progress::Stored(row, sent_at) } else { Progress::Resting }
                    }
                    Progress::Stored(row, sent_at) => {
                        replicas[who].written(row, sent_at, world.now);
                        Progress::Resting
                    }
                };

                let holders = replicas.iter().filter_map(|state| state.term(world.now));
                prop_assert!(holders.count() <= 1);
            }
        }
    }
}
