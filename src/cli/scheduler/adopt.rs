//! `wikigate adopt`.

use anyhow::{Result, ensure};
use wikigate_core::job::{PendingReason, Phase, Site};
use wikigate_host::now;
use wikigate_slurm::{self as slurm, Change, HELD_BY_USER, Slurm, SlurmJob, gate};

use super::{Progress, managed_jobs, require_settled, slurm_of};
use crate::cli::{Local, block_on, output};

/// Releases 0.1 and 0.2 held every job, and put this before the comment of one that its owner held.
const OLD_OWNER_MARK: &str = "[held]";

/// Run it once job_submit.lua is in force. It makes the gate's reservation, and puts the jobs that were submitted earlier
/// behind the gate. Holds stay as they are. If it is cut off, run it again.
#[derive(clap::Args)]
pub struct Adopt {
    /// Say what would be done and which jobs could never start, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Also lift the holds with which that release of wikigate kept the jobs [default: 0.2]
    #[arg(long, value_name = "RELEASE", num_args = 0..=1, require_equals = true, default_missing_value = "0.2")]
    upgrade: Option<Release>,
    #[command(flatten)]
    local: Local,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Release {
    /// It did not mark the jobs that it held, so any user's hold without "[held]" is taken for its own, even a new one
    #[value(name = "0.1")]
    First,
    #[value(name = "0.2")]
    Second,
}

/// What one job needs.
struct Adoption<'a> {
    known: &'a SlurmJob,
    needs_gate: bool,
    /// Its hold is only an earlier release's.
    needs_release: bool,
    needs_unmarking: bool,
}

impl Adopt {
    pub fn run(self) -> Result<()> {
        let settings = self.local.settings()?.with_wiki_conf()?;
        let slurm = slurm_of(&settings);

        block_on(async {
            let jobs = managed_jobs(&slurm, &settings).await?;
            let site = slurm.site(&slurm.config().await?).await?;
            if !self.dry_run {
                close_gate(&slurm).await?;
            }

            let mut progress = Progress::new(self.dry_run);
            for known in &jobs {
                let adoption = Adoption::of(known, self.upgrade);
                let obstacle = obstacle(known, &site)
                    .map(|why| format!("the scheduler can never start it: {why}"));

                if adoption.is_needed() {
                    let what = obstacle.unwrap_or_else(|| adoption.result().to_owned());
                    progress
                        .job(known, &what, adoption.carry_out(&slurm))
                        .await?;
                } else if let Some(obstacle) = obstacle {
                    output::line(format!("{}: {obstacle}", known.job.id))?;
                }
            }
            progress.finish("adopted")
        })
    }
}

async fn close_gate(slurm: &Slurm) -> Result<()> {
    let (licences, reservations) = (slurm.licences().await?, slurm.reservations().await?);
    ensure!(
        slurm.close_gate(&licences, &reservations, now()).await? != gate::State::NotConfigured,
        "Slurm lacks the gate's licence: add {}:1 to Licenses in slurm.conf, and restart slurmctld",
        gate::NAME
    );
    ensure!(
        slurm
            .rules(None)
            .await?
            .is_some_and(|rules| rules.version >= gate::RULES_VERSION),
        "Slurm would not keep new jobs for the scheduler: install job_submit.lua first, and see `wikigate doctor`"
    );
    Ok(())
}

fn obstacle(known: &SlurmJob, site: &Site) -> Option<PendingReason> {
    let job = &known.job;
    let objection = |name: &String| {
        site.partition(name)
            .objection(job)
            .filter(|why| *why != PendingReason::PartitionDown)
    };
    let objections: Option<Vec<PendingReason>> =
        job.request.partitions.iter().map(objection).collect();

    let obstacle = known
        .unstartable
        .clone()
        .or(objections.and_then(|all| all.into_iter().next()));
    obstacle.filter(|_| job.phase == Phase::Pending)
}

impl<'a> Adoption<'a> {
    fn of(known: &'a SlurmJob, upgrade: Option<Release>) -> Self {
        let is_old = match upgrade {
            Some(Release::First) => !known.has_note() || known.has_old_mark(),
            Some(Release::Second) => known.has_old_mark(),
            None => false,
        };
        let has_owner_mark = is_old && known.job.comment.starts_with(OLD_OWNER_MARK);

        // Slurm changes the licences only of these, and a suspended job has priority 0 without any hold.
        let can_change =
            known.takes_gate && matches!(known.job.phase, Phase::Pending | Phase::Running);
        let is_users_hold =
            known.is_held && known.reason == HELD_BY_USER && !known.was_requeued_held;
        Self {
            known,
            needs_gate: can_change && !known.is_gated,
            needs_release: can_change && is_old && is_users_hold && !has_owner_mark,
            needs_unmarking: has_owner_mark || (is_old && known.has_old_mark()),
        }
    }

    fn is_needed(&self) -> bool {
        self.needs_gate || self.needs_release || self.needs_unmarking
    }

    fn result(&self) -> &'static str {
        let known = self.known;
        match known.job.phase {
            Phase::Pending if self.needs_release || !known.is_held => "waits for the scheduler",
            Phase::Pending if known.has_old_mark() && !self.needs_unmarking => {
                "stays held until `adopt --upgrade`"
            }
            Phase::Pending if known.reason == HELD_BY_USER => "stays held by its owner",
            Phase::Pending => "keeps its hold",
            _ => "runs on, and waits for the scheduler if it is requeued",
        }
    }

    /// In this order, no job gets past the scheduler or loses a hold if the command is cut off and run again.
    async fn carry_out(&self, slurm: &Slurm) -> slurm::Result<()> {
        let (known, id) = (self.known, self.known.job.id);
        require_settled(known)?;

        if self.needs_gate {
            slurm
                .update(id, &[gate::closing_field(&known.own_licences)])
                .await?;
        }
        if self.needs_release {
            slurm.change(id, Change::Release).await?;
        }
        if self.needs_unmarking {
            let comment = known.job.comment.strip_prefix(OLD_OWNER_MARK);

            // Without this, a second run could take the owner's hold for one of 0.1's.
            let note = comment.map(|_| "held by its owner");
            let mut fields = vec![known.note_field(note)];
            fields.extend(
                comment.map(|own| format!("Comment={}", own.strip_prefix(' ').unwrap_or(own))),
            );
            slurm.update(id, &fields).await?;
        }
        Ok(())
    }
}
