//! The Wiki socket: one request and one reply for each connection.

mod answer;
mod commands;
mod connection;
mod events;
mod guesses;
mod jobs;
mod nodes;

use std::{
    num::NonZeroU32,
    sync::{Arc, Mutex},
};

use governor::{DefaultDirectRateLimiter, Quota};
use tokio::{net::TcpListener, sync::Semaphore};
use tokio_util::sync::CancellationToken;
use wikigate_core::wiki::{checksum::Key, maui, moab};
use wikigate_host::net;

use crate::{
    config::Settings,
    service::{Services, database::Database, inventory::Inventory, jobs::Jobs, metrics::Metrics},
};

/// For all the large requests that are being read.
const LARGE_REQUEST_BUDGET: usize = 64 << 20;
const LOGGED_REFUSALS_PER_MINUTE: NonZeroU32 = NonZeroU32::new(120).unwrap();

struct Socket {
    settings: Arc<Settings>,
    metrics: Arc<Metrics>,
    database: Arc<Database>,
    inventory: Arc<Inventory>,
    jobs: Arc<Jobs>,

    key: Option<Key>,
    guesses: Mutex<guesses::Guesses>,
    maui_nodes: Mutex<nodes::MauiCache>,
    moab_jobs: Mutex<moab::Replies>,
    large_requests: Semaphore,
    /// Keeps a flood of refusals from filling the log. All of them are counted.
    log_budget: DefaultDirectRateLimiter,
}

pub async fn serve(
    listener: TcpListener,
    services: Services,
    key: Option<Key>,
    stop: CancellationToken,
) {
    let socket = Arc::new(Socket {
        settings: services.settings,
        metrics: services.metrics,
        database: services.database,
        inventory: services.inventory,
        jobs: services.jobs,
        key,
        guesses: Mutex::default(),
        maui_nodes: Mutex::default(),
        moab_jobs: Mutex::default(),
        large_requests: Semaphore::new(LARGE_REQUEST_BUDGET),
        log_budget: DefaultDirectRateLimiter::direct(Quota::per_minute(LOGGED_REFUSALS_PER_MINUTE)),
    });

    let connections = net::accept(listener, &stop, |stream, peer| {
        socket.clone().connection(stream, peer)
    });
    tokio::join!(connections, stop.run_until_cancelled(socket.send_events()));
}

impl Socket {
    fn maui_limits(&self) -> maui::Limits {
        maui::Limits {
            jobs: self.settings.maui_max_jobs.get() as usize,
            nodes: self.settings.maui_max_nodes.get() as usize,
        }
    }
}
