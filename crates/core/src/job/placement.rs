use foldhash::HashSet;

use super::{Constraint, Job, Shape, TaskList};
use crate::{
    hostlist::{Name, sorted_names},
    inventory::{Base, Gres, Info, Memo, Owner, Snapshot},
};

/// What a job asks of each node. Jobs with equal needs fit the same nodes.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Needs<'a> {
    partitions: &'a [String],
    constraint: &'a Constraint,
    excluded: &'a str,
    exclusive: bool,
    cpus_per_task: u64,
    memory_per_cpu: Option<u64>,
    memory_per_node: Option<u64>,
    disk_mb: u64,
    gres_per_node: Vec<Gres>,
    gres_per_task: &'a [Gres],
}

impl<'a> Needs<'a> {
    pub fn of(job: &'a Job) -> Self {
        // Each node gives at least one of what the job as a whole asks for; a single node gives it all.
        let most_nodes = job
            .shape
            .nodes
            .map_or(job.shape.tasks, |(_, most)| most)
            .max(1);
        let shares = job.gres_per_job.iter().map(|gres| Gres {
            count: gres.count.div_ceil(most_nodes),
            ..gres.clone()
        });
        Self {
            partitions: &job.partitions,
            constraint: &job.constraint,
            excluded: &job.excluded_nodes,
            exclusive: job.exclusive,
            cpus_per_task: job.shape.cpus_per_task(),
            memory_per_cpu: job.memory_per_cpu,
            memory_per_node: job.memory_per_node,
            disk_mb: job.disk_mb,
            gres_per_node: job.gres_per_node.iter().cloned().chain(shares).collect(),
            gres_per_task: &job.gres_per_task,
        }
    }

    /// Whether there is something here that the attributes of the Wiki specification cannot say.
    pub fn are_special(&self) -> bool {
        let has_gres = !self.gres_per_node.is_empty() || !self.gres_per_task.is_empty();
        has_gres || !self.excluded.is_empty() || self.constraint.all_of().is_none()
    }

    pub fn are_whole_nodes(&self) -> bool {
        self.exclusive || self.memory_per_node == Some(0)
    }

    /// How many tasks fit the smallest node with the partition and features, once it is empty. `None` for none.
    pub fn smallest_node(&self, snapshot: &Snapshot) -> Option<u64> {
        let mut fits = Memo::default();
        let when_empty = |info: &Info| {
            let is_candidate = info.owner == Owner::Slurm
                && self
                    .partitions
                    .first()
                    .is_some_and(|partition| info.partitions.contains(partition))
                && self.constraint.admits(&info.features);
            let (cpus_allocated, memory_allocated_mb, flags) = Default::default();
            let empty = Info {
                base: Base::Idle,
                flags,
                cpus_allocated,
                memory_allocated_mb,
                ..info.clone()
            };
            is_candidate.then(|| self.fit(&empty).unwrap_or(0))
        };
        snapshot
            .nodes()
            .filter_map(|node| *fits.get(&node.info, when_empty))
            .min()
            .filter(|tasks| *tasks > 0)
    }

