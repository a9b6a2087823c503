//! The records of GETJOBS.

use super::{
    Dialect, HostFormat, Record, feature,
    nodes::typed_resource,
    offer::{Offer, Offers},
    records_head, word,
};
use crate::{
    hostlist::fold,
    inventory::Snapshot,
    job::{Job, JobState, Phase, TaskList},
};

const YEAR_SECONDS: u64 = 365 * 24 * 3600;

pub struct Printer<'a> {
    pub dialect: Dialect,
    pub host_format: HostFormat,
    /// Nothing has changed since the client last asked, so `STATE` is enough.
    pub brief: bool,
    pub nodes: &'a Snapshot,
}

impl Printer<'_> {
    /// A whole reply, and the number of its records.
    pub fn reply<'j>(&self, jobs: impl Iterator<Item = &'j Job>) -> (String, usize) {
        let (mut text, mut count, mut offers) = (String::new(), 0, Offers::new(self.nodes));
        for job in jobs {
            let mut record = Record::default();
            let is_offered = self.dialect == Dialect::Maui && job.state() == JobState::Idle;
            let offer = if is_offered {
                offers.of(job)
            } else {
                Some(Offer::default())
            };
            record.put(
                "STATE",
                if offer.is_none() {
                    JobState::Hold
                } else {
                    job.state()
                }
                .title(),
            );
            match self.dialect {
                _ if self.brief => {}
                Dialect::Maui => maui(job, &offer.unwrap_or_default(), &mut record),
                Dialect::Moab => self.moab(job, &mut record),
            }
            text.extend(["#", &job.id.to_string(), ":", &record.0]);
            count += 1;
        }
        (records_head(count) + &text, count)
    }

    fn moab(&self, job: &Job, record: &mut Record) {
        let pending = job.phase == Phase::Pending;
        if pending {
            let features = job
                .constraint
                .all_of()
                .map(|all| (":", all))
                .or(job.constraint.any_of().map(|any| ("|", any)));
            if let Some((separator, features)) = features {
                record.list(
                    "RFEATURES",
                    separator,
                    features.into_iter().filter_map(feature),
                );
            }
            record.put("HOSTLIST", job.shape.required().join(":"));
            record.put("STARTDATE", job.not_before.unwrap_or(job.submitted_at));
            record.put("MAXNODES", job.shape.nodes.map_or(0, |(_, most)| most));
        } else if job.phase.is_over() {
            record.maybe("EXITCODE", job.exit_code);
            record.quoted(
                "REJMESSAGE",
                Some(&*job.reason)
                    .filter(|reason| *reason != "None" && !reason.starts_with("JobHeld")),
            );
        } else if self.host_format == HostFormat::List {
            record.put("TASKLIST", listed(&job.allocation));
        } else {
            let runs = job.allocation.chunk_by(|a, b| a.1 == b.1);
            record.list(
                "TASKLIST",
                ":",
                runs.map(|run| format!("{}*{}", fold(run.iter().map(|(name, _)| name)), run[0].1)),
            );
        }
        if !job.phase.is_over() {
            record.quoted("IWD", Some(&job.directory));
        }
        let nodes = if pending {
            job.shape.nodes.map_or(1, |(least, _)| least)
        } else {
            job.allocation.len() as u64
        };
        size_and_times(
            job,
            tasks_and_cpus(job),
            (!job.phase.is_over()).then_some(nodes),
            record,
        );
        record.quoted("RCLASS", word(job.partition()).as_deref());
        record.put(
            "RMEM",
            job.memory_per_node.or(job.memory_per_cpu).unwrap_or(0),
        );
        record.put("RDISK", job.disk_mb);
        let gres = job
            .gres_per_node
            .iter()
            .chain(&job.gres_per_task)
            .chain(&job.gres_per_job);
        record.quoted(
            "GRES",
            Some(
                &gres
                    .filter_map(typed_resource)
                    .collect::<Vec<_>>()
                    .join(","),
            ),
        );
        // Moab reads directives from COMMENT, so the user's own comment stays out of it.
        let directives = [
            Some(format!(
                "NACCESSPOLICY:{}",
                if job.exclusive { "singlejob" } else { "shared" }
            )),
            job.shape.tasks_per_node.map(|count| format!("TPN:{count}")),
            job.restartable.then(|| "JOBFLAGS:RESTARTABLE".into()),
        ];
        record.quoted(
            "COMMENT",
            Some(
                &directives
                    .into_iter()
                    .flatten()
                    .collect::<Vec<_>>()
                    .join("?"),
            ),
        );
        record.quoted("ACCOUNT", word(&job.account).as_deref());
        record.quoted("WCKEY", word(&job.wckey).as_deref());
        record.maybe("COMPLETETIME", job.ended_at);
        // A user writes this, so it must be harmless even to a reader that ignores quotes.
        record.quoted(
            "NAME",
            Some(
                &job.name
                    .replace(['#', ';'], " ")
                    .chars()
                    .take(255)
                    .collect::<String>(),
            ),
        );
        owner(job, record);
    }
}

