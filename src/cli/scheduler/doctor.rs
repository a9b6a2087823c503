//! `wikigate doctor`.

use std::{fs, os::unix::fs::MetadataExt, path::Path, time::Duration};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use tokio::time::timeout;
use wikigate_core::inventory::State;

use super::{
    findings::{Report, advise, say},
    site_checks::check_slurm,
    wiki,
};
use crate::{
    api::{AgentList, Partitions, Status},
    cli::{Local, block_on},
    client::{Client, SERVICE_STATE_DIR},
    config::{Settings, reachable},
};

const SLURM_TIMEOUT: Duration = Duration::from_secs(300);
const SMALL_KEY: u32 = 1 << 20;
/// As in the alert for a silent scheduler.
const MAX_POLL_AGE_SECONDS: u64 = 300;

/// Run it as root, or as the user that runs the gateway. It changes nothing, and submits no job.
#[derive(clap::Args)]
pub struct Doctor {
    /// The gateway will run with --queue; one that is running says so itself
    #[arg(long)]
    queue: bool,
    #[command(flatten)]
    local: Local,
}

/// What keeps the gateway's jobs.
#[derive(Clone, Copy, PartialEq)]
enum Backend {
    Slurm,
    Queue,
}

#[derive(Deserialize)]
struct JobCount {
    total: usize,
}

impl Doctor {
    pub fn run(self) -> Result<()> {
        let mut settings = self.local.settings()?.with_wiki_conf()?;
        let mut report = Report::default();
        match settings.check_server() {
            Ok(()) => say("ok", "the listeners' settings are safe"),
            Err(error) => report.fail(&error.to_string()),
        }

        let client = Client::new(&settings)?;
        let status = client.json::<Status>(client.get(&["v1", "status"]));
        let status = status
            .inspect_err(|error| say("warn", &format!("{error:#}")))
            .ok();

        settings.queue |= self.queue;
        let backend = backend_of(&settings, status.as_ref());
        let has_key = check_key(&settings, backend, &mut report)?;
        check_secrets(&settings, &mut report)?;

        match backend {
            Some(Backend::Slurm) => check_slurm_in_time(&settings, &mut report),
            Some(Backend::Queue) if status.is_some() => check_agents(&client, &mut report),
            Some(Backend::Queue) => {}
            None if status.as_ref().is_some_and(|status| status.demo) => {
                say("ok", "the demo's jobs are invented")
            }
            None => say(
                "ok",
                "the gateway serves nodes only; for jobs, set slurm or queue",
            ),
        }

        if let Some(status) = status.filter(|_| has_key) {
            check_scheduler(&client, &status, &mut report);
        }

        ensure!(report.faults == 0, "{} of the checks failed", report.faults);
        Ok(())
    }
}

/// A running gateway knows best, since it may have been given its back end as an option.
fn backend_of(settings: &Settings, status: Option<&Status>) -> Option<Backend> {
    let is_slurm_here = || {
        let is_named = settings.slurm_bin.is_some() || settings.slurm_conf.is_some();
        is_named || which::which("scontrol").is_ok()
    };

    match status {
        Some(status) if status.demo => None,
        Some(status) if status.slurm_replica.is_some() => Some(Backend::Slurm),
        Some(status) if status.active_replica.is_some() => Some(Backend::Queue),
        _ if settings.queue => Some(Backend::Queue),
        _ if settings.slurm => Some(Backend::Slurm),
        Some(_) => None,
        None => is_slurm_here().then_some(Backend::Slurm),
    }
}

/// Returns whether there is a key.
fn check_key(settings: &Settings, backend: Option<Backend>, report: &mut Report) -> Result<bool> {
    let Some(key) = settings.wiki_key()? else {
        match backend {
            Some(Backend::Slurm) => report.fail("no Wiki key is set, so jobs are not served: run `wikigate keygen FILE` and set wiki_key_file"),
            Some(Backend::Queue) => say("ok", "no Wiki key is set, so jobs start in the order in which they came"),
            None => say("ok", "no Wiki key is set, so any local program can read the nodes there"),
        }
        return Ok(false);
    };

    let advice = "the key is small enough to guess: make one with `wikigate keygen`";
    advise(key.0 >= SMALL_KEY, "the key is not a small number", advice);

    let address = reachable(settings.wiki).to_string();
    match wiki::ask(&address, Some(key), "CMD=GETJOBS ARG=0:0") {
        Ok(reply) if reply.starts_with("SC=0") => {
            say("ok", &format!("the gateway at {address} takes this key"))
        }
        Ok(reply) => report.fail(&format!("the gateway at {address} answers {reply}")),
        Err(error) => say("warn", &format!("{error:#}")),
    }
    Ok(true)
}

