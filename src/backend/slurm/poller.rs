//! Reading Slurm's jobs, and all else that decides whether they can start.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::{
    sync::{mpsc, oneshot},
    time::sleep,
};
use wikigate_host::{lock, now};
use wikigate_slurm::{self as slurm, Conditions, Config, Digests, Version, gate};

use super::{
    Context, await_term,
    messages::{Feedback, Input, Reading},
    short_interval,
};
use crate::service::{Error, Result};

const INSTALLATION_LIFETIME: Duration = Duration::from_secs(60);
const LIMITS_LIFETIME: Duration = Duration::from_secs(10);
/// A queue with fewer jobs is read in full once in every `poll_interval`.
const LARGE_QUEUE: usize = 500;
/// A large queue is read in full this often, for the rare changes that its digests do not show.
const FULL_READ_INTERVAL: Duration = Duration::from_secs(60);
/// The most jobs that one command names.
const MAX_NAMED_JOBS: usize = 1000;

pub(super) struct Poller {
    context: Arc<Context>,
    driver: mpsc::Sender<Input>,
    memory: Memory,
    has_seen_gate: bool,
}

/// What one poll leaves for the next. It is forgotten after a failure or a takeover.
#[derive(Default)]
struct Memory {
    term: u64,
    installation: Option<Installation>,
    conditions: Arc<Conditions>,
    conditions_read_at: Option<Instant>,
    limits_read_at: Option<Instant>,
    fully_read_at: Option<Instant>,
    digests: Digests,
    feedback: Feedback,
}

/// What changes only when Slurm is reconfigured or upgraded.
#[derive(Clone)]
struct Installation {
    version: Version,
    config: Config,
    has_rules: bool,
    read_at: Instant,
}

impl Poller {
    pub fn new(context: Arc<Context>, driver: mpsc::Sender<Input>) -> Self {
        Self {
            context,
            driver,
            memory: Memory::default(),
            has_seen_gate: false,
        }
    }

    pub async fn run(mut self) {
        loop {
            let term = await_term(&self.context.journal).await;
            if self.memory.term != term {
                self.memory = Memory {
                    term,
                    ..Memory::default()
                };
            }

            let began = Instant::now();
            let outcome = self.poll(began).await;
            if outcome.is_err() {
                self.memory = Memory::default();
            }

            let Context {
                settings,
                job_polls,
                ..
            } = &*self.context;
            lock(&job_polls.health).note("Slurm", began, &outcome);
            let interval = if self.memory.feedback.awaits_ends {
                short_interval(began, settings)
            } else {
                settings.poll_interval.0
            };
            job_polls.rest(began, interval, settings).await;
        }
    }

    async fn poll(&mut self, began: Instant) -> Result<()> {
        let installation = self.installation().await?;
        let mut reading = Reading {
            term: self.memory.term,
            version: installation.version,
            ..Reading::default()
        };

        if is_older(
            self.memory.conditions_read_at,
            self.context.settings.poll_interval.0,
        ) {
            self.read_conditions(&installation, &mut reading).await?;
            self.memory.conditions_read_at = Some(began);
        }
        reading.conditions = self.memory.conditions.clone();
        self.read_jobs(&mut reading).await?;

        // Whether a job can run depends on the nodes.
        while !self
            .context
            .nodes
            .were_read_in(reading.term, &self.context.journal)
            .await?
        {
            sleep(Duration::from_millis(10)).await;
        }

        // If the driver is gone, the answer is dropped with the reading.
        let (answer, answered) = oneshot::channel();
        let _ = self
            .driver
            .send(Input::Reading(Box::new(reading), answer))
            .await;
        let stopped = |_| Error::Unavailable("the gateway has stopped following Slurm".to_owned());
        self.memory.feedback = answered.await.map_err(stopped)??;
        Ok(())
    }

