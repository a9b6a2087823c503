//! Polling Slurm's jobs.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::{task::block_in_place, time::sleep};

use wikigate_host::{lock, now};
use wikigate_slurm::{self as slurm, Conditions, Config, Digests, Queue, SlurmJob, Version};

use super::{LONG_PATIENCE, SHORT_PATIENCE, SlurmBackend, within};
use crate::service::Result;

const INSTALLATION_LIFETIME: Duration = Duration::from_secs(60);
/// For partitions, reservations and licences, when polls of the jobs follow each other closely.
const CONDITIONS_LIFETIME: Duration = Duration::from_secs(1);
const LIMITS_LIFETIME: Duration = Duration::from_secs(10);
/// A queue with fewer jobs is read in full at every poll.
const LARGE_QUEUE: usize = 500;
/// A large queue is read in full this often, for the rare changes that its digests do not show.
const FULL_READ_INTERVAL: Duration = Duration::from_secs(60);
/// The most jobs that one command names.
pub(super) const MAX_NAMED_JOBS: usize = 1000;

/// What changes only when Slurm is reconfigured or upgraded.
pub(super) struct Installation {
    pub version: Version,
    pub config: Config,
    /// The `job_submit.lua` in force marks each job that it holds, as its first version did not.
    rules_mark_jobs: bool,
    read_at: Instant,
}

/// What one poll leaves for the next. It is forgotten after a failure or a takeover.
#[derive(Default)]
struct Memory {
    term: u64,
    conditions_read_at: Option<Instant>,
    limits_read_at: Option<Instant>,
    fully_read_at: Option<Instant>,
    digests: Option<Digests>,
}

impl SlurmBackend {
    pub(super) async fn poll_jobs(self: Arc<Self>) {
        let mut memory = Memory::default();
        loop {
            let term = self.term().await;
            if memory.term != term {
                memory = Memory {
                    term,
                    ..Memory::default()
                };
            }

            let began = Instant::now();
            let outcome = self.poll(&mut memory, began).await;
            lock(&self.jobs_health).note("Slurm", began, &outcome);
            if outcome.is_ok() {
                self.reconcile(began).await;
            } else {
                memory = Memory::default();
                self.installation.store(None);
            }
            self.rest(began, &self.poll_jobs_soon).await;
        }
    }

    async fn poll(&self, memory: &mut Memory, began: Instant) -> Result<()> {
        if !self.board.is_published_in(memory.term) {
            let records = self.journal.store().starts().await?;
            let mut queue = Queue::default();
            queue.records = records.into_iter().collect();
            *lock(&self.queue) = queue;
        }

        let installation = self.installation().await?;
        if memory
            .conditions_read_at
            .is_none_or(|at| at.elapsed() > CONDITIONS_LIFETIME)
        {
            let conditions = self.read_conditions(&installation, memory).await?;
            self.conditions.store(Arc::new(conditions));
            memory.conditions_read_at = Some(began);
        }
        self.read_jobs(installation.version, memory).await?;

        // Whether a job can run depends on the nodes.
        while !self.has_read_nodes_in(memory.term).await? {
            sleep(Duration::from_millis(10)).await;
        }

        let before = self.board.jobs();
        let conditions = self.conditions.load_full();
        block_in_place(|| {
            let jobs =
                lock(&self.queue).assess(&conditions, &self.nodes.snapshot(), &before, now());
            self.board.publish_site(
                conditions.site.clone(),
                conditions.reservations.clone(),
                conditions.licences.clone(),
            );
            self.board.publish_reading(jobs, began, memory.term);
        });

        let after = self.board.jobs();
        let has_ended = |id| after.all.get(id).is_none_or(|job| !job.phase.is_active());
        if before
            .jobs()
            .any(|job| job.phase.is_active() && has_ended(&job.id))
        {
            self.poll_nodes_soon.notify_one();
        }
        Ok(())
    }

    pub(super) async fn installation(&self) -> slurm::Result<Arc<Installation>> {
        let known = self.installation.load_full();
        if let Some(known) = known.filter(|known| known.read_at.elapsed() < INSTALLATION_LIFETIME) {
            return Ok(known);
        }

        let config = within(SHORT_PATIENCE, self.slurm.config()).await?;
        let rules_mark_jobs = config.has_lua()
            && within(SHORT_PATIENCE, self.slurm.rules_version())
                .await?
                .is_some();
        let installation = Arc::new(Installation {
            config,
            rules_mark_jobs,
            version: within(SHORT_PATIENCE, self.slurm.version()).await?,
            read_at: Instant::now(),
        });
        self.installation.store(Some(installation.clone()));
        if let Ok(mut session) = self.session.try_lock() {
            session.close();
        }
        Ok(installation)
    }

