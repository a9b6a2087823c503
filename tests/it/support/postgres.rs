use std::{
    fs,
    os::unix::{fs::chown, process::CommandExt},
    process::Command,
};

use tempfile::TempDir;

use super::run;

/// PostgreSQL refuses to run as root.
const NOBODY: u32 = 65_534;

/// A server of the test's own, on a socket in a private folder.
pub struct Postgres(TempDir);

impl Postgres {
    pub fn start() -> Self {
        let postgres = Self(TempDir::new().unwrap());
        if rustix::process::geteuid().is_root() {
            chown(postgres.0.path(), Some(NOBODY), Some(NOBODY)).unwrap();
        }
        run(postgres.program("initdb").args([
            "--auth=trust",
            "--encoding=UTF8",
            "--no-locale",
            "--no-sync",
        ]));
        let settings = format!(
            "listen_addresses = ''\nunix_socket_directories = '{}'\n",
            postgres.0.path().display()
        );
        fs::write(
            postgres.0.path().join("data/postgresql.auto.conf"),
            settings,
        )
        .unwrap();
        postgres.resume();
        postgres
    }

    pub fn url(&self) -> String {
        format!(
            "postgres://wikigate@localhost/postgres?host={}",
            self.0.path().display()
        )
    }

    /// Ends it as a crash would.
    pub fn crash(&self) {
        run(self.program("pg_ctl").args(["stop", "--mode=immediate"]));
    }

    pub fn resume(&self) {
        run(self.program("pg_ctl").args(["start", "--log=log"]));
    }

    pub fn sql(&self, statement: &str) -> String {
        run(self
            .program("psql")
            .args(["-XAt", "--dbname", &self.url(), "--command", statement]))
        .trim()
        .to_owned()
    }

    fn program(&self, name: &str) -> Command {
        // Debian keeps the server's programs off the path.
        let debian = glob::glob(&format!("/usr/lib/postgresql/*/bin/{name}"))
            .unwrap()
            .flatten()
            .last();
        let mut command = Command::new(debian.unwrap_or(name.into()));
        command
            .current_dir(self.0.path())
            .env("PGDATA", "data")
            .args((name == "initdb").then_some("--username=wikigate"));
        if rustix::process::geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        let _ = self
            .program("pg_ctl")
            .args(["stop", "--mode=immediate"])
            .output();
    }
}
