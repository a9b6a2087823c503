//! MODIFYJOB. An update can fail and still apply, or succeed and not apply, so each change is read back.

use tokio::time::timeout;
use wikigate_core::job::{JobId, Modification, Phase};
use wikigate_host::{lock, now};
use wikigate_slurm::{self as slurm, OWNER_HOLD, SlurmJob, modification_field, shows};

use super::{SlurmBackend, commands::FOLLOW_UP_WITHIN};
use crate::service::jobs::{Claim, JobError};

/// Some releases fail a change at random.
const ATTEMPTS: usize = 4;

impl SlurmBackend {
    pub(super) async fn modify(
        &self,
        claim: &Claim<'_>,
        known: &SlurmJob,
        changes: &[Modification],
    ) -> Result<(), JobError> {
        let id = claim.id;
        let mut left = changes
            .iter()
            .map(|change| self.checked(known, change))
            .collect::<Result<Vec<_>, _>>()?;

        let mut refusal = None;
        for _ in 0..ATTEMPTS {
            let fields: Vec<_> = left
                .iter()
                .map(modification_field)
                .map(|(name, value)| format!("{name}={value}"))
                .collect();
            refusal = match self.slurm.update(id, &fields).await {
                Ok(()) => None,
                Err(slurm::Error::Refused(why)) => Some(why),
                Err(unknown) => return Err(unknown.into()),
            };
            if refusal.is_none()
                && let Err(error) = self.remember_node_count(id, &left).await
            {
                tracing::warn!("the job's new count of nodes is not stored: {error}");
            }

            let changed = match (self.read_back(claim, known).await, &refusal) {
                (Ok(changed), _) => changed,
                (Err(error), Some(_)) => return Err(error),
                (Err(error), None) => {
                    tracing::warn!("Slurm took the change, which could not be read back: {error}");
                    return Ok(());
                }
            };
            left.retain(|change| !shows(&changed, change, now()).unwrap_or(refusal.is_none()));
            if left.is_empty() {
                return Ok(());
            }
        }

        let names: Vec<_> = left
            .iter()
            .map(|change| modification_field(change).0)
            .collect();
        let why = refusal.unwrap_or_else(|| "it kept another value".to_owned());
        Err(JobError::Refused(format!(
            "Slurm did not change {} of job {id}: {why}",
            names.join(", ")
        )))
    }

    /// The job after a change. Some changes lift its hold, which is then put back.
    async fn read_back(&self, claim: &Claim<'_>, before: &SlurmJob) -> Result<SlurmJob, JobError> {
        let work = async {
            let (_, changed) = self.reread(claim).await?;
            if before.is_held && !changed.is_held {
                self.slurm.hold_as_before(before).await?;
            }
            Ok(changed)
        };
        timeout(FOLLOW_UP_WITHIN, work)
            .await
            .unwrap_or_else(|_| Err(slurm::Error::no_reply().into()))
    }

    /// The change as Slurm is to be given it, if it is allowed.
    fn checked(&self, known: &SlurmJob, change: &Modification) -> Result<Modification, JobError> {
        let job = &known.job;
        // A change of nodes would shrink a running job.
        let is_label = matches!(
            change,
            Modification::Comment(_)
                | Modification::Name(_)
                | Modification::TimeLimit { .. }
                | Modification::Wckey(_)
        );
        if !is_label {
            JobError::unless_in(job.id, job.phase, &[Phase::Pending])?;
        }

        let is_managed = |names: &str| {
            self.conditions
                .load()
                .is_managed(&names.split(',').map(str::to_owned).collect::<Vec<_>>())
        };
        match change {
            Modification::Comment(comment) if known.owner_holds() => {
                Ok(Modification::Comment(format!("{OWNER_HOLD}{comment}")))
            }
            Modification::Partition(names) if !is_managed(names) => Err(JobError::Refused(
                format!("Slurm schedules {names}, where the job would stay held"),
            )),
            _ => Ok(change.clone()),
        }
    }

    /// Slurm hides the count of a job that has run, so it is read from the record of the job's start.
    async fn remember_node_count(
        &self,
        id: JobId,
        changes: &[Modification],
    ) -> Result<(), JobError> {
        let count = changes.iter().find_map(|change| match change {
            Modification::Nodes(count) => Some(*count),
            _ => None,
        });
        let record = lock(&self.queue).records.get(&id).cloned();
        let Some((count, mut record)) = count.zip(record) else {
            return Ok(());
        };
        record.shape.nodes = Some((count, count));

        let mut writing = self.journal.write().await?;
        writing.put_start(id, &record).await?;
        writing.commit().await?;
        lock(&self.queue).records.insert(id, record);
        Ok(())
    }
}
