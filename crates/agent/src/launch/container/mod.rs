//! What holds a step's processes, so that none escapes a pause, a measurement or the end.

mod cgroup;
mod machine;

use std::{io, time::Duration};

use nix::{
    sys::signal::Signal,
    unistd::{Pid, getpid},
};
use procfs::process::Process;
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

pub(super) use self::{
    cgroup::{Cgroup, Cgroups},
    machine::{Limits, Machine, cpu_set},
};
use super::processes;

/// A search of all processes is costly, so what has been killed gets this long to go first.
const KILL_AGAIN_AFTER: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

pub(super) trait Container {
    fn processes(&self) -> io::Result<Vec<Pid>>;

    fn set_paused(&self, is_paused: bool) -> io::Result<()>;

    fn kill(&self) -> io::Result<()>;

    /// For processes that are still there a while after [`Self::kill`].
    fn kill_again(&self) -> io::Result<()> {
        self.kill()
    }
}

/// The descendants of the calling process, which inherits their orphans.
pub(super) struct Subreaper;

impl Container for Subreaper {
    fn processes(&self) -> io::Result<Vec<Pid>> {
        processes::descendants(getpid()).map_err(io::Error::other)
    }

    fn set_paused(&self, is_paused: bool) -> io::Result<()> {
        let done = match is_paused {
            true => processes::stop_descendants(getpid()),
            false => processes::signal_descendants(getpid(), Signal::SIGCONT),
        };
        done.map_err(io::Error::other)
    }

    fn kill(&self) -> io::Result<()> {
        processes::signal_descendants(getpid(), Signal::SIGKILL).map_err(io::Error::other)
    }
}

/// Kills until `emptied` says that nothing is left. The error names what outlasts the `limit`, as
/// a process does that waits for a dead file server.
pub(super) async fn empty(
    container: &dyn Container,
    emptied: &CancellationToken,
    limit: Duration,
) -> Result<(), String> {
    let deadline = Instant::now() + limit;
    let mut killed = container.kill();
    let mut pause = KILL_AGAIN_AFTER;

    while timeout(pause, emptied.cancelled()).await.is_err() {
        if Instant::now() >= deadline {
            let survivor = container.processes().unwrap_or_default().into_iter().next();
            let survivor = survivor.map_or("a process".into(), |pid| format!("process {pid}"));
            let cause = killed
                .err()
                .map(|error| format!(": {error}"))
                .unwrap_or_default();
            return Err(format!(
                "{survivor} was not killed within {} s{cause}",
                limit.as_secs()
            ));
        }

        killed = container.kill_again();
        pause = (pause * 2).min(LONGEST_PAUSE);
    }
    Ok(())
}

/// The memory that the processes hold now. What they share, such as a program, counts once.
pub(super) fn resident_bytes(container: &dyn Container) -> u64 {
    let mut own_pages = 0;
    let mut shared_pages = 0;
    for pid in container.processes().unwrap_or_default() {
        // A process that cannot be read has ended since it was listed.
        if let Ok(memory) = Process::new(pid.as_raw()).and_then(|process| process.statm()) {
            own_pages += memory.resident.saturating_sub(memory.shared);
            shared_pages = memory.shared.max(shared_pages);
        }
    }
    (own_pages + shared_pages) * procfs::page_size()
}

/// The memory that the kernel could not take back without swap. Unlike in [`resident_bytes`], what
/// forked processes share counts once, but it is slow to find out.
pub(super) fn unreclaimable_bytes(container: &dyn Container) -> u64 {
    let own_part = |process: &Process| {
        let rollup = process.smaps_rollup().ok()?;
        let sizes = &rollup.memory_map_rollup.0.first()?.extension.map;
        Some(sizes.get("Pss_Anon")? + sizes.get("Pss_Shmem")?)
    };
    // Those figures need Linux 5.3 and the right to trace the process, which containers withhold.
    let whole = |process: &Process| {
        let status = process.status().ok()?;
        Some((status.rssanon? + status.rssshmem?) * 1024)
    };

    let pids = container.processes().unwrap_or_default().into_iter();
    let processes = pids.filter_map(|pid| Process::new(pid.as_raw()).ok());
    processes
        .filter_map(|process| own_part(&process).or_else(|| whole(&process)))
        .sum()
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    /// Its one process dies of the last of so many kills.
    struct Fake {
        kills_needed: Cell<u32>,
        emptied: CancellationToken,
    }

    impl Container for Fake {
        fn processes(&self) -> io::Result<Vec<Pid>> {
            Ok(vec![Pid::from_raw(77)])
        }

        fn set_paused(&self, _: bool) -> io::Result<()> {
            Ok(())
        }

        fn kill(&self) -> io::Result<()> {
            self.kills_needed.set(self.kills_needed.get() - 1);
            if self.kills_needed.get() == 0 {
                self.emptied.cancel();
            }
            Ok(())
        }
    }

    async fn empty_after(kills: u32, limit: Duration) -> Result<(), String> {
        let fake = Fake {
            kills_needed: Cell::new(kills),
            emptied: CancellationToken::new(),
        };
        empty(&fake, &fake.emptied, limit).await
    }

    #[tokio::test]
    async fn a_process_is_killed_again_and_one_that_never_dies_is_named() {
        assert_eq!(empty_after(3, Duration::from_secs(600)).await, Ok(()));

        let survivor = empty_after(u32::MAX, Duration::ZERO).await.unwrap_err();
        assert_eq!(survivor, "process 77 was not killed within 0 s");
    }
}
