//! The limits of associations and QOS, from `scontrol show assoc_mgr`.
//!
//! These keep a scheduler from being offered what Slurm would turn down. Slurm remains the judge, so a limit that is in
//! doubt, or that depends on past use, is left out. Only limits on nodes rest on the gateway alone, since Slurm waives
//! them for a job whose count of nodes an administrator has set, as each start does.

use std::{collections::BTreeMap, iter};

use foldhash::HashMap;
use wikigate_core::{
    inventory::Gres,
    job::{Job, Resources},
};

use crate::{SlurmJob, site::Line};

/// Deeper than any real tree of accounts, in case one has a loop.
const MAX_DEPTH: usize = 64;

/// What a limit counts.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Measure {
    Jobs,
    Minutes,
    Cpus,
    Memory,
    Nodes,
    Gres { name: String, kind: Option<String> },
    Licence(String),
}

/// Whose use is added up.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Scope {
    Job,
    User,
    Account,
    Group,
}

type Rules = BTreeMap<(Scope, Measure), u64>;

#[derive(Debug, Clone, Default)]
pub struct Limits {
    /// By the association's id.
    users: HashMap<u64, Rules>,
    /// Each account's rules, and its parent.
    accounts: HashMap<String, (Rules, String)>,
    qos: HashMap<String, Rules>,
}

/// One limit as it bears on one job.
pub(crate) struct Limit {
    /// The jobs that share it, if it is not for each job alone.
    pub pool: Option<Pool>,
    pub measure: Measure,
    pub most: u64,
    /// Slurm's reason for a job that waits for it.
    pub reason: &'static str,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) enum Pool {
    Association(u64),
    Account(String),
    Qos(String),
    QosAndUser(String, String),
    QosAndAccount(String, String),
    Array(u32),
    /// All jobs, for licences.
    Cluster,
}

impl Limits {
    pub(crate) fn read(text: &str) -> Self {
        let mut limits = Self::default();
        for line in text.lines().map(Line) {
            let name = |key| {
                line.get(key)
                    .map(|value| before_parenthesis(value).to_owned())
            };
            let id = line.get("ID").and_then(|id| id.parse().ok());

            match (name("QOS"), name("Account"), id) {
                (Some(qos), _, _) => drop(limits.qos.insert(qos, rules(line))),
                (_, _, Some(id)) if line.get("UserName").is_some() => {
                    drop(limits.users.insert(id, rules(line)))
                }
                (_, Some(account), _) => {
                    // An account's other limits are only defaults, which its users' associations already show.
                    let mut rules = rules(line);
                    rules.retain(|(scope, _), _| *scope == Scope::Group);
                    limits
                        .accounts
                        .insert(account, (rules, name("ParentAccount").unwrap_or_default()));
                }
                _ => {}
            }
        }
        limits
    }

    /// A QOS's limit takes the place of an association's. Where the job's QOS and its partition's both have one, a flag
    /// that cannot be seen from here decides, so the higher is taken.
    pub(crate) fn on<'a>(
        &'a self,
        known: &'a SlurmJob,
        partition_qos: Option<&'a str>,
    ) -> Vec<Limit> {
        let job = &known.job;
        let mut of_qos: BTreeMap<&(Scope, Measure), (&str, u64)> = BTreeMap::new();
        for qos in partition_qos.into_iter().chain([&*job.qos]) {
            for (key, &most) in self.qos.get(qos).into_iter().flatten() {
                let entry = of_qos.entry(key).or_insert((qos, most));
                if most > entry.1 {
                    *entry = (qos, most);
                }
            }
        }

        let own = self
            .users
            .get(&known.association)
            .map(|rules| (Pool::Association(known.association), rules));
        let account = |name: &'a str| self.accounts.get_key_value(name);
        let ancestors = iter::successors(account(&job.account), |(_, (_, parent))| account(parent))
            .take(MAX_DEPTH);
        let associations = own
            .into_iter()
            .chain(ancestors.map(|(name, (rules, _))| (Pool::Account(name.clone()), rules)));

        let mut limits = Vec::new();
        for (pool, rules) in associations {
            for ((scope, measure), &most) in
                rules.iter().filter(|(key, _)| !of_qos.contains_key(key))
            {
                let pool = (*scope != Scope::Job).then(|| pool.clone());
                limits.push(Limit {
                    pool,
                    measure: measure.clone(),
                    most,
                    reason: association_reason(*scope, measure),
                });
            }
        }
        for ((scope, measure), (qos, most)) in of_qos {
            let pool = match scope {
                Scope::Job => None,
                Scope::User => Some(Pool::QosAndUser(qos.to_owned(), job.user.clone())),
                Scope::Account => Some(Pool::QosAndAccount(qos.to_owned(), job.account.clone())),
                Scope::Group => Some(Pool::Qos(qos.to_owned())),
            };
            limits.push(Limit {
                pool,
                measure: measure.clone(),
                most,
                reason: qos_reason(*scope, measure),
            });
        }
        limits
    }
}

