//! Finding out what a site's `job_submit.lua` does to a new job.

use crate::{Error, Result, Slurm, programs::Output, site::Line};

/// The version of `deploy/slurm/job_submit.lua`.
pub const RULES_VERSION: u32 = 2;

/// The script answers a submission with this name and comment, and refuses it.
const QUESTION: &str = "wikigate-doctor";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Verdict {
    /// `None` if no script answered, as the first version does not.
    pub version: Option<u32>,
    /// Whether a new job waits for the scheduler.
    pub is_kept: bool,
}

impl Slurm {
    /// The version of the script that is in force, if it is one that answers. Nothing is submitted.
    pub async fn rules_version(&self) -> Result<Option<u32>> {
        let output = self.ask_rules("--test-only").await?;
        match answer(&output) {
            Some(verdict) => Ok(verdict.version),
            None => match output.into_text() {
                Ok(_) | Err(Error::Refused(_)) => Ok(None),
                Err(error) => Err(error),
            },
        }
    }

    /// Submits a job that could not start for a year, and cancels it if Slurm takes it.
    pub async fn try_rules(&self, partition: &str) -> Result<Verdict> {
        let output = self.ask_rules(&format!("--partition={partition}")).await?;
        if let Some(verdict) = answer(&output) {
            return Ok(verdict);
        }

        let text = output.into_text()?;
        let number = text.trim().split(';').next().unwrap_or_default();
        let id = number
            .parse()
            .map_err(|error| Error::unreadable("job id", error))?;
        let probe = self.probe(id).await;
        self.cancel(id).await?;
        Ok(Verdict {
            version: None,
            is_kept: probe?.is_some_and(|probe| probe.is_held),
        })
    }

    /// The script answers before Slurm looks for an association, which SlurmUser often lacks.
    async fn ask_rules(&self, option: &str) -> Result<Output> {
        let options = [
            &format!("--job-name={QUESTION}"),
            &format!("--comment={QUESTION}"),
            option,
            "--parsable",
            "--begin=now+52weeks",
            "--time=1",
            "--output=/dev/null",
            "--wrap=true",
        ];
        self.output("sbatch", &options).await
    }
}

fn answer(output: &Output) -> Option<Verdict> {
    let line = Line(
        output
            .errors
            .lines()
            .find(|line| line.contains("wikigate rules:"))?,
    );
    Some(Verdict {
        version: line.get("version").and_then(|version| version.parse().ok()),
        is_kept: line.get("kept") == Some("true"),
    })
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::{OWNER_HOLD, jobs::NOTE_MARK, shape::ANY_NODE_COUNT};

    #[test]
    fn the_script_and_the_gateway_agree_on_their_marks() {
        let script = fs::read_to_string(concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/../../deploy/slurm/job_submit.lua"
        ))
        .unwrap();
        for definition in [
            format!("VERSION = {RULES_VERSION}\n"),
            format!("DOCTOR = \"{QUESTION}\""),
            format!("OWNER_HOLD = \"{OWNER_HOLD}\""),
            format!("KEPT = \"{NOTE_MARK} "),
            format!("ANY_NODE_COUNT = {ANY_NODE_COUNT}\n"),
        ] {
            assert!(script.contains(&definition), "{definition}");
        }
    }
}
