use std::{sync::Arc, time::Duration};

use foldhash::HashSet;
use tokio::task::block_in_place;

use wikigate_host::now;

use super::{Result, database::Database};
use crate::config::Settings;
use crate::{
    api::{self, Entry},
    store::HistoryFilter,
};
use wikigate_core::hostlist::{Hostlist, Name};

const ROWS_PER_READ: usize = 100;
/// One request looks at no more entries than this. `next` says where to go on.
const MAX_SCANNED: usize = 20_000;
/// A page ends once it holds this many groups of changed nodes.
const MAX_CHANGES: usize = 10_000;

#[derive(Debug, Clone)]
pub struct HistoryQuery {
    pub filter: HistoryFilter,
    pub nodes: Option<Hostlist>,
    pub limit: usize,
}

pub struct History {
    database: Arc<Database>,
    days: u16,
}

impl History {
    pub(super) fn new(settings: &Settings, database: Arc<Database>) -> Self {
        Self {
            database,
            days: settings.history_days.get(),
        }
    }

    pub async fn page(&self, query: HistoryQuery) -> Result<api::History> {
        let HistoryQuery {
            mut filter,
            nodes,
            limit,
        } = query;
        let wanted =
            nodes.map(|nodes| block_in_place(|| nodes.names().into_iter().collect::<HashSet<_>>()));
        let (mut entries, mut changes) = (Vec::new(), 0);
        for _ in 0..MAX_SCANNED / ROWS_PER_READ {
            let page = self
                .database
                .store
                .history(&filter, ROWS_PER_READ as i64)
                .await?;
            let is_last = page.len() < ROWS_PER_READ;
            for entry in page {
                if entries.len() == limit || changes >= MAX_CHANGES {
                    return Ok(api::History {
                        entries,
                        next: Some(filter.before),
                    });
                }
                filter.before = entry.id;
                if let Some(entry) = narrowed(entry, wanted.as_ref()) {
                    changes += entry.changes.len();
                    entries.push(entry);
                }
            }
            if is_last {
                return Ok(api::History {
                    entries,
                    next: None,
                });
            }
        }
        Ok(api::History {
            entries,
            next: Some(filter.before),
        })
    }

    pub(super) async fn run(self: Arc<Self>) {
        loop {
            let oldest = now().0 - i64::from(self.days) * 86_400;
            if let Err(error) = self.database.store.forget_history(oldest).await {
                tracing::warn!("old history was not removed: {error}");
            }
            tokio::time::sleep(Duration::from_secs(3600)).await;
        }
    }
}

/// The entry with only the changes that touch one of the nodes, if it concerns any.
fn narrowed(mut entry: Entry, wanted: Option<&HashSet<Name>>) -> Option<Entry> {
    let Some(wanted) = wanted else {
        return Some(entry);
    };
    let touches = |hostlist: &str| {
        let mut found = false;
        hostlist.parse::<Hostlist>().iter().for_each(|list| {
            list.for_each_run(|run| match run.count() > wanted.len() {
                true => found = found || wanted.iter().any(|name| run.contains(name)),
                false => run.for_each(|name| found = found || wanted.contains(name)),
            });
        });
        found
    };
    entry.nodes.as_deref().filter(|nodes| touches(nodes))?;
    entry.changes.retain(|change| touches(&change.nodes));
    Some(entry)
}
