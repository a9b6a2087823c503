//! What the options of a `run` inside a job ask of that job.

use std::collections::BTreeSet;

use anyhow::{Context, Result, anyhow, bail, ensure};
use wikigate_core::{
    hostlist::{Hostlist, Name, sorted_names},
    inventory::Gres,
};
use wikigate_wire::launch::{JobAccess, MAX_RANKS_PER_NODE, StepShare};

use super::{
    options::{Dialect, StepOptions, or_variable},
    placement::{Demand, FreeNode, Gpus, Memory, Tasks},
};
use crate::cli::batch::{
    options::{Layout, Resources},
    values,
};

pub(super) struct Wishes<'a> {
    pub dialect: Dialect,
    pub layout: &'a Layout,
    pub resources: &'a Resources,
    pub step: &'a StepOptions,
    pub job: &'a JobAccess,
}

/// The job's own options reach `srun` as variables. Its `--cpus-per-task` is not among them.
pub(super) fn take_srun_defaults(layout: &mut Layout, resources: &mut Resources) -> Result<()> {
    or_variable(&mut layout.ntasks, "SLURM_NTASKS", values::count)?;
    or_variable(&mut layout.ntasks, "SLURM_NPROCS", values::count)?;
    or_variable(
        &mut layout.ntasks_per_node,
        "SLURM_NTASKS_PER_NODE",
        values::count,
    )?;
    or_variable(
        &mut resources.cpus_per_task,
        "SRUN_CPUS_PER_TASK",
        values::count,
    )?;

    if resources.gres.is_none() && resources.gpus.is_none() && resources.gpus_per_node.is_none() {
        or_variable(
            &mut resources.gpus_per_task,
            "SLURM_GPUS_PER_TASK",
            values::gpus,
        )?;
    }
    Ok(())
}

/// For `--gpus-per-task` and its like, which may name a type before the count.
pub(super) fn gpu_count(text: &str) -> Result<u32> {
    let count = text.rsplit(':').next().and_then(|count| count.parse().ok());
    count.with_context(|| format!("{text:?} is not a count of GPUs"))
}

/// Options such as `--partition` and `--account` mean nothing to a step, as with Slurm.
pub(super) fn refuse_unsupported(resources: &Resources) -> Result<()> {
    let options = [
        ("--constraint", resources.constraint.is_some()),
        ("--cpus-per-gpu", resources.cpus_per_gpu.is_some()),
        ("--dependency", resources.dependency.is_some()),
        ("--mem-per-gpu", resources.mem_per_gpu.is_some()),
    ];
    match options.into_iter().find(|(_, is_given)| *is_given) {
        Some((option, _)) => {
            bail!("{option} is for a new job, and this command runs inside one")
        }
        None => gpus_in_gres(resources).map(drop),
    }
}

