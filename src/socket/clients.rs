use std::{net::IpAddr, sync::Mutex};

use quick_cache::sync::Cache;

use crate::config::Settings;
use wikigate_core::wiki::{Dialect, HostFormat};
use wikigate_host::lock;

const MAX_CLIENTS: usize = 1024;

/// What the clients have said about themselves. They are told apart by address and `AUTH` name.
pub(super) struct Clients {
    initialized: Cache<(IpAddr, String), Option<HostFormat>>,
    /// Where the last scheduler to say so wants its events.
    listener: Mutex<Option<(IpAddr, u16)>>,
}

impl Default for Clients {
    fn default() -> Self {
        Self {
            initialized: Cache::new(MAX_CLIENTS),
            listener: Mutex::default(),
        }
    }
}

impl Clients {
    pub fn initialize(&self, peer: IpAddr, auth: &str, host_format: Option<HostFormat>) {
        let client = (peer, auth.to_owned());
        let host_format = host_format.or_else(|| self.initialized.get(&client).flatten());
        self.initialized.insert(client, host_format);
    }

    /// Only Moab sends INITIALIZE, and Maui must never be sent a fold.
    pub fn manner(&self, peer: IpAddr, auth: &str, settings: &Settings) -> (Dialect, HostFormat) {
        let asked = self.initialized.get(&(peer, auth.to_owned()));
        match settings.wiki_dialect.unwrap_or(if asked.is_some() {
            Dialect::Moab
        } else {
            Dialect::Maui
        }) {
            Dialect::Maui => (Dialect::Maui, HostFormat::List),
            Dialect::Moab => (
                Dialect::Moab,
                settings
                    .host_format
                    .or(asked.flatten())
                    .unwrap_or(HostFormat::List),
            ),
        }
    }

    pub fn set_listener(&self, peer: IpAddr, port: u16) {
        *lock(&self.listener) = Some((peer, port));
    }

    pub fn listener(&self) -> Option<(IpAddr, u16)> {
        *lock(&self.listener)
    }
}
