//! `wikigate doctor`.

use std::{os::unix::fs::PermissionsExt, time::Duration};

use anyhow::{Context, Result, ensure};
use tokio::time::timeout;

use super::{
    findings::{Report, advise, say},
    site_checks::check_slurm,
    wiki,
};
use crate::{
    cli::{Local, block_on},
    config::{Settings, reachable},
};

const SLURM_TIMEOUT: Duration = Duration::from_secs(300);
const SMALL_KEY: u32 = 1 << 20;

/// Run it as the user that runs the gateway. It changes nothing, and submits no job.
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
        let mut settings = self.local.settings()?.with_wiki_conf()?;
        settings.queue |= self.queue;

        let mut report = Report::default();
        check_gateway(&settings, &mut report)?;

        // The built-in queue needs no Slurm.
        if !settings.queue {
            let checking = async {
                timeout(SLURM_TIMEOUT, check_slurm(&settings, &mut report))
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
