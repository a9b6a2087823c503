//! How much each user's jobs make the gateway hold, and the limits on that.

use std::collections::BTreeSet;

use foldhash::HashMap;
use wikigate_core::{job::JobId, time::UnixSeconds};

use crate::{Error, Record, Result, record::State};

/// These hold for the unfinished jobs, and again for those that are over.
const ONE_USER: Footprint = Footprint {
    jobs: 10_000,
    option_bytes: 16 << 20,
    payload_bytes: 1 << 30,
};
const ALL_USERS: Footprint = Footprint {
    jobs: 100_000,
    option_bytes: 64 << 20,
    payload_bytes: 10 << 30,
};
/// What a resource, a required node or a condition takes in memory, beside its name.
const ENTRY_BYTES: usize = 64;

#[derive(Default)]
pub(crate) struct Footprints {
    all: Account,
    by_user: HashMap<String, Account>,
    /// By job number: how many unfinished jobs share the script.
    sharers: HashMap<u32, i64>,
}

#[derive(Default)]
struct Account {
    unfinished: Footprint,
    ended: Footprint,
    by_end: BTreeSet<(UnixSeconds, JobId)>,
}

#[derive(Clone, Copy, Default)]
struct Footprint {
    jobs: i64,
    /// The parts of a record that a user can make long. They are in memory.
    option_bytes: i64,
    /// Scripts and environments, which are in the database.
    payload_bytes: i64,
}

impl Footprints {
    /// Refuses so many new jobs if their user or the queue would be over a limit with them.
    pub fn admit(&self, record: &Record, count: u32) -> Result<()> {
        let own = self.by_user.get(&record.user);
        let own = own.map(|account| account.unfinished).unwrap_or_default();

        for (mut held, limit, whose) in [
            (self.all.unfinished, ALL_USERS, "in all"),
            (own, ONE_USER, "of one user"),
        ] {
            held.add(Footprint::of(record), count.into());
            held.payload_bytes += record.payload_bytes as i64;
            if let Some(limit) = held.excess_over(limit) {
                return Err(Error::Full { limit, whose });
            }
        }
        Ok(())
    }

    /// `sign` is 1 for a record that comes, and -1 for one that goes.
    pub fn count(&mut self, record: &Record, sign: i64) {
        let payload_bytes = self.count_sharer(record, sign);
        self.all.count(record, sign);
        self.all.unfinished.payload_bytes += payload_bytes;

        let own = self.by_user.entry(record.user.clone()).or_default();
        own.count(record, sign);
        own.unfinished.payload_bytes += payload_bytes;
        if own.unfinished.jobs == 0 && own.ended.jobs == 0 {
            self.by_user.remove(&record.user);
        }
    }

    /// Returns the change in stored bytes. An array's script stays for as long as any task needs it.
    fn count_sharer(&mut self, record: &Record, sign: i64) -> i64 {
        if record.phase().is_over() {
            return 0;
        }

        let before = self.sharers.remove(&record.number).unwrap_or(0);
        let after = before + sign;
        if after > 0 {
            self.sharers.insert(record.number, after);
        }
        (after.signum() - before.signum()) * record.payload_bytes as i64
    }

    /// The job to forget next: one that ended before this time, or the oldest of too many.
    pub fn next_to_forget(&self, ended_before: UnixSeconds) -> Option<JobId> {
        let &(ended_at, oldest) = self.all.by_end.first()?;
        if ended_at < ended_before {
            return Some(oldest);
        }

        let mut users = self.by_user.values();
        let crowded = users.find_map(|account| account.oldest_if_over(ONE_USER));
        crowded.or_else(|| self.all.oldest_if_over(ALL_USERS))
    }
}

impl Account {
    fn count(&mut self, record: &Record, sign: i64) {
        let State::Over { ended_at, .. } = record.state else {
            return self.unfinished.add(Footprint::of(record), sign);
        };

        self.ended.add(Footprint::of(record), sign);
        match sign > 0 {
            true => self.by_end.insert((ended_at, record.id())),
            false => self.by_end.remove(&(ended_at, record.id())),
        };
    }

    fn oldest_if_over(&self, limit: Footprint) -> Option<JobId> {
        self.ended.excess_over(limit)?;
        self.by_end.first().map(|(_, id)| *id)
    }
}

