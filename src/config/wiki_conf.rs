//! Settings from the `wiki.conf` that a site had for Slurm's `sched/wiki2`.

use std::time::Duration;

use anyhow::{Context, Result};
use wikigate_core::{import::wiki_conf::WikiConf, wiki::Dialect};
use wikigate_host::files::read_text;

use super::{Seconds, Settings};

const SHORTEST_EVENT_INTERVAL: Duration = Duration::from_millis(100);

impl Settings {
    /// What the file sets goes before the other settings, and every client is taken for Moab.
    ///
    /// The file holds the key, so it is read only by the commands that act for the gateway.
    pub fn with_wiki_conf(mut self) -> Result<Self> {
        let Some(path) = &self.wiki_conf else {
            return Ok(self);
        };
        let conf: WikiConf = read_text(path)?
            .parse()
            .with_context(|| path.display().to_string())?;
        if conf.lets_jobs_run {
            tracing::warn!(
                "JobPriority=run has no effect: job_submit.lua decides which jobs wait for the scheduler"
            );
        }

        self.wiki_key = Some(conf.key);
        self.wiki_dialect = Some(Dialect::Moab);
        self.first_host_format = conf.host_format;

        self.event_port = conf.event_port.unwrap_or(self.event_port);
        self.event_host = conf.event_host.or(self.event_host.take());
        self.event_backup_host = conf.event_backup_host.or(self.event_backup_host.take());
        if let Some(seconds) = conf.event_seconds {
            let interval = Duration::from_secs(seconds.into());
            self.event_interval = Seconds(interval.max(SHORTEST_EVENT_INTERVAL));
        }

        let lists = [
            (&mut self.exclude_partitions, conf.excluded_partitions),
            (
                &mut self.hide_partition_jobs,
                conf.partitions_with_hidden_jobs,
            ),
            (
                &mut self.hide_partition_nodes,
                conf.partitions_with_hidden_nodes,
            ),
        ];
        for (setting, names) in lists.into_iter().filter(|(_, names)| !names.is_empty()) {
            *setting = names;
        }
        Ok(self)
    }
}