impl Wishes<'_> {
    pub fn demand(&self) -> Result<Demand> {
        refuse_unsupported(self.resources)?;

        let nodes = sorted_names(&self.job.capacity.hostlist);
        let required = self.required(&nodes)?;
        let (least_nodes, most_nodes) = self.node_counts(nodes.len(), required.len())?;

        let inherited_cpus = match self.dialect {
            Dialect::Run if self.is_exact() => self.job.capacity.cpus_per_task.max(1),
            _ => 1,
        };
        let mut demand = Demand {
            tasks: self.tasks(),
            least_nodes,
            most_nodes,
            excluded: self.excluded(&nodes)?,
            // Slurm drops the last nodes of a list that is too long for the step.
            required: required.into_iter().take(most_nodes).collect(),
            cpus_per_task: self.resources.cpus_per_task.unwrap_or(inherited_cpus),
            is_exact: self.is_exact(),
            overcommits: self.step.overcommit,
            overlaps: self.step.overlap,
            memory: match self.resources.mem_per_cpu {
                Some(each) => Memory::PerCpu(each),
                None => Memory::PerNode(self.resources.mem.unwrap_or(0)),
            },
            gpus: self.gpus()?,
        };

        // Unlike `srun`, it is content with the nodes that are left.
        if self.dialect == Dialect::Run && self.layout.nodes.is_none() {
            let left = (nodes.len() - demand.excluded.len()).max(1);
            demand.least_nodes = demand.least_nodes.min(left);
        }
        Ok(demand)
    }

    /// Why a demand does not fit even in the idle job.
    pub fn explain(&self, demand: &Demand) -> anyhow::Error {
        let job = self.job.attempt.job_id();
        let capacity = &self.job.capacity;
        let idle = Vec::from_iter(capacity.nodes().map(FreeNode::idle));
        let fits = |change: fn(&mut Demand)| {
            let mut changed = demand.clone();
            change(&mut changed);
            changed.place(&idle).is_some()
        };

        if fits(|demand| demand.excluded.clear()) {
            anyhow!("job {job} has too little on the nodes that --exclude or --relative leaves")
        } else if fits(|demand| demand.overcommits = true) {
            anyhow!("job {job} has too few CPUs for this step: ask for fewer, or add --overcommit")
        } else if fits(|demand| demand.memory = Memory::PerNode(0)) {
            anyhow!("job {job} has too little memory for this step")
        } else if fits(|demand| demand.gpus = None) {
            anyhow!("job {job} has too few GPUs for this step")
        } else {
            anyhow!(
                "this step asks for more than job {job} has, or for over {MAX_RANKS_PER_NODE} ranks on a node"
            )
        }
    }

    /// As with Slurm, a number of tasks overrides the option, even one that the job has set.
    pub fn warn_of_tasks_per_node(&self, shares: &[StepShare]) {
        let exceeded = self
            .layout
            .ntasks_per_node
            .filter(|&most| shares.iter().any(|share| share.ranks > most));
        if let Some((most, tasks)) = exceeded.zip(self.layout.ntasks) {
            eprintln!(
                "wikigate: --ntasks-per-node={most} is ignored, since the step has {tasks} tasks"
            );
        }
    }

    fn is_exact(&self) -> bool {
        self.step.exact || self.resources.exclusive || self.resources.cpus_per_task.is_some()
    }

    fn tasks(&self) -> Tasks {
        match (
            self.layout.ntasks,
            self.layout.ntasks_per_node,
            self.dialect,
        ) {
            (Some(total), ..) => Tasks::Total(total),
            (None, Some(each), _) => Tasks::PerNode(each),
            (None, None, Dialect::Run) => Tasks::AsInJob,
            (None, None, Dialect::Srun) if self.resources.cpus_per_task.is_some() => Tasks::Filling,
            (None, None, Dialect::Srun) => Tasks::PerNode(1),
        }
    }

    /// A step has no more nodes than tasks.
    fn node_counts(&self, in_job: usize, required: usize) -> Result<(usize, usize)> {
        let mut counts = self.layout.nodes;
        if self.dialect == Dialect::Srun {
            or_variable(&mut counts, "SLURM_JOB_NUM_NODES", values::node_counts)?;
        }

        let (least, most) = match counts {
            Some((least, most)) => (least as usize, most as usize),
            None if required > 0 => (required, required),
            None => (in_job, in_job),
        };
        let tasks = self
            .layout
            .ntasks
            .map_or(usize::MAX, |tasks| tasks as usize);
        let (least, most) = (least.min(tasks), most.min(tasks));

        let job = self.job.attempt.job_id();
        ensure!(least <= in_job, "job {job} has {in_job} nodes, not {least}");
        Ok((least, most))
    }

    fn required(&self, nodes: &[Name]) -> Result<BTreeSet<usize>> {
        let Some(text) = &self.layout.nodelist else {
            return Ok(BTreeSet::new());
        };
        let job = self.job.attempt.job_id();
        let named: Hostlist = text.parse().context("--nodelist")?;
        ensure!(
            named.count() <= nodes.len(),
            "--nodelist names more nodes than job {job} has"
        );

        let position = |node: Name| {
            let found = nodes.binary_search(&node);
            found.map_err(|_| anyhow!("{node} is not one of job {job}'s nodes"))
        };
        named.sorted().into_iter().map(position).collect()
    }

    fn excluded(&self, nodes: &[Name]) -> Result<BTreeSet<usize>> {
        let named = self
            .resources
            .exclude
            .as_deref()
            .map(str::parse::<Hostlist>);
        let named = named.transpose().context("--exclude")?;
        let first = self.step.relative.unwrap_or(0);

        let is_excluded = |&position: &usize| {
            position < first
                || named
                    .as_ref()
                    .is_some_and(|named| named.contains(&nodes[position]))
        };
        Ok((0..nodes.len()).filter(is_excluded).collect())
    }

    fn gpus(&self) -> Result<Option<Gpus>> {
        let resources = self.resources;
        let count = |option: &Option<String>| option.as_deref().map(gpu_count).transpose();

        let per_task = count(&resources.gpus_per_task)?.map(Gpus::PerTask);
        let per_node = count(&resources.gpus_per_node)?.or(gpus_in_gres(resources)?);
        let total = count(&resources.gpus)?.map(Gpus::Total);
        Ok(per_task.or(per_node.map(Gpus::PerNode)).or(total))
    }
}

fn gpus_in_gres(resources: &Resources) -> Result<Option<u32>> {
    let list = match resources.gres.as_deref() {
        None => return Ok(None),
        Some(text) if text.eq_ignore_ascii_case("none") => Vec::new(),
        Some(text) => Gres::parse_list(text).context("--gres")?,
    };
    ensure!(
        list.iter().all(|gres| gres.name == Gres::GPU),
        "inside a job, --gres can ask only for GPUs"
    );
    Ok(Some(
        u32::try_from(Gres::total(&list, Gres::GPU, None)).unwrap_or(u32::MAX),
    ))
}
