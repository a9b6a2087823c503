//! GETNODES.

use std::{
    iter,
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use bytes::Bytes;
use tokio::{
    task::{block_in_place, coop::consume_budget},
    time::sleep,
};
use wikigate_core::{
    hostlist::Hostlist,
    inventory::{Filter, Fold, Node, Snapshot, State},
    job::JobList,
    time::UnixSeconds,
    wiki::{
        Dialect, HostFormat, Refusal,
        checksum::Crc,
        maui::{self, Limits},
        nodes::{Level, Style},
    },
};
use wikigate_host::{lock, now};

use super::{
    Socket,
    answer::{Asker, Reply, refusal},
};
use crate::service::inventory::{View, Whole};

const START_SHOWS_WITHIN: Duration = Duration::from_secs(3);
const LOOK_AGAIN_AFTER: Duration = Duration::from_millis(20);

/// What was last worked out for Maui.
#[derive(Default)]
pub(super) struct MauiCache {
    /// The last full reply, with what it was made from.
    reply: Option<(Sources, Records)>,
    /// A revision of the inventory, and whether it has more names than Maui holds.
    names: Option<(i64, bool)>,
    has_warned_of_size: bool,
}

struct Sources {
    snapshot: Weak<Snapshot>,
    jobs: Weak<JobList>,
    readiness_changes: u64,
}

impl PartialEq for Sources {
    fn eq(&self, other: &Self) -> bool {
        self.snapshot.ptr_eq(&other.snapshot)
            && self.jobs.ptr_eq(&other.jobs)
            && self.readiness_changes == other.readiness_changes
    }
}

#[derive(Clone)]
struct Records {
    count: usize,
    crc: Crc,
    bytes: Bytes,
}

impl From<Records> for Reply {
    fn from(records: Records) -> Self {
        Self::records(
            records.count,
            records.bytes.len(),
            records.crc,
            iter::once(records.bytes),
        )
    }
}

impl Socket {
    pub(super) async fn get_nodes(
        &self,
        asker: Asker,
        since: UnixSeconds,
        nodes: Option<Hostlist>,
    ) -> Result<Reply, Refusal> {
        let filter = self
            .jobs
            .for_scheduler(Filter {
                nodes,
                ..Filter::default()
            })
            .map_err(refusal)?;
        // A replica that stands by has no jobs, and goes by the inventory alone.
        let jobs = self.jobs.jobs().unwrap_or_default();
        if asker.dialect == Dialect::Moab {
            self.await_recent_starts(&jobs).await;
        }

        let published = self.inventory.published();
        let snapshot = &published.snapshot;
        let level = Level::since(since, published.changed_at, published.resized_at);
        let style = match asker.dialect {
            Dialect::Moab if jobs.site.allocates_whole_nodes => Style::WholeNodes,
            dialect => Style::Wiki(dialect),
        };

        let is_maui = asker.dialect == Dialect::Maui && asker.client.is_scheduler();
        if is_maui && self.jobs.has_backend() {
            return Ok(block_in_place(|| match &filter.nodes {
                None => self.poll_by_maui(asker, snapshot, &jobs, level),
                Some(named) => {
                    let view = self.maui_view(snapshot);
                    self.records(&view, Some(named), level, Some(&jobs)).into()
                }
            }));
        }

        let fold = self.settings.wiki_fold;
        if asker.host_format == HostFormat::Nodes && filter.nodes.is_none() && fold != Fold::None {
            let whole = Whole::Folded(style, level, fold);
            let folded = self
                .inventory
                .replies
                .whole_at_once(snapshot, filter, whole);
            let parts = folded.pieces().into_iter().map(|piece| piece.bytes);
            return Ok(Reply::records(
                folded.records,
                folded.length,
                folded.crc,
                parts,
            ));
        }

        let (count, reply) = self
            .listing(snapshot, &filter, View::Text(style, level))
            .await;
        if is_maui && self.would_overrun_maui(snapshot, count, reply.length) {
            let view = || self.whole_view(snapshot);
            return Ok(block_in_place(|| {
                self.records(&view(), filter.nodes.as_ref(), level, None)
            })
            .into());
        }
        Ok(reply)
    }

    /// Moab would aim at a node that is shown as idle, so a start must have reached the inventory first.
    async fn await_recent_starts(&self, jobs: &JobList) {
        let recently = UnixSeconds(now().0 - START_SHOWS_WITHIN.as_secs() as i64);
        let recent = jobs.active().filter(|job| job.started_at >= Some(recently));
        let mut nodes: Vec<_> = recent.flat_map(|job| job.allocation.nodes()).collect();

        let deadline = Instant::now() + START_SHOWS_WITHIN;
        loop {
            let snapshot = self.inventory.snapshot();
            let is_idle = |node: &Node| node.info.state() == State::Idle;
            nodes.retain(|name| snapshot.get(name).is_some_and(is_idle));
            if nodes.is_empty() || Instant::now() >= deadline {
                return;
            }
            sleep(LOOK_AGAIN_AFTER).await;
        }
    }

    /// The inventory's own cached records, and their number.
    async fn listing(
        &self,
        snapshot: &Arc<Snapshot>,
        filter: &Filter,
        view: View,
    ) -> (usize, Reply) {
        let listing = self
            .inventory
            .replies
            .listing(snapshot.clone(), filter, view);

        let mut count = 0;
        let mut length = 0;
        let mut crc = Crc::of(&[]);
        for piece in listing.clone().pieces() {
            count += piece.records;
            length += piece.bytes.len();
            crc = crc.then(piece.crc);
            consume_budget().await;
        }
        (
            count,
            Reply::records(
                count,
                length,
                crc,
                listing.pieces().map(|piece| piece.bytes),
            ),
        )
    }

    /// The back end's nodes as Maui is to see them.
    pub(super) fn maui_view<'a>(&'a self, snapshot: &'a Snapshot) -> maui::View<'a> {
        let nodes = snapshot.nodes().filter(|node| self.jobs.runs_jobs_on(node));
        maui::View::new(
            nodes,
            &self.settings.hide_partition_nodes,
            self.maui_limits(),
        )
    }

    /// Without jobs, a Maui that ignores some nodes does no harm, so none is left out for their number.
    fn whole_view<'a>(&'a self, snapshot: &'a Snapshot) -> maui::View<'a> {
        let limits = Limits {
            nodes: snapshot.count(),
            ..self.maui_limits()
        };
        maui::View::new(
            snapshot.nodes(),
            &self.settings.hide_partition_nodes,
            limits,
        )
    }

    /// All nodes, with the starts that the inventory does not show yet.
    fn poll_by_maui(
        &self,
        asker: Asker,
        snapshot: &Arc<Snapshot>,
        jobs: &Arc<JobList>,
        level: Level,
    ) -> Reply {
        let known = &asker.known;
        let (occupancy, vacated) = known.occupancy.advance(jobs, &known.ledger, |name| {
            let node = snapshot.get(name);
            node.is_some_and(|node| !self.jobs.runs_jobs_on(node))
        });
        let occupancy = Arc::new(occupancy);

        let records = if vacated.is_empty() && level == Level::Full {
            self.cached_records(snapshot, jobs)
        } else {
            let view = self.maui_view(snapshot).with_vacated(vacated);
            self.records(&view, None, level, Some(jobs))
        };
        self.remember(asker, records.into(), |known| known.occupancy = occupancy)
    }

    fn cached_records(&self, snapshot: &Arc<Snapshot>, jobs: &Arc<JobList>) -> Records {
        let render = || self.records(&self.maui_view(snapshot), None, Level::Full, Some(jobs));
        let sources = Sources {
            snapshot: Arc::downgrade(snapshot),
            jobs: Arc::downgrade(jobs),
            readiness_changes: self.jobs.readiness_changes(),
        };

        let mut cache = lock(&self.maui_nodes);
        cache.reply.take_if(|(earlier, _)| *earlier != sources);
        let (_, records) = cache.reply.get_or_insert_with(|| (sources, render()));
        records.clone()
    }

    fn records(
        &self,
        view: &maui::View<'_>,
        named: Option<&Hostlist>,
        level: Level,
        jobs: Option<&JobList>,
    ) -> Records {
        let reply = view.nodes(named, level, jobs);
        self.jobs.note_left_out(&reply.left_out);
        Records {
            count: reply.count,
            crc: Crc::of(reply.records.as_bytes()),
            bytes: reply.records.into(),
        }
    }

    /// Whether Maui would read a plain reply of this size, and overrun its tables of names.
    fn would_overrun_maui(&self, snapshot: &Snapshot, count: usize, bytes: usize) -> bool {
        let limits = self.maui_limits();
        let mut cache = lock(&self.maui_nodes);
        if (count > limits.nodes || bytes > limits.reply_bytes()) && !cache.has_warned_of_size {
            cache.has_warned_of_size = true;
            tracing::warn!(
                "Maui was sent {count} nodes in {bytes} bytes, more than it holds unless it was built for more than maui_max_nodes"
            );
        }
        if bytes > limits.reply_bytes() {
            return false;
        }

        let has_excess = || {
            self.whole_view(snapshot)
                .left_out
                .iter()
                .any(|(_, count)| *count > 0)
        };
        cache
            .names
            .take_if(|(revision, _)| *revision != snapshot.revision);
        cache
            .names
            .get_or_insert_with(|| (snapshot.revision, block_in_place(has_excess)))
            .1
    }
}
