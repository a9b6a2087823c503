//! Which of a job's nodes a step has, and how many ranks on each.

use wikigate_core::hostlist::{Hostlist, Name};
use wikigate_wire::launch::{Capacity, MAX_RANKS_PER_NODE, NodeCapacity, StepRequest, StepShare};

use crate::{Error, Record, Result, record::Run};

pub(crate) fn capacity(record: &Record, run: &Run) -> Capacity {
    let narrow = |count: u64| u32::try_from(count).unwrap_or(u32::MAX);
    let nodes = run.allocation.iter().map(|share| NodeCapacity {
        tasks: narrow(share.tasks),
        cpus: narrow(share.resources.cpus),
        memory_mb: share.resources.memory_mb,
        gpus: narrow(share.resources.gpus()),
    });

    let cpus_per_task = narrow(record.request.cpus_per_task);
    Capacity::new(run.allocation.hostlist(), cpus_per_task, nodes)
}

/// A `wikigate run` in a script places its step itself, since it knows the job's other steps.
pub(super) fn shares(record: &Record, run: &Run, request: &StepRequest) -> Result<Vec<StepShare>> {
    let shares = match &request.shares[..] {
        [] => lay_out(record, run, request)?,
        placed => placed.to_vec(),
    };

    let is_in_job = |share: &StepShare| (share.node as usize) < run.allocation.len();
    if !shares.iter().all(is_in_job) || !shares.is_sorted_by(|left, right| left.node < right.node) {
        let why = format!(
            "the step's nodes are not among job {}'s, in order",
            record.id()
        );
        return Err(Error::Invalid(why));
    }

    let is_in_range = |share: &StepShare| (1..=MAX_RANKS_PER_NODE).contains(&share.ranks);
    if !shares.iter().all(is_in_range) {
        let why = format!("a node runs at most {MAX_RANKS_PER_NODE} ranks of one step");
        return Err(Error::Invalid(why));
    }
    Ok(shares)
}

/// For a job that is one step, and for a spawn. The ranks follow the job's own layout as closely
/// as they can.
fn lay_out(record: &Record, run: &Run, request: &StepRequest) -> Result<Vec<StepShare>> {
    let invalid = |why: String| Err(Error::Invalid(why));
    let job = record.id();
    let asked: u64 = request
        .ranks
        .programs
        .iter()
        .map(|program| u64::from(program.ranks))
        .sum();

    let named = request
        .hostlist
        .as_deref()
        .map(str::parse::<Hostlist>)
        .transpose();
    let named = named.map_err(|error| Error::Invalid(format!("--nodelist: {error}")))?;
    if named
        .as_ref()
        .is_some_and(|named| named.count() > run.allocation.len())
    {
        return invalid(format!("--nodelist names more nodes than job {job} has"));
    }
    let named = named.map(|hostlist| hostlist.sorted()).unwrap_or_default();
    if let Some(node) = named.iter().find(|node| !run.allocation.has(node)) {
        return invalid(format!("{node} is not one of job {job}'s nodes"));
    }

    let available = run.allocation.len();
    let node_count = match request.node_count {
        Some(count) => count as usize,
        None if !named.is_empty() => named.len(),
        None if asked == 0 => available,
        None => available.min(asked as usize),
    };
    if node_count > available {
        return invalid(format!("job {job} has {available} nodes, not {node_count}"));
    }
    if node_count < named.len().max(1) {
        return invalid(format!(
            "--nodelist names more nodes than the {node_count} of --nodes"
        ));
    }

    let mut shares: Vec<_> = run
        .allocation
        .iter()
        .map(|share| (share.node.clone(), share.tasks))
        .collect();
    shares.sort_by_key(|(node, _)| named.binary_search(node).is_err());
    shares.truncate(node_count);
    shares.sort();

    let tasks: u64 = shares.iter().map(|(_, tasks)| tasks).sum();
    let ranks = if asked == 0 { tasks } else { asked };
    if ranks < node_count as u64 {
        return invalid(format!("{ranks} ranks are too few for {node_count} nodes"));
    }
    if ranks > tasks && !request.overcommit {
        return invalid(format!(
            "job {job} has {tasks} tasks on these nodes, not {ranks}: add --overcommit"
        ));
    }

    let share = |(node, ranks): (Name, u64)| {
        Some(StepShare {
            node: run.position(&node)? as u32,
            ranks: u32::try_from(ranks).unwrap_or(u32::MAX),
            ..StepShare::default()
        })
    };
    Ok(spread(shares, ranks)
        .into_iter()
        .filter_map(share)
        .collect())
}

/// Shares `total` among the nodes in proportion to their weights, with at least one for each.
/// If it is no more than the weights add up to, no node gets more than its weight.
pub(crate) fn spread(mut weights: Vec<(Name, u64)>, total: u64) -> Vec<(Name, u64)> {
    let mut weight_left: u128 = weights.iter().map(|(_, weight)| u128::from(*weight)).sum();
    let mut nodes_left = weights.len() as u64;
    let mut left = total.max(nodes_left);

    for (_, weight) in &mut weights {
        nodes_left -= 1;
        let fair = (u128::from(left) * u128::from(*weight)).div_ceil(weight_left.max(1));
        weight_left -= u128::from(*weight);

        *weight = (fair as u64).clamp(1, left - nodes_left);
        left -= *weight;
    }
    weights
}
