//! The inventory as it is stored: a checkpoint, and the revisions since.

use wikigate_core::inventory::{Delta, decode_batch, encode_batch};

use super::{Head, Result, Session, Store, Writing, head};

const DELTAS_PER_ROW: usize = 1000;
/// How many revisions are read at start even if the checkpoint covers them, so that event streams can resume.
const RECENT_REVISIONS: i64 = 1024;

#[derive(Debug)]
pub struct Revision {
    pub number: i64,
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
        self.head.revision += 1;

        for (part, deltas) in (0i64..).zip(deltas.chunks(DELTAS_PER_ROW)) {
            sqlx::query("INSERT INTO changes (revision, part, deltas) VALUES ($1, $2, $3)")
                .bind(self.head.revision)
                .bind(part)
                .bind(encode_batch(deltas)?)
                .execute(&mut *self.transaction)
                .await?;
        }

        sqlx::query("UPDATE head SET revision = $1")
            .bind(self.head.revision)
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

        sqlx::query("UPDATE head SET checkpoint_revision = revision")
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
    let rows: Vec<(i64, String)> = sqlx::query_as(
        "SELECT revision, deltas FROM changes WHERE revision > $1 ORDER BY revision, part",
    )
    .bind(revision)
    .fetch_all(session)
    .await?;

    let mut revisions: Vec<Revision> = Vec::new();
    for (number, row) in rows {
        let deltas = decode_batch(&row)?;
        match revisions.last_mut() {
            Some(last) if last.number == number => last.deltas.extend(deltas),
            _ => revisions.push(Revision { number, deltas }),
        }
    }
    Ok(revisions)
}
