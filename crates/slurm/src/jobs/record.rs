//! The members of `squeue --json` that are read, in the forms that Slurm's releases give them.

use std::collections::BTreeMap;

use serde::{Deserialize, de::IgnoredAny};
use wikigate_core::{
    import::slurm_json::{Complaints, Number, Words},
    time::UnixSeconds,
};

#[derive(Deserialize)]
pub struct Reply {
    pub jobs: Vec<JobRecord>,
    #[serde(default)]
    pub errors: Complaints,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct JobRecord {
    pub job_id: Number,
    pub array_job_id: Number,
    pub array_task_id: Number,
    pub array_task_string: Option<String>,
    pub array_max_tasks: Number,
    pub het_job_id: Number,
    pub cron: Option<String>,
    pub job_state: Words,
    pub state_reason: Option<String>,
    pub state_description: Option<String>,
    pub priority: Number,
    pub flags: Words,

    pub name: Option<String>,
    pub user_name: Option<String>,
    pub user_id: Number,
    pub group_name: Option<String>,
    pub group_id: Number,
    pub account: Option<String>,
    pub association_id: Number,
    pub qos: Option<String>,
    pub wckey: Option<String>,
    pub comment: Option<String>,
    pub admin_comment: Option<String>,
    pub current_working_directory: Option<String>,
    pub allocating_node: Option<String>,
    pub batch_flag: Option<bool>,
    pub requeue: bool,
    pub restart_cnt: Number,

    pub partition: Words,
    pub resv_name: Option<String>,
    pub dependency: Option<String>,
    pub licenses: Option<String>,
    pub features: Option<String>,
    pub required_nodes: Option<String>,
    pub excluded_nodes: Option<String>,
    pub shared: Words,
    pub tasks: Number,
    pub tasks_per_node: Number,
    pub tasks_per_socket: Number,
    pub tasks_per_core: Number,
    pub threads_per_core: Number,
    pub cpus: Number,
    pub cpus_per_task: Number,
    pub node_count: Number,
    pub max_nodes: Number,
    pub minimum_cpus_per_node: Number,
    pub minimum_tmp_disk_per_node: Number,
    pub memory_per_cpu: Number,
    pub memory_per_node: Number,
    pub cpus_per_tres: Option<String>,
    pub memory_per_tres: Option<String>,
    pub tres_per_node: Option<String>,
    pub tres_per_socket: Option<String>,
    pub tres_per_task: Option<String>,
    pub tres_per_job: Option<String>,
    pub tres_req_str: Option<String>,

    pub time_limit: Number,
    pub submit_time: Number,
    pub eligible_time: Number,
    pub start_time: Number,
    pub suspend_time: Number,
    pub end_time: Number,
    pub exit_code: Option<Exit>,

    pub nodes: Option<String>,
    /// One entry for each node.
    pub gres_detail: Option<Vec<Option<String>>>,
    pub job_resources: Option<JobResources>,
}

impl JobRecord {
    /// Releases have different names for one flag.
    pub fn has_flag(&self, names: &[&str]) -> bool {
        names.iter().any(|name| self.flags.has(name))
    }
}

#[derive(Deserialize)]
#[serde(untagged)]
pub enum Exit {
    /// From 23.11.
    Parts {
        return_code: Number,
        signal: Option<ExitSignal>,
    },
    WaitStatus(Number),
}

#[derive(Deserialize)]
pub struct ExitSignal {
    id: Option<Number>,
}

impl Exit {
    /// As a shell gives it: 128 more than the signal, if one ended the job.
    pub fn code(&self) -> Option<u64> {
        let (code, signal) = match self {
            Self::Parts {
                return_code,
                signal,
            } => (
                return_code.0,
                signal.as_ref().and_then(|signal| signal.id?.0),
            ),
            Self::WaitStatus(Number(status)) => (
                status.map(|status| status >> 8 & 0xff),
                status.map(|status| status & 0x7f),
            ),
        };

        let signal = signal.filter(|signal| (1..128).contains(signal));
        signal.map(|signal| 128 + signal).or(code)
    }
}

#[derive(Deserialize)]
pub struct JobResources {
    /// Up to 23.11.
    pub allocated_nodes: Option<OrOther<Vec<OldShare>>>,
    pub nodes: Option<OrOther<Shares>>,
}

/// For the members whose type differs between releases.
#[derive(Deserialize)]
#[serde(untagged)]
pub enum OrOther<T> {
    Known(T),
    Other(IgnoredAny),
}

#[derive(Deserialize)]
pub struct OldShare {
    pub nodename: String,
    pub sockets: BTreeMap<String, OldSocket>,
    #[serde(default)]
    pub memory_allocated: Number,
}

#[derive(Deserialize)]
pub struct OldSocket {
    pub cores: BTreeMap<String, String>,
}

#[derive(Deserialize)]
pub struct Shares {
    pub allocation: Vec<NewShare>,
}

#[derive(Deserialize)]
pub struct NewShare {
    pub name: String,
    pub cpus: ShareCpus,
    #[serde(default)]
    pub memory: ShareMemory,
}

#[derive(Deserialize)]
pub struct ShareCpus {
    pub count: u64,
}

#[derive(Default, Deserialize)]
pub struct ShareMemory {
    pub allocated: u64,
}

pub fn positive(number: Number) -> Option<u64> {
    number.0.filter(|&number| number > 0)
}

pub fn time(number: Number) -> Option<UnixSeconds> {
    positive(number)?.try_into().ok().map(UnixSeconds)
}

pub fn text(value: &Option<String>) -> String {
    value.clone().unwrap_or_default()
}
