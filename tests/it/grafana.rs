//! The Grafana dashboard in `deploy/`.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::{Setup, assert_has, run, slurm::Slurm, wait_until};

const DASHBOARD: &str = include_str!("../../deploy/grafana/wikigate.json");

#[test]
#[ignore = "needs Slurm and promtool"]
fn every_query_is_valid_and_uses_metrics_that_are_served() {
    let slurm = Slurm::start();
    slurm.submit(&[]);
    let gateway = slurm.behind(Setup::new()).start();
    wait_until("the job", || {
        gateway
            .get("/metrics")
            .text
            .contains("\nwikigate_user_cpus")
    });

    // No node of this Slurm has a GPU.
    gateway.import("NodeName=g1 Gres=gpu:2").json();
    let metrics = gateway.get("/metrics").text + &gateway.get("/metrics/nodes").text;

    let dashboard: Value = serde_json::from_str(DASHBOARD).unwrap();
    let panels = dashboard["panels"].as_array().unwrap().iter();
    let targets = panels.flat_map(|panel| panel["targets"].as_array().unwrap());
    let queries: Vec<_> = targets
        .map(|target| target["expr"].as_str().unwrap())
        .collect();
    assert!(queries.len() > 10);

    let words = queries.iter().flat_map(|query| query.split(['(', '{']));
    for name in words.filter(|word| word.starts_with("wikigate_")) {
        assert_has(&metrics, &format!("\n{name}"));
    }

    // promtool reads queries only as rules.
    let rule = |(index, query)| json!({"record": format!("query_{index}"), "expr": query});
    let rules: Vec<_> = queries.iter().enumerate().map(rule).collect();
    let groups = json!({"groups": [{"name": "dashboard", "rules": rules}]});
    let file = gateway.setup.write("rules.json", groups.to_string());
    run(Command::new("promtool").args(["check", "rules", &file]));
}
