//! The Unix socket on which the users of the gateway's machine reach its API without a token.
//!
//! It is in Linux's abstract namespace, and is named after the HTTP port. So it needs no setting
//! and no folder, and reaches exactly as far as that port on loopback does.

use std::{io, os::unix::net::UnixStream, path::PathBuf};

use nix::unistd::{Uid, User};
use tokio::net::UnixListener;

pub fn listen(http_port: u16) -> io::Result<UnixListener> {
    UnixListener::bind(path(http_port))
}

/// The socket, if a gateway with this HTTP port listens on it.
pub fn find(http_port: u16) -> Option<PathBuf> {
    use std::os::{linux::net::SocketAddrExt, unix::net::SocketAddr};

    let address = SocketAddr::from_abstract_name(name(http_port)).ok()?;
    UnixStream::connect_addr(&address)
        .is_ok()
        .then(|| path(http_port))
}

/// The name of the user who connected, as the kernel tells it. `None` if that user has no name.
pub async fn user_of(stream: &tokio::net::UnixStream) -> io::Result<Option<String>> {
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
