//! The certificate authority that the gateway keeps in its database.

use std::time::Duration;

use rcgen::{
    BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair, PublicKeyData,
    SubjectPublicKeyInfo,
};
use serde::{Deserialize, Serialize};
use wikigate_core::time::UnixSeconds;

use crate::{Generation, Identity, Result, Role};

/// A certificate's dates end with the year 9999.
const LAST_DATE: i64 = 253_402_300_799;

/// Both parts are in PEM. The JSON form is a store format.
#[derive(Serialize, Deserialize)]
pub struct Authority {
    pub certificate: String,
    key: String,
}

/// What one end needs for mutual TLS, in PEM. The JSON form is a store format.
#[derive(Clone, Serialize, Deserialize)]
pub struct Credentials {
    pub authority: String,
    pub certificate: String,
    pub key: String,
}

impl Authority {
    pub fn generate() -> Result<Self> {
        let key = generate_key()?;

        Ok(Self {
            certificate: own_parameters().self_signed(&key)?.pem(),
            key: key.serialize_pem(),
        })
    }

    /// Certifies the key of an agent that enrols. Returns the certificate and the name in it.
    pub fn enrolment_certificate(
        &self,
        public_key: &[u8],
        only_user: Option<&str>,
    ) -> Result<(String, Identity)> {
        let mut identity = Identity::of_key(public_key);
        if let Some(user) = only_user {
            identity = identity.for_user(user);
        }

        let role = Role::Enrolled {
            identity: identity.clone(),
        };

        Ok((self.certify(&role, public_key)?, identity))
    }

    /// Certifies that an agent is still trusted in this generation.
    pub fn membership_certificate(
        &self,
        public_key: &[u8],
        generation: Generation,
    ) -> Result<String> {
        let role = Role::Member {
            identity: Identity::of_key(public_key),
            generation,
        };

        self.certify(&role, public_key)
    }

    pub fn gateway_credentials(&self) -> Result<Credentials> {
        self.credentials(parameters(&Role::Gateway)?)
    }

    /// Lets a command reach agents for one purpose. The grant must be valid as a DNS label.
    pub fn client_credentials(&self, grant: String, expires: UnixSeconds) -> Result<Credentials> {
        let since_1970 = Duration::from_secs(expires.0.clamp(0, LAST_DATE).unsigned_abs());
        let mut parameters = parameters(&Role::Client { grant })?;
        parameters.not_after = rcgen::date_time_ymd(1970, 1, 1) + since_1970;

        self.credentials(parameters)
    }

    fn certify(&self, role: &Role, public_key: &[u8]) -> Result<String> {
        let key = SubjectPublicKeyInfo::from_der(public_key)?;
        self.sign(parameters(role)?, &key)
    }

    fn credentials(&self, parameters: CertificateParams) -> Result<Credentials> {
        let key = generate_key()?;

        Ok(Credentials {
            authority: self.certificate.clone(),
            certificate: self.sign(parameters, &key)?,
            key: key.serialize_pem(),
        })
    }

    fn sign(&self, parameters: CertificateParams, key: &impl PublicKeyData) -> Result<String> {
        let issuer = Issuer::new(own_parameters(), KeyPair::from_pem(&self.key)?);
        Ok(parameters.signed_by(key, &issuer)?.pem())
    }
}

/// Every batch of reports and every link of a broadcast costs a handshake, and P-256 is much faster
/// than the library's default, P-384. Keys of either kind are accepted.
pub fn generate_key() -> Result<KeyPair> {
    Ok(KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?)
}

/// Stored authorities were made with these, so a change would orphan every enrolled agent.
fn own_parameters() -> CertificateParams {
    let mut parameters = CertificateParams::default();
    parameters
        .distinguished_name
        .push(DnType::CommonName, "wikigate agents");
    parameters.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    parameters
}

fn parameters(role: &Role) -> Result<CertificateParams> {
    Ok(CertificateParams::new([role.to_string()])?)
}
