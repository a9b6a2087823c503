//! The inventory as it is stored: a checkpoint, and the revisions since.

use std::{io, mem};

use wikigate_core::inventory::{Delta, decode_batch, encode_batch};

use super::{Head, Result, Session, Store, Writing, head};

const DELTAS_PER_ROW: usize = 1000;
/// How many revisions are read at start even if the checkpoint covers them, so that event streams can resume.
const RECENT_REVISIONS: i64 = 1024;

#[derive(Debug)]
pub struct Revision {
    pub number: i64,
    pub stamp: i64,
    /// That of the revision to which the deltas apply.
    pub previous_stamp: i64,
    pub deltas: Vec<Delta>,
}

/// The whole inventory: the checkpoint, and then those of the revisions that come after it.
#[derive(Debug)]
pub struct Stored {
    pub head: Head,
    pub checkpoint: Vec<Delta>,
    pub revisions: Vec<Revision>,
}

impl Store {
    pub async fn load(&self) -> Result<Stored> {
        load(&mut *self.read().await?).await
    }

    /// The revisions that are still kept, oldest first. A gap after `revision` means that the rest must be loaded.
    pub async fn revisions_after(&self, revision: i64) -> Result<Vec<Revision>> {
        revisions_after(&mut self.reserved.acquire().await?, revision).await
    }
}

impl Writing {
    /// Stores the next revision.
    pub async fn append(&mut self, deltas: &[Delta]) -> Result<()> {
        let previous_stamp = mem::replace(&mut self.head.stamp, new_stamp()?);
        self.head.revision += 1;

        for (part, deltas) in (0i64..).zip(deltas.chunks(DELTAS_PER_ROW)) {
            sqlx::query(
                "INSERT INTO changes (revision, part, deltas, stamp, previous_stamp) \
                 VALUES ($1, $2, $3, $4, $5)",
            )
            .bind(self.head.revision)
            .bind(part)
            .bind(encode_batch(deltas)?)
            .bind(self.head.stamp)
            .bind(previous_stamp)
            .execute(&mut *self.transaction)
            .await?;
        }

        sqlx::query("UPDATE head SET revision = $1, stamp = $2")
            .bind(self.head.revision)
            .bind(self.head.stamp)
            .execute(&mut *self.transaction)
            .await?;
        Ok(())
    }

    /// Stores the inventory as of this revision. The changes since the last checkpoint stay, for replicas that lag.
    pub async fn checkpoint(&mut self, deltas: &[Delta]) -> Result<()> {
        sqlx::query("DELETE FROM changes WHERE revision <= $1")
            .bind(self.head.checkpoint_revision)
            .execute(&mut *self.transaction)
            .await?;
        sqlx::query("DELETE FROM checkpoint")
            .execute(&mut *self.transaction)
            .await?;

        for (part, deltas) in (0..).zip(deltas.chunks(DELTAS_PER_ROW)) {
            self.insert_checkpoint(part, encode_batch(deltas)?).await?;
        }

        sqlx::query("UPDATE head SET checkpointed_revision = revision")
            .execute(&mut *self.transaction)
            .await?;
        self.head.checkpoint_revision = self.head.revision;
        Ok(())
    }

    pub(super) async fn insert_checkpoint(&mut self, part: i64, deltas: String) -> Result<()> {
        sqlx::query("INSERT INTO checkpoint (part, deltas) VALUES ($1, $2)")
            .bind(part)
            .bind(deltas)
            .execute(&mut *self.transaction)
            .await?;
        Ok(())
    }
}

pub(super) fn new_stamp() -> Result<i64> {
    let random = getrandom::u64().map_err(|error| sqlx::Error::Io(io::Error::other(error)))?;
    Ok(random.cast_signed())
}

pub(super) async fn load(session: &mut Session) -> Result<Stored> {
    let head = head(session).await?;

    let rows: Vec<String> = sqlx::query_scalar("SELECT deltas FROM checkpoint ORDER BY part")
        .fetch_all(&mut *session)
        .await?;
    let mut checkpoint = Vec::new();
    for row in rows {
        checkpoint.extend(decode_batch(&row)?);
    }

    let covered = head
        .checkpoint_revision
        .min(head.revision - RECENT_REVISIONS);
    let revisions = revisions_after(session, covered).await?;
    Ok(Stored {
        head,
        checkpoint,
        revisions,
    })
}

async fn revisions_after(session: &mut Session, revision: i64) -> Result<Vec<Revision>> {
    let rows: Vec<(i64, i64, i64, String)> = sqlx::query_as(
        "SELECT revision, stamp, previous_stamp, deltas FROM changes \
         WHERE revision > $1 ORDER BY revision, part",
    )
    .bind(revision)
    .fetch_all(session)
    .await?;

    let mut revisions: Vec<Revision> = Vec::new();
    for (number, stamp, previous_stamp, row) in rows {
        let deltas = decode_batch(&row)?;
        match revisions.last_mut() {
            Some(last) if last.number == number => last.deltas.extend(deltas),
            _ => revisions.push(Revision {
                number,
                stamp,
                previous_stamp,
                deltas,
            }),
        }
    }
    Ok(revisions)
}
