//! Keeps a write from taking effect after its caller was told that it timed out.

use std::sync::{Arc, OnceLock};

use super::{Error, Result};

tokio::task_local! {
    static CURRENT: CommitGate;
}

/// Decides a race once: either a request's work passes the gate and is waited for, or the gate
/// closes and the work changes nothing.
#[derive(Debug, Clone, Default)]
pub struct CommitGate(Arc<OnceLock<Decision>>);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Decision {
    Passed,
    Closed,
}

impl CommitGate {
    /// The gate of the request that this task works for. Other work gets one that nobody closes.
    pub fn current() -> Self {
        CURRENT.try_with(Self::clone).unwrap_or_default()
    }

    /// Makes this the current gate of `work`.
    pub fn scope<F: Future>(self, work: F) -> impl Future<Output = F::Output> {
        CURRENT.scope(self, work)
    }

    /// Comes just before a step that cannot be undone. Every commit calls it, and so must whoever
    /// changes something outside the database.
    pub fn pass(&self) -> Result<()> {
        self.0.get_or_init(|| Decision::Passed);
        self.require_open()
    }

    /// Refuses work that could never pass, and decides nothing.
    pub(super) fn require_open(&self) -> Result<()> {
        match self.0.get() {
            Some(Decision::Closed) => Err(Error::Abandoned),
            _ => Ok(()),
        }
    }

    /// Returns false if it is too late, because the work has passed.
    pub fn close(&self) -> bool {
        *self.0.get_or_init(|| Decision::Closed) == Decision::Closed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_passes_a_closed_gate() {
        let gate = CommitGate::default();
        assert!(gate.close());
        assert!(matches!(gate.pass(), Err(Error::Abandoned)));
    }

    #[test]
    fn work_that_has_begun_to_commit_may_finish() {
        let gate = CommitGate::default();
        gate.pass().unwrap();
        assert!(!gate.close());
        assert!(gate.pass().is_ok());
    }
}
