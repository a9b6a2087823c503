//! Where jobs go: on a scheduler's task list exactly, or else on the first nodes that have room.

mod feasibility;

use foldhash::HashMap;
use wikigate_core::{
    hostlist::Name,
    inventory::{Node, Snapshot},
    job::{
        Allocation, Job, JobId, JobList, Resources, Share, TaskList,
        placement::{Demand, FreeResources, Layout, NodeRequest, PlacementError, When},
    },
    time::UnixSeconds,
};
use wikigate_wire::launch::Attempt;

pub(crate) use self::feasibility::{check_possible, judge};
use crate::{
    Error, Record, Result, has_agent,
    ledger::{Account, Scope},
    parts::Parts,
    record::{Host, Run},
    steps::spread,
};

/// How much each sample of nodes is larger than the one before.
const GROWTH: usize = 4;

/// Where a job is to run.
pub(crate) struct Placed {
    pub partition: String,
    pub allocation: Allocation,
    pub hosts: Vec<Host>,
    /// The attempts that must leave those nodes first.
    pub after: Vec<Attempt>,
}

/// Takes the first nodes that have room, and spreads the tasks evenly over them where that fits.
pub(crate) fn choose(parts: &Parts, record: &Record, now: UnixSeconds) -> Result<Placed> {
    let layout = first_fit(parts, record, now).ok_or(Error::NoRoom(record.id()))?;
    let names = layout.allocation.nodes();
    let accounts: Vec<_> = names
        .filter_map(|name| parts.ledger.account(name))
        .collect();

    // GPUs that are counted for the whole job stay where the search has found them.
    if !record.request.gres_per_job.is_empty() {
        return assign(
            parts,
            record,
            layout.partition,
            layout.allocation,
            &accounts,
        );
    }

    let equal = layout.allocation.nodes().map(|node| (node.clone(), 1));
    let even = TaskList::new(spread(equal.collect(), layout.allocation.tasks()));
    let allocation = exactly(record, &layout.partition, &even, &accounts, now);
    let allocation = allocation.unwrap_or(layout.allocation);
    assign(parts, record, layout.partition, allocation, &accounts)
}

fn first_fit(parts: &Parts, record: &Record, now: UnixSeconds) -> Option<Layout> {
    let ledger = &parts.ledger;
    let request = &record.request;
    if request.least_resources().cpus > ledger.free_cpus() {
        return None;
    }

    let candidate = |name: &Name| {
        parts.links.ready(name)?;
        let account = ledger.open_to(name, Scope::InService, &record.user, request)?;
        (account.free_cpus() >= request.cpus_per_task).then_some(&account.node)
    };
    let required = request.required();
    let mut nodes: Vec<&Node> = required.iter().map(candidate).collect::<Option<_>>()?;
    let mut others = ledger
        .with_room()
        .filter(|name| required.binary_search(name).is_err())
        .filter_map(candidate)
        .peekable();

    let job = bare_job(record);
    let no_jobs = JobList::default();
    let mut more = (request.min_nodes as usize).max(1);
    loop {
        nodes.extend(others.by_ref().take(more));
        nodes.sort_by_key(|node| &node.name);

        let layout =
            FreeResources::new(nodes.iter().copied(), &no_jobs).place(&job, When::Now, now);
        if layout.is_some() || others.peek().is_none() {
            return layout;
        }
        more = more.saturating_mul(GROWTH);
    }
}

/// Checks a scheduler's task list. If only jobs that are on their way out are in its way, as just
/// after a preemption, the job takes their place.
pub(crate) fn check(
    parts: &Parts,
    record: &Record,
    tasks: &TaskList,
    now: UnixSeconds,
) -> Result<Placed> {
    let accounts: Vec<_> = tasks
        .nodes()
        .filter_map(|name| parts.ledger.account(name))
        .collect();
    let refusal = match check_on(parts, record, tasks, &accounts, now) {
        Ok(placed) => return Ok(placed),
        Err(refusal) => refusal,
    };

    let is_leaving = |id: JobId| parts.jobs.run(id).is_some_and(Run::is_leaving);
    let jobs = accounts.iter().flat_map(|account| account.jobs());
    let leaving = jobs
        .filter(|&id| is_leaving(id))
        .filter_map(|id| parts.jobs.get(id).ok());
    let mut after: Vec<_> = leaving.map(Record::attempt).collect();
    if after.is_empty() {
        return Err(refusal);
    }
    after.sort_unstable();
    after.dedup();

    let later: Vec<_> = accounts
        .iter()
        .map(|account| account.without(is_leaving))
        .collect();
    let placed = check_on(parts, record, tasks, &Vec::from_iter(&later), now)?;
    Ok(Placed { after, ..placed })
}

