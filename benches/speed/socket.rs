use std::{
    io::{Read, Write},
    net::{TcpListener, TcpStream},
    thread,
};

use wikigate_host::now;

use crate::{
    clusters::{Mood, name},
    medians, milliseconds,
    support::wiki::{KEY, exchange, frame},
};

const ROUNDS: usize = 41;

pub fn getnodes() {
    for (mood, count) in Mood::BOTH
        .into_iter()
        .flat_map(|mood| [(mood, 10_000), (mood, 100_000)])
    {
        let (gateway, request) = (mood.serve(count), request("ALL"));
        let (first, reply) = (
            fetch(&gateway.wiki, &request),
            exchange(&gateway.wiki, &request).unwrap(),
        );
        assert_eq!(reply.matches('#').count(), count);
        let (megabytes, bare) = (reply.len() as f64 / 1e6, bare_socket(reply));
        let [changed, same, floor] = medians(ROUNDS, |round| {
            gateway.drain(&name(round * 211), "bench").json();
            [&gateway.wiki, &gateway.wiki, &bare].map(|address| fetch(address, &request))
        });
        println!(
            "{mood:?}, {count} nodes, {megabytes:.1} MB: bare socket {floor:.2} ms; unchanged {same:.2} ms ({:.2}x); \
             after a change {changed:.2} ms ({:.2}x); the first ever {first:.1} ms",
            same / floor,
            changed / floor,
        );
    }
}

pub fn folding() {
    for mood in Mood::BOTH {
        let gateway = mood.serve(100_000);
        let paths = [
            "wiki/nodes?fold=none",
            "wiki/nodes?fold=adjacent",
            "wiki/nodes?fold=global",
            "nodes",
            "groups",
        ];
        for path in paths {
            let size = gateway.get(&format!("/v1/{path}")).text.len();
            println!("{mood:?}, 100000 nodes: /v1/{path} is {size} bytes");
        }
    }
}

pub fn request(nodes: &str) -> String {
    frame(KEY, now().0, "moab", &format!("CMD=GETNODES ARG=0:{nodes}"))
}

/// How long it takes to connect, ask, and read to the end.
pub fn fetch(address: &str, request: &str) -> f64 {
    let mut room = vec![1; 1 << 18];
    milliseconds(|| {
        let mut stream = TcpStream::connect(address).unwrap();
        stream.write_all(request.as_bytes()).unwrap();
        let size: usize =
            std::iter::from_fn(|| Some(stream.read(&mut room).unwrap()).filter(|size| *size > 0))
                .sum();
        assert!(
            size > 400,
            "a refusal: {}",
            String::from_utf8_lossy(&room[..size])
        );
    })
}

/// The floor: it answers each request with bytes that are ready.
fn bare_socket(reply: String) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    thread::spawn(move || {
        for mut stream in listener.incoming().take(ROUNDS).map(Result::unwrap) {
            assert!(stream.read(&mut [0; 1024]).unwrap() > 0);
            stream.write_all(reply.as_bytes()).unwrap();
        }
    });
    address
}
