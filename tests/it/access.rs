//! Who may do what, and which secrets stay secret.

use std::{io::Read, os::unix::fs::PermissionsExt};

use reqwest::{Certificate, Method};
use serde_json::json;

use crate::{
    CLUSTER,
    support::{
        Gateway, Setup, assert_has,
        gateway::{Reply, TOKEN, client},
        run, run_failing,
    },
};

/// From the least to the most powerful.
const ROLES: [&str; 3] = ["read", "operate", "admin"];

on_both_databases!(a_token_does_what_its_role_allows_until_it_is_revoked);

fn a_token_does_what_its_role_allows_until_it_is_revoked(setup: Setup) {
    let mut gateway = setup.start_with(CLUSTER);
    let tokens = ROLES.map(|role| gateway.create_token(&format!("my-{role}"), role));
    gateway.restart();

    let invitation = json!({"nodes": "tux1", "expires_in_seconds": 1}).to_string();
    let broadcast = json!({
        "destination": "/a", "size": 0, "hash": blake3::hash(b"").to_string(),
        "mode": 0, "force": false, "make_folder": false,
    });
    for (least_role, method, path, body) in [
        ("read", Method::GET, "/v1/history", ""),
        ("read", Method::GET, "/v1/jobs", ""),
        (
            "operate",
            Method::POST,
            "/v1/nodes/tux1/drain",
            r#"{"reason": "fan"}"#,
        ),
        ("admin", Method::PATCH, "/v1/nodes/tux2", "{}"),
        ("admin", Method::POST, "/v1/import", CLUSTER),
        ("admin", Method::GET, "/v1/tokens", ""),
        ("admin", Method::GET, "/v1/backup", ""),
        ("admin", Method::POST, "/v1/invitations", &invitation),
        (
            "admin",
            Method::POST,
            "/v1/broadcasts?nodes=tux1",
            &broadcast.to_string(),
        ),
    ] {
        let request = || gateway.request(method.clone(), path).body(body.to_owned());
        Reply::to(request()).assert_refused(401, "needs a token");

        let mut is_allowed = false;
        for (role, token) in ROLES.iter().zip(&tokens) {
            is_allowed |= *role == least_role;
            let status = Reply::to(request().bearer_auth(token)).status;
            let is_right = if is_allowed {
                status < 300
            } else {
                status == 403
            };
            assert!(is_right, "{path} gave the role {role} {status}");
        }
    }

    assert_eq!(
        gateway.history("action=drain").last().unwrap()["actor"],
        "my-operate"
    );
    assert_has(gateway.cli(&["token", "list"]), "my-read");
    assert!(!gateway.get("/v1/backup").text.contains(&tokens[0]));
    assert!(!gateway.setup.log().contains(&tokens[0]));

    gateway.cli(&["token", "revoke", "my-read"]);
    gateway
        .get_as(&tokens[0], "/v1/history")
        .assert_refused(401, "not known");
}

#[test]
fn a_revoked_token_loses_its_stream_although_its_name_is_used_again() {
    let gateway = Setup::new().set("open_reads", false).start_with(CLUSTER);
    let token = gateway.create_token("panel", "read");
    let mut stream = gateway.open("GET /v1/events", &token, 0);
    let mut status = [0; 12];
    stream.read_exact(&mut status).unwrap();
    assert_eq!(&status, b"HTTP/1.1 200");

    gateway.cli(&["token", "revoke", "panel"]);
    gateway.create_token("panel", "read");
    gateway.drain("tux1", "a later fan").json();

    let mut heard = String::new();
    stream.take(1 << 12).read_to_string(&mut heard).unwrap();
    assert!(
        heard.ends_with("0\r\n\r\n") && !heard.contains("a later fan"),
        "{heard}"
    );
}

#[test]
fn the_first_start_makes_a_private_token_that_the_commands_find() {
    let gateway = Setup::new().set("token", "").start();
    for name in ["state/token", "state/wikigate.db"] {
        let mode = gateway
            .setup
            .path(name)
            .metadata()
            .unwrap()
            .permissions()
            .mode();
        assert_eq!(mode & 0o777, 0o600, "{name}");
    }

    let file = gateway.setup.write("slurm.conf", CLUSTER);
    assert_has(gateway.cli(&["import", &file]), "14 added");
}

/// Reads the nodes without a token.
fn read_with(gateway: &Gateway, header: &str, value: &str) -> Reply {
    Reply::to(
        gateway
            .request(Method::GET, "/v1/nodes")
            .header(header, value),
    )
}

