//! OpenPBS's vnodes. A vnode is a host or a part of one, such as a socket; parts are added up.

use foldhash::fast::RandomState;
use indexmap::{IndexMap, map::Entry};

use super::{accelerators, size_in_bytes, state::NodeState};
use crate::{
    hostlist::{self, MAX_NODES, Name},
    import::{
        Cause, Error, Rows,
        rows::Description,
        text::{LowerKey, whole_number},
        values::Values,
    },
    inventory::{Edit, Gres, Label, Text, Words},
};

/// A vnode's attributes as they are printed. Those that it lacks are empty.
#[derive(Default)]
pub(super) struct Vnode<'a> {
    name: &'a str,
    /// It has an attribute that Torque does not.
    pub is_openpbs: bool,
    state: &'a str,
    comment: &'a str,
    queue: &'a str,
    host: &'a str,
    arch: &'a str,
    available: Resources<'a>,
    assigned: Resources<'a>,
}

#[derive(Default)]
struct Resources<'a> {
    cpus: &'a str,
    memory: &'a str,
    gpus: &'a str,
}

impl<'a> Vnode<'a> {
    pub fn named(name: &'a str) -> Self {
        Self {
            name,
            ..Self::default()
        }
    }

    pub fn set(&mut self, key: &str, value: &'a str) {
        let key = LowerKey::new(key);
        let key = key.as_bytes();
        self.is_openpbs |= key.starts_with(b"resources_") || key == b"mom" || key == b"pcpus";

        // `pbsnodes -a` prints this where the vnodes of a host differ.
        let value = if value == "<various>" && key != b"state" {
            ""
        } else {
            value
        };
        match key {
            b"state" => self.state = value,
            b"comment" => self.comment = value,
            b"queue" => self.queue = value,
            b"resources_available.host" => self.host = value,
            b"resources_available.arch" => self.arch = value,
            b"resources_available.ncpus" => self.available.cpus = value,
            b"resources_available.mem" => self.available.memory = value,
            b"resources_available.ngpus" => self.available.gpus = value,
            b"resources_assigned.ncpus" => self.assigned.cpus = value,
            b"resources_assigned.mem" => self.assigned.memory = value,
            b"resources_assigned.ngpus" => self.assigned.gpus = value,
            _ => {}
        }
    }

    /// Parts of a host are usually named `host[0]`, `host[1]` and so on.
    fn name_without_index(&self) -> &'a str {
        self.name
            .split_once('[')
            .map_or(self.name, |(host, _)| host)
    }
}

#[derive(Default)]
pub(super) struct Hosts(IndexMap<Name, Host, RandomState>);

struct Host {
    line: usize,
    /// A host with one vnode goes by that vnode's name, as it does in PBS.
    own_name: Option<Name>,
    state: NodeState,
    reason: Option<Text>,
    arch: Option<Label>,
    queues: Words,
    available: Amounts,
    assigned: Amounts,
    /// The CPUs of full vnodes that are not assigned, and yet cannot be had.
    blocked_cpus: u64,
}

#[derive(Clone, Copy)]
struct Amounts {
    cpus: Option<u64>,
    memory_bytes: Option<u64>,
    gpus: Option<u64>,
}

impl Hosts {
    pub fn add(
        &mut self,
        line: usize,
        vnode: &Vnode<'_>,
        values: &mut Values,
    ) -> Result<(), Cause> {
        if self.0.len() == MAX_NODES {
            return Err(hostlist::Error::TooMany.into());
        }

        let name = if vnode.host.is_empty() {
            vnode.name_without_index()
        } else {
            vnode.host
        };
        let part = Host::of_vnode(line, vnode, values)?;

        match self.0.entry(name.parse()?) {
            Entry::Vacant(entry) => drop(entry.insert(part)),
            Entry::Occupied(entry) => {
                let host = entry.into_mut();
                if part.own_name.is_some() && part.own_name == host.own_name {
                    let name = vnode.name.to_owned();
                    return Err(Cause::Contradiction {
                        name,
                        line: host.line,
                    });
                }
                host.add(part)?;
            }
        }
        Ok(())
    }

