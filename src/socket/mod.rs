//! The Wiki socket: one request and one reply for each connection.

mod answer;
mod clients;
mod connection;
mod events;

use std::{num::NonZeroU32, sync::Arc};

use governor::{DefaultDirectRateLimiter, Quota};
use tokio::{net::TcpListener, sync::Semaphore};
use tokio_util::sync::CancellationToken;

use crate::service::Services;
use wikigate_core::wiki::checksum::Key;
use wikigate_host::net;

/// The `AUTH` name of `wikigate wiki`, which is a person and not a scheduler.
pub const CLI_AUTH: &str = "wikigate";
/// For all the large requests that are being read.
const LARGE_REQUEST_BUDGET: usize = 64 << 20;

struct Socket {
    service: Services,
    key: Option<Key>,
    clients: clients::Clients,
    large_requests: Semaphore,
    /// Keeps a flood of refusals from filling the log. All of them are counted.
    log_budget: DefaultDirectRateLimiter,
}

pub async fn serve(
    listener: TcpListener,
    service: Services,
    key: Option<Key>,
    stop: CancellationToken,
) {
    let socket = Arc::new(Socket {
        clients: clients::Clients::default(),
        large_requests: Semaphore::new(LARGE_REQUEST_BUDGET),
        log_budget: DefaultDirectRateLimiter::direct(Quota::per_minute(
            const { NonZeroU32::new(120).unwrap() },
        )),
        service,
        key,
    });
    let connections = net::accept(listener, &stop, |stream, peer| {
        socket.clone().connection(stream, peer.ip())
    });
    tokio::join!(connections, stop.run_until_cancelled(socket.send_events()));
}
