//! What a job waits for, as `--dependency` names it. The JSON of these types is a store format.
//!
//! The jobs that it names are forgotten some time after they end. So a condition is taken off as
//! soon as it is met, and is marked as soon as it cannot be met any more.

use std::{collections::BTreeSet, fmt, str::FromStr};

use serde::{Deserialize, Serialize};
use wikigate_core::{
    hostlist::excerpt,
    job::{JobId, PendingReason},
    time::UnixSeconds,
};

const MAX_CONDITIONS: usize = 1000;
const MAX_CORRESPONDING_ARRAYS: usize = 8;
const KINDS: [(&str, Kind); 5] = [
    ("after", Kind::After { delay_minutes: 0 }),
    ("afterany", Kind::AfterAny),
    ("afterok", Kind::AfterOk),
    ("afternotok", Kind::AfterNotOk),
    ("aftercorr", Kind::AfterCorr),
];

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Dependency {
    pub(crate) conditions: Vec<Condition>,
    /// No other job with this name and user may be active, or wait with a lower id.
    pub(crate) is_singleton: bool,
    /// One condition is enough.
    is_any: bool,
    /// The job is cancelled once it can never start.
    pub cancels_if_broken: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Condition {
    pub kind: Kind,
    /// The bare number of an array stands for all its tasks.
    pub job: JobId,
    is_broken: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum Kind {
    After {
        delay_minutes: u32,
    },
    AfterAny,
    AfterOk,
    AfterNotOk,
    /// `AfterOk` of the task with the same index.
    AfterCorr,
}

/// How far a job, or all tasks of an array, have come.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Summary {
    /// A job that was cancelled while it waited counts as started.
    pub has_started: bool,
    pub is_over: bool,
    pub has_failure: bool,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum BadDependency {
    #[error("{:?} is not a condition such as afterok:7, afterany:8:9 or singleton", excerpt(.0))]
    Syntax(String),
    #[error("conditions are joined by `,` or by `?`, not by both")]
    MixedSeparators,
    #[error("only `after` takes a delay, and not together with `?`")]
    Delay,
    #[error(
        "a job waits for at most {MAX_CONDITIONS} others, and names at most {MAX_CORRESPONDING_ARRAYS} in aftercorr"
    )]
    TooMany,
}

impl Dependency {
    /// The jobs and arrays that it names.
    pub fn targets(&self) -> BTreeSet<JobId> {
        self.conditions.iter().map(|it| it.job).collect()
    }

    /// The arrays whose tasks count one by one.
    pub fn corresponding_arrays(&self) -> BTreeSet<u32> {
        let corresponding = self
            .conditions
            .iter()
            .filter(|it| it.kind == Kind::AfterCorr);
        corresponding.map(|it| it.job.number).collect()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.conditions.is_empty() && !self.is_singleton
    }

    /// What is left to wait for, and any time before which the job must not start.
    pub(crate) fn advanced(
        &self,
        summary_of: impl Fn(JobId) -> Summary,
        start_of: impl Fn(JobId) -> UnixSeconds,
    ) -> (Self, Option<UnixSeconds>) {
        let mut left = self.clone();
        let mut not_before = None;

        left.conditions.retain_mut(|condition| {
            let is_met = condition.advance(summary_of(condition.job));
            if is_met
                && let Kind::After {
                    delay_minutes: minutes @ 1..,
                } = condition.kind
            {
                let time = start_of(condition.job).plus_seconds(60 * i64::from(minutes));
                not_before = not_before.max(Some(time));
            }
            !is_met
        });

        if self.is_any && left.conditions.len() < self.conditions.len() {
            left = Self::default();
        }
        (left, not_before)
    }

    /// `is_first` says whether a singleton could start now.
    pub(crate) fn obstacle(&self, is_first: bool) -> Option<PendingReason> {
        let mut broken = self.conditions.iter().map(|condition| condition.is_broken);
        let (is_met, is_broken) = match self.is_any {
            true => (
                self.is_singleton && is_first,
                !self.is_singleton && broken.all(|is_broken| is_broken),
            ),
            false => (
                self.conditions.is_empty() && (is_first || !self.is_singleton),
                broken.any(|is_broken| is_broken),
            ),
        };

        match (is_met, is_broken) {
            (true, _) => None,
            (false, true) => Some(PendingReason::DependencyNeverSatisfied),
            (false, false) => Some(PendingReason::Dependency),
        }
    }

