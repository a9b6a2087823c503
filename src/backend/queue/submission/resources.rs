//! What a submission asks of the nodes, with sbatch's rules for options that bear on each other.

use wikigate_core::{
    hostlist::{Hostlist, Name, fold},
    inventory::{Gres, Snapshot},
    job::{Constraint, Memory, Request},
};
use wikigate_queue::MAX_GRES_BYTES;

use super::flaws::{Flaws, MAX_NAME_BYTES, MAX_PATH_BYTES};
use crate::api::Submission;

const MAX_PARTITIONS: usize = 8;

pub(super) fn request(submission: &Submission, nodes: &Snapshot, flaws: &mut Flaws) -> Request {
    let mut names = |field, text: &Option<String>| {
        let names = text.as_deref().map(|text| known_nodes(text, nodes));
        flaws
            .take(field, names.transpose())
            .flatten()
            .unwrap_or_default()
    };
    let required = names("--nodelist", &submission.required_nodes);
    let excluded = names("--exclude", &submission.excluded_nodes);

    let constraint = submission.constraint.as_deref();
    let cpus_per_task = flaws.positive("cpus_per_task", submission.cpus_per_task);
    let min_cpus = flaws.positive("min_cpus_per_node", submission.min_cpus_per_node);
    let min_nodes = flaws.positive("min_nodes", submission.min_nodes);

    let mut request = Request {
        partitions: partitions(submission.partition.as_deref(), flaws),
        cpus_per_task: cpus_per_task.unwrap_or(1),
        min_cpus_per_node: cpus_per_task.max(min_cpus).unwrap_or(1),
        min_nodes: min_nodes.unwrap_or(1).max(required.len() as u64),
        max_nodes: flaws.positive("max_nodes", submission.max_nodes),
        tasks_per_socket: flaws.positive("tasks_per_socket", submission.tasks_per_socket),
        tasks_per_core: flaws.positive("tasks_per_core", submission.tasks_per_core),
        threads_per_core: flaws.positive("threads_per_core", submission.threads_per_core),
        cpus_per_gpu: flaws.positive("cpus_per_gpu", submission.cpus_per_gpu),
        exclusive: submission.exclusive,
        memory: memory(submission, flaws),
        disk_mb: submission.disk_mb.unwrap_or(0),
        constraint: Constraint(flaws.text("--constraint", constraint, MAX_PATH_BYTES)),
        required_nodes: fold(&required),
        excluded_nodes: fold(&excluded),
        ..Request::default()
    };

    let tasks = flaws.positive("tasks", submission.tasks);
    let tasks = add_gres(submission, tasks, &mut request, flaws);
    let tasks_per_node = flaws.positive("tasks_per_node", submission.tasks_per_node);
    add_tasks(tasks, tasks_per_node, &mut request, flaws);
    check_gpus(submission, &request, flaws);
    request
}

/// Returns the count of tasks, which GPUs may settle.
fn add_gres(
    submission: &Submission,
    mut tasks: Option<u64>,
    request: &mut Request,
    flaws: &mut Flaws,
) -> Option<u64> {
    let mut gpus = |field, count: &Option<String>| {
        let list = count.as_ref().map(|count| format!("{}:{count}", Gres::GPU));
        let mut list = gres(field, list.as_deref(), flaws);
        list.retain(|gpus| gpus.count > 0);
        flaws.add_if(
            list.len() > 1,
            format_args!("{field} names one type of GPU"),
        );
        list
    };
    request.gres_per_job = gpus("--gpus", &submission.gpus);
    request.gres_per_task = gpus("--gpus-per-task", &submission.gpus_per_task);
    let per_node = gpus("--gpus-per-node", &submission.gpus_per_node);

    request.gres_per_node = gres("--gres", submission.gres.as_deref(), flaws);
    let in_gres = count_gpus(&request.gres_per_node);
    match count_gpus(&per_node) {
        _ if in_gres == 0 => request.gres_per_node.extend(per_node),
        0 => {}
        each => flaws.add_if(
            each != in_gres,
            "--gres and --gpus-per-node ask for different GPUs",
        ),
    }

    // A total beside a count for each task or node says how many of those there are.
    let total = count_gpus(&request.gres_per_job);
    let mut shares = |field, list: &[Gres], given: Option<u64>| {
        let each = count_gpus(list);
        let count = total.checked_div(each).filter(|_| total > 0)?;
        let agrees = count * each == total && given.is_none_or(|given| given == count);
        flaws.add_if(!agrees, format_args!("--gpus does not agree with {field}"));
        agrees.then_some(count)
    };
    let task_count = shares("--gpus-per-task", &request.gres_per_task, tasks);
    let node_count = shares(
        "the GPUs for each node",
        &request.gres_per_node,
        request.max_nodes,
    );

    tasks = tasks.or(task_count);
    if let Some(count) = node_count {
        request.min_nodes = request.min_nodes.max(count);
        request.max_nodes = Some(count);
    }
    if task_count.or(node_count).is_some() {
        request.gres_per_job.clear();
    }
    tasks
}

