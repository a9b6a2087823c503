//! Two ranks on one node, in the cases that a random program seldom meets.

use bytes::Bytes;
use wikigate_rank::{
    Rank,
    protocol::{Reply, WINDOW},
};

use super::Queues;
use crate::{Node, Rounds, Standing, Verdict, Violation};

fn two_ranks() -> Node<Queues> {
    let mut node = Node::new([2].into_iter().collect(), 0, Queues::default());
    node.join(0, Vec::new()).unwrap();
    node.join(1, Vec::new()).unwrap();
    node
}

/// Begins a round in which the first `due` says yes.
fn decide(node: &mut Node<Queues>, stops: bool) -> Rounds {
    let mut rounds = Rounds::default();
    rounds.begin(1, stops);
    node.obey(rounds);

    let verdict = rounds.hear([node.ports.answer.as_ref()].into_iter());
    assert_eq!(verdict, Verdict::Advanced);
    node.obey(rounds);
    rounds
}

fn save(node: &mut Node<Queues>, rank: Rank) {
    node.due(rank, 1);
    assert_eq!(node.begin_save(rank, 0), Ok(Some(1)));
    node.end_save(rank, Ok(())).unwrap();
}

fn send_a_window(node: &mut Node<Queues>) -> Result<(), Violation> {
    static ZEROS: [u8; WINDOW as usize] = [0; WINDOW as usize];
    node.send(0, 1, 0, Bytes::from_static(&ZEROS))
}

fn last_reply(node: &Node<Queues>, rank: Rank) -> Reply {
    node.ports.to_ranks[&rank].back().unwrap().0
}

#[track_caller]
fn assert_failed(node: &Node<Queues>, cause: &str) {
    let standing = &node.ports.answer.as_ref().unwrap().standing;
    assert!(
        matches!(standing, Standing::Failed(why) if why.contains(cause)),
        "{standing:?}"
    );
}

#[test]
fn a_sender_has_credit_again_once_its_message_is_received_or_dropped() {
    let mut node = two_ranks();
    send_a_window(&mut node).unwrap();
    assert_eq!(send_a_window(&mut node), Err(Violation::OverWindow));

    node.received(1, 1).unwrap();
    send_a_window(&mut node).unwrap();

    node.finalize(1);
    send_a_window(&mut node).unwrap();
    send_a_window(&mut node).unwrap();
}

#[test]
fn a_rank_that_waits_to_be_stopped_holds_up_no_sender_until_its_log_is_full() {
    let mut node = two_ranks();
    send_a_window(&mut node).unwrap();
    decide(&mut node, true);
    save(&mut node, 1);

    for _ in 0..64 {
        assert!(
            !node.ports.to_ranks[&1]
                .iter()
                .any(|(reply, _)| *reply == Reply::Done)
        );
        send_a_window(&mut node).unwrap();
    }

    assert_failed(&node, "over 256 MiB");
    assert!(
        node.ports.to_ranks[&1]
            .iter()
            .any(|(reply, _)| *reply == Reply::Done)
    );
}

#[test]
fn a_rank_that_needs_a_message_from_after_a_save_fails_the_round_and_gets_it() {
    let mut node = two_ranks();
    decide(&mut node, false);
    save(&mut node, 0);

    node.send(0, 1, 7, "late".into()).unwrap();
    assert_eq!(last_reply(&node, 1), Reply::Withheld { from: 0, tag: 7 });

    node.stuck(1, 0);
    assert_failed(&node, "rank 1 needs a message that rank 0 sent after");
    assert!(matches!(
        last_reply(&node, 1),
        Reply::Message {
            from: 0,
            tag: 7,
            ..
        }
    ));
}

#[test]
fn a_rank_that_skips_its_save_or_finishes_first_fails_the_round() {
    let mut node = two_ranks();
    decide(&mut node, false);
    node.due(0, 1);
    node.due(0, 2);
    assert_failed(&node, "rank 0 did not save");

    let mut node = two_ranks();
    decide(&mut node, false);
    node.finalize(1);
    assert_failed(&node, "rank 1 has finished");
}

#[test]
fn a_rank_joins_once_and_only_on_its_own_node() {
    let mut node = two_ranks();

    assert_eq!(node.join(1, Vec::new()), Err(Violation::Repeated(1)));
    assert_eq!(node.join(2, Vec::new()), Err(Violation::NotHere(2)));
    assert_eq!(
        node.send(0, 2, 0, Bytes::new()),
        Err(Violation::NoSuchRank(2))
    );
}
