//! The options that `submit`, `run` and `#SBATCH` lines share.

use std::path::PathBuf;

use clap::Args;
use jiff::Timestamp;
use wikigate_core::job::TimeLimit;

use super::{
    begin,
    values::{count, gpus, megabytes, node_counts},
};
use crate::api::Submission;

/// Which ranks, and where. These also choose a part of a job that is running.
#[derive(Args, Debug, Default, PartialEq)]
pub(super) struct Layout {
    /// How many tasks [default: one for each node]
    #[arg(short, long, value_name = "COUNT", value_parser = count)]
    pub ntasks: Option<u32>,
    /// How many nodes, as 4 or as 2-4
    #[arg(short = 'N', long, value_name = "COUNT", value_parser = node_counts)]
    pub nodes: Option<(u32, u32)>,
    /// How many tasks on each node; with --ntasks, the most on one
    #[arg(long, alias = "tasks-per-node", value_name = "COUNT", value_parser = count)]
    pub ntasks_per_node: Option<u32>,
    /// Nodes that must be among them
    #[arg(short = 'w', long, value_name = "HOSTLIST")]
    pub nodelist: Option<String>,
    /// The folder to run in [default: the current one]
    #[arg(short = 'D', long, value_name = "DIR")]
    pub chdir: Option<PathBuf>,
}

/// What a new job can ask for.
#[derive(Args, Debug, Default, PartialEq)]
pub(super) struct Resources {
    /// How many CPUs each task needs [default: 1]
    #[arg(short, long, value_name = "COUNT", value_parser = count)]
    pub cpus_per_task: Option<u32>,
    /// The time limit, as MINUTES, MM:SS, HH:MM:SS or DAYS-HH[:MM[:SS]] [default: the partition's]
    #[arg(short, long)]
    pub time: Option<TimeLimit>,
    /// The partition to run in [default: the site's, or any node]
    #[arg(short, long, value_name = "NAME")]
    pub partition: Option<String>,
    /// The job's name [default: that of the script or program]
    #[arg(short = 'J', long, value_name = "NAME")]
    pub job_name: Option<String>,
    /// The account that the scheduler and reports charge the job to
    #[arg(short = 'A', long, value_name = "NAME")]
    pub account: Option<String>,
    /// The quality of service, for the scheduler
    #[arg(short, long, value_name = "NAME")]
    pub qos: Option<String>,
    /// A note that is shown with the job
    #[arg(long, value_name = "TEXT")]
    pub comment: Option<String>,
    /// Start no sooner than this, such as 16:00, now+2hours or 2030-01-20T12:00
    #[arg(short, long, value_name = "TIME", value_parser = begin::parse)]
    pub begin: Option<Timestamp>,
    /// Wait for other jobs, as in afterok:7:8, afterany:7?after:8 or singleton
    #[arg(short, long, value_name = "CONDITIONS")]
    pub dependency: Option<String>,
    /// Nodes not to use
    #[arg(short = 'x', long, value_name = "HOSTLIST")]
    pub exclude: Option<String>,
    /// Features that each node needs, as a&b or a|b
    #[arg(short = 'C', long, value_name = "FEATURES")]
    pub constraint: Option<String>,
    /// The memory for each node, in MB or with K, M, G or T; 0 is all of it
    #[arg(long, value_name = "SIZE", value_parser = megabytes, overrides_with_all = ["mem_per_cpu", "mem_per_gpu"])]
    pub mem: Option<u64>,
    /// The memory for each CPU
    #[arg(long, value_name = "SIZE", value_parser = megabytes, overrides_with = "mem_per_gpu")]
    pub mem_per_cpu: Option<u64>,
    /// The memory for each GPU
    #[arg(long, value_name = "SIZE", value_parser = megabytes)]
    pub mem_per_gpu: Option<u64>,
    /// Generic resources for each node, such as gpu:2
    #[arg(long, value_name = "LIST")]
    pub gres: Option<String>,
    /// GPUs for the whole job, as 2 or a100:2
    #[arg(short = 'G', long, value_name = "COUNT", value_parser = gpus)]
    pub gpus: Option<String>,
    /// GPUs for each node
    #[arg(long, value_name = "COUNT", value_parser = gpus)]
    pub gpus_per_node: Option<String>,
    /// GPUs for each task
    #[arg(long, value_name = "COUNT", value_parser = gpus)]
    pub gpus_per_task: Option<String>,
    /// CPUs for each GPU
    #[arg(long, value_name = "COUNT", value_parser = count)]
    pub cpus_per_gpu: Option<u32>,
    /// The most tasks on one core
    #[arg(long, value_name = "COUNT", value_parser = count)]
    pub ntasks_per_core: Option<u32>,
    /// The most tasks on one socket
    #[arg(long, value_name = "COUNT", value_parser = count)]
    pub ntasks_per_socket: Option<u32>,
    /// How many threads of each core to use
    #[arg(long, value_name = "COUNT", value_parser = count)]
    pub threads_per_core: Option<u32>,
    /// The least CPUs on each node
    #[arg(long, value_name = "COUNT", value_parser = count)]
    pub mincpus: Option<u32>,
    /// The disk space that each node must have
    #[arg(long, value_name = "SIZE", value_parser = megabytes)]
    pub tmp: Option<u64>,
    /// Share the nodes with no other job
    #[arg(long)]
    pub exclusive: bool,
}

impl Resources {
    /// A submission with these resources and this layout, and nothing to run yet.
    pub fn submission(&self, layout: &Layout, default_name: &str) -> Submission {
        // As with Slurm, a job takes no more nodes than it has tasks.
        let most_nodes = layout.ntasks.unwrap_or(u32::MAX);

        Submission {
            name: Some(self.job_name.as_deref().unwrap_or(default_name).to_owned()),
            account: self.account.clone(),
            qos: self.qos.clone(),
            comment: self.comment.clone(),
            not_before: self.begin,
            dependency: self.dependency.clone(),
            tasks: layout.ntasks,
            tasks_per_node: layout.ntasks_per_node,
            tasks_per_core: self.ntasks_per_core,
            tasks_per_socket: self.ntasks_per_socket,
            threads_per_core: self.threads_per_core,
            min_nodes: layout.nodes.map(|(least, _)| least.min(most_nodes)),
            max_nodes: layout.nodes.map(|(_, most)| most.min(most_nodes)),
            required_nodes: layout.nodelist.clone(),
            cpus_per_task: self.cpus_per_task,
            cpus_per_gpu: self.cpus_per_gpu,
            min_cpus_per_node: self.mincpus,
            time_limit_seconds: self.time.and_then(TimeLimit::finite),
            no_time_limit: self.time.is_some_and(|time| time.finite().is_none()),
            partition: self.partition.clone(),
            excluded_nodes: self.exclude.clone(),
            constraint: self.constraint.clone(),
            memory_mb: self.mem,
            memory_per_cpu_mb: self.mem_per_cpu,
            memory_per_gpu_mb: self.mem_per_gpu,
            disk_mb: self.tmp,
            gres: self.gres.clone().filter(|gres| gres != "none"),
            gpus_per_node: self.gpus_per_node.clone(),
            gpus_per_task: self.gpus_per_task.clone(),
            gpus: self.gpus.clone(),
            exclusive: self.exclusive,
            ..Submission::default()
        }
    }
}
