//! The first half of a start, which the scheduler waits for: check, store, tie and release.

use std::time::{Duration, Instant};

use foldhash::HashMap;
use wikigate_core::job::{
    Hold, Job, JobId, JobState, Phase, TaskList,
    placement::{Layout, Rooms, When},
};
use wikigate_host::{lock, now};
use wikigate_slurm::{
    self as slurm, Probe, SlurmJob,
    start::{Action, Event, Promise, Record, Stage, Start},
};

use super::SlurmBackend;
use crate::service::jobs::{Backend, Claim, JobError, Order};

/// Starts that follow each other this closely share one look at their jobs.
const BURST_GAP: Duration = Duration::from_millis(200);
const LOOK_LIFETIME: Duration = Duration::from_millis(500);
const JOBS_PER_LOOK: usize = 200;

/// Released jobs get falling priorities from here, so that Slurm starts them in the scheduler's order.
const TOP_PRIORITY: u32 = u32::MAX - 15;
/// Slurm's own priorities begin just below the lowest of ours.
const PRIORITIES: u32 = 65_000;

/// What the starts of one round of the scheduler have in common.
#[derive(Default)]
pub(super) struct Burst {
    last_start: Option<Instant>,
    looked_at: Option<Instant>,
    probes: HashMap<JobId, Probe>,
    priorities_used: u32,
}

impl SlurmBackend {
    pub(super) async fn start(
        &self,
        order: &mut Order<'_>,
        claim: &Claim<'_>,
        tasks: &TaskList,
    ) -> Result<(), JobError> {
        let id = order.id;
        let (job, known) = self.startable(claim).await?;
        let layout = self.lay_out(&job, tasks).await?;

        let tie = known.shape.tie(
            &job.request,
            Some(&layout).filter(|_| !tasks.is_empty()),
            &self.nodes.snapshot(),
        );
        let record = Record {
            stage: Stage::Starting,
            shape: tie.overwritten,
            submitted_at: job.submitted_at,
            restarts: job.restarts,
            nodes: tasks.hostlist(),
        };
        let promise = Promise { layout, at: now() };
        let mut start = Start::new(record, tie.fields, promise.clone());

        self.save_first_record(order, start.record()).await?;
        start.advance(Event::Done, Instant::now());
        self.leave_note(&known, order.command.detail().as_deref())
            .await;
        let released = self.tie_and_release(id, &mut start).await;

        // Even after an error the job may be running, so its resources count as taken until that is known.
        let mut starting = Job::clone(&job);
        promise.apply(&mut starting);
        lock(&self.queue).starts.insert(id, start);
        claim.publish(starting);

        lock(&self.burst).last_start = Some(Instant::now());
        self.start_begun.notify_one();
        Ok(released?)
    }

    /// The job as it is now, if it is pending and held, and nothing stands in its way.
    async fn startable(
        &self,
        claim: &Claim<'_>,
    ) -> Result<(std::sync::Arc<Job>, SlurmJob), JobError> {
        let id = claim.id;
        if let Some(job) = claim.job().filter(|job| job.phase == Phase::Starting) {
            JobError::unless_in(id, job.phase, &[Phase::Pending])?;
        }

        let probe = self.probe_for_start(id).await?;
        let (mut job, mut known) = self.current(claim, probe).await?;
        JobError::unless_in(id, job.phase, &[Phase::Pending])?;

        // The check of the task list says more than these holds do, and a pause is only for the scheduler's sake.
        let hold = job
            .hold
            .as_ref()
            .filter(|hold| !matches!(hold, Hold::NoNodes | Hold::Reserved | Hold::Retry(_)));
        if let Some(hold) = hold {
            return Err(JobError::Held(id, hold.clone()));
        }

        if !known.is_held {
            // It may start by itself at any moment, and a tie would shrink a running job.
            self.slurm.hold_for_scheduler(&[id]).await?;
            (job, known) = self.reread(claim).await?;
            JobError::unless_in(id, job.phase, &[Phase::Pending])?;
        }
        Ok((job, known))
    }

