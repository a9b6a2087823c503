//! The user that a job runs as, and whether this agent may run it.

use std::{ffi::CString, path::PathBuf};

use anyhow::{Context, Result, ensure};
use nix::unistd::{Gid, Uid, User, geteuid, initgroups, setgid, setuid};
use serde::{Deserialize, Serialize};
use wikigate_wire::link::Users;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Account {
    pub name: String,
    pub uid: u32,
    pub gid: u32,
    pub home: PathBuf,
}

/// Whose jobs this process can run.
pub(super) fn runnable_users(allow_root: bool) -> Result<Users> {
    if geteuid().is_root() {
        return Ok(if allow_root {
            Users::All
        } else {
            Users::AllButRoot
        });
    }

    let own = User::from_uid(geteuid())?.context("the agent's own user has no name")?;
    Ok(Users::Only(own.name))
}

impl Account {
    /// The look-up may ask a directory server, so it has a thread of its own.
    pub async fn find(name: &str, users: &Users) -> Result<Self> {
        let name = name.to_owned();
        let users = users.clone();
        tokio::task::spawn_blocking(move || Self::look_up(&name, &users)).await?
    }

    fn look_up(name: &str, users: &Users) -> Result<Self> {
        let user =
            User::from_name(name).with_context(|| format!("cannot look up the user {name}"))?;
        let user = user.with_context(|| format!("there is no user {name}"))?;

        // Root can have other names, so the number decides.
        let checked_name = if user.uid.is_root() { "root" } else { name };
        ensure!(users.includes(checked_name), "{}", users.restriction());

        Ok(Self {
            name: user.name,
            uid: user.uid.as_raw(),
            gid: user.gid.as_raw(),
            home: user.dir,
        })
    }

    /// Becomes this user for good, with all of the user's groups.
    pub fn assume(&self) -> Result<()> {
        // An agent that is not root runs only its own user's jobs, and cannot change its groups.
        if !geteuid().is_root() {
            return Ok(());
        }

        let gid = Gid::from_raw(self.gid);
        initgroups(&CString::new(self.name.as_str())?, gid)?;
        setgid(gid)?;
        Ok(setuid(Uid::from_raw(self.uid))?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn root_and_other_users_are_refused_unless_the_agent_runs_their_jobs() {
        let refusal = |name, users| Account::look_up(name, &users).unwrap_err().to_string();

        assert_eq!(Account::look_up("root", &Users::All).unwrap().uid, 0);
        assert!(refusal("root", Users::AllButRoot).contains("--allow-root"));
        assert!(refusal("root", Users::Only("ada".into())).contains("only ada's"));
        assert!(refusal("no-such-user", Users::All).contains("there is no user"));
    }
}
