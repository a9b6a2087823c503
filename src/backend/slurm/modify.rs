//! MODIFYJOB. An update can fail and still apply, or succeed and not apply, so each change is read back.

use wikigate_core::job::{Job, JobId, Modification, Phase};
use wikigate_host::now;
use wikigate_slurm::{self as slurm, Conditions, SlurmJob, modification_field, shows};

use super::known::KnownJobs;
use crate::service::{Result, jobs::JobError};

/// Some releases fail a change at random.
const ATTEMPTS: usize = 4;

pub(super) async fn modify(
    known: &SlurmJob,
    changes: &[Modification],
    jobs: &mut KnownJobs,
) -> Result<(), JobError> {
    let id = known.job.id;
    for change in changes {
        check(&known.job, change, &jobs.table.conditions)?;
    }

    let mut left = changes.to_vec();
    let mut refusal = None;
    for _ in 0..ATTEMPTS {
        if left.is_empty() {
            break;
        }

        let fields = left
            .iter()
            .map(|change| modification_field(known, change, now()));
        let fields: Vec<_> = fields
            .map(|(name, value)| format!("{name}={value}"))
            .collect();
        refusal = match jobs.context.slurm.update(id, &fields).await {
            Ok(()) => None,
            Err(slurm::Error::Refused(why)) => Some(why),
            Err(unknown) => return Err(unknown.into()),
        };
        if refusal.is_none()
            && let Err(error) = remember_node_count(id, &left, jobs).await
        {
            tracing::warn!("the job's new count of nodes is not stored: {error}");
        }

        let changed = match (jobs.reread(id).await, &refusal) {
            (Ok(changed), _) => changed,
            (Err(error), Some(_)) => return Err(error),
            (Err(error), None) => {
                tracing::warn!("Slurm took the change, which could not be read back: {error}");
                return Ok(());
            }
        };
        left.retain(|change| !shows(&changed, change, now()).unwrap_or(refusal.is_none()));
    }
    if left.is_empty() {
        return Ok(());
    }

    let names: Vec<_> = left
        .iter()
        .map(|change| modification_field(known, change, now()).0)
        .collect();
    let why = refusal.unwrap_or_else(|| "it kept another value".to_owned());
    Err(JobError::Refused(format!(
        "Slurm did not change {} of job {id}: {why}",
        names.join(", ")
    )))
}

fn check(job: &Job, change: &Modification, conditions: &Conditions) -> Result<(), JobError> {
    match change {
        Modification::Comment(_)
        | Modification::Name(_)
        | Modification::TimeLimit { .. }
        | Modification::Wckey(_) => Ok(()),
        Modification::Partition(names)
            if !conditions.is_managed(&names.split(',').map(str::to_owned).collect::<Vec<_>>()) =>
        {
            Err(JobError::Refused(format!(
                "Slurm schedules {names}, and the scheduler does not"
            )))
        }
        // A change of nodes would shrink a running job.
        _ => JobError::unless_in(job.id, job.phase, &[Phase::Pending]),
    }
}

/// Slurm hides the count of a job that has run, so it is read from the record of the job's start.
async fn remember_node_count(
    id: JobId,
    changes: &[Modification],
    jobs: &mut KnownJobs,
) -> Result<()> {
    let count = changes.iter().find_map(|change| match change {
        Modification::Nodes(count) => Some(*count),
        _ => None,
    });
    let Some((count, mut record)) = count.zip(jobs.table.records.get(&id).cloned()) else {
        return Ok(());
    };

    record.original.nodes = Some(record.original.nodes_from(count));
    jobs.store(vec![(id, record)], Vec::new()).await
}
