//! The variables that a step's processes get, and the files that some of them name.

use std::{
    collections::BTreeMap,
    ffi::{OsStr, OsString},
    io,
    path::Path,
};

use wikigate_core::hostlist::sorted_names;
use wikigate_wire::launch::{JobAccess, Placement, Work};

use super::{Options, Setup, folder, login};
use crate::launch::{
    root::{DEFAULT_THREADS_VARIABLE, JOB_ACCESS_VARIABLE},
    user_folder::JobFolder,
    workspace::Workspace,
};

#[derive(Clone)]
pub(super) struct Environment(pub BTreeMap<OsString, OsString>);

impl Environment {
    pub fn set(&mut self, name: &str, value: impl ToString) {
        self.0.insert(name.into(), value.to_string().into());
    }

    pub fn set_bytes(&mut self, name: &str, value: impl AsRef<OsStr>) {
        self.0.insert(name.into(), value.as_ref().to_owned());
    }

    pub fn get(&self, name: &str) -> Option<&OsStr> {
        self.0.get(OsStr::new(name)).map(OsString::as_os_str)
    }

    pub fn remove(&mut self, name: &str) {
        self.0.remove(OsStr::new(name));
    }

    fn describe_job_as_slurm(&mut self, options: &Options, setup: &Setup) {
        let launch = &setup.launch;
        for (name, value) in &launch.details.variables {
            self.set_bytes(name, value);
        }
        self.set("SLURMD_NODENAME", &setup.node);
        self.set("SLURM_JOB_UID", options.account.uid);
        self.set("SLURM_JOB_GID", options.account.effective_gid());

        let gpus = &setup.ticket.gpus;
        if !gpus.is_empty() {
            let numbers: Vec<_> = gpus.iter().map(u32::to_string).collect();
            self.set("SLURM_JOB_GPUS", numbers.join(","));
            self.set("SLURM_GPUS_ON_NODE", gpus.len());
        }

        if matches!(launch.work, Work::Script(_)) {
            // A job that release 0.2 has stored lacks it.
            if self.get("SLURM_SUBMIT_DIR").is_none() {
                self.set_bytes("SLURM_SUBMIT_DIR", &launch.context.directory);
            }
            self.set("ENVIRONMENT", "BATCH");
            self.set("HOSTNAME", &setup.node);
            for name in [
                "SLURM_PROCID",
                "SLURM_LOCALID",
                "SLURM_NODEID",
                "SLURM_GTIDS",
            ] {
                self.set(name, 0);
            }
            if let Some(cpus) = launch.details.cpus.first() {
                self.set("SLURM_CPUS_ON_NODE", cpus);
            }
        }
    }

    /// OpenMP would otherwise start a thread for each of the job's CPUs, in every task.
    fn limit_threads(&mut self, cpus_per_task: u64) {
        if self.get("OMP_NUM_THREADS").is_none() {
            self.set("OMP_NUM_THREADS", cpus_per_task);
            self.set(DEFAULT_THREADS_VARIABLE, cpus_per_task);
        }
    }

    fn name_gpus(&mut self, gpus: &[u32]) {
        let on_node: Vec<_> = gpus.iter().map(u32::to_string).collect();
        let in_job: Vec<_> = (0..gpus.len()).map(|index| index.to_string()).collect();

        // CUDA would otherwise number the fastest GPU first.
        self.set("CUDA_DEVICE_ORDER", "PCI_BUS_ID");
        self.set("CUDA_VISIBLE_DEVICES", on_node.join(","));

        // HIP chooses among those that ROCr shows, and without its own variable follows CUDA's.
        self.set("ROCR_VISIBLE_DEVICES", on_node.join(","));
        self.set("HIP_VISIBLE_DEVICES", in_job.join(","));
        self.remove("GPU_DEVICE_ORDINAL");
    }

    /// A folder that the user has chosen stays, if this node has it.
    fn name_temporary_folder(&mut self, workspace: &Workspace) {
        let chosen = self.get("TMPDIR").map(Path::new);
        if chosen.is_some_and(|path| path.is_dir() && !JobFolder::is_any(path)) {
            return;
        }

        let folder = workspace.job_folder.as_ref().map(|folder| &folder.path);
        self.set("TMPDIR", folder.unwrap_or(&workspace.folder).display());
    }
}

pub(super) fn for_step(options: &Options, setup: &Setup) -> io::Result<Environment> {
    let launch = &setup.launch;
    let inherited = launch.context.environment.iter().cloned();
    let mut environment = Environment(
        inherited
            .map(|(name, value)| (name.into(), value.into()))
            .collect(),
    );

    if setup.wants_login_environment() {
        for (name, value) in login::environment(&options.account, &options.workspace.folder)? {
            environment.0.entry(name).or_insert(value);
        }
    }

    // An administrator who submits for another user passes on an environment that is not that
    // user's.
    let account = &options.account;
    let is_users_own = environment
        .get("USER")
        .is_some_and(|user| *user == *account.name);
    if !is_users_own || environment.get("HOME").is_none() {
        environment.set("HOME", account.home.display());
    }
    environment.set("USER", &account.name);
    environment.set("LOGNAME", &account.name);
    environment.set_bytes("PWD", &launch.context.directory);
    environment
        .0
        .entry("PATH".into())
        .or_insert("/usr/local/bin:/usr/bin:/bin".into());

    let host_file = options.workspace.folder.join("hosts");
    folder::provide(&host_file, host_lines(&launch.allocation).as_bytes(), 0o600)?;

    let access = JobAccess {
        gateways: options.gateways.clone(),
        authority: options.authority.clone(),
        attempt: launch.attempt,
        secret: launch.secret.clone(),
        capacity: launch.capacity.clone(),
    };
    let access_file = options.workspace.folder.join("access.json");
    folder::provide(&access_file, &serde_json::to_vec(&access)?, 0o600)?;

    environment.describe_job_as_slurm(options, setup);
    environment.limit_threads(launch.cpus_per_task);
    environment.set("WIKIGATE_JOB_ID", launch.attempt.job_id());
    environment.set("WIKIGATE_JOB_NAME", &launch.job_name);
    environment.set("WIKIGATE_JOB_NODELIST", &launch.allocation.hostlist);
    environment.set("WIKIGATE_JOB_TASKS", launch.allocation.counts.size());
    environment.set("WIKIGATE_JOB_CPUS_PER_TASK", launch.cpus_per_task);
    environment.set("WIKIGATE_JOB_RESTARTS", launch.attempt.number);
    environment.set("WIKIGATE_JOB_NODE", &setup.node);
    environment.set("WIKIGATE_JOB_HOSTFILE", host_file.display());
    environment.set(JOB_ACCESS_VARIABLE, access_file.display());
    environment.name_gpus(&setup.ticket.gpus);
    environment.name_temporary_folder(&options.workspace);
    Ok(environment)
}

/// A line for each task, as in Torque's node file, which every MPI launcher reads.
fn host_lines(allocation: &Placement) -> String {
    let nodes = sorted_names(&allocation.hostlist)
        .into_iter()
        .zip(allocation.counts.counts());
    nodes
        .map(|(name, tasks)| format!("{name}\n").repeat(tasks as usize))
        .collect()
}