    async fn installation(&mut self) -> slurm::Result<Installation> {
        // Rules that have just been installed are not waited for.
        let known = self.memory.installation.clone();
        let lifetime = |known: &Installation| {
            if known.config.has_lua() && !known.has_rules {
                self.context.settings.poll_interval.0
            } else {
                INSTALLATION_LIFETIME
            }
        };
        if let Some(known) = known.filter(|known| known.read_at.elapsed() < lifetime(known)) {
            return Ok(known);
        }

        let slurm = &self.context.slurm;
        let config = slurm.config().await?;
        let verdict = if config.has_lua() {
            slurm.rules(None).await?
        } else {
            None
        };
        let installation = Installation {
            version: slurm.version().await?,
            config,
            has_rules: verdict.is_some_and(|verdict| verdict.version >= gate::RULES_VERSION),
            read_at: Instant::now(),
        };
        Ok(self.memory.installation.insert(installation).clone())
    }

    async fn read_conditions(
        &mut self,
        installation: &Installation,
        reading: &mut Reading,
    ) -> slurm::Result<()> {
        let slurm = &self.context.slurm;
        let config = &installation.config;
        let mut limits = self.memory.conditions.limits.clone();
        if !config.enforces_limits() {
            limits = Arc::default();
        } else if is_older(self.memory.limits_read_at, LIMITS_LIFETIME) {
            limits = Arc::new(slurm.limits().await?);
            self.memory.limits_read_at = Some(Instant::now());
        }

        let (site, reservations, mut licences) =
            tokio::try_join!(slurm.site(config), slurm.reservations(), slurm.licences())?;
        let gate_state = slurm.close_gate(&licences, &reservations, now()).await?;
        reading.was_gate_open = gate_state == gate::State::Open;
        if reading.was_gate_open && self.has_seen_gate {
            tracing::warn!(
                "the reservation `{}` was missing, and has been made again",
                gate::NAME
            );
        }
        self.has_seen_gate = gate_state != gate::State::NotConfigured;

        let (own, reservations): (Vec<_>, Vec<_>) =
            reservations.into_iter().partition(gate::is_own);
        reading.own_reservations = own
            .into_iter()
            .map(|reservation| reservation.name)
            .collect();
        licences.retain(|licence| licence.name != gate::NAME);

        self.memory.conditions = Arc::new(Conditions {
            site: Arc::new(site),
            reservations: reservations.into(),
            licences: licences.into(),
            limits,
            has_rules: installation.has_rules,
            exempt: self.context.settings.exclude_partitions.clone(),
        });
        Ok(())
    }

    /// Between full reads, only the jobs that a quick look shows to have changed are read.
    async fn read_jobs(&mut self, reading: &mut Reading) -> slurm::Result<()> {
        let (slurm, memory) = (&self.context.slurm, &mut self.memory);
        reading.began = Instant::now();

        // A reading that overlapped a command was dropped for the command's job, whatever its digest said.
        let commanded = memory.feedback.commanded.drain();
        memory.digests.extend(commanded.map(|number| (number, 0)));
        let digests = slurm.digests().await?;
        let changed = changed(&memory.digests, &digests);
        memory.digests = digests;

        let interval = if memory.feedback.job_count > LARGE_QUEUE {
            FULL_READ_INTERVAL
        } else {
            self.context.settings.poll_interval.0
        };
        let can_name_them = reading.version.filters_json() && changed.len() <= MAX_NAMED_JOBS;
        if is_older(memory.fully_read_at, interval) || !(changed.is_empty() || can_name_them) {
            reading.jobs = slurm.jobs(reading.version, None).await?;
            memory.fully_read_at = Some(reading.began);
            return Ok(());
        }

        if !changed.is_empty() {
            reading.jobs = slurm.jobs(reading.version, Some(&changed)).await?;
        }
        reading.numbers = Some(changed);
        Ok(())
    }
}

fn is_older(read_at: Option<Instant>, lifetime: Duration) -> bool {
    read_at.is_none_or(|at| at.elapsed() >= lifetime)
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
