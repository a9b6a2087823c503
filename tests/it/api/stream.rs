//! The stream of events.

use std::io::{BufRead, BufReader};

use reqwest::Method;
use serde_json::{Value, json};

use crate::{
    CLUSTER,
    support::{Gateway, Setup},
};

on_both_databases!(events_resume_after_the_last_one_seen);

/// The kind, id and data of each event.
pub fn events(
    gateway: &Gateway,
    last_seen: Option<u64>,
) -> impl Iterator<Item = (String, u64, Value)> + use<> {
    let mut request = gateway.request(Method::GET, "/v1/events");
    if let Some(id) = last_seen {
        request = request.header("last-event-id", id);
    }

    let mut lines = BufReader::new(request.send().unwrap())
        .lines()
        .map(Result::unwrap);
    std::iter::from_fn(move || {
        let mut next = |name| lines.find_map(|line| line.strip_prefix(name).map(str::to_owned));
        let kind = next("event: ")?;
        let id = next("id: ")?.parse().unwrap();
        let data = serde_json::from_str(&next("data: ")?).unwrap();
        Some((kind, id, data))
    })
}

fn events_resume_after_the_last_one_seen(setup: Setup) {
    let mut gateway = setup.start_with(CLUSTER);
    let mut live = events(&gateway, None);
    assert_eq!(
        live.next().unwrap(),
        ("sync".into(), 1, json!({"revision": 1}))
    );

    gateway.drain("tux[3-4]", "fan").json();
    let (kind, id, data) = live.next().unwrap();
    assert_eq!((&*kind, id), ("change", 2));
    assert_eq!(data["groups"][0]["nodes"], "tux[3-4]");

    gateway.send(Method::DELETE, "/v1/nodes/tux9", "").json();
    gateway.restart();
    let (kind, id, data) = events(&gateway, Some(2)).next().unwrap();
    assert_eq!((&*kind, id), ("change", 3));
    assert_eq!(data["removed"], "tux9");

    // A client that is ahead has seen another database, and must start afresh.
    assert_eq!(events(&gateway, Some(99)).next().unwrap().0, "sync");
}
