//! Finds one page of the history, newest first, at a cost that does not grow with the history.

use std::time::{Duration, Instant};

use sqlx::AssertSqlSafe;
use tokio::task::block_in_place;
use wikigate_core::{
    hostlist::{Hostlist, Matcher},
    time::UnixSeconds,
};

use super::{encoding, index::IDS_PER_BLOCK, newest_ids, node_keys};
use crate::{
    api::{Entry, History},
    store::{Dialect, Result, Session, Store},
};

/// A page ends once its entries are this large as they are stored, or have this many changes.
const PAGE_BYTES: usize = 768 << 10;
const PAGE_CHANGES: usize = 2000;
/// By then a search returns what it has, which may be nothing, and `next` says where to go on.
const SEARCH_WITHIN: Duration = Duration::from_secs(2);
const MIN_BATCH: usize = 16;
const MAX_BATCH: usize = 512;

/// A large entry comes as an empty text, and is read only if the page has room for it.
const COLUMNS: &str = "id, CASE WHEN octet_length(entry) <= 8192 THEN entry ELSE '' END";

/// An entry must meet every condition that is given.
#[derive(Debug, Clone, Default)]
pub struct HistoryQuery {
    pub nodes: Option<Hostlist>,
    pub actor: Option<String>,
    pub action: Option<String>,
    pub job: Option<String>,
    pub since: Option<UnixSeconds>,
    pub until: Option<UnixSeconds>,
    /// Only entries with a lower id.
    pub before: Option<i64>,
    pub limit: usize,
}

/// An entry's id, and its text unless that is large.
type Row = (i64, String);

/// What leads to a batch of rows.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Index {
    /// The id, the actor, the action or the job.
    Columns,
    Nodes,
}

struct Search<'a> {
    session: Session,
    dialect: Dialect,
    query: &'a HistoryQuery,
    matcher: Option<Matcher>,
    /// The keys of the query's nodes, between commas.
    node_keys: Option<String>,
    /// Every entry above this id has been dealt with.
    cursor: i64,
    least_batch: usize,
    last_index: Option<Index>,
    entries: Vec<Entry>,
    bytes_read: usize,
    changes: usize,
    started: Instant,
}

impl Store {
    pub async fn history(&self, query: &HistoryQuery) -> Result<History> {
        // The turn comes first, so that requests that wait have allocated nothing.
        let session = self.pool.acquire().await?;
        let (matcher, node_keys) = match &query.nodes {
            Some(nodes) => {
                let matcher = block_in_place(|| Matcher::new(nodes))?;
                (
                    Some(matcher),
                    block_in_place(|| node_keys::of_search(nodes)),
                )
            }
            None => (None, None),
        };

        let search = Search {
            session,
            dialect: self.connector.dialect,
            query,
            matcher,
            node_keys: node_keys.map(joined),
            cursor: query
                .before
                .map_or(i64::MAX, |before| before.saturating_sub(1)),
            least_batch: MIN_BATCH,
            last_index: None,
            entries: Vec::new(),
            bytes_read: 0,
            changes: 0,
            started: Instant::now(),
        };
        search.run().await
    }
}

