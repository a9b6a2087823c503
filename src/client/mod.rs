//! The REST client behind the commands.

mod error;
mod from_job;
mod listener_check;

use std::{
    env,
    io::{self, Read},
    os::unix::fs::MetadataExt,
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::Duration,
};

use anyhow::{Context, Result};
use nix::unistd::Uid;
use reqwest::{
    Method, StatusCode, Url,
    blocking::{ClientBuilder, Request, RequestBuilder, Response},
};
use serde::de::DeserializeOwned;
use wikigate_agent::launch::root::JOB_ACCESS_VARIABLE;
use wikigate_wire::launch::JobAccess;

use self::listener_check::ListenerCheck;
pub use self::{error::RequestError, from_job::surrounding_job};
use crate::{
    api::{Problem, Status},
    config::{self, Settings},
    demo,
    local_socket::LocalSocket,
    outbound,
};

/// Where the systemd unit and the image keep the gateway's state.
pub const SERVICE_STATE_DIR: &str = "/var/lib/wikigate";

const CONNECT_WITHIN: Duration = Duration::from_secs(10);
/// For an answer to begin, and for each later piece of it. The server's own limit is 60 s.
const ANSWER_WITHIN: Duration = Duration::from_secs(70);
/// For a request that may change something. The server allows an upload 30 minutes.
const WRITE_WITHIN: Duration = Duration::from_secs(35 * 60);
/// While an answer is awaited, the server is asked this often whether it is alive.
const PROBE_EVERY: Duration = Duration::from_secs(3);
const PROBE_WITHIN: Duration = Duration::from_secs(10);
/// Longer parameters travel in a body. Proxies commonly refuse a request line past 8 kB.
const MAX_QUERY_BYTES: usize = 7000;

pub struct Client {
    http: reqwest::blocking::Client,
    base: Url,
    /// The URL without a user, a password or a query, for messages.
    server: String,
    token: Option<String>,
    /// False for the token that was found in the state folder, which may be another server's.
    token_is_given: bool,
    is_on_local_socket: bool,
    /// Set if requests go through the job that this command runs in.
    job: Option<JobAccess>,
}

impl Client {
    pub fn new(settings: &Settings) -> Result<Self> {
        let own = Self::with_state_folder(settings)?;

        // Another port may be a tunnel to another cluster, which must not see the service's token.
        let url = settings.url.as_deref().and_then(outbound::parse_url);
        let is_service =
            url.is_none_or(|url| url.port_or_known_default() == Some(settings.http.port()));
        if settings.state_dir.is_some() || own.token_is_given || !is_service {
            return Ok(own);
        }

        let mut settings = settings.clone();
        settings.state_dir = Some(SERVICE_STATE_DIR.into());
        if token_in_state_folder(&settings).is_none() {
            return Ok(own);
        }

        // Root may have run a gateway by hand too, and only the one that listens knows its token.
        if own.token.is_some() && own.is_known_to_server() {
            return Ok(own);
        }

        // A gateway that takes no token, since it has no TLS, can still be read without one.
        Ok(Self::with_state_folder(&settings).unwrap_or(own))
    }

    fn is_known_to_server(&self) -> bool {
        let status = self.json::<Status>(self.get(&["v1", "status"]));
        status.is_ok_and(|status| status.caller.is_some())
    }

