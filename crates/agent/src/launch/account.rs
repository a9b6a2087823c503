//! The user that a job runs as.

use std::{ffi::CString, path::PathBuf, sync::Arc};

use anyhow::{Context, Result};
use keyutils::{Keyring, SpecialKeyring};
use nix::{
    errno::Errno,
    unistd::{Gid, Uid, User, geteuid, getgrouplist, initgroups, setgid, setuid},
};
use serde::{Deserialize, Serialize};
use tokio::task::spawn_blocking;
use wikigate_wire::{Blame, launch::Launch};

use super::access::AccessPolicy;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Account {
    pub name: String,
    pub uid: u32,
    pub gid: u32,
    pub home: PathBuf,
    #[serde(default)]
    pub shell: PathBuf,
    /// Another of the user's groups, which the job runs with.
    #[serde(default)]
    pub chosen_gid: Option<u32>,
}

impl Account {
    /// The account for a launch, or why this node has none that may run it.
    pub async fn admit(
        launch: &Launch,
        policy: Arc<AccessPolicy>,
    ) -> Result<Self, (Blame, anyhow::Error)> {
        let name = &launch.user;
        let user = find_user(name)
            .await
            .map_err(|error| (Blame::Account, error))?;

        if let Some(uid) = launch.uid.filter(|&uid| uid != user.uid.as_raw()) {
            let here = user.uid;
            let why = format!("{name} has the uid {here} here, and {uid} on the gateway's machine");
            return Err((Blame::Account, anyhow::Error::msg(why)));
        }

        let wanted_gid = launch.context.gid;
        let admitting = move || {
            policy.check(&user)?;
            Ok(Self {
                chosen_gid: wanted_gid.filter(|&gid| is_member(&user, gid)),
                uid: user.uid.as_raw(),
                gid: user.gid.as_raw(),
                name: user.name,
                home: user.dir,
                shell: user.shell,
            })
        };

        // A node that is closed to a user on purpose must not be drained for it.
        let checking = async { spawn_blocking(admitting).await? };
        checking.await.map_err(|error| (Blame::Unclear, error))
    }

    /// The group of the job's processes.
    pub fn effective_gid(&self) -> u32 {
        self.chosen_gid.unwrap_or(self.gid)
    }

    /// Becomes this user for good, with all of the user's groups.
    pub fn assume(&self) -> Result<()> {
        // An agent that is not root runs only its own user's jobs, and cannot change its groups.
        if !geteuid().is_root() {
            return Ok(());
        }

        // As root, so that a user whose quota of keys is used up does not fail the node.
        let session = new_session_keyring()?;

        let gid = Gid::from_raw(self.gid);
        initgroups(&CString::new(self.name.as_str())?, gid)?;
        setgid(Gid::from_raw(self.effective_gid()))?;
        setuid(Uid::from_raw(self.uid))?;

        // As at a login. Without it, the job only lacks the keys in the user's own keyring.
        if let (Some(mut session), Ok(own)) =
            (session, Keyring::attach_or_create(SpecialKeyring::User))
        {
            let _ = session.link_keyring(&own);
        }
        Ok(())
    }
}

/// A client may name any group, so its word counts only for a group that the user has here.
pub fn is_member(user: &User, gid: u32) -> bool {
    let gid = Gid::from_raw(gid);
    let groups = || getgrouplist(&CString::new(user.name.as_str()).ok()?, user.gid).ok();
    gid == user.gid || groups().is_some_and(|groups| groups.contains(&gid))
}

/// The look-up may ask a directory server, so it has a thread of its own.
pub(super) async fn find_user(name: &str) -> Result<User> {
    let wanted = name.to_owned();
    let user = spawn_blocking(move || User::from_name(&wanted)).await?;
    let user = user.with_context(|| format!("cannot look up the user {name}"))?;
    user.with_context(|| format!("there is no user {name}"))
}

/// All processes that have one session keyring can read its keys, whoever their users are.
fn new_session_keyring() -> Result<Option<Keyring>> {
    match Keyring::join_anonymous_session().map_err(|error| Errno::from_raw(error.0)) {
        Ok(keyring) => Ok(Some(keyring)),
        // A kernel or a container that has no keyrings lets no job reach one.
        Err(Errno::ENOSYS | Errno::EPERM) => Ok(None),
        Err(error) => Err(error).context("cannot get a session keyring of its own"),
    }
}
