use std::collections::BTreeSet;

use jiff::Timestamp;
use serde_json::{Value, json};
use wikigate_core::hostlist::Hostlist;

use crate::{
    CLUSTER,
    support::{Gateway, Setup, wait_until},
};

const DAY: i64 = 86_400;
const START: i64 = 1_700_000_000;

on_both_databases!(
    every_search_finds_what_reading_all_entries_finds,
    a_large_import_stores_equal_values_once,
    old_entries_are_removed_with_their_index,
    a_clock_that_jumps_ahead_removes_nothing,
);

/// An entry as release 0.1 would have stored it.
struct Sample {
    id: i64,
    at: i64,
    actor: &'static str,
    action: &'static str,
    job: String,
    nodes: String,
}

impl Sample {
    fn new(id: i64) -> Self {
        let nodes = match id % 7 {
            _ if id == 3 => "login".to_owned(),
            _ if id % 500 == 0 => "n[1-9000]".to_owned(),
            0 => format!("n[{id}-{}]", id + 70),
            1 => format!("r{}n[1-8]", id % 40),
            2 => format!("x{}c0s1b0n0", 1000 + id % 9),
            _ => format!("n{}", id % 100),
        };

        // The clock is far ahead for a while, and then steps back.
        let is_ahead = (1100..1200).contains(&id);
        Self {
            id,
            at: START + id + if is_ahead { 100 * DAY } else { 0 },
            actor: ["ops", "maui@::1", "ops"][id as usize % 3],
            action: if id % 97 == 0 { "down" } else { "drain" },
            job: if id % 5 == 0 {
                (id % 11).to_string()
            } else {
                String::new()
            },
            nodes,
        }
    }

    fn row(&self) -> String {
        let Self {
            id,
            at,
            actor,
            action,
            job,
            nodes,
        } = self;
        let entry = json!({
            "id": id, "at": time(*at), "actor": actor, "action": action,
            "nodes": nodes, "changes": [],
        });
        format!("({id}, {at}, '{actor}', '{action}', '{job}', '{entry}')")
    }

    fn meets(&self, name: &str, value: &str, wanted_nodes: &BTreeSet<String>) -> bool {
        let seconds = || value.parse::<Timestamp>().unwrap().as_second();
        match name {
            "actor" => self.actor == value,
            "action" => self.action == value,
            "job" => self.job == value,
            "since" => self.at >= seconds(),
            "until" => self.at <= seconds(),
            _ => !names(&self.nodes).is_disjoint(wanted_nodes),
        }
    }
}

fn time(seconds: i64) -> Timestamp {
    Timestamp::from_second(seconds).unwrap()
}

fn names(hostlist: &str) -> BTreeSet<String> {
    let names = hostlist.parse::<Hostlist>().unwrap().names();
    names.iter().map(ToString::to_string).collect()
}

/// The entries of every page.
fn search(gateway: &Gateway, query: &str) -> Vec<Value> {
    let mut entries = Vec::new();
    let mut next = json!(i64::MAX);
    while !next.is_null() {
        let page = gateway
            .get(&format!("/v1/history?{query}&before={next}"))
            .json();
        entries.extend_from_slice(page["entries"].as_array().unwrap());
        next = page["next"].clone();
    }
    entries
}

