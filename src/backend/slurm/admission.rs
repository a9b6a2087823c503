//! The first half of a start, which the scheduler waits for: the check, the record, and the request to Slurm.

use std::time::{Duration, Instant};

use foldhash::HashMap;
use wikigate_core::{
    inventory::{Node, Owner},
    job::{
        Command, Job, JobId, JobState, PendingReason, Phase, TaskList,
        placement::{FreeResources, Layout, PlacementError, When},
    },
};
use wikigate_host::now;
use wikigate_slurm::{
    Probe, SlurmJob,
    gate::{self, HIGHEST_START_PRIORITY, LOWEST_START_PRIORITY},
    start::{ExpectedAllocation, Stage, Start, StartRecord},
};

use super::{
    Context,
    known::KnownJobs,
    messages::{Answer, Request},
    starts::Starts,
};
use crate::service::jobs::JobError;

/// Starts that follow each other this closely share one probe of their jobs.
const BURST_GAP: Duration = Duration::from_millis(200);
const PROBE_LIFETIME: Duration = Duration::from_millis(500);
const JOBS_PER_PROBE: usize = 200;

/// What the starts of one round of the scheduler have in common.
#[derive(Default)]
pub(super) struct Admissions {
    last_start: Option<Instant>,
    probed_at: Option<Instant>,
    probes: HashMap<JobId, Probe>,
    /// Jobs get falling priorities, so that Slurm starts them in the scheduler's order.
    last_priority: u32,
}

impl Admissions {
    /// While starts follow each other closely: until when the next may come.
    pub fn burst_end(&self) -> Option<Instant> {
        let end = self.last_start.map(|at| at + BURST_GAP);
        end.filter(|end| *end > Instant::now())
    }

    /// A fresh look at the job of a command. In a burst of starts, one covers the jobs that are likely to come next.
    pub async fn probe(
        &mut self,
        id: JobId,
        command: &Command,
        jobs: &KnownJobs,
    ) -> Result<Option<Probe>, JobError> {
        let slurm = &jobs.context.slurm;
        let is_recent = self
            .probed_at
            .is_some_and(|at| at.elapsed() < PROBE_LIFETIME);
        let shared = self.probes.remove(&id).filter(|_| is_recent);
        if !matches!(command, Command::Start { .. }) {
            return Ok(slurm.probe(id).await?);
        }

        // The scheduler may try hundreds of jobs under a limit that has room for one, so those cost Slurm nothing.
        let competitor = jobs
            .table
            .get(id)
            .filter(|known| known.job.competes_for_limit);
        if let Some(hold) = competitor.and_then(|known| jobs.table.limit_hold(known)) {
            return Err(JobError::Held(id, hold));
        }
        if shared.is_some() {
            return Ok(shared);
        }
        if self.burst_end().is_none() {
            return Ok(slurm.probe(id).await?);
        }

        let published = jobs.context.board.jobs();
        let neighbours = published.all.values_from(id).chain(published.all.values());
        let idle = neighbours.filter(|job| job.state() == JobState::Idle);
        let ids: Vec<JobId> = idle
            .map(|job| job.id)
            .take(JOBS_PER_PROBE)
            .chain([id])
            .collect();

        self.probes = slurm.probe_all(&ids).await?;
        self.probed_at = Some(Instant::now());
        Ok(self.probes.remove(&id))
    }

    pub async fn start(
        &mut self,
        request: &Request,
        tasks: &TaskList,
        known: &SlurmJob,
        jobs: &mut KnownJobs,
        starts: &mut Starts,
    ) -> Answer {
        let (mut start, expected) = match self.prepare(known, tasks, jobs, starts).await {
            Ok(prepared) => prepared,
            Err(error) => return Err(error).into(),
        };

        let outranking = outranking_jobs(&expected, jobs);
        let blockers = blockers(&outranking, &expected, jobs);
        if !outranking.is_empty() {
            start.allow_delay();
        }

        let blocker_ids: Vec<JobId> = blockers.iter().map(|(id, _)| *id).collect();
        let records = [blockers, vec![(request.id, start.record().clone())]].concat();
        if let Err(error) = jobs.store(records, vec![request.entry.clone()]).await {
            return Err(error.into()).into();
        }

        for id in blocker_ids {
            if let Err(error) = jobs
                .context
                .slurm
                .update(id, &["ReqNodeList=".to_owned()])
                .await
            {
                tracing::debug!(
                    "job {id} may delay the start of job {}: {error}",
                    request.id
                );
            }
        }
        jobs.leave_note(known, request.command.detail().as_deref())
            .await;

        // Even after an error the job may be running, so its resources count as taken until that is known.
        jobs.table.expect(request.id, expected.clone());
        jobs.publish(request.id);
        let admitted = starts.begin(request.id, start, expected.layout, jobs).await;

        self.last_start = Some(Instant::now());
        Answer {
            result: admitted.map_err(JobError::from),
            is_recorded: true,
        }
    }

