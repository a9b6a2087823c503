//! Where the steps of a running job go: its script, and the ranks that `wikigate run` asks for.

use wikigate_core::{
    hostlist::{Hostlist, Name, fold},
    job::Phase,
};
use wikigate_pmi::Mapping;
use wikigate_wire::{
    self as wire, Encoded, Endpoint, Generation, Identity, NodeKey, Sealed, is_same_secret,
    launch::{Attempt, Hop, Launch, StepRequest, Ticket, Work},
};

use crate::{
    Error, Payload, Record, Result, launch,
    record::{Host, LaunchState, Run},
};

/// The most ranks of one step on one node.
const MAX_RANKS_PER_NODE: u64 = 4096;

/// A launch that lacks only its tickets.
pub struct Plan {
    launch: Launch,
    /// The step's nodes in order, with the first rank of each.
    nodes: Vec<(Name, Host, u32)>,
    /// All agents of the job. Each knows its secret, and may be the one that asks for the step.
    agents: Vec<(Name, Identity)>,
}

pub(crate) fn check_secret(record: Option<&Record>, attempt: Attempt, secret: &str) -> Result<()> {
    let record = record.filter(|record| record.attempt() == attempt);
    match record.and_then(Record::run) {
        Some(run) if is_same_secret(&run.secret, secret) => Ok(()),
        _ => Err(Error::Invalid(
            "the job that this command runs in has ended".into(),
        )),
    }
}

pub(crate) fn awaits_script(record: &Record) -> bool {
    record.has_script && running(record).is_ok_and(|run| run.launch != LaunchState::Started)
}

pub(crate) fn plan_script(record: &Record, payload: Payload) -> Result<Plan> {
    let run = running(record)?;
    let first = run.allocation.nodes().zip(&run.hosts).take(1);
    Ok(Plan {
        launch: launch::of_script(record, run, payload)?,
        nodes: first
            .map(|(node, host)| (node.clone(), host.clone(), 0))
            .collect(),
        agents: Vec::new(),
    })
}

pub(crate) fn plan_ranks(record: &Record, request: StepRequest) -> Result<Plan> {
    let run = running(record)?;
    let counts = lay_out(record, run, &request)?;
    let mapping: Mapping = counts.iter().map(|(_, count)| *count as u32).collect();

    let mut ranks = request.ranks;
    ranks.ends_job &= !record.has_script;
    ranks.hostlist = fold(counts.iter().map(|(node, _)| node));
    if let [program] = &mut ranks.programs[..] {
        program.ranks = mapping.size();
    }

    let mut nodes = Vec::with_capacity(counts.len());
    let mut first_rank = 0;
    for (node, count) in counts {
        let host = run
            .position(&node)
            .and_then(|position| run.hosts.get(position));
        nodes.extend(host.map(|host| (node, host.clone(), first_rank)));
        first_rank += count as u32;
    }

    let step = getrandom::u64()?.max(1);
    Ok(Plan {
        launch: launch::of_step(
            record,
            run,
            step,
            request.context,
            Work::Ranks(ranks, mapping),
        ),
        nodes,
        agents: run
            .places()
            .map(|(share, host)| (share.node.clone(), host.identity.clone()))
            .collect(),
    })
}

fn running(record: &Record) -> Result<&Run> {
    if record.phase() == Phase::Completing {
        return Err(Error::Stopping(record.id()));
    }

    record.require(&[Phase::Running, Phase::Suspended], "running")?;
    record.run().ok_or(Error::NoSuchJob(record.id()))
}

impl Plan {
    pub(crate) fn nodes(&self) -> impl Iterator<Item = &Name> {
        self.nodes.iter().map(|(node, ..)| node)
    }

    /// Makes each node's ticket with the key that `agent_of` gives for it.
    pub fn seal(
        self,
        generation: Generation,
        agent_of: impl Fn(&Name) -> Option<(Endpoint, NodeKey)>,
    ) -> Result<(Encoded<Launch>, Vec<Hop>)> {
        for (name, identity) in self.agents {
            if agent_of(&name).is_none_or(|(endpoint, _)| endpoint.identity != identity) {
                return Err(Error::NotLinked(name));
            }
        }

        let unencodable = |error: wire::Error| Error::Invalid(error.to_string());
        let launch = Encoded::new(&self.launch).map_err(unencodable)?;
        let launch_hash = Ticket::hash_of(&launch);

        let mut hops = Vec::with_capacity(self.nodes.len());
        for (position, (name, host, first_rank)) in (0..).zip(self.nodes) {
            let (endpoint, key) = agent_of(&name).ok_or_else(|| Error::NotLinked(name.clone()))?;
            let ticket = Ticket {
                launch_hash: launch_hash.clone(),
                incarnation: host.incarnation,
                position,
                gpus: host.gpus,
                generation,
            };
            let ticket = Sealed::new(&ticket, &key).map_err(unencodable)?;
            hops.push(Hop {
                name,
                endpoint,
                first_rank,
                ticket,
            });
        }
        Ok((launch, hops))
    }
}

/// How many ranks go on each node. They follow the job's own layout as closely as they can.
fn lay_out(record: &Record, run: &Run, request: &StepRequest) -> Result<Vec<(Name, u64)>> {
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

    let counts = spread(shares, ranks);
    if ranks > u64::from(u32::MAX) || counts.iter().any(|(_, count)| *count > MAX_RANKS_PER_NODE) {
        return invalid(format!(
            "a node runs at most {MAX_RANKS_PER_NODE} ranks of one step"
        ));
    }
    Ok(counts)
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
