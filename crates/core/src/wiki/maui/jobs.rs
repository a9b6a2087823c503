//! GETJOBS for Maui.

use foldhash::HashMap;

use super::{
    CpuCaps, Excess, View,
    active::Tasks,
    limits::{MAX_LIST_BYTES, MAX_TASKS},
    offer::{Offer, Task},
    places::Places,
    record::{Recollection, put_credentials},
    shapes::Offers,
};
use crate::{
    job::{
        Job, JobEntry, JobId, JobState, Omission, Omissions, PendingReason, Phase,
        placement::FreeResources,
    },
    wiki::{
        JobQuery, Ledger,
        ledger::Told,
        record::{JobRecords, Record},
    },
};

/// Of a reply's bytes, one part in this many is for running jobs' task lists, and one for waiting jobs' host lists.
const LIST_SHARE: usize = 5;
/// The most that it takes to tell Maui to forget one job, or to take it through another state.
const REMOVAL_BYTES: usize = 52;

pub struct JobReply {
    pub text: String,
    /// What Maui knows once it has read the reply.
    pub ledger: Ledger,
    /// The jobs without a hold that are not offered.
    pub omitted: Omissions,
    pub left_out: Vec<(Excess, usize)>,
}

impl View<'_> {
    /// `earlier` is what Maui knows before it reads the reply.
    pub fn jobs(&self, query: &JobQuery<'_>, earlier: &Ledger) -> JobReply {
        let free_resources = FreeResources::new(self.nodes.iter().copied(), query.jobs);
        let caps = CpuCaps::of(&self.nodes, &query.jobs.site);
        let mut offers = Offers::new(&free_resources, &self.vocabulary, &caps, query.now);
        let mut writer = Writer::new(self, &caps, query, earlier);

        let places = Places::assign(query.selected(), earlier, self.limits.places());
        writer.add_active(places.active.clone());
        writer.add_waiting(&places.waiting, &mut offers);
        writer.finish(&places)
    }
}

struct Writer<'w> {
    view: &'w View<'w>,
    caps: &'w CpuCaps<'w>,
    query: &'w JobQuery<'w>,
    earlier: &'w Ledger,
    ledger: Ledger,
    /// Each listed job's fields, and those of a record that must come first.
    records: Vec<(JobId, Option<&'static str>, Record)>,
    bytes_left: usize,
    omitted: HashMap<JobId, Omission>,
    cut_lists: usize,
}

impl<'w> Writer<'w> {
    fn new(
        view: &'w View<'w>,
        caps: &'w CpuCaps<'w>,
        query: &'w JobQuery<'w>,
        earlier: &'w Ledger,
    ) -> Self {
        Self {
            view,
            caps,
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

    fn add_active(&mut self, mut jobs: Vec<&Job>) {
        // The smallest go first, so that what they do not use of their part is left for the large.
        jobs.sort_by_cached_key(|job| job.allocation.tasks());

        let mut budget = self.view.limits.reply_bytes() / LIST_SHARE;
        for (job, later) in jobs.iter().zip((1..=jobs.len()).rev()) {
            // Maui resumes a job only on nodes that are in its list of hosts, if it ever had one.
            let recollection = self.recollection(job);
            let repeats_list = job.phase == Phase::Suspended && recollection.has_hosts();
            let lists = 1 + usize::from(repeats_list);

            let tasks = Tasks::of(job, (budget / later).min(MAX_LIST_BYTES) / lists);
            budget = budget.saturating_sub(tasks.bytes() * lists);
            self.cut_lists += usize::from(tasks.is_cut);

            let mut offer = self.plain_offer(job, tasks.task, tasks.count());
            if job.phase == Phase::Suspended {
                // The job has kept its memory and its GPUs, and the nodes' records show that. It needs only its CPUs.
                offer.task.memory_mb = 0;
                offer.task.swap = 0;
            }

            let mut record = recollection.begin(job, job.state(), &offer);
            record.list("TASKLIST", ":", tasks.names());
            if repeats_list {
                record.list("HOSTLIST", ":", tasks.names());
            }
            self.add(job, job.state(), &offer, record);
        }
    }

    fn add_waiting<'a>(&mut self, jobs: &[&'a Job], offers: &mut Offers<'_, 'a>) {
        // Maui chooses among the jobs that compete for a limit by starting them, and keeps room for those that lose until
        // its next round. In that round the other jobs have their turn.
        let has_lost = |job: &&Job| {
            let is_limited =
                job.competes_for_limit || matches!(job.hold, Some(PendingReason::Limit(_)));
            is_limited && self.recollection(job).is_started()
        };
        let competitors_wait = jobs.iter().any(has_lost);

        // A job that is taken back is on hold for one reply, in which Maui gives up its reservation.
        let (idle, mut held): (Vec<&Job>, Vec<&Job>) = jobs.iter().partition(|job| {
            let waits_a_round =
                self.recollection(job).is_started() || (job.competes_for_limit && competitors_wait);
            job.hold.is_none() && !waits_a_round
        });

        let mut budget = self.view.limits.reply_bytes() / LIST_SHARE;
        let mut hosts_listed = 0;
        for (job, later) in idle.iter().zip((1..=idle.len()).rev()) {
            let recollection = self.recollection(job);
            let offer = match offers.of(job, recollection.has_hosts()) {
                Ok(offer) => offer,
                Err(omission) => {
                    self.omitted.insert(job.id, omission);
                    held.push(job);
                    continue;
                }
            };

            let hosts = offer.some_hosts(hosts_listed, budget / later);
            hosts_listed += hosts.len();
            budget = budget.saturating_sub(hosts.iter().map(|name| name.len() + 1).sum());

            let mut record = recollection.begin(job, JobState::Idle, &offer);
            record.list("HOSTLIST", ":", hosts.iter());
            self.add(job, JobState::Idle, &offer, record);
        }

        for job in held {
            let offer = self.requested_offer(job);
            let record = self.recollection(job).begin(job, JobState::Hold, &offer);
            self.add(job, JobState::Hold, &offer, record);
        }
    }

