//! One reader for the JSON of `squeue`, from 22.05 on.

use std::collections::BTreeMap;

use foldhash::HashMap;
use serde::{Deserialize, de::IgnoredAny};

use super::{OWNER_HOLD, Partitions};
use wikigate_core::{
    hostlist::{Name, fold, sorted_names},
    import::slurm_json::{Complaints, Number, Words},
    inventory::Gres,
    job::{Constraint, Job, JobId, Phase, Shape, TaskList},
};

/// The next tasks of a longer array appear as these start.
const MAX_PENDING_TASKS: usize = 1000;

#[derive(Deserialize)]
struct Reply {
    jobs: Vec<Record>,
    #[serde(default)]
    errors: Complaints,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Record {
    job_id: Number,
    array_job_id: Number,
    array_task_id: Number,
    array_task_string: Option<String>,
    array_max_tasks: Number,
    het_job_id: Number,
    job_state: Words,
    state_reason: Option<String>,
    priority: Number,
    name: Option<String>,
    user_name: Option<String>,
    user_id: Number,
    group_name: Option<String>,
    group_id: Number,
    account: Option<String>,
    wckey: Option<String>,
    comment: Option<String>,
    current_working_directory: Option<String>,
    partition: Words,
    resv_name: Option<String>,
    dependency: Option<String>,
    features: Option<String>,
    nodes: Option<String>,
    required_nodes: Option<String>,
    excluded_nodes: Option<String>,
    tasks: Number,
    tasks_per_node: Number,
    cpus: Number,
    node_count: Number,
    max_nodes: Number,
    minimum_cpus_per_node: Number,
    minimum_tmp_disk_per_node: Number,
    memory_per_cpu: Number,
    memory_per_node: Number,
    tres_per_node: Option<String>,
    tres_per_task: Option<String>,
    tres_per_job: Option<String>,
    flags: Words,
    shared: Words,
    requeue: bool,
    restart_cnt: Number,
    time_limit: Number,
    submit_time: Number,
    eligible_time: Number,
    start_time: Number,
    end_time: Number,
    exit_code: Option<Exit>,
    job_resources: Option<Resources>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Exit {
    /// From 23.11.
    Parts {
        return_code: Number,
        signal: Option<ExitSignal>,
    },
    WaitStatus(Number),
}

#[derive(Deserialize)]
struct ExitSignal {
    id: Option<Number>,
}

#[derive(Deserialize)]
struct Resources {
    /// Up to 23.11.
    allocated_nodes: Option<OrOther<Vec<OldShare>>>,
    nodes: Option<OrOther<Allocation>>,
}

/// For the members whose type differs between releases.
#[derive(Deserialize)]
#[serde(untagged)]
enum OrOther<T> {
    Known(T),
    Other(IgnoredAny),
}

#[derive(Deserialize)]
struct OldShare {
    nodename: String,
    sockets: BTreeMap<String, OldSocket>,
}

#[derive(Deserialize)]
struct OldSocket {
    cores: BTreeMap<String, String>,
}

#[derive(Deserialize)]
struct Allocation {
    allocation: Vec<Share>,
}

#[derive(Deserialize)]
struct Share {
    name: String,
    cpus: ShareCpus,
}

#[derive(Deserialize)]
struct ShareCpus {
    count: u64,
}

/// Every job, with a pending array's tasks one by one, and with the reason why a pending job may not start.
pub fn read(text: &str, partitions: &Partitions, now: i64) -> Result<Vec<Job>, String> {
    let reply: Reply = serde_json::from_str(text).map_err(|error| error.to_string())?;
    reply.errors.check()?;
    let mut jobs = Vec::with_capacity(reply.jobs.len());
    let mut array_limits = HashMap::default();
    for record in &reply.jobs {
        let mut job = record.job(now)?;
        if job.phase == Phase::Pending {
            job.hold = record.hold(&mut job, partitions, now);
        }
        if job.limit_minutes.is_none() {
            job.limit_minutes = partitions
                .get(job.partition())
                .and_then(|partition| partition.max_minutes);
        }
        array_limits.extend(positive(record.array_max_tasks).map(|limit| (job.id.number, limit)));
        match record
            .array_task_string
            .as_deref()
            .filter(|tasks| !tasks.is_empty() && job.id.task.is_none())
        {
            Some(tasks) => jobs.extend(array_tasks(tasks).map(|task| Job {
                id: JobId {
                    task: Some(task),
                    ..job.id
                },
                ..job.clone()
            })),
            // Only tasks stand for an array: a command on its bare number would act on all of them.
            None if job.id.task.is_none() && positive(record.array_job_id).is_some() => {}
            None => jobs.push(job),
        }
    }
    jobs.sort_by_key(|job| job.id);
    for array in jobs.chunk_by_mut(|a, b| a.id.number == b.id.number) {
        let Some(&limit) = array_limits.get(&array[0].id.number) else {
            continue;
        };
        let active = array
            .iter()
            .filter(|job| job.phase != Phase::Pending && !job.phase.is_over())
            .count();
        let ready = array
            .iter_mut()
            .filter(|job| job.phase == Phase::Pending && job.hold.is_none());
        for job in ready.skip((limit as usize).saturating_sub(active)) {
            job.hold = Some(format!("its array runs at most {limit} tasks at a time"));
        }
    }
    Ok(jobs)
}

/// Reads `1,5-9:2%4`.
fn array_tasks(text: &str) -> impl Iterator<Item = u32> {
    let range = |item: &str| {
        let (span, step) = item.split_once(':').unwrap_or((item, "1"));
        let (low, high) = span.split_once('-').unwrap_or((span, span));
        Some(
            (low.parse::<u32>().ok()?..=high.parse().ok()?)
                .step_by(step.parse().ok().filter(|&step| step > 0)?),
        )
    };
    text.split('%')
        .next()
        .unwrap_or_default()
        .split(',')
        .filter_map(range)
        .flatten()
        .take(MAX_PENDING_TASKS)
}

pub(super) fn phase(states: &Words) -> Phase {
    let any = |words: &[&str]| words.iter().any(|word| states.has(word));
    if any(&["COMPLETED", "FAILED", "OUT_OF_MEMORY"]) {
        Phase::Completed
    } else if any(&[
        "CANCELLED",
        "TIMEOUT",
        "NODE_FAIL",
        "PREEMPTED",
        "BOOT_FAIL",
        "DEADLINE",
        "REVOKED",
    ]) {
        Phase::Removed
    } else if any(&["COMPLETING", "STAGE_OUT"]) {
        Phase::Completing
    } else if any(&["SUSPENDED"]) {
        Phase::Suspended
    } else if any(&["RUNNING", "CONFIGURING", "RESIZING", "SIGNALING", "STOPPED"]) {
        Phase::Running
    } else {
        Phase::Pending
    }
}

fn positive(number: Number) -> Option<u64> {
    number.0.filter(|&number| number > 0)
}

fn time(number: Number) -> Option<i64> {
    positive(number).and_then(|time| time.try_into().ok())
}

fn text(value: &Option<String>) -> String {
    value.clone().unwrap_or_default()
}

/// Folded, so that two spellings of the same nodes compare equal.
pub(super) fn refolded(hostlist: &str) -> String {
    fold(sorted_names(hostlist))
}

/// Picks the generic resources from `cpu=2,gres:gpu:1,gres/gpu:a100=2`.
fn gres(tres: &Option<String>) -> Vec<Gres> {
    let items = tres.iter().flat_map(|tres| tres.split(','));
    let own = items.filter_map(|item| {
        item.strip_prefix("gres:")
            .or_else(|| item.strip_prefix("gres/"))
    });
    Gres::parse_list(&own.collect::<Vec<_>>().join(",").replace('=', ":")).unwrap_or_default()
}

impl Record {
    fn job(&self, now: i64) -> Result<Job, String> {
        let number = positive(self.array_job_id)
            .or(positive(self.job_id))
            .and_then(|id| id.try_into().ok());
        let number = number
            .filter(|_| !self.job_state.0.is_empty())
            .ok_or("a job has no job_id or no job_state")?;
        let task = self
            .array_task_id
            .0
            .filter(|_| positive(self.array_job_id).is_some())
            .and_then(|task| task.try_into().ok());
        let phase = phase(&self.job_state);
        // Without a count from the user, `node_count` is Slurm's guess, or is left from an earlier run.
        let least_nodes = positive(self.node_count).unwrap_or(1);
        let tasks_per_node = positive(self.tasks_per_node).filter(|&count| count < 0xfffe);
        let tasks =
            positive(self.tasks).unwrap_or(least_nodes.saturating_mul(tasks_per_node.unwrap_or(1)));
        let by_name = |name: &Option<String>, id: Number| {
            Some(text(name))
                .filter(|name| !name.is_empty())
                .or(id.0.map(|id| id.to_string()))
        };
        let asks_memory = self.flags.has("JOB_MEM_SET") || self.flags.has("EXACT_MEMORY_REQUESTED");
        let memory_per_cpu = positive(self.memory_per_cpu);
        // With --overcommit a job has any number of tasks, and a task list names a node for each.
        let cpus = positive(self.cpus).unwrap_or(tasks);
        let allocation = if phase == Phase::Pending {
            TaskList::default()
        } else {
            TaskList::shared(self.shares(), tasks.min(cpus))
        };
        Ok(Job {
            id: JobId { number, task },
            name: text(&self.name),
            user: by_name(&self.user_name, self.user_id).unwrap_or_default(),
            group: by_name(&self.group_name, self.group_id).unwrap_or_default(),
            account: text(&self.account),
            wckey: text(&self.wckey),
            comment: text(&self.comment),
            directory: text(&self.current_working_directory),
            partitions: self.partition.0.clone(),
            phase,
            kept: self.priority.0 == Some(0),
            hold: None,
            reason: text(&self.state_reason),
            shape: Shape {
                tasks,
                cpus,
                nodes: positive(self.max_nodes).map(|most| (least_nodes.min(most), most)),
                tasks_per_node,
                min_cpus_per_node: positive(self.minimum_cpus_per_node).unwrap_or(1),
                required_nodes: refolded(&text(&self.required_nodes)),
            },
            memory_per_cpu,
            memory_per_node: positive(self.memory_per_node)
                .or((asks_memory && memory_per_cpu.is_none()).then_some(0)),
            disk_mb: self.minimum_tmp_disk_per_node.0.unwrap_or(0),
            constraint: Constraint(text(&self.features)),
            gres_per_node: gres(&self.tres_per_node),
            gres_per_task: gres(&self.tres_per_task),
            gres_per_job: gres(&self.tres_per_job),
            excluded_nodes: text(&self.excluded_nodes),
            exclusive: self.shared.has("none"),
            restartable: self.requeue,
            restarts: self.restart_cnt.0.unwrap_or(0),
            dependency: text(&self.dependency),
            limit_minutes: positive(self.time_limit),
            submitted_at: time(self.submit_time).unwrap_or(now),
            not_before: time(self.eligible_time)
                .filter(|&time| time > now && phase == Phase::Pending),
            started_at: time(self.start_time).filter(|_| !allocation.is_empty()),
            ended_at: time(self.end_time).filter(|_| phase.is_over()),
            exit_code: self
                .exit_code
                .as_ref()
                .and_then(Exit::code)
                .filter(|_| phase == Phase::Completed),
            allocation,
            updated_at: now,
        })
    }

    /// The job's CPUs or cores on each of its nodes.
    fn shares(&self) -> Vec<(Name, u64)> {
        let share = |name: &str, weight: u64| Some((name.parse().ok()?, weight));
        let cores = |old: &OldShare| {
            old.sockets
                .values()
                .flat_map(|socket| socket.cores.values())
                .filter(|core| core.starts_with("allocated"))
                .count()
        };
        let shares: Vec<_> = match &self.job_resources {
            Some(Resources {
                nodes: Some(OrOther::Known(nodes)),
                ..
            }) => nodes
                .allocation
                .iter()
                .filter_map(|node| share(&node.name, node.cpus.count))
                .collect(),
            Some(Resources {
                allocated_nodes: Some(OrOther::Known(nodes)),
                ..
            }) => nodes
                .iter()
                .filter_map(|node| share(&node.nodename, cores(node) as u64))
                .collect(),
            _ => Vec::new(),
        };
        let plain = || sorted_names(&text(&self.nodes));
        if shares.is_empty() {
            plain().into_iter().map(|name| (name, 1)).collect()
        } else {
            shares
        }
    }

    /// Also moves a partition that the job can start in to the front.
    fn hold(&self, job: &mut Job, partitions: &Partitions, now: i64) -> Option<String> {
        let objection = |name: &String| {
            partitions
                .get(name)
                .and_then(|partition| partition.objection(job))
        };
        let objection = match job
            .partitions
            .iter()
            .position(|name| objection(name).is_none())
        {
            Some(usable) => {
                job.partitions[..=usable].rotate_right(1);
                None
            }
            None => job.partitions.first().and_then(objection),
        };
        let waits_its_turn = match &*job.reason {
            "JobHeldUser" => true,
            "None" | "Resources" | "Priority" | "BeginTime" => !job.kept,
            _ => false,
        };
        let why = if job.comment.starts_with(OWNER_HOLD.trim_end()) {
            "held by its owner"
        } else if job.reason == "JobHeldAdmin" || self.job_state.has("SPECIAL_EXIT") {
            "held by an administrator"
        } else if !job.dependency.is_empty() {
            "it waits for another job"
        } else if job.not_before > Some(now) {
            "its begin time has not come"
        } else if positive(self.het_job_id).is_some() {
            "Slurm lets nobody else place a heterogeneous job"
        } else if self.resv_name.as_ref().is_some_and(|name| !name.is_empty()) {
            "it needs a reservation of Slurm's, whose nodes the scheduler cannot use"
        } else if let Some(objection) = objection {
            objection
        } else if !waits_its_turn {
            &job.reason
        } else {
            return None;
        };
        Some(why.to_owned())
    }
}

impl Exit {
    /// As a shell gives it: 128 more than the signal, if one ended the job.
    fn code(&self) -> Option<u64> {
        let (code, signal) = match self {
            Self::Parts {
                return_code,
                signal,
            } => (
                return_code.0,
                signal.as_ref().and_then(|signal| positive(signal.id?)),
            ),
            Self::WaitStatus(Number(status)) => (
                status.map(|status| status >> 8 & 0xff),
                status.map(|status| status & 0x7f),
            ),
        };
        signal
            .filter(|signal| (1..128).contains(signal))
            .map(|signal| 128 + signal)
            .or(code)
    }
}