    pub fn finish(self, rows: &mut Rows) -> Result<(), Error> {
        for (name, mut host) in self.0 {
            let line = host.line;
            let name = host.own_name.take().unwrap_or(name);

            let added = host
                .describe()
                .and_then(|description| rows.add(line, name, description));
            added.map_err(|cause| Error::at(line, cause))?;
        }
        Ok(())
    }
}

impl Host {
    fn of_vnode(line: usize, vnode: &Vnode<'_>, values: &mut Values) -> Result<Self, Cause> {
        if vnode.state.is_empty() {
            return Err(Cause::Missing("state"));
        }
        let available = Amounts::parse(&vnode.available)?;
        let assigned = Amounts::parse(&vnode.assigned)?;

        let mut state = NodeState::parse(vnode.state)?;
        if available.cpus == Some(0) {
            state = state.without_occupancy();
        }
        let unassigned = available
            .cpus
            .unwrap_or(0)
            .saturating_sub(assigned.cpus.unwrap_or(0));

        Ok(Self {
            line,
            own_name: vnode.name.parse().ok(),
            blocked_cpus: if state.is_full() { unassigned } else { 0 },
            state,
            reason: values.text("reason", vnode.comment)?,
            arch: values.label("arch", vnode.arch)?,
            queues: values.words("partitions", vnode.queue)?,
            available,
            assigned,
        })
    }

    fn add(&mut self, part: Self) -> Result<(), Cause> {
        self.own_name = None;
        self.state.add(&part.state)?;
        self.reason = self.reason.take().or(part.reason);
        self.arch = self.arch.take().or(part.arch);
        if self.queues != part.queues {
            self.queues = Words::new(self.queues.iter().chain(&part.queues))?;
        }

        self.available.add(part.available);
        self.assigned.add(part.assigned);
        self.blocked_cpus = self.blocked_cpus.saturating_add(part.blocked_cpus);
        Ok(())
    }

    /// PBS leaves out an assigned amount that is nothing.
    fn describe(self) -> Result<Description, Cause> {
        let mut cpus_allocated = self.assigned.cpus.unwrap_or(0);
        if cpus_allocated > 0 || !self.state.is_full() {
            cpus_allocated = cpus_allocated.saturating_add(self.blocked_cpus);
        }
        let (base, flags) = self.state.into_parts(cpus_allocated > 0);
        let gpus = |amounts: Amounts| accelerators([(Gres::GPU, amounts.gpus.unwrap_or(0))]);

        let edit = Edit {
            base: Some(base),
            flags: Some(flags),
            reason: Some(self.reason),
            cpus: self.available.cpus.map(Some),
            cpus_allocated: Some(Some(cpus_allocated)),
            memory_mb: self.available.memory_bytes.map(|bytes| Some(bytes >> 20)),
            memory_allocated_mb: Some(Some(self.assigned.memory_bytes.unwrap_or(0) >> 20)),
            arch: self.arch.map(Some),
            partitions: (!self.queues.is_empty()).then_some(self.queues),
            gres: Some(gpus(self.available)?),
            gres_allocated: Some(Some(gpus(self.assigned)?)),
            ..Edit::default()
        };
        Ok(Description { edit, gauges: None })
    }
}

impl Amounts {
    fn parse(resources: &Resources<'_>) -> Result<Self, Cause> {
        // `@name` points at a resource that another vnode has, and that is counted there.
        let own = |text: &&str| !text.is_empty() && !text.starts_with('@');
        let count = |key, text| Some(text).filter(own).map(|text| whole_number(key, text));
        let size =
            |text| size_in_bytes(text).ok_or_else(|| Cause::bad_value("mem", text, "a size"));

        Ok(Self {
            cpus: count("ncpus", resources.cpus).transpose()?,
            memory_bytes: Some(resources.memory).filter(own).map(size).transpose()?,
            gpus: count("ngpus", resources.gpus).transpose()?,
        })
    }

    fn add(&mut self, part: Self) {
        let sum =
            |a: Option<u64>, b: Option<u64>| a.into_iter().chain(b).reduce(u64::saturating_add);

        self.cpus = sum(self.cpus, part.cpus);
        self.memory_bytes = sum(self.memory_bytes, part.memory_bytes);
        self.gpus = sum(self.gpus, part.gpus);
    }
}
