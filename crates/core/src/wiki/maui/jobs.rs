//! GETJOBS for Maui.

use std::iter;

use foldhash::HashMap;

use super::{
    Excess, View,
    active::Tasks,
    limits::{MAX_TASKS, short_word},
    offer::{Offer, Task},
    shapes::Offers,
};
use crate::{
    job::{Job, JobId, JobState, Omission, Phase, placement::Rooms},
    wiki::{
        JobQuery, Ledger,
        checksum::Crc,
        ledger::{Description, Told},
        record::{JobRecords, Record},
    },
};

/// Of a reply's bytes, one part in this many is for running jobs' task lists, and one for waiting jobs' host lists.
const LIST_SHARE: usize = 5;
/// Of Maui's places, one in this many is kept for waiting jobs, however many are running.
const WAITING_SHARE: usize = 8;
/// The most that it takes to tell Maui to forget one job.
const REMOVAL_BYTES: usize = 40;

pub struct JobReply {
    pub text: String,
    /// What Maui knows once it has read the reply.
    pub ledger: Ledger,
    /// The jobs without a hold that are not offered.
    pub omitted: HashMap<JobId, Omission>,
    pub left_out: Vec<(Excess, usize)>,
}

impl View<'_> {
    /// `earlier` is what Maui knows before it reads the reply.
    pub fn jobs(&self, query: &JobQuery<'_>, earlier: &Ledger) -> JobReply {
        let rooms = Rooms::new(self.nodes.iter().copied(), query.jobs);
        let mut offers = Offers::new(&rooms, &self.vocabulary, query.now);
        let mut writer = Writer::new(self, query, earlier);

        let in_state = |state| query.selected().filter(move |job| job.state() == state);
        let active: Vec<_> = query
            .selected()
            .filter(|job| job.phase.is_active())
            .collect();
        let idle = in_turns(in_state(JobState::Idle));

        let kept_places = idle.len().min(self.limits.places() / WAITING_SHARE);
        writer.add_active(&active[..active.len().min(self.limits.places() - kept_places)]);
        writer.add_idle(&idle, &mut offers);

        // Jobs that cannot start are listed only for the administrator's sake, so they take what places are left.
        let omitted: Vec<_> = idle
            .iter()
            .filter(|job| writer.omitted.contains_key(&job.id))
            .copied()
            .collect();
        for job in in_state(JobState::Hold).chain(omitted) {
            writer.add_held(job);
        }
        writer.finish()
    }
}

/// The jobs in an order in which each user, in each partition, gets a place before any gets a second.
fn in_turns<'j>(jobs: impl Iterator<Item = &'j Job>) -> Vec<&'j Job> {
    let mut counts: HashMap<(&str, &str), usize> = HashMap::default();
    let mut turns = Vec::new();
    for job in jobs {
        let count = counts.entry((&job.user, job.partition())).or_default();
        turns.push((*count, job));
        *count += 1;
    }

    turns.sort_by_key(|(turn, _)| *turn);
    turns.into_iter().map(|(_, job)| job).collect()
}

struct Writer<'w> {
    view: &'w View<'w>,
    query: &'w JobQuery<'w>,
    earlier: &'w Ledger,
    ledger: Ledger,
    /// Each listed job's fields, and whether Maui must first forget the job.
    records: Vec<(JobId, bool, Record)>,
    bytes_left: usize,
    omitted: HashMap<JobId, Omission>,
    cut_lists: usize,
}

impl<'w> Writer<'w> {
    fn new(view: &'w View<'w>, query: &'w JobQuery<'w>, earlier: &'w Ledger) -> Self {
        Self {
            view,
            query,
            earlier,
            ledger: Ledger::default(),
            records: Vec::new(),
            bytes_left: view
                .limits
                .reply_bytes()
                .saturating_sub(earlier.count() * REMOVAL_BYTES),
            omitted: HashMap::default(),
            cut_lists: 0,
        }
    }

