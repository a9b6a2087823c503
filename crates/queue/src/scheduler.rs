//! The order of the waiting jobs, and which of them the nodes in service could run.
//!
//! Each answer to that question was found from the few largest nodes of each class: its breadth.
//! A node that comes or goes further down its class cannot change the answer, so on a large
//! cluster most changes touch no job at all.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use wikigate_core::{
    hostlist::Name,
    job::{JobId, PendingReason},
    time::UnixSeconds,
};

use crate::{Record, ledger::News, record::Turn};

/// What was found out about a waiting job that nobody holds.
#[derive(Clone, PartialEq)]
pub(crate) enum Verdict {
    Runnable {
        breadth: usize,
    },
    NoNodes {
        breadth: usize,
    },
    NotBefore(UnixSeconds),
    /// It waits for other jobs, and is looked at again when they change.
    Blocked(PendingReason),
}

#[derive(Default)]
pub(crate) struct Scheduler {
    verdicts: BTreeMap<JobId, (Verdict, Turn, Vec<Name>)>,
    runnable: BTreeSet<(Turn, JobId)>,
    runnable_by_breadth: BTreeSet<(usize, JobId)>,
    blocked_by_breadth: BTreeSet<(usize, JobId)>,
    by_begin_time: BTreeSet<(UnixSeconds, JobId)>,
    by_required_node: HashMap<Name, BTreeSet<JobId>>,
    /// The jobs whose verdicts are missing or may be out of date.
    to_review: BTreeSet<JobId>,
    /// The job that found no room, if nothing has been freed since.
    waits_for_room: Option<JobId>,
}

impl Scheduler {
    pub fn obstacle(&self, id: JobId) -> Option<PendingReason> {
        match &self.verdicts.get(&id)?.0 {
            Verdict::Runnable { .. } => None,
            Verdict::NoNodes { .. } => Some(PendingReason::NoNodes),
            Verdict::NotBefore(_) => Some(PendingReason::BeginTime),
            Verdict::Blocked(hold) => Some(hold.clone()),
        }
    }

    /// Has a job looked at, unless it has stopped waiting by then.
    pub fn reconsider(&mut self, id: JobId) {
        self.to_review.insert(id);
        self.waits_for_room.take_if(|waiting| *waiting == id);
    }

    pub fn take_news(&mut self, news: News, now: UnixSeconds) {
        if news.has_more_room {
            self.waits_for_room = None;
        }

        let touched = [
            (news.joined, &mut self.blocked_by_breadth),
            (news.left, &mut self.runnable_by_breadth),
        ];
        for (rank, by_breadth) in touched {
            if let Some(rank) = rank {
                let broader = by_breadth.split_off(&(rank + 1, JobId::default()));
                self.to_review.extend(broader.into_iter().map(|(_, id)| id));
            }
        }

        let pinned = news
            .nodes
            .iter()
            .filter_map(|node| self.by_required_node.get(node));
        self.to_review.extend(pinned.flatten());

        let due = self
            .by_begin_time
            .iter()
            .take_while(|(time, _)| *time <= now);
        self.to_review.extend(due.map(|(_, id)| id));
    }

    pub fn next_to_review(&self) -> Option<JobId> {
        self.to_review.first().copied()
    }

    pub fn set_verdict(&mut self, record: &Record, verdict: Verdict) {
        let id = record.id();
        self.remove(id);

        match verdict {
            Verdict::Runnable { breadth } => {
                self.runnable.insert((record.turn(), id));
                self.runnable_by_breadth.insert((breadth, id))
            }
            Verdict::NoNodes { breadth } => self.blocked_by_breadth.insert((breadth, id)),
            Verdict::NotBefore(time) => self.by_begin_time.insert((time, id)),
            Verdict::Blocked(_) => false,
        };

        let required = record.request.required();
        for node in &required {
            self.by_required_node
                .entry(node.clone())
                .or_default()
                .insert(id);
        }
        self.verdicts.insert(id, (verdict, record.turn(), required));
    }

    pub fn remove(&mut self, id: JobId) {
        self.to_review.remove(&id);
        let Some((verdict, turn, required)) = self.verdicts.remove(&id) else {
            return;
        };

        match verdict {
            Verdict::Runnable { breadth } => {
                self.runnable.remove(&(turn, id));
                self.runnable_by_breadth.remove(&(breadth, id))
            }
            Verdict::NoNodes { breadth } => self.blocked_by_breadth.remove(&(breadth, id)),
            Verdict::NotBefore(time) => self.by_begin_time.remove(&(time, id)),
            Verdict::Blocked(_) => false,
        };
        for node in required {
            if let Some(pinned) = self.by_required_node.get_mut(&node) {
                pinned.remove(&id);
            }
        }
    }

    /// The job whose turn it is, if it is worth a try. None passes an earlier job that may turn out
    /// to be runnable.
    pub fn next_to_start(&self) -> Option<JobId> {
        let (turn, first) = *self.runnable.first()?;

        // No job's turn is earlier than its number.
        let latest_ahead = first.max(JobId::from(turn.number));
        let is_certain = self
            .next_to_review()
            .is_none_or(|unknown| unknown > latest_ahead);
        (is_certain && self.waits_for_room != Some(first)).then_some(first)
    }

    pub fn note_no_room(&mut self, id: JobId) {
        self.waits_for_room = Some(id);
    }
}
