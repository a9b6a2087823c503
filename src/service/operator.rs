//! Operators' commands on nodes, which go to whoever owns the nodes.

use tokio::task::block_in_place;
use wikigate_core::{
    actor::Actor,
    inventory::{NodeCommand, Owner},
};

use super::{
    Result, Services,
    database::Cause,
    inventory::{InventoryError, existing},
};
use crate::api::Outcome;

impl Services {
    /// Drains, downs or resumes nodes. For Slurm's nodes it is Slurm that does it.
    pub async fn command_nodes(
        &self,
        actor: &Actor,
        selection: &str,
        command: NodeCommand,
    ) -> Result<Outcome> {
        let nodes = self.select(selection)?;
        let command = command.for_selection(self.filter_of(selection)?);
        let cause = Cause {
            reason: command.reason().map(str::to_owned),
            ..Cause::new(actor, command.verb().name())
        };

        let snapshot = self.inventory.snapshot();
        let named = block_in_place(|| existing(&snapshot, &nodes))?;
        let slurms = named.iter().find(|node| node.info.owner == Owner::Slurm);
        let other = named.iter().find(|node| node.info.owner != Owner::Slurm);

        match (slurms, other) {
            (None, _) => self.inventory.command(cause, nodes, command).await,
            (Some(_), None) => {
                let names = named.iter().map(|node| node.name.clone()).collect();
                self.jobs.command_nodes(cause, names, command).await
            }
            (Some(slurms), Some(other)) => Err(InventoryError::MixedOwners {
                slurms: slurms.name.clone(),
                other: other.name.clone(),
            }
            .into()),
        }
    }

    /// The only gateway of a database that starts without `--slurm` takes Slurm's nodes over.
    /// Among replicas, the one that follows Slurm may merely be stopped, so there they stay Slurm's.
    pub(super) async fn release_nodes_of_absent_slurm(&self) -> Result<()> {
        if !self.settings.slurm && !self.database.store.is_shared() {
            self.inventory.release_slurms_nodes(&Actor::Startup).await?;
        }
        Ok(())
    }
}
