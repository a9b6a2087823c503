//! The commands that only read.

use tokio::task::block_in_place;
use wikigate_core::{
    import::{self, Format, Import},
    job::{Licence, Reservation, Site},
};

use crate::{Config, Error, Limits, Result, Slurm, SlurmJob, Version, jobs, site};

impl Slurm {
    pub async fn version(&self) -> Result<Version> {
        let text = self.run("scontrol", &["--version"]).await?;
        Version::read(&text).ok_or_else(|| Error::unreadable("version", text.trim()))
    }

    pub async fn config(&self) -> Result<Config> {
        Ok(Config::read(
            &self.run("scontrol", &["show", "config"]).await?,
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
        let text = self.run("scontrol", &words).await?;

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

        let text = match self.run("squeue", &words).await {
            Err(error) if error.is_unknown_job() => return Ok(Vec::new()),
            text => text?,
        };
        block_in_place(|| jobs::read_up_to(&text, most_tasks))
    }

    async fn show(&self, what: &[&str]) -> Result<String> {
        self.run(
            "scontrol",
            &[&["--all", "--oneliner", "show"], what].concat(),
        )
        .await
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