    fn with_state_folder(settings: &Settings) -> Result<Self> {
        let written = settings.url.clone().unwrap_or_else(|| settings.own_url());
        let mut base = outbound::parse_url(&written).context(
            "the value of --url or the url setting is not a URL such as http://127.0.0.1:7380",
        )?;

        // The token in the state folder is that of this machine's server, and no other sees it.
        let mut token = match settings.token() {
            // The system's settings may name a token that is not for this user, who needs none.
            Err(error) if error.is::<io::Error>() && find_socket(&base).is_some() => None,
            token => token?,
        };
        let token_is_given = token.is_some();
        if !token_is_given && (outbound::is_loopback(&base) || settings.url.is_none()) {
            let demos = base.port_or_known_default().and_then(demo::token);
            token = demos.or_else(|| token_in_state_folder(settings));
        }

        if token.is_some() {
            outbound::require_private(&base, settings.plaintext_tokens)?;
        }

        // Without a token, a gateway with a queue learns on its local socket who the user is.
        let server = base.origin().ascii_serialization() + base.path();
        let socket = token.is_none().then(|| find_socket(&base)).flatten();
        let is_on_local_socket = socket.is_some();
        if is_on_local_socket {
            base = Url::parse("http://localhost")?;
        }

        let builder = outbound::client_builder(&base, settings.ca_file.as_deref())?;
        let mut builder = ClientBuilder::from(builder);
        if let Some(socket) = socket {
            builder = builder
                .unix_socket(socket.path.clone())
                .connector_layer(ListenerCheck::Local(socket));
        } else if token.is_some()
            && let Some(check) = check_for_token(settings, &base, token_is_given)
        {
            builder = builder.connector_layer(check);
        }

        let http = builder
            .timeout(ANSWER_WITHIN)
            .connect_timeout(CONNECT_WITHIN)
            .build()?;

        Ok(Self {
            http,
            server,
            base,
            token,
            token_is_given,
            is_on_local_socket,
            job: None,
        })
    }

    /// A client that acts as the user of the job that this command runs in. There is none outside a
    /// job, nor where a token or the local socket says who the caller is.
    pub fn of_surrounding_job(settings: &Settings) -> Result<Option<Self>> {
        let written = settings.url.clone().unwrap_or_else(|| settings.own_url());
        let has_socket =
            outbound::parse_url(&written).is_some_and(|url| find_socket(&url).is_some());
        let is_known = || has_socket || matches!(settings.token(), Ok(Some(_)));
        if env::var_os(JOB_ACCESS_VARIABLE).is_none() || is_known() {
            return Ok(None);
        }

        // This client only builds the requests.
        let base = Url::parse("http://localhost")?;
        let http = ClientBuilder::from(outbound::client_builder(&base, None)?).build()?;
        Ok(Some(Self {
            http,
            base,
            server: "the job's gateway".into(),
            token: None,
            token_is_given: false,
            is_on_local_socket: false,
            job: surrounding_job()?,
        }))
    }

    /// Fails unless the gateway would know the caller. No gateway takes a job otherwise, so its
    /// script and environment could only reach a stranger.
    pub fn require_identity(&self) -> Result<(), RequestError> {
        match self.token.is_some() || self.is_on_local_socket || self.job.is_some() {
            true => Ok(()),
            false => Err(RequestError::NoLocalGateway(self.server.clone())),
        }
    }

    /// Aims every later request at another cluster, which the server reads on the client's behalf.
    pub fn through_to(mut self, cluster: &str) -> Self {
        self.base = self.url_of(&["v1", "clusters", cluster]);
        self
    }

    /// `path` is given segment by segment, and each is escaped.
    pub fn request(&self, method: Method, path: &[&str]) -> RequestBuilder {
        let is_write = method != Method::GET;
        let mut request = self.http.request(method, self.url_of(path));
        if is_write {
            request = request.timeout(WRITE_WITHIN);
        }
        match &self.token {
            Some(token) => request.bearer_auth(token),
            None => request,
        }
    }

