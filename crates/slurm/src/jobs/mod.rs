//! One reader for the JSON of `squeue`, from 22.05 on.

mod allocation;
mod record;
mod request;
#[cfg(test)]
pub(crate) mod tests;

use std::sync::Arc;

use record::{JobRecord, Reply, positive, text, time};
pub(crate) use request::apply_original;
use wikigate_core::{
    hostlist::{fold, sorted_names},
    job::{Allocation, Job, JobId, JobOutcome, PendingReason, Phase},
};

use crate::{Error, HELD_BY_ADMINISTRATOR, HELD_BY_USER, OriginalRequest, Result, gate};

/// What the gateway writes in a job's `AdminComment` comes after this.
const NOTE_MARK: &str = "[wikigate]";
/// Release 0.2 wrote this in the `AdminComment` of each job that it held for the scheduler.
const OLD_MARK: &str = "wikigate:";

/// The next tasks of a longer array appear as these start.
pub(crate) const MAX_PENDING_TASKS: usize = 1000;

/// A job, with what only matters for driving Slurm. The job gets its hold from [`crate::JobTable`].
#[derive(Debug, Clone, Default, PartialEq)]
pub struct SlurmJob {
    pub job: Arc<Job>,
    pub original: OriginalRequest,
    /// Its priority is 0.
    pub is_held: bool,
    pub is_gated: bool,
    /// Its licences as Slurm prints them, without the gate.
    pub own_licences: String,
    /// Slurm's own word, such as `JobHeldUser`.
    pub reason: String,
    admin_comment: String,
    /// The CPUs and nodes that Slurm prints, which are not always those of the request.
    pub(crate) shown_size: (u64, u64),
    shows_cpus_per_task: bool,
    pub(crate) association: u64,
    pub(crate) array_limit: Option<u64>,
    /// Why no scheduler could ever start it.
    pub unstartable: Option<PendingReason>,
    /// Slurm lets nobody give a licence to a scrontab job, or to any part of a heterogeneous job but the first.
    pub takes_gate: bool,
    /// A person or a failure requeued it with a hold.
    pub was_requeued_held: bool,
    /// It is held only because it was requeued while it was suspended, and a suspended job has priority 0.
    pub has_stray_hold: bool,
}

impl SlurmJob {
    /// Whether a requeue now would leave the job with a hold that nobody asked for.
    pub fn would_keep_stray_hold(&self) -> bool {
        let is_held_on_purpose = matches!(&*self.reason, HELD_BY_USER | HELD_BY_ADMINISTRATOR);
        self.has_stray_hold || (self.job.phase == Phase::Suspended && !is_held_on_purpose)
    }

    /// Whether release 0.2 has kept the job for the scheduler with a hold.
    pub fn has_old_mark(&self) -> bool {
        let before_note = self.admin_comment.split(NOTE_MARK).next();
        before_note.is_some_and(|text| text.contains(OLD_MARK))
    }

    /// Whether the gateway has written in the job's `AdminComment`.
    pub fn has_note(&self) -> bool {
        self.site_comment().len() < self.admin_comment.trim_end().len()
    }

    /// The part of `AdminComment` that is not the gateway's.
    pub fn site_comment(&self) -> &str {
        let marks = [NOTE_MARK, OLD_MARK].map(|mark| self.admin_comment.find(mark));
        let end = marks.into_iter().flatten().min();
        self.admin_comment[..end.unwrap_or(self.admin_comment.len())].trim_end()
    }

    /// The argument of `scontrol update` that leaves this note of the gateway's, or none. What the site wrote stays.
    pub fn note_field(&self, note: Option<&str>) -> String {
        let note = note
            .map(|note| format!(" {NOTE_MARK} {note}"))
            .unwrap_or_default();
        let text = format!("{}{note}", self.site_comment());
        format!("AdminComment={}", text.trim_start())
    }

    /// A start sets the tasks on each node, and 22.05 lets the CPUs of a task be known only while the job waits.
    pub(crate) fn recall_layout(&mut self, stored: &OriginalRequest) {
        let request = Arc::make_mut(&mut Arc::make_mut(&mut self.job).request);
        request.tasks_per_node = stored.tasks_per_node;
        if !self.shows_cpus_per_task {
            request.cpus_per_task = stored.cpus_per_task();
        }
    }

