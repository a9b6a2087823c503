//! The kinds of invented job, and what becomes of each. Every demo has the same jobs.

use std::{hash::BuildHasher, ops::RangeInclusive, sync::Arc};

use wikigate_core::{
    inventory::Gres,
    job::{Job, JobId, JobOutcome, Memory, Request},
    time::UnixSeconds,
};

/// The user as whom one of the links signs in.
pub(super) const SAMPLE_USER: &str = "demo-chem";

const MINUTE: u64 = 60;
const HOUR: u64 = 60 * MINUTE;
const MEMORY_PER_CPU_MB: u64 = 1800;

pub(super) struct JobClass {
    pub name: &'static str,
    user: &'static str,
    account: &'static str,
    partition: &'static str,
    /// The mean time between two submissions.
    pub every_seconds: u64,
    nodes: RangeInclusive<u64>,
    seconds: RangeInclusive<u64>,
    cpus_per_node: u64,
    gpus_per_node: u64,
    /// Of the CPUs that the job holds. Over 100, it starts too many threads.
    load_percent: RangeInclusive<u64>,
    /// 0 for a job that is no array.
    pub array_tasks: u32,
}

/// Together they keep about three quarters of the cluster busy.
pub(super) const KINDS: [JobClass; 8] = [
    JobClass {
        name: "climate-ensemble",
        user: "demo-climate",
        account: "earth",
        partition: "batch",
        every_seconds: 2 * HOUR,
        nodes: 16..=48,
        seconds: 6 * HOUR..=24 * HOUR,
        cpus_per_node: 128,
        gpus_per_node: 0,
        load_percent: 80..=99,
        array_tasks: 0,
    },
    JobClass {
        name: "lattice-qcd",
        user: "demo-physics",
        account: "physics",
        partition: "batch",
        every_seconds: 100 * MINUTE,
        nodes: 8..=24,
        seconds: 4 * HOUR..=16 * HOUR,
        cpus_per_node: 128,
        gpus_per_node: 0,
        load_percent: 60..=96,
        array_tasks: 0,
    },
    JobClass {
        name: "dft-relax",
        user: SAMPLE_USER,
        account: "chemistry",
        partition: "batch",
        every_seconds: HOUR,
        nodes: 2..=8,
        seconds: 2 * HOUR..=12 * HOUR,
        cpus_per_node: 96,
        gpus_per_node: 0,
        load_percent: 90..=190,
        array_tasks: 0,
    },
    JobClass {
        name: "docking-sweep",
        user: SAMPLE_USER,
        account: "chemistry",
        partition: "batch",
        every_seconds: 6 * HOUR,
        nodes: 1..=1,
        seconds: 4 * HOUR..=9 * HOUR,
        cpus_per_node: 32,
        gpus_per_node: 0,
        load_percent: 70..=99,
        array_tasks: 6,
    },
    JobClass {
        name: "wing-cfd",
        user: "demo-fluids",
        account: "engineering",
        partition: "long",
        every_seconds: 5 * HOUR,
        nodes: 10..=40,
        seconds: 24 * HOUR..=72 * HOUR,
        cpus_per_node: 40,
        gpus_per_node: 0,
        load_percent: 70..=115,
        array_tasks: 0,
    },
    JobClass {
        name: "train-model",
        user: "demo-vision",
        account: "computing",
        partition: "gpu",
        every_seconds: 70 * MINUTE,
        nodes: 2..=8,
        seconds: 4 * HOUR..=30 * HOUR,
        cpus_per_node: 32,
        gpus_per_node: 4,
        load_percent: 30..=90,
        array_tasks: 0,
    },
    JobClass {
        name: "genome-assembly",
        user: "demo-biology",
        account: "biology",
        partition: "bigmem",
        every_seconds: 2 * HOUR,
        nodes: 1..=4,
        seconds: 3 * HOUR..=20 * HOUR,
        cpus_per_node: 48,
        gpus_per_node: 0,
        load_percent: 20..=95,
        array_tasks: 0,
    },
    JobClass {
        name: "render-frames",
        user: "demo-fluids",
        account: "engineering",
        partition: "visual",
        every_seconds: 3 * HOUR,
        nodes: 1..=2,
        seconds: HOUR..=10 * HOUR,
        cpus_per_node: 16,
        gpus_per_node: 2,
        load_percent: 20..=70,
        array_tasks: 0,
    },
];

/// These come and go while one watches.
pub(super) const SHORT_KIND: JobClass = JobClass {
    name: "input-check",
    user: SAMPLE_USER,
    account: "chemistry",
    partition: "debug",
    every_seconds: 30,
    nodes: 1..=1,
    seconds: 20..=90,
    cpus_per_node: 8,
    gpus_per_node: 0,
    load_percent: 50..=99,
    array_tasks: 0,
};

/// What will happen once the job has started.
#[derive(Debug, Clone, Copy)]
pub(super) struct Fate {
    pub seconds: u64,
    pub outcome: JobOutcome,
    pub load_percent: u64,
}

impl JobClass {
    pub fn job(&self, id: JobId, now: UnixSeconds) -> (Job, Fate) {
        let nodes = pick(("nodes", id.number), &self.nodes);
        let gpus = Gres {
            name: Gres::GPU.into(),
            kind: None,
            count: self.gpus_per_node,
        };
        let request = Request {
            partitions: vec![self.partition.into()],
            tasks: nodes * self.cpus_per_node,
            tasks_per_node: Some(self.cpus_per_node),
            min_nodes: nodes,
            memory: Memory::PerNode(self.cpus_per_node * MEMORY_PER_CPU_MB),
            gres_per_node: Vec::from_iter(Some(gpus).filter(|gpus| gpus.count > 0)),
            ..Request::default()
        };

        let limit_minutes = self.seconds.end().div_ceil(MINUTE);
        let job = Job {
            id,
            name: self.name.into(),
            user: self.user.into(),
            group: self.account.into(),
            account: self.account.into(),
            qos: if nodes > 24 { "wide" } else { "normal" }.into(),
            comment: "Invented by the demo. It runs no program.".into(),
            restartable: true,
            limit_seconds: Some(limit_minutes * MINUTE),
            request: Arc::new(request),
            submitted_at: now,
            ..Job::default()
        };
        (job, self.fate(id, limit_minutes))
    }

    fn fate(&self, id: JobId, limit_minutes: u64) -> Fate {
        let needed = pick(("seconds", id), &self.seconds);
        let (outcome, seconds) = match pick(("outcome", id), &(1..=100)) {
            ..=76 => (JobOutcome::Succeeded, needed),
            77..=87 => (JobOutcome::Failed, needed / 2),
            88..=92 => (JobOutcome::Timeout, limit_minutes * MINUTE),
            93..=96 => (JobOutcome::Cancelled, needed / 3),
            _ => (JobOutcome::OutOfMemory, needed / 2),
        };

        Fate {
            seconds,
            outcome,
            load_percent: pick(("load", id), &self.load_percent),
        }
    }
}

/// A number that looks random, and is always the same for one key.
pub(super) fn pick(key: impl std::hash::Hash, range: &RangeInclusive<u64>) -> u64 {
    let hash = foldhash::quality::FixedState::default().hash_one(key);
    range.start() + hash % (range.end() - range.start() + 1)
}
