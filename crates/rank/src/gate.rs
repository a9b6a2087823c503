//! How an agent counts a rank's calls of `due`, and stops the next, without the rank's help.
//!
//! The rank may be deep in an MPI call, waiting for another rank that the agent has already stopped.
//! So it cannot be asked. Instead the two share an open file, and use its offset as a counter: POSIX
//! makes a seek atomic. Each `due` adds two, and the lowest bit says that the gate is closed. A rank
//! that finds it closed asks the agent for its answer.

use std::{
    fs::File,
    io::{self, Seek, SeekFrom},
};

/// The rank's end. Returns the number of this `due`, from 1, if it must ask.
pub fn pass(mut gate: &File) -> io::Result<Option<u64>> {
    let offset = gate.seek(SeekFrom::Current(2))?;
    Ok((offset % 2 == 1).then_some(offset / 2))
}

/// The agent's end. Returns how often the rank had called `due` at that very moment.
pub fn set_closed(mut gate: &File, is_closed: bool) -> io::Result<u64> {
    // Only the agent changes the lowest bit, so it cannot change between these two calls.
    let was_closed = gate.stream_position()? % 2 == 1;
    let change = i64::from(is_closed) - i64::from(was_closed);
    Ok(gate.seek(SeekFrom::Current(change))? / 2)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_call_is_counted_and_those_after_a_closing_must_ask() {
        const CALLS: u64 = 20_000;
        let gate = File::open(std::env::current_exe().unwrap()).unwrap();
        let ranks_end = gate.try_clone().unwrap();

        let rank = std::thread::spawn(move || {
            let asked = (0..CALLS).filter_map(|_| pass(&ranks_end).unwrap());
            asked.collect::<Vec<_>>()
        });
        let mut expected = Vec::new();
        while !rank.is_finished() {
            let closed_at = set_closed(&gate, true).unwrap();
            let opened_at = set_closed(&gate, false).unwrap();
            expected.extend(closed_at + 1..=opened_at);
        }

        assert_eq!(rank.join().unwrap(), expected);
        assert_eq!(set_closed(&gate, true).unwrap(), CALLS);
    }
}