fn every_search_finds_what_reading_all_entries_finds(setup: Setup) {
    let samples: Vec<_> = (1..=4200).map(Sample::new).collect();
    let rows: Vec<_> = samples.iter().map(Sample::row).collect();
    setup.create_tables_of_0_1();
    setup.execute(&format!("INSERT INTO history VALUES {}", rows.join(",")));
    setup.execute("UPDATE head SET history_id = 4200");
    let gateway = setup.set("history_days", u16::MAX).start();

    for query in [
        "nodes=login".to_owned(),
        "nodes=n77".into(),
        "nodes=n[4000-9999]".into(),
        "nodes=r[3-5]n8,x1004c0s1b0n0".into(),
        "nodes=r[1-2000]n[2-3]".into(),
        "nodes=n[1-99]&action=down".into(),
        "nodes=n[1-64]&actor=ops&job=4".into(),
        "actor=ops&action=down".into(),
        "actor=maui@::1".into(),
        "job=10".into(),
        format!("since={}", time(START + 4000)),
        format!("until={}", time(START + 1300)),
        format!(
            "since={}&until={}&nodes=n5",
            time(START + 900),
            time(START + 3100)
        ),
    ] {
        let conditions: Vec<_> = query
            .split('&')
            .filter_map(|pair| pair.split_once('='))
            .collect();
        let nodes = conditions.iter().find(|(name, _)| *name == "nodes");
        let nodes = nodes
            .map(|(_, hostlist)| names(hostlist))
            .unwrap_or_default();
        let expected: Vec<_> = samples
            .iter()
            .rev()
            .filter(|sample| {
                conditions
                    .iter()
                    .all(|(name, value)| sample.meets(name, value, &nodes))
            })
            .map(|sample| sample.id)
            .collect();

        let entries = search(&gateway, &format!("{query}&limit=37"));
        let found: Vec<_> = entries
            .iter()
            .map(|entry| entry["id"].as_i64().unwrap())
            .collect();
        assert!(!expected.is_empty(), "{query}");
        assert_eq!(found, expected, "{query}");
    }
    assert!(search(&gateway, "nodes=m[1-2000000]").is_empty());
    gateway
        .get("/v1/history?nodes=q[1-60000]x[1]")
        .assert_refused(400, "32,768");
}

fn a_large_import_stores_equal_values_once(setup: Setup) {
    let features: Vec<_> = (0..200)
        .map(|number| format!("feature{number:03}"))
        .collect();
    let lines: String = (1..=2500)
        .map(|node| format!("NodeName=n{node} RealMemory={node}\n"))
        .collect();
    let gateway = setup.start_with(&format!(
        "NodeName=DEFAULT Features={}\n{lines}",
        features.join(",")
    ));

    let stored_bytes = setup.count("SELECT sum(length(entry)) FROM history");
    assert!(stored_bytes < 2500 * 100, "{stored_bytes} bytes");

    let entries = gateway.history("nodes=n1234");
    let changes = entries[0]["changes"].as_array().unwrap();
    assert_eq!((entries.len(), changes.len()), (1, 1));
    assert_eq!(changes[0]["fields"]["memory_mb"]["to"], 1234);
    assert_eq!(changes[0]["fields"]["features"]["to"], json!(features));
}

/// Leaves a stopped gateway whose import is 100 days old.
fn with_an_old_import(setup: Setup) -> Gateway {
    let mut gateway = setup.set("log", "wikigate=debug").start_with(CLUSTER);
    gateway.drain("tux1", "fan").json();
    await_ageing(&gateway, 1);
    gateway.process.kill();

    let age = 100 * DAY;
    gateway.setup.execute(&format!(
        "UPDATE history SET at = at - {age} WHERE action = 'import'"
    ));
    gateway
}

fn await_ageing(gateway: &Gateway, times: usize) {
    wait_until("the history to be aged", || {
        gateway
            .setup
            .log()
            .matches("old history was removed")
            .count()
            >= times
    });
}

fn old_entries_are_removed_with_their_index(setup: Setup) {
    let mut gateway = with_an_old_import(setup);
    gateway.restart();
    await_ageing(&gateway, 2);

    let entries = gateway.history("nodes=tux1");
    assert_eq!((entries.len(), &entries[0]["action"]), (1, &json!("drain")));
    assert_eq!(
        gateway
            .setup
            .count("SELECT count(DISTINCT id) FROM history_nodes"),
        1
    );
}

fn a_clock_that_jumps_ahead_removes_nothing(setup: Setup) {
    let mut gateway = with_an_old_import(setup);

    // To the database, the last start now looks as long ago as the import.
    let jump = 100 * DAY;
    gateway.setup.execute(&format!(
        "UPDATE housekeeping SET trusted_time = trusted_time - {jump}"
    ));
    gateway.restart();
    await_ageing(&gateway, 2);

    assert_eq!(gateway.history("").len(), 2);
}
