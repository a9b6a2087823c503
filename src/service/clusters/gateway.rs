//! One other cluster's gateway: whether it answers, and requests to it.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, ensure};
use bytes::Bytes;
use reqwest::{
    Method, Response, StatusCode, Url,
    header::{self, HeaderMap},
};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::value::RawValue;
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};
use wikigate_core::inventory::Totals;
use wikigate_host::now;

use crate::{
    api::{ClusterSummary, Problem},
    config::{self, OtherCluster},
    outbound,
};

const MAX_NAME_BYTES: usize = 63;
const CHECK_EVERY: Duration = Duration::from_secs(2);
const CHECK_WITHIN: Duration = Duration::from_secs(5);
/// For each piece of a reply. A gateway's own limit on the time to answer is the same.
const READ_WITHIN: Duration = Duration::from_secs(60);
/// For the replies that are held in memory. All others are passed on as they come.
const MAX_JSON_BYTES: usize = 16 << 20;
/// For a status or a problem. Many callers may ask at once, and parsed JSON is far larger than its text.
const MAX_STATUS_BYTES: usize = 32 << 10;

/// Anything else, such as a page with scripts, must not be served under this gateway's address.
const CONTENT_TYPES: [&str; 4] = [
    "application/json",
    "application/problem+json",
    "text/plain",
    "text/event-stream",
];

#[derive(Debug, Clone, thiserror::Error)]
pub enum ReadError {
    /// It failed its last check, for this reason.
    #[error("{0}")]
    Away(String),
    #[error("no answer: {0}")]
    NoAnswer(String),
    #[error("no answer within {} s", CHECK_WITHIN.as_secs())]
    TimedOut,
    #[error("it refuses this gateway, so check token_file: {0}")]
    Denied(String),
    #[error("it answers {0}, and not as wikigate does, so check url")]
    Foreign(StatusCode),
}

/// A read's parameters, in the form of a query string.
pub enum Parameters {
    InUrl(Option<String>),
    /// For those that are too long for a URL. They go with the method QUERY.
    InBody(Bytes),
}

impl Parameters {
    pub fn as_bytes(&self) -> &[u8] {
        match self {
            Self::InUrl(query) => query.as_deref().unwrap_or_default().as_bytes(),
            Self::InBody(body) => body,
        }
    }
}

pub struct OtherGateway {
    url: Url,
    token: Option<String>,
    http: reqwest::Client,
    summary: watch::Sender<ClusterSummary>,
}

/// Only what a check needs, so that a gateway of another release can be read.
#[derive(Deserialize)]
struct Status {
    stale: Option<String>,
}

#[derive(Deserialize)]
struct Partitions {
    cluster: Totals,
}

impl OtherGateway {
    pub(super) fn new(
        name: &str,
        cluster: &OtherCluster,
        plaintext_tokens: bool,
    ) -> anyhow::Result<Self> {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
        ensure!(
            (1..=MAX_NAME_BYTES).contains(&name.len()) && name.bytes().all(is_plain),
            "a cluster's name is up to {MAX_NAME_BYTES} letters, digits, '-' and '_'"
        );

        let url = outbound::parse_url(&cluster.url)
            .context("url is not a URL such as https://head:7380")?;
        ensure!(
            url.username().is_empty() && url.password().is_none() && url.query().is_none(),
            "url is shown to users, so it cannot hold a user, a password or a query"
        );

        let token = cluster
            .token_file
            .as_deref()
            .map(config::read_token)
            .transpose()?;
        if token.is_some() {
            outbound::require_private(&url, plaintext_tokens)?;
        }

        let http = outbound::client_builder(&url, cluster.ca_file.as_deref())?
            .connect_timeout(CHECK_WITHIN)
            .read_timeout(READ_WITHIN)
            .build()?;
        let summary = ClusterSummary {
            name: name.to_owned(),
            url: url.to_string(),
            ..ClusterSummary::default()
        };

        Ok(Self {
            url,
            token,
            http,
            summary: watch::Sender::new(summary),
        })
    }

    pub fn url(&self) -> &Url {
        &self.url
    }

    pub(super) fn summary(&self) -> ClusterSummary {
        self.summary.borrow().clone()
    }

    /// Sends a read with this gateway's own token. It fails at once while the cluster is away.
    pub async fn read(
        &self,
        path: &[&str],
        parameters: Parameters,
        headers: HeaderMap,
    ) -> Result<Response, ReadError> {
        tokio::select! {
            biased;
            cause = self.goes_away() => Err(ReadError::Away(cause)),
            reply = self.send(path, parameters, headers) => reply,
        }
    }

