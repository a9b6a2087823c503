use std::os::unix::fs::PermissionsExt;

use reqwest::{Certificate, Method};

use crate::{
    CLUSTER,
    support::{
        Setup, assert_has,
        gateway::{Reply, TOKEN, client},
        run, run_failing,
    },
};

on_both_databases!(a_token_does_what_its_role_allows_until_it_is_revoked);

fn a_token_does_what_its_role_allows_until_it_is_revoked(setup: Setup) {
    let mut gateway = setup.start_with(CLUSTER);
    let tokens = ["read", "operate", "admin"]
        .map(|role| gateway.cli(&["token", "create", &format!("my-{role}"), "--role", role]));
    gateway.restart();
    for (least, method, path, body) in [
        (0, Method::GET, "/v1/history", ""),
        (0, Method::GET, "/v1/jobs", ""),
        (
            1,
            Method::POST,
            "/v1/nodes/tux1/drain",
            r#"{"reason": "fan"}"#,
        ),
        (2, Method::PATCH, "/v1/nodes/tux2", "{}"),
        (2, Method::POST, "/v1/import", CLUSTER),
        (2, Method::GET, "/v1/tokens", ""),
        (2, Method::GET, "/v1/backup", ""),
        (
            2,
            Method::POST,
            "/v1/invitations",
            r#"{"nodes": "tux1", "expires_in_seconds": 1}"#,
        ),
        (
            2,
            Method::POST,
            "/v1/broadcasts?nodes=tux1",
            &format!(
                r#"{{"destination": "/a", "size": 0, "hash": "{}", "mode": 0, "force": false, "make_folder": false}}"#,
                blake3::hash(b"")
            ),
        ),
    ] {
        let request = || gateway.request(method.clone(), path).body(body.to_owned());
        Reply::to(request()).assert_refused(401, "needs a token");
        for (rank, token) in tokens.iter().enumerate() {
            let status = Reply::to(request().bearer_auth(token.trim())).status;
            assert!(
                if rank < least {
                    status == 403
                } else {
                    status < 300
                },
                "{path} gave role {rank} {status}"
            );
        }
    }
    assert_eq!(gateway.history("action=drain")[0]["actor"], "my-operate");
    assert_has(gateway.cli(&["token", "list"]), "my-read");
    assert!(!(gateway.get("/v1/backup").text + &gateway.setup.log()).contains(tokens[0].trim()));
    gateway.cli(&["token", "revoke", "my-read"]);
    Reply::to(
        gateway
            .request(Method::GET, "/v1/history")
            .bearer_auth(tokens[0].trim()),
    )
    .assert_refused(401, "not known");
}

#[test]
fn the_first_start_makes_a_private_token_that_the_commands_find() {
    let gateway = Setup::new().set("token", "").start();
    for name in ["state/token", "state/wikigate.db"] {
        assert_eq!(
            gateway
                .setup
                .path(name)
                .metadata()
                .unwrap()
                .permissions()
                .mode()
                & 0o777,
            0o600
        );
    }
    assert_has(
        gateway.cli(&["import", &gateway.setup.write("slurm.conf", CLUSTER)]),
        "14 added",
    );
}

#[test]
fn a_web_page_cannot_read_the_nodes() {
    let gateway = Setup::new()
        .set("http_hosts", "gate.example.org")
        .start_with(CLUSTER);
    let with = |name, value| {
        Reply::to(
            gateway
                .request(Method::GET, "/v1/nodes")
                .header(name, value),
        )
    };
    with("host", "rebound.example.com:7380").assert_refused(403, "Host header");
    assert_eq!(
        [
            with("host", "localhost:7380").status,
            with("host", "gate.example.org").status
        ],
        [200; 2]
    );
    assert_eq!(
        with("origin", "https://grafana.example.org").header("access-control-allow-origin"),
        ""
    );
}

#[test]
fn cors_is_on_for_the_origins_that_are_named() {
    let gateway = Setup::new()
        .set("cors_origins", "https://grafana.example.org")
        .start();
    for (origin, allowed) in [
        ("https://grafana.example.org", true),
        ("https://other.example.org", false),
    ] {
        let reply = Reply::to(
            gateway
                .request(Method::GET, "/v1/nodes")
                .header("origin", origin),
        );
        assert_eq!(
            reply.header("access-control-allow-origin") == origin,
            allowed
        );
    }
}

#[test]
fn tls_serves_those_who_trust_its_certificate() {
    let (setup, made) = (
        Setup::new(),
        rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap(),
    );
    let (certificate, key) = (
        setup.write("cert.pem", made.cert.pem()),
        setup.write("key.pem", made.signing_key.serialize_pem()),
    );
    let gateway = setup
        .set("tls_cert", &certificate)
        .set("tls_key", key)
        .set("open_reads", false)
        .start();
    let https = client()
        .tls_certs_only([Certificate::from_pem(made.cert.pem().as_bytes()).unwrap()])
        .build()
        .unwrap();
    let nodes = || https.get(format!("{}/v1/nodes", gateway.url));
    assert_eq!(
        [
            Reply::to(nodes()).status,
            Reply::to(nodes().bearer_auth(TOKEN)).status
        ],
        [401, 200]
    );
    assert_has(
        run(gateway
            .command(&["status"])
            .env("WIKIGATE_CA_FILE", certificate)),
        "0 nodes",
    );
    assert_has(
        run_failing(&mut gateway.command(&["status"])),
        "certificate",
    );
}

#[test]
fn a_token_does_not_cross_a_network_in_the_clear() {
    assert_has(
        run_failing(&mut Setup::new().set("http", "0.0.0.0:0").command(&["serve"])),
        "in the clear",
    );
    // The name cannot resolve, so nothing would be sent even without the check.
    assert_has(
        run_failing(&mut Setup::new().command(&["nodes", "--url", "http://gateway.invalid"])),
        "in the clear",
    );
}

#[test]
fn a_client_over_its_rate_is_told_to_wait() {
    let gateway = Setup::new().set("rate_limit", 1).start();
    let refused = std::iter::repeat_with(|| gateway.get("/v1/nodes"))
        .take(100)
        .find(|reply| reply.status != 200)
        .unwrap();
    refused.assert_refused(429, "1 requests a second");
    assert_eq!(refused.header("retry-after"), "1");
}
