//! Jobs that the nodes cannot run: ever, or while some are out of service.

use wikigate_core::{
    hostlist::{Name, sorted_names},
    inventory::{Gres, Node},
    job::{JobList, Resources, placement::FreeResources},
    time::UnixSeconds,
};

use super::{GROWTH, bare_job};
use crate::{
    Error, Record, Result,
    ledger::{Ledger, Scope},
    scheduler::Verdict,
};

/// Refuses a job that would not fit even if every node with an agent were empty and in service.
pub(crate) fn check_possible(record: &Record, ledger: &Ledger, now: UnixSeconds) -> Result<()> {
    if matches!(
        search(record, ledger, Scope::Enrolled, now),
        Verdict::Runnable { .. }
    ) {
        return Ok(());
    }

    let (open, closed): (Vec<_>, Vec<_>) = ledger
        .enrolled()
        .partition(|(_, users)| users.includes(&record.user));
    let candidates: Vec<_> = open.into_iter().map(|(node, _)| node).collect();
    let refusal = closed.into_iter().min_by_key(|(node, _)| &node.name);
    let refusal = refusal.map(|(node, users)| format!("on {}, {}", node.name, users.restriction()));

    let why = shortfall(record, &candidates);
    Err(Error::Impossible(match refusal {
        Some(refusal) if candidates.is_empty() => refusal,
        Some(refusal) => format!("{why}; {refusal}"),
        None => why,
    }))
}

/// Whether the nodes in service could run the job if they were empty.
pub(crate) fn judge(record: &Record, ledger: &Ledger, now: UnixSeconds) -> Verdict {
    match record.not_before {
        Some(time) if time > now => Verdict::NotBefore(time),
        _ => search(record, ledger, Scope::InService, now),
    }
}

/// Tries ever larger samples of the nodes, so that the cost follows the job's size.
fn search(record: &Record, ledger: &Ledger, scope: Scope, now: UnixSeconds) -> Verdict {
    let request = &record.request;
    let job = bare_job(record);
    let no_jobs = JobList::default();
    let excluded = sorted_names(&request.excluded_nodes).len();
    let for_gres = request.gres_per_job.first().map_or(0, |gres| gres.count);
    let most = request
        .max_nodes
        .unwrap_or(request.tasks.max(for_gres))
        .max(request.min_nodes) as usize;

    let mut each = (request.min_nodes as usize).max(1);
    loop {
        let (nodes, is_complete) = ledger.sample(scope, &record.user, request, each);
        if FreeResources::new(nodes, &no_jobs)
            .obstacle(&job, now)
            .is_none()
        {
            let breadth = each.saturating_add(excluded);
            return Verdict::Runnable { breadth };
        }
        if is_complete || each >= most {
            let breadth = most.saturating_add(excluded);
            return Verdict::NoNodes { breadth };
        }
        each = each.saturating_mul(GROWTH).min(most);
    }
}

/// The likeliest reasons why a job fits none of these nodes.
fn shortfall(record: &Record, nodes: &[&Node]) -> String {
    let request = &record.request;
    let infos = || nodes.iter().map(|node| &node.info);
    let is_listed = |name: &Name| nodes.iter().any(|node| node.name == *name);
    let has_partition = |name: &String| infos().any(|info| info.partitions.contains(name));

    if nodes.is_empty() {
        return "no node has an agent yet".into();
    }

    let mut causes = Vec::new();
    if let Some(name) = request.required().into_iter().find(|name| !is_listed(name)) {
        causes.push(format!(
            "it requires {name}, which has no agent that could run it"
        ));
    }
    for name in request
        .partitions
        .iter()
        .filter(|name| !has_partition(name))
    {
        causes.push(format!("no node with an agent is in the partition {name}"));
    }
    if !infos().any(|info| request.constraint.admits(&info.features)) {
        let features = &request.constraint.0;
        causes.push(format!("no node with an agent has the features {features}"));
    }

    if !infos().any(|info| info.disk_mb.unwrap_or(0) >= request.disk_mb) {
        let megabytes = request.disk_mb;
        causes.push(format!(
            "no node with an agent has the {megabytes} MB of disk of --tmp"
        ));
    }

    let wanted = request.least_resources();
    let mut offered = Resources::default();
    for info in infos() {
        offered.add(&Resources {
            cpus: info.cpus.unwrap_or(0),
            memory_mb: info.memory_mb.unwrap_or(0),
            gres: info.gres.to_vec(),
        });
    }

    let lacks_gres =
        |gres: &Gres| Gres::total(&offered.gres, &gres.name, gres.kind.as_deref()) < gres.count;
    let is_too_large = wanted.cpus > offered.cpus
        || wanted.memory_mb > offered.memory_mb
        || wanted.gres.iter().any(lacks_gres)
        || request.min_nodes > nodes.len() as u64;
    if is_too_large || causes.is_empty() {
        causes.push(format!(
            "it asks for {} on at least {} of the nodes, and the {} with an agent have {} in all",
            describe(&wanted),
            request.min_nodes,
            nodes.len(),
            describe(&offered)
        ));
    }
    causes.join("; ")
}

fn describe(resources: &Resources) -> String {
    let mut parts = vec![format!("{} CPUs", resources.cpus)];
    parts.extend((resources.memory_mb > 0).then(|| format!("{} MB", resources.memory_mb)));
    parts.extend(resources.gres.iter().map(ToString::to_string));
    parts.join(", ")
}
