//! Supervisors that have just run a short script, and wait a moment for another like it.
//!
//! To load two programs and to make their cgroups and files costs several times as much as all the
//! rest of such a job. The shim has become the user and sits in a cgroup with the job's limits, so
//! the next script must agree with the last in all that.

use std::{
    sync::Mutex,
    time::{Duration, Instant},
};

use tokio::{sync::Notify, time::sleep};
use wikigate_host::lock;
use wikigate_wire::{
    launch::{Attempt, Launch, Rlimits},
    link::NodeShare,
};

use super::supervision::Supervised;

/// The user's account is looked up for the first script only, so a supervisor is given scripts for
/// no longer than this.
const USED_FOR: Duration = Duration::from_secs(5);
/// A supervisor waits for at least this long, and at most for twice as long.
const WAITS_FOR: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct WaitingSupervisors {
    all: Mutex<Vec<(Instant, Supervised)>>,
    has_any: Notify,
    last_script_at: Mutex<Option<Instant>>,
}

/// Which scripts a supervisor may take after its first.
pub(super) struct Terms {
    user: String,
    uid: Option<u32>,
    gid: Option<u32>,
    rlimits: Rlimits,
    share: NodeShare,
    until: Instant,
}

impl Terms {
    pub fn after(launch: &Launch, share: NodeShare) -> Self {
        Self {
            user: launch.user.clone(),
            uid: launch.uid,
            gid: launch.context.gid,
            rlimits: launch.context.rlimits.clone(),
            share,
            until: Instant::now() + USED_FOR,
        }
    }

    pub fn have_lapsed(&self) -> bool {
        Instant::now() >= self.until
    }

    fn admit(&self, launch: &Launch, share: &NodeShare) -> bool {
        self.share == *share
            && self.user == launch.user
            && self.uid == launch.uid
            && self.gid == launch.context.gid
            && self.rlimits == launch.context.rlimits
            && !self.have_lapsed()
    }
}

impl WaitingSupervisors {
    /// Notes that a script has come, and says whether another is likely to follow it. A job that
    /// comes alone keeps nothing on the node past its end.
    pub fn note_script(&self, attempt: Attempt) -> bool {
        let last = lock(&self.last_script_at).replace(Instant::now());
        attempt.task.is_some() || last.is_some_and(|last| last.elapsed() < WAITS_FOR)
    }

    pub fn add(&self, supervised: Supervised) {
        lock(&self.all).push((Instant::now(), supervised));
        self.has_any.notify_one();
    }

    /// A supervisor's file holds the end of its last script for as long as that attempt `is_known`.
    pub fn take(
        &self,
        launch: &Launch,
        share: &NodeShare,
        is_known: impl Fn(Attempt) -> bool,
    ) -> Option<Supervised> {
        let is_suitable = |(_, last): &mut (Instant, Supervised)| {
            let terms = last.terms.as_ref();
            terms.is_some_and(|terms| terms.admit(launch, share))
                && !is_known(last.record.attempt)
                && last.is_ready()
        };

        let mut all = lock(&self.all);
        let position = all.iter_mut().position(is_suitable)?;
        Some(all.swap_remove(position).1)
    }

    /// Returns those that have waited long enough, as soon as there may be any.
    pub async fn overdue(&self) -> Vec<Supervised> {
        if lock(&self.all).is_empty() {
            self.has_any.notified().await;
        }
        sleep(WAITS_FOR).await;

        let mut all = lock(&self.all);
        let overdue = all.extract_if(.., |(since, _)| since.elapsed() >= WAITS_FOR);
        overdue.map(|(_, supervised)| supervised).collect()
    }
}
