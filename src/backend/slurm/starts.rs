//! The starts that are under way, taken to their end in rounds.

use std::{
    mem,
    time::{Duration, Instant},
};

use foldhash::HashSet;
use wikigate_core::{
    actor::Actor,
    hostlist::Name,
    inventory::flag,
    job::{Allocation, JobId, Phase, placement::Layout},
};
use wikigate_host::now;
use wikigate_slurm::{
    self as slurm, SlurmJob, gate,
    start::{Action, Failure, Origin, Outcome, Stage, Start},
};

use super::{Context, known::KnownJobs};
use crate::{api::Entry, service::database::Cause};

const PAUSE_BETWEEN_ROUNDS: Duration = Duration::from_millis(250);
/// This many jobs are asked for one by one. For more, Slurm sends its whole queue.
const MAX_SINGLE_PROBES: usize = 3;
/// Slurm starts jobs once a second, so the whole queue is fetched no more often.
const PAUSE_BETWEEN_LARGE_PROBES: Duration = Duration::from_secs(1);
/// Commands wait while a round runs, so it takes only this many jobs.
const MAX_JOBS_PER_ROUND: usize = 500;

#[derive(Default)]
pub(super) struct Starts {
    /// In the order in which they were accepted.
    under_way: Vec<UnderWay>,
    ids: HashSet<JobId>,
    next_round_at: Option<Instant>,
    next_large_probe_at: Option<Instant>,
}

struct UnderWay {
    id: JobId,
    start: Start,
    /// It is empty unless the scheduler has just asked for this start.
    allocation: Allocation,
    needs_fence: bool,
    /// The names of its reservations.
    fences: Vec<String>,
}

impl Starts {
    pub fn has(&self, id: JobId) -> bool {
        self.ids.contains(&id)
    }

    pub fn is_empty(&self) -> bool {
        self.under_way.is_empty()
    }

    pub fn next_round_at(&self) -> Option<Instant> {
        self.next_round_at.filter(|_| !self.is_empty())
    }

    /// Admits the job at once, unless a fence makes it wait for earlier starts.
    pub async fn begin(
        &mut self,
        id: JobId,
        start: Start,
        layout: Layout,
        jobs: &KnownJobs,
    ) -> slurm::Result<()> {
        self.add(id, start, layout.allocation, layout.needs_fence);

        let index = self.under_way.len() - 1;
        if self.must_wait(index) {
            return Ok(());
        }
        self.under_way[index].admit(&jobs.context).await
    }

    /// Takes up the starts that were cut off, and the jobs that need their own requests back.
    pub fn resume_all(&mut self, jobs: &KnownJobs) {
        for &id in jobs.table.records.keys() {
            self.resume(id, jobs);
        }
    }

    pub fn resume(&mut self, id: JobId, jobs: &KnownJobs) {
        let known = jobs.table.get(id).filter(|_| !self.has(id));
        let Some((known, record)) =
            known.and_then(|known| Some((known, jobs.table.record_of(known)?)))
        else {
            return;
        };

        let is_pending = known.job.phase == Phase::Pending;
        let is_in_the_way = || {
            let required = known.job.request.required();
            let mut allocations = self.under_way.iter().map(|other| &other.allocation);
            allocations.any(|allocation| required.iter().any(|node| allocation.has(node)))
        };
        let is_unfinished = match record.stage {
            Stage::Starting => true,
            Stage::Started => is_pending,
            Stage::Unpinned => is_pending && !is_in_the_way(),
            Stage::Restored => false,
        };
        if is_unfinished {
            self.add(
                id,
                Start::resume(record.clone()),
                Allocation::default(),
                false,
            );
        }
    }

    fn add(&mut self, id: JobId, start: Start, allocation: Allocation, needs_fence: bool) {
        if self.is_empty() {
            self.next_round_at = Some(Instant::now() + PAUSE_BETWEEN_ROUNDS);
        }

        self.ids.insert(id);
        self.under_way.push(UnderWay {
            id,
            start,
            allocation,
            needs_fence,
            fences: Vec::new(),
        });
    }

    /// A fence takes all the free cores that are not its job's, so on its nodes the starts go one after the other.
    fn must_wait(&self, index: usize) -> bool {
        let own = &self.under_way[index];
        self.under_way[..index].iter().any(|earlier| {
            let conflicts =
                own.needs_fence || earlier.needs_fence || *earlier.start.action() == Action::Admit;
            conflicts
                && own
                    .allocation
                    .nodes()
                    .any(|node| earlier.allocation.has(node))
        })
    }

