//! A site's default partition, and its partitions' times.

use crate::support::{
    Setup, assert_has,
    queue::{RUNS_JOBS, Site},
    run, run_failing,
};

const SETTINGS: &str = r#"
default_partition = "short"
[partitions.short]
default_time = "0:45"
max_time = "10"
[partitions.long]
max_time = "2-0"
"#;

#[test]
fn a_job_gets_the_default_partition_and_time_and_cannot_pass_the_greatest() {
    let setup = Setup::new();
    let file = setup.write("settings.toml", SETTINGS);
    let mut site = Site::without_agents(setup.set("config", file), 1);
    let nodes = "NodeName=n1 CPUs=2\nPartitionName=short Nodes=n1\nPartitionName=long Nodes=n1\n";
    site.gateway.import(nodes);
    site.start_agent("n1", RUNS_JOBS);
    site.await_nodes(1);

    for (options, partition, seconds) in [
        (&[][..], "short", 45),
        (&["-plong"], "long", 172_800),
        (&["-pshort,long", "-t11"], "long", 660),
    ] {
        let job = site.await_state(&site.submit(options, "true"), "completed");
        assert_eq!(job["partition"], partition);
        assert_eq!(job["time_limit_seconds"], seconds);
    }
    for time in ["10:01", "unlimited"] {
        let refusal = run_failing(&mut site.command(&["submit", "-t", time, "--wrap", "true"]));
        assert_has(refusal, "the partition short allows at most 10:00");
    }
}

#[test]
fn an_owner_may_lower_a_time_limit_and_only_an_operator_may_raise_it() {
    let site = Site::start(Setup::new(), 1);
    let id = site.submit(&["-t10"], "sleep 600");
    let user = site.await_state(&id, "running")["user"].clone();
    let token = site.gateway.create_token(user.as_str().unwrap(), "user");
    let as_owner = |time| {
        let mut command = site.command(&["update", &id, "--time", time]);
        command.env("WIKIGATE_TOKEN", &token);
        command
    };

    assert_has(run_failing(&mut as_owner("11")), "only an operator");
    site.cli(&["update", &id, "--time", "20"]);
    assert_eq!(site.job(&id)["time_limit_seconds"], 1200);

    run(&mut as_owner("0:01"));
    assert_eq!(site.await_state(&id, "removed")["outcome"], "timeout");
}
