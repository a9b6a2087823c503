#![no_main]

use wikigate_pmi::{Down, Effect, Names, Server, Up, World};

/// All that one rank is sent for its bytes, when they arrive in pieces of this size.
fn replies(bytes: &[u8], piece: usize) -> Vec<u8> {
    let world = World {
        mapping: [1].into_iter().collect(),
        ..World::default()
    };
    let mut server = Server::new(world, 0);
    let mut effects = Vec::new();
    for piece in bytes.chunks(piece) {
        effects.extend(server.receive(0, piece));
    }

    let mut names = Names::default();
    let mut replies = Vec::new();
    for effect in effects {
        let answer = match effect {
            Effect::Reply(_, reply) => {
                replies.extend(reply);
                continue;
            }
            Effect::Send(Up::Arrived(arrival)) => Down::Released(arrival.release()),
            Effect::Send(Up::Name(caller, request)) => Down::Answer(caller, names.answer(request)),
            Effect::Send(Up::Failed(failure)) => {
                assert!(!failure.to_string().contains(char::is_control));
                break;
            }
            Effect::Send(Up::Spawn(..) | Up::Left(_)) => continue,
        };
        server.down(answer);
    }
    server.exited(0);
    replies
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    // A rank that waits for an attribute is found to be stuck as soon as its last request is read.
    let may_wait = bytes.windows(5).any(|window| window == b"wait=");

    let at_once = replies(bytes, usize::MAX);
    let in_pieces = replies(bytes, 3);
    assert!(may_wait || at_once == in_pieces);
});
