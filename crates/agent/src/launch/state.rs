//! What the agent keeps on its disk about jobs, so that the next agent finds them again.
//!
//! ```text
//! jobs/incarnation.json   which boot of the machine the rest is from
//! jobs/attempts.json      the last orders, the lease, and the time that each attempt has used
//! jobs/7.0/tmpdir.json    the job's temporary folder, unless the step that ends the job removes it
//! jobs/7.0/STEP.start     what to clean up if the step's supervisor is killed
//! jobs/7.0/STEP.socket    where that supervisor listens
//! jobs/7.0/STEP.end       how the step ended; it stays until the gateway has stored the job's end
//! ```
//!
//! The JSON of these files is a store format.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io::{self, Write},
    os::{
        fd::AsRawFd,
        unix::{
            fs::OpenOptionsExt,
            net::{UnixListener, UnixStream},
        },
    },
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use wikigate_host::{files::create_private_folder, random_hex};
use wikigate_wire::{
    launch::{Attempt, Incarnation, Launch},
    link::Findings,
};

use super::{
    account::Account,
    attempts::Saved,
    container::Cgroup,
    user_folder::{JobFolder, Owner},
};

const TMPDIR_FILE: &str = "tmpdir.json";

pub(super) struct JobsFolder(PathBuf);

/// One step's files.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct StepFiles {
    folder: PathBuf,
    pub step: u64,
}

/// What a step has on the node besides its processes. It is written down before any of it is made.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Workspace {
    /// A folder of the user's.
    pub folder: PathBuf,
    /// Another such folder, in memory.
    pub shared_memory: PathBuf,
    pub cgroup: Option<Cgroup>,
    /// The job ends with this step.
    pub ends_job: bool,
    #[serde(default)]
    pub owner: Owner,
    #[serde(default)]
    pub job_folder: Option<JobFolder>,
}

#[derive(Serialize, Deserialize)]
struct Boot {
    id: String,
    incarnation: Incarnation,
}

impl JobsFolder {
    pub fn open(state_dir: &Path) -> Result<Self> {
        let folder = state_dir.join("jobs");
        create_private_folder(&folder)?;
        Ok(Self(folder))
    }

    /// Also says whether the last agent had the same one.
    pub fn incarnation(&self) -> Result<(Incarnation, bool)> {
        let path = self.0.join("incarnation.json");
        let id = procfs::sys::kernel::random::boot_id()?;
        if let Some(boot) = read::<Boot>(&path).filter(|boot| boot.id == id) {
            return Ok((boot.incarnation, true));
        }

        let incarnation = Incarnation(getrandom::u64()?);
        write(&path, &Boot { id, incarnation })
            .with_context(|| format!("cannot write {}", path.display()))?;
        Ok((incarnation, false))
    }

    pub fn load(&self) -> Saved {
        read(&self.0.join("attempts.json")).unwrap_or_default()
    }

    pub fn save(&self, saved: &Saved) -> io::Result<()> {
        write(&self.0.join("attempts.json"), saved).map(drop)
    }

    /// The attempts that have had a step here.
    pub fn attempts(&self) -> io::Result<Vec<Attempt>> {
        let parse = |name: &str| {
            let (job, number) = name.split_once('.')?;
            Some(Attempt::new(job.parse().ok()?, number.parse().ok()?))
        };
        Ok(names_in(&self.0)?
            .iter()
            .filter_map(|name| parse(name))
            .collect())
    }

    pub fn steps(&self, attempt: Attempt) -> io::Result<Vec<StepFiles>> {
        let parse = |name: &str| u64::from_str_radix(name.split_once('.')?.0, 16).ok();
        let names = names_in(&self.0.join(attempt.to_string()))?;
        let steps: BTreeSet<_> = names.iter().filter_map(|name| parse(name)).collect();
        Ok(steps
            .into_iter()
            .map(|step| self.step(attempt, step))
            .collect())
    }

    pub fn step(&self, attempt: Attempt, step: u64) -> StepFiles {
        StepFiles {
            folder: self.0.join(attempt.to_string()),
            step,
        }
    }

    pub fn tmpdir_of(&self, attempt: Attempt) -> Option<JobFolder> {
        read(&self.0.join(attempt.to_string()).join(TMPDIR_FILE))
    }

