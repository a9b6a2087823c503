//! Carries the soft limits of `submit` and `run` to the processes that they ask for.

use std::io;

use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit, setrlimit};
use wikigate_wire::launch::Rlimits;

/// The ones that Slurm passes on.
const RESOURCES: [(&str, Resource); 10] = [
    ("as", Resource::RLIMIT_AS),
    ("core", Resource::RLIMIT_CORE),
    ("cpu", Resource::RLIMIT_CPU),
    ("data", Resource::RLIMIT_DATA),
    ("fsize", Resource::RLIMIT_FSIZE),
    ("memlock", Resource::RLIMIT_MEMLOCK),
    ("nofile", Resource::RLIMIT_NOFILE),
    ("nproc", Resource::RLIMIT_NPROC),
    ("rss", Resource::RLIMIT_RSS),
    ("stack", Resource::RLIMIT_STACK),
];

pub fn is_known(name: &str) -> bool {
    RESOURCES.iter().any(|(known, _)| *known == name)
}

/// The soft limits of this process.
pub fn current() -> io::Result<Rlimits> {
    let read = |(name, resource): (&str, Resource)| {
        let (soft, _) = getrlimit(resource)?;
        Ok((name.to_owned(), (soft != RLIM_INFINITY).then_some(soft)))
    };
    RESOURCES.into_iter().map(read).collect()
}

/// While it lives, children inherit the user's limits. They are not meant for the shim, which a
/// limit on CPU time, for example, would kill in the middle of the step.
pub(super) struct Inherited {
    previous: Vec<(Resource, u64)>,
}

impl Inherited {
    /// No limit is raised above the hard limit of this node.
    pub fn apply(rlimits: &Rlimits) -> io::Result<Self> {
        let mut previous = Vec::new();
        for (name, resource) in RESOURCES {
            let Some(wanted) = rlimits.get(name) else {
                continue;
            };

            let (soft, hard) = getrlimit(resource)?;
            let wanted = wanted.unwrap_or(RLIM_INFINITY).min(hard);
            if wanted != soft {
                setrlimit(resource, wanted, hard)?;
                previous.push((resource, soft));
            }
        }
        Ok(Self { previous })
    }
}

impl Drop for Inherited {
    fn drop(&mut self) {
        for &(resource, previous) in &self.previous {
            if let Ok((soft, hard)) = getrlimit(resource) {
                // A soft limit can always be raised to what it was before.
                let _ = setrlimit(resource, soft.max(previous), hard);
            }
        }
    }
}
