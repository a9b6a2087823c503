//! What operators do to nodes. Each change applies to all the nodes that it names, or to none.

use std::sync::Arc;

use super::{Error, Result, Service, writer::Cause};
use crate::{
    api::Outcome,
    hostlist::{Hostlist, Name, excerpt, fold},
    import::Import,
    inventory::{Edit, Gauges, Info, Node, Planner, Snapshot, Source, Verb, check_reason},
};

#[derive(Debug, Clone, Default)]
pub struct ImportOptions {
    /// The file's name, for the history.
    pub name: Option<String>,
    pub dry_run: bool,
    /// Remove the nodes that the file lacks.
    pub prune: bool,
}

impl Service {
    /// Creates nodes, or replaces all that is known about them.
    pub async fn put(
        self: &Arc<Self>,
        actor: &str,
        nodes: Hostlist,
        edit: Edit,
        gauges: Option<Gauges>,
    ) -> Result<Outcome> {
        let (edit, slurm_rules) = (edit.checked()?, self.slurm_rules());
        self.change(Cause::new(actor, "put"), move |planner| {
            let names = nodes.sorted();
            refuse_slurms(planner.snapshot(), names.iter(), slurm_rules)?;
            for name in &names {
                planner.set(name, Some(gauges.unwrap_or_default()), 0, |info, _| {
                    *info = Info { source: info.source, ..Info::default() };
                    edit.apply(info);
                });
            }
            Ok(())
        })
        .await
    }

    pub async fn patch(
        self: &Arc<Self>,
        actor: &str,
        nodes: Hostlist,
        edit: Edit,
        gauges: Option<Gauges>,
    ) -> Result<Outcome> {
        let edit = edit.checked()?;
        let patch = move |planner: &mut Planner<'_>, node: &Node| {
            planner.set(&node.name, gauges, 0, |info, _| edit.apply(info))
        };
        self.change_each(Cause::new(actor, "patch"), nodes, patch).await
    }

    pub async fn delete(self: &Arc<Self>, actor: &str, nodes: Hostlist) -> Result<Outcome> {
        self.change_each(Cause::new(actor, "delete"), nodes, |planner, node| planner.remove(node)).await
    }

    /// Drains, downs or resumes nodes. For Slurm's nodes it is Slurm that does it.
    pub async fn act(self: &Arc<Self>, actor: &str, nodes: Hostlist, verb: Verb, reason: String) -> Result<Outcome> {
        check_reason(verb, &reason)?;
        let cause = Cause {
            reason: Some(reason.clone()).filter(|reason| !reason.is_empty()),
            ..Cause::new(actor, verb.name())
        };
        if self.slurm_rules() {
            let snapshot = self.snapshot();
            let (slurms, others): (Vec<_>, Vec<_>) =
                existing(&snapshot, &nodes)?.into_iter().partition(|node| is_slurms(node));
            match (slurms.first(), others.first()) {
                (Some(_), None) => return self.pass_to_slurm(cause, nodes.sorted(), verb).await,
                (Some(one), Some(other)) => {
                    return Err(Error::Conflict(format!(
                        "{} is Slurm's and {} is not: name them in two requests",
                        one.name, other.name
                    )));
                }
                (None, _) => {}
            }
        }
        let actor = actor.to_owned();
        self.change_each(cause, nodes, move |planner, node| {
            let now = planner.now();
            planner.set(&node.name, None, 0, |info, _| verb.apply(info, &reason, &actor, now));
        })
        .await
    }

    /// Slurm's nodes are left as Slurm has them, and a note says so.
    pub async fn import(self: &Arc<Self>, actor: &str, mut import: Import, options: ImportOptions) -> Result<Outcome> {
        let (mut notes, slurm_rules, snapshot) =
            (std::mem::take(&mut import.notes), self.slurm_rules(), self.snapshot());
        let names = || import.rows.iter().map(|row| &row.name);
        match refuse_slurms(&snapshot, names(), slurm_rules) {
            Err(refusal) if actor == Self::STARTUP => notes.push(refusal.to_string()),
            checked => checked?,
        }
        drop(snapshot);
        let cause = Cause { reason: options.name, dry_run: options.dry_run, ..Cause::new(actor, "import") };
        let outcome = self.change(cause, move |planner| {
            let (snapshot, is_free) = (planner.snapshot(), |node: &Node| !(slurm_rules && is_slurms(node)));
            import.plan(planner, |name| !slurm_rules || snapshot.get(name).is_none_or(is_free));
            if options.prune {
                planner.prune(import.rows.iter().map(|row| &row.name), is_free);
            }
            Ok(())
        });
        Ok(Outcome { notes, ..outcome.await? })
    }

    /// The actor of `serve --import`.
    pub const STARTUP: &str = "(startup)";

    async fn change_each(
        self: &Arc<Self>,
        cause: Cause,
        nodes: Hostlist,
        each: impl Fn(&mut Planner<'_>, &Node) + Send + Sync + 'static,
    ) -> Result<Outcome> {
        let slurm_rules = self.slurm_rules();
        self.change(cause, move |planner| {
            let nodes = existing(planner.snapshot(), &nodes)?;
            refuse_slurms(planner.snapshot(), nodes.iter().map(|node| &node.name), slurm_rules)?;
            nodes.into_iter().for_each(|node| each(planner, node));
            Ok(())
        })
        .await
    }
}

pub(super) fn is_slurms(node: &Node) -> bool {
    node.info.source == Source::Slurm
}

pub(super) fn existing<'a>(snapshot: &'a Snapshot, nodes: &Hostlist) -> Result<Vec<&'a Node>> {
    let names = nodes.sorted();
    names.iter().map(|name| snapshot.get(name)).collect::<Option<_>>().ok_or_else(|| {
        let unknown = fold(names.iter().filter(|name| snapshot.get(name).is_none()));
        Error::NotFound(format!("no such node: {}", excerpt(&unknown)))
    })
}

fn refuse_slurms<'a>(snapshot: &Snapshot, names: impl Iterator<Item = &'a Name>, slurm_rules: bool) -> Result<()> {
    match fold(names.take_while(|_| slurm_rules).filter(|name| snapshot.get(name).is_some_and(is_slurms))) {
        slurms if slurms.is_empty() => Ok(()),
        slurms => Err(Error::Conflict(format!(
            "Slurm owns {}: only drain, down and resume pass through, and all else is changed in slurm.conf or with scontrol",
            excerpt(&slurms)
        ))),
    }
}