    /// Takes the counts from what a start stored, since Slurm shows a requeued job with those of its last run.
    pub(crate) fn recall_counts(&mut self, stored: &OriginalRequest) {
        self.original = OriginalRequest {
            required_nodes: self.original.required_nodes.clone(),
            partitions: None,
            ..stored.clone()
        };

        let job = Arc::make_mut(&mut self.job);
        apply_original(Arc::make_mut(&mut job.request), &self.original, None);
    }
}

/// Every job, with a pending array's tasks one by one.
pub fn read(text: &str) -> Result<Vec<SlurmJob>> {
    read_up_to(text, MAX_PENDING_TASKS)
}

pub(crate) fn read_up_to(text: &str, most_tasks: usize) -> Result<Vec<SlurmJob>> {
    let reply: Reply =
        serde_json::from_str(text).map_err(|error| Error::unreadable("jobs", error))?;
    reply
        .errors
        .check()
        .map_err(|error| Error::Away(error.to_string()))?;

    let mut jobs = Vec::with_capacity(reply.jobs.len());
    for record in &reply.jobs {
        let job = convert(record)?;
        let is_whole_array = positive(record.array_job_id).is_some() && job.job.id.task.is_none();
        if !is_whole_array {
            jobs.push(job);
            continue;
        }

        // Only tasks stand for an array: a command on its bare number would act on all of them.
        for task in
            array_tasks(record.array_task_string.as_deref().unwrap_or_default()).take(most_tasks)
        {
            let mut job = job.clone();
            Arc::make_mut(&mut job.job).id.task = Some(task);
            jobs.push(job);
        }
    }
    Ok(jobs)
}

fn convert(record: &JobRecord) -> Result<SlurmJob> {
    let id = job_id(record).filter(|_| !record.job_state.0.is_empty());
    let id = id.ok_or_else(|| Error::unreadable("jobs", "a job has no job_id or no job_state"))?;
    let phase = phase(&record.job_state.0);
    let (request, original) = request::read(record);
    let allocation = if phase == Phase::Pending {
        Allocation::default()
    } else {
        allocation::read(record, &request)
    };

    let reason = text(&record.state_reason);
    let (own_licences, is_gated) = gate::split(&text(&record.licenses));
    let exit_code = record.exit_code.as_ref().and_then(record::Exit::code);
    let name_or_id = |name: &Option<String>, id: Option<u64>| {
        let name = name.clone().filter(|name| !name.is_empty());
        name.or(id.map(|id| id.to_string())).unwrap_or_default()
    };

    let job = Job {
        id,
        name: text(&record.name),
        user: name_or_id(&record.user_name, record.user_id.0),
        group: name_or_id(&record.group_name, record.group_id.0),
        account: text(&record.account),
        qos: text(&record.qos),
        wckey: text(&record.wckey),
        comment: text(&record.comment),
        directory: text(&record.current_working_directory),
        submit_host: text(&record.allocating_node),
        interactive: record.batch_flag == Some(false),
        restartable: record.requeue,
        restarts: record.restart_cnt.0.unwrap_or(0),
        dependency: dependency(&text(&record.dependency)),
        licences: licences(&own_licences),
        limit_seconds: positive(record.time_limit).map(|minutes| minutes.saturating_mul(60)),
        request: Arc::new(request),
        phase,
        reason: Some(reason.clone())
            .filter(|word| phase != Phase::Pending && !matches!(&**word, "" | "None"))
            .filter(|word| !word.starts_with("JobHeld")),
        outcome: outcome(&record.job_state.0),
        exit_code: exit_code.filter(|_| phase == Phase::Completed),
        submitted_at: time(record.submit_time).unwrap_or_default(),
        not_before: time(record.eligible_time).filter(|_| phase == Phase::Pending),
        started_at: time(record.start_time).filter(|_| !allocation.is_empty()),
        suspended_at: time(record.suspend_time).filter(|_| phase == Phase::Suspended),
        suspended_seconds: suspended_seconds(record)
            .filter(|_| phase.is_active())
            .unwrap_or(0),
        ended_at: time(record.end_time).filter(|_| phase.is_over()),
        allocation,
        ..Job::default()
    };

    let part_of = positive(record.het_job_id);
    let is_cron = !text(&record.cron).is_empty();
    let description = text(&record.state_description);
    let unstartable = match part_of {
        Some(_) => Some(PendingReason::Heterogeneous),
        None if is_cron => Some(PendingReason::NotManaged),
        None if !text(&record.resv_name).is_empty() => Some(PendingReason::NeedsReservation),
        None if own_licences.contains('|') => Some(PendingReason::LicenceChoice),
        None => None,
    };

    Ok(SlurmJob {
        job: Arc::new(job),
        original,
        is_held: record.priority.0 == Some(0),
        is_gated,
        takes_gate: !is_cron && part_of.is_none_or(|leader| leader == u64::from(id.number)),
        own_licences,
        reason,
        admin_comment: text(&record.admin_comment),
        shown_size: (record.cpus.0.unwrap_or(0), record.node_count.0.unwrap_or(0)),
        shows_cpus_per_task: positive(record.cpus_per_task).is_some(),
        association: record.association_id.0.unwrap_or(0),
        array_limit: positive(record.array_max_tasks),
        unstartable,
        has_stray_hold: false,
        was_requeued_held: record.job_state.has("SPECIAL_EXIT")
            || (description.contains("requeued") && description.contains("held")),
    })
}

