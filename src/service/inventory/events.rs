//! The latest changes, for the event streams.

use std::collections::VecDeque;

use bytes::Bytes;
use tokio::sync::watch;
use wikigate_core::inventory::Delta;

use crate::api::event_json;

const MAX_EVENTS: usize = 1024;
const MAX_BYTES: usize = 16 << 20;

/// Each reader keeps its own place in the events, so a slow one holds nobody up.
#[derive(Debug, Default)]
pub struct Events(watch::Sender<Recent>);

#[derive(Debug, Default)]
struct Recent {
    /// The revision before the first event.
    start: i64,
    events: VecDeque<Bytes>,
    bytes: usize,
}

#[derive(Debug, PartialEq)]
pub enum Next {
    /// A revision, and its event as JSON.
    Change(i64, Bytes),
    /// The reader's place is not among those kept: it must read everything again, and go on from this revision.
    Sync(i64),
}

impl Events {
    /// Waits for what follows the revision `seen`.
    pub async fn after(&self, seen: Option<i64>) -> Next {
        let mut receiver = self.0.subscribe();
        loop {
            if let Some(next) = receiver.borrow_and_update().after(seen) {
                return next;
            }

            // This fails only without a sender, and `self` is one.
            let _ = receiver.changed().await;
        }
    }

    pub(super) fn push(&self, revision: i64, deltas: &[Delta]) {
        let Some(json) = event_json(revision, deltas, MAX_BYTES) else {
            return self.restart(revision);
        };

        self.0.send_modify(|recent| {
            recent.bytes += json.len();
            recent.events.push_back(json.into());
            while recent.events.len() > MAX_EVENTS || recent.bytes > MAX_BYTES {
                recent.bytes -= recent.events.pop_front().map_or(0, |oldest| oldest.len());
            }
            recent.start = revision - recent.events.len() as i64;
        });
    }

    /// Forgets every event up to this revision.
    pub(super) fn restart(&self, revision: i64) {
        self.0.send_replace(Recent {
            start: revision,
            ..Recent::default()
        });
    }
}

impl Recent {
    fn after(&self, seen: Option<i64>) -> Option<Next> {
        let latest = self.start + self.events.len() as i64;
        let Some(seen) = seen.filter(|seen| (self.start..=latest).contains(seen)) else {
            return Some(Next::Sync(latest));
        };

        let json = self.events.get((seen - self.start) as usize)?;
        Some(Next::Change(seen + 1, json.clone()))
    }
}
