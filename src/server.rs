//! Wires the service to its front ends, and shuts them down.

use std::{io::Write, path::Path, time::Duration};

use anyhow::{Context, Result};
use jiff::tz::TimeZone;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use sd_notify::NotifyState;

use crate::{
    config::{self, Settings},
    files, http,
    service::{Services, Tasks, fleet::listener, inventory::ImportOptions},
    socket,
    store::Store,
};
use wikigate_core::actor::Actor;
use wikigate_core::import;
use wikigate_host::{net, random_hex};

/// Serves until SIGTERM or SIGINT.
pub async fn run(mut settings: Settings) -> Result<()> {
    settings.check_server()?;
    let files = getrlimit(Resource::Nofile);
    let _ = setrlimit(
        Resource::Nofile,
        Rlimit {
            current: files.maximum,
            ..files
        },
    );
    let (key, state_dir) = (settings.wiki_key()?, settings.state_dir()?);
    wikigate_host::files::create_private_folder(&state_dir)?;
    let store = Store::open(settings.database.as_deref(), &state_dir, &random_hex(4)?).await?;
    let token = admin_token(&settings, &state_dir.join("token"))?;
    let (http_listener, wiki_listener) = (net::listen(settings.http)?, net::listen(settings.wiki)?);
    (settings.http, settings.wiki) = (http_listener.local_addr()?, wiki_listener.local_addr()?);
    let agents_listener = settings.agents.map(net::listen).transpose()?;
    settings.agents = agents_listener
        .as_ref()
        .map(|listener| listener.local_addr())
        .transpose()?;
    let host = rustix::system::uname()
        .nodename()
        .to_string_lossy()
        .into_owned();
    let replica = settings
        .replica
        .clone()
        .unwrap_or_else(|| format!("{host}:{}", settings.wiki.port()));
    let service = Services::open(settings, store, &token, replica).await?;
    for path in &service.settings.import {
        import_at_start(&service, path).await?;
    }

    let stop = net::stop_signal()?;
    let http = http::serve(http_listener, service.clone(), stop.clone())?;
    let hub = match agents_listener {
        Some(listener) => {
            Some(listener::serve(listener, service.fleet.clone(), stop.clone()).await?)
        }
        None => None,
    };
    let mut background = service.run().await?;
    await_first_poll(&service).await;
    let _ = std::io::stdout().write_all(greeting(&service, key.is_some(), &state_dir).as_bytes());
    let _ = sd_notify::notify(&[NotifyState::Ready]);

    let mut listeners = Tasks::default();
    listeners.spawn("HTTP", http);
    listeners.spawn(
        "the Wiki socket",
        socket::serve(wiki_listener, service.clone(), key, stop.clone()),
    );
    if let Some(hub) = hub {
        listeners.spawn("the agents' listener", hub);
    }

    // A task that dies ends the server with its error.
    tokio::select! {
        () = stop.cancelled() => {}
        Err(died) = listeners.join() => return Err(died.into()),
        Err(died) = background.join() => return Err(died.into()),
    }

    let _ = sd_notify::notify(&[NotifyState::Stopping]);
    listeners.join().await?;
    background.shut_down().await;
    service.close().await;
    tracing::info!("stopped");
    Ok(())
}

fn admin_token(settings: &Settings, path: &Path) -> Result<String> {
    if let Some(token) = settings.token()? {
        return Ok(token);
    }
    if !path.exists() {
        wikigate_host::files::write_private(path, |file| {
            Ok(writeln!(file, "wg_{}", random_hex(24)?)?)
        })?;
    }
    config::read_token(path)
}

async fn import_at_start(service: &Services, path: &Path) -> Result<()> {
    let (name, bytes) = files::read_import(path, None)?;
    let import =
        import::read(&bytes, None, &TimeZone::system()).map_err(|error| error.in_file(&name))?;
    drop(bytes);
    let options = ImportOptions {
        name: Some(name.clone()),
        ..ImportOptions::default()
    };
    let outcome = service
        .inventory
        .import(&Actor::Startup, import, options)
        .await
        .with_context(|| format!("cannot import {name}"))?;
    outcome
        .notes
        .iter()
        .for_each(|note| tracing::warn!("{name}: {note}"));
    tracing::info!(
        "imported {name}: {} added, {} changed",
        outcome.added,
        outcome.changed
    );
    Ok(())
}

/// So that the node count that is printed is Slurm's. A slow or absent Slurm does not keep the server from starting.
async fn await_first_poll(service: &Services) {
    for _ in 0..150 {
        if service.jobs.require_fresh().is_ok() {
            return;
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

fn greeting(service: &Services, has_key: bool, state_dir: &Path) -> String {
    let settings = &service.settings;
    let (url, wiki) = (settings.own_url(), settings.wiki);
    let agents = settings
        .agents
        .map(|address| format!("  Agents {address}\n"))
        .unwrap_or_default();
    let token = if settings.reads_are_open() {
        ""
    } else {
        "-H \"Authorization: Bearer $WIKIGATE_TOKEN\" "
    };
    format!(
        "wikigate {} serves {} nodes\n  HTTP   {url}\n  Wiki   {wiki} ({})\n{agents}  State  {}\nTry: curl {token}{url}/v1/wiki/nodes\n",
        env!("CARGO_PKG_VERSION"),
        service.inventory.snapshot().count(),
        if has_key {
            "signed requests only"
        } else {
            "no key, so nodes only"
        },
        state_dir.display(),
    )
}