fn maui(job: &Job, offer: &Offer, record: &mut Record) {
    let pending = job.phase == Phase::Pending;
    match offer.whole_nodes {
        // To Maui, -1 is all of a node's CPUs.
        Some(count) => size_and_times(job, (count, -1), Some(count), record),
        None => size_and_times(
            job,
            tasks_and_cpus(job),
            job.shape.fixed_nodes().filter(|_| pending),
            record,
        ),
    }
    record.maybe("RCLASS", word(job.partition()));
    record.maybe("DMEM", job.memory_per_task());
    if pending {
        record.maybe("RMEM", job.memory_per_node.filter(|&memory| memory > 0));
        record.maybe("RDISK", Some(job.disk_mb).filter(|&disk| disk > 0));
        let features = job.constraint.all_of().unwrap_or_default();
        record.list("RFEATURES", ":", features.into_iter().filter_map(feature));
        record.maybe(
            "TASKPERNODE",
            offer.whole_nodes.map(|_| 1).or(job.shape.tasks_per_node),
        );
        record.put("HOSTLIST", listed(&offer.places));
    } else if !job.phase.is_over() {
        record.put("TASKLIST", listed(&job.allocation));
    }
    record.maybe("COMPLETETIME", job.ended_at);
    record.maybe("ACCOUNT", word(&job.account).map(short));
    owner(job, record);
}

/// The number of tasks, and the CPUs of each.
fn tasks_and_cpus(job: &Job) -> (u64, u64) {
    let tasks = if job.allocation.is_empty() {
        job.shape.tasks.max(1)
    } else {
        job.allocation.tasks()
    };
    (tasks, (job.shape.cpus / tasks).max(1))
}

fn size_and_times(
    job: &Job,
    (tasks, cpus): (u64, impl std::fmt::Display),
    nodes: Option<u64>,
    record: &mut Record,
) {
    record.put("UPDATETIME", job.updated_at);
    record.put(
        "WCLIMIT",
        job.limit_minutes
            .map_or(YEAR_SECONDS, |minutes| minutes.saturating_mul(60)),
    );
    record.put("TASKS", tasks);
    record.maybe("NODES", nodes);
    record.put("DPROCS", cpus);
    record.put("QUEUETIME", job.submitted_at);
    record.put("STARTTIME", job.started_at.unwrap_or(0));
}

fn owner(job: &Job, record: &mut Record) {
    record.maybe("UNAME", word(&job.user).map(short));
    record.maybe("GNAME", word(&job.group).map(short));
}

/// Maui copies names into 64 bytes without looking, and a user chooses the account's.
fn short(mut word: String) -> String {
    word.truncate(63);
    word
}

fn listed(tasks: &TaskList) -> String {
    let names = tasks
        .iter()
        .flat_map(|(name, count)| std::iter::repeat_n(&**name, *count as usize));
    names.collect::<Vec<_>>().join(":")
}
