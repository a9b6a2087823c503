use std::sync::Arc;

use rustls::{
    ClientConfig, CommonState, NamedGroup, RootCertStore, ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, pem::PemObject},
    server::WebPkiClientVerifier,
    version::TLS13,
};
use tokio::{io::BufReader, net::TcpStream};
use tokio_rustls::{TlsAcceptor, TlsConnector, TlsStream};
use wikigate_host::net::crypto;
use x509_parser::{extensions::GeneralName, parse_x509_certificate};

use crate::{Credentials, Error, Result, Role};

/// Offered in the handshake by every release that states its version, which 0.1 does not.
const APPLICATION_PROTOCOL: &[u8] = b"wikigate";

/// rustls asks for 4 KiB at a time, which would be four system calls for each record of a file.
const READ_BUFFER_BYTES: usize = 32 << 10;

pub(crate) type Stream = TlsStream<BufReader<TcpStream>>;

/// The calling side of TLS.
#[derive(Clone)]
pub struct Connector(TlsConnector);

/// The listening side of TLS.
#[derive(Clone)]
pub struct Acceptor {
    tls: TlsAcceptor,
    read_buffer_bytes: usize,
}

impl Connector {
    pub fn new(own: &Credentials) -> Result<Self> {
        Self::build(&own.authority, Some(own))
    }

    /// Shows no certificate, so it is good only for enrolling.
    pub fn anonymous(authority: &str) -> Result<Self> {
        Self::build(authority, None)
    }

    fn build(authority: &str, own: Option<&Credentials>) -> Result<Self> {
        // A listener that is offered P-384 chooses it, and that makes a handshake several times as
        // costly. X25519 is as strong as the certificates' keys.
        let mut provider = crypto();
        provider
            .kx_groups
            .retain(|group| group.name() == NamedGroup::X25519);

        let builder = ClientConfig::builder_with_provider(provider.into())
            .with_protocol_versions(&[&TLS13])
            .map_err(Error::bad_certificate)?
            .with_root_certificates(roots(authority)?);

        let mut config = match own {
            Some(own) => builder
                .with_client_auth_cert(chain(own)?, private_key(own)?)
                .map_err(Error::bad_certificate)?,
            None => builder.with_no_client_auth(),
        };
        config.alpn_protocols = vec![APPLICATION_PROTOCOL.into()];

        Ok(Self(Arc::new(config).into()))
    }

    pub(crate) async fn handshake(&self, stream: TcpStream, expected: &Role) -> Result<Stream> {
        let name = ServerName::try_from(expected.to_string()).map_err(Error::bad_certificate)?;
        let stream = BufReader::with_capacity(READ_BUFFER_BYTES, stream);
        Ok(self.0.connect(name, stream).await?.into())
    }
}

impl Acceptor {
    /// A caller without a certificate passes the handshake, as [`Role::Anonymous`]. Whether it is
    /// admitted is decided in [`Connection::accept`](crate::Connection::accept).
    pub fn new(own: &Credentials) -> Result<Self> {
        let roots = roots(&own.authority)?;
        let verifier = WebPkiClientVerifier::builder_with_provider(roots, crypto().into())
            .allow_unauthenticated()
            .build()
            .map_err(Error::bad_certificate)?;

        let mut config = ServerConfig::builder_with_provider(crypto().into())
            .with_protocol_versions(&[&TLS13])
            .map_err(Error::bad_certificate)?
            .with_client_cert_verifier(verifier)
            .with_single_cert(chain(own)?, private_key(own)?)
            .map_err(Error::bad_certificate)?;
        config.alpn_protocols = vec![APPLICATION_PROTOCOL.into()];

        Ok(Self {
            tls: Arc::new(config).into(),
            read_buffer_bytes: READ_BUFFER_BYTES,
        })
    }

    /// For a listener that takes no files, and may keep thousands of idle connections.
    pub fn without_read_buffers(self) -> Self {
        // A buffer cannot be empty. Any read that is as large as the buffer passes it by.
        Self {
            read_buffer_bytes: 1,
            ..self
        }
    }

    pub(crate) async fn handshake(&self, stream: TcpStream) -> Result<Stream> {
        let stream = BufReader::with_capacity(self.read_buffer_bytes, stream);
        Ok(self.tls.accept(stream).await?.into())
    }
}

pub(crate) fn peer_states_its_version(session: &CommonState) -> bool {
    session.alpn_protocol().is_some()
}

/// The role and public key in the certificate that the handshake verified, if there was one.
pub(crate) fn peer_certificate(session: &CommonState) -> Option<(Role, Vec<u8>)> {
    let der = session.peer_certificates()?.first()?;
    let (_, certificate) = parse_x509_certificate(der).ok()?;

    // The handshake of a resumed session does not check the dates again.
    if !certificate.validity().is_valid() {
        return None;
    }

    let names = certificate.subject_alternative_name().ok()??;
    let [GeneralName::DNSName(name)] = names.value.general_names[..] else {
        return None;
    };

    let public_key = certificate.public_key().raw.to_vec();
    Some((Role::from_dns_name(name), public_key))
}

pub(crate) fn roots(authority: &str) -> Result<Arc<RootCertStore>> {
    let mut roots = RootCertStore::empty();
    roots
        .add(certificate(authority)?)
        .map_err(Error::bad_certificate)?;

    Ok(roots.into())
}

fn chain(own: &Credentials) -> Result<Vec<CertificateDer<'static>>> {
    Ok(vec![certificate(&own.certificate)?])
}

fn certificate(pem: &str) -> Result<CertificateDer<'static>> {
    CertificateDer::from_pem_slice(pem.as_bytes()).map_err(Error::bad_certificate)
}

fn private_key(own: &Credentials) -> Result<PrivateKeyDer<'static>> {
    PrivateKeyDer::from_pem_slice(own.key.as_bytes()).map_err(Error::bad_certificate)
}
