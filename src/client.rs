//! The REST client behind the commands.

use std::{error::Error, net::IpAddr, time::Duration};

use anyhow::{Context, Result, anyhow, ensure};
use reqwest::{
    Method, StatusCode, Url,
    blocking::{RequestBuilder, Response},
};
use serde::de::DeserializeOwned;

use crate::{
    api::Problem,
    config::{self, Settings},
};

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

pub struct Client {
    http: reqwest::blocking::Client,
    base: Url,
    token: Option<String>,
    /// False for the token that was found in the state folder, which may be another server's.
    token_is_given: bool,
}

impl Client {
    pub fn new(settings: &Settings) -> Result<Self> {
        let written = settings.url.clone().unwrap_or_else(|| settings.own_url());
        let base = Url::parse(&written)
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https") && url.has_host());
        let base = base
            .with_context(|| format!("{written:?} is not a URL such as http://127.0.0.1:7380"))?;
        let host = base.host_str().unwrap_or_default().trim_matches(['[', ']']);
        let is_loopback = host == "localhost"
            || host
                .parse::<IpAddr>()
                .is_ok_and(|address| address.is_loopback());
        // The token in the state folder is this machine's server's, and is not shown to any other.
        let own = || {
            config::read_token(&settings.state_dir().ok()?.join("token"))
                .ok()
                .filter(|_| is_loopback || settings.url.is_none())
        };
        let given = settings.token()?;
        let (token_is_given, token) = (given.is_some(), given.or_else(own));
        ensure!(
            token.is_none() || is_loopback || base.scheme() == "https" || settings.plaintext_tokens,
            "the token would go to {host} in the clear: use https, or set plaintext_tokens"
        );
        let mut http = reqwest::blocking::Client::builder()
            .timeout(None)
            .connect_timeout(Duration::from_secs(10));
        http = http.redirect(reqwest::redirect::Policy::none());
        if base.scheme() == "http" {
            // A proxy would see the token, and no certificate needs loading.
            http = http.no_proxy().tls_certs_only([]);
        } else if let Some(path) = &settings.ca_file {
            let certificates = reqwest::Certificate::from_pem_bundle(
                wikigate_host::files::read_text(path)?.as_bytes(),
            );
            http = http.tls_certs_only(
                certificates
                    .with_context(|| format!("{} holds no PEM certificate", path.display()))?,
            );
        }
        Ok(Self {
            http: http.build()?,
            base,
            token,
            token_is_given,
        })
    }

    /// `path` is given segment by segment, and each is escaped.
    pub fn request(&self, method: Method, path: &[&str]) -> RequestBuilder {
        let mut url = self.base.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(path);
        }
        self.token
            .iter()
            .fold(self.http.request(method, url), RequestBuilder::bearer_auth)
    }

    pub fn get(&self, path: &[&str]) -> RequestBuilder {
        self.request(Method::GET, path)
    }

    /// Turns a refusal into an error that gives its cause, and warns of stale data.
    pub fn send(&self, request: RequestBuilder) -> Result<Response> {
        let response = request.send().map_err(|error| {
            let cause =
                std::iter::successors(Some(&error as &dyn Error), |error| (*error).source()).last();
            let cause = cause.map(ToString::to_string).unwrap_or_default();
            let hint = HINTS
                .iter()
                .find(|(sign, _)| cause.contains(sign))
                .map(|(_, hint)| format!("; {hint}"));
            anyhow!(
                "no answer from {}: {cause}{}",
                self.base,
                hint.unwrap_or_default()
            )
        })?;
        let status = response.status();
        if !status.is_success() {
            let detail = response.json::<Problem>().map_or_else(
                |_| format!("{} answered {status}", self.base),
                |problem| problem.detail,
            );
            let lacks_token = status == StatusCode::UNAUTHORIZED && !self.token_is_given;
            return Err(if lacks_token {
                anyhow!(
                    "this needs a token of that server's: set WIKIGATE_TOKEN, or give the server's --state-dir"
                )
            } else {
                anyhow!(detail)
            });
        }
        let header = |name| {
            response
                .headers()
                .get(name)
                .and_then(|value| value.to_str().ok())
        };
        if let Some((why, age)) = header("wikigate-stale").zip(header("wikigate-age")) {
            eprintln!("wikigate: this is {age} s old: {why}");
        }
        Ok(response)
    }

    pub fn json<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T> {
        let bytes = self
            .send(request)?
            .bytes()
            .context("the answer was cut off")?;
        serde_json::from_slice(&bytes)
            .with_context(|| format!("{} does not answer as wikigate does", self.base))
    }
}
