//! One reader for the JSON of `squeue`, from 22.05 on.

mod allocation;
mod record;
mod request;
#[cfg(test)]
pub(crate) mod tests;

use std::sync::Arc;

use record::{Record, Reply, positive, text, time};
use wikigate_core::{
    hostlist::{fold, sorted_names},
    job::{Allocation, Job, JobId, Phase},
    time::UnixSeconds,
};

use crate::{Error, HELD_BY_ADMINISTRATOR, OWNER_HOLD, Result, Shape};

/// What the gateway writes in a job's `AdminComment` comes after this.
pub(crate) const NOTE_MARK: &str = "wikigate:";

/// The next tasks of a longer array appear as these start.
pub(crate) const MAX_PENDING_TASKS: usize = 1000;

/// A job, with what only matters for driving Slurm. The job has no hold yet: [`crate::Queue`] works that out.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct SlurmJob {
    pub job: Job,
    pub shape: Shape,
    /// Its priority is 0, so Slurm will not start it.
    pub is_held: bool,
    /// Slurm's own word, such as `JobHeldUser`.
    pub reason: String,
    /// Its last run ended with an error of its own.
    pub(crate) has_failed: bool,
    /// An administrator held it while it last ran.
    pub(crate) ran_under_administrators_hold: bool,
    admin_comment: String,
    /// As Slurm prints it, as in `afterok:7(unfulfilled)`.
    pub(crate) dependency: String,
    /// The CPUs and nodes that Slurm prints, which are not always those of the request.
    pub(crate) shown_size: (u64, u64),
    pub(crate) association: u64,
    pub(crate) array_limit: Option<u64>,
    pub(crate) is_heterogeneous: bool,
    pub needs_reservation: bool,
    pub(crate) has_special_exit: bool,
    was_requeued_held: bool,
}

impl SlurmJob {
    pub fn owner_holds(&self) -> bool {
        has_owner_hold(&self.job.comment)
    }

    pub fn administrator_holds(&self) -> bool {
        self.reason == HELD_BY_ADMINISTRATOR
    }

    /// Whether an administrator's hold on the requeued job is only what Slurm makes of any hold after a failed run.
    pub fn has_hold_from_failure(&self) -> bool {
        self.has_failed && !self.ran_under_administrators_hold
    }

    /// Whether a published job was made from this reading. A poll takes a reading in a moment before it publishes it.
    pub fn is_published_as(&self, published: &Job, now: UnixSeconds) -> bool {
        let job = &self.job;
        let is_pending = job.phase == Phase::Pending;
        let shows_hold = published.hold.is_some() || !(is_pending && self.administrator_holds());
        let shows_begin_time = published.not_before == job.not_before.filter(|time| *time > now);

        published.phase == job.phase
            && published.comment == job.comment
            && published.dependency == job.dependency
            && published.request == job.request
            && shows_hold
            && shows_begin_time
    }

    /// Whether a person or Slurm has put the job aside, so that only a person may release it.
    pub fn is_parked(&self) -> bool {
        self.administrator_holds() || self.has_special_exit || self.was_requeued_held
    }

    /// Whether `job_submit.lua` or the gateway has taken the job in. A hold on any other job is a person's.
    pub fn is_adopted(&self) -> bool {
        self.admin_comment.contains(NOTE_MARK)
    }

    /// The comment without the mark of an owner's hold.
    pub fn own_comment(&self) -> &str {
        let comment = &self.job.comment;
        let unmarked = comment
            .strip_prefix(OWNER_HOLD)
            .or(comment.strip_prefix(OWNER_HOLD.trim_end()));
        unmarked.unwrap_or(comment)
    }

    /// The part of `AdminComment` that is not the gateway's.
    pub fn site_comment(&self) -> &str {
        self.admin_comment
            .split(NOTE_MARK)
            .next()
            .unwrap_or_default()
            .trim_end()
    }

