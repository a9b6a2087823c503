use std::{
    collections::BTreeMap,
    ffi::OsStr,
    fs::{self, File},
    io::{BufRead, BufReader},
    path::PathBuf,
    process::{Command, Stdio},
    sync::Arc,
};

use sqlx::{AnyConnection, AssertSqlSafe, Connection};
use tempfile::TempDir;

use super::{
    Gateway, Process,
    gateway::{BINARY, TOKEN},
    postgres::Postgres,
    wiki,
};

/// What a gateway is started with. Its clones share one state folder, one log and one database.
#[derive(Clone)]
pub struct Setup {
    folder: Arc<TempDir>,
    variables: BTreeMap<String, String>,
    wrapper: Vec<String>,
    pub postgres: Option<Arc<Postgres>>,
}

impl Setup {
    pub fn new() -> Self {
        let setup = Self {
            folder: Arc::new(TempDir::new().unwrap()),
            variables: BTreeMap::new(),
            wrapper: Vec::new(),
            postgres: None,
        };

        let state_dir = setup.path("state");
        setup
            .set("state_dir", state_dir.display())
            .set("http", "127.0.0.1:0")
            .set("wiki", "127.0.0.1:0")
            .set("token", TOKEN)
    }

    pub fn on_postgres() -> Self {
        let postgres = Postgres::start();
        let mut setup = Self::new().set("database", postgres.url());
        setup.postgres = Some(Arc::new(postgres));
        setup
    }

    /// An empty value leaves the setting at its default.
    pub fn set(mut self, name: &str, value: impl ToString) -> Self {
        let variable = format!("WIKIGATE_{}", name.to_uppercase());
        self.variables.insert(variable, value.to_string());
        self
    }

    pub fn with_key(self) -> Self {
        self.set("wiki_key", wiki::KEY.0)
    }

    /// Runs the server through a program such as `prlimit`.
    pub fn under(mut self, wrapper: &[&str]) -> Self {
        self.wrapper = wrapper.iter().map(ToString::to_string).collect();
        self
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Writes a file into the test's folder, and returns its path.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        fs::write(self.path(name), content).unwrap();
        self.path(name).display().to_string()
    }

    pub fn start_with(&self, inventory: &str) -> Gateway {
        let gateway = self.start();
        gateway.import(inventory).json();
        gateway
    }

    pub fn start(&self) -> Gateway {
        let mut words: Vec<_> = self.wrapper.iter().map(String::as_str).collect();
        words.extend([BINARY, "serve"]);
        let log = File::options()
            .create(true)
            .append(true)
            .open(self.path("log"))
            .unwrap();

        let mut command = self.command_of(words[0], &words[1..]);
        let mut process = Process::spawn(command.stdout(Stdio::piped()).stderr(log));

        let greeting: Vec<_> = BufReader::new(process.0.stdout.take().unwrap())
            .lines()
            .map(Result::unwrap)
            .take_while(|line| !line.starts_with("Try:"))
            .collect();
        assert!(
            !greeting.is_empty(),
            "the gateway did not start:\n{}",
            self.log()
        );

        Gateway::new(process, &greeting, self.clone())
    }

    pub fn command(&self, arguments: &[impl AsRef<OsStr>]) -> Command {
        self.command_of(BINARY, arguments)
    }

    fn command_of(&self, program: &str, arguments: &[impl AsRef<OsStr>]) -> Command {
        let mut command = Command::new(program);
        command
            .args(arguments)
            .env_clear()
            .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
            .env("WIKIGATE_CONFIG", "/dev/null")
            .envs(&self.variables)
            .stdin(Stdio::null());
        command
    }

    /// Gives the database the tables of release 0.1, and none of the later ones.
    pub fn create_tables_of_0_1(&self) {
        self.migrate_to(4);
    }

    pub fn create_tables_of_0_2(&self) {
        self.migrate_to(9);
    }

    fn migrate_to(&self, version: i64) {
        self.with_connection(async |connection| {
            sqlx::migrate!()
                .run_direct(Some(version), connection, false)
                .await
                .unwrap();
        });
    }

    /// Runs statements on the database of a gateway that is not running.
    pub fn execute(&self, statements: &str) {
        self.with_connection(async |connection| {
            sqlx::raw_sql(AssertSqlSafe(statements))
                .execute(connection)
                .await
                .unwrap();
        });
    }

    /// The one number that a query of the database gives.
    pub fn count(&self, query: &str) -> i64 {
        self.with_connection(async |connection| {
            sqlx::query_scalar(AssertSqlSafe(query))
                .fetch_one(connection)
                .await
                .unwrap()
        })
    }

    fn with_connection<T>(&self, work: impl AsyncFnOnce(&mut AnyConnection) -> T) -> T {
        let url = match &self.postgres {
            Some(postgres) => postgres.url(),
            None => {
                fs::create_dir_all(self.path("state")).unwrap();
                format!(
                    "sqlite://{}?mode=rwc",
                    self.path("state/wikigate.db").display()
                )
            }
        };

        sqlx::any::install_default_drivers();
        tokio::runtime::Runtime::new().unwrap().block_on(async {
            let mut connection = AnyConnection::connect(&url).await.unwrap();
            let outcome = work(&mut connection).await;
            connection.close().await.unwrap();
            outcome
        })
    }

    /// The log is empty until a gateway has started.
    pub fn log(&self) -> String {
        fs::read_to_string(self.path("log")).unwrap_or_default()
    }
}
