//! What other people's tools make of the API, the metrics and the files in `deploy/`.

use std::{fs::File, process::Command};

use crate::{
    CLUSTER,
    support::{Setup, assert_has, gateway::TOKEN, run},
};

#[test]
#[ignore = "needs schemathesis"]
fn schemathesis_finds_the_api_true_to_its_document() {
    let gateway = Setup::new()
        .set("agents", "127.0.0.1:0")
        .start_with(&format!("{CLUSTER}NodeName=tux[001-004]"));
    let mut command = Command::new("schemathesis");
    command
        .current_dir(gateway.setup.path(""))
        .args(["run", &format!("{}/openapi.json", gateway.url)]);
    command.args([
        "--header",
        &format!("Authorization: Bearer {TOKEN}"),
        "--seed=7321",
        "--max-examples=25",
    ]);
    // The stream of events has no end, and no schema can say which hostlists and files are valid.
    command.args([
        "--exclude-path=/v1/events",
        "--exclude-checks=positive_data_acceptance",
    ]);
    assert_has(run(&mut command), "passed");
}

#[test]
#[ignore = "needs promtool"]
fn promtool_accepts_the_metrics_and_the_rules() {
    let gateway = Setup::new().start_with(&format!("{CLUSTER}PartitionName=a\\\\b\"c Nodes=tux1"));
    gateway.ask("CMD=DANCE");
    let metrics = gateway.get("/metrics").text;
    let file = File::open(gateway.setup.write("metrics", &metrics)).unwrap();
    run(Command::new("promtool")
        .args(["check", "metrics"])
        .stdin(file));
    run(Command::new("promtool").args([
        "check",
        "rules",
        "--lint-fatal",
        "deploy/prometheus/alerts.yml",
    ]));

    let rules = include_str!("../../deploy/prometheus/alerts.yml");
    for name in rules
        .split(|c: char| !c.is_ascii_lowercase() && c != '_')
        .filter(|word| word.starts_with("wikigate_"))
    {
        assert_has(&metrics, &format!("\n{name}"));
    }
}
