//! GETJOBS.

use std::{collections::BTreeSet, sync::Arc};

use tokio::task::block_in_place;
use wikigate_core::{
    job::JobId,
    time::UnixSeconds,
    wiki::{Dialect, JobQuery, Refusal},
};
use wikigate_host::{lock, now};

use super::{
    Socket,
    answer::{Asker, Reply, refusal},
};
use crate::service::jobs::Scheduler;

impl Socket {
    pub(super) fn get_jobs(
        &self,
        asker: Asker,
        since: UnixSeconds,
        ids: Option<BTreeSet<JobId>>,
    ) -> Result<Reply, Refusal> {
        let jobs = self.jobs.jobs().map_err(refusal)?;
        let query = JobQuery {
            jobs: &jobs,
            ids: ids.as_ref(),
            hidden_partitions: &self.settings.hide_partition_jobs,
            is_brief: since > jobs.changed_at,
            now: now(),
        };
        if asker.client.is_scheduler() {
            self.jobs.note_scheduler();
        }

        Ok(block_in_place(|| match asker.dialect {
            Dialect::Moab => self.jobs_for_moab(&query, asker),
            Dialect::Maui => self.jobs_for_maui(&query, asker),
        }))
    }

    fn jobs_for_moab(&self, query: &JobQuery<'_>, asker: Asker) -> Reply {
        let Scheduler {
            knowledge, ledger, ..
        } = &asker.known;
        let records = lock(&self.moab_jobs).jobs(query, asker.host_format, knowledge, ledger);

        let knowledge = Arc::new(records.knowledge.clone());
        let reply = Reply::records(
            records.count,
            records.length,
            records.crc,
            records.into_parts(),
        );
        self.remember(asker, reply, |known| {
            known.knowledge = knowledge;
            if query.ids.is_none() {
                known.ledger = Arc::default();
            }
        })
    }

    fn jobs_for_maui(&self, query: &JobQuery<'_>, asker: Asker) -> Reply {
        // Only a scheduler's poll of all jobs tells what it knows afterwards.
        let is_poll = asker.client.is_scheduler() && query.ids.is_none();
        let earlier = if is_poll {
            asker.known.ledger.clone()
        } else {
            Arc::default()
        };

        let snapshot = self.inventory.snapshot();
        let records = self.maui_view(&snapshot).jobs(query, &earlier);
        let reply = Reply::text(records.text);
        if !is_poll || !self.jobs.has_backend() {
            return reply;
        }

        self.jobs.note_left_out(&records.left_out);
        self.jobs.note_omitted(records.omitted);
        self.remember(asker, reply, |known| {
            known.ledger = Arc::new(records.ledger)
        })
    }

    /// Notes what a reply tells a scheduler. This cannot wait until the reply is written, since the scheduler's next
    /// command may come first.
    pub(super) fn remember(
        &self,
        asker: Asker,
        mut reply: Reply,
        told: impl FnOnce(&mut Scheduler),
    ) -> Reply {
        if asker.client.is_scheduler() && self.jobs.has_backend() {
            self.jobs.schedulers.update(&asker.client, told);
            reply.if_lost = Some((asker.client, asker.known));
        }
        reply
    }
}