    /// The nodes that have room now, with the number of tasks that each could take.
    pub fn room<'s>(&self, snapshot: &'s Snapshot) -> Vec<(&'s Name, u64)> {
        let (excluded, mut fits) = (self.excluded(), Memo::default());
        let room = snapshot.nodes().map(|node| {
            (
                &node.name,
                *fits.get(&node.info, |info| self.fit(info).unwrap_or(0)),
            )
        });
        room.filter(|(name, tasks)| *tasks > 0 && !excluded.contains(*name))
            .collect()
    }

    fn excluded(&self) -> HashSet<Name> {
        sorted_names(self.excluded).into_iter().collect()
    }

    /// How many tasks the node has room for, or why it can take none.
    fn fit(&self, info: &Info) -> Result<u64, String> {
        let free_memory = info.free_memory_mb().unwrap_or(u64::MAX);
        let free = |wanted: &Gres| info.free_gres(&wanted.name, wanted.kind.as_deref());
        let memory_per_node = self.memory_per_node.map(|memory| {
            if memory == 0 {
                info.memory_mb.unwrap_or(0)
            } else {
                memory
            }
        });
        if info.owner != Owner::Slurm {
            Err("is not one of Slurm's nodes".into())
        } else if !info.state().takes_jobs() {
            Err(format!("is in the state {}", info.state()))
        } else if !self
            .partitions
            .iter()
            .any(|partition| info.partitions.contains(partition))
        {
            Err(format!(
                "is not in the partition {}",
                self.partitions.join(" or ")
            ))
        } else if !self.constraint.admits(&info.features) {
            Err(format!("lacks the features {}", self.constraint.0))
        } else if self.exclusive && info.cpus_allocated > Some(0) {
            Err("has other jobs, and this one wants whole nodes".into())
        } else if memory_per_node > Some(free_memory) {
            Err(format!("has only {free_memory} MB free"))
        } else if info.disk_mb.is_some_and(|disk| disk < self.disk_mb) {
            Err("has too little disk".into())
        } else if let Some(gres) = self
            .gres_per_node
            .iter()
            .find(|gres| free(gres) < gres.count)
        {
            Err(format!("does not have {gres} free"))
        } else {
            let by_memory = self
                .memory_per_cpu
                .and_then(|each| free_memory.checked_div(each));
            let cpus = info
                .free_cpus()
                .unwrap_or(0)
                .min(by_memory.unwrap_or(u64::MAX));
            let by_gres = self
                .gres_per_task
                .iter()
                .filter_map(|gres| free(gres).checked_div(gres.count));
            Ok(by_gres.fold(cpus / self.cpus_per_task, u64::min))
        }
    }
}

/// A task list that has been checked against a job's request and the nodes' room.
#[derive(Debug, Clone, PartialEq)]
pub struct Layout {
    pub tasks: TaskList,
    /// What Slurm must be told to get this very layout. It cannot be told an uneven one.
    pub tasks_per_node: Option<u64>,
}

impl Layout {
    /// Slurm would override the user's request with the task list, so every disagreement is refused here.
    pub fn check(job: &Job, tasks: &TaskList, snapshot: &Snapshot) -> Result<Self, String> {
        let Shape {
            tasks: wanted,
            nodes,
            tasks_per_node,
            ..
        } = job.shape;
        let count = tasks.len() as u64;
        // A list that names each node once says where the job goes, and leaves the tasks to Slurm.
        let tasks = match tasks.tasks() {
            listed if listed == wanted => tasks.clone(),
            listed if listed == count && count < wanted => TaskList::shared(tasks.to_vec(), wanted),
            listed => {
                return Err(format!(
                    "TASKLIST has {listed} tasks, and the job has {wanted}"
                ));
            }
        };
        if let Some((least, most)) =
            nodes.filter(|(least, most)| !(*least..=*most).contains(&count))
        {
            return Err(format!(
                "TASKLIST has {count} nodes, and the job asks for {least} to {most}"
            ));
        }
        if let Some(name) = job
            .shape
            .required()
            .into_iter()
            .find(|name| !tasks.has(name))
        {
            return Err(format!("TASKLIST lacks {name}, which the job requires"));
        }
        let needs = Needs::of(job);
        let excluded = needs.excluded();
        for (name, count) in tasks.iter() {
            let node = snapshot
                .get(name)
                .ok_or_else(|| format!("there is no node {name}"))?;
            let room = needs
                .fit(&node.info)
                .map_err(|why| format!("{name} {why}"))?;
            if excluded.contains(name) {
                return Err(format!("the job excludes {name}"));
            } else if room < *count {
                return Err(format!(
                    "{name} has room for {room} of the job's tasks, not {count}"
                ));
            } else if tasks_per_node.is_some_and(|most| *count > most) {
                return Err(format!(
                    "{name} is given more tasks than the job allows on a node"
                ));
            }
        }
        Ok(Self {
            tasks_per_node: tasks
                .even()
                .filter(|_| count > 1 && tasks_per_node.is_none()),
            tasks,
        })
    }
}
