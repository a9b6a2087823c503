//! What each node has, and what of it is free. Use changes only through `allocate` and `free`.

mod account;
mod classes;

use std::{collections::BTreeSet, sync::Arc};

use foldhash::{HashMap, HashSet};
use wikigate_core::{
    hostlist::{Name, sorted_names},
    inventory::{Base, Info, Node},
    job::{JobId, Request, Resources},
};
use wikigate_wire::link::Users;

pub(crate) use self::account::{Account, Grant};
pub use self::account::{has_agent, show_usage};
use self::classes::{Capacity, NodeClasses};

#[derive(Default)]
pub(crate) struct Ledger {
    entries: HashMap<Name, Entry>,
    /// Every node that has an agent, and those of them that are in service.
    enrolled: NodeClasses,
    in_service: NodeClasses,
    /// The nodes in service that have a free CPU.
    with_room: BTreeSet<Name>,
    free_cpus: u64,
    occupied: HashSet<Name>,
    news: News,
}

struct Entry {
    account: Account,
    /// The node as the inventory has it, if it does.
    listed: Option<Arc<Info>>,
    users: Users,
    /// Its agent is linked, or may be expected to link in a moment.
    is_available: bool,
    /// How the node is counted in the ledger's indexes.
    counted: Counted,
}

#[derive(Default)]
struct Counted {
    enrolled: Option<Capacity>,
    is_in_service: bool,
    free_cpus: u64,
}

/// What has changed that may matter to a waiting job.
#[derive(Default)]
pub(crate) struct News {
    pub has_more_room: bool,
    /// The lowest rank in its class of a node that has come into service, and of one that has left.
    pub joined: Option<usize>,
    pub left: Option<usize>,
    /// The nodes that have done either.
    pub nodes: Vec<Name>,
}

/// Which nodes a question is about.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Scope {
    Enrolled,
    InService,
}

impl Ledger {
    /// Follows the inventory. Returns whether the node must be shown with another use than it has.
    pub fn describe(&mut self, name: &Name, info: Option<&Arc<Info>>) -> bool {
        let info = info.filter(|info| has_agent(info));
        if info.is_none() && !self.entries.contains_key(name) {
            return false;
        }

        let entry = self.entry(name);
        entry.listed = info.cloned();
        if let Some(info) = info {
            entry.account.describe(info);
        }
        let is_outdated =
            info.is_some_and(|info| !account::shows_usage(info, &entry.account.usage()));

        self.classify(name);
        is_outdated
    }

    pub fn set_agent(&mut self, name: &Name, users: Option<&Users>, is_available: bool) {
        let entry = self.entry(name);
        entry.is_available = is_available;
        if let Some(users) = users {
            entry.users = users.clone();
        }

        self.classify(name);
        self.news.has_more_room |= is_available;
    }

    /// Replaces any grant that the job has on the node.
    pub fn allocate(&mut self, job: JobId, name: &Name, grant: Grant) {
        self.entry(name).account.set_grant(job, Some(grant));
        self.occupied.insert(name.clone());
        self.count_room(name);
    }

    pub fn free(&mut self, job: JobId, name: &Name) {
        let account = &mut self.entry(name).account;
        account.set_grant(job, None);
        if account.jobs().next().is_none() {
            self.occupied.remove(name);
        }

        self.count_room(name);
        self.news.has_more_room = true;
    }

    pub fn take_news(&mut self) -> News {
        std::mem::take(&mut self.news)
    }

    pub fn account(&self, name: &Name) -> Option<&Account> {
        self.entries.get(name).map(|entry| &entry.account)
    }

    pub fn usage(&self, name: &Name) -> Resources {
        self.account(name).map(Account::usage).unwrap_or_default()
    }

    pub fn jobs_on(&self, name: &Name) -> Vec<JobId> {
        self.account(name)
            .into_iter()
            .flat_map(Account::jobs)
            .collect()
    }

    pub fn names(&self) -> impl Iterator<Item = &Name> {
        self.entries.keys()
    }

    pub fn occupied(&self) -> impl Iterator<Item = &Name> {
        self.occupied.iter()
    }

    /// Whether an operator has marked the node down, or has removed it or its agent.
    pub fn is_down(&self, name: &Name) -> bool {
        let listed = self
            .entries
            .get(name)
            .and_then(|entry| entry.listed.as_ref());
        listed.is_none_or(|info| info.base == Base::Down)
    }

    pub fn is_in_service(&self, name: &Name) -> bool {
        let entry = self.entries.get(name);
        entry.is_some_and(|entry| entry.counted.is_in_service)
    }

