//! Job commands. Success means that Slurm shows the effect, and that the published jobs and nodes do too.

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::{Cluster, JobError, board::Claim, poll::silent};
use crate::{
    api::Entry,
    service::{database::Cause, inventory::is_slurms, jobs::Jobs},
};
use wikigate_core::{
    actor::Actor,
    hostlist::{Hostlist, Name, fold, sorted_names},
    job::{Command, Job, JobId, Phase},
};
use wikigate_host::now;
use wikigate_slurm::{Forecast, Probe};

/// Maui waits 9 s for an answer.
const ANSWER_WITHIN: Duration = Duration::from_millis(7800);
/// The rest of the time is for recording the outcome.
const ACT_WITHIN: Duration = Duration::from_millis(7400);
pub(super) const LOOK_AGAIN: Duration = Duration::from_millis(20);

pub(super) type Result<T, E = JobError> = std::result::Result<T, E>;

impl Jobs {
    /// Runs a command, after any other on the same job, and records it.
    pub async fn command(
        self: &Arc<Self>,
        actor: Actor,
        id: JobId,
        command: Command,
    ) -> Result<()> {
        self.commanding_cluster()?;
        let (service, began) = (self.clone(), Instant::now());
        let (sender, mut outcome) = tokio::sync::oneshot::channel();
        // Detached, so that a scheduler that hangs up cannot stop a start half way.
        let recorded = tokio::spawn(async move {
            let done = timeout_at(began + ACT_WITHIN, service.carry_out(id, &command, began))
                .await
                .unwrap_or_else(|_| Err(silent().into()));
            let nodes = match &command {
                Command::Start { tasks, .. } if !tasks.is_empty() => Some(tasks.hostlist()),
                _ => service
                    .jobs()
                    .ok()
                    .and_then(|jobs| Some(jobs.all.get(&id)?.allocation.hostlist()))
                    .filter(|nodes| !nodes.is_empty()),
            };
            let cause = Cause {
                reason: command.detail(),
                ..Cause::new(&actor, command.words().0)
            };
            let entry = Entry {
                job: Some(id.to_string()),
                nodes,
                error: done.as_ref().err().map(JobError::to_string),
                ..cause.entry()
            };
            let _ = sender.send(done);
            if let Err(error) = service.database.record(entry).await {
                tracing::error!(
                    "{} of job {id} by {actor} is missing from the history: {error}",
                    cause.action
                );
            }
        });
        let _ = timeout_at(began + ANSWER_WITHIN, recorded).await;
        outcome.try_recv().unwrap_or_else(|_| Err(silent().into()))
    }

    /// When and where a pending job could start, on the given nodes.
    pub async fn will_run(
        &self,
        id: JobId,
        not_before: Option<i64>,
        nodes: Option<Hostlist>,
    ) -> Result<Forecast> {
        let cluster = self.commanding_cluster()?;
        let ask = async {
            let job = self
                .current(cluster, &cluster.board.claim(id).await)
                .await?;
            require(&job, &[Phase::Pending])?;
            let mut excluded = sorted_names(&job.excluded_nodes);
            if let Some(offered) = nodes.map(|nodes| nodes.sorted()) {
                let snapshot = self.inventory.snapshot();
                let others = snapshot
                    .nodes()
                    .filter(|node| is_slurms(node) && offered.binary_search(&node.name).is_err());
                excluded.extend(others.map(|node| node.name.clone()));
            }
            let delay = not_before
                .max(job.not_before)
                .map_or(0, |time| time.saturating_sub(now().0));
            Ok(cluster.slurm.forecast(&job, &fold(excluded), delay).await?)
        };
        timeout(ACT_WITHIN, ask)
            .await
            .unwrap_or_else(|_| Err(silent().into()))
    }

    pub(super) fn commanding_cluster(&self) -> Result<&Cluster> {
        if !self.slurm_rules() {
            return Err(JobError::Failed(
                "no such job: the gateway runs without --slurm".into(),
            ));
        }
        self.database.require_up()?;
        let cluster = self.active_cluster()?;
        self.require_fresh()?;
        Ok(cluster)
    }

