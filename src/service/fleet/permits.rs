//! Allows broadcasts. The file itself never passes through the gateway.

use std::path::{Component, Path};

use wikigate_core::{
    actor::Actor,
    hostlist::{Name, fold},
    inventory::{Filter, Selection},
};
use wikigate_host::now_micros;
use wikigate_wire::{
    Encoded,
    broadcast::{FileSpec, Manifest, TICKET_LIFETIME},
};

use super::{Fleet, FleetError};
use crate::{
    api::{self, BroadcastFile, Entry, Permit},
    service::{Result, database::Cause, inventory::require_known},
    store::Enrolled,
};

const MAX_PATH_BYTES: usize = 4096;

impl Fleet {
    /// Allows one broadcast, and records it.
    pub async fn permit(
        &self,
        actor: &Actor,
        filter: &Filter,
        file: BroadcastFile,
    ) -> Result<Permit> {
        let spec = check_file(&file)?;
        let names = self.select(filter)?;
        let agents = self.database.store.agents().await?;
        let authority = self.authority().await?;

        let manifest = self.record_broadcast(actor, &names, spec).await?;
        let encoded = Encoded::new(&manifest).map_err(FleetError::from)?;

        let lifetime = TICKET_LIFETIME.as_secs().cast_signed();
        let expires = manifest.issued.seconds().plus_seconds(lifetime);
        let credentials = authority
            .client_credentials(manifest.grant(), expires)
            .map_err(FleetError::from)?;

        let mut targets = Vec::new();
        let mut without_agent = Vec::new();
        for name in &names {
            match agents.binary_search_by(|agent| agent.name.cmp(name)) {
                Ok(at) => targets.push(target(&agents[at], &encoded)),
                Err(_) => without_agent.push(name),
            }
        }

        Ok(Permit {
            manifest: api::Manifest {
                file,
                issued: manifest.issued,
                encoded: encoded.bytes().into(),
            },
            credentials: credentials.into(),
            width: self.settings.tree_width,
            topology: self.topology_text.clone(),
            targets,
            without_agent: (!without_agent.is_empty()).then(|| fold(without_agent)),
        })
    }

    fn select(&self, filter: &Filter) -> Result<Vec<Name>> {
        if *filter == Filter::default() {
            return Err(FleetError::NoFilter.into());
        }

        let snapshot = self.inventory.snapshot();
        if filter.goes_by_name() {
            require_known(&snapshot, filter)?;
        }

        let selection = Selection::new(&snapshot, filter);
        let nodes = selection.nodes(&snapshot);
        let names: Vec<_> = nodes.map(|node| node.name.clone()).collect();
        if names.is_empty() {
            return Err(FleetError::NoMatch.into());
        }

        Ok(names)
    }

    async fn record_broadcast(
        &self,
        actor: &Actor,
        names: &[Name],
        file: FileSpec,
    ) -> Result<Manifest> {
        let reason = format!(
            "{}, {} bytes, BLAKE3 {}",
            file.destination, file.size, file.hash
        );
        let entry = Entry {
            nodes: Some(fold(names)),
            reason: Some(reason),
            ..Cause::new(actor, "broadcast").entry()
        };

        let mut writing = self.database.store.write().await?;
        let issued = now_micros();
        let serial = writing.next_broadcast_serial(issued).await?;
        writing.record(entry).await?;
        writing.commit().await?;

        Ok(Manifest {
            file,
            issued,
            serial,
            instance: self.database.instance.clone(),
        })
    }
}

fn check_file(file: &BroadcastFile) -> Result<FileSpec, FleetError> {
    let path = Path::new(&file.destination);
    let is_valid = path.is_absolute()
        && path.file_name().is_some()
        && path.components().all(|part| part != Component::ParentDir)
        && !file.destination.contains(char::is_control)
        && file.destination.len() <= MAX_PATH_BYTES;
    if !is_valid {
        return Err(FleetError::BadDestination);
    }

    Ok(FileSpec {
        destination: file.destination.clone(),
        size: file.size,
        hash: file.hash.parse()?,
        mode: file.mode,
        modified: file.modified,
        force: file.force,
        make_folder: file.make_folder,
    })
}

fn target(agent: &Enrolled, manifest: &Encoded<Manifest>) -> api::Target {
    api::Target {
        name: agent.name.clone(),
        endpoint: agent.endpoint.clone().into(),
        ticket: agent.key.seal(manifest).bytes().into(),
        receipt_key: agent.key.answer_key(manifest).0,
    }
}
