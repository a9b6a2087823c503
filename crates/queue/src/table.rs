//! The jobs' records, and what they were when they were last stored.

use std::{collections::BTreeMap, sync::Arc};

use wikigate_core::{job::JobId, time::UnixSeconds};

use crate::{
    Error, Record, Result,
    footprint::Footprints,
    record::{Run, Turn},
};

/// How long a job that is over stays here, so that a scheduler sees its end. It goes sooner if
/// there are too many.
const KEPT_SECONDS: i64 = 600;
/// A node may raise the last number by no more than this, so that it cannot use the numbers up.
const MAX_UNKNOWN_JOBS: u32 = 1_000_000;

#[derive(Default)]
pub(crate) struct JobTable {
    records: BTreeMap<JobId, Arc<Record>>,
    /// The stored form of each job that has changed since. A new job has none.
    undo: BTreeMap<JobId, Option<Arc<Record>>>,
    last_number: u32,
    stored_last_number: u32,
    footprints: Footprints,
}

impl JobTable {
    pub fn new(last_number: u32) -> Self {
        Self {
            last_number,
            stored_last_number: last_number,
            ..Self::default()
        }
    }

    pub fn get(&self, id: JobId) -> Result<&Record> {
        let record = self.records.get(&id).ok_or(Error::NoSuchJob(id))?;
        Ok(record)
    }

    pub fn run(&self, id: JobId) -> Option<&Run> {
        self.records.get(&id)?.run()
    }

    pub fn records(&self) -> impl Iterator<Item = &Record> {
        self.records.values().map(|record| &**record)
    }

    pub fn last_number(&self) -> u32 {
        self.last_number
    }

    /// The place behind all jobs that wait now.
    pub fn last_turn(&self, now: UnixSeconds) -> Turn {
        Turn {
            number: self.last_number,
            since: now,
        }
    }

    /// The job with this id, or for the bare number of an array, its tasks.
    pub fn tasks_of(&self, id: JobId) -> impl Iterator<Item = &Record> {
        let later = self.records.range(id..);
        later.map_while(move |(other, record)| id.covers(*other).then_some(&**record))
    }

    /// The task whose own number this is.
    pub fn task_with_serial(&self, id: JobId) -> Option<JobId> {
        let (array, _) = self.records.range(..id).next_back()?;
        let mut tasks = self.tasks_of(array.number.into());
        let task = tasks.find(|task| task.serial.map(JobId::from) == Some(id));
        task.map(Record::id)
    }

    /// Refuses so many jobs like this one if the user or the queue would be over a limit.
    pub fn check_room(&self, record: &Record, count: u32) -> Result<()> {
        self.footprints.admit(record, count)
    }

    /// Gives out so many numbers in a row, and returns the first.
    pub fn take_numbers(&mut self, count: u32) -> Result<u32> {
        let last = self.last_number.checked_add(count);
        let last = last.ok_or_else(|| Error::Invalid("the queue has run out of job ids".into()))?;
        Ok(std::mem::replace(&mut self.last_number, last) + 1)
    }

    /// A backup does not know the jobs that came after it, whose output new jobs must not overwrite.
    pub fn skip_numbers_up_to(&mut self, seen: u32) {
        if seen.saturating_sub(self.last_number) <= MAX_UNKNOWN_JOBS {
            self.last_number = self.last_number.max(seen);
        }
    }

    /// For a change that neither ends the job, revives it, nor alters what it asks for.
    pub fn edit(&mut self, id: JobId) -> Result<&mut Record> {
        let record = self.records.get_mut(&id).ok_or(Error::NoSuchJob(id))?;
        self.undo.entry(id).or_insert_with(|| Some(record.clone()));
        Ok(Arc::make_mut(record))
    }

    pub fn edit_run(&mut self, id: JobId) -> Option<&mut Run> {
        self.run(id)?;
        self.edit(id).ok()?.run_mut()
    }

    pub fn put(&mut self, record: Record) {
        let id = record.id();
        let before = self.replace(id, Some(Arc::new(record)));
        self.undo.entry(id).or_insert(before);
    }

    /// Adds a job that is stored already.
    pub fn load(&mut self, record: Record) {
        self.replace(record.id(), Some(Arc::new(record)));
    }

    pub fn remove_expired(&mut self, now: UnixSeconds) -> Vec<JobId> {
        let mut removed = Vec::new();
        while let Some(id) = self
            .footprints
            .next_to_forget(now.plus_seconds(-KEPT_SECONDS))
        {
            let before = self.replace(id, None);
            self.undo.entry(id).or_insert(before);
            removed.push(id);
        }
        removed
    }

    pub fn changed(&self) -> impl Iterator<Item = JobId> {
        self.undo.keys().copied()
    }

    pub fn has_new_last_number(&self) -> bool {
        self.last_number != self.stored_last_number
    }

    pub fn commit(&mut self) {
        self.undo.clear();
        self.stored_last_number = self.last_number;
    }

    /// Puts every record back as it is stored. Returns the ids, with the records that are undone.
    pub fn roll_back(&mut self) -> Vec<(JobId, Option<Arc<Record>>)> {
        self.last_number = self.stored_last_number;

        let undo = std::mem::take(&mut self.undo).into_iter();
        undo.map(|(id, stored)| (id, self.replace(id, stored)))
            .collect()
    }

    fn replace(&mut self, id: JobId, record: Option<Arc<Record>>) -> Option<Arc<Record>> {
        let before = self.records.remove(&id);
        if let Some(before) = &before {
            self.footprints.count(before, -1);
        }
        if let Some(record) = record {
            self.footprints.count(&record, 1);
            self.records.insert(id, record);
        }
        before
    }
}
