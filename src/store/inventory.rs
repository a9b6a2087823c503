use super::{Head, Result, Session, Store, Writing, head};
use wikigate_core::inventory::{Delta, decode_batch, encode_batch};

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
            let insert =
                sqlx::query("INSERT INTO changes (revision, part, deltas) VALUES ($1, $2, $3)");
            insert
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
        let forget = sqlx::query("DELETE FROM changes WHERE revision <= $1")
            .bind(self.head.checkpoint_revision);
        forget.execute(&mut *self.transaction).await?;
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
        let insert = sqlx::query("INSERT INTO checkpoint (part, deltas) VALUES ($1, $2)")
            .bind(part)
            .bind(deltas);
        insert.execute(&mut *self.transaction).await?;
        Ok(())
    }
}

pub(super) async fn load(connection: &mut Session) -> Result<Stored> {
    let head = head(connection).await?;
    let mut checkpoint = Vec::new();
    for text in sqlx::query_scalar::<_, String>("SELECT deltas FROM checkpoint ORDER BY part")
        .fetch_all(&mut *connection)
        .await?
    {
        checkpoint.extend(decode_batch(&text)?);
    }
    let revisions = revisions_after(
        connection,
        head.checkpoint_revision
            .min(head.revision - RECENT_REVISIONS),
    )
    .await?;
    Ok(Stored {
        head,
        checkpoint,
        revisions,
    })
}

async fn revisions_after(connection: &mut Session, revision: i64) -> Result<Vec<Revision>> {
    let query = sqlx::query_as::<_, (i64, String)>(
        "SELECT revision, deltas FROM changes WHERE revision > $1 ORDER BY revision, part",
    );
    let mut revisions: Vec<Revision> = Vec::new();
    for (number, text) in query.bind(revision).fetch_all(connection).await? {
        let deltas: Vec<Delta> = decode_batch(&text)?;
        match revisions.last_mut().filter(|last| last.number == number) {
            Some(last) => last.deltas.extend(deltas),
            None => revisions.push(Revision { number, deltas }),
        }
    }
    Ok(revisions)
}