impl Footprint {
    /// Without its script, which it may share.
    fn of(record: &Record) -> Self {
        let request = &record.request;
        let texts = [
            &record.name,
            &record.account,
            &record.qos,
            &record.comment,
            &record.submit_host,
            &record.directory,
            &request.constraint.0,
            &request.required_nodes,
            &request.excluded_nodes,
        ];
        let text_bytes: usize = texts
            .into_iter()
            .chain(&request.partitions)
            .chain(
                record
                    .mail
                    .iter()
                    .flat_map(|mail| [&mail.user, &mail.types]),
            )
            .map(String::len)
            .sum();

        let required_nodes = match request.required_nodes.is_empty() {
            true => 0,
            false => request.min_nodes as usize,
        };
        let conditions = record.dependency.iter().flat_map(|it| &it.conditions);
        let entries = required_nodes + request.gres().count() + conditions.count();

        Self {
            jobs: 1,
            option_bytes: (text_bytes + record.gres_bytes() + entries * ENTRY_BYTES) as i64,
            payload_bytes: 0,
        }
    }

    fn add(&mut self, other: Self, sign: i64) {
        self.jobs += sign * other.jobs;
        self.option_bytes += sign * other.option_bytes;
        self.payload_bytes += sign * other.payload_bytes;
    }

    /// Names the first limit that this is over.
    fn excess_over(self, limit: Self) -> Option<String> {
        if self.jobs > limit.jobs {
            Some(format!("{} unfinished jobs", limit.jobs))
        } else if self.option_bytes > limit.option_bytes {
            let mebibytes = limit.option_bytes >> 20;
            Some(format!(
                "{mebibytes} MiB of options for the unfinished jobs"
            ))
        } else if self.payload_bytes > limit.payload_bytes {
            let gibibytes = limit.payload_bytes >> 30;
            Some(format!("{gibibytes} GiB of scripts and environments"))
        } else {
            None
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::outcome::Outcome;

    fn record(user: &str, number: u32) -> Record {
        Record {
            number,
            user: user.into(),
            ..Record::default()
        }
    }

    #[test]
    fn a_user_at_a_limit_is_refused_and_others_are_not() {
        for (directory_bytes, payload_bytes, admitted, cause) in [
            (0, 0, 10_000, "10000 unfinished jobs of one user"),
            (4096, 0, 4096, "16 MiB of options"),
            (0, 1 << 20, 1024, "1 GiB of scripts"),
        ] {
            let job = |user| Record {
                directory: "x".repeat(directory_bytes),
                payload_bytes,
                ..record(user, 1)
            };
            let mut footprints = Footprints::default();
            for number in 0..admitted {
                footprints.admit(&job("eve"), 1).unwrap();
                footprints.count(
                    &Record {
                        number,
                        ..job("eve")
                    },
                    1,
                );
            }

            let refusal = footprints.admit(&job("eve"), 1).unwrap_err().to_string();
            assert!(refusal.contains(cause), "{refusal}");
            footprints.admit(&job("ada"), 1).unwrap();
        }
    }

    #[test]
    fn an_arrays_script_counts_once_and_in_full_until_its_last_task_is_gone() {
        let task = Record {
            payload_bytes: 600 << 20,
            ..record("eve", 1)
        };
        let mut footprints = Footprints::default();
        footprints.admit(&task, 2).unwrap();

        for (sign, has_room) in [(1, false), (1, false), (-1, false), (-1, true)] {
            footprints.count(&task, sign);
            assert_eq!(footprints.admit(&task, 1).is_ok(), has_room);
        }
    }

    #[test]
    fn a_user_with_too_many_ended_jobs_loses_the_oldest_early_and_others_keep_theirs() {
        let ended = |user, number: u32| Record {
            state: State::Over {
                outcome: Outcome::Cancelled,
                allocation: Default::default(),
                started_at: None,
                ended_at: UnixSeconds(number.into()),
                usage: None,
                is_recorded: true,
            },
            ..record(user, number)
        };
        let mut footprints = Footprints::default();
        footprints.count(&ended("ada", 1), 1);
        for number in 2..=10_002 {
            footprints.count(&ended("eve", number), 1);
        }

        assert_eq!(footprints.next_to_forget(UnixSeconds(0)), Some(2.into()));
        footprints.count(&ended("eve", 2), -1);
        assert_eq!(footprints.next_to_forget(UnixSeconds(0)), None);
        assert_eq!(footprints.next_to_forget(UnixSeconds(2)), Some(1.into()));
    }
}