    /// A refusal here has changed nothing.
    async fn prepare(
        &mut self,
        known: &SlurmJob,
        tasks: &TaskList,
        jobs: &KnownJobs,
        starts: &Starts,
    ) -> Result<(Start, ExpectedAllocation), JobError> {
        let job = &known.job;
        JobError::unless_in(job.id, job.phase, &[Phase::Pending])?;

        // The check of the task list says more than these holds do, and a pause is only for the scheduler's sake.
        let hold = job.hold.clone().filter(|hold| {
            !matches!(
                hold,
                PendingReason::NoNodes | PendingReason::Reserved | PendingReason::Retry(_)
            )
        });
        if let Some(hold) = hold.or_else(|| jobs.table.limit_hold(known)) {
            return Err(JobError::Held(job.id, hold));
        }

        let expected = ExpectedAllocation {
            layout: lay_out(job, tasks, &jobs.context).await?,
            at: now(),
            request: job.request.clone(),
        };
        if let Some(limit) = jobs.table.limit_passed_by(known, &expected) {
            return Err(JobError::Refused(format!(
                "on these nodes job {} would pass a limit ({limit})",
                job.id
            )));
        }

        let chosen = Some(&expected.layout).filter(|_| !tasks.is_empty());
        let pin = known
            .original
            .pin(&job.request, chosen, &jobs.context.nodes.snapshot());
        let record = StartRecord {
            nodes: tasks.hostlist(),
            ..StartRecord::new(Stage::Starting, job, pin.overwritten)
        };

        let is_first = starts.is_empty() || self.last_priority <= LOWEST_START_PRIORITY;
        self.last_priority = if is_first {
            HIGHEST_START_PRIORITY
        } else {
            self.last_priority - 1
        };

        let mut admission = pin.fields;
        admission.push(gate::opening_field(&known.own_licences));
        admission.push(format!("Priority={}", self.last_priority));
        Ok((Start::new(record, admission), expected))
    }
}

/// With an empty list Slurm chooses, and the layout is only a guess.
async fn lay_out(job: &Job, tasks: &TaskList, context: &Context) -> Result<Layout, JobError> {
    let is_slurms = |node: &Node| node.info.owner == Owner::Slurm;
    if tasks.is_empty() {
        let (snapshot, jobs) = (context.nodes.snapshot(), context.board.jobs());
        let free_resources =
            FreeResources::new(snapshot.nodes().filter(|node| is_slurms(node)), &jobs);
        let layout = free_resources.place(job, When::Now, now());
        return Ok(layout.ok_or(PlacementError::NoRoom)?);
    }

    let check = || {
        Layout::check(
            job,
            tasks,
            &context.nodes.snapshot(),
            is_slurms,
            &context.board.jobs(),
            now(),
        )
    };
    match check() {
        // The scheduler may know of a job's end before the last poll did.
        Err(placement_error) if placement_error.is_lack_of_room() => {
            context
                .nodes
                .refresh(tasks.nodes().cloned().collect())
                .await;
            Ok(check()?)
        }
        checked => Ok(checked?),
    }
}

/// The waiting jobs that Slurm looks at before this one, whatever its priority, since their partition has a higher tier.
fn outranking_jobs<'a>(expected: &ExpectedAllocation, jobs: &'a KnownJobs) -> Vec<&'a SlurmJob> {
    let site = &jobs.table.conditions.site;
    let tier = site.partition(&expected.layout.partition).priority_tier;
    if site
        .partitions
        .values()
        .all(|other| other.priority_tier <= tier)
    {
        return Vec::new();
    }

    let outranks = |known: &&SlurmJob| {
        let mut partitions = known.job.request.partitions.iter();
        known.job.phase == Phase::Pending
            && partitions.any(|name| site.partition(name).priority_tier > tier)
    };
    jobs.table.jobs().filter(outranks).collect()
}

/// From 23.02, a job at the gate keeps its required nodes from the jobs that Slurm ranks lower. Such a job is relieved of
/// them for the moment, and these are the records by which it gets them back.
fn blockers(
    outranking: &[&SlurmJob],
    expected: &ExpectedAllocation,
    jobs: &KnownJobs,
) -> Vec<(JobId, StartRecord)> {
    let blocks = |known: &&&SlurmJob| {
        let is_untouched = jobs
            .table
            .record_of(known)
            .is_none_or(|record| record.stage == Stage::Restored);
        let required = known.job.request.required();
        known.is_gated
            && is_untouched
            && required
                .iter()
                .any(|node| expected.layout.allocation.has(node))
    };
    let record = |known: &&SlurmJob| {
        (
            known.job.id,
            StartRecord::new(Stage::Unpinned, &known.job, known.original.clone()),
        )
    };

    let candidates = outranking
        .iter()
        .filter(|_| jobs.version.is_at_least(23, 2));
    candidates.filter(blocks).map(record).collect()
}
