//! Pages of a long history. `HISTORY_ENTRIES` sets its length.

use jiff::Timestamp;

use crate::{medians, milliseconds, support::Setup};

const NODES: u64 = 100_000;
const START: u64 = 1_700_000_000;

pub fn pages() {
    let entries = std::env::var("HISTORY_ENTRIES").map_or(10_000_000, |text| text.parse().unwrap());
    measure("SQLite", Setup::new(), entries);
    measure("PostgreSQL", Setup::on_postgres(), entries);
}

fn measure(database: &str, setup: Setup, entries: u64) {
    fill(&setup, entries);
    let setup = setup.set("history_days", u16::MAX);
    let mut gateway = None;
    let upgrade = milliseconds(|| gateway = Some(setup.start()));
    let gateway = gateway.unwrap();
    println!(
        "{database}: the first start indexes {entries} entries in {:.0} s",
        upgrade / 1e3
    );

    let middle = entries / 2;
    let time = |id: u64| Timestamp::from_second((START + id / 2).cast_signed()).unwrap();
    for query in [
        "limit=100".to_owned(),
        format!("before={middle}"),
        "nodes=login".into(),
        "nodes=n4242".into(),
        "nodes=n7".into(),
        "nodes=n[5000-5039]".into(),
        "nodes=n[1-2000000]".into(),
        "nodes=n[100001-2000000]".into(),
        "nodes=n7&action=drain".into(),
        format!("job={}", middle / 4),
        "actor=founder".into(),
        format!("actor=maui&before={middle}"),
        "action=drain".into(),
        "actor=maui&action=drain".into(),
        format!("until={}", time(5000)),
        format!("since={}&until={}", time(middle), time(middle + 50)),
        format!("nodes=n4242&until={}", time(middle)),
    ] {
        let path = format!("/v1/history?{query}");
        let [page] = medians(11, |_| [milliseconds(|| gateway.get(&path))]);
        let found = gateway.history(&query).len();
        println!("{database}, {query}: {page:.1} ms for {found} entries");
    }
}

/// Fills the tables of release 0.1, with two entries a second. Most are a scheduler's commands on
/// one node, a tenth of them on n7. Every thousandth is a drain of 500 nodes. The first is the only
/// one of its actor and its node.
fn fill(setup: &Setup, entries: u64) {
    setup.create_tables_of_0_1();
    setup.execute(&format!(
        r#"WITH RECURSIVE ids (id) AS (
            SELECT CAST(1 AS BIGINT) UNION ALL SELECT id + 1 FROM ids WHERE id < {entries}
        ), made AS (
            SELECT id,
                CASE WHEN id = 1 THEN 'founder'
                    WHEN id % 1000 = 0 THEN 'ops' ELSE 'maui' END AS actor,
                CASE WHEN id % 1000 = 0 THEN 'drain' ELSE 'start-job' END AS action,
                CASE WHEN id = 1 THEN 'login'
                    WHEN id % 1000 = 0
                        THEN 'n[' || (id % 99000 + 1) || '-' || (id % 99000 + 500) || ']'
                    WHEN id % 10 = 3 THEN 'n7'
                    ELSE 'n' || (id * 7919 % {NODES} + 1) END AS nodes
            FROM ids
        )
        INSERT INTO history SELECT id, {START} + id / 2, actor, action, CAST(id / 4 AS TEXT),
            '{{"id":' || id || ',"at":"2023-11-14T22:13:20Z","actor":"' || actor || '","action":"'
            || action || '","job":"' || (id / 4) || '","nodes":"' || nodes || '","changes":[]}}'
        FROM made;
        UPDATE head SET history_id = {entries}"#
    ));
}
