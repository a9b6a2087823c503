//! What the steps of a script hold of their job.
//!
//! Each `run` writes its shares into a file in the script's folder, and keeps that file locked. So
//! the kernel frees them however the command ends, and no restart of a daemon loses them.

use std::{
    fs::{self, File, TryLockError},
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    io::{self, Write},
    path::{Path, PathBuf},
    thread,
    time::{Duration, Instant},
};

use wikigate_wire::launch::StepShare;

use super::placement::{Demand, FreeNode};

/// A waiting step looks again after this part of the time that it has waited, within these bounds.
const PAUSE_DIVISOR: u32 = 50;
const SHORTEST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

pub(super) struct Ledger {
    folder: PathBuf,
    idle: Vec<FreeNode>,
}

/// The shares are the step's until this is dropped.
pub(super) struct Claim {
    pub shares: Vec<StepShare>,
    _file: File,
}

impl Ledger {
    pub fn new(job_folder: &Path, idle: Vec<FreeNode>) -> Self {
        Self {
            folder: job_folder.to_owned(),
            idle,
        }
    }

    /// Blocks until the step fits, which it must do in the idle job. `on_wait` is called if it does
    /// not fit at once.
    pub fn claim(&self, number: u32, demand: &Demand, on_wait: impl FnOnce()) -> io::Result<Claim> {
        fs::create_dir_all(self.claims())?;
        if let Some(claim) = self.try_claim(number, demand)? {
            return Ok(claim);
        }
        on_wait();

        // Of the steps that wait for the same, only the first looks, and the others sleep.
        let kind = BuildHasherDefault::<DefaultHasher>::new().hash_one(demand);
        let _turn = self.lock(&format!("waiting-{kind:x}"))?;

        let began = Instant::now();
        loop {
            if let Some(claim) = self.try_claim(number, demand)? {
                return Ok(claim);
            }
            thread::sleep((began.elapsed() / PAUSE_DIVISOR).clamp(SHORTEST_PAUSE, LONGEST_PAUSE));
        }
    }

    fn try_claim(&self, number: u32, demand: &Demand) -> io::Result<Option<Claim>> {
        let _alone = self.lock("claims.lock")?;
        let Some(shares) = demand.place(&self.free_nodes()?) else {
            return Ok(None);
        };

        let mut file = File::create(self.claims().join(number.to_string()))?;
        file.lock()?;
        file.write_all(&serde_json::to_vec(&shares)?)?;
        Ok(Some(Claim {
            shares,
            _file: file,
        }))
    }

    /// Removes the claims of commands that have ended.
    fn free_nodes(&self) -> io::Result<Vec<FreeNode>> {
        let mut nodes = self.idle.clone();
        for entry in fs::read_dir(self.claims())? {
            let path = entry?.path();
            let file = File::open(&path)?;
            match file.try_lock_shared() {
                Ok(()) => fs::remove_file(path)?,
                Err(TryLockError::Error(error)) => return Err(error),
                Err(TryLockError::WouldBlock) => {
                    let shares: Vec<StepShare> = serde_json::from_reader(io::BufReader::new(file))?;
                    for share in &shares {
                        if let Some(node) = nodes.get_mut(share.node as usize) {
                            node.take(share);
                        }
                    }
                }
            }
        }
        Ok(nodes)
    }

    fn lock(&self, name: &str) -> io::Result<File> {
        let file = File::options()
            .create(true)
            .append(true)
            .open(self.folder.join(name))?;
        file.lock()?;
        Ok(file)
    }

    fn claims(&self) -> PathBuf {
        self.folder.join("claims")
    }
}
