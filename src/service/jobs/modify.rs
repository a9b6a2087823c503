use super::{
    Cluster, JobError,
    board::Claim,
    commands::{Result, require},
};
use crate::{service::jobs::Jobs, store::Start};
use wikigate_core::job::{Job, Modification, Phase, Shape};
use wikigate_host::now;
use wikigate_slurm as slurm;
use wikigate_slurm::OWNER_HOLD;

/// Some releases fail a change at random, and an update can fail and still apply.
const ATTEMPTS: usize = 3;

impl Jobs {
    pub(super) async fn modify(
        &self,
        cluster: &Cluster,
        claim: &Claim<'_>,
        job: &Job,
        changes: &[Modification],
    ) -> Result<()> {
        let mut left = changes.to_vec();
        for change in &mut left {
            match change {
                Modification::Comment(comment) if job.comment.starts_with(OWNER_HOLD) => {
                    comment.insert_str(0, OWNER_HOLD)
                }
                Modification::Partition(names)
                    if !cluster
                        .board
                        .is_managed(&names.split(',').map(Into::into).collect::<Vec<_>>()) =>
                {
                    return Err(JobError::Failed(format!(
                        "Slurm schedules {names}, where the job would stay held"
                    )));
                }
                _ => {}
            }
            // A change of nodes would shrink a running job.
            let is_label = matches!(
                change,
                Modification::Comment(_)
                    | Modification::Name(_)
                    | Modification::TimeLimit(_)
                    | Modification::Wckey(_)
            );
            require(
                job,
                if is_label {
                    &[Phase::Pending, Phase::Running, Phase::Suspended]
                } else {
                    &[Phase::Pending]
                },
            )?;
        }
        if job.phase == Phase::Pending && claim.start().is_some() {
            self.settle(cluster, claim).await?;
        }
        let mut refusal = None;
        for _ in 0..ATTEMPTS {
            refusal = match cluster
                .slurm
                .update(
                    job.id,
                    &left.iter().map(Modification::to_string).collect::<Vec<_>>(),
                )
                .await
            {
                Err(away @ slurm::Error::Away(_)) => return Err(away.into()),
                updated => updated.err(),
            };
            let count = left.iter().find_map(|change| {
                if let Modification::Nodes(count) = change {
                    Some(*count)
                } else {
                    None
                }
            });
            if let (Some(count), Some(start), None) = (count, claim.start(), &refusal) {
                self.save_start(
                    claim,
                    Start {
                        shape: Shape {
                            nodes: Some((count, count)),
                            ..start.shape
                        },
                        ..start
                    },
                )
                .await?;
            }
            let changed = self.reread_job(cluster, claim).await?;
            if job.kept && !changed.kept {
                cluster.slurm.keep(&[job.id]).await?;
            }
            left.retain(|change| !shows(&changed, change).unwrap_or(refusal.is_none()));
            if left.is_empty() {
                return Ok(());
            }
        }
        let fields: Vec<_> = left
            .iter()
            .filter_map(|change| Some(change.to_string().split_once('=')?.0.to_owned()))
            .collect();
        let why = refusal.map_or("it kept another value".into(), |refusal| {
            refusal.to_string()
        });
        Err(JobError::Failed(format!(
            "Slurm did not change {} of job {}: {why}",
            fields.join(", "),
            job.id
        )))
    }
}

/// Whether the job has the new value. `None` where Slurm rewrites the value, so that its own word must do.
fn shows(job: &Job, change: &Modification) -> Option<bool> {
    Some(match change {
        Modification::Account(account) => job.account.eq_ignore_ascii_case(account),
        Modification::Comment(comment) => job.comment == *comment,
        Modification::RequiredNodes(nodes) => {
            job.shape.required_nodes == nodes.as_deref().unwrap_or_default()
        }
        Modification::Name(name) => job.name == *name,
        Modification::NotBefore(time) => {
            job.not_before.unwrap_or(0).max(now().0) == now().0.max(*time)
        }
        Modification::Nodes(count) => job.shape.nodes == Some((*count, *count)),
        Modification::Partition(names) => names
            .split(',')
            .all(|name| job.partitions.iter().any(|known| known == name)),
        Modification::Features(features) => job.constraint.0 == features.replace(':', "&"),
        Modification::TimeLimit(minutes) => job.limit_minutes == Some(*minutes),
        Modification::Wckey(wckey) => job.wckey == *wckey,
        Modification::Dependency(_) | Modification::Gres(_) => return None,
    })
}
