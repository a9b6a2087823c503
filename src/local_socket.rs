//! The Unix socket on which the users of the gateway's machine reach its API without a token.
//!
//! It is in Linux's abstract namespace, and is named after the HTTP port. So it needs no setting
//! and no folder, and reaches exactly as far as that port on loopback does.

use std::{io, path::PathBuf};

use nix::unistd::{Uid, User};
use tokio::net::{UnixListener, UnixStream};

/// The user that the packages make for the gateway.
const SERVICE_USER: &str = "wikigate";

pub fn listen(http_port: u16) -> io::Result<UnixListener> {
    UnixListener::bind(path(http_port))
}

/// The socket, if a gateway with this HTTP port listens on it. Any user can take a free name, so
/// the listener must be root, the caller or the service's own user.
pub fn find(http_port: u16) -> Option<PathBuf> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_io()
        .build()
        .ok()?;
    let stream = runtime
        .block_on(UnixStream::connect(path(http_port)))
        .ok()?;
    let listener = Uid::from_raw(stream.peer_cred().ok()?.uid());

    let is_service = || {
        let user = User::from_uid(listener);
        matches!(user, Ok(Some(user)) if user.name == SERVICE_USER)
    };
    let is_trusted = listener.is_root() || listener == Uid::effective() || is_service();
    is_trusted.then(|| path(http_port))
}

/// The name of the user who connected, as the kernel tells it. `None` if that user has no name.
pub async fn user_of(stream: &UnixStream) -> io::Result<Option<String>> {
    let uid = Uid::from_raw(stream.peer_cred()?.uid());
    let user = tokio::task::spawn_blocking(move || User::from_uid(uid)).await??;
    Ok(user.map(|user| user.name))
}

/// Tokio takes a leading NUL to mean the abstract namespace.
fn path(http_port: u16) -> PathBuf {
    format!("\0{}", name(http_port)).into()
}

fn name(http_port: u16) -> String {
    format!("wikigate-{http_port}")
}
