//! `wikigate doctor`.

use std::{os::unix::fs::PermissionsExt, time::Duration};

use anyhow::{Context, Result, ensure};
use tokio::time::timeout;
use wikigate_core::job::{Memory, Phase, Site};
use wikigate_slurm::{Config, RULES_VERSION, Slurm, Version};

use super::{adopt::needs_adopting, managed_jobs, slurm_of, wiki};
use crate::{
    cli::{Local, block_on, output},
    config::{Settings, reachable},
};

const PATIENCE: Duration = Duration::from_secs(120);
const SMALL_KEY: u32 = 1 << 20;

/// Run it as the user that runs the gateway. To test the hold rule, it offers each partition a job that could not start
/// for a year, and cancels any that Slurm takes.
#[derive(clap::Args)]
pub struct Doctor {
    /// The gateway runs with --queue, so there is no Slurm to check
    #[arg(long)]
    queue: bool,
    #[command(flatten)]
    local: Local,
}

impl Doctor {
    pub fn run(self) -> Result<()> {
        let mut settings = self.local.settings()?;
        settings.queue |= self.queue;

        let mut report = Report::default();
        check_gateway(&settings, &mut report)?;

        // The built-in queue needs no Slurm.
        if !settings.queue {
            let checking = async {
                timeout(PATIENCE, check_slurm(&settings, &mut report))
                    .await
                    .context("Slurm does not answer")?
            };
            if let Err(error) = block_on(checking) {
                report.fail(&format!("{error:#}"));
            }
        }

        ensure!(report.faults == 0, "{} of the checks failed", report.faults);
        Ok(())
    }
}

/// Prints findings as they come, and counts the faults.
#[derive(Default)]
struct Report {
    faults: usize,
}

impl Report {
    fn require(&mut self, holds: bool, good: &str, fix: &str) {
        if holds {
            say("ok", good)
        } else {
            self.fail(fix)
        }
    }

    fn fail(&mut self, fix: &str) {
        self.faults += 1;
        say("FAIL", fix);
    }
}

fn advise(holds: bool, good: &str, advice: &str) {
    if holds {
        say("ok", good)
    } else {
        say("warn", advice)
    }
}

fn say(mark: &str, text: &str) {
    // If nobody reads the findings, the exit status still tells the result.
    let _ = output::line(format!("{mark:5} {}", output::printable(text)));
}

fn check_gateway(settings: &Settings, report: &mut Report) -> Result<()> {
    match settings.check_server() {
        Ok(()) => say("ok", "the listeners' settings are safe"),
        Err(error) => report.fail(&error.to_string()),
    }

    let key = settings.wiki_key()?;
    let fix = "no Wiki key is set, so jobs are not served: run `wikigate keygen FILE` and set wiki_key_file";
    if settings.queue && key.is_none() {
        say(
            "ok",
            "no Wiki key is set, so jobs start in the order in which they came",
        );
        return check_secrets(settings, report);
    }

    report.require(key.is_some(), "a Wiki key is set", fix);
    if let Some(key) = key {
        let advice = "the key is small enough to guess: make one with `wikigate keygen`";
        advise(key.0 >= SMALL_KEY, "the key is not a small number", advice);
    }

    check_secrets(settings, report)?;

    let address = reachable(settings.wiki).to_string();
    match wiki::ask(&address, key, "CMD=GETJOBS ARG=0:0") {
        Ok(reply) if reply.starts_with("SC=0") => {
            say("ok", &format!("the gateway at {address} takes this key"))
        }
        Ok(reply) => report.fail(&format!("the gateway at {address} answers {reply}")),
        Err(error) => say("warn", &format!("{error:#}")),
    }
    Ok(())
}

fn check_secrets(settings: &Settings, report: &mut Report) -> Result<()> {
    let secrets = [
        settings.wiki_key_file.clone(),
        settings.token_file.clone(),
        Some(settings.state_dir()?.join("token")),
    ];
    for path in secrets.into_iter().flatten() {
        // A file that does not exist yet gives nothing away.
        let Ok(metadata) = path.metadata() else {
            continue;
        };
        let path = path.display();
        let fix = format!("every user can read {path}: run chmod 600 on it");
        report.require(
            metadata.permissions().mode() & 0o007 == 0,
            &format!("{path} is private"),
            &fix,
        );
    }
    Ok(())
}

