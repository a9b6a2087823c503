//! The node inventory: one writer, and the snapshots, replies and events that it publishes.

mod error;
mod events;
mod follow;
mod nodes;
mod replies;
mod writer;

use std::sync::Arc;

use arc_swap::ArcSwap;
pub use error::InventoryError;
pub use events::{Events, Next};
pub use nodes::{ImportOptions, existing, is_slurms, require_known};
pub use replies::{
    Deflated, Listing, Piece, Rendered, Replies, View, Whole, off_the_workers_if_large,
};
use wikigate_core::{inventory::Snapshot, time::UnixSeconds};

use super::{Result, database::Database};
use crate::config::Settings;

pub struct Inventory {
    pub replies: Replies,
    pub events: Events,
    database: Arc<Database>,
    published: ArcSwap<Published>,
    /// Held from the planning of a change until it is published. It is taken before the store's write lock.
    writer: tokio::sync::Mutex<writer::Writer>,
}

/// The current snapshot, and when this replica last showed a change.
#[derive(Debug, Clone, Default)]
pub struct Published {
    pub snapshot: Arc<Snapshot>,
    /// That of the snapshot's revision in the database.
    pub stamp: i64,
    pub changed_at: UnixSeconds,
    /// When a node last appeared or changed its size.
    pub resized_at: UnixSeconds,
}

impl Inventory {
    pub(super) async fn open(settings: &Settings, database: Arc<Database>) -> Result<Arc<Self>> {
        let inventory = Self {
            replies: Replies::new(settings.hide_partition_nodes.clone()),
            events: Events::default(),
            database,
            published: ArcSwap::default(),
            writer: tokio::sync::Mutex::default(),
        };

        inventory
            .reload(&mut *inventory.writer.lock().await)
            .await?;
        Ok(Arc::new(inventory))
    }

    pub fn published(&self) -> Arc<Published> {
        self.published.load_full()
    }

    /// It is of the revision of any snapshot that was taken before, or of one that came of it.
    /// So with that snapshot's revision, it stands for one set of nodes only.
    pub fn stamp(&self) -> i64 {
        self.published.load().stamp
    }

    /// The revision that this replica shows, and its stamp.
    pub(super) fn shown(&self) -> (i64, i64) {
        let published = self.published.load();
        (published.snapshot.revision, published.stamp)
    }

    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.published.load().snapshot.clone()
    }
}
