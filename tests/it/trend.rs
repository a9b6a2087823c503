//! The samples behind the dashboard's charts.

use serde_json::{Value, json};

use crate::support::{Gateway, Setup, wait_for};

on_both_databases!(samples_outlast_a_restart_and_are_given_by_period);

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
    assert_eq!(samples(&gateway, "day")[0], sample);
}
