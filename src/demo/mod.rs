//! `serve --demo`: an invented cluster with invented jobs, in a store that is gone when the server stops.
//!
//! No job runs a program. They are simulated, and reach the views as a back end's jobs do.
//!
//! | Module | Job |
//! |---|---|
//! | `site` | The cluster's files, and its outages |
//! | `workload` | The kinds of job, and what becomes of each |
//! | `cluster`, `simulation` | Which job has which node, and how that goes on in time, without I/O |
//! | `past` | Runs the days before the start, and stores them |
//! | `backend` | Goes on from there, and takes commands |

mod backend;
mod cluster;
mod past;
mod simulation;
mod site;
mod token_file;
mod workload;

use std::{
    fs,
    net::{IpAddr, Ipv4Addr, SocketAddr},
    sync::Arc,
};

use anyhow::{Context, Result};
use tempfile::TempDir;
use wikigate_core::actor::Actor;

pub use self::token_file::token;
use self::{backend::DemoBackend, token_file::TokenFile};
use crate::{
    api::{Caller, Role},
    config::Settings,
    service::{Services, lease::Lease},
};

/// Not the usual port, where a real scheduler might ask and be told of the invented nodes.
const WIKI_ADDRESS: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 7320);

/// The demo's files, which are removed when this is dropped.
pub struct Demo {
    _folder: TempDir,
    token_file: Option<TokenFile>,
}

impl Demo {
    /// Turns the settings away from the site's own store, files, scheduler, Slurm and agents.
    pub fn new(settings: &mut Settings) -> Result<Self> {
        let folder = TempDir::with_prefix("wikigate-demo-")
            .context("cannot create a folder for the demo")?;
        let write = |name: &str, text: String| {
            let path = folder.path().join(name);
            fs::write(&path, text).with_context(|| format!("cannot write {}", path.display()))?;
            anyhow::Ok(path)
        };

        settings.import = vec![write("slurm.conf", site::slurm_conf())?];
        settings.topology = Some(write("topology.conf", site::topology_conf())?);
        settings.state_dir = Some(folder.path().join("state"));
        settings.replica = Some("demo".into());
        settings.wiki = WIKI_ADDRESS;
        settings.clusters.clear();
        settings.database = None;
        settings.slurm = false;
        settings.agents = None;
        settings.queue = false;
        settings.default_partition = None;
        settings.partitions.clear();
        settings.wiki_key_file = None;
        settings.wiki_conf = None;
        settings.event_port = 0;
        Ok(Self {
            _folder: folder,
            token_file: None,
        })
    }

    /// Gives the imported nodes their past and their jobs. Returns the greeting's lines with the links that sign in.
    pub async fn start(&mut self, services: &Services, admin_token: &str) -> Result<Vec<String>> {
        let settings = &services.settings;
        self.token_file = Some(TokenFile::create(settings.http.port(), admin_token)?);

        let simulation = past::invent(services).await?;
        let lease = Lease::new("demo", true, settings, &services.database.store)?;
        services.jobs.attach(Some(Arc::new(lease)), |handles| {
            Arc::new(DemoBackend::new(simulation, handles))
        });

        // The links have tokens of their own, since the administrator's may be the site's real one.
        let link = async |name: &str, role, query: &str| {
            let name = name.to_owned();
            let token = services
                .access
                .create_token(&Actor::Startup, Caller { name, role });
            anyhow::Ok(format!(
                "{}/{query}#token={}",
                settings.own_url(),
                token.await?
            ))
        };
        let user = workload::SAMPLE_USER;
        let operators = link("demo-operator", Role::Operate, "").await?;
        let users = link(user, Role::User, &format!("?view=jobs&user={user}")).await?;

        Ok(vec![
            "This is a demo: its nodes and jobs are invented, and no job runs a program.".into(),
            format!("  Open as an operator  {operators}"),
            format!("  Open as a user       {users}"),
        ])
    }
}
