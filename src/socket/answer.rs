use std::{
    collections::BTreeSet,
    net::IpAddr,
    sync::atomic::{AtomicI64, Ordering},
};

use bytes::Bytes;
use tokio::task::block_in_place;

use super::{CLI_AUTH, Socket};
use crate::service::{
    Error,
    inventory::{View, Whole},
    jobs::JobError,
};
use wikigate_core::{
    hostlist::Hostlist,
    inventory::{Filter, Fold, Memo, Snapshot},
    job::JobId,
    wiki::{
        Code, Dialect, HostFormat, Refusal,
        checksum::Crc,
        frame::Message,
        jobs,
        nodes::{Level, Style},
        records_head,
        request::Request,
    },
};
use wikigate_host::now;

/// The data of a reply, whose length and CRC are known before any of it is written.
pub(super) struct Reply {
    pub length: usize,
    pub crc: Crc,
    pub parts: Box<dyn Iterator<Item = Bytes> + Send>,
}

impl Reply {
    pub fn text(text: String) -> Self {
        Self {
            length: text.len(),
            crc: Crc::of(text.as_bytes()),
            parts: Box::new([Bytes::from(text)].into_iter()),
        }
    }

    fn records(
        count: usize,
        length: usize,
        crc: Crc,
        parts: impl Iterator<Item = Bytes> + Send + 'static,
    ) -> Self {
        let head = Self::text(records_head(count));
        Self {
            length: head.length + length,
            crc: head.crc.then(crc),
            parts: Box::new(head.parts.chain(parts)),
        }
    }
}

impl From<JobError> for Refusal {
    fn from(error: JobError) -> Self {
        match error {
            JobError::Failed(why) => Code::Failed.because(why),
            JobError::Unavailable(why) => Code::Unavailable.because(why),
        }
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        JobError::from(error).into()
    }
}

impl Socket {
    pub(super) async fn answer(
        &self,
        peer: IpAddr,
        Message { auth, data }: Message,
    ) -> Result<Reply, Refusal> {
        let (service, settings) = (&self.service, &self.service.settings);
        let request: Request = data.parse()?;
        let manner = || self.clients.manner(peer, &auth, settings);
        let is_scheduler = !auth.is_empty() && auth != CLI_AUTH;
        let needs_key = || {
            Code::NotAllowed.because("jobs are served only with a Wiki key: see `wikigate keygen`")
        };
        match request {
            Request::Initialize {
                host_format,
                event_port,
            } => {
                self.clients.initialize(peer, &auth, host_format);
                if let (Some(port), Some(_)) = (event_port, self.key) {
                    self.clients.set_listener(peer, port);
                }
                let port = event_port.unwrap_or(settings.event_port);
                Ok(Reply::text(format!(
                    "SC=0 RESPONSE=EPORT={port} USEHOSTEXP={}",
                    manner().1.letter()
                )))
            }
            Request::GetNodes { since, nodes } => {
                if auth != CLI_AUTH {
                    service.metrics.scheduler_polled();
                }
                self.nodes(manner(), since, nodes, is_scheduler).await
            }
            Request::GetJobs { .. } if self.key.is_none() && service.jobs.cluster.is_some() => {
                Err(needs_key())
            }
            Request::GetJobs { since, jobs } => {
                service
                    .jobs
                    .cluster
                    .iter()
                    .filter(|_| is_scheduler)
                    .for_each(|cluster| cluster.note_scheduler());
                self.jobs(manner(), since, jobs)
            }
            Request::Job(..) | Request::WillRun { .. } if self.key.is_none() => Err(needs_key()),
            Request::Job(id, command) => {
                let done = command.words().1;
                service
                    .jobs
                    .command(
                        wikigate_core::actor::Actor::Scheduler {
                            auth: auth.clone(),
                            address: peer,
                        },
                        id,
                        command,
                    )
                    .await?;
                Ok(Reply::text(format!("SC=0 RESPONSE=job {id} {done}")))
            }
            Request::WillRun {
                job,
                not_before,
                nodes,
                terse,
            } => {
                let forecast = service.jobs.will_run(job, not_before, nodes).await?;
                let (tasks, start, nodes) = (forecast.tasks, forecast.start, forecast.nodes);
                Ok(Reply::text(match terse {
                    true => format!("SC=0 ARG=STARTINFO={job}:{tasks}@{start},{nodes}"),
                    false => format!(
                        "SC=0 ARG=STARTINFO={job} TASKS={tasks} STARTTIME={start} NODES={nodes}"
                    ),
                }))
            }
        }
    }

