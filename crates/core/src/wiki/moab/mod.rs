//! Jobs as Slurm's `sched/wiki2` put them to Moab.

mod codes;
mod knowledge;
mod record;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, sync::Arc};

use bytes::Bytes;
pub use codes::{refusal_for_hold, refusal_for_misfit};
use foldhash::HashMap;
pub use knowledge::Knowledge;
use knowledge::Returns;
use record::{Gap, RecordForm};

use super::{HostFormat, JobQuery, Ledger, checksum::Crc};
use crate::{
    job::{
        JobId,
        texts::{JobTexts, Piece},
    },
    time::UnixSeconds,
};

/// A job that must wait is said to start no sooner than this from now.
const POSTPONEMENT_SECONDS: i64 = 30;

/// Answers GETJOBS, and keeps the jobs' records for the next time.
#[derive(Default)]
pub struct Replies {
    /// By whether the records are brief, and by what they fold.
    texts: HashMap<(bool, HostFormat), JobTexts<RecordForm>>,
}

/// The records of a reply.
pub struct JobReply {
    pub count: usize,
    pub length: usize,
    pub crc: Crc,
    /// What Moab knows once it has read the reply.
    pub knowledge: Knowledge,
    pieces: Vec<Arc<Piece<RecordForm>>>,
    filler: Filler,
    removals: String,
}

impl Replies {
    /// `earlier` is what Moab knows so far. `ledger` is what it was told before it was known to be Moab.
    pub fn jobs(
        &mut self,
        query: &JobQuery<'_>,
        host_format: HostFormat,
        earlier: &Arc<Knowledge>,
        ledger: &Ledger,
    ) -> JobReply {
        let form = |hidden_partitions: &[String]| RecordForm {
            is_brief: query.is_brief,
            host_format,
            hidden_partitions: hidden_partitions.to_vec(),
        };
        let pieces = if query.ids.is_some() {
            vec![Arc::new(Piece::of(
                &form(&[]),
                query.selected(),
                query.jobs,
            ))]
        } else {
            let texts = self.texts.entry((query.is_brief, host_format));
            let texts = texts.or_insert_with(|| JobTexts::new(form(query.hidden_partitions)));
            texts.of(query.jobs)
        };

        let filler = Filler {
            now: query.now,
            earlier: earlier.clone(),
        };
        let (length, crc, returns) = filler.measure(&pieces);
        let knowledge = earlier.after(query, ledger, returns);

        let vanished: Vec<_> = knowledge
            .vanished()
            .filter(|_| query.ids.is_none())
            .collect();
        let removal = |id| format!("#{id}:STATE=Removed;EXITCODE=0;");
        let removals: String = vanished.iter().map(removal).collect();
        JobReply {
            count: pieces.iter().map(|piece| piece.records).sum::<usize>() + vanished.len(),
            length: length + removals.len(),
            crc: crc.then(Crc::of(removals.as_bytes())),
            knowledge,
            pieces,
            filler,
            removals,
        }
    }
}

impl JobReply {
    /// Each part is made only when it is asked for, so a slow reader holds little memory.
    pub fn into_parts(self) -> impl Iterator<Item = Bytes> + Send {
        let filler = self.filler;
        let filled = move |piece: Arc<Piece<_>>| piece.filled(|gap, text| filler.fill(gap, text));
        self.pieces
            .into_iter()
            .map(filled)
            .chain([self.removals.into()])
    }
}

/// Fills the gaps of one reply.
struct Filler {
    now: UnixSeconds,
    earlier: Arc<Knowledge>,
}

impl Filler {
    /// The length and the CRC of the filled text, and the jobs in it that have come back to the queue.
    fn measure(&self, pieces: &[Arc<Piece<RecordForm>>]) -> (usize, Crc, BTreeMap<JobId, Returns>) {
        let mut length = 0;
        let mut crc = Crc::of(&[]);
        let mut returns = BTreeMap::new();

        // Most gaps of a reply get the same text.
        let mut text = Vec::new();
        let mut last_filling = (Vec::new(), Crc::of(&[]));
        for (stretch_length, stretch_crc, gap) in pieces.iter().flat_map(|piece| piece.outline()) {
            length += stretch_length;
            crc = crc.then(*stretch_crc);
            let Some(gap) = gap else { continue };

            text.clear();
            self.fill(gap, &mut text);
            if text != last_filling.0 {
                last_filling = (text.clone(), Crc::of(&text));
            }
            length += text.len();
            crc = crc.then(last_filling.1);

            if let Gap::Rejection {
                id, returns: count, ..
            } = gap
            {
                returns.insert(*id, *count);
            }
        }
        (length, crc, returns)
    }

    fn fill(&self, gap: &Gap, text: &mut Vec<u8>) {
        let number = match gap {
            Gap::Postponed { not_before } => not_before
                .0
                .max(self.now.0.saturating_add(POSTPONEMENT_SECONDS)),
            Gap::SecondsSince(time) => self.now.seconds_since(*time).max(0),
            Gap::Rejection { id, returns, .. } if self.earlier.has_heard_of(*id, *returns) => {
                return;
            }
            Gap::Rejection { field, .. } => return text.extend_from_slice(field.as_bytes()),
        };
        text.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
    }
}
