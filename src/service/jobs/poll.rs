//! The one poller.

use std::{
    sync::{Arc, atomic::Ordering},
    time::{Duration, Instant},
};

use tokio::time::{sleep, timeout};

use super::{Cluster, board::is_of};
use crate::{
    service::{Error, Result, inventory::is_slurms, jobs::Jobs},
    store::Stage,
};
use wikigate_core::{
    hostlist::{excerpt, fold},
    job::{JobId, Phase},
};
use wikigate_host::{lock, now};
use wikigate_slurm as slurm;

/// The rest between polls is this many times what a poll took, so that Slurm spends most of its time on others.
const REST_FACTOR: u32 = 4;
const PING_PATIENCE: Duration = Duration::from_secs(3);
const POLL_PATIENCE: Duration = Duration::from_secs(120);
const SITE_LIFETIME: Duration = Duration::from_secs(60);

/// What changes only when Slurm is reconfigured or upgraded.
struct Site {
    version: (u32, u32),
    has_lua: bool,
    read_at: Instant,
}

impl Jobs {
    pub(in crate::service) async fn run(self: Arc<Self>) {
        let age = || Some(lock(&self.cluster.as_ref()?.contact).answered_at?.elapsed());
        let poll = async {
            let Some(cluster) = &self.cluster else { return };
            let mut site = None;
            loop {
                let Some(term) = self.slurm_lease.term() else {
                    sleep(Duration::from_millis(50)).await;
                    continue;
                };
                let began = Instant::now();
                let outcome = timeout(POLL_PATIENCE, self.poll(cluster, &mut site, began, term))
                    .await
                    .unwrap_or_else(|_| Err(silent()));
                lock(&cluster.contact).note("Slurm", began, &outcome);
                let mut rest = self.settings.poll_interval.0;
                if outcome.is_ok() {
                    rest =
                        rest.max((began.elapsed() * REST_FACTOR).min(self.settings.max_age.0 / 3));
                    let _ = timeout(
                        POLL_PATIENCE,
                        self.tend(
                            cluster,
                            site.as_ref().is_some_and(|site| site.has_lua),
                            began,
                        ),
                    )
                    .await;
                } else {
                    site = None;
                }
                sleep(rest).await;
            }
        };
        tokio::join!(
            self.slurm_lease
                .run(&self.database.store, &self.database.replica, age),
            poll
        );
    }

    async fn poll(
        self: &Arc<Self>,
        cluster: &Cluster,
        site: &mut Option<Site>,
        began: Instant,
        term: u64,
    ) -> Result<()> {
        let slurm = &cluster.slurm;
        timeout(PING_PATIENCE, slurm.ping())
            .await
            .map_err(|_| silent())??;
        let version = match site
            .as_ref()
            .filter(|site| site.read_at.elapsed() < SITE_LIFETIME)
        {
            Some(site) => site.version,
            None => {
                let has_lua = slurm.config().await?.lists("JobSubmitPlugins", "lua");
                site.insert(Site {
                    version: slurm.version().await?,
                    has_lua,
                    read_at: began,
                })
                .version
            }
        };
        let is_first = !cluster.board.is_filled_for(term);
        if is_first {
            cluster
                .board
                .set_starts(self.database.store.starts().await?);
        }
        // JobTable are read before nodes, so a node never looks busy with a job that is shown to have ended.
        let partitions = Arc::new(slurm.partitions().await?);
        let jobs = slurm.jobs(&partitions, now().0).await?;
        self.take_nodes(cluster, slurm.nodes(version).await?, began)
            .await?;
        let moved = cluster.partitions.swap(partitions.clone()) != partitions;
        lock(&cluster.contact).note("Slurm", began, &Ok(()));
        tokio::task::block_in_place(|| cluster.board.fill(jobs, began, term));
        if is_first {
            let snapshot = self.inventory.snapshot();
            let others = fold(
                snapshot
                    .nodes()
                    .filter(|node| !is_slurms(node))
                    .map(|node| &node.name),
            );
            if !others.is_empty() {
                tracing::warn!(
                    "Slurm lacks {}, so no scheduler is told of them; DELETE /v1/nodes/HOSTLIST removes nodes",
                    excerpt(&others)
                );
            }
        }
        if is_first || moved {
            cluster.board.stir_layout();
        }
        Ok(())
    }

    /// Finishes or undoes what was cut off, and holds again what has slipped its hold.
    async fn tend(self: &Arc<Self>, cluster: &Cluster, has_lua: bool, began: Instant) {
        let (board, jobs, starts) = (&cluster.board, cluster.board.jobs(), cluster.board.starts());
        let mut forgotten = Vec::new();
        for (id, start) in &starts {
            let Some(job) = jobs.all.get(id).filter(|job| is_of(start, job)) else {
                forgotten.extend(board.claim_as_polled(*id, began));
                continue;
            };
            let is_unsettled = start.stage == Stage::Starting
                || (start.stage, job.phase) == (Stage::Started, Phase::Pending);
            if is_unsettled
                && let Some(claim) = board.try_claim(*id)
                && let Err(error) = self.recover(cluster, &claim).await
            {
                tracing::warn!("job {id} is not yet settled after its start: {error}");
            }
        }
        if let Err(error) = self.forget_starts(&forgotten).await {
            tracing::warn!("the starts of finished jobs were not forgotten: {error}");
        }
        // Where Slurm still schedules by itself, holding its jobs would stop the cluster.
        let guards_all = has_lua && cluster.scheduled.load(Ordering::Relaxed);
        let slipped = jobs.all.values().filter(|job| match job.phase {
            _ if job.kept
                || job.reason == slurm::IN_PROLOG
                || !board.is_managed(&job.partitions) =>
            {
                false
            }
            Phase::Pending | Phase::Running => guards_all || starts.contains_key(&job.id),
            _ => false,
        });
        let claims: Vec<_> = slipped
            .filter_map(|job| board.claim_as_polled(job.id, began))
            .take(1000)
            .collect();
        let ids: Vec<JobId> = claims.iter().map(|claim| claim.id).collect();
        if !ids.is_empty()
            && self.slurm_lease.is_mine()
            && let Err(error) = cluster.slurm.keep(&ids).await
        {
            tracing::warn!("jobs could not be kept for the scheduler: {error}");
        }
    }
}

pub(super) fn silent() -> Error {
    slurm::Error::Away("no reply in time".into()).into()
}
