//! What the agent keeps on its disk about jobs, so that the next agent finds them again.
//!
//! ```text
//! jobs/incarnation.json   which boot of the machine the rest is from
//! jobs/attempts.json      the last orders, the lease, and the time that each attempt has used
//! jobs/NAME.step          one supervisor's step: what to clean up after it, and how it has ended
//! jobs/NAME.socket        where that supervisor listens
//! ```
//!
//! A step's file stays until the gateway has stored the job's end. The JSON of these files is a
//! store format.

use std::{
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
    thread,
    time::Duration,
};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use wikigate_host::{files::create_private_folder, random_hex};
use wikigate_wire::{
    launch::{Attempt, Incarnation},
    link::Findings,
};

use super::{attempts::Saved, workspace::Workspace};

const READ_AGAIN_AFTER: Duration = Duration::from_millis(20);

pub(super) struct JobsFolder(PathBuf);

/// One supervisor's files.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct StepFiles {
    folder: PathBuf,
    pub name: String,
}

/// The agent writes it before any of the workspace is made, and the supervisor at the step's end.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct StepRecord {
    pub attempt: Attempt,
    pub step: u64,
    pub workspace: Workspace,
    pub findings: Option<Findings>,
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
        if let Some(boot) = read::<Boot>(&path)?.filter(|boot| boot.id == id) {
            return Ok((boot.incarnation, true));
        }

        let incarnation = Incarnation(getrandom::u64()?);
        write(&path, &Boot { id, incarnation })
            .with_context(|| format!("cannot write {}", path.display()))?;
        Ok((incarnation, false))
    }

    pub fn load(&self) -> io::Result<Saved> {
        Ok(read(&self.0.join("attempts.json"))?.unwrap_or_default())
    }

    pub fn save(&self, saved: &Saved) -> io::Result<()> {
        write(&self.0.join("attempts.json"), saved)
    }

    /// The steps that earlier agents have started. Files that say nothing are removed.
    pub fn steps(&self) -> io::Result<Vec<(StepFiles, StepRecord)>> {
        let mut steps = Vec::new();
        for entry in fs::read_dir(&self.0)? {
            let file_name = entry?.file_name();
            let Some(name) = file_name.to_str().and_then(|it| it.strip_suffix(".step")) else {
                continue;
            };

            let files = self.files_named(name.to_owned());
            match files.read()? {
                Some(record) => steps.push((files, record)),
                None => files.remove()?,
            }
        }
        Ok(steps)
    }

    /// Names the files of a new supervisor.
    pub fn new_step(&self) -> io::Result<StepFiles> {
        Ok(self.files_named(random_hex(8)?))
    }

    fn files_named(&self, name: String) -> StepFiles {
        let folder = self.0.clone();
        StepFiles { folder, name }
    }
}

impl StepFiles {
    pub fn read(&self) -> io::Result<Option<StepRecord>> {
        read(&self.path("step"))
    }

    pub fn write(&self, record: &StepRecord) -> Result<()> {
        self.name_folder(write(&self.path("step"), record))
    }

    /// Makes the record and its name outlast a loss of power.
    pub fn sync(&self) -> io::Result<()> {
        File::open(self.path("step"))?.sync_all()?;
        File::open(&self.folder)?.sync_all()
    }

    /// The agent makes the listener, so that it can be called for as long as a supervisor has it or
    /// is about to get it.
    pub fn listen(&self) -> Result<UnixListener> {
        self.name_folder(self.with_socket(UnixListener::bind))
    }

    pub fn connect(&self) -> io::Result<UnixStream> {
        self.with_socket(UnixStream::connect)
    }

    /// Whether no agent will ever ask about the step again.
    pub fn is_forgotten(&self) -> bool {
        matches!(self.path("step").try_exists(), Ok(false))
    }

    /// The record goes last, since the next agent finds the socket only through it.
    pub fn remove(&self) -> io::Result<()> {
        for kind in ["socket", "step"] {
            match fs::remove_file(self.path(kind)) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }

    fn path(&self, kind: &str) -> PathBuf {
        self.folder.join(format!("{}.{kind}", self.name))
    }

    fn name_folder<T>(&self, written: io::Result<T>) -> Result<T> {
        written.with_context(|| format!("cannot write in {}", self.folder.display()))
    }

    /// A socket's path may have only 107 bytes, which a state folder's may pass.
    fn with_socket<T>(&self, act: impl FnOnce(String) -> io::Result<T>) -> io::Result<T> {
        let folder = File::open(&self.folder)?;
        let descriptor = folder.as_raw_fd();
        act(format!("/proc/self/fd/{descriptor}/{}.socket", self.name))
    }
}

/// A loss of power may have left the file empty or cut short, which is the same as none. One that a
/// supervisor is overwriting looks so too, but only for a moment.
fn read<T: DeserializeOwned>(path: &Path) -> io::Result<Option<T>> {
    let mut last_content = None;
    loop {
        let content = match fs::read(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            content => content?,
        };

        let value = serde_json::from_slice(&content).ok();
        if value.is_some() || last_content.as_ref() == Some(&content) {
            return Ok(value);
        }
        last_content = Some(content);
        thread::sleep(READ_AGAIN_AFTER);
    }
}

/// Overwrites the file in one call, with blanks over what is left of its old content. To replace
/// or to truncate it would have the file system write it out, several times for each job.
fn write(path: &Path, value: &impl Serialize) -> io::Result<()> {
    let mut options = File::options();
    let mut file = options.write(true).create(true).mode(0o600).open(path)?;

    let old_length = usize::try_from(file.metadata()?.len()).unwrap_or(0);
    let mut json = Vec::with_capacity(old_length);
    serde_json::to_writer(&mut json, value)?;
    json.resize(json.len().max(old_length), b' ');
    file.write_all(&json)
}
