//! What an attempt's steps leave on the node, until the gateway has stored the job's end.

use std::{collections::HashMap, sync::Mutex};

use tokio::task::spawn_blocking;
use wikigate_host::lock;
use wikigate_wire::launch::Attempt;

use super::{
    container::Cgroup,
    state::{StepFiles, StepRecord},
    user_folder::JobFolder,
};

#[derive(Default)]
pub(super) struct Leftovers(Mutex<HashMap<Attempt, OfAttempt>>);

#[derive(Default)]
struct OfAttempt {
    job_cgroup: Option<Cgroup>,
    /// The job's `TMPDIR`, if some step would leave it behind.
    job_folder: Option<JobFolder>,
    files: Vec<StepFiles>,
}

impl Leftovers {
    /// The cgroup that all steps of an attempt are in. The first step chooses it.
    pub fn job_cgroup(&self, attempt: Attempt, choice: Cgroup) -> Cgroup {
        let mut all = lock(&self.0);
        let chosen = &mut all.entry(attempt).or_default().job_cgroup;
        chosen.get_or_insert(choice).clone()
    }

    pub fn add(&self, files: &StepFiles, record: &StepRecord) {
        let workspace = &record.workspace;
        let mut all = lock(&self.0);
        let left = all.entry(record.attempt).or_default();

        left.files.push(files.clone());
        if left.job_cgroup.is_none() {
            left.job_cgroup = workspace.cgroup.as_ref().map(Cgroup::of_its_job);
        }
        if !workspace.ends_job {
            left.job_folder.clone_from(&workspace.job_folder);
        }
    }

    /// For an attempt whose only supervisor keeps them for its next script.
    pub fn disown(&self, attempt: Attempt) {
        lock(&self.0).remove(&attempt);
    }

    pub fn remove(&self, attempt: Attempt) {
        let Some(left) = lock(&self.0).remove(&attempt) else {
            return;
        };

        if let Some(folder) = left.job_folder {
            spawn_blocking(move || {
                if let Err(error) = folder.remove() {
                    tracing::warn!(%error, "the TMPDIR of job {attempt} is not removed");
                }
            });
        }
        if let Err(error) = left.files.iter().try_for_each(StepFiles::remove) {
            tracing::warn!(%error, "the files of job {attempt} are not removed");
        }
        if let Some(cgroup) = left.job_cgroup {
            // It may never have been made, or have a process that cannot be killed.
            let _ = cgroup.remove();
        }
    }
}