    fn add(&mut self, text: &str) -> Result<(), BadDependency> {
        let syntax = || BadDependency::Syntax(text.to_owned());
        let (word, jobs) = text.split_once(':').unwrap_or(("afterany", text));
        let known = KINDS
            .iter()
            .find(|(name, _)| name.eq_ignore_ascii_case(word));
        let &(_, kind) = known.ok_or_else(syntax)?;

        for job in jobs.split(':') {
            let (job, kind) = match (job.split_once('+'), kind) {
                (None, _) => (job, kind),
                (Some((job, minutes)), Kind::After { .. }) if !self.is_any => {
                    let delay_minutes = minutes.parse().map_err(|_| syntax())?;
                    (job, Kind::After { delay_minutes })
                }
                (Some(_), _) => return Err(BadDependency::Delay),
            };

            let job = job.strip_suffix("_*").unwrap_or(job);
            let condition = Condition {
                kind,
                job: job.parse().map_err(|_| syntax())?,
                is_broken: false,
            };
            if !self.conditions.contains(&condition) {
                self.conditions.push(condition);
            }
            if self.conditions.len() > MAX_CONDITIONS {
                return Err(BadDependency::TooMany);
            }
        }
        Ok(())
    }
}

impl Condition {
    /// Returns whether it is met.
    fn advance(&mut self, summary: Summary) -> bool {
        match self.kind {
            _ if self.is_broken => false,
            Kind::After { .. } => summary.has_started,
            Kind::AfterAny => summary.is_over,
            Kind::AfterOk | Kind::AfterCorr => {
                self.is_broken = summary.has_failure;
                summary.is_over && !summary.has_failure
            }
            // The task that has failed may be forgotten before the last one ends.
            Kind::AfterNotOk if summary.has_failure => {
                self.kind = Kind::AfterAny;
                summary.is_over
            }
            Kind::AfterNotOk => {
                self.is_broken = summary.is_over;
                false
            }
        }
    }
}

/// Both an empty text and `0` name no dependency.
impl FromStr for Dependency {
    type Err = BadDependency;

    fn from_str(text: &str) -> Result<Self, BadDependency> {
        let mut dependency = Self {
            is_any: text.contains('?'),
            ..Self::default()
        };
        if matches!(text, "" | "0") {
            return Ok(dependency);
        }
        if dependency.is_any && text.contains(',') {
            return Err(BadDependency::MixedSeparators);
        }

        for part in text.split([',', '?']) {
            match part.eq_ignore_ascii_case("singleton") {
                true => dependency.is_singleton = true,
                false => dependency.add(part)?,
            }
        }
        if dependency.corresponding_arrays().len() > MAX_CORRESPONDING_ARRAYS {
            return Err(BadDependency::TooMany);
        }
        Ok(dependency)
    }
}

impl fmt::Display for Dependency {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut parts: Vec<_> = self.conditions.iter().map(Condition::to_string).collect();
        parts.extend(self.is_singleton.then(|| "singleton".to_owned()));
        f.write_str(&parts.join(if self.is_any { "?" } else { "," }))
    }
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let job = self.job;
        match (self.kind, KINDS.iter().find(|(_, kind)| *kind == self.kind)) {
            (Kind::After { delay_minutes }, None) => write!(f, "after:{job}+{delay_minutes}"),
            (_, known) => write!(f, "{}:{job}", known.map_or("", |(name, _)| name)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn conditions_are_read_as_sbatch_reads_them() {
        for (text, shown) in [
            ("7", "afterany:7"),
            ("AfterOK:7:8_2,9_*", "afterok:7,afterok:8_2,afterany:9"),
            ("after:7+5,singleton", "after:7+5,singleton"),
            ("afternotok:7?aftercorr:8", "afternotok:7?aftercorr:8"),
            ("0", ""),
        ] {
            assert_eq!(text.parse::<Dependency>().unwrap().to_string(), shown);
        }

        for text in [
            "afterok:",
            "afterok",
            "before:7",
            "7,8?9",
            "afterok:7+5",
            "7,",
        ] {
            assert!(text.parse::<Dependency>().is_err(), "{text}");
        }
    }
}