    fn add_active(&mut self, jobs: &[&Job]) {
        // The smallest go first, so that what they do not use of their part is left for the large.
        let mut jobs = jobs.to_vec();
        jobs.sort_by_cached_key(|job| job.allocation.tasks());

        let mut budget = self.view.limits.reply_bytes() / LIST_SHARE;
        for (job, later) in jobs.iter().zip((1..=jobs.len()).rev()) {
            let tasks = Tasks::of(job, budget / later);
            budget = budget.saturating_sub(tasks.bytes());
            self.cut_lists += usize::from(tasks.is_cut);

            let mut record = self.begin(
                job,
                job.state(),
                &self.plain_offer(job, tasks.task, tasks.count()),
            );
            let names = tasks
                .places
                .iter()
                .flat_map(|(name, count)| iter::repeat_n(name, *count as usize));
            record.list("TASKLIST", ":", names);
            self.add(job, Told::Active, record);
        }
    }

    fn add_idle<'a>(&mut self, jobs: &[&'a Job], offers: &mut Offers<'_, 'a>) {
        let mut budget = self.view.limits.reply_bytes() / LIST_SHARE;
        let mut hosts_listed = 0;
        for (job, later) in jobs.iter().zip((1..=jobs.len()).rev()) {
            let offer = if self.is_full() {
                Err(Omission::QueueFull)
            } else {
                offers.of(job)
            };
            let offer = match offer {
                Ok(offer) => offer,
                Err(omission) => {
                    self.omitted.insert(job.id, omission);
                    continue;
                }
            };

            let places_left = self.view.limits.places() - self.records.len();
            let hosts = offer.some_hosts(hosts_listed, budget / later.min(places_left));
            hosts_listed += hosts.len();
            budget = budget.saturating_sub(hosts.iter().map(|name| name.len() + 1).sum());

            let mut record = self.begin(job, JobState::Idle, &offer);
            record.list("HOSTLIST", ":", hosts.iter());
            self.add(job, Told::Idle(describe(job, &offer)), record);
            if self.ledger.get(job.id).is_none() {
                self.omitted.insert(job.id, Omission::QueueFull);
            }
        }
    }

    fn add_held(&mut self, job: &Job) {
        if self.is_full() {
            return;
        }

        let offer = self.requested_offer(job);
        let description = describe(job, &offer);
        let told = match &job.hold {
            Some(hold) if !hold.keeps_age() => Told::Held(description),
            _ => Told::HeldBack(description),
        };
        self.add(job, told, self.begin(job, JobState::Hold, &offer));
    }

    fn is_full(&self) -> bool {
        self.records.len() >= self.view.limits.places() || self.bytes_left < 1024
    }

    /// Lists a job, unless the reply has no room for its record.
    fn add(&mut self, job: &Job, told: Told, record: Record) {
        let record = self.end(job, record);
        let Some(bytes_left) = self.bytes_left.checked_sub(record.0.len() + REMOVAL_BYTES) else {
            return;
        };
        self.bytes_left = bytes_left;

        let earlier = self.earlier.get(job.id);
        let starts_afresh = earlier.is_some_and(|earlier| told.needs_fresh_start_after(earlier));
        let kept = earlier.filter(|_| !starts_afresh);
        self.ledger
            .insert(job.id, kept.map_or(told, |earlier| told.on_top_of(earlier)));
        self.records.push((job.id, starts_afresh, record));
    }

    fn finish(mut self) -> JobReply {
        let unlisted = self
            .query
            .selected()
            .filter(|job| !job.phase.is_over())
            .count()
            - self.records.len();
        let too_large = self
            .omitted
            .values()
            .filter(|why| **why == Omission::TooLarge)
            .count();
        let left_out = vec![
            (Excess::Jobs, unlisted),
            (Excess::LargeJobs, too_large),
            (Excess::TaskLists, self.cut_lists),
        ];

        // Jobs that leave come first, since they free the places of those that arrive.
        let mut records = self.leavers();
        let mut listed = JobRecords::default();
        self.records.sort_by_key(|(id, _, _)| *id);
        for (id, starts_afresh, record) in &self.records {
            if *starts_afresh {
                listed.push(*id, "STATE=Vacated;");
            }
            listed.push(*id, &record.0);
        }
        records.append(listed);

        JobReply {
            text: records.into_reply(),
            ledger: self.ledger,
            omitted: self.omitted,
            left_out,
        }
    }

    /// The jobs that Maui knows and is to forget, and then any other ended jobs that there is room for.
    fn leavers(&mut self) -> JobRecords {
        let closed = self.ledger.close(self.earlier, self.query.jobs);
        let unknown = self
            .query
            .selected()
            .filter(|job| job.phase.is_over() && self.ledger.get(job.id).is_none());

        let mut records = JobRecords::default();
        for (id, ended) in closed {
            let record = ended
                .map(|job| self.ended(job))
                .filter(|record| record.0.len() <= self.bytes_left);
            self.bytes_left -= record.as_ref().map_or(0, |record| record.0.len());

            let state = ended.map_or(JobState::Removed, Job::state).title();
            records.push(
                id,
                &record.map_or_else(|| format!("STATE={state};"), |record| record.0),
            );
        }
        for job in unknown {
            let record = self.ended(job);
            let Some(bytes_left) = self.bytes_left.checked_sub(record.0.len() + REMOVAL_BYTES)
            else {
                break;
            };
            self.bytes_left = bytes_left;
            records.push(job.id, &record.0);
        }
        records
    }

    fn ended(&self, job: &Job) -> Record {
        let offer = if job.allocation.is_empty() {
            self.requested_offer(job)
        } else {
            let tasks = Tasks::of(job, usize::MAX);
            self.plain_offer(job, tasks.task, tasks.count())
        };

        let mut record = self.begin(job, job.state(), &offer);
        record.maybe("COMPLETETIME", job.ended_at.map(|time| time.0));
        self.end(job, record)
    }

    /// The size of a job that Maui will not place, as its user gave it.
    fn requested_offer(&self, job: &Job) -> Offer<'static> {
        let task = Task {
            cpus: Some(job.request.cpus_per_task),
            ..Task::default()
        };
        self.plain_offer(job, task, job.request.tasks.min(MAX_TASKS))
    }

    fn plain_offer(&self, job: &Job, task: Task, tasks: u64) -> Offer<'static> {
        let class = self.view.vocabulary.class(job.partition());
        Offer {
            class,
            task,
            tasks: tasks.max(1),
            ..Offer::default()
        }
    }

    /// A record up to its list of nodes.
    fn begin(&self, job: &Job, state: JobState, offer: &Offer<'_>) -> Record {
        let positive = |amount: u64| (amount > 0).then_some(amount.min(i32::MAX as u64));
        // To Maui, -1 is all of a node's CPUs.
        let cpus = offer
            .task
            .cpus
            .map_or(-1, |cpus| cpus.min(i32::MAX as u64) as i64);

        let mut record = Record::default();
        record.put("STATE", state.title());
        record.size_and_times(
            job,
            offer.tasks,
            offer.is_per_node.then_some(offer.tasks),
            cpus,
        );
        record.maybe("RCLASS", offer.class.as_ref());
        record.maybe("DMEM", positive(offer.task.memory_mb));
        record.maybe("DSWAP", positive(offer.task.swap));
        if job.phase == Phase::Pending {
            record.maybe(
                "RMEM",
                positive(offer.min_memory_mb).filter(|&least| least > offer.task.memory_mb),
            );
            record.maybe("RDISK", positive(offer.min_disk_mb));
            record.list("RFEATURES", ":", offer.features.iter());
            record.maybe("TASKPERNODE", offer.is_per_node.then_some(1));
        }
        record
    }

    fn end(&self, job: &Job, mut record: Record) -> Record {
        if self.query.is_brief {
            let state_bytes = record.0.find(';').map_or(0, |at| at + 1);
            record.0.truncate(state_bytes);
            return record;
        }

        record.maybe("ACCOUNT", short_word(&job.account));
        record.maybe("UNAME", short_word(&job.user));
        record.maybe("GNAME", short_word(&job.group));
        // Maui checks a QOS against the user and group that it has read so far.
        record.maybe("QOS", short_word(&job.qos));
        record
    }
}

fn describe(job: &Job, offer: &Offer<'_>) -> Description {
    let sent = [
        offer.is_per_node,
        offer.task.memory_mb > 0,
        offer.task.swap > 0,
        offer.min_memory_mb > offer.task.memory_mb,
        offer.min_disk_mb > 0,
        !offer.features.is_empty(),
        !offer.hosts.is_empty(),
    ];
    let credentials = [offer.class.as_deref().unwrap_or_default(), &job.account].join(" ");
    let failures = job.failed_start.as_ref().map_or(0, |failed| failed.count);

    Description {
        attributes: sent
            .into_iter()
            .fold(0, |bits, is_sent| bits << 1 | u8::from(is_sent)),
        credentials: Crc::of(credentials.as_bytes()).value(),
        tries: job.restarts + u64::from(failures),
    }
}
