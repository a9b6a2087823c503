//! Jobs that the nodes cannot run: ever, or while some are out of service.

use std::{collections::HashMap, sync::Arc, time::Duration};

use wikigate_core::{
    hostlist::Name,
    inventory::{Base, Flags, Info, Node, Snapshot},
    job::{Hold, JobList, Resources, placement::Rooms},
    time::UnixSeconds,
};

use crate::{Error, Queue, Record, Result, has_agent};

/// The time that agents need to find a new gateway. Until then a wide job keeps its turn.
const LINKED_WITHIN: Duration = Duration::from_secs(10);

impl Queue {
    /// Refuses a job that would not fit even if every node with an agent were empty and in service.
    pub(crate) fn check_possible(
        &self,
        record: &Record,
        nodes: &Snapshot,
        now: UnixSeconds,
    ) -> Result<()> {
        let mut refusal = None;
        let mut candidates = Vec::new();
        for node in nodes.nodes().filter(|node| has_agent(&node.info)) {
            match self
                .agents
                .get(&node.name)
                .filter(|agent| !agent.users.includes(&record.user))
            {
                Some(agent) => {
                    refusal = Some(format!("on {}, {}", node.name, agent.users.restriction()))
                }
                None => candidates.push(in_service(node)),
            }
        }

        let no_jobs = JobList::default();
        if Rooms::new(&candidates, &no_jobs)
            .obstacle(&record.job(), now)
            .is_none()
        {
            return Ok(());
        }
        let why = shortfall(record, &candidates);
        Err(Error::Impossible(match refusal {
            Some(refusal) if candidates.is_empty() => refusal,
            Some(refusal) => format!("{why}; {refusal}"),
            None => why,
        }))
    }

    pub(crate) fn obstacle(
        &self,
        record: &Record,
        nodes: &Snapshot,
        now: UnixSeconds,
    ) -> Option<Hold> {
        if record.not_before > Some(now) {
            return Some(Hold::BeginTime);
        }
        let no_jobs = JobList::default();
        Rooms::new(self.ready_nodes(&record.user, nodes), &no_jobs).obstacle(&record.job(), now)
    }

    /// Works out again which pending jobs the nodes in service could run.
    pub(crate) fn review_obstacles(&mut self, nodes: &Snapshot, now: UnixSeconds) {
        let mut known = HashMap::new();
        let mut changed = Vec::new();
        let pending = self.pending.iter().filter_map(|id| self.records.get(id));
        for record in pending.filter(|record| record.holder.is_none()) {
            let key = (&record.user, &record.request, record.not_before > Some(now));
            let obstacle = known
                .entry(key)
                .or_insert_with(|| self.obstacle(record, nodes, now));
            let is_premature = *obstacle == Some(Hold::NoNodes) && self.uptime < LINKED_WITHIN;
            if *obstacle != record.obstacle && !is_premature {
                changed.push((record.id, obstacle.clone()));
            }
        }

        for (id, obstacle) in changed {
            self.records
                .entry(id)
                .and_modify(|record| record.obstacle = obstacle);
            self.changes.views.insert(id);
        }
    }
}

fn in_service(node: &Node) -> Node {
    let mut node = node.clone();
    if !node.info.is_usable() {
        node.info = Arc::new(Info {
            base: Base::Idle,
            flags: Flags::default(),
            ..Info::clone(&node.info)
        });
    }
    node
}

/// The likeliest reason why a job fits none of these nodes.
fn shortfall(record: &Record, nodes: &[Node]) -> String {
    let request = &record.request;
    let infos = || nodes.iter().map(|node| &node.info);
    let is_listed = |name: &Name| nodes.iter().any(|node| node.name == *name);
    let has_partition = |name: &String| infos().any(|info| info.partitions.contains(name));

    if nodes.is_empty() {
        return "no node has an agent yet".into();
    }
    if let Some(name) = request.required().into_iter().find(|name| !is_listed(name)) {
        return format!("it requires {name}, which has no agent that could run it");
    }
    if let Some(name) = request.partitions.iter().find(|name| !has_partition(name)) {
        return format!("no node with an agent is in the partition {name}");
    }
    if !infos().any(|info| request.constraint.admits(&info.features)) {
        return format!(
            "no node with an agent has the features {}",
            request.constraint.0
        );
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
    format!(
        "it asks for {} on at least {} of the nodes, and the {} with an agent have {} in all",
        describe(&wanted),
        request.min_nodes,
        nodes.len(),
        describe(&offered)
    )
}

fn describe(resources: &Resources) -> String {
    let mut parts = vec![format!("{} CPUs", resources.cpus)];
    parts.extend((resources.memory_mb > 0).then(|| format!("{} MB", resources.memory_mb)));
    parts.extend(resources.gres.iter().map(ToString::to_string));
    parts.join(", ")
}
