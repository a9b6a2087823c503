use std::path::{Component, Path};

use wikigate_core::{
    hostlist::fold,
    inventory::{Filter, Selection},
};
use wikigate_wire::{
    permit::{Manifest, Parcel, Permit, Target},
    trust,
};

use wikigate_core::actor::Actor;

use super::{Fleet, certificates, microseconds};
use crate::{
    api::Entry,
    service::{Error, Result, database::Cause, inventory::existing},
};

const MAX_PATH_BYTES: usize = 4096;

impl Fleet {
    /// Allows one broadcast, and records it. The file itself never passes through the gateway.
    pub async fn permit(&self, actor: &Actor, filter: &Filter, parcel: Parcel) -> Result<Permit> {
        let path = Path::new(&parcel.destination);
        let is_plain = !path.components().any(|part| part == Component::ParentDir)
            && !parcel.destination.contains(char::is_control);
        if !path.is_absolute()
            || !is_plain
            || path.file_name().is_none()
            || parcel.destination.len() > MAX_PATH_BYTES
        {
            return Err(Error::Invalid(
                "the destination must be the absolute path of a file, without `..`".into(),
            ));
        }
        parcel
            .hash
            .parse::<blake3::Hash>()
            .map_err(|error| Error::Invalid(format!("hash: {error}")))?;
        if *filter == Filter::default() {
            return Err(Error::Invalid(
                "choose the nodes by hostlist, state, partition or feature".into(),
            ));
        }
        let (snapshot, agents) = (
            self.inventory.snapshot(),
            self.database.store.agents().await?,
        );
        filter
            .nodes
            .iter()
            .try_for_each(|nodes| existing(&snapshot, nodes).map(drop))?;
        let names: Vec<_> = Selection::new(&snapshot, filter)
            .nodes(&snapshot)
            .map(|node| &node.name)
            .collect();
        if names.is_empty() {
            return Err(Error::NotFound("no node matches".into()));
        }
        let manifest = Manifest {
            parcel,
            issued: microseconds(),
        };
        let (mut targets, mut without_agent) = (Vec::new(), Vec::new());
        for name in &names {
            match agents
                .binary_search_by(|agent| agent.name.cmp(name))
                .map(|at| &agents[at])
            {
                Ok(agent) => {
                    let [ticket, receipt_key] = ["ticket", "receipt key"]
                        .map(|purpose| agent.key.seal(purpose, &manifest).into());
                    targets.push(Target {
                        name: name.to_string(),
                        contact: agent.contact.clone(),
                        ticket,
                        receipt_key,
                    });
                }
                Err(_) => without_agent.push(name),
            }
        }
        let credentials = self
            .authority()
            .await?
            .credentials(trust::SOURCE)
            .map_err(certificates)?;
        let Parcel {
            destination,
            size,
            hash,
            ..
        } = &manifest.parcel;
        let cause = Cause {
            reason: Some(format!("{destination}, {size} bytes, BLAKE3 {hash}")),
            ..Cause::new(actor, "broadcast")
        };
        self.database
            .record(Entry {
                nodes: Some(fold(&names)),
                ..cause.entry()
            })
            .await?;
        Ok(Permit {
            manifest,
            credentials,
            width: self.settings.tree_width.get(),
            topology: self.topology_text.clone(),
            targets,
            without_agent: (!without_agent.is_empty()).then(|| fold(without_agent)),
        })
    }
}
