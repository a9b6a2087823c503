//! `wikigate hand-back`.

use anyhow::{Context, Result, bail, ensure};
use foldhash::HashMap;
use wikigate_core::{
    actor::Actor,
    job::{JobId, Phase},
};
use wikigate_host::random_hex;
use wikigate_slurm::{
    self as slurm, Change, Slurm, SlurmJob, gate,
    start::{Stage, StartRecord},
};

use super::{Progress, managed_jobs, require_settled, slurm_of};
use crate::{
    cli::{Local, block_on, output},
    config::Settings,
    service::Services,
    store::Store,
};

/// First stop every gateway that runs with --slurm, and take job_submit.lua's rules out. Then run this with the gateway's
/// settings. Each job gets the request that its owner gave it and loses the gate's licence, and the gate's reservation is
/// deleted. Holds stay as they are. The nodes stay in the inventory, and become the operators' again.
#[derive(clap::Args)]
pub struct HandBack {
    /// Say what would be done, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    local: Local,
}

impl HandBack {
    pub fn run(self) -> Result<()> {
        let settings = self.local.settings()?.with_wiki_conf()?;
        block_on(self.hand_back(settings))
    }

    async fn hand_back(&self, mut settings: Settings) -> Result<()> {
        let slurm = slurm_of(&settings);
        let mut progress = Progress::new(self.dry_run);
        if self.dry_run {
            let jobs = managed_jobs(&slurm, &settings).await?;
            hand_jobs_back(&slurm, &jobs, &HashMap::default(), &mut progress).await?;
            return progress.finish("handed back");
        }

        require_rules_gone(&slurm).await?;
        let store = open_store(&settings)
            .await
            .context("stop the gateway first")?;
        require_no_follower(&store, &settings).await?;

        let records = store.starts().await?.into_iter().collect();
        gate_pinned_jobs(&slurm, &settings, &records).await?;

        let jobs = managed_jobs(&slurm, &settings).await?;
        hand_jobs_back(&slurm, &jobs, &records, &mut progress).await?;
        if progress.failed == 0 {
            forget_starts(&store, &records).await?;
            delete_reservations(&slurm).await?;
        }

        // The services are opened as those of a gateway that does not follow Slurm, and that nobody can reach.
        settings.slurm = false;
        let services =
            Services::open(settings, store, &random_hex(24)?, "hand-back".to_owned()).await?;
        services
            .inventory
            .release_slurms_nodes(&Actor::Gateway)
            .await?;
        services.close().await;

        output::line("The nodes are no longer Slurm's")?;
        progress.finish("handed back")
    }
}

/// A gateway that stopped during a start may have left a job pinned to its nodes and past the gate. Its fields can be put
/// back only while it cannot start.
async fn gate_pinned_jobs(
    slurm: &Slurm,
    settings: &Settings,
    records: &HashMap<JobId, StartRecord>,
) -> Result<()> {
    for known in managed_jobs(slurm, settings).await? {
        if is_pinned(&known, records) && !known.is_gated {
            slurm
                .update(known.job.id, &[gate::closing_field(&known.own_licences)])
                .await?;
        }
    }
    Ok(())
}

fn record_of<'a>(
    known: &SlurmJob,
    records: &'a HashMap<JobId, StartRecord>,
) -> Option<&'a StartRecord> {
    records
        .get(&known.job.id)
        .filter(|record| record.is_of(&known.job))
}

fn is_pinned(known: &SlurmJob, records: &HashMap<JobId, StartRecord>) -> bool {
    let is_changed =
        record_of(known, records).is_some_and(|record| record.stage != Stage::Restored);
    is_changed && known.job.phase == Phase::Pending
}

async fn delete_reservations(slurm: &Slurm) -> Result<()> {
    for reservation in slurm.reservations().await?.into_iter().filter(gate::is_own) {
        slurm.delete_reservation(&reservation.name).await?;
    }
    Ok(())
}

async fn forget_starts(store: &Store, records: &HashMap<JobId, StartRecord>) -> Result<()> {
    let mut writing = store.write().await?;
    for id in records.keys() {
        writing.remove_start(*id).await?;
    }
    Ok(writing.commit().await?)
}

async fn open_store(settings: &Settings) -> Result<Store> {
    Ok(Store::open(
        settings.database.as_deref(),
        &settings.state_dir()?,
        &random_hex(4)?,
    )
    .await?)
}

async fn require_rules_gone(slurm: &Slurm) -> Result<()> {
    ensure!(
        slurm.rules(None).await?.is_none(),
        "new jobs are still kept for the scheduler: take wikigate's rules out of job_submit.lua"
    );
    Ok(())
}

/// A replica that was killed leaves its name on the lease, so a name counts only if the lease is still being renewed.
async fn require_no_follower(store: &Store, settings: &Settings) -> Result<()> {
    let before = store.lease("slurm").await?;
    if !store.is_shared() || before.holder.is_empty() {
        return Ok(());
    }

    tokio::time::sleep(settings.takeover_after.0 / 2).await;
    let after = store.lease("slurm").await?;
    if after != before && !after.holder.is_empty() {
        bail!(
            "the replica {} still follows Slurm: stop it first",
            after.replica
        );
    }
    Ok(())
}

async fn hand_jobs_back(
    slurm: &Slurm,
    jobs: &[SlurmJob],
    records: &HashMap<JobId, StartRecord>,
    progress: &mut Progress,
) -> Result<()> {
    let has_traces = |known: &&SlurmJob| {
        known.is_gated || known.has_note() || record_of(known, records).is_some()
    };
    for known in jobs.iter().filter(has_traces) {
        let what = match known.job.phase {
            Phase::Pending if known.is_held => "keeps its hold",
            Phase::Pending => "waits for Slurm",
            Phase::Suspended => {
                "is suspended, and Slurm lets it keep the gate's licence until it is resumed"
            }
            _ => "runs on",
        };
        progress
            .job(known, what, hand_job_back(slurm, known, records))
            .await?;
    }
    Ok(())
}

async fn hand_job_back(
    slurm: &Slurm,
    known: &SlurmJob,
    records: &HashMap<JobId, StartRecord>,
) -> slurm::Result<()> {
    require_settled(known)?;

    let id = known.job.id;
    let record = record_of(known, records);
    if let Some(record) = record.filter(|_| is_pinned(known, records) && known.is_gated) {
        slurm
            .update(id, &record.restoring_fields(known.job.restarts))
            .await?;
    }

    // A start sets the job's priority by hand, and a release lets Slurm work it out again.
    if record.is_some() && !known.is_held {
        slurm.change(id, Change::Release).await?;
    }

    let mut fields = Vec::new();
    if known.is_gated && matches!(known.job.phase, Phase::Pending | Phase::Running) {
        fields.push(gate::opening_field(&known.own_licences));
    }
    if known.has_note() && !known.has_old_mark() {
        fields.push(known.note_field(None));
    }
    if fields.is_empty() {
        return Ok(());
    }
    slurm.update(id, &fields).await
}
