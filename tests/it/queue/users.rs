//! Running the commands and the jobs of other users than root.

use std::{
    fs,
    os::unix::{fs::PermissionsExt, process::CommandExt},
    process::Command,
};

use nix::unistd::User;

use crate::support::{Setup, gateway::BINARY, queue::Site};

/// These two accounts are on every system.
pub const RUNS_TWO_USERS: &[&str] = &["--run-jobs", "--allow-root", "--allow-user=daemon,nobody"];

/// One node that runs the jobs of `daemon` and `nobody`, and a binary that they can run. `agent` is
/// the binary, or a program that runs it.
pub fn shared_site(setup: Setup, agent: Command) -> (Site, String) {
    let mut site = Site::without_agents(setup, 1);
    let binary = open_to_all(&site);
    site.spawn_agent(agent, "n1", "127.0.0.1:0", RUNS_TWO_USERS);
    site.await_nodes(1);
    (site, binary)
}

/// Opens the test's folder to all users, and returns a copy of the binary that they can run.
pub fn open_to_all(site: &Site) -> String {
    fs::set_permissions(site.path(""), PermissionsExt::from_mode(0o1777)).unwrap();
    // Another test's fork could hold a copy that this process has written open, and busy.
    crate::support::run(
        Command::new("install")
            .arg(BINARY)
            .arg(site.path("wikigate")),
    );
    site.path("wikigate").display().to_string()
}

pub fn as_user(name: &str, binary: &str, site: &Site) -> Command {
    let user = User::from_name(name).unwrap().unwrap();
    let mut command = Command::new(binary);
    command
        .uid(user.uid.as_raw())
        .gid(user.gid.as_raw())
        .current_dir(site.path(""))
        .env_clear();
    command
        .env("WIKIGATE_URL", &site.gateway.url)
        .env("WIKIGATE_CONFIG", "/dev/null")
        .env("W", binary);
    command
}
