//! Searches through the records of jobs that have ended.

use crate::support::{Gateway, Setup};

on_both_databases!(a_job_is_found_among_more_records_than_one_reading_holds);

/// Jobs 1 to 6,000, which ended within three seconds. Job 7 failed, and has a user of its own.
const RECORDS: &str = "
    WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < 6000)
    INSERT INTO job_attempts (number, task, attempt, submitted_at, started_at, ended_at,
        suspended_seconds, name, user_name, group_name, account, partition_name, qos, nodes, cpus, gpus,
        memory_mb, outcome, is_requeued, reason, request)
    SELECT n, -1, 0, NOW - 9000, NOW - 3600 + n / 2001, NOW + n / 2001,
        0, 'sweep', 'u1', '', '', '', '', 'n1', 1, 0, 0, 'succeeded', 0, '', '{}' FROM numbers;
    UPDATE job_attempts SET task = 3, name = 'Étude Needle', user_name = 'u2', outcome = 'failed',
        qos = 'high', request = '{\"partitions\":[\"first\",\"Second\"]}'
    WHERE number = 7";

/// How many jobs match, and the first of them.
fn found(gateway: &Gateway, query: &str) -> (u64, String) {
    let page = gateway.get(&format!("/v1/jobs?limit=1&{query}")).json();
    let first = page["jobs"][0]["id"].as_str().unwrap_or_default();
    (page["total"].as_u64().unwrap(), first.to_owned())
}

fn a_job_is_found_among_more_records_than_one_reading_holds(setup: Setup) {
    drop(setup.start());
    let an_hour_ago = wikigate_host::now().plus_seconds(-3600);
    setup.execute(&RECORDS.replace("NOW", &an_hour_ago.to_string()));
    let gateway = setup.start();

    for filter in [
        "search=7",
        "search=7_3",
        "search=NEEDLE+completed",
        "search=%C3%A9tude",
        "search=failed",
        "user=u2",
        "qos=high&partition=other,Second",
        "name=%C3%89tude+Needle",
        "outcome=failed,timeout",
    ] {
        let matches = found(&gateway, &format!("records=true&{filter}"));
        assert_eq!(matches, (1, "7_3".into()), "{filter}");
    }
    for query in [
        "search=7",
        "records=true&search=n_edle",
        "records=true&state=running",
    ] {
        assert_eq!(found(&gateway, query).0, 0, "{query}");
    }

    assert_eq!(
        found(&gateway, "records=true&user=u1"),
        (2000, "4001".into())
    );
    assert_eq!(
        gateway.get("/v1/jobs?records=true&limit=0").json()["more_records"],
        true
    );
    assert_eq!(found(&gateway, "outcome=succeeded"), (5999, "1".into()));

    let report = gateway.get("/v1/report").json();
    assert_eq!(report["rows"][0]["cpu_hours"], 5999.0);
}
