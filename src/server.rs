//! Wires the services to their front ends, and shuts them down.

use std::{io::Write, path::Path, time::Duration};

use anyhow::{Context, Result};
use jiff::tz::TimeZone;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use sd_notify::NotifyState;
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
};
use tokio_util::sync::CancellationToken;
use wikigate_core::{actor::Actor, import, wiki::checksum::Key};
use wikigate_host::{
    files::{create_private_folder, write_private},
    net, random_hex,
};

use crate::{
    backend,
    config::{self, Settings},
    demo::Demo,
    files, http,
    service::{Services, Tasks, fleet::listener, inventory::ImportOptions},
    socket,
    store::Store,
};

/// A slow or absent Slurm delays the start by this much at most.
const FIRST_POLL_WAIT: Duration = Duration::from_secs(3);

struct Listeners {
    http: TcpListener,
    wiki: TcpListener,
    agents: Option<TcpListener>,
}

impl Listeners {
    /// Binds every address, and writes the ports that were chosen back to the settings.
    fn bind(settings: &mut Settings) -> Result<Self> {
        let listeners = Self {
            http: net::listen(settings.http)?,
            wiki: net::listen(settings.wiki)?,
            agents: settings.agents.map(net::listen).transpose()?,
        };

        settings.http = listeners.http.local_addr()?;
        settings.wiki = listeners.wiki.local_addr()?;
        if let Some(listener) = &listeners.agents {
            settings.agents = Some(listener.local_addr()?);
        }
        Ok(listeners)
    }
}

/// Serves until SIGTERM or SIGINT.
pub async fn run(mut settings: Settings, mut demo: Option<Demo>) -> Result<()> {
    settings.check_server()?;
    allow_many_connections();

    let key = settings.wiki_key()?;
    let state_dir = settings.state_dir()?;
    create_private_folder(&state_dir)?;
    let store = Store::open(settings.database.as_deref(), &state_dir, &random_hex(4)?).await?;
    let token = admin_token(&settings, &state_dir.join("token"))?;

    let listeners = Listeners::bind(&mut settings)?;
    let replica = replica_name(&settings);
    let services = Services::open(settings, store, &token, replica).await?;
    backend::attach(&services, key.is_some());
    for path in &services.settings.import {
        import_at_start(&services, path).await?;
    }

    let stop = net::stop_signal()?;
    let mut notes = Vec::new();
    if let Some(demo) = &mut demo {
        stop_on_hangup(stop.clone())?;
        notes = demo.start(&services, &token).await?;
    }

    let mut background = services.run().await?;
    await_first_poll(&services).await;

    let mut front_ends = start_front_ends(listeners, &services, key, demo.is_some(), &stop).await?;
    announce(
        &greeting(&services, key.is_some(), &state_dir, notes),
        NotifyState::Ready,
    );

    // A task that dies ends the server with its error.
    tokio::select! {
        () = stop.cancelled() => {}
        Err(died) = front_ends.join() => return Err(died.into()),
        // A service manager starts it again, and it then reads everything anew.
        error = services.database.fatal_error() => return Err(error.into()),
        Err(died) = background.join() => return Err(died.into()),
    }

    announce("", NotifyState::Stopping);
    front_ends.join().await?;
    background.shut_down().await;
    services.close().await;

    tracing::info!("stopped");
    Ok(())
}

async fn start_front_ends(
    listeners: Listeners,
    services: &Services,
    key: Option<Key>,
    is_demo: bool,
    stop: &CancellationToken,
) -> Result<Tasks> {
    let mut tasks = Tasks::default();
    tasks.spawn(
        "HTTP",
        http::serve(listeners.http, services.clone(), is_demo, stop.clone())?,
    );

    if let Some(agents) = listeners.agents {
        let serving = listener::serve(agents, services.fleet.clone(), stop.clone()).await?;
        tasks.spawn("the agents' listener", serving);
    }

    // The scheduler has threads of its own, so that it never queues behind a dashboard or an import.
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .thread_name("wiki")
        .enable_all()
        .build()?;
    {
        let _on_those_threads = runtime.enter();
        let wiki = TcpListener::from_std(listeners.wiki.into_std()?)?;
        tasks.spawn(
            "the Wiki socket",
            socket::serve(wiki, services.clone(), key, stop.clone()),
        );
    }

    // They run until the process ends, since database connections that were opened on them stay in use.
    std::mem::forget(runtime);
    Ok(tasks)
}

