//! The part of `wikigate doctor` that checks Slurm.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use wikigate_core::job::{Memory, Phase, Site};
use wikigate_core::wiki::Dialect;
use wikigate_host::now;
use wikigate_slurm::{Config, Slurm, SlurmJob, Version, gate};

use super::{
    findings::{Report, advise, say},
    managed_jobs, slurm_of,
};
use crate::{cli::output, config::Settings};

/// A pass of Slurm's scheduler should cover one round of starts, and few of the jobs that wait at the gate.
const QUEUE_DEPTH: u32 = 500;
/// With more, a pass over that many jobs at the gate takes much of a second.
const MANY_NODES: usize = 200;

pub(super) async fn check_slurm(settings: &Settings, report: &mut Report) -> Result<()> {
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
    check_scheduling(&config, version, &site, settings, nodes);
    check_gate(&slurm, report).await?;
    check_rules(&slurm, &config, &site, settings, report).await?;
    check_jobs(&jobs, report);
    if config.get("AccountingStorageType").ends_with("slurmdbd") {
        check_accounts(&slurm, report).await;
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
        "this user may start jobs and make reservations",
        &format!("uid {uid} may not start other users' jobs: run the gateway as root or as SlurmUser, {slurm_user}"),
    );
}

/// What keeps Slurm's own scheduler from reaching a job that has been let through.
fn check_scheduling(
    config: &Config,
    version: Version,
    site: &Site,
    settings: &Settings,
    nodes: usize,
) {
    if version.is_at_least(23, 2) && nodes > MANY_NODES {
        advise(
            config.lists("SchedulerParameters", "bf_licenses"),
            "a pass of Slurm's scheduler ends at the first job that waits at the gate",
            "slurmctld tries each waiting job on all nodes, for up to 2 s at a time: add bf_licenses to SchedulerParameters",
        );
    }

    let partitions = site.partitions.iter();
    let managed = partitions.filter(|(name, _)| !settings.exclude_partitions.contains(name));
    let tiers: BTreeSet<_> = managed.map(|(_, rules)| rules.priority_tier).collect();
    if tiers.len() > 1 {
        say(
            "warn",
            "many waiting jobs in a partition of a higher PriorityTier delay the starts in others: \
             give all of the scheduler's one tier, and rank the classes in the scheduler",
        );
    }
}

/// The settings of slurm.conf that make a working site slow or wasteful.
fn check_settings(config: &Config, version: Version, site: &Site) {
    advise(
        config.lists("SchedulerParameters", "batch_sched_delay=0"),
        "Slurm starts a job within a second",
        "each start takes about 3 s: add batch_sched_delay=0 to SchedulerParameters",
    );

    let depth = config.items("SchedulerParameters").find_map(|item| {
        item.strip_prefix("default_queue_depth=")?
            .parse::<u32>()
            .ok()
    });
    advise(
        depth.is_some_and(|depth| (QUEUE_DEPTH / 2..=2 * QUEUE_DEPTH).contains(&depth)),
        "a pass of Slurm's scheduler covers a round of starts",
        &format!(
            "set default_queue_depth={QUEUE_DEPTH} in SchedulerParameters: less delays starts, and more slows slurmctld"
        ),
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

async fn check_gate(slurm: &Slurm, report: &mut Report) -> Result<()> {
    let name = gate::NAME;
    match gate::State::of(&slurm.licences().await?, &slurm.reservations().await?, now()) {
        gate::State::NotConfigured => report.fail(&format!(
            "Slurm lacks the gate's licence: add {name}:1 to Licenses in slurm.conf, and restart slurmctld"
        )),
        gate::State::Open => report.fail(&format!(
            "the reservation {name} is missing, so Slurm starts jobs by itself: start the gateway, or run `wikigate adopt`"
        )),
        _ => say("ok", &format!("the reservation {name} keeps the gate closed")),
    }
    Ok(())
}

async fn check_rules(
    slurm: &Slurm,
    config: &Config,
    site: &Site,
    settings: &Settings,
    report: &mut Report,
) -> Result<()> {
    if !config.has_lua() {
        report.fail("Slurm starts jobs by itself: copy deploy/slurm/job_submit.lua beside slurm.conf, set JobSubmitPlugins=lua, and restart slurmctld");
        return Ok(());
    }

    let rules = slurm.rules(None).await?;
    let version = rules.as_ref().map(|rules| rules.version);
    let fix = format!(
        "job_submit.lua is missing or out of date: install version {}, which comes with this release",
        gate::RULES_VERSION
    );
    report.require(
        version >= Some(gate::RULES_VERSION),
        "job_submit.lua is up to date",
        &fix,
    );
    let Some(rules) = rules else {
        return Ok(());
    };
    if settings.wiki_dialect == Some(Dialect::Moab) {
        report.require(
            rules.is_for_moab,
            "owners cannot change the comments in which Moab keeps its notes",
            "owners can change Moab's notes on their jobs: set SCHEDULER to \"moab\" in job_submit.lua",
        );
    }

    for name in site.partitions.keys() {
        let is_kept = slurm
            .rules(Some(name))
            .await?
            .is_some_and(|rules| rules.is_kept);
        if settings.exclude_partitions.contains(name) {
            let fix = format!(
                "jobs in {name} wait for a gateway: add it to EXEMPT in job_submit.lua, or take it out of exclude_partitions"
            );
            report.require(!is_kept, &format!("Slurm schedules {name} itself"), &fix);
        } else {
            let fix = format!(
                "jobs in {name} get past the scheduler: take it out of EXEMPT in job_submit.lua, or add it to exclude_partitions"
            );
            report.require(
                is_kept,
                &format!("jobs in {name} wait for the scheduler"),
                &fix,
            );
        }
    }
    Ok(())
}

fn check_jobs(jobs: &[SlurmJob], report: &mut Report) {
    let waiting = || {
        jobs.iter()
            .filter(|known| known.job.phase == Phase::Pending)
    };

    let old = waiting().filter(|known| known.has_old_mark()).count();
    let fix =
        format!("{old} jobs still have the holds of wikigate 0.2: run `wikigate adopt --upgrade`");
    report.require(old == 0, "no job has a hold of an earlier release's", &fix);

    let stuck = waiting()
        .filter(|known| known.unstartable.is_some())
        .count();
    let advice = format!(
        "the scheduler can never start {stuck} waiting jobs: see `wikigate adopt --dry-run`"
    );
    advise(
        stuck == 0,
        "the scheduler can start every sort of job that waits",
        &advice,
    );
}

/// A hold on a running job erases its eligible time, and wikigate 0.1 and 0.2 held every job.
async fn check_accounts(slurm: &Slurm, report: &mut Report) {
    let starts = match slurm.starts_without_eligible_time().await {
        Ok(starts) => starts,
        Err(error) => {
            return say(
                "warn",
                &format!("the accounts could not be checked: {error}"),
            );
        }
    };

    match starts.iter().min() {
        None => say(
            "ok",
            "sacct and sreport see every job that ran in the last year",
        ),
        Some(first) => report.fail(&format!(
            "{} jobs since {} have no eligible time, so sacct and sreport leave them out: \
             see \"Repairing the accounts\" in wikigate's changelog",
            starts.len(),
            first.timestamp().strftime("%Y-%m-%d"),
        )),
    }
}
