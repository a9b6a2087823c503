//! `wikigate hand-back`.

use anyhow::{Context, Result, bail, ensure};
use foldhash::HashMap;
use wikigate_core::{
    actor::Actor,
    job::{JobId, Phase},
};
use wikigate_host::random_hex;
use wikigate_slurm::{
    self as slurm, Slurm, SlurmJob,
    start::{Record, Stage},
};

use super::{Progress, managed_jobs, slurm_of};
use crate::{
    cli::{Local, block_on, output},
    config::Settings,
    service::Services,
    store::Store,
};

/// First stop every gateway that runs with --slurm, and take job_submit.lua's rules out. Then run this with the gateway's
/// settings. Each job gets the request that its owner gave it and is released, unless its owner or an administrator holds
/// it. The nodes stay in the inventory, and become the operators' again.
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
        let settings = self.local.settings()?;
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

        require_rules_gone(&slurm, &settings).await?;
        let store = open_store(&settings)
            .await
            .context("stop the gateway first")?;
        require_no_follower(&store, &settings).await?;

        let records = store.starts().await?.into_iter().collect();
        hold_tied_jobs(&slurm, &settings, &records).await?;

        // From here on, nobody else starts a job that is held.
        let jobs = managed_jobs(&slurm, &settings).await?;
        hand_jobs_back(&slurm, &jobs, &records, &mut progress).await?;
        if progress.failed == 0 {
            forget_starts(&store, &records).await?;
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

/// A gateway that stopped during a start may have left a job tied to its nodes and not held. Its
/// fields can be put back only while it is held.
async fn hold_tied_jobs(
    slurm: &Slurm,
    settings: &Settings,
    records: &HashMap<JobId, Record>,
) -> Result<()> {
    for known in managed_jobs(slurm, settings).await? {
        let record = records.get(&known.job.id);
        let is_tied = record
            .is_some_and(|record| record.is_of(&known.job) && record.stage != Stage::Restored);

        if is_tied && known.job.phase == Phase::Pending && !known.is_held {
            slurm.hold_for_scheduler(&[known.job.id]).await?;
        }
    }
    Ok(())
}

async fn forget_starts(store: &Store, records: &HashMap<JobId, Record>) -> Result<()> {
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

async fn require_rules_gone(slurm: &Slurm, settings: &Settings) -> Result<()> {
    let config = slurm.config().await?;
    if !config.has_lua() {
        return Ok(());
    }

    let site = slurm.site(&config).await?;
    for name in site
        .partitions
        .keys()
        .filter(|name| !settings.exclude_partitions.contains(name))
    {
        let is_kept = match slurm.try_rules(name).await {
            // The rules would have answered before Slurm could refuse the trial job.
            Err(slurm::Error::Refused(_)) => false,
            verdict => verdict?.is_kept,
        };
        ensure!(
            !is_kept,
            "new jobs in {name} are still held for the scheduler: take wikigate's rules out of job_submit.lua"
        );
    }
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
    records: &HashMap<JobId, Record>,
    progress: &mut Progress,
) -> Result<()> {
    for known in jobs
        .iter()
        .filter(|known| known.is_held || known.is_adopted())
    {
        let what = match known.job.phase {
            _ if known.owner_holds() => "stays held by its owner",
            _ if known.is_parked() => "keeps its hold",
            Phase::Pending => "waits for Slurm",
            _ => "runs on",
        };
        let is_for_scheduler =
            known.is_adopted() || known.owner_holds() || records.contains_key(&known.job.id);
        if is_for_scheduler {
            let record = records
                .get(&known.job.id)
                .filter(|record| record.is_of(&known.job));
            progress
                .job(known, what, hand_job_back(slurm, known, record))
                .await?;
        }
    }
    Ok(())
}

async fn hand_job_back(
    slurm: &Slurm,
    known: &SlurmJob,
    record: Option<&Record>,
) -> slurm::Result<()> {
    let id = known.job.id;
    let is_tied = |record: &&Record| {
        record.stage != Stage::Restored && known.job.phase == Phase::Pending && known.is_held
    };
    if let Some(record) = record.filter(is_tied) {
        slurm
            .update(id, &record.restoring_fields(known.job.restarts))
            .await?;
    }

    // An owner's hold is a user's hold in Slurm too, which the owner can release once the mark is gone.
    if known.is_held && !known.owner_holds() && !known.is_parked() {
        slurm.release(&[id]).await?;
    }
    slurm.remove_marks(known).await
}
