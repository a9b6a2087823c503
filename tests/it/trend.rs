//! The samples behind the dashboard's charts.

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::support::{Gateway, Setup, wait_for};

on_both_databases!(
    samples_outlast_a_restart_and_are_given_by_period,
    an_outage_that_is_over_stays_in_its_sample_through_a_restart
);

fn samples(gateway: &Gateway, period: &str) -> Vec<Value> {
    let trend = gateway.get(&format!("/v1/trend?period={period}")).json();
    trend["samples"].as_array().unwrap().clone()
}

fn samples_outlast_a_restart_and_are_given_by_period(setup: Setup) {
    let gateway =
        setup.start_with("name,state,cpus,cpus_allocated\na[1-3],running,8,4\nb1,down,8,0\n");
    let sample = wait_for("the first sample", || samples(&gateway, "day").pop());
    assert_eq!(sample["cpus"], json!({"total": 32, "allocated": 12}));
    assert_eq!(sample["down"], 1);
    gateway
        .get("/v1/trend?period=year")
        .assert_refused(400, "week");
    drop(gateway);

    // Copies of the sample, as if from three days and from eight days ago.
    for days in [3, 8] {
        setup.execute(&format!(
            "INSERT INTO samples SELECT -{days}, at - {days} * 86400, sample FROM samples WHERE slot >= 0 LIMIT 1"
        ));
    }

    // A new sample may come between two requests, so they are repeated.
    let gateway = setup.start();
    wait_for("one more sample in the week than in the day", || {
        (samples(&gateway, "week").len() == samples(&gateway, "day").len() + 1).then_some(())
    });
    assert_eq!(samples(&gateway, "day")[0]["at"], sample["at"]);
}

/// Waits until the gateway has recorded that so many nodes are down.
pub fn await_recorded(gateway: &Gateway, down: u64) {
    wait_for("the sample", || {
        let is_recorded = |period| {
            samples(gateway, period)
                .pop()
                .is_some_and(|it| it["down"] == down)
        };
        (is_recorded("hour") && is_recorded("day")).then_some(())
    });
}

fn an_outage_that_is_over_stays_in_its_sample_through_a_restart(setup: Setup) {
    let mut gateway = setup.start_with("name,state\na[1-40],idle\nb1,idle\n");
    await_recorded(&gateway, 0);

    let before = wikigate_host::now().timestamp();
    gateway.cli(&["down", "a[1-40]", "-r", "power"]);
    await_recorded(&gateway, 40);
    gateway.cli(&["resume", "a[1-40]"]);
    await_recorded(&gateway, 0);
    let after = Timestamp::now();

    gateway.restart();
    gateway.cli(&["down", "b1", "-r", "fan"]);
    await_recorded(&gateway, 1);

    // If an interval ended during the outage, that is its last reading.
    let time_of_outage = |sample: Value| {
        let extremes = sample["extremes"].as_array().unwrap();
        let peak = extremes
            .iter()
            .find(|it| it["measure"] == "down" && it["value"] == 40.0);
        let last = Some(&sample["read_at"]).filter(|_| sample["down"] == 40);
        peak.map(|peak| &peak["at"])
            .or(last)?
            .as_str()?
            .parse::<Timestamp>()
            .ok()
    };
    for period in ["hour", "day", "week"] {
        let seen_at = samples(&gateway, period)
            .into_iter()
            .find_map(time_of_outage);
        assert!((before..=after).contains(&seen_at.unwrap()), "{period}");
    }
}