    fn recollection(&self, job: &Job) -> Recollection {
        Recollection::of(job, self.earlier.get(job.id))
    }

    /// Lists a job, unless the reply has no room for its record.
    fn add(&mut self, job: &Job, state: JobState, offer: &Offer<'_>, record: Record) {
        let record = self.end(job, record);
        let Some(bytes_left) = self.bytes_left.checked_sub(record.0.len() + REMOVAL_BYTES) else {
            self.omitted
                .extend((state == JobState::Idle).then_some((job.id, Omission::QueueFull)));
            return;
        };
        self.bytes_left = bytes_left;

        let recollection = self.recollection(job);
        let description = recollection.with(job, offer);
        let told = match state {
            JobState::Idle => Told::Idle(description),
            JobState::Hold if job.hold.as_ref().is_none_or(PendingReason::keeps_age) => {
                Told::HeldBack(description)
            }
            JobState::Hold => Told::Held(description),
            _ => Told::Started(description),
        };
        self.ledger.insert(job.id, told);
        self.records
            .push((job.id, recollection.prelude(state), record));
    }

    fn finish(mut self, places: &Places<'_>) -> JobReply {
        let unlisted = places.unfinished - self.records.len();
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
        let mut records = self.removals(&places.ended);
        let mut listed = JobRecords::default();
        self.records.sort_by_key(|(id, _, _)| *id);
        for (id, prelude, record) in &self.records {
            if let Some(prelude) = prelude {
                listed.push(*id, prelude);
            }
            listed.push(*id, &record.0);
        }
        records.append(listed);

        let last = self.query.jobs.all.entries().next_back();
        let placed = || places.waiting.iter().map(|job| job.id).collect();
        let omitted = Omissions {
            of_placed: self.omitted,
            full_table: last
                .filter(|_| places.is_full)
                .map(|last| (last.id, placed())),
        };
        JobReply {
            text: records.into_reply(),
            ledger: self.ledger,
            omitted,
            left_out,
        }
    }

    /// The jobs that Maui knows and is to forget, and then any other ended jobs that there is room for.
    fn removals(&mut self, all_ended: &[&JobEntry]) -> JobRecords {
        let closed = self.ledger.close(self.earlier, self.query.jobs);
        let unknown = all_ended
            .iter()
            .filter(|entry| self.ledger.get(entry.id).is_none());
        let unknown = unknown.map(|entry| &*entry.job);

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

        let mut record = Recollection::default().begin(job, job.state(), &offer);
        record.maybe("COMPLETETIME", job.ended_at.map(|time| time.0));
        self.end(job, record)
    }

    /// The size of a job that Maui will not place, as its user gave it.
    fn requested_offer(&self, job: &Job) -> Offer<'w> {
        let task = Task {
            cpus: job.request.cpus_per_task,
            ..Task::default()
        };
        self.plain_offer(job, task, job.request.tasks.min(MAX_TASKS))
    }

    fn plain_offer(&self, job: &Job, task: Task, tasks: u64) -> Offer<'w> {
        Offer {
            class: self.view.vocabulary.class(job.partition()),
            cpu_cap: self.caps.of_partition(job.partition()),
            task,
            tasks: tasks.max(1),
            ..Offer::default()
        }
    }

    fn end(&self, job: &Job, mut record: Record) -> Record {
        if self.query.is_brief {
            let state_bytes = record.0.find(';').map_or(0, |at| at + 1);
            record.0.truncate(state_bytes);
            return record;
        }

        put_credentials(job, &mut record);
        record
    }
}