    /// Reads a successful reply to `/v1/status`, with whatever fields that gateway's release has.
    pub async fn status(response: Response) -> Result<BTreeMap<String, Box<RawValue>>, ReadError> {
        Self::json(response, MAX_STATUS_BYTES).await
    }

    /// Reads the body of a small, successful reply.
    async fn json<T: DeserializeOwned>(response: Response, limit: usize) -> Result<T, ReadError> {
        let status = response.status();
        let body = small_body(response, limit).await?;

        let value = serde_json::from_slice(&body).ok();
        value
            .filter(|_| status.is_success())
            .ok_or(ReadError::Foreign(status))
    }

    pub(super) async fn keep_checking(&self) {
        loop {
            let outcome = timeout(CHECK_WITHIN, self.check()).await;
            self.note(outcome.unwrap_or(Err(ReadError::TimedOut)));
            sleep(CHECK_EVERY).await;
        }
    }

    async fn check(&self) -> Result<(Status, Partitions), ReadError> {
        let status = self.get("status", MAX_STATUS_BYTES).await?;
        Ok((status, self.get("partitions", MAX_JSON_BYTES).await?))
    }

    async fn get<T: DeserializeOwned>(&self, route: &str, limit: usize) -> Result<T, ReadError> {
        let path = ["v1", route];
        let response = self
            .send(&path, Parameters::InUrl(None), HeaderMap::new())
            .await?;
        Self::json(response, limit).await
    }

    /// Logs only changes, so that an outage is two lines.
    fn note(&self, outcome: Result<(Status, Partitions), ReadError>) {
        let mut summary = self.summary();
        let was_away = summary.away.is_some();

        match outcome {
            Ok((status, partitions)) => {
                if was_away {
                    tracing::info!("the cluster {} answers again", summary.name);
                }
                summary.away = None;
                summary.stale = status.stale;
                summary.totals = Some(partitions.cluster);
                summary.seen_at = Some(now().timestamp());
            }
            Err(error) => {
                if !was_away {
                    tracing::warn!("the cluster {} is away: {error}", summary.name);
                }
                summary.away = Some(error.to_string());
                summary.stale = None;
                summary.totals = None;
            }
        }
        self.summary.send_replace(summary);
    }

    /// Returns the cause as soon as the cluster is marked as away.
    async fn goes_away(&self) -> String {
        let mut summaries = self.summary.subscribe();
        let summary = summaries.wait_for(|summary| summary.away.is_some()).await;

        // The wait cannot fail, since `self` holds the sender.
        summary
            .ok()
            .and_then(|summary| summary.away.clone())
            .unwrap_or_default()
    }

    async fn send(
        &self,
        path: &[&str],
        parameters: Parameters,
        headers: HeaderMap,
    ) -> Result<Response, ReadError> {
        let mut url = self.url.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(path);
        }

        let mut request = match parameters {
            Parameters::InUrl(query) => {
                url.set_query(query.as_deref());
                self.http.get(url)
            }
            Parameters::InBody(body) => self.http.request(Method::QUERY, url).body(body),
        };
        if let Some(token) = &self.token {
            request = request.bearer_auth(token);
        }
        let response = request.headers(headers).send().await?;

        let status = response.status();
        if matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) {
            let problem =
                serde_json::from_slice::<Problem>(&small_body(response, MAX_STATUS_BYTES).await?);
            let cause = problem.map_or_else(|_| status.to_string(), |problem| problem.detail);
            return Err(ReadError::Denied(cause));
        }
        if !is_from_a_gateway(&response) {
            return Err(ReadError::Foreign(status));
        }
        Ok(response)
    }
}

fn is_from_a_gateway(response: &Response) -> bool {
    if response.status().is_redirection() {
        return response.status() == StatusCode::NOT_MODIFIED;
    }

    let content_type = response.headers().get(header::CONTENT_TYPE);
    let content_type = content_type
        .and_then(|value| value.to_str().ok())
        .unwrap_or_default();
    CONTENT_TYPES.contains(&content_type.split(';').next().unwrap_or_default())
        && !content_type.contains(',')
}

async fn small_body(mut response: Response, limit: usize) -> Result<Vec<u8>, ReadError> {
    let mut body = Vec::new();
    while let Some(piece) = response.chunk().await? {
        if body.len() + piece.len() > limit {
            return Err(ReadError::Foreign(response.status()));
        }
        body.extend_from_slice(&piece);
    }
    Ok(body)
}

impl From<reqwest::Error> for ReadError {
    fn from(error: reqwest::Error) -> Self {
        Self::NoAnswer(outbound::failure_cause(&error))
    }
}
