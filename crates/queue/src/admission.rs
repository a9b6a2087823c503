//! Takes a new job, or the tasks of a new array, into the queue.

use std::collections::BTreeMap;

use wikigate_core::{job::JobId, time::UnixSeconds};

use crate::{
    ArraySpec, Dependency, Error, Record, Result,
    dependency::{Kind, Summary},
    parts::Parts,
    placement, waiting,
};

#[derive(Default)]
pub struct NewJob {
    /// Without its id. Each task of an array gets a copy.
    pub record: Record,
    pub array: Option<ArraySpec>,
    pub dependency: Dependency,
    /// What the records say about the jobs that the dependency names. The queue may have
    /// forgotten them. The bare number of an array stands for all its tasks that have ended.
    pub ended: BTreeMap<JobId, PastJob>,
}

#[derive(Debug, Clone, Copy)]
pub struct PastJob {
    pub submitted_at: UnixSeconds,
    /// Or when it was cancelled, if it never started.
    pub started_at: UnixSeconds,
    /// It is 1 for a job that was cut off, and the highest of several tasks'.
    pub status: u64,
}

/// The jobs that a new dependency may name.
struct Known<'a> {
    parts: &'a Parts,
    ended: &'a BTreeMap<JobId, PastJob>,
    now: UnixSeconds,
}

/// Every reason for which the job would be refused.
pub(crate) fn refusals(parts: &Parts, job: &NewJob, now: UnixSeconds) -> Vec<Error> {
    let known = Known::new(parts, &job.ended, now);
    let results = [
        placement::check_possible(&job.record, &parts.ledger, now),
        known.resolve(&job.dependency).map(drop),
        parts.jobs.check_room(&job.first_task(), job.count()),
    ];
    results.into_iter().filter_map(Result::err).collect()
}

/// Returns the id of the job, or the bare number of the array.
pub(crate) fn admit(parts: &mut Parts, job: NewJob, now: UnixSeconds) -> Result<JobId> {
    placement::check_possible(&job.record, &parts.ledger, now)?;
    let known = Known::new(parts, &job.ended, now);
    let dependency = known.resolve(&job.dependency)?;

    let mut record = job.first_task();
    parts.jobs.check_room(&record, job.count())?;
    record.submitted_at = now;
    known.set_dependency(&mut record, &dependency);

    let mut records = match &job.array {
        None => vec![record],
        Some(spec) => {
            let task = |&index| known.task(&record, index, &dependency);
            spec.indexes.iter().map(task).collect()
        }
    };

    // As in Slurm, each task has a number of its own too, and the last has that of the array.
    let count = job.count();
    let number = parts.jobs.take_numbers(count)?;
    for (position, record) in (1..).zip(&mut records) {
        record.number = number;
        record.serial = record.task.map(|_| number + position % count);
    }

    for record in records {
        parts.put(record, now);
    }
    Ok(number.into())
}

/// Gives a job that is in the queue another dependency.
pub(crate) fn change_dependency(
    parts: &Parts,
    record: &mut Record,
    text: &str,
    now: UnixSeconds,
) -> Result<()> {
    let dependency = text.parse::<Dependency>();
    let dependency = dependency.map_err(|error| Error::Invalid(error.to_string()))?;

    let ended = BTreeMap::new();
    let known = Known::new(parts, &ended, now);
    let dependency = known.resolve(&dependency)?;
    let is_itself = |job: JobId| job == record.id() || job == record.number.into();
    if dependency.conditions.iter().any(|it| is_itself(it.job)) {
        return Err(Error::Invalid("a job cannot wait for itself".into()));
    }

    known.set_dependency(record, &dependency);
    Ok(())
}

impl NewJob {
    fn count(&self) -> u32 {
        self.array.as_ref().map_or(1, |spec| spec.array.count)
    }

    fn first_task(&self) -> Record {
        let mut record = self.record.clone();
        record.array = self.array.as_ref().map(|spec| spec.array);
        waiting::set_dependency(&mut record, self.dependency.clone(), None);
        record
    }
}

impl From<Record> for NewJob {
    fn from(record: Record) -> Self {
        Self {
            record,
            ..Self::default()
        }
    }
}

impl<'a> Known<'a> {
    fn new(parts: &'a Parts, ended: &'a BTreeMap<JobId, PastJob>, now: UnixSeconds) -> Self {
        Self { parts, ended, now }
    }

    /// Refuses a job that is not known, and puts a task's id in the place of its own number.
    fn resolve(&self, dependency: &Dependency) -> Result<Dependency> {
        let mut resolved = dependency.clone();
        for condition in &mut resolved.conditions {
            let job = condition.job;
            if !self.has(job) {
                let task = self.parts.jobs.task_with_serial(job);
                let unknown = || Error::Invalid(format!("--dependency: there is no job {job}"));
                condition.job = task.ok_or_else(unknown)?;
            }
        }
        Ok(resolved)
    }

    fn task(&self, first: &Record, index: u32, dependency: &Dependency) -> Record {
        let mut record = first.clone();
        record.task = Some(index);

        let conditions = &dependency.conditions;
        if conditions.iter().any(|it| it.kind == Kind::AfterCorr) {
            let mut own = dependency.clone();
            for condition in &mut own.conditions {
                let partner = JobId {
                    number: condition.job.number,
                    task: Some(index),
                };
                if condition.kind == Kind::AfterCorr && self.has(partner) {
                    condition.job = partner;
                }
            }
            self.set_dependency(&mut record, &own);
        }
        record
    }

    fn set_dependency(&self, record: &mut Record, dependency: &Dependency) {
        let start_of = |job| {
            let is_listed = self.parts.jobs.tasks_of(job).next().is_some();
            let recorded = self.past(job).map(|past| past.started_at);
            let recorded = recorded.filter(|_| !is_listed);
            recorded.unwrap_or_else(|| waiting::start_of(self.parts, job, self.now))
        };

        let (left, delay) = dependency.advanced(|job| self.summary(job), start_of);
        waiting::set_dependency(record, left, delay);
    }

    fn has(&self, job: JobId) -> bool {
        self.parts.jobs.tasks_of(job).next().is_some() || self.past(job).is_some()
    }

    fn summary(&self, job: JobId) -> Summary {
        let mut summary = self.parts.relations.summary(job);
        summary.has_failure |= self.past(job).is_some_and(|past| past.status != 0);
        summary
    }

    /// The records may also hold a job of Slurm's that had the same number.
    fn past(&self, job: JobId) -> Option<&PastJob> {
        let listed = self.parts.jobs.tasks_of(job.number.into()).next();
        let submitted_at = listed.map(|record| record.submitted_at);

        let past = self.ended.get(&job);
        past.filter(|past| submitted_at.is_none_or(|time| time == past.submitted_at))
    }
}
