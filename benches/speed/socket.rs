//! GETNODES on the Wiki socket, beside a bare socket that sends the same bytes.

use std::{
    io::{Read, Write},
    net::{TcpListener, TcpStream},
    thread,
};

use wikigate_host::now;

use crate::{
    clusters::Cluster,
    medians, milliseconds,
    support::wiki::{KEY, exchange, frame},
};

pub const ROUNDS: usize = 21;
/// A refusal is shorter than this, and every reply that is measured is longer.
const SHORTEST_REPLY: usize = 400;

pub fn getnodes() {
    for cluster in Cluster::ALL {
        for count in [10_000, 100_000] {
            getnodes_of(cluster, count);
        }
    }
}

fn getnodes_of(cluster: Cluster, count: usize) {
    let gateway = cluster.serve(count);
    let request = request("moab", "ALL");
    let first = fetch(&gateway.wiki, &request);

    gateway.import(cluster.new_loads(count, ROUNDS)).json();
    let reply = exchange(&gateway.wiki, &request).unwrap();
    assert_eq!(reply.matches('#').count(), count);
    let megabytes = reply.len() as f64 / 1e6;
    let bare = bare_socket(reply);

    let [after_loads, after_drain, unchanged, floor] = medians(ROUNDS, |round| {
        gateway.import(cluster.new_loads(count, round)).json();
        let after_loads = fetch(&gateway.wiki, &request);

        gateway.drain(&cluster.name(round * 211), "bench").json();
        let after_drain = fetch(&gateway.wiki, &request);
        [
            after_loads,
            after_drain,
            fetch(&gateway.wiki, &request),
            fetch(&bare, &request),
        ]
    });

    let beside_floor = |time: f64| format!("{time:.2} ms ({:.2}x)", time / floor);
    println!(
        "{cluster:?}, {count} nodes, {megabytes:.1} MB: bare socket {floor:.2} ms; unchanged {}; \
         after one node's change {}; after every load's {}; the first ever {first:.1} ms",
        beside_floor(unchanged),
        beside_floor(after_drain),
        beside_floor(after_loads),
    );
}

pub fn folding() {
    let paths = [
        "wiki/nodes?fold=none",
        "wiki/nodes?fold=adjacent",
        "wiki/nodes?fold=global",
        "nodes",
        "groups",
    ];

    for cluster in Cluster::ALL {
        let gateway = cluster.serve(100_000);
        for path in paths {
            let size = gateway.get(&format!("/v1/{path}")).text.len();
            println!("{cluster:?}, 100000 nodes: /v1/{path} is {size} bytes");
        }
    }
}

/// A signed GETNODES.
pub fn request(client: &str, nodes: &str) -> String {
    frame(KEY, now().0, client, &format!("CMD=GETNODES ARG=0:{nodes}"))
}

/// How long it takes to connect, ask, and read to the end.
pub fn fetch(address: &str, request: &str) -> f64 {
    let mut buffer = vec![1; 1 << 18];
    let mut length = 0;

    let time = milliseconds(|| {
        let mut stream = TcpStream::connect(address).unwrap();
        stream.write_all(request.as_bytes()).unwrap();
        while let read @ 1.. = stream.read(&mut buffer).unwrap() {
            length += read;
        }
    });

    assert!(
        length > SHORTEST_REPLY,
        "a refusal: {}",
        String::from_utf8_lossy(&buffer[..length])
    );
    time
}

/// The floor: it answers each request with bytes that are ready.
pub fn bare_socket(reply: String) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();

    thread::spawn(move || {
        for stream in listener.incoming().take(ROUNDS) {
            let mut stream = stream.unwrap();
            let request_length = stream.read(&mut [0; 1024]).unwrap();
            assert!(request_length > 0);
            stream.write_all(reply.as_bytes()).unwrap();
        }
    });
    address
}