fn add_tasks(tasks: Option<u64>, per_node: Option<u64>, request: &mut Request, flaws: &mut Flaws) {
    let least = request.min_nodes;
    if let Some(most) = request.max_nodes.take_if(|most| *most < least) {
        flaws.add(format!(
            "the job needs at least {least} nodes, and asks for at most {most}"
        ));
    }
    if let Some(tasks) = tasks.filter(|&tasks| tasks < least) {
        flaws.add(format!("{tasks} tasks are too few for {least} nodes"));
    }

    request.tasks_follow_nodes = tasks.is_none();
    request.tasks = tasks.unwrap_or(least * per_node.unwrap_or(1)).max(least);
    let Some(each) = per_node else {
        return;
    };

    let nodes = least.max(request.tasks.div_ceil(each));
    if let Some(most) = request.max_nodes.filter(|&most| most < nodes) {
        let tasks = request.tasks;
        return flaws.add(format!(
            "--ntasks-per-node: {tasks} tasks do not fit on {most} nodes with {each} on each"
        ));
    }

    // As in Slurm, each node sets CPUs aside for its full count, even if it gets fewer tasks.
    request.tasks_per_node = (request.tasks == nodes * each).then_some(each);
    request.min_cpus_per_node = request.min_cpus_per_node.max(each * request.cpus_per_task);
    if tasks.is_some() {
        request.min_nodes = nodes;
        request.max_nodes = Some(nodes);
    }
}

fn check_gpus(submission: &Submission, request: &Request, flaws: &mut Flaws) {
    let per_job = count_gpus(&request.gres_per_job);
    let per_task = count_gpus(&request.gres_per_task);
    let per_node = count_gpus(&request.gres_per_node);

    flaws.add_if(
        (1..request.min_nodes).contains(&per_job),
        "--gpus must be at least the number of nodes",
    );
    flaws.add_if(
        per_task > 0 && request.tasks_follow_nodes && request.tasks_per_node.is_none(),
        "--gpus-per-task needs --ntasks, --ntasks-per-node or --gpus",
    );
    flaws.add_if(
        per_task > 0 && per_node > 0,
        "--gpus-per-task excludes GPUs for each node",
    );

    let has_gpus = per_job > 0 || per_task > 0 || per_node > 0;
    flaws.add_if(
        submission.memory_per_gpu_mb.is_some() && !has_gpus,
        "--mem-per-gpu needs GPUs",
    );
    flaws.add_if(
        submission.cpus_per_gpu.is_some() && submission.cpus_per_task.is_some(),
        "--cpus-per-gpu and --cpus-per-task exclude each other",
    );
}

fn count_gpus(list: &[Gres]) -> u64 {
    Gres::total(list, Gres::GPU, None)
}

fn gres(field: &str, list: Option<&str>, flaws: &mut Flaws) -> Vec<Gres> {
    let list = flaws.text(field, list.filter(|list| !list.is_empty()), MAX_GRES_BYTES);
    flaws
        .take(field, Gres::parse_list(&list))
        .unwrap_or_default()
}

fn memory(submission: &Submission, flaws: &mut Flaws) -> Memory {
    let kinds = [
        submission.memory_mb.map(Memory::PerNode),
        submission.memory_per_cpu_mb.map(Memory::PerCpu),
        submission.memory_per_gpu_mb.map(Memory::PerGpu),
    ];
    let mut given = kinds.into_iter().flatten();
    let first = given.next().unwrap_or_default();
    flaws.add_if(
        given.next().is_some(),
        "--mem, --mem-per-cpu and --mem-per-gpu exclude each other",
    );

    match first {
        Memory::PerNode(0) | Memory::PerCpu(0) | Memory::PerGpu(0) => Memory::WholeNode,
        memory => memory,
    }
}

fn partitions(list: Option<&str>, flaws: &mut Flaws) -> Vec<String> {
    let names = list.into_iter().flat_map(|list| list.split(','));
    if names.clone().count() > MAX_PARTITIONS {
        flaws.add(format!(
            "--partition: a job can name at most {MAX_PARTITIONS}"
        ));
        return Vec::new();
    }

    let checked = names.map(|name| flaws.text("--partition", Some(name), MAX_NAME_BYTES));
    checked.filter(|name| !name.is_empty()).collect()
}

/// The queue expands the list each time that it looks at the job, so only real nodes may be in it.
fn known_nodes(text: &str, nodes: &Snapshot) -> Result<Vec<Name>, String> {
    let hostlist = text
        .parse::<Hostlist>()
        .map_err(|error| error.to_string())?;
    if hostlist.count() > nodes.count() {
        let count = nodes.count();
        return Err(format!(
            "it names more nodes than the {count} that there are"
        ));
    }

    let names = hostlist.sorted();
    match names.iter().find(|name| nodes.get(name).is_none()) {
        Some(name) => Err(format!("there is no node {name}")),
        None => Ok(names),
    }
}
