//! The Unix sockets on which the users of the gateway's machine reach its API without a token.
//!
//! Both are named after the HTTP port, so the URL is enough to find them. One is in Linux's
//! abstract namespace, which needs no folder, but where any user can take a free name. The other is
//! in `/run/wikigate`, if that folder is the gateway's.

use std::{
    fs::{self, Permissions},
    io,
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
};

use anyhow::Context;
use nix::unistd::{Uid, User};
use tokio::net::{UnixListener, UnixStream};

/// The user that the packages make for the gateway.
const SERVICE_USER: &str = "wikigate";
/// Only root can make it, so root has chosen its owner.
const FOLDER: &str = "/run/wikigate";

/// Where a gateway that this user can trust was found to listen.
#[derive(Clone)]
pub struct LocalSocket {
    pub path: PathBuf,
}

/// The process that listens on a socket.
#[derive(PartialEq)]
pub struct Listener(Option<i32>);

pub fn listen(http_port: u16) -> anyhow::Result<Vec<UnixListener>> {
    let in_namespace = UnixListener::bind(abstract_path(http_port));
    if folder_owner() != Some(Uid::effective()) {
        let listener = in_namespace.context("cannot listen on the local socket for users")?;
        return Ok(vec![listener]);
    }

    let path = path_in_folder(http_port);
    let in_folder =
        bind_for_all(&path).with_context(|| format!("cannot listen on {}", path.display()))?;
    if let Err(error) = &in_namespace {
        tracing::warn!(%error, "commands of release 0.2 will not find the local socket");
    }
    Ok(in_namespace.into_iter().chain([in_folder]).collect())
}

/// The caller holds the HTTP port, so a socket that is there was left by a gateway that has ended.
fn bind_for_all(path: &Path) -> io::Result<UnixListener> {
    if path.exists() {
        fs::remove_file(path)?;
    }

    let listener = UnixListener::bind(path)?;
    fs::set_permissions(path, Permissions::from_mode(0o666))?;
    Ok(listener)
}

impl LocalSocket {
    /// The socket of the gateway with this HTTP port, if it listens and is no stranger's.
    pub fn find(http_port: u16) -> Option<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_io()
            .build()
            .ok()?;

        [path_in_folder(http_port), abstract_path(http_port)]
            .into_iter()
            .map(|path| Self { path })
            .find(|socket| runtime.block_on(socket.listener()).is_ok())
    }

    /// Fails unless the listener is root, the caller, the service's user or the folder's owner.
    pub async fn listener(&self) -> io::Result<Listener> {
        let credentials = UnixStream::connect(&self.path).await?.peer_cred()?;
        let uid = Uid::from_raw(credentials.uid());

        let is_service =
            || matches!(User::from_uid(uid), Ok(Some(user)) if user.name == SERVICE_USER);
        if uid.is_root() || uid == Uid::effective() || folder_owner() == Some(uid) || is_service() {
            return Ok(Listener(credentials.pid()));
        }

        Err(io::Error::other(format!(
            "the user with uid {uid} listens in the gateway's place, and is sent nothing"
        )))
    }
}

/// The name of a user who has connected. `None` if that user has no name.
pub async fn name_of(uid: u32) -> io::Result<Option<String>> {
    let user = tokio::task::spawn_blocking(move || User::from_uid(uid.into())).await??;
    Ok(user.map(|user| user.name))
}

/// `None` if there is no such folder, or if others can write in it.
fn folder_owner() -> Option<Uid> {
    let folder = fs::symlink_metadata(FOLDER).ok()?;
    let is_safe = folder.is_dir() && folder.mode() & 0o022 == 0;
    is_safe.then(|| folder.uid().into())
}

fn path_in_folder(http_port: u16) -> PathBuf {
    Path::new(FOLDER).join(format!("{http_port}.socket"))
}

/// Tokio takes a leading NUL to mean the abstract namespace.
fn abstract_path(http_port: u16) -> PathBuf {
    format!("\0wikigate-{http_port}").into()
}
