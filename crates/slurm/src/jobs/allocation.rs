//! What a job holds on each of its nodes.

use wikigate_core::{
    hostlist::{Name, sorted_names},
    inventory::Gres,
    job::{Allocation, Request, Resources, Share},
};

use super::record::{JobRecord, JobResources, OldShare, OrOther, positive, text};

/// A node of the job, as the record has it.
struct Part {
    node: Name,
    /// Its CPUs or its cores, depending on the release.
    weight: u64,
    memory_mb: u64,
}

pub fn read(record: &JobRecord, request: &Request) -> Allocation {
    let parts = parts(record);
    let weights: Vec<u64> = parts.iter().map(|part| part.weight).collect();
    let all_cpus = positive(record.cpus).unwrap_or(0);
    let cpus = in_proportion(all_cpus, &weights);
    // Slurm does not say where the tasks are. A job with `--overcommit` can have millions, and counts as one a CPU.
    let tasks = in_proportion(positive(record.tasks).unwrap_or(0).min(all_cpus), &weights);

    let details = record
        .gres_detail
        .as_deref()
        .filter(|details| details.len() == parts.len());
    let gres = |index: usize| Gres::parse_list(details?[index].as_deref()?).ok();

    let nodes = parts.len() as u64;
    let gres = |index| {
        gres(index).unwrap_or_else(|| requested_gres(request, tasks[index], index as u64, nodes))
    };

    let shares = parts.into_iter().enumerate().map(|(index, part)| Share {
        node: part.node,
        tasks: tasks[index],
        resources: Resources {
            cpus: cpus[index],
            memory_mb: part.memory_mb,
            gres: gres(index),
        },
    });
    Allocation::new(shares.collect())
}

/// Stands in for the details of a job that has ended. What it asked for as a whole is dealt out over its nodes.
fn requested_gres(request: &Request, tasks: u64, index: u64, nodes: u64) -> Vec<Gres> {
    let part = |gres: &Gres| Gres {
        count: gres.count / nodes + u64::from(index < gres.count % nodes),
        ..gres.clone()
    };
    let of_job: Vec<_> = request.gres_per_job.iter().map(part).collect();

    let mut resources = Resources::default();
    resources.add_gres(&request.gres_per_node, 1);
    resources.add_gres(&request.gres_per_task, tasks);
    resources.add_gres(&of_job, 1);
    resources.gres
}

fn parts(record: &JobRecord) -> Vec<Part> {
    let part = |name: &str, weight, memory_mb| {
        Some(Part {
            node: name.parse().ok()?,
            weight,
            memory_mb,
        })
    };

    let parts: Vec<Part> = match &record.job_resources {
        Some(JobResources {
            nodes: Some(OrOther::Known(shares)),
            ..
        }) => {
            let shares = shares.allocation.iter();
            shares
                .filter_map(|share| part(&share.name, share.cpus.count, share.memory.allocated))
                .collect()
        }
        Some(JobResources {
            allocated_nodes: Some(OrOther::Known(shares)),
            ..
        }) => {
            let shares = shares.iter();
            shares
                .filter_map(|share| {
                    part(
                        &share.nodename,
                        cores(share),
                        share.memory_allocated.0.unwrap_or(0),
                    )
                })
                .collect()
        }
        _ => Vec::new(),
    };
    if !parts.is_empty() {
        return parts;
    }

    // Slurm forgets the details of a job that has ended.
    let nodes = sorted_names(&text(&record.nodes)).into_iter();
    nodes
        .map(|node| Part {
            node,
            weight: 1,
            memory_mb: 0,
        })
        .collect()
}

fn cores(share: &OldShare) -> u64 {
    let cores = share
        .sockets
        .values()
        .flat_map(|socket| socket.cores.values());
    cores.filter(|state| state.starts_with("allocated")).count() as u64
}

/// Shares a total among weights, with at least one for each.
fn in_proportion(total: u64, weights: &[u64]) -> Vec<u64> {
    let mut left = total.max(weights.len() as u64);
    let mut weight_left: u128 = weights
        .iter()
        .map(|&weight| u128::from(weight.max(1)))
        .sum();

    let mut shares = Vec::with_capacity(weights.len());
    for (&weight, later) in weights.iter().zip((0..weights.len() as u64).rev()) {
        let weight = u128::from(weight.max(1));
        let fair = (u128::from(left) * weight).div_ceil(weight_left) as u64;
        let share = fair.clamp(1, left - later);

        shares.push(share);
        left -= share;
        weight_left -= weight;
    }
    shares
}
