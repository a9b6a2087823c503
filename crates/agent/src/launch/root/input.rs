//! Reads the standard input, one block for each time that the ranks want one.

use std::{
    collections::BTreeSet,
    fs::File,
    io::{self, IsTerminal, Read},
    os::unix::fs::{FileTypeExt, MetadataExt},
    thread,
    time::Duration,
};

use bytes::Bytes;
use nix::sys::signal::{SigSet, Signal};
use rustix::{process::getpgrp, termios::tcgetpgrp};

const BLOCK_BYTES: usize = 256 << 10;
const FOREGROUND_AWAITED: Duration = Duration::from_millis(200);

/// For input that goes to every node. The slowest node sets the pace.
pub(super) struct Broadcast {
    reading: BTreeSet<u32>,
    awaited: BTreeSet<u32>,
}

impl Broadcast {
    pub fn new(nodes: usize) -> Self {
        let reading = BTreeSet::from_iter(0..nodes as u32);
        Self {
            awaited: reading.clone(),
            reading,
        }
    }

    /// Returns whether the next block is due.
    pub fn taken(&mut self, node: u32, wants_more: bool) -> bool {
        self.awaited.remove(&node);
        if !wants_more {
            self.reading.remove(&node);
        }

        let is_due = self.awaited.is_empty() && !self.reading.is_empty();
        if is_due {
            self.awaited = self.reading.clone();
        }
        is_due
    }
}

/// Whether the standard input is `/dev/null`, as in a script. It then need not be passed on.
pub fn has_no_input() -> bool {
    let null = std::fs::metadata("/dev/null").ok();
    let null = null.filter(|null| null.file_type().is_char_device());
    let input = rustix::fs::fstat(io::stdin()).ok();
    null.zip(input)
        .is_some_and(|(null, input)| null.rdev() == input.st_rdev)
}

/// It blocks. An empty block is the end, and so is an input that cannot be read, as `nohup` leaves.
pub(super) fn read_block(mut input: &File) -> Bytes {
    // In the background, a read of the terminal then fails, and does not stop the whole command.
    let _ = SigSet::from(Signal::SIGTTIN).thread_block();

    let mut block = vec![0; BLOCK_BYTES];
    loop {
        let was_in_background = is_in_background(input);
        match input.read(&mut block) {
            Ok(size) => return Bytes::copy_from_slice(&block[..size]),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(_) if was_in_background || is_in_background(input) => {
                thread::sleep(FOREGROUND_AWAITED)
            }
            Err(_) => return Bytes::new(),
        }
    }
}

fn is_in_background(input: &File) -> bool {
    input.is_terminal() && tcgetpgrp(input).is_ok_and(|foreground| foreground != getpgrp())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_block_is_due_once_every_node_that_still_reads_has_taken_the_last() {
        let mut broadcast = Broadcast::new(2);

        assert!(!broadcast.taken(0, true));
        assert!(broadcast.taken(1, true));
        assert!(!broadcast.taken(0, true));
        assert!(broadcast.taken(1, false));
        assert!(broadcast.taken(0, true));
        assert!(!broadcast.taken(0, false));
    }
}
