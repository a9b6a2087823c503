//! The commands that only read.

use tokio::task::block_in_place;
use wikigate_core::{
    import::{self, Format, Import},
    job::{Licence, Reservation, Site},
    time::UnixSeconds,
};

use crate::{
    Config, Error, Limits, Result, Slurm, SlurmJob, Version, jobs,
    programs::{LONG_TIMEOUT, SHORT_TIMEOUT},
    site::{self, Line},
};

/// `job_submit.lua` answers a submission with this name and comment, and refuses it.
pub(crate) const RULES_QUESTION: &str = "wikigate-doctor";

/// What wikigate's `job_submit.lua` says of itself.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Verdict {
    pub version: u32,
    /// Whether a new job of the partition waits for the scheduler.
    pub is_kept: bool,
    /// Whether owners are kept from changing their jobs' comments.
    pub is_for_moab: bool,
}

impl Slurm {
    pub async fn version(&self) -> Result<Version> {
        let text = self.run(SHORT_TIMEOUT, "scontrol", &["--version"]).await?;
        Version::read(&text).ok_or_else(|| Error::unreadable("version", text.trim()))
    }

    pub async fn config(&self) -> Result<Config> {
        Ok(Config::read(
            &self
                .run(SHORT_TIMEOUT, "scontrol", &["show", "config"])
                .await?,
        ))
    }

    pub async fn site(&self, config: &Config) -> Result<Site> {
        Ok(site::site(&self.show(&["partitions"]).await?, config))
    }

    pub async fn reservations(&self) -> Result<Vec<Reservation>> {
        Ok(site::reservations(&self.show(&["reservations"]).await?))
    }

    pub async fn licences(&self) -> Result<Vec<Licence>> {
        Ok(site::licences(&self.show(&["licenses"]).await?))
    }

    pub async fn limits(&self) -> Result<Limits> {
        Ok(Limits::read(
            &self.show(&["assoc_mgr", "flags=assoc,qos"]).await?,
        ))
    }

    /// All nodes, or those of a hostlist. The text costs a tenth of the JSON, and only administrators write in it.
    pub async fn nodes(&self, hostlist: Option<&str>) -> Result<Import> {
        let words: Vec<_> = ["--all", "--details", "--oneliner", "--", "show", "nodes"]
            .into_iter()
            .chain(hostlist)
            .collect();
        let limit = hostlist.map_or(LONG_TIMEOUT, |_| SHORT_TIMEOUT);
        let text = self.run(limit, "scontrol", &words).await?;

        block_in_place(|| import::read_live(&text, Format::Scontrol))
            .map_err(|error| Error::unreadable("nodes", error))
    }

    /// All jobs, or at least those with these numbers. The number of an array stands for all its tasks.
    pub async fn jobs(&self, version: Version, numbers: Option<&[u32]>) -> Result<Vec<SlurmJob>> {
        self.read_jobs(version, numbers, jobs::MAX_PENDING_TASKS)
            .await
    }

    /// All jobs, with every task of every array.
    pub async fn every_job(&self, version: Version) -> Result<Vec<SlurmJob>> {
        self.read_jobs(version, None, usize::MAX).await
    }

    async fn read_jobs(
        &self,
        version: Version,
        numbers: Option<&[u32]>,
        most_tasks: usize,
    ) -> Result<Vec<SlurmJob>> {
        let filter = numbers.map(|numbers| format!("--jobs={}", join(numbers)));
        let words: Vec<_> = [version.json_option(), "--all", "--states=all"]
            .into_iter()
            .chain(filter.as_deref())
            .collect();

        let text = match self.run(LONG_TIMEOUT, "squeue", &words).await {
            Err(error) if error.is_unknown_job() => return Ok(Vec::new()),
            text => text?,
        };
        block_in_place(|| jobs::read_up_to(&text, most_tasks))
    }

    /// `None` if no `job_submit.lua` of wikigate's answers. Nothing is submitted.
    pub async fn rules(&self, partition: Option<&str>) -> Result<Option<Verdict>> {
        let name = format!("--job-name={RULES_QUESTION}");
        let comment = format!("--comment={RULES_QUESTION}");
        let partition = partition.map(|name| format!("--partition={name}"));
        let mut words = vec!["--test-only", "--wrap=true", &name, &comment];
        words.extend(partition.as_deref());

        // The script answers before Slurm looks for an association, which SlurmUser often lacks.
        let output = self.output(SHORT_TIMEOUT, "sbatch", &words).await?;
        let answer = output
            .errors
            .lines()
            .find(|line| line.contains("wikigate rules:"));
        if let Some(line) = answer.map(Line) {
            return Ok(Some(Verdict {
                version: line
                    .get("version")
                    .and_then(|number| number.parse().ok())
                    .unwrap_or(0),
                is_kept: line.get("kept") == Some("true"),
                is_for_moab: line.get("scheduler") == Some("moab"),
            }));
        }

        match output.into_text() {
            Ok(_) | Err(Error::Refused(_)) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// When each job began that ran within the last year and has no eligible time in the accounting database.
    pub async fn starts_without_eligible_time(&self) -> Result<Vec<UnixSeconds>> {
        // Only a query by state finds such a job.
        let words = [
            "--allusers",
            "--allocations",
            "--duplicates",
            "--noheader",
            "--parsable2",
            "--starttime=now-365days",
            "--endtime=now",
            "--state=RUNNING",
            "--format=Eligible,Start",
        ];
        let text = self.run(LONG_TIMEOUT, "sacct", &words).await?;

        let rows = text.lines().filter_map(|line| line.split_once('|'));
        let damaged =
            rows.filter(|(eligible, _)| !eligible.parse().is_ok_and(|time: i64| time > 0));
        Ok(damaged
            .filter_map(|(_, start)| start.parse().ok().map(UnixSeconds))
            .collect())
    }

    async fn show(&self, what: &[&str]) -> Result<String> {
        let words = [&["--all", "--oneliner", "show"], what].concat();
        self.run(SHORT_TIMEOUT, "scontrol", &words).await
    }
}

/// Items between commas.
pub(crate) fn join(items: &[impl ToString]) -> String {
    items
        .iter()
        .map(ToString::to_string)
        .collect::<Vec<_>>()
        .join(",")
}
