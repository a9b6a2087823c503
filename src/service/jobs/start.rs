//! Starting a job where the scheduler says, and leaving it as it was if that fails.

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, sleep, timeout_at};

use super::{
    Cluster, JobError,
    board::Claim,
    commands::{LOOK_AGAIN, Result, no_such_job, nodes_of, require},
};
use crate::{
    api::Entry,
    service::{Error, database::Cause, inventory::is_slurms, jobs::Jobs},
    store::{Stage, Start},
};
use wikigate_core::{
    actor::Actor,
    hostlist::{Name, sorted_names},
    inventory::flag,
    job::{Job, Layout, Phase, TaskList},
};
use wikigate_slurm::{IN_PROLOG, OWNER_HOLD, Probe};

/// The rest of a command's time is for undoing the start.
const START_WITHIN: Duration = Duration::from_millis(6200);
const CLEAN_UP_WITHIN: Duration = Duration::from_millis(2500);
/// With these reasons, waiting a few seconds is of no use.
const LASTING: [&str; 7] = [
    "Partition",
    "QOS",
    "Assoc",
    "Licenses",
    "Dependency",
    "Reservation",
    "JobArrayTaskLimit",
];

impl Jobs {
    pub(super) async fn start(
        self: &Arc<Self>,
        cluster: &Cluster,
        claim: &Claim<'_>,
        job: Arc<Job>,
        tasks: &TaskList,
        comment: Option<&str>,
        began: Instant,
    ) -> Result<()> {
        require(&job, &[Phase::Pending])?;
        let is_unsettled = claim
            .start()
            .is_some_and(|start| start.stage != Stage::Restored);
        let job = if is_unsettled {
            self.settle(cluster, claim).await?
        } else {
            job
        };
        require(&job, &[Phase::Pending])?;
        if let Some(why) = &job.hold {
            return Err(JobError::Failed(format!(
                "job {} cannot start: {why}",
                job.id
            )));
        }
        let layout = if tasks.is_empty() {
            None
        } else {
            Some(self.lay_out(cluster, &job, tasks, began).await?)
        };
        if !job.kept {
            // It may start by itself at any moment, and pinning a running job would shrink it.
            cluster.slurm.keep(&[job.id]).await?;
            require(&*self.reread_job(cluster, claim).await?, &[Phase::Pending])?;
        }
        let start = Start {
            stage: Stage::Starting,
            shape: job.shape.clone(),
            submitted_at: job.submitted_at,
            restarts: job.restarts,
        };
        self.save_start(claim, start.clone()).await?;
        self.annotate(cluster, job.id, comment).await;
        let probe = match self.launch(cluster, &job, layout.as_ref(), began).await {
            Ok(probe) => probe,
            // A command that timed out can still take effect, so it is undone only once Slurm answers a poll again.
            Err(unknown @ JobError::Unavailable(_)) => {
                claim.show(Job::clone(&job));
                return Err(unknown);
            }
            Err(failure) => {
                let job = self.settle(cluster, claim).await?;
                return if job.allocation.is_empty() {
                    Err(failure)
                } else {
                    Ok(self.refresh_nodes(cluster, &nodes_of(&job)).await?)
                };
            }
        };
        let nodes = sorted_names(&probe.nodes);
        if let Some(stray) = nodes
            .iter()
            .find(|name| !tasks.is_empty() && !tasks.has(name))
        {
            // Its owner changed it between the steps. The poller gives it its own request back.
            self.save_start(
                claim,
                Start {
                    stage: Stage::Started,
                    ..start
                },
            )
            .await?;
            if cluster.slurm.requeue(job.id).await.is_err() {
                cluster.slurm.cancel(job.id).await?;
            }
            self.reread_job(cluster, claim).await?;
            return Err(JobError::Failed(format!(
                "job {} was moved to {stray} as it started, and has been stopped",
                job.id
            )));
        }
        let is_exact = layout
            .as_ref()
            .is_some_and(|layout| layout.tasks.even().is_some() && !job.exclusive);
        let allocation = layout.map_or_else(
            || {
                TaskList::shared(
                    nodes.iter().map(|name| (name.clone(), 1)).collect(),
                    job.shape.tasks,
                )
            },
            |layout| layout.tasks,
        );
        claim.show(Job {
            phase: Phase::Running,
            started_at: probe.started_at,
            allocation,
            ..Job::clone(&job)
        });
        // The job runs, whatever becomes of these. The poller makes up for any that fail.
        let follow_up = async {
            let finish = async {
                if probe.reason == IN_PROLOG
                    || cluster.slurm.keep(&[job.id]).await.is_ok()
                    || probe.phase != Phase::Running
                {
                    let _ = self
                        .save_start(
                            claim,
                            Start {
                                stage: Stage::Started,
                                ..start
                            },
                        )
                        .await;
                }
                if !is_exact || probe.phase.is_over() {
                    let _ = self.reread_job(cluster, claim).await;
                }
            };
            tokio::join!(finish, self.refresh_nodes(cluster, &nodes))
        };
        let _ = timeout_at(began + START_WITHIN + Duration::from_secs(1), follow_up).await;
        Ok(())
    }