    async fn read_conditions(
        &self,
        installation: &Installation,
        memory: &mut Memory,
    ) -> slurm::Result<Conditions> {
        let config = &installation.config;
        let mut limits = self.conditions.load().limits.clone();
        if !config.enforces_limits() {
            limits = Arc::default();
        } else if memory
            .limits_read_at
            .is_none_or(|at| at.elapsed() > LIMITS_LIFETIME)
        {
            limits = Arc::new(within(LONG_PATIENCE, self.slurm.limits()).await?);
            memory.limits_read_at = Some(Instant::now());
        }

        let reads = async {
            tokio::try_join!(
                self.slurm.site(config),
                self.slurm.reservations(),
                self.slurm.licences()
            )
        };
        let (site, reservations, licences) = within(SHORT_PATIENCE, reads).await?;
        Ok(Conditions {
            site: Arc::new(site),
            reservations: reservations.into(),
            licences: licences.into(),
            limits,
            rules_mark_jobs: installation.rules_mark_jobs,
            exempt: self.settings.exclude_partitions.clone(),
        })
    }

    /// Of a large queue, only the jobs that a quick look shows to have changed are read.
    async fn read_jobs(&self, version: Version, memory: &mut Memory) -> slurm::Result<()> {
        let began = Instant::now();
        let mut earlier = memory.digests.take();
        // A reading that overlapped a command was dropped for the command's job, whatever its digest said.
        let commanded = lock(&self.queue).take_changed();
        if let Some(digests) = &mut earlier {
            digests.extend(commanded.into_iter().map(|number| (number, 0)));
        }

        let is_large = lock(&self.queue).jobs().nth(LARGE_QUEUE).is_some();
        if is_large {
            memory.digests = Some(within(LONG_PATIENCE, self.slurm.digests()).await?);
        }

        let is_recent = memory
            .fully_read_at
            .is_some_and(|at| at.elapsed() < FULL_READ_INTERVAL);
        let changed = earlier
            .filter(|_| is_recent)
            .zip(memory.digests.as_ref())
            .map(|(earlier, now)| changed(&earlier, now));
        match changed {
            Some(numbers) if numbers.is_empty() => Ok(()),
            Some(numbers) if version.filters_json() && numbers.len() <= MAX_NAMED_JOBS => {
                self.read_numbers(version, &numbers).await
            }
            _ => {
                let jobs = within(LONG_PATIENCE, self.slurm.jobs(version, None)).await?;
                self.merge(jobs, |_| true, began);
                memory.fully_read_at = Some(began);
                Ok(())
            }
        }
    }

    /// Reads the jobs with these numbers, which are sorted.
    pub(super) async fn read_numbers(
        &self,
        version: Version,
        numbers: &[u32],
    ) -> slurm::Result<()> {
        let began = Instant::now();
        let is_wanted = |number: u32| numbers.binary_search(&number).is_ok();

        let mut jobs = within(LONG_PATIENCE, self.slurm.jobs(version, Some(numbers))).await?;
        jobs.retain(|known| is_wanted(known.job.id.number));
        self.merge(jobs, is_wanted, began);
        Ok(())
    }

    fn merge(&self, jobs: Vec<SlurmJob>, was_read: impl Fn(u32) -> bool, began: Instant) {
        let moved = block_in_place(|| lock(&self.queue).merge(jobs, was_read, began));
        for id in moved {
            tracing::info!(
                "Slurm has spread job {id} over its nodes in another way than was foreseen"
            );
        }
    }
}

/// The sorted numbers of the jobs that came, went or changed.
fn changed(earlier: &Digests, now: &Digests) -> Vec<u32> {
    let different = now
        .iter()
        .filter(|(number, digest)| earlier.get(number) != Some(digest));
    let gone = earlier.keys().filter(|number| !now.contains_key(number));

    let mut numbers: Vec<u32> = different
        .map(|(number, _)| number)
        .chain(gone)
        .copied()
        .collect();
    numbers.sort_unstable();
    numbers
}
