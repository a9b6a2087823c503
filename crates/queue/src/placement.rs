//! Where jobs go: on a scheduler's task list exactly, or else on the first nodes that have room.

use std::{collections::HashMap, sync::Arc};

use wikigate_core::{
    hostlist::Name,
    inventory::{Node, Snapshot},
    job::{
        Allocation, Forecast, Hold, JobList, Phase, Resources, Share, TaskList,
        placement::{Demand, Layout, Misfit, Portion, Rooms, When},
    },
    time::UnixSeconds,
};

use crate::{
    Error, Event, Queue, Record, Result, has_agent, record::Host, show_usage, shows_usage,
};

/// A forecast takes a job without a time limit to run for this long.
const YEAR_SECONDS: u64 = 365 * 24 * 3600;

impl Queue {
    /// Starts pending jobs in the order in which they came, up to the first that finds no room.
    /// A job that is held, or that the nodes in service could not run, keeps no other waiting.
    pub fn start_in_order(&mut self, nodes: &Snapshot, now: UnixSeconds) {
        let mut after = 0;
        loop {
            let later = self
                .pending
                .range(after..)
                .filter_map(|id| self.records.get(id));
            let Some(id) = later
                .filter(|record| record.hold().is_none())
                .map(|record| record.id)
                .next()
            else {
                return;
            };
            let Ok(hostlist) = self.start(id, &TaskList::default(), nodes, now) else {
                return;
            };

            self.changes.events.push(Event {
                action: "start-job",
                job: id,
                nodes: hostlist,
                reason: None,
            });
            after = id;
        }
    }

    /// Starts a job on these tasks, or with none, where it fits. Returns its hostlist.
    pub(crate) fn start(
        &mut self,
        id: u32,
        tasks: &TaskList,
        nodes: &Snapshot,
        now: UnixSeconds,
    ) -> Result<String> {
        let record = self.record(id)?;
        record.require(&[Phase::Pending], "pending")?;
        if let Some(hold) = record.hold().filter(|hold| *hold != Hold::NoNodes) {
            return Err(Error::Held { job: id, why: hold });
        }

        let allocation = match tasks.is_empty() {
            true => self.choose(record, nodes, now).ok_or(Error::NoRoom(id))?,
            false => self.check(record, tasks, nodes, now)?,
        };

        let mut shares = allocation.to_vec();
        let mut hosts = Vec::with_capacity(shares.len());
        for share in &mut shares {
            let agent = self
                .ready_agent(&share.node)
                .ok_or_else(|| Error::NotLinked(share.node.clone()))?;
            let gpus = nodes
                .get(&share.node)
                .and_then(|node| self.choose_gpus(share, &node.info));
            hosts.push(Host {
                identity: agent.identity.clone(),
                incarnation: agent.incarnation,
                gpus: gpus.ok_or(Error::NoRoom(id))?,
            });
        }

        self.begin(id, Allocation::new(shares), hosts, now)?;
        Ok(allocation.hostlist())
    }

    /// Spreads the tasks evenly over the chosen nodes where that fits, and else fills them in
    /// order.
    fn choose(&self, record: &Record, nodes: &Snapshot, now: UnixSeconds) -> Option<Allocation> {
        let candidates = self.as_used(self.ready_nodes(&record.user, nodes), |_| true);
        let no_jobs = JobList::default();
        let layout = Rooms::new(&candidates, &no_jobs).place(&record.job(), When::Now, now)?;

        let equal = layout
            .allocation
            .nodes()
            .map(|node| (node.clone(), 1))
            .collect();
        let even = TaskList::new(crate::steps::spread(equal, layout.allocation.tasks()));
        Some(
            self.exactly(record, &even, nodes, now)
                .unwrap_or(layout.allocation),
        )
    }

    fn check(
        &self,
        record: &Record,
        tasks: &TaskList,
        nodes: &Snapshot,
        now: UnixSeconds,
    ) -> Result<Allocation> {
        let layout = Layout::check(
            &record.job(),
            tasks,
            nodes,
            |node| has_agent(&node.info),
            &JobList::default(),
            now,
        )?;
        for node in tasks.nodes() {
            let agent = self
                .ready_agent(node)
                .ok_or_else(|| Error::NotLinked(node.clone()))?;
            if !agent.users.includes(&record.user) {
                return Err(Error::UserRefused {
                    node: node.clone(),
                    why: agent.users.restriction(),
                });
            }
        }

        // A list that names each node once leaves the counts to us.
        if tasks.tasks() == layout.allocation.tasks() {
            return self.exactly(record, tasks, nodes, now);
        }
        let counts = layout
            .allocation
            .iter()
            .map(|share| (share.node.clone(), share.tasks));
        self.exactly(record, &TaskList::new(counts.collect()), nodes, now)
    }