    /// Takes each start as far as it can go without waiting. Returns the jobs that now run.
    pub async fn run_round(&mut self, jobs: &mut KnownJobs) -> Vec<JobId> {
        let context = jobs.context.clone();
        let probed = self.probe(&context).await;
        let started = match probed {
            Ok(()) => self.finish(jobs).await,
            Err(_) => Vec::new(),
        };

        // The pollers report that Slurm is away.
        let updated = match probed {
            Ok(()) => self.update(jobs).await,
            failed => failed,
        };
        if let Err(error) = updated {
            tracing::debug!("{} starts cannot go on yet: {error}", self.under_way.len());
        }

        self.next_round_at = Some(Instant::now() + PAUSE_BETWEEN_ROUNDS);
        [started, self.finish(jobs).await].concat()
    }

    async fn probe(&mut self, context: &Context) -> slurm::Result<()> {
        let due = self
            .under_way
            .iter_mut()
            .filter(|one| *one.start.action() == Action::Probe);
        let mut due: Vec<_> = due.take(MAX_JOBS_PER_ROUND).collect();

        let mut group_size = 1;
        if due.len() > MAX_SINGLE_PROBES {
            if self
                .next_large_probe_at
                .is_some_and(|at| at > Instant::now())
            {
                return Ok(());
            }
            group_size = due.len();
        }

        let snapshot = context.nodes.snapshot();
        let is_completing = |name: &Name| {
            snapshot
                .get(name)
                .is_some_and(|node| node.info.has_flag(flag::COMPLETING))
        };
        for group in due.chunks_mut(group_size) {
            let began = Instant::now();
            let ids: Vec<JobId> = group.iter().map(|one| one.id).collect();
            let mut probes = context.slurm.probe_all(&ids).await?;
            if group_size > 1 {
                let pause = PAUSE_BETWEEN_LARGE_PROBES.max(2 * began.elapsed());
                self.next_large_probe_at = Some(began + pause);
            }

            for one in group {
                if one.allocation.nodes().any(is_completing) {
                    one.start.allow_delay();
                }
                one.start.note_probe(probes.remove(&one.id), Instant::now());
            }
        }
        Ok(())
    }

    /// Stops at the first command that Slurm does not answer.
    async fn update(&mut self, jobs: &KnownJobs) -> slurm::Result<()> {
        for index in 0..self.under_way.len() {
            let done = match self.under_way[index].start.action() {
                Action::Admit if self.must_wait(index) => continue,
                Action::Admit => self.under_way[index].admit_after_waiting(jobs).await,
                Action::Gate | Action::Restore => self.under_way[index].update(&jobs.context).await,
                Action::Probe | Action::Save(_) => continue,
            };
            match done {
                // This is usual for a job that has just ended, and the next probe shows how things stand.
                Err(slurm::Error::Refused(why)) => {
                    tracing::debug!("Slurm refused a step of a start: {why}")
                }
                done => done?,
            }
        }
        Ok(())
    }

    /// Stores the last records of the starts that are over in one transaction, and publishes their jobs.
    async fn finish(&mut self, jobs: &mut KnownJobs) -> Vec<JobId> {
        let over = || self.under_way.iter().filter(|one| one.outcome().is_some());
        let records: Vec<_> = over()
            .map(|one| (one.id, one.start.record().clone()))
            .collect();
        if records.is_empty() {
            return Vec::new();
        }
        if let Err(error) = jobs
            .store(
                records,
                over().filter_map(UnderWay::history_entry).collect(),
            )
            .await
        {
            tracing::warn!("the end of some starts is not stored yet: {error}");
            return Vec::new();
        }

        let (over, left) = mem::take(&mut self.under_way)
            .into_iter()
            .partition(|one| one.outcome().is_some());
        self.under_way = left;

        let mut started = Vec::new();
        for one in over as Vec<UnderWay> {
            self.ids.remove(&one.id);
            started.extend((one.outcome() == Some(&Outcome::Started)).then_some(one.id));
            one.conclude(jobs).await;
        }
        started
    }

    /// Deletes the fences that a crash or a lost command has left behind.
    pub async fn delete_stray_fences(&self, reservations: &[String], context: &Context) {
        for name in reservations {
            if gate::fenced_job(name).is_some_and(|id| !self.has(id)) {
                delete_fence(name, context).await;
            }
        }
    }
}