#[test]
fn a_web_page_cannot_read_the_nodes() {
    let gateway = Setup::new()
        .set("http_hosts", "gate.example.org")
        .start_with(CLUSTER);
    read_with(&gateway, "host", "rebound.example.com:7380").assert_refused(403, "Host header");
    assert_eq!(read_with(&gateway, "host", "localhost:7380").status, 200);
    assert_eq!(read_with(&gateway, "host", "gate.example.org").status, 200);

    let foreign = read_with(&gateway, "origin", "https://grafana.example.org");
    assert_eq!(foreign.header("access-control-allow-origin"), "");
}

#[test]
fn a_forwarded_request_needs_a_token_unless_reads_were_opened() {
    let by_default = Setup::new().start();
    let opened = Setup::new().set("open_reads", true).start();

    for (header, value) in [
        ("forwarded", "for=192.0.2.7"),
        ("x-forwarded-for", "192.0.2.7"),
        ("x-forwarded-proto", "https"),
        ("x-real-ip", "192.0.2.7"),
        ("via", "1.1 proxy"),
    ] {
        read_with(&by_default, header, value).assert_refused(401, "open_reads");
        assert_eq!(read_with(&opened, header, value).status, 200);

        let request = by_default
            .request(Method::GET, "/v1/nodes")
            .header(header, value);
        assert_eq!(Reply::to(request.bearer_auth(TOKEN)).status, 200);
    }

    // This is how nginx forwards a request when it is given nothing but proxy_pass.
    let request = by_default
        .request(Method::GET, "/v1/nodes")
        .version(reqwest::Version::HTTP_10);
    Reply::to(request.header("connection", "close")).assert_refused(401, "open_reads");
}

#[test]
fn cors_is_on_for_the_origins_that_are_named() {
    let named = "https://grafana.example.org";
    let gateway = Setup::new().set("cors_origins", named).start();

    for (origin, allowed) in [(named, named), ("https://other.example.org", "")] {
        let reply = read_with(&gateway, "origin", origin);
        assert_eq!(reply.header("access-control-allow-origin"), allowed);
    }
}

#[test]
fn tls_serves_those_who_trust_its_certificate() {
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let setup = Setup::new().set("open_reads", false);
    let certificate = setup.write("cert.pem", made.cert.pem());
    let key = setup.write("key.pem", made.signing_key.serialize_pem());
    let gateway = setup
        .set("tls_cert", &certificate)
        .set("tls_key", key)
        .start();

    let trusted = Certificate::from_pem(made.cert.pem().as_bytes()).unwrap();
    let https = client().tls_certs_only([trusted]).build().unwrap();
    let nodes = || https.get(format!("{}/v1/nodes", gateway.url));
    assert_eq!(Reply::to(nodes()).status, 401);
    assert_eq!(Reply::to(nodes().bearer_auth(TOKEN)).status, 200);

    let mut status = gateway.command(&["status"]);
    assert_has(run_failing(&mut status), "certificate");
    assert_has(run(status.env("WIKIGATE_CA_FILE", certificate)), "0 nodes");
}

#[test]
fn a_token_does_not_cross_a_network_in_the_clear() {
    let mut server = Setup::new().set("http", "0.0.0.0:0").command(&["serve"]);
    assert_has(run_failing(&mut server), "in the clear");

    // The name cannot resolve, so nothing would be sent even without the check.
    let mut command = Setup::new().command(&["nodes", "--url", "http://gateway.invalid"]);
    assert_has(run_failing(&mut command), "in the clear");
}

#[test]
fn no_password_is_echoed() {
    let mut gateway = Setup::new().start();
    gateway.process.kill();
    let stopped = gateway.url.trim_start_matches("http://");
    let sockets = gateway.setup.path("state").display().to_string();

    for (command, flag, url) in [
        ("nodes", "--url", format!("http://me:hunter2@{stopped}")),
        (
            "nodes",
            "--url",
            format!("http://{stopped}/?password=hunter2"),
        ),
        ("nodes", "--url", format!("htp://me:hunter2@{stopped}")),
        ("nodes", "--url", format!("me:hunter2@{stopped}")),
        (
            "serve",
            "--database",
            format!("postgres://me@localhost/db?host={sockets}&pasword=hunter2"),
        ),
        (
            "serve",
            "--database",
            format!("postgres://me:hunter2@localhost/db?host={sockets}"),
        ),
        (
            "serve",
            "--database",
            format!("postgress://me:hunter2@{stopped}/db"),
        ),
    ] {
        let said = run_failing(&mut gateway.setup.command(&[command, flag, &url]));
        assert!(!said.contains("hunter2"), "{said}");
    }
}

#[test]
fn a_client_over_its_rate_is_told_to_wait() {
    let gateway = Setup::new().set("rate_limit", 1).start();
    let mut replies = (0..100).map(|_| gateway.get("/v1/nodes"));
    let refused = replies.find(|reply| reply.status != 200).unwrap();

    refused.assert_refused(429, "1 requests a second");
    assert_eq!(refused.header("retry-after"), "1");
}
