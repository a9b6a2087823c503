//! What is tried next for each node of a broadcast, without I/O.

use std::collections::BTreeMap;

use wikigate_core::hostlist::Name;
use wikigate_wire::broadcast::{Delivery, Mode};

const SURVEYED_AT_ONCE: usize = 256;

/// A node moves down this list until it has the file, cannot write it, or runs out of stages.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Stage {
    Survey,
    /// With no forwarder in between, what happens is the node's own doing.
    DirectSurvey,
    Transfer,
    /// Down a tree in reverse order, in which the forwarders that failed are leaves.
    SecondTransfer,
    DirectTransfer,
}

pub(super) struct Schedule {
    /// The most copies that the source sends directly at one time.
    direct_transfers_at_once: usize,
    waiting: BTreeMap<Stage, Vec<Name>>,
    /// How many nodes of each stage have no result yet.
    running: BTreeMap<Stage, usize>,
    finished: BTreeMap<Name, Delivery>,
}

impl Stage {
    pub fn mode(self) -> Mode {
        match self {
            Self::Survey | Self::DirectSurvey => Mode::Survey,
            Self::Transfer | Self::SecondTransfer => Mode::Transfer,
            Self::DirectTransfer => Mode::Direct,
        }
    }

    fn after(self, delivery: &Delivery) -> Option<Self> {
        match (self, delivery) {
            (Self::Survey | Self::DirectSurvey, Delivery::Lacking) => Some(Self::Transfer),
            (Self::Survey, Delivery::Missed(_)) => Some(Self::DirectSurvey),
            (Self::Transfer, Delivery::Missed(_)) => Some(Self::SecondTransfer),
            (Self::SecondTransfer, Delivery::Missed(_)) => Some(Self::DirectTransfer),
            _ => None,
        }
    }
}

impl Schedule {
    pub fn new(names: Vec<Name>, direct_transfers_at_once: usize) -> Self {
        Self {
            direct_transfers_at_once,
            waiting: BTreeMap::from([(Stage::Survey, names)]),
            running: BTreeMap::new(),
            finished: BTreeMap::new(),
        }
    }

    /// Takes the nodes that can set out now, as one pass for each stage.
    pub fn start_passes(&mut self) -> Vec<(Stage, Vec<Name>)> {
        let mut passes = Vec::new();

        for (&stage, waiting) in &mut self.waiting {
            let limit = match stage {
                Stage::DirectSurvey => SURVEYED_AT_ONCE,
                Stage::DirectTransfer => self.direct_transfers_at_once,
                _ => usize::MAX,
            };
            let running = self.running.entry(stage).or_default();
            let count = waiting.len().min(limit - *running);
            *running += count;

            let mut names = waiting.split_off(waiting.len() - count);
            names.sort();
            if stage == Stage::SecondTransfer {
                names.reverse();
            }

            passes.extend((count > 0).then_some((stage, names)));
        }

        passes
    }

    /// Takes the one result that a pass gives for each of its nodes.
    pub fn record(&mut self, stage: Stage, name: Name, delivery: Delivery) {
        self.running.entry(stage).and_modify(|count| *count -= 1);

        if let Some(next) = stage.after(&delivery) {
            self.waiting.entry(next).or_default().push(name);
        } else {
            self.finished.insert(name, delivery);
        }
    }

    pub fn into_deliveries(self) -> BTreeMap<Name, Delivery> {
        self.finished
    }
}

#[cfg(test)]
mod tests {
    use wikigate_core::hostlist::Hostlist;

    use super::*;

    fn names(hostlist: &str) -> Vec<Name> {
        hostlist.parse::<Hostlist>().unwrap().names()
    }

    fn record(schedule: &mut Schedule, stage: Stage, hostlist: &str, delivery: &Delivery) {
        for name in names(hostlist) {
            schedule.record(stage, name, delivery.clone());
        }
    }

    #[test]
    fn the_nodes_that_have_answered_do_not_wait_for_one_that_has_not() {
        let mut schedule = Schedule::new(names("n[1-4]"), 16);
        assert_eq!(schedule.start_passes(), [(Stage::Survey, names("n[1-4]"))]);

        record(&mut schedule, Stage::Survey, "n4,n2", &Delivery::Lacking);
        record(&mut schedule, Stage::Survey, "n3", &Delivery::Unchanged);
        assert_eq!(schedule.start_passes(), [(Stage::Transfer, names("n2,n4"))]);
        assert_eq!(schedule.start_passes(), []);

        record(&mut schedule, Stage::Survey, "n1", &Delivery::Lacking);
        assert_eq!(schedule.start_passes(), [(Stage::Transfer, names("n1"))]);
    }

    #[test]
    fn missed_nodes_get_a_reversed_tree_and_then_a_few_at_a_time_a_direct_copy() {
        let missed = Delivery::Missed("timed out".into());
        let mut schedule = Schedule::new(names("n[1-3]"), 2);

        for (stage, order, delivery) in [
            (Stage::Survey, "n[1-3]", &missed),
            (Stage::DirectSurvey, "n[1-3]", &Delivery::Lacking),
            (Stage::Transfer, "n[1-3]", &missed),
            (Stage::SecondTransfer, "n3,n2,n1", &missed),
            (Stage::DirectTransfer, "n[1-2]", &Delivery::Written),
            (Stage::DirectTransfer, "n3", &missed),
        ] {
            assert_eq!(schedule.start_passes(), [(stage, names(order))]);
            assert_eq!(schedule.start_passes(), []);
            record(&mut schedule, stage, order, delivery);
        }

        assert_eq!(schedule.start_passes(), []);
        let deliveries: Vec<_> = schedule.into_deliveries().into_values().collect();
        assert_eq!(deliveries, [Delivery::Written, Delivery::Written, missed]);
    }
}