    /// On all nodes in service together.
    pub fn free_cpus(&self) -> u64 {
        self.free_cpus
    }

    /// The nodes in service with a free CPU, in natural order.
    pub fn with_room(&self) -> impl Iterator<Item = &Name> {
        self.with_room.iter()
    }

    /// The node's account, if its partitions and its agent are open to the job.
    pub fn open_to(
        &self,
        name: &Name,
        scope: Scope,
        user: &str,
        request: &Request,
    ) -> Option<&Account> {
        let entry = self.entries.get(name)?;
        let is_in_scope = scope == Scope::Enrolled || entry.counted.is_in_service;
        let is_open = entry.counted.enrolled.as_ref()?.admits(user, request);
        (is_in_scope && is_open).then_some(&entry.account)
    }

    /// The job's required nodes, and the `each` largest of every class that it may use, in natural
    /// order. Also says whether that is all of them.
    pub fn sample(
        &self,
        scope: Scope,
        user: &str,
        request: &Request,
        each: usize,
    ) -> (Vec<&Node>, bool) {
        let classes = match scope {
            Scope::Enrolled => &self.enrolled,
            Scope::InService => &self.in_service,
        };
        let excluded = sorted_names(&request.excluded_nodes);
        let required = request.required();

        let mut names: Vec<_> = required.iter().collect();
        let mut is_complete = true;
        for members in classes.open_to(user, request) {
            let mut allowed = members.filter(|name| excluded.binary_search(name).is_err());
            for name in allowed.by_ref().take(each) {
                names.push(name);
            }
            is_complete &= allowed.next().is_none();
        }
        names.sort_unstable();
        names.dedup();

        let accounts = names
            .into_iter()
            .filter_map(|name| self.open_to(name, scope, user, request));
        (accounts.map(|account| &account.node).collect(), is_complete)
    }

    /// Every node that has an agent, with the users whose jobs that agent runs.
    pub fn enrolled(&self) -> impl Iterator<Item = (&Node, &Users)> {
        let listed = self.entries.values().filter(|entry| entry.listed.is_some());
        listed.map(|entry| (&entry.account.node, &entry.users))
    }

    fn entry(&mut self, name: &Name) -> &mut Entry {
        self.entries.entry(name.clone()).or_insert_with(|| Entry {
            account: Account::new(Node {
                name: name.clone(),
                info: Arc::default(),
                gauges: Default::default(),
                updated_at: Default::default(),
            }),
            listed: None,
            users: Users::All,
            is_available: false,
            counted: Counted::default(),
        })
    }

    /// Moves the node between classes, if its size or its standing has changed.
    fn classify(&mut self, name: &Name) {
        let Some(entry) = self.entries.get_mut(name) else {
            return;
        };
        let listed = entry.listed.as_deref();
        let capacity = listed.map(|info| Capacity::new(info, &entry.users));
        let is_in_service = entry.is_available && listed.is_some_and(Info::is_usable);

        let counted = &mut entry.counted;
        if counted.enrolled == capacity && counted.is_in_service == is_in_service {
            return;
        }

        let lower = |known: Option<usize>, rank: usize| Some(rank.min(known.unwrap_or(rank)));
        if let Some(before) = &counted.enrolled {
            self.enrolled.remove(name, before);
            if counted.is_in_service {
                self.news.left = lower(self.news.left, self.in_service.remove(name, before));
            }
        }
        if let Some(after) = &capacity {
            self.enrolled.insert(name, after);
            if is_in_service {
                self.news.joined = lower(self.news.joined, self.in_service.insert(name, after));
                self.news.has_more_room = true;
            }
        }

        counted.enrolled = capacity;
        counted.is_in_service = is_in_service;
        self.news.nodes.push(name.clone());
        self.count_room(name);
    }

    fn count_room(&mut self, name: &Name) {
        let Some(entry) = self.entries.get_mut(name) else {
            return;
        };
        // The cap keeps the sum over all nodes from overflowing.
        let free_cpus = match entry.counted.is_in_service {
            true => entry.account.free_cpus().min(u32::MAX.into()),
            false => 0,
        };

        let before = std::mem::replace(&mut entry.counted.free_cpus, free_cpus);
        self.free_cpus = self.free_cpus - before + free_cpus;
        self.news.has_more_room |= free_cpus > before;
        if free_cpus == 0 {
            self.with_room.remove(name);
        } else if before == 0 {
            self.with_room.insert(name.clone());
        }
    }
}
