//! Keeps a rank's requests from running ahead of the replies that it has been sent.
//!
//! The library never does that. A program that wrote requests without reading could pile up replies
//! in the agent's memory.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use wikigate_channel::Violation;
use wikigate_rank::protocol::{Reply, Request};

#[derive(Default)]
pub(super) struct Turns {
    last_message: AtomicU64,
    awaits_due: AtomicBool,
}

impl Turns {
    /// Call it before the reply is written.
    pub fn note(&self, reply: &Reply) {
        match reply {
            Reply::Message { id, .. } => self.last_message.store(*id, Relaxed),
            Reply::Due { .. } => self.awaits_due.store(false, Relaxed),
            _ => {}
        }
    }

    pub fn check(&self, request: &Request) -> Result<(), Violation> {
        let is_early = match request {
            Request::Received { id } => *id > self.last_message.load(Relaxed),
            Request::Due { .. } => self.awaits_due.swap(true, Relaxed),
            _ => false,
        };

        if is_early {
            return Err(Violation::OutOfTurn);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_is_taken_only_after_the_reply_that_it_follows() {
        let due = Request::Due { number: 1 };
        let turns = Turns::default();
        turns.check(&due).unwrap();

        let message = Reply::Message {
            id: 1,
            from: 0,
            tag: 0,
            bytes: 0,
        };
        for (request, reply) in [
            (Request::Received { id: 1 }, message),
            (due, Reply::Due { is_due: false }),
        ] {
            assert_eq!(turns.check(&request), Err(Violation::OutOfTurn));
            turns.note(&reply);
            assert_eq!(turns.check(&request), Ok(()));
        }
    }
}
