//! Input past each limit, small requests for much work, and readers that stall, under a cap of 1 GB.

use std::{
    fmt::Write as _,
    fs::File,
    io::{Read, Write},
    net::TcpStream,
};

use reqwest::Method;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::json;

use crate::support::{Gateway, Setup, assert_has, gateway::TOKEN, run_failing, wiki::exchange};

const LARGE_CLUSTER: &str =
    "NodeName=n[1-100000] CPUs=64 State=IDLE\nPartitionName=batch Nodes=ALL";
const MAX_IMPORT_BYTES: u64 = 512 << 20;

fn capped(inventory: &str) -> Gateway {
    Setup::new()
        .under(&["prlimit", "--data=1000000000"])
        .start_with(inventory)
}

/// Sends a request, and reads no more than the first bytes of its answer.
fn begin(address: &str, request: &str) -> (TcpStream, String) {
    let mut stream = TcpStream::connect(address.trim_start_matches("http://")).unwrap();
    stream.write_all(request.as_bytes()).unwrap();

    let mut first_bytes = [0; 12];
    stream.read_exact(&mut first_bytes).unwrap();
    (stream, String::from_utf8_lossy(&first_bytes).into_owned())
}

#[test]
#[ignore = "needs prlimit"]
fn a_file_past_each_limit_is_refused() {
    let gateway = capped(LARGE_CLUSTER);
    let files = [
        ("NodeName=a[1-2000001]".to_owned(), "2,000,000"),
        (
            "NodeName=a[1-99999]b[1-99999]c[1-99999]".into(),
            "2,000,000",
        ),
        (
            "NodeName=a[1-1900001]".into(),
            "the inventory would hold more",
        ),
        (format!("NodeName={}", "a".repeat(64)), "63 bytes"),
        (
            format!("NodeName=a Reason={}", "x".repeat(1025)),
            "the limit is 1024",
        ),
        (
            format!("NodeName=a Features={}", "f,".repeat(5_000_000)),
            "limit of 1024",
        ),
        (format!("[{}0]", "0,".repeat(2_000_000)), "2,000,000"),
    ];
    for (file, cause) in files {
        gateway.import(file).assert_refused(400, cause);
    }

    let path = gateway.setup.write("large", "");
    let file = File::options().write(true).open(&path).unwrap();
    file.set_len(MAX_IMPORT_BYTES + 1).unwrap();
    assert_has(
        run_failing(&mut gateway.command(&["import", &path])),
        "512 MiB",
    );

    assert_eq!(gateway.get("/v1/status").json()["revision"], 1);
}

#[test]
#[ignore = "needs prlimit"]
fn a_request_past_each_limit_is_refused() {
    let gateway = capped(LARGE_CLUSTER);
    let long_body = " ".repeat((1 << 20) + 1);
    gateway
        .send(Method::PATCH, "/v1/nodes/n1", long_body)
        .assert_refused(413, "1 MiB");

    let head = format!(
        "POST /v1/import HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {TOKEN}\r\n\
         Content-Length: {}\r\n\r\n",
        MAX_IMPORT_BYTES + 1
    );
    assert_eq!(begin(&gateway.url, &head).1, "HTTP/1.1 413");

    assert_has(exchange(&gateway.wiki, "08388609\n").unwrap(), "SC=-236");
    assert_has(
        gateway.ask("CMD=STARTJOB ARG=1 TASKLIST=n[1-100000]*21"),
        "SC=-236",
    );
}

#[test]
#[ignore = "needs prlimit"]
fn nodes_that_all_differ_share_a_long_list_of_features() {
    let mut table = "name,memory_mb\n".to_owned();
    for number in 1..=100_000 {
        writeln!(table, "n{number},{}", 250_000 + number).unwrap();
    }
    let gateway = capped(&table);

    let features: Vec<_> = (0..100).map(|number| format!("feature{number}")).collect();
    let patch = json!({"features": features}).to_string();
    let outcome = gateway
        .send(Method::PATCH, "/v1/nodes/n[1-100000]", patch)
        .json();
    assert_eq!(outcome["changed"], 100_000);

    assert_eq!(gateway.node("n99999")["features"], json!(features));
    assert!(gateway.process.memory_mb("VmHWM") < 300.0);
}

#[test]
#[ignore = "needs prlimit"]
fn a_thousand_stalled_readers_neither_exhaust_memory_nor_hold_up_the_scheduler() {
    let files = getrlimit(Resource::Nofile);
    setrlimit(
        Resource::Nofile,
        Rlimit {
            current: files.maximum,
            ..files
        },
    )
    .unwrap();

    let gateway = capped(LARGE_CLUSTER);
    let readers = [
        (&gateway.wiki, "CMD=GETNODES ARG=0:ALL\n", "SC=0 ARG=100"),
        (
            &gateway.url,
            "GET /v1/nodes HTTP/1.1\r\nHost: localhost\r\n\r\n",
            "HTTP/1.1 200",
        ),
    ];

    let mut stalled = Vec::new();
    for (number, (address, request, expected)) in (0..1000).zip(readers.into_iter().cycle()) {
        // Each reads another revision, so they cannot all share one reply.
        gateway
            .drain(&format!("n{}", 1 + number * 97), "fan")
            .json();

        let (stream, first_bytes) = begin(address, request);
        assert_eq!(first_bytes, expected);
        stalled.push(stream);
    }

    let reply = gateway.ask("CMD=GETNODES ARG=0:ALL");
    assert_eq!(reply.matches("STATE=Drained").count(), 1000);
    println!("the peak was {:.0} MB", gateway.process.memory_mb("VmHWM"));
}

#[test]
fn a_reply_that_does_not_fit_a_frame_is_refused_with_a_hint() {
    let features: Vec<_> = (0..40)
        .map(|number| format!("{}{number}", "f".repeat(250)))
        .collect();
    let gateway = Setup::new().start_with(&format!(
        "NodeName=n[1-10000] Features={}",
        features.join(",")
    ));

    let refusal = gateway.ask("CMD=GETNODES ARG=0:ALL");
    assert!(refusal.starts_with("SC=-236"), "{refusal}");
    assert_has(refusal, "fold it");

    gateway.ask("CMD=INITIALIZE ARG=USEHOSTEXP=N");
    assert_has(
        gateway.ask("CMD=GETNODES ARG=0:ALL"),
        "SC=0 ARG=1#n[1-10000]:",
    );
}
