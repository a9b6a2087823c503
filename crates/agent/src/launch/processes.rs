//! The processes of a step. Its supervisor is a subreaper, so they are all its descendants.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use nix::{
    sys::{
        resource::{UsageWho, getrusage},
        signal::{Signal, kill},
        time::TimeValLike,
    },
    unistd::{Pid, getpid},
};
use procfs::ProcResult;
use wikigate_wire::link::Usage;

/// What a program has left behind gets this long to end by itself, as a `tee` does once it has
/// written the last of the output.
pub(super) const LEFTOVERS_END_WITHIN: Duration = Duration::from_millis(250);

/// The living descendants of a process, apart from the caller, with parents before their children.
pub(super) fn descendants(ancestor: Pid) -> ProcResult<Vec<Pid>> {
    let mut children: HashMap<i32, Vec<i32>> = HashMap::new();
    // A process that cannot be read has ended since it was listed.
    let processes = procfs::process::all_processes()?.flatten();
    for stat in processes.filter_map(|process| process.stat().ok()) {
        // A zombie with several threads is a process whose first thread has ended.
        if stat.state != 'Z' || stat.num_threads > 1 {
            children.entry(stat.ppid).or_default().push(stat.pid);
        }
    }

    let mut found = Vec::new();
    let mut unvisited = vec![ancestor.as_raw()];
    while let Some(parent) = unvisited.pop() {
        let next = children.remove(&parent).unwrap_or_default();
        found.extend(next.iter().copied().map(Pid::from_raw));
        unvisited.extend(next);
    }
    found.retain(|&pid| pid != getpid());
    Ok(found)
}

pub(super) fn signal_descendants(ancestor: Pid, signal: Signal) -> ProcResult<()> {
    for pid in descendants(ancestor)? {
        send(pid, signal);
    }
    Ok(())
}

/// Looks again until it finds no new process, since one may fork just before it is stopped.
pub(super) fn stop_descendants(ancestor: Pid) -> ProcResult<()> {
    let mut stopped = HashSet::new();
    loop {
        let mut running = descendants(ancestor)?;
        running.retain(|pid| !stopped.contains(pid));
        if running.is_empty() {
            return Ok(());
        }

        for pid in running {
            send(pid, Signal::SIGSTOP);
            stopped.insert(pid);
        }
    }
}

/// The CPU time of this process or of those that it has reaped, and the peak of the largest.
pub(super) fn usage(who: UsageWho) -> Option<Usage> {
    let used = getrusage(who).ok()?;
    let microseconds = (used.user_time() + used.system_time()).num_microseconds();
    Some(Usage {
        cpu_time: Duration::from_micros(microseconds.unsigned_abs()),
        peak_memory_mb: u64::try_from(used.max_rss()).ok()?.div_ceil(1 << 10),
    })
}

fn send(pid: Pid, signal: Signal) {
    // This fails only if the process has just ended, or has become another user's.
    let _ = kill(pid, signal);
}
