//! A cgroup (version 2) for each job, which has its limits, with one for each step inside it.

use std::{
    fs, io,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use nix::unistd::Pid;
use procfs::process::Process;
use serde::{Deserialize, Serialize};
use wikigate_wire::{launch::Attempt, link::Controllers};

use super::{Container, Limits, Subreaper};

/// How long a cgroup is waited for. One that stays is tried again at the agent's next start.
const EMPTY_WITHIN: Duration = Duration::from_secs(10);
/// The cgroup of all jobs, at the top of the hierarchy.
const ALL_JOBS: &str = "wikigate";

/// Makes the names of one agent's cgroups. Several agents may share a parent cgroup.
pub(in crate::launch) struct Cgroups {
    parent: PathBuf,
    prefix: String,
    pub controllers: Controllers,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(in crate::launch) struct Cgroup(PathBuf);

impl Cgroups {
    /// Fails where the agent may not make cgroups, or where they cannot be killed (before Linux
    /// 5.14).
    pub fn find(state_dir: &Path) -> Result<Self> {
        let agent = blake3::hash(state_dir.canonicalize()?.as_os_str().as_encoded_bytes());
        let (top, own) = top_and_own_cgroup()?;
        let (parent, controllers) =
            parent_with_controllers(&top).unwrap_or((own, Controllers::default()));
        let cgroups = Self {
            parent,
            controllers,
            prefix: format!("wikigate-{}-", &agent.to_hex()[..12]),
        };

        let probe = cgroups.named("probe");
        probe.create().context("cannot make a cgroup")?;
        let can_kill = probe.0.join("cgroup.kill").exists();
        probe.remove()?;
        ensure!(can_kill, "this kernel cannot kill a cgroup");
        Ok(cgroups)
    }

    pub fn of_job(&self, attempt: Attempt) -> Cgroup {
        self.named(&attempt.to_string())
    }

    /// For the short scripts that one supervisor runs in turn, since a cgroup cannot be renamed.
    pub fn of_scripts(&self, supervisor: &str) -> Cgroup {
        self.named(&format!("scripts-{supervisor}"))
    }

    fn named(&self, name: &str) -> Cgroup {
        Cgroup(self.parent.join(format!("{}{name}", self.prefix)))
    }

    /// Kills the jobs that an earlier agent has left, and that this one knows nothing of.
    pub fn remove_all_but(&self, known: &[Cgroup]) -> io::Result<()> {
        for entry in fs::read_dir(&self.parent)? {
            let entry = entry?;
            let is_own = entry
                .file_name()
                .to_string_lossy()
                .starts_with(&self.prefix);

            let cgroup = Cgroup(entry.path());
            if is_own && !known.contains(&cgroup) {
                cgroup.destroy()?;
            }
        }
        Ok(())
    }
}

/// A cgroup that hands controllers down can hold no process. So the jobs cannot be below the
/// agent's: while one ran, systemd could not start the next agent there.
fn parent_with_controllers(top: &Path) -> Option<(PathBuf, Controllers)> {
    let parent = top.join(ALL_JOBS);
    let enable = |name: &str| {
        fs::write(top.join("cgroup.subtree_control"), format!("+{name}"))?;
        fs::create_dir_all(&parent)?;
        fs::write(parent.join("cgroup.subtree_control"), format!("+{name}"))
    };

    // This fails without root, inside most containers, and where version 1 has the controller.
    let controllers = Controllers {
        cpuset: enable("cpuset").is_ok(),
        memory: enable("memory").is_ok(),
        pids: enable("pids").is_ok(),
    };
    (controllers != Controllers::default()).then_some((parent, controllers))
}

fn top_and_own_cgroup() -> Result<(PathBuf, PathBuf)> {
    let myself = Process::myself()?;
    let mut mounts = myself.mountinfo()?.into_iter();
    let mount = mounts.find(|mount| mount.fs_type == "cgroup2");
    let mount = mount.context("cgroup2 is not mounted")?;

    let mut cgroups = myself.cgroups()?.into_iter();
    let own = cgroups.find(|cgroup| cgroup.hierarchy == 0);
    let own = own.context("the agent is in no cgroup of version 2")?;

    let below_mount = Path::new(&own.pathname).strip_prefix(&mount.root)?;
    let own = mount.mount_point.join(below_mount);
    Ok((mount.mount_point, own))
}

impl Cgroup {
    pub fn of_step(&self, step: u64) -> Self {
        Self(self.0.join(format!("{step:x}")))
    }

    /// The job's cgroup, for that of a step.
    pub fn of_its_job(&self) -> Self {
        Self(self.0.parent().unwrap_or(&self.0).to_owned())
    }

    /// Sets those limits that there are controllers for.
    pub fn limit(&self, limits: &Limits, controllers: Controllers) -> io::Result<()> {
        let set = |file, value: String| fs::write(self.0.join(file), value);

        if controllers.cpuset && !limits.cpus.is_empty() {
            let cpus: Vec<_> = limits.cpus.iter().map(usize::to_string).collect();
            set("cpuset.cpus", cpus.join(","))?;
        }
        if let Some(bytes) = limits.memory_bytes.filter(|_| controllers.memory) {
            set("memory.max", bytes.to_string())?;
            if self.0.join("memory.swap.max").exists() {
                set("memory.swap.max", "0".into())?;
            }
        }
        if controllers.pids {
            set("pids.max", limits.tasks.to_string())?;
        }
        Ok(())
    }

    /// Whether the kernel has killed a process in it for passing the cgroup's own limit. Kills are
    /// also counted when the whole machine runs out, which may be another job's fault.
    pub fn has_oom_kill(&self) -> bool {
        let events = fs::read_to_string(self.0.join("memory.events")).unwrap_or_default();
        let has_happened = |event: &str| {
            let mut counts = events.lines().filter_map(|line| line.strip_prefix(event));
            counts.any(|count| count != "0")
        };
        has_happened("oom ") && has_happened("oom_kill ")
    }

    /// It counts the files in memory that its processes have written.
    pub fn charged_bytes(&self) -> Option<u64> {
        let text = fs::read_to_string(self.0.join("memory.current")).ok()?;
        text.trim().parse().ok()
    }

    pub fn create(&self) -> io::Result<()> {
        fs::create_dir_all(&self.0)
    }

    /// Moves the calling process in.
    pub fn join(&self) -> io::Result<()> {
        fs::write(self.0.join("cgroup.procs"), "0")
    }

    pub fn take_in(&self, process: Pid) -> io::Result<()> {
        fs::write(self.0.join("cgroup.procs"), process.to_string())
    }

    /// Fails if it has a process or a cgroup inside.
    pub fn remove_empty(&self) -> io::Result<()> {
        fs::remove_dir(&self.0)
    }

    /// Kills what is inside, waits until it is gone, and removes the cgroup if it is still there.
    pub fn destroy(&self) -> io::Result<()> {
        let began = Instant::now();
        loop {
            match self.remove() {
                Err(error)
                    if error.kind() == io::ErrorKind::ResourceBusy
                        && began.elapsed() < EMPTY_WITHIN =>
                {
                    self.kill()?
                }
                Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
                done => return done,
            }
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    /// A job that runs as the agent's own user can make cgroups inside its own.
    pub fn remove(&self) -> io::Result<()> {
        if self.remove_empty().is_ok() {
            return Ok(());
        }

        for entry in fs::read_dir(&self.0)? {
            let entry = entry?;
            if entry.file_type()?.is_dir() {
                Self(entry.path()).remove()?;
            }
        }
        fs::remove_dir(&self.0)
    }
}

impl Container for Cgroup {
    fn processes(&self) -> io::Result<Vec<Pid>> {
        let list = fs::read_to_string(self.0.join("cgroup.procs"))?;
        let numbers = list.lines().filter_map(|line| line.parse().ok());
        let mut found: Vec<_> = numbers.map(Pid::from_raw).collect();

        for entry in fs::read_dir(&self.0)?.flatten() {
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                // A step may have ended since it was listed.
                found.extend(Self(entry.path()).processes().unwrap_or_default());
            }
        }
        Ok(found)
    }

    fn set_paused(&self, is_paused: bool) -> io::Result<()> {
        fs::write(
            self.0.join("cgroup.freeze"),
            if is_paused { "1" } else { "0" },
        )
    }

    fn kill(&self) -> io::Result<()> {
        fs::write(self.0.join("cgroup.kill"), "1")
    }

    /// A job that runs as the agent's own user can move processes out of its cgroup.
    fn kill_again(&self) -> io::Result<()> {
        Subreaper.kill()?;
        self.kill()
    }
}
