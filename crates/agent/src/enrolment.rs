use std::{fs, path::Path, time::Duration};

use nix::unistd::{User, geteuid};
use rcgen::{KeyPair, PublicKeyData};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tracing::warn;
use wikigate_core::hostlist::Name;
use wikigate_host::{files, fill_random};
use wikigate_wire::{
    self as wire, Connection, Connector, Credentials, GatewayRequest, NodeKey, RefusalKind,
    enrolment::{Application, EnrolmentToken},
    within,
};

use crate::{Error, Options, Result};

const IDENTITY_FILE: &str = "identity.json";
const PENDING_KEYS_FILE: &str = "enrolling.json";
const ANSWER_WITHIN: Duration = Duration::from_secs(20);
const RETRY_AFTER: Duration = Duration::from_secs(2);

/// What an agent keeps in `identity.json`. It is a store format.
#[derive(Serialize, Deserialize)]
pub struct Enrolment {
    pub name: Name,
    pub node_key: NodeKey,
    pub credentials: Credentials,
}

/// The node key and the private key in PEM, from before the gateway has answered.
#[derive(Serialize, Deserialize)]
struct PendingKeys(NodeKey, String);

impl Enrolment {
    pub fn read(state_dir: &Path) -> Result<Self> {
        read_json(&state_dir.join(IDENTITY_FILE))
    }

    /// Reads the stored enrolment, or else applies for one and waits for a gateway to answer.
    pub(crate) async fn read_or_apply(options: &Options, port: u16) -> Result<Self> {
        let path = options.state_dir.join(IDENTITY_FILE);
        if !path.exists() {
            return Self::apply(options, port).await;
        }

        let enrolment = Self::read(&options.state_dir)?;
        if enrolment.name != options.name {
            return Err(Error::OtherNodesIdentity {
                path,
                found: enrolment.name,
                wanted: options.name.clone(),
            });
        }

        Ok(enrolment)
    }

    async fn apply(options: &Options, port: u16) -> Result<Self> {
        let EnrolmentToken { secret, authority } = read_token(options)?;

        // The keys are stored first: if the answer is lost, only the same keys may apply again.
        let keys_path = options.state_dir.join(PENDING_KEYS_FILE);
        if !keys_path.exists() {
            let private_key = wire::generate_key()?;
            let mut node_key = NodeKey([0; 32]);
            fill_random(&mut node_key.0)?;

            let keys = PendingKeys(node_key, private_key.serialize_pem());
            write_json(&keys_path, &keys)?;
        }

        let PendingKeys(node_key, key) = read_json(&keys_path)?;
        let key_pair =
            KeyPair::from_pem(&key).map_err(|_| Error::DamagedIdentity(keys_path.clone()))?;

        let request = GatewayRequest::Enrol(Application {
            secret,
            name: options.name.clone(),
            public_key: key_pair.subject_public_key_info().into(),
            node_key,
            port,
            only_user: own_user_unless_root(),
        });
        let certificate = request_certificate(&options.gateways, &authority, &request).await?;

        let enrolment = Self {
            name: options.name.clone(),
            node_key,
            credentials: Credentials {
                authority,
                certificate,
                key,
            },
        };
        write_json(&options.state_dir.join(IDENTITY_FILE), &enrolment)?;
        fs::remove_file(keys_path)?;

        Ok(enrolment)
    }
}

/// A user without a name goes by its number.
fn own_user_unless_root() -> Option<String> {
    let uid = Some(geteuid()).filter(|uid| !uid.is_root())?;
    let user = User::from_uid(uid).ok().flatten();
    Some(user.map_or_else(|| uid.to_string(), |user| user.name))
}

fn read_token(options: &Options) -> Result<EnrolmentToken> {
    let text = match (&options.token, &options.token_file) {
        (Some(token), _) => token.clone(),
        (None, Some(path)) => files::read_text(path)?,
        (None, None) => return Err(Error::NoToken),
    };

    Ok(EnrolmentToken::decode(&text)?)
}

/// Tries the gateways in turn until one of them accepts or denies the application.
async fn request_certificate(
    gateways: &[String],
    authority: &str,
    request: &GatewayRequest,
) -> Result<String> {
    let connector = Connector::anonymous(authority)?;

    for gateway in gateways.iter().cycle() {
        let call = async {
            let mut connection = Connection::to_gateway(&connector, gateway).await?;
            connection.call(request).await
        };

        match within(ANSWER_WITHIN, call).await {
            Ok(certificate) => return Ok(certificate),
            Err(error) if error.is_refusal(RefusalKind::Denied) => return Err(error.into()),
            Err(error) => warn!("cannot enrol with {gateway} yet: {error}"),
        }

        tokio::time::sleep(RETRY_AFTER).await;
    }

    Err(Error::NoGateway)
}

fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    // The parser's own message could quote a key.
    serde_json::from_str(&files::read_text(path)?).map_err(|_| Error::DamagedIdentity(path.into()))
}

fn write_json(path: &Path, value: &impl Serialize) -> Result<()> {
    files::write_private(path, |file| Ok(serde_json::to_writer(file, value)?))?;
    Ok(())
}
