//! The listing of jobs.

use std::sync::Arc;

use axum::{body::Body, extract::State, response::Response};
use bytes::Bytes;
use futures_util::stream;
use jiff::Timestamp;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Map, Value};
use tokio::task::block_in_place;
use utoipa::IntoParams;
use wikigate_core::{
    hostlist::excerpt,
    inventory::{Filter, Selection, Snapshot, Unknown},
    job::{Job, JobList},
    time::UnixSeconds,
};
use wikigate_host::now;

use crate::{
    api::{JobPage, TimedJob},
    http::{
        App,
        access::Known,
        problem::{Problem, Result},
        query::{Query, switch, words},
        reply::{JSON, dated},
    },
    service::{
        Error,
        job_reports::{JobFilter, Order, Search},
    },
};

/// The reply is encoded piece by piece as it is sent, so a slow reader holds little memory.
const JOBS_PER_PIECE: usize = 100;

#[derive(Debug, Default, PartialEq, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Filters {
    /// Words, in any letter case. Each must be the job's id, its array's number, its outcome, or part of its
    /// name, user, account, partition, QOS or state.
    search: Option<String>,
    /// Any of these states, between commas.
    #[param(example = "idle,hold")]
    state: Option<String>,
    /// Any of these names of jobs, between commas.
    name: Option<String>,
    /// Any of these users, between commas.
    user: Option<String>,
    /// Any of these accounts, between commas.
    account: Option<String>,
    /// Any of these partitions, between commas.
    partition: Option<String>,
    /// Any of these QOS, between commas.
    qos: Option<String>,
    /// Only jobs on one of these nodes: a hostlist or a selection.
    nodes: Option<String>,
    /// Only jobs that have ended at this time or later. They are read from the records.
    #[param(value_type = Option<String>, format = DateTime)]
    since: Option<Timestamp>,
    /// Only jobs that have ended with one of these outcomes, between commas. They are read from
    /// the records.
    #[param(example = "failed,timeout")]
    outcome: Option<String>,
    /// Only jobs that wait for one of these reasons of `/v1/usage`, between commas.
    #[param(example = "Dependency")]
    reason: Option<String>,
    /// Also the matching jobs that are known only from their records: the 2,000 that ended last.
    #[serde(default, deserialize_with = "switch")]
    #[param(required = false)]
    records: bool,
}

#[derive(Default, PartialEq, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Page {
    /// `id` (the default), `name`, `user`, `account`, `partition`, `qos`, `state`, `cpus`,
    /// `submitted`, `waiting` or `elapsed`. A `-` in front puts the largest first.
    #[param(example = "-waiting")]
    sort: Option<String>,
    /// Only these fields, between commas. The id is always given.
    #[param(example = "state,user")]
    fields: Option<String>,
    /// How many to pass over.
    offset: Option<usize>,
    /// How many to give at most.
    limit: Option<usize>,
}

/// List and search jobs
///
/// A gateway without a back end has none. A replica that stands by answers 503, and names the
/// active one.
#[utoipa::path(
    get,
    path = "/v1/jobs",
    tag = "jobs",
    operation_id = "list_jobs",
    params(Filters, Page),
    security(("token" = ["read"]), ("token" = ["user"])),
    responses((status = 200, description = "The jobs", body = JobPage))
)]
pub(super) async fn list(
    State(app): State<App>,
    _: Known,
    Query(filters, page): Query<Filters, Page>,
) -> Result<Response> {
    if filters == Filters::default() && page == Page::default() {
        return whole(&app);
    }

    let order: Order = page
        .sort
        .as_deref()
        .unwrap_or("id")
        .parse()
        .map_err(Error::from)?;
    let fields = parse_fields(page.fields)?;
    let list = app.service.jobs.jobs()?;
    let now = now();

    let snapshot = app.service.inventory.snapshot();
    let latest_key = filters.records.then(|| format!("{filters:?}"));
    let (filter, unknown) = block_in_place(|| parse_filter(&app, &snapshot, filters))?;

    let searches = &app.service.jobs.records.searches;
    let recorded = match latest_key {
        Some(key) => searches.latest(key, &filter, &list).await?,
        None if filter.since.is_some() || !filter.outcomes.is_empty() => {
            searches.all(&filter, &list).await?
        }
        None => Default::default(),
    };

    let listed = list.all.values().filter(|job| filter.admits(job, &list));
    let mut found: Vec<_> = block_in_place(|| listed.chain(&recorded.jobs).collect());

    // The published jobs are in the order of their ids already.
    if page.sort.is_some() || !recorded.jobs.is_empty() {
        block_in_place(|| order.sort(&mut found, now));
    }

    let head = JobPage {
        total: found.len(),
        more_records: recorded.is_partial,
        unknown,
        jobs: Vec::new(),
    };
    let wanted = found.into_iter().skip(page.offset.unwrap_or(0));
    let jobs = wanted
        .take(page.limit.unwrap_or(usize::MAX))
        .cloned()
        .collect();

    let pieces = Encoder { list, fields, now }.pieces(jobs);
    Ok(dated(&app, JSON, body(&head, pieces)))
}