fn check_slurm_in_time(settings: &Settings, report: &mut Report) {
    let checking = async {
        timeout(SLURM_TIMEOUT, check_slurm(settings, report))
            .await
            .context("Slurm does not answer")?
    };
    if let Err(error) = block_on(checking) {
        report.fail(&format!("{error:#}"));
    }
}

fn check_agents(client: &Client, report: &mut Report) {
    match client.json::<AgentList>(client.get(&["v1", "agents"])) {
        Ok(list) => report.require(
            !list.agents.is_empty(),
            "agents have enrolled",
            "no agent has enrolled, so no job can run: see `wikigate agents invite`",
        ),
        Err(error) => say("warn", &format!("the agents cannot be listed: {error:#}")),
    }

    if let Ok(totals) = client.json::<Partitions>(client.get(&["v1", "partitions"])) {
        let down = totals
            .cluster
            .states
            .get(&State::Down)
            .copied()
            .unwrap_or(0);
        let advice = format!("nodes are down ({down}): `wikigate nodes -t down` says why");
        advise(down == 0, "no node is down", &advice);
    }
}

/// With a key, nothing but a scheduler starts a job.
fn check_scheduler(client: &Client, status: &Status, report: &mut Report) {
    if let Some(other) = status
        .active_replica
        .as_ref()
        .filter(|active| **active != status.replica)
    {
        return say(
            "warn",
            &format!("the scheduler must ask {other}, which has the jobs: check it there"),
        );
    }

    let silence = match status.scheduler_poll_age_seconds {
        Some(age) if age <= MAX_POLL_AGE_SECONDS => {
            return say("ok", &format!("a scheduler asked for nodes {age} s ago"));
        }
        Some(age) => format!("no scheduler has asked for nodes in {age} s"),
        None => "no scheduler has asked for nodes since the gateway started".to_owned(),
    };

    let waiting = client
        .get(&["v1", "jobs"])
        .query(&[("state", "idle"), ("limit", "0")]);
    match client.json::<JobCount>(waiting) {
        Ok(JobCount { total: 0 }) => say("warn", &silence),
        Ok(JobCount { total }) => report.fail(&format!(
            "jobs wait ({total}), and {silence}: start Maui or Moab, with this key"
        )),
        Err(error) => say(
            "warn",
            &format!("{silence}, and the jobs cannot be counted: {error:#}"),
        ),
    }
}

/// Root can read a key that the service, which is not root, cannot.
fn check_service_reads(key_file: &Path, report: &mut Report) {
    let Ok((key, state)) = key_file
        .metadata()
        .and_then(|key| Ok((key, fs::metadata(SERVICE_STATE_DIR)?)))
    else {
        return;
    };

    let is_roots_alone = key.uid() == 0 && (key.gid() == 0 || key.mode() & 0o040 == 0);
    if is_roots_alone && state.uid() != 0 && key_file.starts_with("/etc") {
        let path = key_file.display();
        report.fail(&format!(
            "the service has no right of its own to read {path}: run chgrp wikigate and chmod 640 on it"
        ));
    }
}

fn check_secrets(settings: &Settings, report: &mut Report) -> Result<()> {
    if let Some(key_file) = &settings.wiki_key_file {
        check_service_reads(key_file, report);
    }

    let secrets = [
        settings.wiki_key_file.clone(),
        settings.token_file.clone(),
        Some(settings.state_dir()?.join("token")),
        Some(Path::new(SERVICE_STATE_DIR).join("token")),
    ];
    for path in secrets.into_iter().flatten() {
        // A file that does not exist yet gives nothing away.
        let Ok(metadata) = path.metadata() else {
            continue;
        };
        let path = path.display();
        let fix = format!("every user can read {path}: run chmod o= on it");
        report.require(
            metadata.mode() & 0o007 == 0,
            &format!("{path} is private"),
            &fix,
        );
    }
    Ok(())
}