    pub fn remove(&self, attempt: Attempt) -> io::Result<()> {
        match fs::remove_dir_all(self.0.join(attempt.to_string())) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            removed => removed,
        }
    }
}

impl StepFiles {
    /// The agent makes the listener, so that it can be called for as long as a supervisor has it or
    /// is about to get it.
    pub fn begin(&self, workspace: &Workspace) -> Result<UnixListener> {
        create_private_folder(&self.folder)?;

        let begin = || {
            if !workspace.ends_job {
                write(&self.folder.join(TMPDIR_FILE), &workspace.job_folder)?;
            }
            write(&self.path("start"), workspace)?;
            self.with_socket(UnixListener::bind)
        };
        begin().with_context(|| format!("cannot write in {}", self.folder.display()))
    }

    pub fn connect(&self) -> io::Result<UnixStream> {
        self.with_socket(UnixStream::connect)
    }

    pub fn workspace(&self) -> Option<Workspace> {
        read(&self.path("start"))
    }

    pub fn findings(&self) -> Option<Findings> {
        read(&self.path("end"))
    }

    /// Returns the file, for [`Self::sync`].
    pub fn end(&self, findings: &Findings) -> io::Result<File> {
        let file = write(&self.path("end"), findings)?;
        for kind in ["start", "socket"] {
            // What stays is removed with the attempt.
            let _ = fs::remove_file(self.path(kind));
        }
        Ok(file)
    }

    /// Makes an end and its name outlast a loss of power.
    pub fn sync(&self, end: &File) -> io::Result<()> {
        end.sync_all()?;
        for folder in self.folder.ancestors().take(2) {
            File::open(folder)?.sync_all()?;
        }
        Ok(())
    }

    /// Whether no agent will ever ask about the step again.
    pub fn is_forgotten(&self) -> bool {
        matches!(self.folder.try_exists(), Ok(false))
    }

    fn path(&self, kind: &str) -> PathBuf {
        self.folder.join(format!("{:x}.{kind}", self.step))
    }

    /// A socket's path may have only 107 bytes, which a state folder's may pass.
    fn with_socket<T>(&self, act: impl FnOnce(String) -> io::Result<T>) -> io::Result<T> {
        let folder = File::open(&self.folder)?;
        act(format!(
            "/proc/self/fd/{}/{:x}.socket",
            folder.as_raw_fd(),
            self.step
        ))
    }
}

impl Workspace {
    pub fn new(
        state_folder: &str,
        launch: &Launch,
        account: &Account,
        cgroup: Option<Cgroup>,
        ends_job: bool,
    ) -> io::Result<Self> {
        let name = format!("wikigate-job-{}", random_hex(12)?);
        let parent = std::path::absolute(std::env::temp_dir())?;
        let owner = Owner::of(account);

        Ok(Self {
            folder: parent.join(&name),
            shared_memory: Path::new("/dev/shm").join(name),
            cgroup,
            ends_job,
            owner,
            job_folder: Some(JobFolder::new(&parent, state_folder, launch, owner)),
        })
    }

    pub fn remove_folders(&self) {
        let job_folder = self.job_folder.as_ref().filter(|_| self.ends_job);
        let job_folder = job_folder.map(|folder| &folder.path);

        for folder in [&self.folder, &self.shared_memory]
            .into_iter()
            .chain(job_folder)
        {
            if let Err(error) = self.owner.remove_folder(folder) {
                eprintln!("wikigate: cannot remove {}: {error}", folder.display());
            }
        }
    }
}

fn names_in(folder: &Path) -> io::Result<Vec<String>> {
    let entries = fs::read_dir(folder)?;
    entries
        .map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()))
        .collect()
}

/// A loss of power may have left the file empty or cut short, which is the same as none.
fn read<T: DeserializeOwned>(path: &Path) -> Option<T> {
    serde_json::from_slice(&fs::read(path).ok()?).ok()
}

/// Overwrites the file in one call, with blanks over what is left of its old content. To replace
/// or to truncate it would have the file system write it out, several times for each job.
fn write(path: &Path, value: &impl Serialize) -> io::Result<File> {
    let mut options = File::options();
    let mut file = options.write(true).create(true).mode(0o600).open(path)?;

    let mut json = serde_json::to_vec(value)?;
    let old_length = usize::try_from(file.metadata()?.len()).unwrap_or(0);
    json.resize(json.len().max(old_length), b' ');
    file.write_all(&json)?;
    Ok(file)
}