fn check_on(
    parts: &Parts,
    record: &Record,
    tasks: &TaskList,
    accounts: &[&Account],
    now: UnixSeconds,
) -> Result<Placed> {
    for name in tasks.nodes() {
        let node = parts
            .nodes
            .get(name)
            .ok_or_else(|| PlacementError::NoSuchNode(name.clone()))?;
        if !has_agent(&node.info) {
            return Err(PlacementError::Foreign(name.clone()).into());
        }
        if !node.info.is_usable() {
            return Err(PlacementError::OutOfService(name.clone(), node.info.state()).into());
        }

        let link = parts
            .links
            .ready(name)
            .ok_or_else(|| Error::NotLinked(name.clone()))?;
        if !link.users.includes(&record.user) {
            return Err(Error::UserRefused {
                node: name.clone(),
                why: link.users.restriction(),
            });
        }
    }

    let nodes = Snapshot::of_nodes(accounts.iter().map(|account| &account.node));
    let layout = Layout::check(
        &bare_job(record),
        tasks,
        &nodes,
        |_| true,
        &JobList::default(),
        now,
    )?;

    // A list that names each node once leaves the counts to us.
    let is_exact = tasks.tasks() == layout.allocation.tasks();
    let allocation = match is_exact && record.request.gres_per_job.is_empty() {
        true => exactly(record, &layout.partition, tasks, accounts, now)?,
        false => layout.allocation,
    };
    assign(parts, record, layout.partition, allocation, accounts)
}

/// The shares for these very counts.
fn exactly(
    record: &Record,
    partition: &str,
    tasks: &TaskList,
    accounts: &[&Account],
    now: UnixSeconds,
) -> Result<Allocation> {
    let no_jobs = JobList::default();
    let free_resources = FreeResources::new(accounts.iter().map(|account| &account.node), &no_jobs);
    let places: HashMap<_, _> = free_resources
        .all()
        .map(|place| (place.1.name, place))
        .collect();

    let job = bare_job(record);
    let demands = Demand::of(&job, &no_jobs, now);
    let demand = demands.iter().find(|demand| demand.partition == partition);
    let demand = demand.ok_or(PlacementError::NoPartition)?;
    let share = |node: &Name, tasks: u64| {
        let (kind, room) = places.get(node)?;
        let fit = demand.fit(kind, NodeRequest { tasks, job_gres: 0 })?;
        let memory_mb = fit.memory_on(room);

        fit.fits(room, When::Now).then(|| Share {
            node: node.clone(),
            tasks,
            resources: Resources {
                memory_mb,
                ..fit.resources
            },
        })
    };

    let mut shares = Vec::with_capacity(tasks.len());
    for (node, wanted) in tasks.iter() {
        let lack_of_room = || PlacementError::Room {
            node: node.clone(),
            room: (1..*wanted)
                .rfind(|&fewer| share(node, fewer).is_some())
                .unwrap_or(0),
            wanted: *wanted,
        };
        shares.push(share(node, *wanted).ok_or_else(lack_of_room)?);
    }
    Ok(Allocation::new(shares))
}

/// Picks the CPUs and GPUs by number. There is one account for each share, in the same order.
fn assign(
    parts: &Parts,
    record: &Record,
    mut partition: String,
    allocation: Allocation,
    accounts: &[&Account],
) -> Result<Placed> {
    let mut shares = allocation.to_vec();
    let mut hosts = Vec::with_capacity(shares.len());
    for (share, account) in shares.iter_mut().zip(accounts) {
        let link = parts.links.ready(&share.node);
        let link = link.ok_or_else(|| Error::NotLinked(share.node.clone()))?;
        let gpus = account.choose_gpus(&mut share.resources);

        hosts.push(Host {
            identity: link.identity.clone(),
            incarnation: link.incarnation,
            gpus: gpus.ok_or(Error::NoRoom(record.id()))?,
            cpus: account.choose_cpus(share.resources.cpus),
            is_vacated: false,
            usage: None,
        });
    }

    // A job that names no partition is charged to that of its first node.
    if partition.is_empty() {
        let first = accounts
            .first()
            .and_then(|account| account.node.info.partitions.first());
        partition = first.cloned().unwrap_or_default();
    }

    Ok(Placed {
        partition,
        allocation: Allocation::new(shares),
        hosts,
        after: Vec::new(),
    })
}

/// All of a job that placement looks at.
fn bare_job(record: &Record) -> Job {
    Job {
        request: record.request.clone(),
        ..Job::default()
    }
}
