//! How a gateway is reached over HTTP, by the commands and by another gateway.

use std::{net::IpAddr, path::Path};

use anyhow::{Context, Result, ensure};
use reqwest::{Certificate, ClientBuilder, Url, redirect};
use wikigate_host::files::read_text;

/// Parts of the libraries' messages, and what to do about each.
const HINTS: [(&str, &str); 4] = [
    ("Connection refused", "is `wikigate serve` running there?"),
    ("invalid HTTP version", "does the server want https?"),
    (
        "UnknownIssuer",
        "name the certificate's authority in ca_file",
    ),
    (
        "CaUsedAsEndEntity",
        "the server's certificate is an authority's: make it with basicConstraints=CA:FALSE",
    ),
];

/// The URL of a gateway. A text that is refused should not be quoted, since it may hold a password.
pub fn parse_url(text: &str) -> Option<Url> {
    let url = Url::parse(text).ok()?;

    // An '@' after the host means that a password with a bare '/', '?' or '#' has spilt over.
    let has_spilt =
        url.path().contains('@') || url.query().is_some_and(|query| query.contains('@'));
    let is_http = matches!(url.scheme(), "http" | "https");
    (is_http && !has_spilt && url.fragment().is_none()).then_some(url)
}

pub fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost"
        || host
            .parse::<IpAddr>()
            .is_ok_and(|address| address.is_loopback())
}

/// Fails if others on the network could read a token that is sent to this URL.
pub fn require_private(url: &Url, plaintext_tokens: bool) -> Result<()> {
    ensure!(
        plaintext_tokens || url.scheme() == "https" || is_loopback(url),
        "the token would go to {} in the clear: use https, or set plaintext_tokens",
        url.host_str().unwrap_or_default()
    );
    Ok(())
}

/// A client that follows no redirect. The caller adds its time limits.
pub fn client_builder(url: &Url, ca_file: Option<&Path>) -> Result<ClientBuilder> {
    let builder = ClientBuilder::new().redirect(redirect::Policy::none());

    if url.scheme() == "http" {
        // A proxy would see the token, and no certificate needs loading.
        return Ok(builder.no_proxy().tls_certs_only([]));
    }
    let Some(path) = ca_file else {
        return Ok(builder);
    };

    let certificates = Certificate::from_pem_bundle(read_text(path)?.as_bytes())
        .with_context(|| format!("{} holds a certificate that cannot be read", path.display()))?;
    ensure!(
        !certificates.is_empty(),
        "{} holds no PEM certificate",
        path.display()
    );
    Ok(builder.tls_certs_only(certificates))
}

/// Why a request got no answer, with a hint where the cause is a common one.
pub fn failure_cause(error: &reqwest::Error) -> String {
    // The outer messages quote the URL, and say nothing that the innermost does not.
    let mut innermost: &dyn std::error::Error = error;
    while let Some(source) = innermost.source() {
        innermost = source;
    }

    let cause = innermost.to_string();
    match HINTS.iter().find(|(sign, _)| cause.contains(sign)) {
        Some((_, hint)) => format!("{cause}; {hint}"),
        None => cause,
    }
}