impl UnderWay {
    fn outcome(&self) -> Option<&Outcome> {
        match self.start.action() {
            Action::Save(outcome) => Some(outcome),
            _ => None,
        }
    }

    async fn admit_after_waiting(&mut self, jobs: &KnownJobs) -> slurm::Result<()> {
        let probe = jobs.context.slurm.probe(self.id).await?;
        let agrees = |known: &SlurmJob| {
            probe
                .as_ref()
                .is_some_and(|probe| probe.agrees_with(known, now()))
        };

        if probe
            .as_ref()
            .is_none_or(|probe| probe.phase != Phase::Pending)
        {
            self.start.note_probe(probe, Instant::now());
        } else if jobs.table.get(self.id).is_some_and(agrees) {
            self.admit(&jobs.context).await?;
        } else {
            self.start.abandon(Failure::Refused(
                "the job was changed as it started".to_owned(),
            ));
        }
        Ok(())
    }

    async fn admit(&mut self, context: &Context) -> slurm::Result<()> {
        if self.needs_fence
            && let Err(error) = self.build_fence(context).await
        {
            self.start.abandon(Failure::Refused(format!(
                "the job's layout could not be fenced: {error}"
            )));
            return Err(error);
        }

        loop {
            let done = self.update(context).await;
            if *self.start.action() != Action::Admit {
                return done;
            }
        }
    }

    /// Slurm fills the nodes in their order, so the last needs no fence.
    async fn build_fence(&mut self, context: &Context) -> slurm::Result<()> {
        let shares = &self.allocation[..self.allocation.len().saturating_sub(1)];
        let names: Vec<Name> = shares.iter().map(|share| share.node.clone()).collect();

        for ((name, info), share) in context.nodes.read(&names).await?.iter().zip(shares) {
            let spare_cpus = info
                .free_cpus()
                .unwrap_or(0)
                .saturating_sub(share.resources.cpus);
            let spare_cores = spare_cpus / info.threads_per_core.unwrap_or(1).max(1);
            if spare_cores > 0 {
                self.fences
                    .push(context.slurm.fence(self.id, name, spare_cores).await?);
            }
        }
        Ok(())
    }

    async fn update(&mut self, context: &Context) -> slurm::Result<()> {
        let done = match context.journal.require_term() {
            Ok(_) => context.slurm.update(self.id, &self.start.fields()).await,
            Err(error) => Err(slurm::Error::Away(error.to_string())),
        };
        self.start.note_update(done.as_ref().copied());
        done
    }

    /// A start that goes as it should has only its `start-job` entry.
    fn history_entry(&self) -> Option<Entry> {
        let (action, error) = match self.outcome()? {
            Outcome::Started if self.start.origin() == Origin::Recovery => ("finish-start", None),
            Outcome::Undone(failure) => ("undo-start", Some(failure.to_string())),
            Outcome::Restored if self.start.was_requeued() => ("restore-job", None),
            _ => return None,
        };

        Some(Entry {
            job: Some(self.id.to_string()),
            nodes: Some(self.start.record().nodes.clone()).filter(|nodes| !nodes.is_empty()),
            error,
            ..Cause::new(&Actor::Gateway, action).entry()
        })
    }

    /// Brings what was last read of the job up to date with the end of its start.
    async fn conclude(&self, jobs: &mut KnownJobs) {
        let (id, context) = (self.id, jobs.context.clone());
        for name in &self.fences {
            delete_fence(name, &context).await;
        }

        match self.outcome() {
            Some(Outcome::Started) => context.board.note_started(id),
            Some(Outcome::Undone(failure)) => {
                tracing::warn!("the start of job {id} was undone: {failure}");
                context
                    .board
                    .note_undone(id, failure.label(), failure.to_string());
                if let Some(known) = jobs.table.get(id) {
                    jobs.leave_note(known, Some(&format!("the last start failed: {failure}")))
                        .await;
                }
            }
            _ => {}
        }

        let expected = jobs.table.expected.remove(&id);
        jobs.change(id, |known, job| self.start.apply_end(expected, known, job));
        context.job_polls.soon.notify_one();
    }
}

async fn delete_fence(name: &str, context: &Context) {
    if let Err(error) = context.slurm.delete_reservation(name).await {
        tracing::debug!("the reservation {name} is left for the next poll: {error}");
    }
}
