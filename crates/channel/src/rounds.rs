//! The gateway's side of checkpoint rounds.

use serde::{Deserialize, Serialize};

use crate::Part;

/// A round's number, from 1. It is also that of the checkpoint which the round makes.
pub type Round = u64;

/// A step's latest round. It is all that a node is told, so a node that has missed any number of
/// changes catches up from the next. Its JSON form is a store format.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rounds {
    pub number: Round,
    pub phase: Phase,
    /// The ranks stay in their saves, since the job is stopped afterwards.
    pub stops: bool,
    /// It binds even if its round is abandoned: some rank may have been told yes already. No node can
    /// miss two, since each needs every node's count.
    pub decision: Option<Decision>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Phase {
    Counting,
    Saving,
    Copying,
    Committed,
    #[default]
    Abandoned,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Decision {
    pub round: Round,
    /// The number of the `due` that says yes.
    pub due: u64,
}

/// How far one node has come in a round.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Answer {
    pub round: Round,
    pub standing: Standing,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Standing {
    Counted(u64),
    Saved,
    /// A part for each of the node's ranks, which is on its own disk and on its partner's.
    Stored(Vec<Part>),
    Failed(String),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Verdict {
    /// With the position of the first node that has not answered.
    WaitingFor(usize),
    Advanced,
    /// With a part for each rank.
    Committed(Vec<Part>),
    Failed {
        node: usize,
        why: String,
    },
}

impl Rounds {
    pub fn is_open(&self) -> bool {
        !matches!(self.phase, Phase::Committed | Phase::Abandoned)
    }

    /// `number` must be higher than any before.
    pub fn begin(&mut self, number: Round, stops: bool) {
        self.number = number;
        self.phase = Phase::Counting;
        self.stops = stops;
    }

    pub fn abandon(&mut self) {
        self.phase = Phase::Abandoned;
    }

    /// Takes each node's last answer in an open round, in the order of the ranks.
    pub fn hear<'a>(&mut self, answers: impl Iterator<Item = Option<&'a Answer>>) -> Verdict {
        let mut awaited = None;
        let mut highest_due = 0;
        let mut stored = Vec::new();

        for (node, answer) in answers.enumerate() {
            let answer = answer.filter(|answer| answer.round == self.number);
            match (answer.map(|answer| &answer.standing), self.phase) {
                (Some(Standing::Failed(why)), _) => {
                    self.abandon();
                    return Verdict::Failed {
                        node,
                        why: why.clone(),
                    };
                }
                (Some(Standing::Counted(due)), Phase::Counting) => {
                    highest_due = highest_due.max(*due)
                }
                (Some(Standing::Saved), Phase::Saving) => {}
                (Some(Standing::Stored(parts)), Phase::Copying) => stored.push(parts),
                _ => awaited = awaited.or(Some(node)),
            }
        }
        if let Some(node) = awaited {
            return Verdict::WaitingFor(node);
        }

        match self.phase {
            Phase::Counting => {
                let due = highest_due.saturating_add(1);
                self.decision = Some(Decision {
                    round: self.number,
                    due,
                });
                self.phase = Phase::Saving;
                Verdict::Advanced
            }
            Phase::Saving => {
                self.phase = Phase::Copying;
                Verdict::Advanced
            }
            Phase::Copying => {
                self.phase = Phase::Committed;
                Verdict::Committed(stored.into_iter().flatten().cloned().collect())
            }
            Phase::Committed | Phase::Abandoned => Verdict::WaitingFor(0),
        }
    }
}