impl Search<'_> {
    async fn run(mut self) -> Result<History> {
        while let Some(floor) = self.enter_next_span().await? {
            while self.cursor >= floor {
                let (rows, batch_floor) = self.next_batch(floor).await?;
                for (id, text) in rows {
                    if self.is_full() {
                        return Ok(self.page_before(id));
                    }
                    self.consider(id, text).await?;
                    if self.is_late() {
                        return Ok(self.page_before(id - 1));
                    }
                }
                self.cursor = batch_floor - 1;

                let cursor = self.cursor;
                if cursor >= floor && (self.is_late() || self.is_full()) {
                    return Ok(self.page_before(cursor));
                }
            }
        }

        Ok(History {
            entries: self.entries,
            next: None,
        })
    }

    fn is_late(&self) -> bool {
        self.started.elapsed() > SEARCH_WITHIN
    }

    fn is_full(&self) -> bool {
        self.entries.len() >= self.query.limit
            || self.bytes_read >= PAGE_BYTES
            || self.changes >= PAGE_CHANGES
    }

    /// The page that ends just before the entry `id`.
    fn page_before(self, id: i64) -> History {
        History {
            entries: self.entries,
            next: Some(id + 1),
        }
    }

    /// Moves the cursor down to the next run of blocks that have entries from the wanted time, and
    /// returns the run's lowest id.
    async fn enter_next_span(&mut self) -> Result<Option<i64>> {
        if self.cursor < 1 {
            return Ok(None);
        }
        if self.query.since.is_none() && self.query.until.is_none() {
            return Ok(Some(1));
        }

        let (since, until) = self.times();
        let span: Option<(i64, i64)> = sqlx::query_as(
            "SELECT last_id, COALESCE((SELECT block FROM history_blocks \
                WHERE block < top.block AND (latest < $2 OR earliest > $3) \
                ORDER BY block DESC LIMIT 1), -1) \
             FROM (SELECT block, last_id FROM history_blocks \
                WHERE block <= $1 AND latest >= $2 AND earliest <= $3 \
                ORDER BY block DESC LIMIT 1) AS top",
        )
        .bind(self.cursor / IDS_PER_BLOCK)
        .bind(since)
        .bind(until)
        .fetch_optional(&mut self.session)
        .await?;

        let Some((last_id, block_below)) = span else {
            return Ok(None);
        };
        self.cursor = self.cursor.min(last_id);
        Ok(Some(((block_below + 1) * IDS_PER_BLOCK).max(1)))
    }

    /// The next rows from the cursor down that may match, and the lowest id that was looked at.
    async fn next_batch(&mut self, floor: i64) -> Result<(Vec<Row>, i64)> {
        // One more than the page needs tells whether there is a next page.
        let wanted = self.query.limit - self.entries.len() + 1;
        let size = wanted.max(self.least_batch).min(MAX_BATCH);
        let floor_of = |ids: &[i64]| ids.get(size - 1).copied().unwrap_or(floor);

        // A page that takes several batches is one of which most rows are turned down.
        self.least_batch = size * 2;

        match self.next_index() {
            Index::Columns => {
                let rows = self.by_columns(floor, size).await?;
                let ids: Vec<_> = rows.iter().map(|(id, _)| *id).collect();
                Ok((rows, floor_of(&ids)))
            }
            Index::Nodes => {
                let ids = self.by_node_keys(floor, size).await?;
                Ok((self.by_ids(&ids).await?, floor_of(&ids)))
            }
        }
    }

    /// With conditions on both, the indexes take turns, so the rarer condition sets the pace.
    fn next_index(&mut self) -> Index {
        let index = match self.last_index {
            _ if self.node_keys.is_none() || self.query.job.is_some() => Index::Columns,
            Some(Index::Nodes) if !self.columns().is_empty() => Index::Columns,
            _ => Index::Nodes,
        };
        self.last_index = Some(index);
        index
    }

    async fn by_columns(&mut self, floor: i64, size: usize) -> Result<Vec<Row>> {
        // The sums choose the index: see the migration that makes them.
        let id = if self.columns().is_empty() {
            "id"
        } else {
            "id + 0"
        };
        let cursor = self.cursor;
        let tail = format!("{id} BETWEEN {floor} AND {cursor} ORDER BY {id} DESC LIMIT {size}");
        self.select(&self.conditions(Index::Columns), &tail).await
    }

    async fn by_node_keys(&mut self, floor: i64, size: usize) -> Result<Vec<i64>> {
        let query = sqlx::query_scalar(newest_ids::statement(self.dialect))
            .bind(self.node_keys.clone().unwrap_or_default())
            .bind(floor)
            .bind(self.cursor)
            .bind(size as i64);
        Ok(query.fetch_all(&mut self.session).await?)
    }

    async fn by_ids(&mut self, ids: &[i64]) -> Result<Vec<Row>> {
        if ids.is_empty() {
            return Ok(Vec::new());
        }

        let tail = format!("id IN ({})", joined(ids.to_vec()));
        let mut rows = self.select(&self.conditions(Index::Nodes), &tail).await?;
        rows.sort_unstable_by_key(|(id, _)| -id);
        Ok(rows)
    }

    async fn select(&mut self, conditions: &str, tail: &str) -> Result<Vec<Row>> {
        let statement = format!("SELECT {COLUMNS} FROM history WHERE {conditions} AND {tail}");
        let mut query = sqlx::query_as(AssertSqlSafe(statement)).persistent(false);
        for (_, value) in self.columns() {
            query = query.bind(value.to_owned());
        }
        Ok(query.fetch_all(&mut self.session).await?)
    }

    /// The conditions on times and columns, with a parameter for each column's value.
    fn conditions(&self, index: Index) -> String {
        let (since, until) = self.times();
        let mut conditions = vec![format!("at + 0 BETWEEN {since} AND {until}")];

        for (number, (column, _)) in (1..).zip(self.columns()) {
            // A job has few entries, so its index beats the others. Joining a column to an empty
            // text hides that column's index from the planner.
            let is_indexed =
                index == Index::Columns && (column == "job" || self.query.job.is_none());
            let hidden = if is_indexed { "" } else { " || ''" };
            conditions.push(format!("{column}{hidden} = ${number}"));
        }

        if index == Index::Columns && self.query.job.is_some() {
            conditions.push("job <> ''".into());
        }
        conditions.join(" AND ")
    }

    /// The columns that the query names, with their values.
    fn columns(&self) -> Vec<(&'static str, &str)> {
        let query = self.query;
        [
            ("job", &query.job),
            ("actor", &query.actor),
            ("action", &query.action),
        ]
        .into_iter()
        .filter_map(|(column, value)| Some((column, value.as_deref()?)))
        .collect()
    }

    fn times(&self) -> (i64, i64) {
        let since = self.query.since.map_or(-i64::MAX, |since| since.0);
        let until = self.query.until.map_or(i64::MAX, |until| until.0);
        (since, until)
    }

    /// Adds the entry to the page if it concerns the wanted nodes, with only their changes.
    async fn consider(&mut self, id: i64, text: String) -> Result<()> {
        let mut length = text.len();
        let entry = if text.is_empty() {
            let text: Option<String> =
                sqlx::query_scalar("SELECT entry FROM history WHERE id = $1")
                    .bind(id)
                    .fetch_optional(&mut self.session)
                    .await?;

            // The entry may have aged out since it was listed.
            let Some(text) = text else { return Ok(()) };
            length = text.len();
            block_in_place(|| self.read(&text))?
        } else {
            self.read(&text)?
        };

        if let Some(entry) = entry {
            self.bytes_read += length;
            self.changes += entry.changes.len();
            self.entries.push(entry);
        }
        Ok(())
    }

    fn read(&self, text: &str) -> Result<Option<Entry>> {
        let Some(matcher) = &self.matcher else {
            return Ok(Some(encoding::decode(text, |_| true)?));
        };

        let is_wanted = |nodes: &str| nodes.parse().is_ok_and(|nodes| matcher.overlaps(&nodes));
        let entry = encoding::decode(text, is_wanted)?;
        let is_match = !entry.changes.is_empty() || entry.nodes.as_deref().is_some_and(is_wanted);
        Ok(is_match.then_some(entry))
    }
}

fn joined(numbers: Vec<i64>) -> String {
    let numbers: Vec<_> = numbers.iter().map(i64::to_string).collect();
    numbers.join(",")
}