    async fn nodes(
        &self,
        manner: (Dialect, HostFormat),
        since: i64,
        nodes: Option<Hostlist>,
        is_scheduler: bool,
    ) -> Result<Reply, Refusal> {
        let service = &self.service;
        let filter = service.jobs.for_scheduler(Filter {
            nodes,
            ..Filter::default()
        })?;
        let (published, fold) = (service.inventory.published(), service.settings.wiki_fold);
        let (style, level) = (
            Style::Wiki(manner.0),
            Level::since(since, published.changed_at.0, published.resized_at.0),
        );
        if manner.1 == HostFormat::Nodes && filter.nodes.is_none() && fold != Fold::None {
            let whole = Whole::Folded(style, level, fold);
            let replies = &service.inventory.replies;
            let folded = replies.whole_at_once(&published.snapshot, filter, whole);
            let parts = folded.pieces().into_iter().map(|piece| piece.bytes);
            return Ok(Reply::records(
                folded.records,
                folded.length,
                folded.crc,
                parts,
            ));
        }
        let listing = service.inventory.replies.listing(
            published.snapshot.clone(),
            &filter,
            View::Text(style, level),
        );
        let (mut count, mut length, mut crc) = (0, 0, Crc::of(&[]));
        for piece in listing.clone().pieces() {
            (count, length, crc) = (
                count + piece.records,
                length + piece.bytes.len(),
                crc.then(piece.crc),
            );
            tokio::task::coop::consume_budget().await;
        }
        if manner.0 == Dialect::Maui && is_scheduler {
            check_nodes_for_maui(&published.snapshot, count, length);
        }
        Ok(Reply::records(
            count,
            length,
            crc,
            listing.pieces().map(|piece| piece.bytes),
        ))
    }

    fn jobs(
        &self,
        (dialect, host_format): (Dialect, HostFormat),
        since: i64,
        ids: Option<Vec<JobId>>,
    ) -> Result<Reply, Refusal> {
        let service = &self.service;
        service.jobs.require_fresh()?;
        let (jobs, nodes) = (service.jobs.jobs()?, service.inventory.snapshot());
        let ids = ids.map(BTreeSet::from_iter);
        let hidden = &service.settings.hide_partition_jobs;
        let shown = jobs.all.values().map(|job| &**job).filter(|job| {
            ids.as_ref().is_none_or(|ids| ids.contains(&job.id))
                && !job.partitions.iter().all(|name| hidden.contains(name))
        });
        let printer = jobs::Printer {
            dialect,
            host_format,
            brief: since > jobs.changed_at,
            nodes: &nodes,
        };
        let (text, count) = block_in_place(|| printer.reply(shown));
        if dialect == Dialect::Maui {
            static LAST: AtomicI64 = AtomicI64::new(0);
            warn_maui(&LAST, || {
                vec![
                    ("jobs", count, 4096),
                    ("bytes of jobs", text.len(), 2 << 20),
                ]
            });
        }
        Ok(Reply::text(text))
    }
}

fn check_nodes_for_maui(snapshot: &Snapshot, count: usize, bytes: usize) {
    static LAST: AtomicI64 = AtomicI64::new(0);
    warn_maui(&LAST, || {
        let (mut seen, mut classes, mut resources) =
            (Memo::default(), BTreeSet::new(), BTreeSet::new());
        for node in snapshot.nodes() {
            seen.get(&node.info, |info| {
                classes.extend(&info.partitions);
                resources.extend(info.gres.iter().map(|gres| &gres.name));
            });
        }
        vec![
            ("nodes", count, 5120),
            ("bytes of nodes", bytes, 2 << 20),
            ("classes", classes.len(), 15),
            ("generic resources", resources.len(), 3),
        ]
    });
}

/// Compares what was sent with what Maui holds as it is shipped, once in ten minutes.
fn warn_maui(last: &AtomicI64, sent: impl FnOnce() -> Vec<(&'static str, usize, usize)>) {
    if last
        .fetch_update(Ordering::Relaxed, Ordering::Relaxed, |last| {
            (now().0 - last >= 600).then(|| now().0)
        })
        .is_ok()
    {
        for (what, count, limit) in sent().into_iter().filter(|(_, count, limit)| count > limit) {
            tracing::warn!(
                "Maui was sent {count} {what}, and holds {limit} unless it was built for more"
            );
        }
    }
}
