use std::{path::Path, time::Duration};

use anyhow::{Context, Result, anyhow};
use rcgen::{KeyPair, PublicKeyData};
use serde::{Deserialize, Serialize};

use super::Options;
use wikigate_core::hostlist::Name;
use wikigate_host::files;
use wikigate_wire::{
    enrolment::Application,
    message as wire,
    message::{Refusal, Request},
    permit::Credentials,
    report::NodeKey,
    trust::{self, EnrolmentToken},
};

const PATIENCE: Duration = Duration::from_secs(20);
const RETRY: Duration = Duration::from_secs(2);

/// What an agent keeps in `identity.json`. It is a store format.
#[derive(Serialize, Deserialize)]
pub struct Identity {
    pub name: Name,
    pub node_key: NodeKey,
    pub credentials: Credentials,
}

impl Identity {
    pub fn read(state_dir: &Path) -> Result<Self> {
        read_json(&state_dir.join("identity.json"))
    }

    /// The stored identity, or a new one from the gateway, for which it waits.
    pub(super) async fn obtain(options: &Options, port: u16) -> Result<Self> {
        let (path, draft) = (
            options.state_dir.join("identity.json"),
            options.state_dir.join("enrolling.json"),
        );
        if path.exists() {
            let identity = Self::read(&options.state_dir)?;
            anyhow::ensure!(
                identity.name == options.name,
                "{} is the identity of {}, not of {}",
                path.display(),
                identity.name,
                options.name
            );
            return Ok(identity);
        }
        let token = options
            .token
            .clone()
            .map(Ok)
            .or_else(|| options.token_file.as_deref().map(files::read_text));
        let token = token.context("this node has not enrolled: give a token from `wikigate agents invite` in WIKIGATE_AGENT_TOKEN or --token-file")?;
        let EnrolmentToken { secret, authority } = EnrolmentToken::decode(&token?)?;
        // The keys are stored first: if the gateway's answer is lost, only the same keys can ask again.
        if !draft.exists() {
            let mut node_key = NodeKey([0; 32]);
            getrandom::fill(&mut node_key.0)
                .map_err(|error| anyhow!("the system gives no random numbers: {error}"))?;
            write_json(&draft, &(node_key, KeyPair::generate()?.serialize_pem()))?;
        }
        let (node_key, key): (NodeKey, String) = read_json(&draft)?;
        let public_key = KeyPair::from_pem(&key)?.subject_public_key_info();
        let request = Request::Enrol(Application {
            secret,
            name: options.name.clone(),
            public_key,
            node_key,
            port,
        });
        let tls = trust::connector(&authority, None)?;
        for gateway in options.gateways.iter().cycle() {
            match wire::call(&tls, gateway, trust::GATEWAY, &request, PATIENCE).await {
                Ok(certificate) => {
                    let identity = Self {
                        name: options.name.clone(),
                        node_key,
                        credentials: Credentials {
                            authority,
                            certificate,
                            key,
                        },
                    };
                    write_json(&path, &identity)?;
                    std::fs::remove_file(draft)?;
                    return Ok(identity);
                }
                Err(error)
                    if error
                        .downcast_ref::<Refusal>()
                        .is_some_and(|refusal| refusal.is_final) =>
                {
                    return Err(error);
                }
                Err(error) => tracing::warn!("cannot enrol with {gateway} yet: {error:#}"),
            }
            tokio::time::sleep(RETRY).await;
        }
        Err(anyhow!("no gateway is given"))
    }
}

fn read_json<T: serde::de::DeserializeOwned>(path: &Path) -> Result<T> {
    serde_json::from_str(&files::read_text(path)?)
        .map_err(|_| anyhow!("{} is damaged: remove it, and enrol again", path.display()))
}

fn write_json(path: &Path, value: &impl Serialize) -> Result<()> {
    files::write_private(path, |file| Ok(serde_json::to_writer(file, value)?))
}
