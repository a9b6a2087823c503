//! What a step has on the node besides its processes.

use std::{
    io,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};
use wikigate_host::random_hex;
use wikigate_wire::launch::{Launch, Work};

use super::{
    container::Cgroup,
    user_folder::{JobFolder, Owner},
};

/// Its JSON form is a store format.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Workspace {
    /// A folder of the user's. It lasts as long as the shim.
    pub folder: PathBuf,
    /// For ranks, another such folder, in memory.
    pub shared_memory: Option<PathBuf>,
    pub cgroup: Option<Cgroup>,
    /// The cgroup of the job that the shim has run before, if it must move from there.
    pub last_cgroup: Option<Cgroup>,
    /// The job ends with this step.
    pub ends_job: bool,
    pub owner: Owner,
    pub job_folder: Option<JobFolder>,
    /// That of the shim's last script, which may have left it unused.
    pub last_job_folder: Option<JobFolder>,
}

impl Workspace {
    pub fn new(
        launch: &Launch,
        job_folder: JobFolder,
        cgroup: Option<Cgroup>,
        ends_job: bool,
    ) -> io::Result<Self> {
        let name = format!("wikigate-job-{}", random_hex(12)?);
        let has_ranks = matches!(launch.work, Work::Ranks(..));

        Ok(Self {
            folder: job_folder.path.with_file_name(&name),
            shared_memory: has_ranks.then(|| Path::new("/dev/shm").join(name)),
            cgroup,
            last_cgroup: None,
            ends_job,
            owner: job_folder.owner,
            job_folder: Some(job_folder),
            last_job_folder: None,
        })
    }

    /// For the next script of the same shim.
    pub fn next(&self, job_folder: JobFolder, cgroup: Option<Cgroup>) -> Self {
        let last_cgroup = self.cgroup.as_ref().filter(|_| self.cgroup != cgroup);
        Self {
            last_cgroup: last_cgroup.map(Cgroup::of_its_job),
            cgroup,
            job_folder: Some(job_folder),
            last_job_folder: self.job_folder.clone(),
            ..self.clone()
        }
    }

    /// Those in which the step may have a process.
    pub fn job_cgroups(&self) -> impl Iterator<Item = Cgroup> {
        let own = self.cgroup.as_ref().map(Cgroup::of_its_job);
        own.into_iter().chain(self.last_cgroup.clone())
    }

    pub fn remove_folders(&self) {
        self.remove(&self.folder);
        self.shared_memory.iter().for_each(|it| self.remove(it));
        if self.ends_job {
            let job_folders = self.job_folder.iter().chain(&self.last_job_folder);
            job_folders.for_each(|it| self.remove(&it.path));
        }
    }

    /// Removes all but what the shim's next script can use.
    pub fn remove_used_job_folder(&self) {
        if let Some(folder) = self.job_folder.as_ref().filter(|it| !it.is_unused()) {
            self.remove(&folder.path);
        }
    }

    /// Does what a supervisor that was killed has left undone. It may take seconds, and fails if
    /// a process cannot be killed.
    pub fn destroy(&self) -> io::Result<()> {
        let killed = self
            .cgroup
            .iter()
            .chain(&self.last_cgroup)
            .try_for_each(Cgroup::destroy);
        self.remove_folders();
        killed
    }

    fn remove(&self, folder: &Path) {
        if let Err(error) = self.owner.remove_folder(folder) {
            eprintln!("wikigate: cannot remove {}: {error}", folder.display());
        }
    }
}
