use std::{iter, mem};

use axum::{
    body::Body,
    extract::State,
    http::header,
    response::{IntoResponse, Response},
};
use futures_util::stream;
use jiff::Timestamp;
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::{router::OpenApiRouter, routes};
use wikigate_core::{job::JobId, time::UnixSeconds};

use super::{
    App,
    access::{Known, require},
    problem::{Problem, Result},
    query::Query,
};
use crate::{
    api::{Caller, Entry, History, Role},
    store::HistoryQuery,
};

const DEFAULT_LIMIT: usize = 100;
const MAX_LIMIT: usize = 1000;
const PIECE_BYTES: usize = 64 << 10;

pub(super) fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(list))
}

#[derive(Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Options {
    /// Only what concerns a node of this hostlist or selection.
    nodes: Option<String>,
    actor: Option<String>,
    #[param(example = "drain")]
    action: Option<String>,
    job: Option<String>,
    #[param(value_type = Option<String>, format = DateTime)]
    since: Option<Timestamp>,
    #[param(value_type = Option<String>, format = DateTime)]
    until: Option<Timestamp>,
    /// Only entries with a lower id: the `next` of the page before.
    before: Option<i64>,
    /// 100 unless given. A page of large entries ends sooner.
    #[param(minimum = 1, maximum = 1000)]
    limit: Option<usize>,
}

/// Who changed what, when and why
///
/// A user may read the entries about a job of their own.
#[utoipa::path(
    get, path = "/v1/history", tag = "history", operation_id = "list_history",
    params(Options),
    security(("token" = ["read"]), ("token" = ["user"])),
    responses((status = 200, description = "The entries, newest first", body = History)),
)]
async fn list(
    State(app): State<App>,
    Known(caller): Known,
    Query(options, _): Query<Options>,
) -> Result<Response> {
    let own_since = own_job_since(&app, &caller, options.job.as_deref()).await?;
    if own_since.is_none() {
        require(Role::Read, &caller)?;
    }

    // What is older is about an earlier job with the same number, which may be another user's.
    let mut query = options.into_query(&app)?;
    query.since = query.since.max(own_since);

    let page = app.service.history.page(&query).await?;
    let body = Body::from_stream(stream::iter(pieces(page)));
    Ok(([(header::CONTENT_TYPE, "application/json")], body).into_response())
}

/// When the job was first submitted, if the caller is a user and it is theirs.
async fn own_job_since(
    app: &App,
    caller: &Caller,
    job: Option<&str>,
) -> Result<Option<UnixSeconds>> {
    let id = job.and_then(|text| text.parse::<JobId>().ok());
    let Some(id) = id.filter(|_| caller.role == Role::User) else {
        return Ok(None);
    };

    let jobs = &app.service.jobs;
    let attempts = jobs.records.attempts(id).await?;
    let list = jobs.jobs()?;
    let live = list.all.covered_by(id).next();

    let ended = attempts
        .iter()
        .map(|attempt| (&attempt.job.user, attempt.job.submitted_at));
    let submissions = ended.chain(live.map(|job| (&job.user, job.submitted_at)));
    let own = submissions
        .rev()
        .take_while(|(user, _)| **user == caller.name);
    Ok(own.map(|(_, submitted_at)| submitted_at).min())
}

impl Options {
    fn into_query(self, app: &App) -> Result<HistoryQuery> {
        let limit = self.limit.unwrap_or(DEFAULT_LIMIT);
        if !(1..=MAX_LIMIT).contains(&limit) {
            return Err(Problem::bad_request(format!(
                "limit must be from 1 to {MAX_LIMIT}"
            )));
        }

        let unless_empty = |text: Option<String>| text.filter(|text| !text.is_empty());
        Ok(HistoryQuery {
            nodes: self
                .nodes
                .map(|nodes| app.service.select(&nodes))
                .transpose()?,
            actor: unless_empty(self.actor),
            action: unless_empty(self.action),
            job: unless_empty(self.job),
            since: self.since.map(Into::into),
            until: self.until.map(Into::into),
            before: self.before,
            limit,
        })
    }
}

/// The page as JSON, written only as fast as it is read. Changes share their values in memory, so
/// the text can be a thousand times larger than the page.
fn pieces(page: History) -> impl Iterator<Item = serde_json::Result<String>> {
    let next = page.next.map_or("null".into(), |next| next.to_string());
    let entries = page.entries.into_iter().enumerate();
    let mut parts = iter::once(Ok(r#"{"entries":["#.to_owned()))
        .chain(entries.flat_map(|(index, entry)| parts_of_entry(index, entry)))
        .chain([Ok(format!(r#"],"next":{next}}}"#))]);

    iter::from_fn(move || {
        let mut piece = String::new();
        for part in parts.by_ref() {
            match part {
                Ok(part) => piece.push_str(&part),
                Err(error) => return Some(Err(error)),
            }
            if piece.len() >= PIECE_BYTES {
                break;
            }
        }
        (!piece.is_empty()).then_some(Ok(piece))
    })
}

/// `changes` is an entry's last member, so the entry is left open there and each change is added.
fn parts_of_entry(
    index: usize,
    mut entry: Entry,
) -> impl Iterator<Item = serde_json::Result<String>> {
    const END: &str = "]}";
    let comma = |index| if index == 0 { "" } else { "," };

    let changes = mem::take(&mut entry.changes).into_iter().enumerate();
    let changes = changes
        .map(move |(index, change)| Ok(comma(index).to_owned() + &serde_json::to_string(&change)?));
    let start = serde_json::to_string(&entry)
        .map(|text| comma(index).to_owned() + text.trim_end_matches(END));

    iter::once(start).chain(changes).chain([Ok(END.to_owned())])
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_pieces_make_up_the_pages_json() {
        let change = json!({"nodes": "n1", "count": 1, "kind": "added", "fields": {}});
        let entry = |changes| Entry {
            changes: serde_json::from_value(vec![change.clone(); changes].into()).unwrap(),
            ..Entry::default()
        };

        for (entries, next) in [
            (vec![], None),
            (vec![entry(0), entry(3000), entry(1)], Some(7)),
        ] {
            let page = History { entries, next };
            let whole = serde_json::to_string(&page).unwrap();
            assert!(pieces(page).map(|piece| piece.unwrap()).collect::<String>() == whole);
        }
    }
}
