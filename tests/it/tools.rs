//! What other people's tools make of the API, the metrics and the files in `deploy/`.

use std::{fs::File, process::Command};

use crate::{
    CLUSTER,
    support::{Setup, assert_has, gateway::TOKEN, run},
};

const ALERTS: &str = "deploy/prometheus/alerts.yml";

#[test]
#[ignore = "needs schemathesis"]
fn schemathesis_finds_the_api_true_to_its_document() {
    let setup = Setup::new().set("agents", "127.0.0.1:0");
    let gateway = setup.start_with(&format!("{CLUSTER}NodeName=tux[001-004]"));

    let mut command = Command::new("schemathesis");
    command.current_dir(setup.path(""));
    command.args(["run", &format!("{}/openapi.json", gateway.url)]);
    command.args(["--header", &format!("Authorization: Bearer {TOKEN}")]);
    command.args(["--seed=7321", "--max-examples=25"]);

    // The stream of events has no end, and no schema can say which hostlists and files are valid.
    command.arg("--exclude-path=/v1/events");
    command.arg("--exclude-checks=positive_data_acceptance");

    // This route speaks MessagePack, which schemathesis cannot write.
    command.arg("--exclude-path=/v1/jobs/{id}/steps");

    assert_has(run(&mut command), "passed");
}

#[test]
#[ignore = "needs promtool"]
fn promtool_accepts_the_metrics_and_the_rules() {
    let awkward_partition = "PartitionName=a\\\\b\"c Nodes=tux1";
    let gateway = Setup::new().start_with(&format!("{CLUSTER}{awkward_partition}"));
    gateway.drain("tux1", "a \"bad\\\" fan\n").json();
    gateway.ask("CMD=DANCE");

    for path in ["/metrics", "/metrics/nodes"] {
        let file = File::open(gateway.setup.write("metrics", gateway.get(path).text)).unwrap();
        run(Command::new("promtool")
            .args(["check", "metrics"])
            .stdin(file));
    }
    run(Command::new("promtool").args(["check", "rules", "--lint-fatal", ALERTS]));

    // Every metric that a rule uses is served.
    let metrics = gateway.get("/metrics").text;
    let rules = std::fs::read_to_string(ALERTS).unwrap();
    let words = rules.split(|c: char| !c.is_ascii_lowercase() && c != '_');
    for name in words.filter(|word| word.starts_with("wikigate_")) {
        assert_has(&metrics, &format!("\n{name}"));
    }
}
