//! Where the steps of a running job go: its script, and the ranks that `wikigate run` asks for.

pub(crate) mod layout;

use wikigate_core::{
    hostlist::{Name, fold},
    job::Phase,
};
use wikigate_pmi::Mapping;
use wikigate_wire::{
    self as wire, Encoded, Endpoint, Generation, Identity, NodeKey, Sealed, is_same_secret,
    launch::{Attempt, Hop, Launch, StepRequest, StepShare, Ticket, Work},
};

pub(crate) use self::layout::spread;
use crate::{
    Error, Payload, Record, Result, launch,
    record::{Host, LaunchState, Run},
};

/// A launch that lacks only its tickets.
pub struct Plan {
    launch: Launch,
    /// The step's nodes in order.
    nodes: Vec<(Name, Host, StepShare)>,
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
            .map(|(node, host)| (node.clone(), host.clone(), StepShare::default()))
            .collect(),
        agents: Vec::new(),
    })
}

pub(crate) fn plan_ranks(record: &Record, request: StepRequest) -> Result<Plan> {
    let run = running(record)?;
    let shares = layout::shares(record, run, &request)?;
    let mapping: Mapping = shares.iter().map(|share| share.ranks).collect();

    let locate = |share: StepShare| {
        let node = &run.allocation.get(share.node as usize)?.node;
        let host = run.hosts.get(share.node as usize)?;
        Some((node.clone(), host.clone(), share))
    };
    let nodes: Vec<_> = shares.into_iter().filter_map(locate).collect();

    let mut ranks = request.ranks;
    ranks.ends_job &= !record.has_script;
    ranks.hostlist = fold(nodes.iter().map(|(node, ..)| node));
    if let [program] = &mut ranks.programs[..] {
        program.ranks = mapping.size();
    }

    let cpus_per_task = ranks.options.cpus_per_task;
    let step = getrandom::u64()?.max(1);
    let mut launch = launch::of_step(
        record,
        run,
        step,
        request.context,
        Work::Ranks(ranks, mapping),
    );
    launch.cpus_per_task = cpus_per_task.map_or(launch.cpus_per_task, u64::from);

    Ok(Plan {
        launch,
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
        mut self,
        generation: Generation,
        agent_of: impl Fn(&Name) -> Option<(Endpoint, NodeKey)>,
    ) -> Result<(Encoded<Launch>, Vec<Hop>)> {
        for (name, identity) in self.agents {
            let agent = agent_of(&name).filter(|(endpoint, _)| endpoint.identity == identity);
            let (endpoint, _) = agent.ok_or(Error::NotLinked(name))?;

            if let Work::Ranks(ranks, _) = &mut self.launch.work {
                let address = endpoint.address.ip();
                ranks.options.first_address.get_or_insert(address);
            }
        }

        let unencodable = |error: wire::Error| Error::Invalid(error.to_string());
        let launch = Encoded::new(&self.launch).map_err(unencodable)?;
        let launch_hash = Ticket::hash_of(&launch);

        let mut hops = Vec::with_capacity(self.nodes.len());
        let mut first_rank: u32 = 0;
        for (position, (name, host, share)) in (0..).zip(self.nodes) {
            let (endpoint, key) = agent_of(&name).ok_or_else(|| Error::NotLinked(name.clone()))?;
            let ticket = Ticket {
                launch_hash: launch_hash.clone(),
                incarnation: host.incarnation,
                position,
                gpus: gpus_of(&share, &host),
                cpu_count: cpu_count_of(&share, &host),
                cpus: share.cpus.filter(|_| !share.overlaps),
                generation,
            };
            let ticket = Sealed::new(&ticket, &key).map_err(unencodable)?;
            hops.push(Hop {
                name,
                endpoint,
                first_rank,
                ticket,
            });
            first_rank = first_rank.saturating_add(share.ranks);
        }
        Ok((launch, hops))
    }
}

/// By their numbers on the node.
fn gpus_of(share: &StepShare, host: &Host) -> Vec<u32> {
    let Some(positions) = &share.gpus else {
        return host.gpus.clone();
    };
    let gpus = positions.iter().take(host.gpus.len());
    gpus.filter_map(|&position| host.gpus.get(position as usize).copied())
        .collect()
}

fn cpu_count_of(share: &StepShare, host: &Host) -> u32 {
    let all = host.cpus.iter().map(ExactSizeIterator::len).sum();
    share.cpus.as_ref().map_or(all, Vec::len) as u32
}
