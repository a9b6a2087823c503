//! What all the ranks of a step are told about it.

use crate::{Mapping, Pair, Rank};

#[derive(Debug, Clone, Default)]
pub struct World {
    /// The name of the key-value store, which PMI-2 calls the job's id.
    pub name: String,
    pub mapping: Mapping,
    /// How many ranks run each program.
    pub program_sizes: Vec<u32>,
    /// How many ranks the whole job has room for.
    pub universe_size: u32,
    /// The name of the world that spawned this one.
    pub spawner: Option<String>,
    pub preput: Vec<Pair>,
}

impl World {
    /// The position of the program that a rank runs.
    pub fn app_number(&self, rank: Rank) -> usize {
        let mut end = 0u64;
        let ends = self.program_sizes.iter().map(|&size| {
            end += u64::from(size);
            end
        });
        ends.take_while(|&end| end <= u64::from(rank)).count()
    }
}
