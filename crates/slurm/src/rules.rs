//! Finding out what a site's `job_submit.lua` does to a new job.

use crate::{Error, Result, Slurm, site::Line};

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
    /// Submits a job that could not start for a year, and cancels it if Slurm takes it.
    ///
    /// The script answers before Slurm looks for an association, which SlurmUser often lacks.
    pub async fn try_rules(&self, partition: &str) -> Result<Verdict> {
        let options = [
            &format!("--job-name={QUESTION}"),
            &format!("--comment={QUESTION}"),
            &format!("--partition={partition}"),
            "--parsable",
            "--begin=now+52weeks",
            "--time=1",
            "--output=/dev/null",
            "--wrap=true",
        ];
        let output = self.output("sbatch", &options).await?;

        if let Some(answer) = output
            .errors
            .lines()
            .find(|line| line.contains("wikigate rules:"))
            .map(Line)
        {
            return Ok(Verdict {
                version: answer
                    .get("version")
                    .and_then(|version| version.parse().ok()),
                is_kept: answer.get("kept") == Some("true"),
            });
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