    /// The shares for these very counts. It goes by the queue's own account of each node, which the
    /// inventory may not show yet.
    fn exactly(
        &self,
        record: &Record,
        tasks: &TaskList,
        nodes: &Snapshot,
        now: UnixSeconds,
    ) -> Result<Allocation> {
        let listed = self.as_used(tasks.nodes().filter_map(|name| nodes.get(name)), |_| true);
        let no_jobs = JobList::default();
        let rooms = Rooms::new(&listed, &no_jobs);
        let places: HashMap<_, _> = rooms.all().map(|place| (place.1.name, place)).collect();

        let job = record.job();
        let demands = Demand::of(&job, &no_jobs, now);
        let demand = demands.first().ok_or(Misfit::NoPartition)?;
        let share = |node: &Name, tasks: u64| {
            let (kind, room) = places.get(node)?;
            let fit = demand
                .fit(kind, Portion { tasks, job_gres: 0 })
                .filter(|fit| fit.fits(room, When::Now))?;
            let memory_mb = fit.memory_on(room);
            let resources = Resources {
                memory_mb,
                ..fit.resources
            };
            Some(Share {
                node: node.clone(),
                tasks,
                resources,
            })
        };

        let share_or_misfit = |(node, wanted): &(Name, u64)| {
            share(node, *wanted).ok_or_else(|| Misfit::Room {
                node: node.clone(),
                room: (1..*wanted)
                    .rev()
                    .find(|&fewer| share(node, fewer).is_some())
                    .unwrap_or(0),
                wanted: *wanted,
            })
        };
        Ok(Allocation::new(
            tasks
                .iter()
                .map(share_or_misfit)
                .collect::<Result<_, _>>()?,
        ))
    }

    /// When the running jobs will have made room for a pending one, if each uses all of its time.
    pub fn forecast(
        &self,
        id: u32,
        not_before: Option<UnixSeconds>,
        is_offered: impl Fn(&Name) -> bool,
        nodes: &Snapshot,
        now: UnixSeconds,
    ) -> Result<Forecast> {
        let record = self.record(id)?;
        record.require(&[Phase::Pending], "pending")?;
        let job = record.job();
        let no_jobs = JobList::default();

        let earliest = now.max(not_before.max(record.not_before).unwrap_or(now));
        let mut times: Vec<_> = self
            .records
            .values()
            .filter_map(expected_end)
            .filter(|&end| end > earliest)
            .collect();
        times.push(earliest);
        times.sort_unstable();

        let layout_at = |time: UnixSeconds| {
            let offered = self
                .ready_nodes(&record.user, nodes)
                .filter(|node| is_offered(&node.name));
            let candidates = self.as_used(offered, |other| expected_end(other) > Some(time));
            Rooms::new(&candidates, &no_jobs).place(&job, When::Now, time)
        };
        let first = times.get(times.partition_point(|&time| layout_at(time).is_none()));
        let (starts_at, layout) = first
            .and_then(|&time| Some((time, layout_at(time)?)))
            .ok_or(Error::NoRoom(id))?;

        Ok(Forecast {
            starts_at,
            tasks: layout.allocation.tasks(),
            nodes: layout.allocation.hostlist(),
        })
    }

    pub(crate) fn ready_nodes<'a>(
        &'a self,
        user: &'a str,
        nodes: &'a Snapshot,
    ) -> impl Iterator<Item = &'a Node> {
        let runs_user = move |name| {
            self.ready_agent(name)
                .is_some_and(|agent| agent.users.includes(user))
        };
        nodes
            .nodes()
            .filter(move |node| has_agent(&node.info) && runs_user(&node.name))
    }

    /// The nodes, with what the chosen jobs hold on them.
    fn as_used<'a>(
        &self,
        nodes: impl Iterator<Item = &'a Node>,
        counts: impl Fn(&Record) -> bool,
    ) -> Vec<Node> {
        let as_used = |node: &Node| {
            let mut node = node.clone();
            let used = self.usage_of(&node.name, &counts);
            if !shows_usage(&node.info, &used) {
                show_usage(Arc::make_mut(&mut node.info), &used);
            }
            node
        };
        nodes.map(as_used).collect()
    }
}

fn expected_end(record: &Record) -> Option<UnixSeconds> {
    let seconds = record.time_limit_seconds.unwrap_or(YEAR_SECONDS);
    Some(UnixSeconds(
        record.run()?.started_at.0.saturating_add_unsigned(seconds),
    ))
}