    /// Takes the counts from what a start stored, since Slurm shows a requeued job with those of its last run.
    pub(crate) fn recall_counts(&mut self, stored: &Shape) {
        self.shape = Shape {
            required_nodes: self.shape.required_nodes.clone(),
            partitions: None,
            ..stored.clone()
        };

        let request = Arc::make_mut(&mut self.job.request);
        request::apply_shape(request, &self.shape, None);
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
            job.job.id.task = Some(task);
            jobs.push(job);
        }
    }
    Ok(jobs)
}

fn convert(record: &Record) -> Result<SlurmJob> {
    let id = job_id(record).filter(|_| !record.job_state.0.is_empty());
    let id = id.ok_or_else(|| Error::unreadable("jobs", "a job has no job_id or no job_state"))?;
    let phase = phase(&record.job_state.0);
    let (request, shape) = request::read(record);
    let allocation = if phase == Phase::Pending {
        Allocation::default()
    } else {
        allocation::read(record)
    };

    let reason = text(&record.state_reason);
    let dependency = text(&record.dependency);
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
        dependency: dependency.replace("(unfulfilled)", ""),
        licences: licences(&text(&record.licenses)),
        limit_minutes: positive(record.time_limit),
        request: Arc::new(request),
        phase,
        reason: Some(reason.clone())
            .filter(|word| !matches!(&**word, "" | "None") && !word.starts_with("JobHeld")),
        exit_code: exit_code.filter(|_| phase == Phase::Completed),
        submitted_at: time(record.submit_time).unwrap_or_default(),
        not_before: time(record.eligible_time).filter(|_| phase == Phase::Pending),
        started_at: time(record.start_time).filter(|_| !allocation.is_empty()),
        suspended_at: time(record.suspend_time).filter(|_| phase == Phase::Suspended),
        ended_at: time(record.end_time).filter(|_| phase.is_over()),
        allocation,
        ..Job::default()
    };

    Ok(SlurmJob {
        job,
        shape,
        is_held: record.priority.0 == Some(0),
        has_failed: exit_code.is_some_and(|code| (1..128).contains(&code))
            || reason == "NonZeroExitCode",
        reason,
        ran_under_administrators_hold: false,
        admin_comment: text(&record.admin_comment),
        dependency,
        shown_size: (record.cpus.0.unwrap_or(0), record.node_count.0.unwrap_or(0)),
        association: record.association_id.0.unwrap_or(0),
        array_limit: positive(record.array_max_tasks),
        is_heterogeneous: positive(record.het_job_id).is_some(),
        needs_reservation: !text(&record.resv_name).is_empty(),
        was_requeued_held: says_requeued_held(&text(&record.state_description)),
        has_special_exit: record.job_state.has("SPECIAL_EXIT"),
    })
}

fn job_id(record: &Record) -> Option<JobId> {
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

pub(crate) fn phase(states: &[impl AsRef<str>]) -> Phase {
    let has_any = |words: &[&str]| states.iter().any(|state| words.contains(&state.as_ref()));

    if has_any(&["COMPLETED", "FAILED", "OUT_OF_MEMORY"]) {
        Phase::Completed
    } else if has_any(&[
        "CANCELLED",
        "TIMEOUT",
        "NODE_FAIL",
        "PREEMPTED",
        "BOOT_FAIL",
        "DEADLINE",
        "REVOKED",
    ]) {
        Phase::Removed
    } else if has_any(&["COMPLETING", "STAGE_OUT"]) {
        Phase::Completing
    } else if has_any(&["SUSPENDED"]) {
        Phase::Suspended
    } else if has_any(&["RUNNING", "CONFIGURING", "RESIZING", "SIGNALING", "STOPPED"]) {
        Phase::Running
    } else {
        Phase::Pending
    }
}

/// After `scontrol requeuehold` or a failed launch, such a text describes the job's state until its next start.
pub(crate) fn says_requeued_held(description: &str) -> bool {
    description.contains("requeued") && description.contains("held")
}

/// Slurm may drop the blank at the end of the mark.
pub(crate) fn has_owner_hold(comment: &str) -> bool {
    comment.starts_with(OWNER_HOLD.trim_end())
}

/// Folded, so that two spellings of the same nodes compare equal.
pub(crate) fn refolded(hostlist: &str) -> String {
    fold(sorted_names(hostlist))
}
