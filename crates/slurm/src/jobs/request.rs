//! What a job's user asked for. Slurm's record mixes that with its own guesses, and each release in another way.

use wikigate_core::{
    import::slurm_json::Number,
    inventory::Gres,
    job::{Constraint, Memory, Request},
};

use super::{
    record::{JobRecord, positive, text},
    refolded,
};
use crate::{OriginalRequest, original::ANY_NODE_COUNT};

/// Slurm's 16-bit fields use the numbers from this one up for "not set".
const NOT_SET: u64 = 0xfffe;

pub fn read(record: &JobRecord) -> (Request, OriginalRequest) {
    let original = original(record);
    let (memory, memory_is_default) = memory(record, least_nodes(record));

    let mut request = Request {
        partitions: record.partition.0.clone(),
        tasks_per_socket: small(record.tasks_per_socket),
        tasks_per_core: small(record.tasks_per_core),
        threads_per_core: small(record.threads_per_core),
        cpus_per_gpu: per_gpu(&record.cpus_per_tres),
        spread: record.has_flag(&["SPREAD_JOB"]),
        // Maui cannot keep a node for one user or label, so such a job has its nodes to itself.
        exclusive: ["none", "user", "mcs", "topo"]
            .iter()
            .any(|whom| record.shared.has(whom)),
        memory,
        memory_is_default,
        disk_mb: record.minimum_tmp_disk_per_node.0.unwrap_or(0),
        constraint: Constraint(text(&record.features)),
        gres_per_node: [gres(&record.tres_per_node), gres(&record.tres_per_socket)].concat(),
        gres_per_task: gres(&record.tres_per_task),
        gres_per_job: gres(&record.tres_per_job),
        excluded_nodes: text(&record.excluded_nodes),
        ..Request::default()
    };
    apply_original(&mut request, &original, small(record.cpus_per_task));
    (request, original)
}

/// 22.05 does not show the CPUs of a task, so there they follow from the other counts.
pub fn apply_original(
    request: &mut Request,
    original: &OriginalRequest,
    cpus_per_task: Option<u64>,
) {
    request.tasks = original.tasks;
    request.tasks_follow_nodes = original.tasks_follow_nodes;
    request.cpus_per_task = cpus_per_task.unwrap_or(original.cpus_per_task());
    request.min_nodes = original.nodes.map_or(1, |(least, _)| least);
    request.max_nodes = original
        .nodes
        .map(|(_, most)| most)
        .filter(|most| *most < ANY_NODE_COUNT);
    request.tasks_per_node = original.tasks_per_node;
    request.min_cpus_per_node = original.min_cpus_per_node;
    request.overcommit = original.overcommit;
    request.required_nodes.clone_from(&original.required_nodes);
}

/// One amount of the job's whole request, which reads `cpu=2,mem=1.50G,node=1`.
fn requested<'a>(record: &'a JobRecord, prefix: &str) -> Option<&'a str> {
    let mut items = record.tres_req_str.as_deref()?.split(',');
    items.find_map(|item| item.strip_prefix(prefix))
}

fn megabytes(amount: &str) -> Option<u64> {
    let (number, unit) = amount.split_at_checked(amount.len().checked_sub(1)?)?;
    let power = "MGTP".find(unit)?;
    let number: f64 = number.parse().ok()?;
    Some((number * 1024_f64.powi(power as i32)).ceil() as u64)
}

/// `node_count` is Slurm's guess where that is more than the user's least.
fn least_nodes(record: &JobRecord) -> u64 {
    let least = requested(record, "node=").and_then(|count| count.parse().ok());
    least.or(positive(record.node_count)).unwrap_or(1).max(1)
}

fn original(record: &JobRecord) -> OriginalRequest {
    let least = least_nodes(record);
    let most = positive(record.max_nodes).filter(|_| !record.has_flag(&["JOB_IMPLICIT_MAX_NODES"]));

    let tasks_per_node = small(record.tasks_per_node);
    let tasks_by_nodes = least.saturating_mul(tasks_per_node.unwrap_or(1));
    // 24.11 keeps a count of tasks when the nodes are raised above it.
    let tasks = positive(record.tasks).map_or(tasks_by_nodes, |tasks| tasks.max(least));
    let tasks_follow_nodes =
        tasks == tasks_by_nodes && !record.has_flag(&["EXACT_TASK_COUNT_REQUESTED"]);

    let cpus = positive(record.cpus).unwrap_or(tasks);
    let cpus_for_tasks = tasks.saturating_mul(small(record.cpus_per_task).unwrap_or(1));
    OriginalRequest {
        tasks,
        cpus,
        nodes: most.map(|most| (least.min(most), most)),
        tasks_per_node,
        min_cpus_per_node: positive(record.minimum_cpus_per_node).unwrap_or(1),
        required_nodes: refolded(&text(&record.required_nodes)),
        tasks_follow_nodes,
        overcommit: tasks > tasks_by_nodes && cpus < cpus_for_tasks,
        partitions: None,
        priority: record
            .priority
            .0
            .and_then(|priority| priority.try_into().ok())
            .unwrap_or(0),
    }
}

/// The memory, and whether it is only the partition's default.
fn memory(record: &JobRecord, nodes: u64) -> (Memory, bool) {
    let is_own = record.has_flag(&["JOB_MEM_SET", "EXACT_MEMORY_REQUESTED"]);
    if let Some(each) = per_gpu(&record.memory_per_tres).filter(|_| !is_own) {
        return (Memory::PerGpu(each), false);
    }

    // Newer releases show the partition's default for each GPU in place of the user's own amount. Only the total is left,
    // which does not say whether it was given for each node or for each CPU.
    let shown_default = record.memory_per_node.0.map(|each| format!("gpu:{each}"));
    let is_hidden = is_own && shown_default.is_some() && shown_default == record.memory_per_tres;
    let total = requested(record, "mem=").and_then(megabytes);
    if let Some(total) = total.filter(|_| is_hidden) {
        return (Memory::PerNode(total / nodes), false);
    }

    let memory = match (
        positive(record.memory_per_cpu),
        positive(record.memory_per_node),
    ) {
        (Some(each), _) => Memory::PerCpu(each),
        (None, Some(each)) => Memory::PerNode(each),
        (None, None) if is_own => Memory::WholeNode,
        (None, None) => Memory::Unset,
    };
    (memory, !is_own)
}

fn small(number: Number) -> Option<u64> {
    positive(number).filter(|number| *number < NOT_SET)
}

/// Reads `gres:gpu:300`.
fn per_gpu(tres: &Option<String>) -> Option<u64> {
    Some(Gres::total(&gres(tres), Gres::GPU, None)).filter(|each| *each > 0)
}

/// Picks the generic resources from `cpu=2,gres:gpu:1,gres/gpu:a100=2`. Slurm has checked the list.
fn gres(tres: &Option<String>) -> Vec<Gres> {
    let items = tres.iter().flat_map(|tres| tres.split(','));
    let own: Vec<_> = items
        .filter_map(|item| item.strip_prefix("gres:").or(item.strip_prefix("gres/")))
        .collect();

    let mut list = Gres::parse_list(&own.join(",").replace('=', ":")).unwrap_or_default();
    list.retain(|gres| gres.count > 0);
    list
}
