//! The certificate authority in the database, and the gateway's own TLS under it.

use std::sync::Arc;

use wikigate_core::time::UnixSeconds;
use wikigate_wire::{Acceptor, Authority, Connection, Connector, Credentials, Endpoint};

use super::{Fleet, FleetError};
use crate::service::Result;

/// The name under which the authority is among the stored secrets.
const AUTHORITY: &str = "authority";

pub(super) struct Trust {
    pub authority: Authority,
    pub acceptor: Acceptor,
    connector: Connector,
}

impl Fleet {
    /// Reads the authority, which is made when it is first needed.
    pub async fn authority(&self) -> Result<Authority> {
        let store = &self.database.store;

        let mut stored = store.secret(AUTHORITY).await?;
        if stored.is_none() {
            let made = Authority::generate().map_err(FleetError::from)?;
            let made = serde_json::to_string(&made).map_err(|_| FleetError::DamagedAuthority)?;
            store.offer_secret(AUTHORITY, &made).await?;

            // Another replica may have been quicker.
            stored = store.secret(AUTHORITY).await?;
        }

        // The parser's own message could quote the key.
        let authority = stored.and_then(|json| serde_json::from_str(&json).ok());
        Ok(authority.ok_or(FleetError::DamagedAuthority)?)
    }

    /// Lets a command reach agents for one purpose, without a read of the database.
    pub fn client_credentials(
        &self,
        grant: String,
        expires: UnixSeconds,
    ) -> Result<Credentials, FleetError> {
        Ok(self.trust()?.authority.client_credentials(grant, expires)?)
    }

    /// Connects to an agent as the gateway.
    pub async fn connect(&self, agent: &Endpoint) -> wikigate_wire::Result<Connection> {
        let trust = self.trust().map_err(wikigate_wire::Refusal::unavailable)?;
        Connection::to_agent(&trust.connector, agent).await
    }

    pub(super) fn trust(&self) -> Result<Arc<Trust>, FleetError> {
        self.trust.load_full().ok_or(FleetError::NotActive)
    }

    /// Makes the gateway's certificate at the start, and again if a restore changes the authority.
    pub(super) async fn refresh_trust(&self) -> Result<()> {
        let authority = self.authority().await?;

        let current = self.trust.load_full();
        if current.is_none_or(|trust| trust.authority.certificate != authority.certificate) {
            self.trust.store(Some(Trust::new(authority)?.into()));
        }

        Ok(())
    }
}

impl Trust {
    fn new(authority: Authority) -> Result<Self, FleetError> {
        let own = authority.gateway_credentials()?;

        Ok(Self {
            authority,
            acceptor: Acceptor::new(&own)?.without_read_buffers(),
            connector: Connector::new(&own)?,
        })
    }
}
