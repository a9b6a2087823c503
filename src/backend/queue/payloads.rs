//! The scripts that were last stored or read, so that an array's is not read again for each task.

use std::collections::VecDeque;

use wikigate_queue::Payload;

/// Each may have a megabyte.
const KEPT: usize = 16;

#[derive(Default)]
pub(super) struct RecentPayloads(VecDeque<(u32, Payload)>);

impl RecentPayloads {
    pub fn get(&self, number: u32) -> Option<&Payload> {
        let found = self.0.iter().find(|(known, _)| *known == number);
        found.map(|(_, payload)| payload)
    }

    pub fn keep(&mut self, number: u32, payload: Payload) {
        self.0.truncate(KEPT - 1);
        self.0.push_front((number, payload));
    }

    pub fn forget(&mut self, number: u32) {
        self.0.retain(|(known, _)| *known != number);
    }
}
