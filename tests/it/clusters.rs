//! Several clusters, read through one gateway.

use std::{
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    thread,
};

use reqwest::Method;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::{
    CLUSTER,
    support::{Gateway, Setup, assert_has, gateway::Reply, run_failing, wait_until},
};

const OTHER_TOKEN: &str = "the-other-clusters-token";

/// Has a gateway read others, each with a token of the role `read`.
pub fn with_clusters(setup: Setup, others: &[(&str, &Gateway)]) -> Setup {
    let mut settings = String::new();
    for (name, other) in others {
        let token_file = setup.write(&format!("{name}.token"), other.create_token("hub", "read"));
        settings += &format!(
            "[clusters.{name}]\nurl = {:?}\ntoken_file = {token_file:?}\n",
            other.url
        );
    }
    with_settings_file(setup, &settings)
}

fn with_settings_file(setup: Setup, settings: &str) -> Setup {
    let file = setup.write("wikigate.toml", settings);
    setup.set("config", file)
}

fn summary(hub: &Gateway, index: usize) -> Value {
    hub.get("/v1/clusters").json()["clusters"][index].clone()
}

#[test]
fn another_clusters_reads_are_the_same_through_the_hub() {
    let north = Setup::new().set("open_reads", false).start_with(CLUSTER);
    let hub = with_clusters(Setup::new(), &[("north", &north)]).start();

    for route in [
        "nodes?nodes=tux[1-3]&fields=cpus",
        "nodes/gpu01",
        "groups",
        "wiki/nodes",
        "history",
        "nodes?colour=red",
    ] {
        let direct = north.get(&format!("/v1/{route}"));
        let through = hub.get(&format!("/v1/clusters/north/{route}"));
        assert_eq!(
            (through.status, through.text),
            (direct.status, direct.text),
            "{route}"
        );
    }

    let groups = hub.get("/v1/clusters/north/groups");
    let again = hub.request(Method::GET, "/v1/clusters/north/groups");
    assert_eq!(
        Reply::to(again.header("if-none-match", groups.header("etag"))).status,
        304
    );

    wait_until("the first check", || {
        summary(&hub, 0)["totals"]["nodes"] == 14
    });
    hub.get("/v1/clusters/south/nodes")
        .assert_refused(404, "the clusters are north");
}

#[test]
fn the_hubs_own_rules_decide_and_no_write_passes() {
    let north = Setup::new().set("token", OTHER_TOKEN).start();
    let setup = Setup::new();

    // Even an administrator's token gives the hub's callers no more than reads.
    let token_file = setup.write("north.token", OTHER_TOKEN);
    let settings = format!(
        "[clusters.north]\nurl = {:?}\ntoken_file = {token_file:?}",
        north.url
    );
    let hub = with_settings_file(setup, &settings).start();
    let anonymously =
        |route| Reply::to(hub.request(Method::GET, &format!("/v1/clusters/north/{route}")));

    assert_eq!(anonymously("status").json()["caller"], json!(null));
    for route in [
        "jobs",
        "history",
        "usage",
        "metrics",
        "nodes?nodes=%40job:1",
    ] {
        anonymously(route).assert_refused(401, "needs a token");
    }
    for route in ["tokens", "backup", "nodes/..%2Ftokens"] {
        hub.get(&format!("/v1/clusters/north/{route}"))
            .assert_refused(404, "not served");
    }
    hub.send(Method::PUT, "/v1/clusters/north/nodes/n1", "{}")
        .assert_refused(405, &north.url);

    let closed = hub.setup.clone().set("open_reads", false);
    drop(hub);
    let hub = closed.start();
    for path in ["/v1/clusters", "/v1/clusters/north/nodes"] {
        Reply::to(hub.request(Method::GET, path)).assert_refused(401, "needs a token");
    }
}

#[test]
fn a_cluster_that_hangs_is_marked_and_comes_back() {
    let north = Setup::new().start_with(CLUSTER);
    let south = Setup::new().start_with("NodeName=s[1-2]");
    let hub = with_clusters(Setup::new(), &[("north", &north), ("south", &south)]).start();
    wait_until("the first check", || {
        summary(&hub, 0)["seen_at"].is_string()
    });

    north.process.signal(Signal::STOP);
    hub.get("/v1/clusters/north/nodes")
        .assert_refused(503, "north is away: no answer within 5 s");
    assert_eq!(summary(&hub, 0)["totals"], json!(null));
    assert_eq!(summary(&hub, 1)["totals"]["nodes"], 2);
    assert_eq!(hub.get("/readyz").status, 200);
    assert_has(hub.cli(&["clusters"]), "away: no answer");

    north.process.signal(Signal::CONT);
    wait_until("north to answer", || {
        hub.get("/v1/clusters/north/nodes").status == 200
    });
}

