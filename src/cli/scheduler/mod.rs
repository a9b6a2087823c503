//! The commands about the scheduler and Slurm.

mod adopt;
mod doctor;
mod findings;
mod hand_back;
mod keygen;
mod site_checks;
mod wiki;

use anyhow::{Context, Result};
use wikigate_core::job::Phase;
use wikigate_slurm::{Slurm, SlurmJob};

use crate::config::Settings;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Send one request to the Wiki socket
    Wiki(wiki::Wiki),
    /// Check Slurm, the gate, the key and permissions
    Doctor(doctor::Doctor),
    /// Take the jobs that Slurm already has over for the scheduler
    Adopt(adopt::Adopt),
    /// Give all jobs and nodes back to Slurm's own scheduling
    HandBack(hand_back::HandBack),
    /// Make a key for the Wiki socket
    Keygen(keygen::Keygen),
}

impl Command {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Wiki(command) => command.run(),
            Self::Doctor(command) => command.run(),
            Self::Adopt(command) => command.run(),
            Self::HandBack(command) => command.run(),
            Self::Keygen(command) => command.run(),
        }
    }
}

fn slurm_of(settings: &Settings) -> Slurm {
    Slurm::installed(settings.slurm_bin.clone(), settings.slurm_conf.clone())
}

/// The jobs that have not ended, in the partitions that the scheduler manages.
async fn managed_jobs(slurm: &Slurm, settings: &Settings) -> Result<Vec<SlurmJob>> {
    let version = slurm
        .version()
        .await
        .context("put Slurm's commands on PATH, or set slurm_bin and slurm_conf")?;
    let mut jobs = slurm.every_job(version).await?;

    jobs.retain(|known| {
        let is_managed = known
            .job
            .request
            .partitions
            .iter()
            .any(|name| !settings.exclude_partitions.contains(name));
        is_managed && !known.job.phase.is_over()
    });
    Ok(jobs)
}

/// Prints what was done to each job, and goes on after one that Slurm refuses, such as one that has just ended.
struct Progress {
    dry_run: bool,
    done: usize,
    failed: usize,
}

impl Progress {
    fn new(dry_run: bool) -> Self {
        Self {
            dry_run,
            done: 0,
            failed: 0,
        }
    }

    /// `work` is not run in a dry run.
    async fn job(
        &mut self,
        known: &SlurmJob,
        what: &str,
        work: impl Future<Output = wikigate_slurm::Result<()>>,
    ) -> Result<()> {
        let outcome = if self.dry_run { Ok(()) } else { work.await };
        let text = match outcome {
            Ok(()) => {
                self.done += 1;
                what.to_owned()
            }
            Err(refusal @ wikigate_slurm::Error::Refused(_)) => {
                self.failed += 1;
                refusal.to_string()
            }
            Err(error) => return Err(error.into()),
        };
        super::output::line(format!(
            "{}: {}",
            known.job.id,
            super::output::printable(&text)
        ))
    }

    fn finish(self, verb: &str) -> Result<()> {
        let tense = if self.dry_run { "would be" } else { "were" };
        super::output::line(format!("{} jobs {tense} {verb}", self.done))?;
        anyhow::ensure!(
            self.failed == 0,
            "Slurm refused {} jobs: run the command again",
            self.failed
        );
        Ok(())
    }
}

/// A completing job may be on its way back to the queue, and Slurm lets nobody change it meanwhile.
fn require_settled(known: &SlurmJob) -> wikigate_slurm::Result<()> {
    if known.job.phase != Phase::Completing {
        return Ok(());
    }
    let why = "it cannot be changed while it is completing";
    Err(wikigate_slurm::Error::Refused(why.to_owned()))
}
