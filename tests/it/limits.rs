//! Input past each limit, and readers that stall, under a cap of 1 GB.

use std::{
    fs::File,
    io::{Read, Write},
    net::TcpStream,
};

use reqwest::Method;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::support::{Gateway, Setup, assert_has, gateway::TOKEN, run_failing, wiki::exchange};

fn capped() -> Gateway {
    Setup::new()
        .under(&["prlimit", "--data=1000000000"])
        .start_with("NodeName=n[1-100000] CPUs=64 State=IDLE\nPartitionName=batch Nodes=ALL")
}

fn open(address: &str, request: &str) -> TcpStream {
    let mut stream = TcpStream::connect(address.trim_start_matches("http://")).unwrap();
    stream.write_all(request.as_bytes()).unwrap();
    stream
}

fn first_bytes(stream: &mut TcpStream) -> String {
    let mut bytes = [0; 12];
    stream.read_exact(&mut bytes).unwrap();
    String::from_utf8_lossy(&bytes).into_owned()
}

#[test]
#[ignore = "needs prlimit"]
fn input_past_each_limit_is_refused() {
    let gateway = capped();
    for (file, cause) in [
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
    ] {
        gateway.import(file).assert_refused(400, cause);
    }
    gateway
        .send(Method::PATCH, "/v1/nodes/n1", " ".repeat((1 << 20) + 1))
        .assert_refused(413, "1 MiB");
    let head = format!(
        "POST /v1/import HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {TOKEN}\r\nContent-Length: 536870913\r\n\r\n"
    );
    assert_eq!(first_bytes(&mut open(&gateway.url, &head)), "HTTP/1.1 413");
    let large = gateway.setup.write("large", "");
    File::options()
        .write(true)
        .open(&large)
        .unwrap()
        .set_len((512 << 20) + 1)
        .unwrap();
    assert_has(
        run_failing(&mut gateway.command(&["import", &large])),
        "512 MiB",
    );

    assert_has(exchange(&gateway.wiki, "08388609\n").unwrap(), "SC=-236");
    assert_has(
        gateway.ask("CMD=STARTJOB ARG=1 TASKLIST=n[1-100000]*21"),
        "SC=-236",
    );
    assert_eq!(gateway.get("/v1/status").json()["revision"], 1);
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
    let gateway = capped();
    let stall = |number: usize| {
        // Each reads another revision, so they cannot all share one reply.
        gateway
            .drain(&format!("n{}", 1 + number * 97), "fan")
            .json();
        let mut stream = match number % 2 {
            0 => open(&gateway.wiki, "CMD=GETNODES ARG=0:ALL\n"),
            _ => open(
                &gateway.url,
                "GET /v1/nodes HTTP/1.1\r\nHost: localhost\r\n\r\n",
            ),
        };
        assert_eq!(
            first_bytes(&mut stream),
            ["SC=0 ARG=100", "HTTP/1.1 200"][number % 2]
        );
        stream
    };
    let _stalled: Vec<_> = (0..1000).map(stall).collect();
    assert_eq!(
        gateway
            .ask("CMD=GETNODES ARG=0:ALL")
            .matches("STATE=Drained")
            .count(),
        1000
    );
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
    let reply = gateway.ask("CMD=GETNODES ARG=0:ALL");
    assert!(
        reply.starts_with("SC=-236") && reply.contains("fold it"),
        "{reply}"
    );
    gateway.ask("CMD=INITIALIZE ARG=USEHOSTEXP=N");
    assert_has(
        gateway.ask("CMD=GETNODES ARG=0:ALL"),
        "SC=0 ARG=1#n[1-10000]:",
    );
}
