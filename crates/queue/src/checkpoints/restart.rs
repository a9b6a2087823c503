//! What the ranks of a restarted job resume from.

use wikigate_core::hostlist::Name;
use wikigate_wire::{
    checkpoint::{ChannelReport, Origin, Restore, Source},
    link::ToAgent,
};

use super::{Purpose, stored::Checkpoint};
use crate::{Holder, Queue, Record, agents::reason_from_agent, record::Outcome};

impl Queue {
    /// The answer to a node that asks. A job that is being stopped may just have lost its checkpoint,
    /// and its remaining ranks must not start afresh beside those that have resumed.
    pub(super) fn origin(
        &self,
        record: &Record,
        node: &Name,
        report: &ChannelReport,
    ) -> Option<Origin> {
        if report.restore != Restore::Asking || self.is_stopping(record.id) {
            return None;
        }
        let Some(checkpoint) = checkpoint_for(record, report) else {
            return Some(Origin::Beginning);
        };

        let source = |rank| {
            let member = checkpoint.layout.member_with(rank)?;
            let mut holders = [member.node.clone(), member.partner.clone()];
            holders.sort_by_key(|holder| (holder != node, !self.is_ready(holder)));

            let part = checkpoint.parts.get(rank as usize)?.clone();
            Some(Source {
                rank,
                part,
                holders,
            })
        };
        Some(Origin::Checkpoint {
            access: checkpoint.layout.access(record.id, checkpoint.number),
            sources: report.ranks.clone().map_while(source).collect(),
            patience: self.checkpoint_timeout,
        })
    }

    pub(super) fn follow_restart(&mut self, id: u32, report: &ChannelReport) {
        let Some(record) = self.records.get(&id).filter(|_| !self.is_stopping(id)) else {
            return;
        };
        let number = checkpoint_for(record, report).map(|checkpoint| checkpoint.number);

        match (&report.restore, number) {
            (Restore::Asking, _) => self.announce_restart(id, report, number),
            (Restore::Lost(why), Some(number)) => {
                let why = format!("checkpoint {number} is lost: {}", reason_from_agent(why));
                self.discard(id, number);
                self.restart_again(id, why);
            }
            (Restore::OutOfReach(why), Some(number)) => {
                let why = reason_from_agent(why);
                let why = format!(
                    "checkpoint {number} is out of reach, so the job is held until `wikigate release {id}`: {why}"
                );
                if let Some(record) = self.records.get_mut(&id) {
                    record.holder = Some(Holder::Owner);
                }
                self.restart_again(id, why);
            }
            _ => {}
        }
    }

    fn announce_restart(&mut self, id: u32, report: &ChannelReport, number: Option<u64>) {
        let is_first = self.hearing(id).announced.insert(report.step);
        if !is_first {
            return;
        }

        match number {
            Some(number) => self.resume_from(id, number),
            None => {
                let text = format!(
                    "this command has no checkpoint of {} ranks, so it starts from the beginning",
                    report.size
                );
                self.tell(id, "start-afresh", text);
            }
        }
    }

    fn resume_from(&mut self, id: u32, number: u64) {
        let text = format!("restoring checkpoint {number}");
        self.tell(id, "restore-checkpoint", text);

        self.edit_saving(id, |saving| saving.has_resumed = true);
        self.edit_checkpoints(id, |checkpoints| checkpoints.failure = None);

        // What made the job restart may have cost a copy, or its node may be about to go.
        self.order(id, Purpose::Routine);
    }

    fn discard(&mut self, id: u32, number: u64) {
        self.edit_checkpoints(id, |checkpoints| {
            checkpoints
                .whole
                .retain(|checkpoint| checkpoint.number != number);
            checkpoints.last.take_if(|last| last.number == number);
        });
        self.update_holdings(id);
    }

    /// Some ranks may have resumed already, so all must start again.
    fn restart_again(&mut self, id: u32, why: String) {
        self.edit_checkpoints(id, |checkpoints| checkpoints.failure = Some(why.clone()));
        self.note(id, "fail-restore", why.clone());
        self.stop(id, Outcome::NotRestored(why));
    }

    /// Puts a line in the history, and in the job's standard error.
    fn tell(&mut self, id: u32, action: &'static str, text: String) {
        let Some(record) = self.records.get(&id) else {
            return;
        };

        let notice = ToAgent::Notice(record.attempt(), format!("job {id}: {text}"));
        let first_node = record.run().and_then(|run| run.allocation.nodes().next());
        self.changes
            .messages
            .extend(first_node.map(|node| (node.clone(), notice)));
        self.note(id, action, text);
    }
}

fn checkpoint_for<'a>(record: &'a Record, report: &ChannelReport) -> Option<&'a Checkpoint> {
    let fits = |checkpoint: &&Checkpoint| {
        Some(checkpoint.layout.name) == report.name
            && checkpoint.parts.len() == report.size as usize
    };
    record.checkpoints.whole.iter().find(fits)
}