fn whole(app: &App) -> Result<Response> {
    let list = app.service.jobs.jobs()?;
    let pieces = block_in_place(|| app.all_jobs.pieces(&list, now()));

    let head = JobPage {
        total: list.all.len(),
        ..JobPage::default()
    };
    Ok(dated(app, JSON, body(&head, pieces.map(Ok))))
}

/// A page with the pieces in its list of jobs, which is its last member.
fn body(
    head: &JobPage,
    pieces: impl Iterator<Item = serde_json::Result<Bytes>> + Send + 'static,
) -> Body {
    let opening =
        serde_json::to_string(head).map(|text| text.trim_end_matches("]}").to_owned().into());

    let parts = [opening]
        .into_iter()
        .chain(pieces)
        .chain([Ok("]}\n".into())]);
    Body::from_stream(stream::iter(parts))
}

fn parse_filter<'a>(
    app: &App,
    snapshot: &'a Snapshot,
    filters: Filters,
) -> Result<(JobFilter<'a>, Unknown)> {
    let node_filter = match &filters.nodes {
        Some(text) => app
            .service
            .with_jobs_nodes(Filter::of_nodes(text).map_err(Problem::bad_request)?)?,
        None => Filter::default(),
    };

    // Names are matched against the inventory, so a wide range costs no more
    // than the cluster's size.
    let nodes = filters.nodes.is_some().then(|| {
        let selection = Selection::new(snapshot, &node_filter);
        selection.nodes(snapshot).map(|node| &node.name).collect()
    });

    let search = filters
        .search
        .as_deref()
        .map(str::parse::<Search>)
        .transpose();
    let filter = JobFilter {
        search: search.map_err(Error::from)?.unwrap_or_default(),
        states: parse_words("state", filters.state)?,
        outcomes: parse_words("outcome", filters.outcome)?,
        reasons: words("reason", filters.reason)?,
        since: filters.since.map(UnixSeconds::from),
        names: words("name", filters.name)?,
        users: words("user", filters.user)?,
        accounts: words("account", filters.account)?,
        partitions: words("partition", filters.partition)?,
        qos: words("qos", filters.qos)?,
        nodes,
    };

    let named = Filter {
        partitions: filter.partitions.clone(),
        ..node_filter
    };
    Ok((filter, named.unknown(snapshot)))
}

fn parse_words<T: DeserializeOwned>(
    parameter: &'static str,
    text: Option<String>,
) -> Result<Vec<T>> {
    let parse = |word: &String| {
        serde_json::from_value(excerpt(word).to_lowercase().into())
            .map_err(|error| Problem::bad_request(format!("{parameter}: {error}")))
    };
    words(parameter, text)?.iter().map(parse).collect()
}

fn parse_fields(text: Option<String>) -> Result<Vec<String>> {
    let fields = words("fields", text)?;
    let example = TimedJob::new(&Job::default(), &JobList::default(), now());
    let known = members(&example).unwrap_or_default();

    match fields.iter().find(|field| !known.contains_key(*field)) {
        None => Ok(fields),
        Some(field) => {
            let known: Vec<_> = known.keys().map(String::as_str).collect();
            Err(Problem::bad_request(format!(
                "{:?} is not a field; the fields are {}",
                excerpt(field),
                known.join(", ")
            )))
        }
    }
}

struct Encoder {
    list: Arc<JobList>,
    /// All of them, if this is empty.
    fields: Vec<String>,
    now: UnixSeconds,
}

impl Encoder {
    fn pieces(self, jobs: Vec<Arc<Job>>) -> impl Iterator<Item = serde_json::Result<Bytes>> {
        let starts = (0..jobs.len()).step_by(JOBS_PER_PIECE);
        starts.map(move |start| self.piece(&jobs, start).map(Bytes::from))
    }

    fn piece(&self, jobs: &[Arc<Job>], start: usize) -> serde_json::Result<Vec<u8>> {
        let mut piece = Vec::new();

        for (index, job) in jobs.iter().enumerate().skip(start).take(JOBS_PER_PIECE) {
            if index > 0 {
                piece.push(b',');
            }

            let job = TimedJob::new(job, &self.list, self.now);
            if self.fields.is_empty() {
                serde_json::to_writer(&mut piece, &job)?;
            } else {
                let mut members = members(&job)?;
                members.retain(|name, _| name == "id" || self.fields.contains(name));
                serde_json::to_writer(&mut piece, &members)?;
            }
        }
        Ok(piece)
    }
}

fn members(job: &TimedJob) -> serde_json::Result<Map<String, Value>> {
    match serde_json::to_value(job)? {
        Value::Object(members) => Ok(members),
        _ => Ok(Map::new()),
    }
}