    /// A refusal makes Maui defer the job, so it is given only on fresh word from Slurm, and not for a passing clean-up.
    async fn lay_out(
        self: &Arc<Self>,
        cluster: &Cluster,
        job: &Job,
        tasks: &TaskList,
        began: Instant,
    ) -> Result<Layout> {
        let snapshot = self.inventory.snapshot();
        let names: Vec<Name> = tasks
            .iter()
            .map(|(name, _)| name.clone())
            .filter(|name| snapshot.get(name).is_some_and(is_slurms))
            .collect();
        let mut checked = Layout::check(job, tasks, &snapshot);
        while checked.is_err() && names.len() == tasks.len() {
            self.refresh_nodes(cluster, &names).await?;
            let snapshot = self.inventory.snapshot();
            checked = Layout::check(job, tasks, &snapshot);
            let is_cleaning = names
                .iter()
                .filter_map(|name| snapshot.get(name))
                .any(|node| node.info.has_flag(flag::COMPLETING));
            if !is_cleaning || began.elapsed() > CLEAN_UP_WITHIN {
                break;
            }
            sleep(5 * LOOK_AGAIN).await;
        }
        checked.map_err(JobError::Failed)
    }

    async fn launch(
        &self,
        cluster: &Cluster,
        job: &Job,
        layout: Option<&Layout>,
        began: Instant,
    ) -> Result<Probe> {
        if let Some(layout) = layout {
            self.commanding_cluster()?;
            cluster.slurm.pin(job.id, &job.shape, layout).await?;
        }
        self.commanding_cluster()?;
        cluster.slurm.release(job.id).await?;
        loop {
            let probe = cluster
                .slurm
                .probe(job.id)
                .await?
                .ok_or_else(|| no_such_job(job.id))?;
            let is_hopeless = probe.kept
                || LASTING
                    .iter()
                    .any(|reason| probe.reason.starts_with(reason));
            match probe.phase {
                Phase::Pending if !is_hopeless && began.elapsed() < START_WITHIN => {
                    sleep(LOOK_AGAIN).await
                }
                Phase::Pending => {
                    return Err(JobError::Failed(format!(
                        "Slurm did not start job {}: {}",
                        job.id, probe.reason
                    )));
                }
                Phase::Removed if probe.nodes.is_empty() => {
                    return Err(JobError::Failed(format!("job {} was cancelled", job.id)));
                }
                _ => return Ok(probe),
            }
        }
    }

    /// Brings a job to rest, whatever step of a start or requeue it was left at: running, or pending as its user asked.
    pub(super) async fn settle(&self, cluster: &Cluster, claim: &Claim<'_>) -> Result<Arc<Job>> {
        let (slurm, id) = (&cluster.slurm, claim.id);
        self.active_cluster()?;
        // The hold comes first: only then is a pending job sure to stay pending.
        let before = slurm.probe(id).await?.ok_or_else(|| no_such_job(id))?;
        let is_requeued = before.phase == Phase::Pending
            && claim
                .start()
                .is_some_and(|start| start.stage == Stage::Started);
        if is_requeued && before.was_requeued_held() {
            let comment = self
                .reread_job(cluster, claim)
                .await?
                .comment
                .replacen(OWNER_HOLD, "", 1);
            slurm
                .update(id, &[format!("Comment={OWNER_HOLD}{comment}")])
                .await?;
        }
        // Slurm turns the hold of a job that had failed into an administrator's when the job is requeued.
        let needs_hold = (!before.kept && before.reason != IN_PROLOG)
            || before.reason == "BadConstraints"
            || is_requeued;
        let kept = if needs_hold {
            slurm.keep(&[id]).await
        } else {
            Ok(())
        };
        let probe = slurm.probe(id).await?.ok_or_else(|| no_such_job(id))?;
        if matches!(probe.phase, Phase::Pending | Phase::Running) {
            kept?;
        }
        match claim.start() {
            Some(start) if probe.phase == Phase::Pending && start.stage != Stage::Restored => {
                self.active_cluster()?;
                slurm
                    .restore(id, &start.shape, start.stage == Stage::Started)
                    .await?;
                self.save_start(
                    claim,
                    Start {
                        stage: Stage::Restored,
                        ..start
                    },
                )
                .await?;
            }
            Some(start) if start.stage == Stage::Starting => {
                self.save_start(
                    claim,
                    Start {
                        stage: Stage::Started,
                        ..start
                    },
                )
                .await?
            }
            _ => {}
        }
        self.reread_job(cluster, claim).await
    }

    /// Settles a job that nobody is waiting for, and records what became of it.
    pub(super) async fn recover(&self, cluster: &Cluster, claim: &Claim<'_>) -> Result<()> {
        let Some(start) = claim.start() else {
            return Ok(());
        };
        let job = self.settle(cluster, claim).await?;
        let action = match (start.stage, job.allocation.is_empty()) {
            (Stage::Starting, true) => "undo-start",
            (Stage::Starting, false) => "finish-start",
            (Stage::Started, true) => "restore-job",
            _ => return Ok(()),
        };
        let nodes = Some(job.allocation.hostlist()).filter(|nodes| !nodes.is_empty());
        let entry = Entry {
            job: Some(job.id.to_string()),
            nodes,
            ..Cause::new(&Actor::Gateway, action).entry()
        };
        Ok(self.database.record(entry).await?)
    }

    pub(super) async fn save_start(&self, claim: &Claim<'_>, start: Start) -> Result<(), Error> {
        let mut writing = self.database.store.write().await?;
        if !self.slurm_lease.confirm(&mut writing).await? {
            return Err(Error::Unavailable(
                "another replica has become the active one".into(),
            ));
        }
        writing.put_start(claim.id, &start).await?;
        writing.commit().await?;
        claim.set_start(Some(start));
        Ok(())
    }

    pub(super) async fn forget_starts(&self, claims: &[Claim<'_>]) -> Result<(), Error> {
        if !claims.is_empty() {
            let mut writing = self.database.store.write().await?;
            for claim in claims {
                writing.remove_start(claim.id).await?;
            }
            writing.commit().await?;
            claims.iter().for_each(|claim| claim.set_start(None));
        }
        Ok(())
    }
}