impl Measure {
    /// How much of it a job has, given the job's resources.
    pub(crate) fn of(&self, job: &Job, resources: &Resources) -> u64 {
        match self {
            Self::Jobs => 1,
            Self::Minutes => job.limit_minutes().unwrap_or(0),
            Self::Cpus => resources.cpus,
            Self::Memory => resources.memory_mb,
            Self::Nodes => job.request.min_nodes.max(job.allocation.len() as u64),
            Self::Gres { name, kind } => Gres::total(&resources.gres, name, kind.as_deref()),
            Self::Licence(wanted) => {
                let counts = job
                    .licences
                    .iter()
                    .filter(|(name, _)| name == wanted)
                    .map(|(_, count)| *count);
                counts.fold(0, u64::saturating_add)
            }
        }
    }

    fn read(tres: &str) -> Option<Self> {
        Some(match tres.split_once('/') {
            Some(("license", name)) => Self::Licence(name.to_owned()),
            Some(("gres", gres)) => {
                let (name, kind) = gres
                    .split_once(':')
                    .map_or((gres, None), |(name, kind)| (name, Some(kind)));
                Self::Gres {
                    name: name.to_owned(),
                    kind: kind.map(str::to_owned),
                }
            }
            None if tres == "cpu" => Self::Cpus,
            None if tres == "mem" => Self::Memory,
            None if tres == "node" => Self::Nodes,
            _ => return None,
        })
    }
}

/// A limit is written as `8(3)`, with its use in parentheses, or as `N(3)` where there is none.
fn rules(line: Line<'_>) -> Rules {
    let limit = |value: &str| before_parenthesis(value).parse::<u64>().ok();

    let mut rules = Rules::new();
    for (key, scope, measure) in [
        ("GrpJobs", Scope::Group, Measure::Jobs),
        ("MaxJobs", Scope::User, Measure::Jobs),
        ("MaxJobsPU", Scope::User, Measure::Jobs),
        ("MaxJobsPA", Scope::Account, Measure::Jobs),
        ("MaxWallPJ", Scope::Job, Measure::Minutes),
    ] {
        rules.extend(
            line.get(key)
                .and_then(limit)
                .map(|most| ((scope, measure), most)),
        );
    }

    for (key, scope) in [
        ("GrpTRES", Scope::Group),
        ("MaxTRESPU", Scope::User),
        ("MaxTRESPA", Scope::Account),
        ("MaxTRESPJ", Scope::Job),
    ] {
        let items = line.get(key).into_iter().flat_map(|list| list.split(','));
        for (tres, value) in items.filter_map(|item| item.split_once('=')) {
            let rule = Measure::read(tres).zip(limit(value));
            rules.extend(rule.map(|(measure, most)| ((scope, measure), most)));
        }
    }
    rules
}

fn before_parenthesis(text: &str) -> &str {
    text.split('(').next().unwrap_or(text)
}

fn association_reason(scope: Scope, measure: &Measure) -> &'static str {
    match (scope, measure) {
        (Scope::Group, Measure::Jobs) => "AssocGrpJobsLimit",
        (Scope::Group, Measure::Cpus) => "AssocGrpCpuLimit",
        (Scope::Group, Measure::Memory) => "AssocGrpMemLimit",
        (Scope::Group, Measure::Gres { .. }) => "AssocGrpGRES",
        (_, Measure::Jobs) => "AssocMaxJobsLimit",
        (_, Measure::Minutes) => "AssocMaxWallDurationPerJobLimit",
        (_, Measure::Cpus) => "AssocMaxCpuPerJobLimit",
        _ => "AssociationResourceLimit",
    }
}

fn qos_reason(scope: Scope, measure: &Measure) -> &'static str {
    match (scope, measure) {
        (Scope::Group, Measure::Jobs) => "QOSGrpJobsLimit",
        (Scope::Group, Measure::Cpus) => "QOSGrpCpuLimit",
        (Scope::Group, Measure::Gres { .. }) => "QOSGrpGRES",
        (Scope::User, Measure::Jobs) => "QOSMaxJobsPerUserLimit",
        (Scope::User, Measure::Cpus) => "QOSMaxCpuPerUserLimit",
        (Scope::User, Measure::Gres { .. }) => "QOSMaxGRESPerUser",
        (Scope::Account, Measure::Jobs) => "MaxJobsPerAccount",
        (Scope::Job, Measure::Minutes) => "QOSMaxWallDurationPerJobLimit",
        (Scope::Job, Measure::Cpus) => "QOSMaxCpuPerJobLimit",
        _ => "QOSResourceLimit",
    }
}
