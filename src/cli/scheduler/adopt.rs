use anyhow::{Result, ensure};
use wikigate_core::job::Phase;
use wikigate_slurm::{self as slurm, HELD_BY_USER, Slurm, SlurmJob};

use super::{Progress, managed_jobs, slurm_of};
use crate::cli::{Local, block_on};

/// Run it once job_submit.lua is in force, and before the scheduler connects. It holds the jobs that were submitted
/// earlier for the scheduler, and keeps the holds of their owners. Running it again does no harm.
#[derive(clap::Args)]
pub struct Adopt {
    /// Say what would be done, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// The jobs were held by the job_submit.lua of wikigate 0.1, so a hold without its mark is not an owner's
    #[arg(long)]
    upgrade: bool,
    #[command(flatten)]
    local: Local,
}

impl Adopt {
    pub fn run(self) -> Result<()> {
        let settings = self.local.settings()?;
        let slurm = slurm_of(&settings);

        block_on(async {
            let jobs = managed_jobs(&slurm, &settings).await?;
            ensure!(
                self.dry_run || slurm.config().await?.has_lua(),
                "Slurm would go on starting new jobs by itself: install job_submit.lua first, and see `wikigate doctor`"
            );

            let mut progress = Progress::new(self.dry_run);
            for known in jobs.iter().filter(|known| needs_adopting(known)) {
                let owner_holds = is_held_by_owner(known) && !self.upgrade;
                let what = match known.job.phase {
                    _ if owner_holds || known.owner_holds() => "stays held by its owner",
                    _ if known.is_parked() => "keeps its hold",
                    Phase::Pending => "waits for the scheduler",
                    _ => "runs on, and waits for the scheduler if it is requeued",
                };
                progress
                    .job(known, what, adopt(&slurm, known, owner_holds))
                    .await?;
            }
            progress.finish("adopted")
        })
    }
}

/// A hold would let a job's steps run before its prolog is over. The gateway holds such a job afterwards.
pub(super) fn needs_adopting(known: &SlurmJob) -> bool {
    !known.is_adopted() && known.reason != slurm::IN_PROLOG
}

/// Before a job is adopted, a user's hold on it can only be its owner's.
fn is_held_by_owner(known: &SlurmJob) -> bool {
    known.is_held && known.reason == HELD_BY_USER && known.job.phase == Phase::Pending
}

/// In this order, a job is never taken for its owner's hold if the command is cut off and run again.
async fn adopt(slurm: &Slurm, known: &SlurmJob, owner_holds: bool) -> slurm::Result<()> {
    if owner_holds {
        slurm.set_owner_hold(known, true).await?;
    }
    slurm.mark_adopted(known).await?;
    if !known.is_held {
        slurm.hold_for_scheduler(&[known.job.id]).await?;
    }
    Ok(())
}