    fn url_of(&self, path: &[&str]) -> Url {
        let mut url = self.base.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(path);
        }
        url
    }

    pub fn get(&self, path: &[&str]) -> RequestBuilder {
        self.request(Method::GET, path)
    }

    pub fn json<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T> {
        let mut body = Vec::new();
        let mut response = self.send(request)?;
        response
            .read_to_end(&mut body)
            .context("the answer was cut off")?;

        serde_json::from_slice(&body)
            .with_context(|| format!("{} does not answer as wikigate does", self.server))
    }

    /// Turns a refusal into a [`RequestError`] that gives its cause, and warns of stale data.
    pub fn send(&self, request: RequestBuilder) -> Result<Response> {
        let mut request = request.build().map_err(|error| self.unreachable(&error))?;
        move_long_query_to_body(&mut request);

        let response = match &self.job {
            Some(job) => from_job::execute(job, &request)?,
            None => self.execute(request)?,
        };
        if !response.status().is_success() {
            return Err(self.refusal(response).into());
        }

        let header = |name| response.headers().get(name)?.to_str().ok();
        if let (Some(cause), Some(age)) = (header("wikigate-stale"), header("wikigate-age")) {
            eprintln!("wikigate: this is {age} s old: {cause}");
        }
        Ok(response)
    }

    /// An import may rightly take minutes, so a frozen server is told from a busy one by whether it
    /// answers another request meanwhile.
    fn execute(&self, request: Request) -> Result<Response, RequestError> {
        let is_read = matches!(request.method().as_str(), "GET" | "QUERY");
        let timed_out = if is_read {
            RequestError::TimedOut(self.server.clone())
        } else {
            RequestError::WriteTimedOut(self.server.clone())
        };

        let (sender, receiver) = mpsc::channel();
        let http = self.http.clone();
        thread::spawn(move || {
            // Nobody listens any more if the server was found to be frozen.
            let _ = sender.send(http.execute(request));
        });

        let mut is_frozen = false;
        loop {
            let wait = if is_frozen {
                Duration::ZERO
            } else {
                PROBE_EVERY
            };
            match receiver.recv_timeout(wait) {
                Ok(Ok(response)) => return Ok(response),
                Ok(Err(error)) if error.is_connect() || (is_read && !error.is_timeout()) => {
                    return Err(self.unreachable(&error));
                }
                Ok(Err(error)) if !error.is_timeout() => {
                    return Err(RequestError::WriteUnanswered {
                        server: self.server.clone(),
                        cause: outbound::failure_cause(&error),
                    });
                }
                Err(RecvTimeoutError::Timeout) if !is_frozen => is_frozen = self.is_frozen(),
                Ok(Err(_)) | Err(_) => return Err(timed_out),
            }
        }
    }

    /// A server that refuses the probe is stopping, and still finishes the requests that it has.
    fn is_frozen(&self) -> bool {
        let probe = self.get(&["healthz"]).timeout(PROBE_WITHIN).send();
        probe.is_err_and(|error| error.is_timeout())
    }

    fn unreachable(&self, error: &reqwest::Error) -> RequestError {
        RequestError::Unreachable {
            server: self.server.clone(),
            cause: outbound::failure_cause(error),
        }
    }

    fn refusal(&self, response: Response) -> RequestError {
        let status = response.status();
        if status == StatusCode::UNAUTHORIZED && !self.token_is_given {
            return RequestError::NeedsToken;
        }

        let detail = match response.json::<Problem>() {
            Ok(problem) => problem.detail,
            Err(_) => format!("{} answered {status}", self.server),
        };
        RequestError::Refused { status, detail }
    }
}

/// The server answers QUERY as it does a GET with those parameters.
fn move_long_query_to_body(request: &mut Request) {
    let query = request.url().query().unwrap_or_default();
    if request.method() == Method::GET && query.len() > MAX_QUERY_BYTES {
        *request.body_mut() = Some(query.to_owned().into());
        *request.method_mut() = Method::QUERY;
        request.url_mut().set_query(None);
    }
}

fn find_socket(base: &Url) -> Option<LocalSocket> {
    let port = base.port_or_known_default();
    port.filter(|_| outbound::is_loopback(base))
        .and_then(LocalSocket::find)
}

/// `None` where TLS proves who listens, or where nothing says who should.
fn check_for_token(settings: &Settings, base: &Url, is_given: bool) -> Option<ListenerCheck> {
    let owner = |folder: &std::path::Path| Some(Uid::from_raw(folder.metadata().ok()?.uid()));
    let folder_owner = match is_given {
        _ if base.scheme() == "https" => return None,
        true if settings.url.is_some() => return None,
        // These settings describe a gateway of this machine.
        true => owner(settings.state_dir.as_ref()?)?,
        false => {
            let folder = settings.state_dir().ok();
            folder
                .as_deref()
                .and_then(owner)
                .unwrap_or(Uid::effective())
        }
    };
    Some(ListenerCheck::Tcp { folder_owner })
}

/// Most users may not read the server's state folder. They go on without a token, and are told of
/// it if the request needs one.
fn token_in_state_folder(settings: &Settings) -> Option<String> {
    let path = settings.state_dir().ok()?.join("token");
    config::read_token(&path).ok()
}
