//! A place in the tree where branches meet.

use crate::{Down, Rank, Up, collective::Collective};

#[derive(Debug)]
pub struct Junction {
    first_ranks: Vec<Rank>,
    collective: Collective,
}

impl Junction {
    /// Each branch holds the ranks from its first up to the first of the next branch.
    pub fn new(first_ranks: Vec<Rank>) -> Self {
        Self {
            collective: Collective::new(first_ranks.len()),
            first_ranks,
        }
    }

    /// Takes a message from a branch, and returns what must go further up.
    pub fn up(&mut self, branch: usize, message: Up) -> Option<Up> {
        match message {
            Up::Arrived(arrival) => match self.collective.arrive(branch, arrival) {
                Ok(merged) => merged.map(Up::Arrived),
                Err(failure) => Some(Up::Failed(failure)),
            },
            Up::Left(rank) => self.collective.leave(rank),
            Up::Name(..) | Up::Spawn(..) | Up::Failed(_) => Some(message),
        }
    }

    /// Takes a message from above, and returns what each branch must be sent.
    pub fn down(&mut self, message: Down) -> Vec<(usize, Down)> {
        match message {
            Down::Released(release) => {
                let shares = self.collective.release(release);
                shares.into_iter().map(Down::Released).enumerate().collect()
            }
            Down::Answer(caller, _) => {
                let after = self
                    .first_ranks
                    .partition_point(|&first| first <= caller.rank);
                Vec::from_iter(after.checked_sub(1).map(|branch| (branch, message)))
            }
        }
    }
}
