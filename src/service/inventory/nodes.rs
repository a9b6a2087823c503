//! What operators do to nodes. Each change applies to all the nodes that it names, or to none.

use std::sync::{Arc, Mutex};

use wikigate_core::{
    actor::Actor,
    hostlist::{Hostlist, Name, excerpt, fold},
    import::Import,
    inventory::{
        Edit, Filter, Gauges, Kept, Node, NodeCommand, Owner, Planner, Role, Selection, Snapshot,
    },
};
use wikigate_host::lock;

use super::{Inventory, InventoryError};
use crate::{
    api::Outcome,
    service::{Result, database::Cause},
};

#[derive(Debug, Clone, Default)]
pub struct ImportOptions {
    /// The file's name, for the history.
    pub name: Option<String>,
    pub dry_run: bool,
    /// Remove the nodes that the file lacks.
    pub prune: bool,
}

impl Inventory {
    /// Creates nodes, or replaces all that users see of them.
    pub async fn put(
        self: &Arc<Self>,
        actor: &Actor,
        nodes: Hostlist,
        edit: Edit,
        gauges: Option<Gauges>,
    ) -> Result<Outcome> {
        let edit = edit.checked()?;
        let gauges = Some(gauges.unwrap_or_default());

        let make = move |planner: &mut Planner<'_>| {
            let names = nodes.sorted();
            refuse_slurms(planner.snapshot(), names.iter())?;
            for name in &names {
                planner.set(name, gauges, 0, |info, _| {
                    info.clear_all_but(Role::Internal);
                    edit.apply(info);
                });
            }
            Ok(())
        };
        self.change(Cause::new(actor, "put"), make).await
    }

    pub async fn patch(
        self: &Arc<Self>,
        actor: &Actor,
        nodes: Hostlist,
        edit: Edit,
        gauges: Option<Gauges>,
    ) -> Result<Outcome> {
        let edit = edit.checked()?;

        let make = move |planner: &mut Planner<'_>| {
            for node in editable(planner.snapshot(), &nodes)? {
                planner.set(&node.name, gauges, 0, |info, _| edit.apply(info));
            }
            Ok(())
        };
        self.change(Cause::new(actor, "patch"), make).await
    }

    pub async fn delete(self: &Arc<Self>, actor: &Actor, nodes: Hostlist) -> Result<Outcome> {
        let make = move |planner: &mut Planner<'_>| {
            for node in editable(planner.snapshot(), &nodes)? {
                planner.remove(node);
            }
            Ok(())
        };
        self.change(Cause::new(actor, "delete"), make).await
    }

    /// Drains, downs or resumes nodes that are not Slurm's.
    pub async fn command(
        self: &Arc<Self>,
        cause: Cause,
        nodes: Hostlist,
        command: NodeCommand,
    ) -> Result<Outcome> {
        let kept = Arc::new(Mutex::new(Vec::new()));
        let kept_by_plan = kept.clone();
        let actor = cause.actor.clone();

        let make = move |planner: &mut Planner<'_>| {
            let named = editable(planner.snapshot(), &nodes)?;
            let infos: Vec<_> = named.iter().map(|node| (&node.name, &*node.info)).collect();
            let effects = command.effects(&infos);

            let now = planner.now();
            for (node, &effect) in named.iter().zip(&effects) {
                planner.set(&node.name, None, effect as usize, |info, _| {
                    command.apply(effect, info, &actor, now)
                });
            }

            let affected = named
                .iter()
                .zip(effects)
                .map(|(node, effect)| (&node.name, &*node.info, effect));
            *lock(&kept_by_plan) = Kept::fold(affected);
            Ok(())
        };

        let outcome = self.change(cause, make).await?;
        Ok(Outcome {
            kept: std::mem::take(&mut lock(&kept)),
            ..outcome
        })
    }

    /// A file that names Slurm's nodes is refused. At the start, those are passed over with a note instead.
    pub async fn import(
        self: &Arc<Self>,
        actor: &Actor,
        mut import: Import,
        options: ImportOptions,
    ) -> Result<Outcome> {
        let mut notes = std::mem::take(&mut import.notes);
        match refuse_slurms(&self.snapshot(), import.rows.iter().map(|row| &row.name)) {
            Err(refusal) if *actor == Actor::Startup => notes.push(refusal.to_string()),
            checked => checked?,
        }

        let make = move |planner: &mut Planner<'_>| {
            let snapshot = planner.snapshot();
            import.plan(planner, |name| !is_named_slurms(snapshot, name));
            if options.prune {
                planner.prune(import.rows.iter().map(|row| &row.name), |node| {
                    !is_slurms(node)
                });
            }
            Ok(())
        };

        let cause = Cause {
            reason: options.name,
            ..Cause::new(actor, "import")
        };
        let outcome = if options.dry_run {
            self.dry_run(&cause, make).await?
        } else {
            self.change(cause, make).await?
        };
        Ok(Outcome { notes, ..outcome })
    }

    /// Makes Slurm's nodes the operators' own, as they were last read.
    pub async fn release_slurms_nodes(self: &Arc<Self>, actor: &Actor) -> Result<Outcome> {
        let make = |planner: &mut Planner<'_>| {
            let snapshot = planner.snapshot();
            if snapshot.has_slurm_nodes() {
                for node in snapshot.nodes().filter(|node| is_slurms(node)) {
                    planner.set(&node.name, None, 0, |info, _| info.owner = Owner::Operator);
                }
            }
            Ok(())
        };
        self.change(Cause::new(actor, "release-nodes"), make).await
    }
}

pub fn is_slurms(node: &Node) -> bool {
    node.info.owner == Owner::Slurm
}

fn is_named_slurms(snapshot: &Snapshot, name: &Name) -> bool {
    snapshot.has_slurm_nodes() && snapshot.get(name).is_some_and(is_slurms)
}

/// The nodes of a hostlist, in natural order. All of them must be in the inventory.
pub fn existing<'a>(
    snapshot: &'a Snapshot,
    nodes: &Hostlist,
) -> Result<Vec<&'a Node>, InventoryError> {
    let filter = Filter {
        nodes: Some(nodes.clone()),
        ..Filter::default()
    };
    require_known(snapshot, &filter)?;
    Ok(Selection::new(snapshot, &filter).nodes(snapshot).collect())
}

/// Refuses a filter that names a node, partition or feature that the inventory lacks.
pub fn require_known(snapshot: &Snapshot, filter: &Filter) -> Result<(), InventoryError> {
    let messages = filter.unknown(snapshot).messages();
    if messages.is_empty() {
        Ok(())
    } else {
        Err(InventoryError::Unknown(messages.join("; ")))
    }
}

fn editable<'a>(snapshot: &'a Snapshot, nodes: &Hostlist) -> Result<Vec<&'a Node>, InventoryError> {
    let nodes = existing(snapshot, nodes)?;
    refuse_slurms(snapshot, nodes.iter().map(|node| &node.name))?;
    Ok(nodes)
}

fn refuse_slurms<'a>(
    snapshot: &Snapshot,
    names: impl Iterator<Item = &'a Name>,
) -> Result<(), InventoryError> {
    let slurms = fold(names.filter(|name| is_named_slurms(snapshot, name)));
    if slurms.is_empty() {
        Ok(())
    } else {
        Err(InventoryError::OwnedBySlurm(excerpt(&slurms)))
    }
}
