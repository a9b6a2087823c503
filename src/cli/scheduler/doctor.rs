use std::{os::unix::fs::PermissionsExt, path::Path, time::Duration};

use anyhow::{Context, Result, ensure};
use tokio::time::timeout;

use crate::cli::{Local, output, scheduler::wiki};
use crate::config::{Settings, reachable};
use wikigate_host::now;
use wikigate_slurm::{Config, Partitions, Slurm};

const PATIENCE: Duration = Duration::from_secs(60);

/// Run it as the user that runs the gateway. To test the hold rule, it submits a job to each partition that
/// could not start for a year, and cancels it.
#[derive(clap::Args)]
pub struct Doctor {
    #[command(flatten)]
    local: Local,
}

/// Prints findings as they come, and counts the faults.
#[derive(Default)]
struct Report {
    faults: usize,
}

impl Report {
    fn say(&self, mark: &str, text: &str) {
        let _ = output::line(format!("{mark:5} {}", output::printable(text)));
    }

    fn need(&mut self, holds: bool, good: &str, fix: &str) {
        self.faults += usize::from(!holds);
        if holds {
            self.say("ok", good)
        } else {
            self.say("FAIL", fix)
        }
    }

    fn advise(&self, holds: bool, good: &str, advice: &str) {
        if holds {
            self.say("ok", good)
        } else {
            self.say("warn", advice)
        }
    }
}

impl Doctor {
    pub fn run(self) -> Result<()> {
        let (settings, mut report) = (self.local.settings()?, Report::default());
        check_gateway(&settings, &mut report)?;
        let slurm = crate::cli::block_on(async {
            timeout(PATIENCE, check_slurm(&settings, &mut report))
                .await
                .context("Slurm does not answer")?
        });
        if let Err(error) = slurm {
            report.need(false, "", &format!("{error:#}"));
        }
        ensure!(report.faults == 0, "{} of the checks failed", report.faults);
        Ok(())
    }
}

fn check_gateway(settings: &Settings, report: &mut Report) -> Result<()> {
    let safe = settings.check_server();
    report.need(
        safe.is_ok(),
        "the listeners' settings are safe",
        &output::or_empty(safe.err()),
    );
    let key = settings.wiki_key()?;
    report.need(
        key.is_some(),
        "a Wiki key is set",
        "no Wiki key is set, so jobs are not served: run `wikigate keygen FILE` and set wiki_key_file",
    );
    if let Some(key) = key {
        report.advise(
            key.0 >= 1 << 20,
            "the key is not a small number",
            "the key is small enough to guess: make one with `wikigate keygen`",
        );
    }
    let token = settings.state_dir()?.join("token");
    for path in [
        settings.wiki_key_file.as_deref(),
        settings.token_file.as_deref(),
        Some(&*token),
    ]
    .into_iter()
    .flatten()
    {
        if let Ok(mode) = path
            .metadata()
            .map(|metadata| metadata.permissions().mode())
        {
            let path = Path::display(path);
            report.need(
                mode & 0o007 == 0,
                &format!("{path} is private"),
                &format!("every user can read {path}: run chmod 600 on it"),
            );
        }
    }
    let address = reachable(settings.wiki).to_string();
    match wiki::ask(&address, key, "CMD=GETJOBS ARG=0:0") {
        Ok(reply) => report.need(
            reply.starts_with("SC=0"),
            &format!("the gateway at {address} takes this key"),
            &format!("the gateway at {address} answers {reply}"),
        ),
        Err(error) => report.advise(false, "", &format!("{error:#}")),
    }
    Ok(())
}

async fn check_slurm(settings: &Settings, report: &mut Report) -> Result<()> {
    let slurm = Slurm::new(settings.slurm_bin.clone(), settings.slurm_conf.clone());
    let version = slurm
        .version()
        .await
        .context("put Slurm's commands on PATH, or set slurm_bin and slurm_conf")?;
    let (year, month) = version;
    report.need(
        version >= (22, 5),
        &format!("Slurm is {year}.{month:02}"),
        &format!("Slurm is {year}.{month:02}; 22.05 or later is needed"),
    );
    slurm
        .ping()
        .await
        .context("start slurmctld, or set slurm_conf")?;
    let (config, partitions) = (slurm.config().await?, slurm.partitions().await?);
    let json = "Slurm must be built with JSON support";
    let (nodes, jobs) = (
        slurm.nodes(version).await.context(json)?.rows.len(),
        slurm.jobs(&partitions, now().0).await.context(json)?.len(),
    );
    report.say(
        "ok",
        &format!(
            "Slurm lists {} and {jobs} jobs as JSON",
            output::nodes(nodes)
        ),
    );
    let uid = rustix::process::geteuid().as_raw();
    report.need(
        uid == 0 || config.get("SlurmUser").ends_with(&format!("({uid})")),
        "this user may start and hold jobs",
        &format!(
            "uid {uid} may not start other users' jobs: run the gateway as root or as SlurmUser, {}",
            config.get("SlurmUser")
        ),
    );
    report.advise(
        config.lists("SchedulerParameters", "batch_sched_delay=0"),
        "Slurm starts a released job within a second",
        "each start takes about 3 s: add batch_sched_delay=0,sched_min_interval=0 to SchedulerParameters",
    );
    check_hold_rule(&slurm, &config, &partitions, settings, report).await?;
    for name in [
        &settings.exclude_partitions,
        &settings.hide_partition_jobs,
        &settings.hide_partition_nodes,
    ]
    .into_iter()
    .flatten()
    {
        report.need(
            partitions.contains_key(name),
            &format!("the partition {name} exists"),
            &format!("the settings name {name}, which is not a partition"),
        );
    }
    Ok(())
}

async fn check_hold_rule(
    slurm: &Slurm,
    config: &Config,
    partitions: &Partitions,
    settings: &Settings,
    report: &mut Report,
) -> Result<()> {
    if !config.lists("JobSubmitPlugins", "lua") {
        let fix = "Slurm starts jobs by itself: copy deploy/slurm/job_submit.lua beside slurm.conf, set JobSubmitPlugins=lua, and restart slurmctld";
        report.need(false, "", fix);
        return Ok(());
    }
    for name in partitions.keys() {
        let id = match slurm.submit_trial(name).await {
            Ok(id) => id,
            Err(error) => {
                report.advise(
                    false,
                    "",
                    &format!("the hold rule of {name} is untested, since Slurm took no job there: {error}"),
                );
                continue;
            }
        };
        let probe = slurm.probe(id).await;
        slurm.cancel(id).await?;
        let is_kept = probe?.is_some_and(|probe| probe.kept);
        if settings.exclude_partitions.contains(name) {
            let fix = format!(
                "jobs in {name} are held and never started: add it to EXEMPT in job_submit.lua, or take it out of exclude_partitions"
            );
            report.need(!is_kept, &format!("Slurm schedules {name} itself"), &fix);
        } else {
            let fix = format!(
                "jobs in {name} get past the scheduler: take it out of EXEMPT in job_submit.lua, or add it to exclude_partitions"
            );
            report.need(
                is_kept,
                &format!("jobs in {name} wait for the scheduler"),
                &fix,
            );
        }
    }
    Ok(())
}
