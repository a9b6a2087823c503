//! How the readings of one interval become its sample.

use wikigate_core::{
    inventory::{Amounts, State, Totals},
    time::UnixSeconds,
};

use crate::api::{Extreme, Measure, Sample, Utilisation};

impl Sample {
    /// A sample of one reading.
    pub(super) fn of(totals: &Totals, interval_start: UnixSeconds, read_at: UnixSeconds) -> Self {
        let [draining, drained, down] = outages(totals);

        Self {
            at: interval_start.timestamp(),
            read_at: Some(read_at.timestamp()),
            nodes: totals.nodes,
            draining,
            drained,
            down,
            cpus: utilisation([totals.cpus]),
            memory_mb: utilisation([totals.memory_mb]),
            gpus: utilisation(totals.gpus.iter().map(|gpus| gpus.amounts)),
            extremes: Vec::new(),
        }
    }

    /// Takes the figures of a further reading, and keeps the extremes of all so far.
    pub(super) fn follow_with(&mut self, reading: Self) {
        let mut extremes = Vec::new();
        for (before, after) in self.values().into_iter().zip(reading.values()) {
            let known = self
                .extremes
                .iter()
                .filter(|it| it.measure == after.measure);
            let values = known.copied().chain([before, after]);

            // Of equal values, the first is kept.
            let lowest = values.clone().min_by(|a, b| a.value.total_cmp(&b.value));
            let highest = values.min_by(|a, b| b.value.total_cmp(&a.value));
            if lowest != highest {
                extremes.extend(lowest.into_iter().chain(highest));
            }
        }
        extremes.sort_by_key(|extreme| extreme.at);

        // Another replica may have saved a later reading already.
        if reading.read_at >= self.read_at {
            *self = reading;
        }
        self.extremes = extremes;
    }

    /// Each measure as it was last read.
    fn values(&self) -> [Extreme; 6] {
        let at = self.read_at.unwrap_or(self.at);
        let values = [
            (Measure::Draining, self.draining as f64),
            (Measure::Drained, self.drained as f64),
            (Measure::Down, self.down as f64),
            (Measure::CpusPercent, percent(self.cpus)),
            (Measure::MemoryPercent, percent(self.memory_mb)),
            (Measure::GpusPercent, percent(self.gpus)),
        ];
        values.map(|(measure, value)| Extreme { at, measure, value })
    }
}

/// How many nodes are draining, drained and down.
pub(super) fn outages(totals: &Totals) -> [u64; 3] {
    let states = [State::Draining, State::Drained, State::Down];
    states.map(|state| totals.states.get(&state).copied().unwrap_or(0))
}

fn utilisation(parts: impl IntoIterator<Item = Amounts>) -> Utilisation {
    let mut sum = Utilisation::default();
    for part in parts {
        sum.total = sum.total.saturating_add(part.total);
        sum.allocated = sum.allocated.saturating_add(part.allocated);
    }
    sum
}

/// To one decimal place.
fn percent(Utilisation { total, allocated }: Utilisation) -> f64 {
    (1000.0 * allocated as f64 / total.max(1) as f64).round() / 10.0
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reading(second: i64, down: u64) -> Sample {
        let totals = Totals {
            states: [(State::Down, down)].into(),
            ..Totals::default()
        };
        Sample::of(&totals, UnixSeconds(0), UnixSeconds(second))
    }

    #[test]
    fn a_short_outage_is_kept_with_the_time_at_which_it_began() {
        let mut sample = reading(0, 1);
        for (second, down) in [(69, 1), (70, 40), (80, 40), (90, 2), (299, 2), (200, 3)] {
            sample.follow_with(reading(second, down));
        }

        let summary = |it: &Extreme| (it.measure, it.at.as_second(), it.value);
        let extremes: Vec<_> = sample.extremes.iter().map(summary).collect();
        assert_eq!(
            extremes,
            [(Measure::Down, 69, 1.0), (Measure::Down, 70, 40.0)]
        );
        assert_eq!((sample.down, sample.read_at), (2, reading(299, 2).read_at));
    }
}
