use std::{io::Write, net::TcpStream, process::Command};

use reqwest::{
    Method,
    blocking::{Body, Client, ClientBuilder, RequestBuilder},
    header::HeaderMap,
};
use serde_json::{Value, json};

use super::{Process, Setup, TIMEOUT, assert_has, run, wiki};

pub const BINARY: &str = env!("CARGO_BIN_EXE_wikigate");
pub const TOKEN: &str = "a-token-for-the-tests";

pub fn client() -> ClientBuilder {
    // This fails when another test has installed the same provider.
    let _ = wikigate_host::net::crypto().install_default();
    Client::builder().no_proxy().timeout(2 * TIMEOUT)
}

/// A running `wikigate serve`.
pub struct Gateway {
    pub process: Process,
    pub url: String,
    pub wiki: String,
    pub agents: String,
    pub setup: Setup,
    client: Client,
}

impl Gateway {
    /// `greeting` is what the server printed at its start.
    pub(super) fn new(process: Process, greeting: &[String], setup: Setup) -> Self {
        let address = |label| {
            let rest = greeting
                .iter()
                .find_map(|line| line.trim().strip_prefix(label));
            let address = rest.and_then(|rest| rest.split_whitespace().next());
            address.unwrap_or_default().to_owned()
        };

        Self {
            process,
            url: address("HTTP"),
            wiki: address("Wiki"),
            agents: address("Agents"),
            setup,
            client: client().tls_certs_only([]).build().unwrap(),
        }
    }

    /// A request without a token.
    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.client.request(method, format!("{}{path}", self.url))
    }

    pub fn send(&self, method: Method, path: &str, body: impl Into<Body>) -> Reply {
        Reply::to(self.request(method, path).bearer_auth(TOKEN).body(body))
    }

    pub fn get(&self, path: &str) -> Reply {
        self.get_as(TOKEN, path)
    }

    pub fn get_as(&self, token: &str, path: &str) -> Reply {
        Reply::to(self.request(Method::GET, path).bearer_auth(token))
    }

    /// Sends the head of a request, such as `GET /v1/nodes`, and leaves the rest to the caller.
    pub fn open(&self, request: &str, token: &str, body_bytes: usize) -> TcpStream {
        let mut stream = TcpStream::connect(self.url.trim_start_matches("http://")).unwrap();
        stream.set_read_timeout(Some(TIMEOUT)).unwrap();

        let head = format!(
            "{request} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {token}\r\n\
             Content-Length: {body_bytes}\r\nConnection: close\r\n\r\n"
        );
        stream.write_all(head.as_bytes()).unwrap();
        stream
    }

    pub fn import(&self, file: impl AsRef<[u8]>) -> Reply {
        self.send(Method::POST, "/v1/import", file.as_ref().to_vec())
    }

    pub fn drain(&self, nodes: &str, reason: &str) -> Reply {
        let body = json!({"reason": reason}).to_string();
        self.send(Method::POST, &format!("/v1/nodes/{nodes}/drain"), body)
    }

    /// Returns the secret of a new token.
    #[track_caller]
    pub fn create_token(&self, name: &str, role: &str) -> String {
        self.cli(&["token", "create", name, "--role", role])
            .trim()
            .to_owned()
    }

    #[track_caller]
    pub fn node(&self, name: &str) -> Value {
        self.get(&format!("/v1/nodes/{name}")).json()
    }

    /// The nodes that match a query, folded.
    #[track_caller]
    pub fn hostlist(&self, query: &str) -> String {
        let groups = self.get(&format!("/v1/groups?fields=nodes&{query}")).json();
        groups["groups"][0]["nodes"]
            .as_str()
            .unwrap_or_default()
            .to_owned()
    }

    /// One page of the history, newest first.
    #[track_caller]
    pub fn history(&self, query: &str) -> Vec<Value> {
        let page = self.get(&format!("/v1/history?{query}")).json();
        page["entries"].as_array().unwrap().clone()
    }

    /// Asks on the Wiki socket as Maui would.
    #[track_caller]
    pub fn ask(&self, data: &str) -> String {
        self.ask_as("maui", data)
    }

    #[track_caller]
    pub fn ask_as(&self, auth: &str, data: &str) -> String {
        wiki::ask(&self.wiki, auth, data).unwrap()
    }

    /// A command that is aimed at this gateway.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let setup = self
            .setup
            .clone()
            .set("url", &self.url)
            .set("wiki", &self.wiki);
        setup.command(arguments)
    }

    #[track_caller]
    pub fn cli(&self, arguments: &[&str]) -> String {
        run(&mut self.command(arguments))
    }

    /// Kills the gateway, and starts it on the same state.
    pub fn restart(&mut self) {
        self.process.kill();
        *self = self.setup.start();
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        let log = self.setup.log();
        if std::thread::panicking() {
            eprintln!("the gateway's log:\n{log}");
        } else {
            assert!(!log.contains("panicked"), "{log}");
        }
    }
}

pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
}

impl Reply {
    pub fn to(request: RequestBuilder) -> Self {
        let response = request.send().unwrap();
        Self {
            status: response.status().as_u16(),
            headers: response.headers().clone(),
            text: response.text().unwrap(),
        }
    }

    /// The body of a reply that must be a success.
    #[track_caller]
    pub fn json(&self) -> Value {
        assert!(self.status < 300, "{}: {}", self.status, self.text);
        serde_json::from_str(&self.text).unwrap()
    }

    /// A header that is missing reads as empty.
    pub fn header(&self, name: &str) -> &str {
        self.headers
            .get(name)
            .map_or("", |value| value.to_str().unwrap())
    }

    #[track_caller]
    pub fn assert_refused(&self, status: u16, cause: &str) {
        assert_eq!(self.status, status, "{}", self.text);
        assert_eq!(self.header("content-type"), "application/problem+json");

        let problem: Value = serde_json::from_str(&self.text).unwrap();
        assert_has(problem["detail"].as_str().unwrap(), cause);
    }
}
