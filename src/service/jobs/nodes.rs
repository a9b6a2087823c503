//! Slurm's nodes, into the inventory.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use foldhash::{HashMap, HashSet};
use tokio::time::timeout;

use super::{Cluster, poll::silent};
use crate::{
    api::Outcome,
    service::{
        Error, Result, database::Cause, database::detached, inventory::is_slurms, jobs::Jobs,
    },
};
use wikigate_core::{
    actor::Actor,
    hostlist::{Name, fold},
    import::Import,
    inventory::{Base, Edit, NodeCommand, Owner, Verb, flag},
};

const PATIENCE: Duration = Duration::from_secs(15);
/// Keeps one argument of scontrol well under the system's limit.
const NAMES_PER_COMMAND: usize = 1500;

impl Jobs {
    /// Applies a poll, but not to the nodes that were read again after it began.
    pub(super) async fn take_nodes(
        self: &Arc<Self>,
        cluster: &Cluster,
        import: Import,
        began: Instant,
    ) -> Result<()> {
        let mut refreshed = cluster.refreshed.lock().await;
        refreshed.retain(|_, at| *at >= began);
        let newer: HashSet<Name> = refreshed.keys().cloned().collect();
        let change = self
            .inventory
            .change(Cause::new(&Actor::Slurm, "poll"), move |planner| {
                for row in import.rows.iter().filter(|row| !newer.contains(&row.name)) {
                    planner.set(&row.name, row.gauges, row.edit as usize, |info, _| {
                        import.edits[row.edit as usize].apply(info);
                        info.owner = Owner::Slurm;
                    });
                }
                planner.prune(import.rows.iter().map(|row| &row.name), is_slurms);
                Ok(())
            });
        change.await.map(drop)
    }

    /// Reads the state and allocation of a few nodes again, after a job command.
    pub(super) async fn refresh_nodes(
        self: &Arc<Self>,
        cluster: &Cluster,
        names: &[Name],
    ) -> Result<()> {
        let mut refreshed = cluster.refreshed.lock().await;
        self.reread(
            cluster,
            names,
            Cause::new(&Actor::Slurm, "poll"),
            &mut refreshed,
        )
        .await
        .map(drop)
    }

    async fn reread(
        self: &Arc<Self>,
        cluster: &Cluster,
        names: &[Name],
        cause: Cause,
        refreshed: &mut HashMap<Name, Instant>,
    ) -> Result<Outcome> {
        let imports = read(cluster, names).await?;
        refreshed.extend(names.iter().map(|name| (name.clone(), Instant::now())));
        // Text and JSON spell some fields differently, so only those that the command bears on are taken.
        let with_reason = cause.actor != Actor::Slurm;
        self.inventory
            .change(cause, move |planner| {
                let snapshot = planner.snapshot();
                let rows = imports.iter().flat_map(|import| {
                    import
                        .rows
                        .iter()
                        .map(|row| (row, &import.edits[row.edit as usize]))
                });
                for (rule, (row, edit)) in rows
                    .filter(|(row, _)| snapshot.get(&row.name).is_some())
                    .enumerate()
                {
                    let Edit {
                        base,
                        flags,
                        reason,
                        reason_by,
                        reason_at,
                        cpus_allocated,
                        memory_allocated_mb,
                        gres_allocated,
                        ..
                    } = edit.clone();
                    let state = Edit {
                        base,
                        flags,
                        cpus_allocated,
                        memory_allocated_mb,
                        gres_allocated,
                        ..Edit::default()
                    };
                    let edit = if with_reason {
                        Edit {
                            reason,
                            reason_by,
                            reason_at,
                            ..state
                        }
                    } else {
                        state
                    };
                    planner.set(&row.name, None, rule, |info, _| edit.apply(info));
                }
                Ok(())
            })
            .await
    }

    /// Has Slurm drain, down or resume nodes, and records the result under the operator's name.
    pub(in crate::service) async fn command_nodes(
        self: &Arc<Self>,
        cause: Cause,
        names: Vec<Name>,
        command: NodeCommand,
    ) -> Result<Outcome> {
        let verb = command.verb();
        let service = self.clone();
        detached(async move {
            service.database.require_up()?;
            let cluster = service.active_cluster()?;
            let work = async {
                // Holding this keeps a poll from showing the change first, as Slurm's own doing.
                let mut refreshed = cluster.refreshed.lock().await;
                cluster.slurm.ping().await?;
                let targets = if verb == Verb::Resume {
                    out_of_service(&read(cluster, &names).await?)
                } else {
                    names.clone()
                };
                let mut done = Ok(());
                for names in targets.chunks(NAMES_PER_COMMAND) {
                    done = done.and(
                        cluster
                            .slurm
                            .set_nodes(
                                &fold(names),
                                verb,
                                cause.reason.as_deref().unwrap_or_default(),
                            )
                            .await,
                    );
                }
                let outcome = service.reread(cluster, &names, cause, &mut refreshed).await;
                done.map_err(Error::from).and(outcome)
            };
            timeout(PATIENCE, work)
                .await
                .unwrap_or_else(|_| Err(silent()))
        })
        .await
    }
}

async fn read(cluster: &Cluster, names: &[Name]) -> Result<Vec<Import>> {
    let mut imports = Vec::new();
    for names in names.chunks(NAMES_PER_COMMAND) {
        let mut import = cluster.slurm.some_nodes(&fold(names)).await?;
        import
            .rows
            .retain(|row| names.binary_search(&row.name).is_ok());
        imports.push(import);
    }
    Ok(imports)
}

/// Slurm refuses to resume a node that is in service.
fn out_of_service(imports: &[Import]) -> Vec<Name> {
    let is_out = |edit: &Edit| {
        let mut flags = edit.flags.iter().flatten();
        matches!(edit.base, Some(Base::Down | Base::Future))
            || flags.any(|name| {
                [flag::DRAIN, flag::FAIL].contains(&&**name) || name.starts_with("REBOOT")
            })
    };
    let rows = imports.iter().flat_map(|import| {
        import
            .rows
            .iter()
            .filter(|row| is_out(&import.edits[row.edit as usize]))
    });
    rows.map(|row| row.name.clone()).collect()
}
