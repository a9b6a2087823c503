use std::collections::BTreeMap;

use wikigate_core::job::Job;

pub type Partitions = BTreeMap<String, Partition>;

/// The limits that Slurm applies when a job starts, and hides while the job is held.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Partition {
    pub state: String,
    pub max_minutes: Option<u64>,
    pub min_nodes: u64,
    pub max_nodes: Option<u64>,
}

impl Partition {
    /// Why the job cannot start here.
    pub(super) fn objection(&self, job: &Job) -> Option<&'static str> {
        let (least, most) = job.shape.nodes.unwrap_or((1, u64::MAX));
        if !matches!(&*self.state, "UP" | "DRAIN") {
            Some("its partition is down")
        } else if self
            .max_minutes
            .is_some_and(|limit| job.limit_minutes > Some(limit))
        {
            Some("it asks for more time than its partition allows")
        } else if most < self.min_nodes || self.max_nodes.is_some_and(|limit| least > limit) {
            Some("its node count is outside its partition's limits")
        } else {
            None
        }
    }
}

/// Reads `scontrol --oneliner show partitions`, which holds no free text.
pub(super) fn read(text: &str) -> Partitions {
    let partition = |line: &str| {
        let value = |key: &str| line.split(' ').find_map(|word| word.strip_prefix(key));
        let partition = Partition {
            state: value("State=")?.to_owned(),
            max_minutes: value("MaxTime=").and_then(minutes),
            min_nodes: value("MinNodes=")
                .and_then(|count| count.parse().ok())
                .unwrap_or(0),
            max_nodes: value("MaxNodes=").and_then(|count| count.parse().ok()),
        };
        Some((value("PartitionName=")?.to_owned(), partition))
    };
    text.lines().filter_map(partition).collect()
}

/// `[days-]hours:minutes:seconds`.
fn minutes(text: &str) -> Option<u64> {
    let (days, time) = text.split_once('-').unwrap_or(("0", text));
    let mut parts = [days]
        .into_iter()
        .chain(time.split(':'))
        .map(|part| part.parse::<u32>().ok().map(u64::from));
    Some((parts.next()?? * 24 + parts.next()??) * 60 + parts.next()??)
}
