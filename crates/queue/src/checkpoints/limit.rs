//! Saving and requeueing a job that is near its time limit.

use wikigate_core::job::Phase;

use super::Purpose;
use crate::Queue;

/// A job that never resumes what it has saved would be requeued for ever. It gets a few tries, since
/// a checkpoint can also be lost.
const MAX_FRUITLESS_ATTEMPTS: u32 = 3;

impl Queue {
    /// Each step gets one order, so a step that ends just now does not use up that of the next.
    pub(super) fn warn_of_limit(&mut self, id: u32, step: u64) {
        let Some(record) = self.records.get(&id) else {
            return;
        };
        let Some(saving) = self.saving(id) else {
            return;
        };
        let may_restart = record.restartable && record.phase() == Phase::Running;
        if !may_restart || saving.steps_near_limit.contains(&step) {
            return;
        }

        let is_first_warning = saving.steps_near_limit.is_empty();
        let earlier = record.checkpoints.fruitless_attempts;
        let fruitless_attempts = match saving.has_resumed {
            true => 0,
            false => earlier.saturating_add(is_first_warning.into()),
        };
        let is_stopping_round = saving
            .open_round()
            .is_some_and(|latest| latest.purpose.stops());

        self.edit_saving(id, |saving| {
            saving.steps_near_limit.insert(step);
        });
        self.edit_checkpoints(id, |checkpoints| {
            checkpoints.fruitless_attempts = fruitless_attempts;
        });

        if fruitless_attempts > MAX_FRUITLESS_ATTEMPTS {
            let why = "it runs to its time limit, since it has not resumed from its last saves";
            return self.note(id, "fail-checkpoint", why.into());
        }

        // The copies of another round could take longer than the job has left.
        if !is_stopping_round {
            self.abandon_round(id);
        }
        self.note(id, "checkpoint-job", "it is near its time limit".into());
        self.order(id, Purpose::SaveAndStop);
    }
}