    async fn carry_out(
        self: &Arc<Self>,
        id: JobId,
        command: &Command,
        began: Instant,
    ) -> Result<()> {
        let cluster = self.commanding_cluster()?;
        let (slurm, claim) = (&cluster.slurm, cluster.board.claim(id).await);
        let job = self.current(cluster, &claim).await?;
        let probe = match command {
            Command::Start { tasks, comment } => {
                return self
                    .start(cluster, &claim, job, tasks, comment.as_deref(), began)
                    .await;
            }
            Command::Modify(changes) => return self.modify(cluster, &claim, &job, changes).await,
            Command::Cancel { .. } => {
                require(&job, &[Phase::Pending, Phase::Running, Phase::Suspended])?;
                self.annotate(cluster, id, command.detail().as_deref())
                    .await;
                slurm.cancel(id).await?;
                let probe = until(cluster, id, |phase| {
                    phase == Phase::Completing || phase.is_over()
                })
                .await?;
                claim.show(Job {
                    phase: Phase::Removed,
                    hold: None,
                    ended_at: Some(now().0),
                    ..Job::clone(&job)
                });
                probe
            }
            Command::Suspend | Command::Resume => {
                let (from, to) = if *command == Command::Suspend {
                    (Phase::Running, Phase::Suspended)
                } else {
                    (Phase::Suspended, Phase::Running)
                };
                require(&job, &[from])?;
                if to == Phase::Suspended {
                    slurm.suspend(id).await?
                } else {
                    slurm.resume(id).await?
                }
                // Resuming lifts the hold that keeps a requeued job from starting by itself. The poller tries again.
                if to == Phase::Running && cluster.board.is_managed(&job.partitions) {
                    let _ = slurm.keep(&[id]).await;
                }
                claim.show(Job {
                    phase: to,
                    ..Job::clone(&job)
                });
                None
            }
            Command::Requeue => return self.requeue(cluster, &claim, &job, began).await,
            Command::Signal(signal) => {
                require(&job, &[Phase::Running])?;
                slurm.signal(id, signal).await?;
                slurm.probe(id).await?
            }
            Command::Notify(text) => {
                require(&job, &[Phase::Running])?;
                return Ok(slurm.notify(id, text).await?);
            }
        };
        if probe.is_some_and(|probe| {
            probe.phase == Phase::Completed
                || (probe.phase != job.phase && matches!(command, Command::Signal(_)))
        }) {
            self.reread_job(cluster, &claim).await?;
        }
        Ok(self.refresh_nodes(cluster, &nodes_of(&job)).await?)
    }

    async fn requeue(
        self: &Arc<Self>,
        cluster: &Cluster,
        claim: &Claim<'_>,
        job: &Job,
        began: Instant,
    ) -> Result<()> {
        // Slurm would also bring a finished job back to life.
        require(job, &[Phase::Running, Phase::Suspended])?;
        if !cluster.board.is_managed(&job.partitions) {
            return Err(JobError::Failed(format!(
                "Slurm schedules job {}'s partition",
                job.id
            )));
        }
        cluster.slurm.requeue(claim.id).await?;
        let hold = Some("it is being requeued".into());
        claim.show(Job {
            phase: Phase::Pending,
            hold,
            allocation: Default::default(),
            started_at: None,
            ..job.clone()
        });
        // A job that is slow to die is left for the poller to put right.
        if timeout_at(
            began + ACT_WITHIN / 2,
            until(cluster, claim.id, |phase| phase != Phase::Completing),
        )
        .await
        .is_ok()
        {
            // Slurm would have it wait for two minutes.
            cluster
                .slurm
                .update(claim.id, &["StartTime=now".into()])
                .await?;
            self.settle(cluster, claim).await?;
        }
        Ok(self.refresh_nodes(cluster, &nodes_of(job)).await?)
    }

    /// The job as Slurm has it now. The published one will do if a quick look finds no difference.
    async fn current(&self, cluster: &Cluster, claim: &Claim<'_>) -> Result<Arc<Job>> {
        let probe = cluster
            .slurm
            .probe(claim.id)
            .await?
            .ok_or_else(|| no_such_job(claim.id))?;
        match claim
            .job()
            .filter(|job| probe.agrees_with(job, now().0) && job.kept == probe.kept)
        {
            Some(job) => Ok(job),
            None => self.reread_job(cluster, claim).await,
        }
    }

    pub(super) async fn reread_job(
        &self,
        cluster: &Cluster,
        claim: &Claim<'_>,
    ) -> Result<Arc<Job>> {
        let job = cluster
            .slurm
            .job(claim.id, &cluster.partitions.load_full(), now().0)
            .await?;
        Ok(claim.show(job.ok_or_else(|| no_such_job(claim.id))?))
    }

    /// Leaves the scheduler's comment where the user's own is not overwritten. The history has it in any case.
    pub(super) async fn annotate(&self, cluster: &Cluster, id: JobId, comment: Option<&str>) {
        if let Some(comment) = comment {
            let _ = cluster
                .slurm
                .update(id, &[format!("AdminComment={comment}")])
                .await;
        }
    }
}

/// Waits for a job's phase. `None` once Slurm no longer knows the job.
async fn until(
    cluster: &Cluster,
    id: JobId,
    is_reached: impl Fn(Phase) -> bool,
) -> Result<Option<Probe>> {
    loop {
        match cluster.slurm.probe(id).await? {
            Some(probe) if !is_reached(probe.phase) => sleep(LOOK_AGAIN).await,
            probe => return Ok(probe),
        }
    }
}

pub(super) fn require(job: &Job, phases: &[Phase]) -> Result<()> {
    let word = |phase: &Phase| format!("{phase:?}").to_lowercase();
    if phases.contains(&job.phase) {
        return Ok(());
    }
    let wanted: Vec<_> = phases.iter().map(word).collect();
    Err(JobError::Failed(format!(
        "job {} is {}, not {}",
        job.id,
        word(&job.phase),
        wanted.join(" or ")
    )))
}

pub(super) fn no_such_job(id: JobId) -> JobError {
    JobError::Failed(format!("no such job {id}"))
}

pub(super) fn nodes_of(job: &Job) -> Vec<Name> {
    job.allocation
        .iter()
        .map(|(name, _)| name.clone())
        .collect()
}
