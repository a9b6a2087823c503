use std::{
    collections::BTreeMap,
    ffi::OsStr,
    fs::{self, File},
    io::{BufRead, BufReader},
    path::PathBuf,
    process::{Command, Stdio},
    sync::Arc,
};

use reqwest::{
    Method,
    blocking::{Body, Client, ClientBuilder, RequestBuilder},
    header::HeaderMap,
};
use serde_json::{Value, json};
use sqlx::{AnyConnection, AssertSqlSafe, Connection};
use tempfile::TempDir;

use super::{Process, postgres::Postgres, run, wiki};

pub const BINARY: &str = env!("CARGO_BIN_EXE_wikigate");
pub const TOKEN: &str = "a-token-for-the-tests";

/// What a gateway is started with. Its clones share one state folder and one database.
#[derive(Clone)]
pub struct Setup {
    folder: Arc<TempDir>,
    settings: BTreeMap<String, String>,
    wrapper: Vec<String>,
    pub postgres: Option<Arc<Postgres>>,
}

impl Setup {
    pub fn new() -> Self {
        let folder = Arc::new(TempDir::new().unwrap());
        let setup = Self {
            folder,
            settings: BTreeMap::new(),
            wrapper: Vec::new(),
            postgres: None,
        };
        let state = setup.path("state");
        setup
            .set("state_dir", state.display())
            .set("http", "127.0.0.1:0")
            .set("wiki", "127.0.0.1:0")
            .set("token", TOKEN)
    }

    pub fn on_postgres() -> Self {
        let postgres = Arc::new(Postgres::start());
        Self {
            postgres: Some(postgres.clone()),
            ..Self::new()
        }
        .set("database", postgres.url())
    }

    /// An empty value leaves the setting at its default.
    pub fn set(mut self, name: &str, value: impl ToString) -> Self {
        self.settings.insert(
            format!("WIKIGATE_{}", name.to_uppercase()),
            value.to_string(),
        );
        self
    }

    pub fn with_key(self) -> Self {
        self.set("wiki_key", wiki::KEY.0)
    }

    /// Runs the server through a program such as `prlimit`.
    pub fn under(self, wrapper: &[&str]) -> Self {
        Self {
            wrapper: wrapper.iter().map(|word| word.to_string()).collect(),
            ..self
        }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        fs::write(self.path(name), content).unwrap();
        self.path(name).display().to_string()
    }

    pub fn command(&self, arguments: &[impl AsRef<OsStr>]) -> Command {
        self.command_of(BINARY, arguments)
    }

    fn command_of(&self, program: &str, arguments: &[impl AsRef<OsStr>]) -> Command {
        let mut command = Command::new(program);
        command
            .args(arguments)
            .env_clear()
            .envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        command
            .env("WIKIGATE_CONFIG", "/dev/null")
            .envs(&self.settings)
            .stdin(Stdio::null());
        command
    }

    pub fn start(&self) -> Gateway {
        let words: Vec<_> = self
            .wrapper
            .iter()
            .map(String::as_str)
            .chain([BINARY, "serve"])
            .collect();
        let log = File::options()
            .create(true)
            .append(true)
            .open(self.path("log"))
            .unwrap();
        let mut process = Process::spawn(
            self.command_of(words[0], &words[1..])
                .stdout(Stdio::piped())
                .stderr(log),
        );
        let lines = BufReader::new(process.0.stdout.take().unwrap())
            .lines()
            .map(Result::unwrap);
        let greeting: Vec<_> = lines.take_while(|line| !line.starts_with("Try:")).collect();
        assert!(
            !greeting.is_empty(),
            "the gateway did not start:\n{}",
            self.log()
        );
        let address = |label| {
            let line = greeting
                .iter()
                .find_map(|line| line.trim().strip_prefix(label));
            line.and_then(|line| line.split_whitespace().next())
                .unwrap_or_default()
                .to_owned()
        };
        let (url, wiki, agents) = (address("HTTP"), address("Wiki"), address("Agents"));
        Gateway {
            process,
            url,
            wiki,
            agents,
            setup: self.clone(),
            client: client().tls_certs_only([]).build().unwrap(),
        }
    }

    pub fn start_with(&self, inventory: &str) -> Gateway {
        let gateway = self.start();
        gateway.import(inventory).json();
        gateway
    }

    /// Runs statements on the database of a gateway that is not running.
    pub fn execute(&self, statements: &str) {
        let sqlite = || format!("sqlite://{}", self.path("state/wikigate.db").display());
        let url = self
            .postgres
            .as_ref()
            .map_or_else(sqlite, |postgres| postgres.url());
        sqlx::any::install_default_drivers();
        tokio::runtime::Runtime::new().unwrap().block_on(async {
            let mut connection = AnyConnection::connect(&url).await.unwrap();
            sqlx::raw_sql(AssertSqlSafe(statements))
                .execute(&mut connection)
                .await
                .unwrap();
            connection.close().await.unwrap();
        });
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.path("log")).unwrap_or_default()
    }
}

pub fn client() -> ClientBuilder {
    let _ = wikigate_host::net::crypto().install_default();
    Client::builder().no_proxy().timeout(2 * super::PATIENCE)
}

pub struct Gateway {
    pub process: Process,
    pub url: String,
    pub wiki: String,
    pub agents: String,
    pub setup: Setup,
    client: Client,
}

impl Gateway {
    /// Without a token.
    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.client.request(method, format!("{}{path}", self.url))
    }

    pub fn send(&self, method: Method, path: &str, body: impl Into<Body>) -> Reply {
        Reply::to(self.request(method, path).bearer_auth(TOKEN).body(body))
    }

    pub fn get(&self, path: &str) -> Reply {
        Reply::to(self.request(Method::GET, path).bearer_auth(TOKEN))
    }

    pub fn import(&self, file: impl AsRef<[u8]>) -> Reply {
        self.send(Method::POST, "/v1/import", file.as_ref().to_vec())
    }

    pub fn drain(&self, nodes: &str, reason: &str) -> Reply {
        self.send(
            Method::POST,
            &format!("/v1/nodes/{nodes}/drain"),
            json!({"reason": reason}).to_string(),
        )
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

    /// Newest first.
    #[track_caller]
    pub fn history(&self, query: &str) -> Vec<Value> {
        self.get(&format!("/v1/history?{query}")).json()["entries"]
            .as_array()
            .unwrap()
            .clone()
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

    pub fn command(&self, arguments: &[&str]) -> Command {
        self.setup
            .clone()
            .set("url", &self.url)
            .set("wiki", &self.wiki)
            .command(arguments)
    }

    #[track_caller]
    pub fn cli(&self, arguments: &[&str]) -> String {
        run(&mut self.command(arguments))
    }

    /// Kills it, and starts it on the same state.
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

    #[track_caller]
    pub fn json(&self) -> Value {
        assert!(self.status < 300, "{}: {}", self.status, self.text);
        serde_json::from_str(&self.text).unwrap()
    }

    pub fn header(&self, name: &str) -> &str {
        self.headers
            .get(name)
            .map_or("", |value| value.to_str().unwrap())
    }

    #[track_caller]
    pub fn assert_refused(&self, status: u16, cause: &str) {
        assert_eq!(
            (self.status, self.header("content-type")),
            (status, "application/problem+json"),
            "{}",
            self.text
        );
        super::assert_has(
            serde_json::from_str::<Value>(&self.text).unwrap()["detail"]
                .as_str()
                .unwrap(),
            cause,
        );
    }
}
