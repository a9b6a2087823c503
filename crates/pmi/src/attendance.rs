//! Which of a node's ranks use PMIx. Its library would let the others wait for ever for one that
//! has ended.

use std::collections::HashSet;

use crate::{Failure, Rank};

#[derive(Debug, Default)]
pub struct Attendance {
    connected: HashSet<Rank>,
    finalized: HashSet<Rank>,
    /// The first rank that has ended without ever connecting.
    absent: Option<Rank>,
}

impl Attendance {
    pub fn connected(&mut self, rank: Rank) -> Result<(), Failure> {
        self.connected.insert(rank);
        self.check_absence()
    }

    pub fn finalized(&mut self, rank: Rank) {
        self.connected.remove(&rank);
        self.finalized.insert(rank);
    }

    pub fn exited(&mut self, rank: Rank) -> Result<(), Failure> {
        if self.connected.remove(&rank) {
            return Err(Failure::NotFinalized(rank));
        }

        if !self.finalized.contains(&rank) {
            self.absent.get_or_insert(rank);
        }
        self.check_absence()
    }

    fn check_absence(&self) -> Result<(), Failure> {
        match self.absent {
            Some(rank) if !self.connected.is_empty() => Err(Failure::MissedFence(rank)),
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rank_may_end_once_it_has_finalized_and_not_before() {
        let mut ranks = Attendance::default();
        assert_eq!([0, 1].map(|rank| ranks.connected(rank)), [Ok(()), Ok(())]);
        ranks.finalized(0);

        assert_eq!(ranks.exited(0), Ok(()));
        assert_eq!(ranks.exited(1), Err(Failure::NotFinalized(1)));
    }

    #[test]
    fn a_rank_that_never_connects_is_missed_only_if_another_does() {
        let mut early = Attendance::default();
        assert_eq!(early.exited(0), Ok(()));
        assert_eq!(early.connected(1), Err(Failure::MissedFence(0)));

        let mut late = Attendance::default();
        assert_eq!(late.connected(1), Ok(()));
        assert_eq!(late.exited(0), Err(Failure::MissedFence(0)));
    }
}