/// Slurm puts off the end of a job by as long as it was suspended.
fn suspended_seconds(record: &JobRecord) -> Option<u64> {
    let span = positive(record.end_time)?.checked_sub(positive(record.start_time)?)?;
    span.checked_sub(positive(record.time_limit)?.checked_mul(60)?)
}

/// Reads `afterok:7(unfulfilled)`. Slurm drops the terms that are met.
pub(crate) fn dependency(text: &str) -> String {
    text.trim_start_matches("(null)")
        .replace("(unfulfilled)", "")
}

fn job_id(record: &JobRecord) -> Option<JobId> {
    let Some(array) = positive(record.array_job_id) else {
        return Some(u32::try_from(positive(record.job_id)?).ok()?.into());
    };
    Some(JobId {
        number: array.try_into().ok()?,
        task: record.array_task_id.0.and_then(|task| task.try_into().ok()),
    })
}

/// Reads `1,5-9:2%4`.
fn array_tasks(text: &str) -> impl Iterator<Item = u32> {
    let range = |item: &str| {
        let (span, step) = item.split_once(':').unwrap_or((item, "1"));
        let (low, high) = span.split_once('-').unwrap_or((span, span));
        let step = step.parse().ok().filter(|&step| step > 0)?;
        Some((low.parse::<u32>().ok()?..=high.parse().ok()?).step_by(step))
    };

    let ranges = text.split('%').next().unwrap_or_default();
    ranges.split(',').filter_map(range).flatten()
}

/// Reads `solver:2,viewer@server`. A choice among licences is left for Slurm to judge.
fn licences(text: &str) -> Vec<(String, u64)> {
    let licence = |item: &str| {
        let (name, count) = item.split_once([':', '*']).unwrap_or((item, "1"));
        Some((name.to_owned(), count.parse().ok()?))
    };

    let items = text
        .split([',', ';'])
        .filter(|item| !item.is_empty() && !item.contains('|'));
    items.filter_map(licence).collect()
}

fn outcome(states: &[impl AsRef<str>]) -> Option<JobOutcome> {
    states.iter().find_map(|state| match state.as_ref() {
        "COMPLETED" => Some(JobOutcome::Succeeded),
        "FAILED" => Some(JobOutcome::Failed),
        "OUT_OF_MEMORY" => Some(JobOutcome::OutOfMemory),
        "CANCELLED" | "PREEMPTED" | "REVOKED" => Some(JobOutcome::Cancelled),
        "TIMEOUT" | "DEADLINE" => Some(JobOutcome::Timeout),
        "NODE_FAIL" | "BOOT_FAIL" => Some(JobOutcome::NodeFailure),
        _ => None,
    })
}

pub(crate) fn phase(states: &[impl AsRef<str>]) -> Phase {
    let has_any = |words: &[&str]| states.iter().any(|state| words.contains(&state.as_ref()));

    match outcome(states) {
        Some(JobOutcome::Succeeded | JobOutcome::Failed | JobOutcome::OutOfMemory) => {
            Phase::Completed
        }
        Some(_) => Phase::Removed,
        None if has_any(&["COMPLETING", "STAGE_OUT"]) => Phase::Completing,
        None if has_any(&["SUSPENDED"]) => Phase::Suspended,
        None if has_any(&["RUNNING", "CONFIGURING", "RESIZING", "SIGNALING", "STOPPED"]) => {
            Phase::Running
        }
        None => Phase::Pending,
    }
}

/// Folded, so that two spellings of the same nodes compare equal.
pub(crate) fn refolded(hostlist: &str) -> String {
    fold(sorted_names(hostlist))
}
