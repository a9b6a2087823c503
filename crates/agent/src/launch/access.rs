//! Whose jobs this agent runs.

use std::{ffi::CString, fs, path::Path, process::Command};

use anyhow::{Context, Result, ensure};
use nix::unistd::{Group, User, geteuid, getgrouplist};
use wikigate_host::now;
use wikigate_wire::link::Users;

use crate::Options;

/// For a system whose `/etc/login.defs` does not say.
const FIRST_ORDINARY_UID: u32 = 1000;
const NOBODY: u32 = 65_534;
const SECONDS_PER_DAY: i64 = 86_400;

pub(super) struct AccessPolicy {
    /// What the gateway is told. The rest of the policy is applied to each step.
    pub users: Users,
    allowed_users: Vec<String>,
    allowed_group: Option<String>,
    first_ordinary_uid: u32,
}

impl AccessPolicy {
    pub fn new(options: &Options) -> Result<Self> {
        let users = if !geteuid().is_root() {
            let own = User::from_uid(geteuid())?.context("the agent's own user has no name")?;
            Users::Only(own.name)
        } else if options.allow_root {
            Users::All
        } else {
            Users::AllButRoot
        };

        if let Some(name) = &options.allow_group {
            find_group(name)?;
        }

        let definitions = fs::read_to_string("/etc/login.defs").unwrap_or_default();
        Ok(Self {
            users,
            allowed_users: options.allow_users.clone(),
            allowed_group: options.allow_group.clone(),
            first_ordinary_uid: uid_min(&definitions).unwrap_or(FIRST_ORDINARY_UID),
        })
    }

    /// It may ask a directory server. A password plays no part, since many users have only a key.
    pub fn check(&self, user: &User) -> Result<()> {
        // Root can have other names, so the number decides.
        let name = if user.uid.is_root() {
            "root"
        } else {
            &user.name
        };
        ensure!(self.users.includes(name), "{}", self.users.restriction());

        let is_named = user.uid.is_root()
            || matches!(self.users, Users::Only(_))
            || self.allowed_users.contains(&user.name);
        if is_named {
            return Ok(());
        }

        let unless = "and the agent has no --allow-user for it";
        let uid = user.uid.as_raw();
        ensure!(
            uid >= self.first_ordinary_uid && uid != NOBODY,
            "{name} is a system account, {unless}"
        );
        ensure!(
            is_login_shell(&user.shell),
            "the account {name} has no shell, {unless}"
        );

        let today = now().0 / SECONDS_PER_DAY;
        ensure!(
            expiry_day(name).is_none_or(|day| today < day),
            "the account {name} has expired, {unless}"
        );

        if let Some(group) = &self.allowed_group {
            let groups = getgrouplist(&CString::new(name)?, user.gid)?;
            ensure!(
                groups.contains(&find_group(group)?.gid),
                "{name} is not in the group {group}, which the agent's --allow-group names"
            );
        }
        Ok(())
    }
}

fn find_group(name: &str) -> Result<Group> {
    Group::from_name(name)?.with_context(|| format!("--allow-group: there is no group {name}"))
}

fn uid_min(definitions: &str) -> Option<u32> {
    let mut values = definitions
        .lines()
        .filter_map(|line| line.trim().strip_prefix("UID_MIN"));
    values.next()?.trim().parse().ok()
}

/// An empty field means `/bin/sh`.
fn is_login_shell(shell: &Path) -> bool {
    let program = shell.file_name().unwrap_or_default();
    !["nologin", "false", "true", "null"]
        .iter()
        .any(|name| program == *name)
}

/// The day from which the account is closed, counted from 1970.
fn expiry_day(name: &str) -> Option<i64> {
    let entry_in = |table: &str| {
        let is_users = |line: &&str| line.split(':').next() == Some(name);
        table.lines().find(is_users).map(str::to_owned)
    };
    let from_directory = || {
        let mut getent = Command::new("getent");
        let answer = getent.args(["shadow", "--", name]).output().ok()?;
        entry_in(&String::from_utf8_lossy(&answer.stdout))
    };

    // The file is much quicker to read than a program is to start.
    let local = fs::read_to_string("/etc/shadow").unwrap_or_default();
    let entry = entry_in(&local).or_else(from_directory)?;
    let day = entry.split(':').nth(7)?.parse().ok()?;
    (day >= 0).then_some(day)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(users: Users, name: &str, uid: u32, shell: &str) -> Option<String> {
        let policy = AccessPolicy {
            users,
            allowed_users: vec!["robot".into()],
            allowed_group: None,
            first_ordinary_uid: 1000,
        };
        let user = User {
            name: name.into(),
            uid: uid.into(),
            shell: shell.into(),
            ..User::from_uid(0.into()).unwrap().unwrap()
        };
        policy.check(&user).err().map(|error| error.to_string())
    }

    #[test]
    fn root_under_any_name_runs_jobs_only_if_it_is_allowed() {
        assert_eq!(refusal(Users::All, "root", 0, "/bin/false"), None);

        for (users, cause) in [
            (Users::AllButRoot, "--allow-root"),
            (Users::Only("ada".into()), "only ada's"),
        ] {
            assert!(refusal(users, "toor", 0, "").unwrap().contains(cause));
        }
    }

    #[test]
    fn system_accounts_and_those_without_a_shell_run_jobs_only_if_they_are_named() {
        for (uid, shell, cause) in [
            (999, "/bin/sh", "system account"),
            (NOBODY, "/bin/sh", "system account"),
            (1000, "/usr/sbin/nologin", "no shell"),
        ] {
            assert!(
                refusal(Users::All, "ada", uid, shell)
                    .unwrap()
                    .contains(cause)
            );
            assert_eq!(refusal(Users::All, "robot", uid, shell), None);
            assert_eq!(refusal(Users::Only("ada".into()), "ada", uid, shell), None);
        }
        assert_eq!(refusal(Users::All, "ada", 1000, ""), None);
    }

    #[test]
    fn the_first_ordinary_uid_is_the_systems_own() {
        assert_eq!(
            uid_min("#UID_MIN 1\nSYS_UID_MIN 2\nUID_MIN\t 500\n"),
            Some(500)
        );
    }
}