/// A demo whose terminal is closed must still remove its files.
fn stop_on_hangup(stop: CancellationToken) -> Result<()> {
    let mut hangup = signal(SignalKind::hangup())?;
    tokio::spawn(async move {
        hangup.recv().await;
        stop.cancel();
    });
    Ok(())
}

/// Raises the limit on open files as far as this user may.
fn allow_many_connections() {
    let limit = getrlimit(Resource::Nofile);
    let raised = Rlimit {
        current: limit.maximum,
        ..limit
    };
    if let Err(error) = setrlimit(Resource::Nofile, raised) {
        tracing::debug!("cannot raise the limit on open files: {error}");
    }
}

/// The given token, or the one in the state folder, which is made at the first start.
fn admin_token(settings: &Settings, path: &Path) -> Result<String> {
    if let Some(token) = settings.token()? {
        return Ok(token);
    }

    if !path.exists() {
        let token = format!("wg_{}\n", random_hex(24)?);
        write_private(path, |file| Ok(file.write_all(token.as_bytes())?))?;
    }
    config::read_token(path)
}

fn replica_name(settings: &Settings) -> String {
    if let Some(name) = &settings.replica {
        return name.clone();
    }

    let system = rustix::system::uname();
    format!(
        "{}:{}",
        system.nodename().to_string_lossy(),
        settings.wiki.port()
    )
}

async fn import_at_start(services: &Services, path: &Path) -> Result<()> {
    let (name, bytes) = files::read_import(path, None)?;
    let import =
        import::read(&bytes, None, &TimeZone::system()).map_err(|error| error.in_file(&name))?;
    drop(bytes);

    let options = ImportOptions {
        name: Some(name.clone()),
        ..ImportOptions::default()
    };
    let imported = services
        .inventory
        .import(&Actor::Startup, import, options)
        .await;
    let outcome = imported.with_context(|| format!("cannot import {name}"))?;

    for note in &outcome.notes {
        tracing::warn!("{name}: {note}");
    }
    tracing::info!(
        "imported {name}: {} added, {} changed",
        outcome.added,
        outcome.changed
    );
    Ok(())
}

/// Waits for Slurm's nodes, so that the first answers and the printed count include them.
async fn await_first_poll(services: &Services) {
    let deadline = tokio::time::Instant::now() + FIRST_POLL_WAIT;
    while services.jobs.require_fresh().is_err() && tokio::time::Instant::now() < deadline {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

/// Tells the terminal and systemd. Neither needs to be there for the server to work.
fn announce(text: &str, state: NotifyState<'_>) {
    let _ = std::io::stdout().write_all(text.as_bytes());
    let _ = sd_notify::notify(&[state]);
}

fn greeting(services: &Services, has_key: bool, state_dir: &Path, notes: Vec<String>) -> String {
    let settings = &services.settings;
    let version = env!("CARGO_PKG_VERSION");
    let node_count = services.inventory.snapshot().count();
    let url = settings.own_url();
    let wiki_access = if has_key {
        "signed requests only"
    } else {
        "no key, so nodes only"
    };

    let mut lines = vec![
        format!("wikigate {version} serves {node_count} nodes"),
        format!("  HTTP   {url}"),
        format!("  Wiki   {} ({wiki_access})", settings.wiki),
    ];
    if let Some(address) = settings.agents {
        lines.push(format!("  Agents {address}"));
    }
    lines.push(format!("  State  {}", state_dir.display()));
    lines.extend(notes);

    let token_option = if settings.reads_are_open() {
        ""
    } else {
        "-H \"Authorization: Bearer $WIKIGATE_TOKEN\" "
    };
    lines.push(format!("Try: curl {token_option}{url}/v1/wiki/nodes\n"));
    lines.join("\n")
}
