//! Slurm's variables for a job, as far as they follow from its record and its nodes.

use wikigate_core::{
    byte_string::ByteString,
    job::{Memory, Share},
};
use wikigate_pmi::Mapping;

use crate::{Record, record::Run};

#[derive(Default)]
struct Variables(Vec<(String, ByteString)>);

pub(crate) fn of_job(record: &Record, run: &Run) -> Vec<(String, ByteString)> {
    let mut variables = Variables::default();
    variables.name_job(record, run);
    variables.name_nodes(record, run);
    variables.name_array(record);
    variables.0
}

impl Variables {
    fn name_job(&mut self, record: &Record, run: &Run) {
        self.set("JOB_ID", record.own_number());
        self.set("JOBID", record.own_number());
        self.set("JOB_NAME", &record.name);
        self.set("JOB_USER", &record.user);
        self.set("CLUSTER_NAME", "wikigate");

        for (name, text) in [
            ("JOB_PARTITION", &run.partition),
            ("JOB_ACCOUNT", &record.account),
            ("JOB_QOS", &record.qos),
            ("SUBMIT_HOST", &record.submit_host),
        ] {
            if !text.is_empty() {
                self.set(name, text);
            }
        }

        // A script that has never begun has nothing to resume.
        let restarts = record
            .restarts
            .saturating_sub(record.setbacks.failed_launches);
        if restarts > 0 {
            self.set("RESTART_COUNT", restarts);
        }
    }

    fn name_nodes(&mut self, record: &Record, run: &Run) {
        let request = &record.request;
        let allocation = &run.allocation;
        let hostlist = allocation.hostlist();
        self.set("JOB_NODELIST", &hostlist);
        self.set("NODELIST", hostlist);
        self.set("JOB_NUM_NODES", allocation.len());
        self.set("NNODES", allocation.len());

        let has_task_count = !request.tasks_follow_nodes || request.tasks_per_node.is_some();
        if has_task_count {
            self.set("NTASKS", allocation.tasks());
            self.set("NPROCS", allocation.tasks());
        }
        if let Some(each) = record.max_tasks_per_node {
            self.set("NTASKS_PER_NODE", each);
        }

        // Without a count of tasks, a launcher may start one for each share of CPUs.
        let tasks_on = |share: &Share| match record.max_tasks_per_node {
            Some(each) => each,
            None if has_task_count => share.tasks,
            None => (share.resources.cpus / request.cpus_per_task.max(1)).max(1),
        };
        let cpus = allocation.iter().map(|share| share.resources.cpus);
        self.set("TASKS_PER_NODE", runs(allocation.iter().map(tasks_on)));
        self.set("JOB_CPUS_PER_NODE", runs(cpus));

        match request.memory {
            Memory::Unset => {}
            Memory::PerCpu(each) => self.set("MEM_PER_CPU", each),
            Memory::PerNode(each) => self.set("MEM_PER_NODE", each),
            Memory::PerGpu(each) => self.set("MEM_PER_GPU", each),
            Memory::WholeNode => {
                let least = allocation.iter().map(|it| it.resources.memory_mb).min();
                self.set("MEM_PER_NODE", least.unwrap_or(0));
            }
        }
    }

    fn name_array(&mut self, record: &Record) {
        if let Some((array, index)) = record.array.zip(record.task) {
            self.set("ARRAY_JOB_ID", record.number);
            self.set("ARRAY_TASK_ID", index);
            self.set("ARRAY_TASK_COUNT", array.count);
            self.set("ARRAY_TASK_MIN", array.min);
            self.set("ARRAY_TASK_MAX", array.max);
            self.set("ARRAY_TASK_STEP", array.step);
        }
    }

    fn set(&mut self, name: &str, value: impl ToString) {
        self.0
            .push((format!("SLURM_{name}"), value.to_string().into()));
    }
}

/// A count for each node, which is shown as in `4(x2),1`.
fn runs(counts: impl Iterator<Item = u64>) -> Mapping {
    counts.map(|count| count as u32).collect()
}
