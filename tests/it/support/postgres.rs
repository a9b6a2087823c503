use std::{
    fs,
    os::unix::{fs::chown, process::CommandExt},
    path::PathBuf,
    process::Command,
};

use rustix::process::geteuid;
use tempfile::TempDir;

use super::run;

/// PostgreSQL refuses to run as root.
const NOBODY: u32 = 65_534;

/// A server of the test's own, on a socket in a private folder.
pub struct Postgres {
    folder: TempDir,
}

impl Postgres {
    pub fn start() -> Self {
        let postgres = Self {
            folder: TempDir::new().unwrap(),
        };
        let folder = postgres.folder.path();
        if geteuid().is_root() {
            chown(folder, Some(NOBODY), Some(NOBODY)).unwrap();
        }

        run(postgres
            .program("initdb")
            .args(["--username=wikigate", "--auth=trust", "--encoding=UTF8"])
            .args(["--no-locale", "--no-sync"]));

        let settings = format!(
            "listen_addresses = ''\nunix_socket_directories = '{}'\n",
            folder.display()
        );
        fs::write(folder.join("data/postgresql.auto.conf"), settings).unwrap();

        postgres.resume();
        postgres
    }

    pub fn url(&self) -> String {
        format!(
            "postgres://wikigate@localhost/postgres?host={}",
            self.folder.path().display()
        )
    }

    pub fn socket(&self) -> PathBuf {
        self.folder.path().join(".s.PGSQL.5432")
    }

    /// Ends the server as a crash would.
    pub fn crash(&self) {
        run(self.program("pg_ctl").args(["stop", "--mode=immediate"]));
    }

    pub fn resume(&self) {
        run(self.program("pg_ctl").args(["start", "--log=log"]));
    }

    pub fn sql(&self, statement: &str) -> String {
        run(&mut self.psql(statement)).trim().to_owned()
    }

    pub fn psql(&self, statement: &str) -> Command {
        let mut command = self.program("psql");
        command.args(["-XAt", "--dbname", &self.url(), "--command", statement]);
        command
    }

    fn program(&self, name: &str) -> Command {
        // Debian keeps the server's programs off the path.
        let pattern = format!("/usr/lib/postgresql/*/bin/{name}");
        let on_debian = glob::glob(&pattern).unwrap().flatten().last();

        let mut command = Command::new(on_debian.unwrap_or(name.into()));
        command
            .current_dir(self.folder.path())
            .env("PGDATA", "data");
        if geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        // This fails if the test left the server crashed.
        let _ = self
            .program("pg_ctl")
            .args(["stop", "--mode=immediate"])
            .output();
    }
}