    /// In a burst of starts, one look covers the jobs that are likely to come next.
    async fn probe_for_start(&self, id: JobId) -> slurm::Result<Option<Probe>> {
        let is_within = |at: Option<Instant>, span| at.is_some_and(|at| at.elapsed() < span);
        let (is_burst, shared) = {
            let mut burst = lock(&self.burst);
            let is_recent = is_within(burst.looked_at, LOOK_LIFETIME);
            (
                is_within(burst.last_start, BURST_GAP),
                burst.probes.remove(&id).filter(|_| is_recent),
            )
        };
        if !is_burst {
            return self.slurm.probe(id).await;
        }
        if shared.is_some() {
            return Ok(shared);
        }

        let jobs = self.board.jobs();
        let neighbours = jobs.all.values_from(id).chain(jobs.all.values());
        let idle = neighbours.filter(|job| job.id != id && job.state() == JobState::Idle);
        let ids: Vec<JobId> = idle
            .map(|job| job.id)
            .take(JOBS_PER_LOOK)
            .chain([id])
            .collect();
        let probes = self.slurm.probe_all(&ids).await?;

        let mut burst = lock(&self.burst);
        burst.probes = probes;
        burst.looked_at = Some(Instant::now());
        Ok(burst.probes.remove(&id))
    }

    /// Forgets a shared look at a job that a command is about to change.
    pub(super) fn forget_probe(&self, id: JobId) {
        lock(&self.burst).probes.remove(&id);
    }

    /// With an empty list Slurm chooses, and the layout is only a guess.
    async fn lay_out(&self, job: &Job, tasks: &TaskList) -> Result<Layout, JobError> {
        if tasks.is_empty() {
            let snapshot = self.nodes.snapshot();
            let jobs = self.board.jobs();
            let rooms = Rooms::new(
                snapshot.nodes().filter(|node| self.runs_jobs_on(node)),
                &jobs,
            );
            let layout = rooms.place(job, When::Now, now());
            return layout.ok_or_else(|| {
                JobError::Refused(format!("no nodes have room for job {}", job.id))
            });
        }

        let check = || {
            Layout::check(
                job,
                tasks,
                &self.nodes.snapshot(),
                |node| self.runs_jobs_on(node),
                &self.board.jobs(),
                now(),
            )
        };
        match check() {
            // The scheduler may know of a job's end before the last poll did.
            Err(misfit) if misfit.is_lack_of_room() => {
                self.refresh_nodes(tasks.nodes().cloned().collect()).await;
                Ok(check()?)
            }
            checked => Ok(checked?),
        }
    }

    /// One transaction holds both the record and the history's entry.
    async fn save_first_record(
        &self,
        order: &mut Order<'_>,
        record: &Record,
    ) -> Result<(), JobError> {
        let mut writing = self.journal.write().await?;
        writing.put_start(order.id, record).await?;
        writing.record(order.entry()).await?;
        writing.commit().await?;

        order.is_recorded = true;
        lock(&self.queue).records.insert(order.id, record.clone());
        Ok(())
    }

    /// Carries out the start's actions up to its first look. If this is cut off, the poller takes the start up.
    async fn tie_and_release(&self, id: JobId, start: &mut Start) -> slurm::Result<()> {
        let job = format!("JobId={id}");
        let mut session = self.session.lock().await;

        let mut done = Ok(());
        loop {
            let words = match start.action() {
                Action::Tie => [vec!["update".to_owned(), job.clone()], start.fields()].concat(),
                Action::Release => vec!["release".to_owned(), id.to_string()],
                _ => break,
            };
            done = match self.journal.require_term() {
                Ok(_) => session.run(&words).await,
                Err(error) => Err(slurm::Error::Away(error.to_string())),
            };
            start.advance(
                done.clone().map_or_else(Event::Failed, |()| Event::Done),
                Instant::now(),
            );
        }
        done?;

        let priority = [
            "update".to_owned(),
            job,
            format!("Priority={}", self.next_priority()),
        ];
        if let Err(error) = session.run(&priority).await {
            tracing::debug!("the job may start out of turn: {error}");
        }
        Ok(())
    }

    fn next_priority(&self) -> u32 {
        let is_alone = lock(&self.queue).starts.is_empty();
        let mut burst = lock(&self.burst);
        burst.priorities_used = if is_alone {
            0
        } else {
            (burst.priorities_used + 1) % PRIORITIES
        };
        TOP_PRIORITY - burst.priorities_used
    }
}