#[test]
fn a_revoked_token_of_the_hub_is_not_blamed_on_the_caller() {
    let north = Setup::new().start_with(CLUSTER);
    let hub = with_clusters(Setup::new(), &[("north", &north)]).start();

    north.send(Method::DELETE, "/v1/tokens/hub", "");
    let reply = hub.get("/v1/clusters/north/nodes");
    assert!(matches!(reply.status, 502 | 503), "{}", reply.status);
    assert_has(reply.text, "check token_file");
}

#[test]
fn events_pass_through_until_the_callers_token_is_revoked() {
    let north = Setup::new().start_with(CLUSTER);
    let hub = with_clusters(Setup::new(), &[("north", &north)]).start();
    let token = hub.create_token("watcher", "read");

    let request = hub
        .request(Method::GET, "/v1/clusters/north/events")
        .bearer_auth(token);
    let mut lines = BufReader::new(request.send().unwrap())
        .lines()
        .map(Result::unwrap);
    assert!(lines.any(|line| line == "event: sync"));
    north.drain("tux1", "far away").json();
    assert!(lines.any(|line| line.contains("far away")));

    hub.send(Method::DELETE, "/v1/tokens/watcher", "");
    let keep_alives = lines.filter(|line| line.starts_with(':')).take(4).count();
    assert!(keep_alives < 4, "the stream goes on");
}

#[test]
fn the_commands_read_another_cluster_and_say_where_to_write() {
    let north = Setup::new().start_with(CLUSTER);
    let hub = with_clusters(Setup::new(), &[("north", &north)]).start();

    assert_has(hub.cli(&["nodes", "--cluster", "north"]), "gpu[01-02]");
    assert_has(hub.cli(&["status", "--cluster", "north"]), "14 nodes");

    // This list is too long for a URL.
    let names: Vec<_> = (1..2000).map(|number| format!("tux{number}")).collect();
    assert_has(
        hub.cli(&["nodes", &names.join(","), "--cluster", "north"]),
        "tux[",
    );

    let mut drain = hub.command(&["drain", "tux1", "--reason", "test", "--cluster", "north"]);
    assert_has(run_failing(&mut drain), &north.url);
    assert_eq!(north.node("tux1")["state"], "idle");
}

#[test]
fn a_cluster_with_a_huge_status_counts_as_foreign() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let settings = format!(
        "[clusters.odd]\nurl = 'http://{}'",
        listener.local_addr().unwrap()
    );
    let status = format!(r#"{{"a":[{}0]}}"#, r#"{"a":0},"#.repeat(1_750_000));

    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let mut head = BufReader::new(&stream).lines().map_while(Result::ok);
            head.find(String::is_empty);

            // The hub hangs up once it has had too much.
            let _ = write!(
                stream,
                "HTTP/1.1 200 OK\r\nContent-Type: application/json\r\n\r\n{status}"
            );
        }
    });
    let hub = with_settings_file(Setup::new(), &settings).start();

    assert_has(
        hub.get("/v1/clusters/odd/status").text,
        "not as wikigate does",
    );
    assert!(hub.process.memory_mb("VmHWM") < 150.0);
}

#[test]
fn bad_settings_are_refused_at_the_start() {
    let setup = Setup::new();
    let token_file = setup.write("token", OTHER_TOKEN);

    for (settings, cause) in [
        (
            "[clusters.a]\nurl = 'head:7380'".to_owned(),
            "[clusters.a]: url is not a URL",
        ),
        (
            "[clusters.a]\nurl = 'http://me:secret@localhost'".to_owned(),
            "cannot hold a user",
        ),
        (
            "[clusters.'a b']\nurl = 'http://localhost'".to_owned(),
            "letters, digits",
        ),
        (
            format!("[clusters.a]\nurl = 'http://north.invalid'\ntoken_file = {token_file:?}"),
            "in the clear",
        ),
    ] {
        let message =
            run_failing(&mut with_settings_file(setup.clone(), &settings).command(&["serve"]));
        assert_has(&message, cause);
        assert!(!message.contains("secret"));
    }
}
