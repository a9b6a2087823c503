//! All the branches below one machine.

use std::sync::Arc;

use tokio::{sync::mpsc, task::JoinSet};
use wikigate_wire::broadcast::Plan;

use super::{
    branch::{Branch, Feed, Finding},
    pace::Pace,
    tree,
};

const WAITING_FINDINGS: usize = 1024;

/// Dropping it closes every link below this machine.
pub(super) struct Fan {
    findings: mpsc::Receiver<Finding>,
    branches_not_slow: usize,
    _branches: JoinSet<()>,
}

impl Fan {
    pub fn open(feed: &Arc<Feed>, plan: Plan) -> Self {
        let (found, findings) = mpsc::channel(WAITING_FINDINGS);
        let branches = tree::branches(plan.below);
        let count = branches.len();

        let mut tasks = JoinSet::new();
        for targets in branches {
            let pace = Pace::new(feed.blocks.size(), plan.options.timeout, count);
            let branch = Branch::new(feed.clone(), plan.options, targets, pace, found.clone());
            tasks.spawn(branch.run(plan.precedence.clone()));
        }

        Self {
            findings,
            branches_not_slow: count,
            _branches: tasks,
        }
    }

    /// Returns `None` once every branch is done. Nothing is lost if the call is cancelled.
    pub async fn next(&mut self) -> Option<Finding> {
        loop {
            let finding = self.findings.recv().await?;

            // This machine's own link is to blame only if every branch suspects it.
            if matches!(finding, Finding::SlowToSend) {
                self.branches_not_slow = self.branches_not_slow.saturating_sub(1);
                if self.branches_not_slow > 0 {
                    continue;
                }
            }

            return Some(finding);
        }
    }
}
