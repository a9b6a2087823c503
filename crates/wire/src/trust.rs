//! The certificates of the gateway, its agents and a broadcast's source, all from one authority in the database.

use std::sync::Arc;

use anyhow::{Context, Result};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use rcgen::{
    BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair, PublicKeyData,
    SubjectPublicKeyInfo,
};
use rustls::{
    ClientConfig, RootCertStore, ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, pem::PemObject},
    server::{ParsedCertificate, WebPkiClientVerifier},
};
use serde::{Deserialize, Serialize};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use crate::permit::Credentials;
use wikigate_host::net::crypto;

/// The name in the gateway's certificate. No agent can be given it.
pub const GATEWAY: &str = "gateway.wikigate";
pub const SOURCE: &str = "source.wikigate";

/// In PEM. Its JSON form is a store format.
#[derive(Serialize, Deserialize)]
pub struct Authority {
    pub certificate: String,
    key: String,
}

impl Authority {
    pub fn generate() -> Result<Self> {
        let key = KeyPair::generate()?;
        Ok(Self {
            certificate: Self::parameters().self_signed(&key)?.pem(),
            key: key.serialize_pem(),
        })
    }

    fn parameters() -> CertificateParams {
        let mut parameters = CertificateParams::default();
        parameters
            .distinguished_name
            .push(DnType::CommonName, "wikigate agents");
        parameters.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        parameters
    }

    /// A certificate for an agent's public key, and the name in it.
    pub fn certify(&self, public_key: &[u8]) -> Result<(String, String)> {
        let identity = format!(
            "a{}.agent.wikigate",
            &blake3::hash(public_key).to_hex()[..32]
        );
        Ok((
            self.sign(&identity, &SubjectPublicKeyInfo::from_der(public_key)?)?,
            identity,
        ))
    }

    pub fn credentials(&self, identity: &str) -> Result<Credentials> {
        let key = KeyPair::generate()?;
        Ok(Credentials {
            authority: self.certificate.clone(),
            certificate: self.sign(identity, &key)?,
            key: key.serialize_pem(),
        })
    }

    fn sign(&self, identity: &str, key: &impl PublicKeyData) -> Result<String> {
        let issuer = Issuer::new(Self::parameters(), KeyPair::from_pem(&self.key)?);
        Ok(CertificateParams::new([identity.to_owned()])?
            .signed_by(key, &issuer)?
            .pem())
    }
}

/// A secret, with the certificate by which an agent knows the gateway before it gives the secret away.
pub struct EnrolmentToken {
    pub secret: String,
    pub authority: String,
}

impl EnrolmentToken {
    pub fn encode(&self) -> String {
        format!(
            "wge_{}.{}",
            self.secret,
            URL_SAFE_NO_PAD.encode(&self.authority)
        )
    }

    pub fn decode(text: &str) -> Result<Self> {
        let decode = || {
            let (secret, authority) = text.trim().strip_prefix("wge_")?.split_once('.')?;
            let authority = String::from_utf8(URL_SAFE_NO_PAD.decode(authority).ok()?).ok()?;
            roots(&authority).ok().map(|_| Self {
                secret: secret.to_owned(),
                authority,
            })
        };
        decode().context("this is not a whole enrolment token from `wikigate agents invite`")
    }
}

/// Without `own`, it can only enrol.
pub fn connector(authority: &str, own: Option<&Credentials>) -> Result<TlsConnector> {
    let builder = ClientConfig::builder_with_provider(crypto().into())
        .with_protocol_versions(&[&rustls::version::TLS13])?;
    let builder = builder.with_root_certificates(roots(authority)?);
    let config = match own.map(chain_and_key).transpose()? {
        Some((chain, key)) => builder.with_client_auth_cert(chain, key)?,
        None => builder.with_no_client_auth(),
    };
    Ok(Arc::new(config).into())
}

/// Only the gateway admits strangers, so that they can enrol.
pub fn acceptor(own: &Credentials, admits_strangers: bool) -> Result<TlsAcceptor> {
    let verifier =
        WebPkiClientVerifier::builder_with_provider(roots(&own.authority)?, crypto().into());
    let verifier = if admits_strangers {
        verifier.allow_unauthenticated()
    } else {
        verifier
    }
    .build()?;
    let builder = ServerConfig::builder_with_provider(crypto().into())
        .with_protocol_versions(&[&rustls::version::TLS13])?;
    let (chain, key) = chain_and_key(own)?;
    Ok(Arc::new(
        builder
            .with_client_cert_verifier(verifier)
            .with_single_cert(chain, key)?,
    )
    .into())
}

/// Whether a certificate that TLS has verified is for this identity.
pub fn is_for(certificate: &CertificateDer<'_>, identity: &str) -> bool {
    let parsed = ParsedCertificate::try_from(certificate)
        .ok()
        .zip(ServerName::try_from(identity).ok());
    parsed.is_some_and(|(certificate, name)| {
        rustls::client::verify_server_name(&certificate, &name).is_ok()
    })
}

fn roots(authority: &str) -> Result<Arc<RootCertStore>> {
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_slice(authority.as_bytes())?)?;
    Ok(roots.into())
}

fn chain_and_key(
    own: &Credentials,
) -> Result<(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>)> {
    Ok((
        vec![CertificateDer::from_pem_slice(own.certificate.as_bytes())?],
        PrivateKeyDer::from_pem_slice(own.key.as_bytes())?,
    ))
}