async fn check_slurm(settings: &Settings, report: &mut Report) -> Result<()> {
    let slurm = slurm_of(settings);
    let version = slurm
        .version()
        .await
        .context("put Slurm's commands on PATH, or set slurm_bin and slurm_conf")?;
    let fix = format!("Slurm is {version}; 22.05 or later is needed");
    report.require(
        version.is_at_least(22, 5),
        &format!("Slurm is {version}"),
        &fix,
    );

    let config = slurm
        .config()
        .await
        .context("start slurmctld, or set slurm_conf")?;
    let site = slurm.site(&config).await?;
    let nodes = slurm.nodes(None).await?.rows.len();
    let json_needs = if (version.year, version.month) == (23, 2) {
        "Slurm 23.02 prints jobs as JSON only with a running slurmdbd"
    } else {
        "Slurm must be built with JSON support"
    };
    let jobs = managed_jobs(&slurm, settings).await.context(json_needs)?;
    say(
        "ok",
        &format!(
            "Slurm lists {}, and {} jobs for the scheduler",
            output::nodes(nodes),
            jobs.len()
        ),
    );

    check_user(&config, report);
    check_settings(&config, version, &site);
    check_hold_rule(&slurm, &config, &site, settings, report).await;

    let waiting = jobs
        .iter()
        .filter(|known| known.job.phase == Phase::Pending);
    let unadopted = waiting
        .clone()
        .filter(|known| needs_adopting(known))
        .count();
    let advice = format!(
        "{unadopted} jobs are older than the hold rule, and may be held by their owners: see `wikigate adopt --dry-run`"
    );
    advise(
        unadopted == 0,
        "every waiting job is kept for the scheduler",
        &advice,
    );
    let stuck = waiting.filter(|known| known.needs_reservation).count();
    if stuck > 0 {
        say(
            "warn",
            &format!(
                "{stuck} jobs name a reservation of Slurm's, which needs a partition in exclude_partitions"
            ),
        );
    }

    let named = [
        &settings.exclude_partitions,
        &settings.hide_partition_jobs,
        &settings.hide_partition_nodes,
    ];
    for name in named.into_iter().flatten() {
        let fix = format!("the settings name {name}, which is not a partition");
        report.require(
            site.partitions.contains_key(name),
            &format!("the partition {name} exists"),
            &fix,
        );
    }
    Ok(())
}

fn check_user(config: &Config, report: &mut Report) {
    let uid = rustix::process::geteuid().as_raw();
    let slurm_user = config.get("SlurmUser");

    report.require(
        uid == 0 || slurm_user.ends_with(&format!("({uid})")),
        "this user may start and hold jobs",
        &format!("uid {uid} may not start other users' jobs: run the gateway as root or as SlurmUser, {slurm_user}"),
    );
}

/// The settings of slurm.conf that make a working site slow or wasteful.
fn check_settings(config: &Config, version: Version, site: &Site) {
    advise(
        config.lists("SchedulerParameters", "batch_sched_delay=0"),
        "Slurm starts a released job within a second",
        "each start takes about 3 s: add batch_sched_delay=0 to SchedulerParameters",
    );

    let depth = config.items("SchedulerParameters").find_map(|item| {
        item.strip_prefix("default_queue_depth=")?
            .parse::<u32>()
            .ok()
    });
    advise(
        depth >= Some(1000),
        "Slurm starts many released jobs in one pass",
        "Slurm starts only 100 jobs in a pass: add default_queue_depth=5000 to SchedulerParameters",
    );

    let is_first_come = config.get("SchedulerType").ends_with("builtin")
        && config.get("PriorityType").ends_with("basic");
    if is_first_come && !version.is_at_least(24, 11) {
        say(
            "warn",
            "Slurm ignores the scheduler's order of starts: set SchedulerType=sched/backfill",
        );
    }

    let saves_power = !matches!(config.get("ResumeProgram"), "" | "(null)");
    if saves_power && !version.is_at_least(23, 2) && !config.lists("PrivateData", "cloud") {
        say(
            "warn",
            "Slurm hides cloud nodes that are powered down, so none gets a job: add cloud to PrivateData",
        );
    }

    for (name, partition) in &site.partitions {
        if partition.counts_memory && partition.default_memory == Memory::WholeNode {
            say(
                "warn",
                &format!(
                    "in {name}, a job without --mem takes all of a node's memory: set DefMemPerCPU"
                ),
            );
        }
    }
}

async fn check_hold_rule(
    slurm: &Slurm,
    config: &Config,
    site: &Site,
    settings: &Settings,
    report: &mut Report,
) {
    if !config.has_lua() {
        return report.fail("Slurm starts jobs by itself: copy deploy/slurm/job_submit.lua beside slurm.conf, set JobSubmitPlugins=lua, and restart slurmctld");
    }

    let mut versions = Vec::new();
    for name in site.partitions.keys() {
        let verdict = match slurm.try_rules(name).await {
            Ok(verdict) => verdict,
            Err(error) => {
                report.fail(&format!("the hold rule of {name} could not be checked, so job_submit.lua is missing or out of date: {error}"));
                continue;
            }
        };
        versions.extend(verdict.is_kept.then_some(verdict.version));

        if settings.exclude_partitions.contains(name) {
            let fix = format!(
                "jobs in {name} are held and never started: add it to EXEMPT in job_submit.lua, or take it out of exclude_partitions"
            );
            report.require(
                !verdict.is_kept,
                &format!("Slurm schedules {name} itself"),
                &fix,
            );
        } else {
            let fix = format!(
                "jobs in {name} get past the scheduler: take it out of EXEMPT in job_submit.lua, or add it to exclude_partitions"
            );
            report.require(
                verdict.is_kept,
                &format!("jobs in {name} wait for the scheduler"),
                &fix,
            );
        }
    }

    if let Some(version) = versions.into_iter().min() {
        let fix = format!(
            "job_submit.lua is out of date: install version {RULES_VERSION}, which comes with this release"
        );
        report.require(
            version >= Some(RULES_VERSION),
            "job_submit.lua is up to date",
            &fix,
        );
    }
}
