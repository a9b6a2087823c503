//! Loads the library, and tells it about the step.

use std::{
    ffi::{CStr, CString, NulError, OsStr, OsString, c_char},
    ops::RangeInclusive,
    os::unix::ffi::OsStrExt,
    path::Path,
    ptr::{null, null_mut},
};

use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_LAZY};
use nix::{
    libc,
    unistd::{getegid, geteuid},
};
use wikigate_pmi::{Mapping, Rank};

use crate::{
    Event,
    abi::{self, Info, OPERATION_SUCCEEDED, Process, SUCCESS, Status},
    callbacks::{LISTENER, Listener, MODULE},
};

const LIBRARY: &str = "libpmix.so.2";
const TESTED_VERSIONS: RangeInclusive<u32> = 4..=5;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{LIBRARY} cannot be loaded")]
    Load(#[from] libloading::Error),
    #[error("{LIBRARY} is {0}, and only versions 4 and 5 are supported")]
    Version(String),
    #[error("{0} failed with status {1}")]
    Call(&'static str, Status),
    #[error("a name holds a NUL")]
    Name(#[from] NulError),
    #[error("this process has a PMIx server already")]
    SecondServer,
}

/// A step, as one of its nodes sees it.
pub struct Job<'a> {
    /// Whoever knows it can connect as a rank, so it must not be guessable.
    pub namespace: &'a str,
    /// A private folder for the library's and the ranks' files.
    pub folder: &'a Path,
    pub nodes: &'a [&'a str],
    pub mapping: &'a Mapping,
    /// This node's position among them.
    pub position: u32,
    pub universe_size: u32,
}

/// It serves until the process ends.
pub struct Server {
    library: &'static Library,
    namespace: String,
}

impl Server {
    /// The process must be the ranks' user already. `report` is called on another thread.
    pub fn start(job: &Job, report: impl Fn(Event) + Send + Sync + 'static) -> Result<Self, Error> {
        // SAFETY: the library's initializers do no harm. Its plug-ins need its symbols to be global.
        let library = unsafe { Library::open(Some(LIBRARY), RTLD_LAZY | RTLD_GLOBAL)? };
        let server = Self {
            // Its threads run for as long as the process does, so it is never unloaded.
            library: Box::leak(Box::new(library)),
            namespace: job.namespace.to_owned(),
        };
        server.check_version()?;

        let listener = Listener {
            ranks: job.mapping.size(),
            report: Box::new(report),
        };
        LISTENER.set(listener).map_err(|_| Error::SecondServer)?;

        let folder = CString::new(job.folder.as_os_str().as_bytes())?;
        server.init(job, &folder)?;
        server.register_job(job, &folder)?;
        Ok(server)
    }

    /// Lets a rank connect, and returns the variables by which it finds the server.
    pub fn admit(&self, rank: Rank) -> Result<Vec<(OsString, OsString)>, Error> {
        let process = Process::new(&self.namespace, rank);
        let (uid, gid) = (geteuid().as_raw(), getegid().as_raw());

        // SAFETY: the type is the function's, and the process outlives this blocking call.
        unsafe {
            self.call(
                "PMIx_server_register_client",
                |call: abi::RegisterClient| call(&process, uid, gid, null(), null(), null()),
            )?;
        }

        let mut list = null_mut();
        // SAFETY: the type is the function's. It stores a new list of strings, which is ours.
        unsafe {
            self.call("PMIx_server_setup_fork", |call: abi::SetupFork| {
                call(&process, &mut list)
            })?;
            Ok(take_variables(list))
        }
    }

    fn check_version(&self) -> Result<(), Error> {
        // SAFETY: every version has this function, which returns a static string.
        let text = unsafe {
            let get_version = self.library.get::<abi::GetVersion>("PMIx_Get_version")?;
            CStr::from_ptr(get_version()).to_string_lossy()
        };

        match major_version(&text).is_some_and(|major| TESTED_VERSIONS.contains(&major)) {
            true => Ok(()),
            false => Err(Error::Version(text.into_owned())),
        }
    }

    fn init(&self, job: &Job, folder: &CStr) -> Result<(), Error> {
        let node = job.nodes.get(job.position as usize);
        let node = CString::new(node.copied().unwrap_or_default())?;
        let info = [
            Info::text("pmix.srvr.tmpdir", folder),
            Info::text("pmix.sys.tmpdir", folder),
            Info::text("pmix.hname", &node),
        ];

        // SAFETY: the type is the function's, the module is static, and the info outlives the call.
        unsafe {
            self.call("PMIx_server_init", |call: abi::Init| {
                call(&MODULE, info.as_ptr(), info.len())
            })
        }
    }

    /// The library works out each rank's node and local number from the two maps.
    fn register_job(&self, job: &Job, folder: &CStr) -> Result<(), Error> {
        let ranks_on = |position| {
            let ranks = job.mapping.ranks_on(position);
            Vec::from_iter(ranks.map(|rank| rank.to_string())).join(",")
        };
        let node_count = job.nodes.len() as u32;
        let local_count = job.mapping.ranks_on(job.position).len() as u32;

        let name = CString::new(job.namespace)?;
        let node_map = CString::new(job.nodes.join(","))?;
        let rank_map = CString::new(Vec::from_iter((0..node_count).map(ranks_on)).join(";"))?;
        let local_ranks = CString::new(ranks_on(job.position))?;
        let info = [
            Info::text("pmix.jobid", &name),
            Info::number("pmix.job.size", job.mapping.size()),
            Info::number("pmix.univ.size", job.universe_size),
            Info::number("pmix.max.size", job.universe_size),
            Info::number("pmix.job.napps", 1),
            Info::number("pmix.appnum", 0),
            Info::number("pmix.num.nodes", node_count),
            Info::text("pmix.nmap", &node_map),
            Info::text("pmix.pmap", &rank_map),
            Info::number("pmix.local.size", local_count),
            Info::text("pmix.lpeers", &local_ranks),
            Info::text("pmix.tmpdir", folder),
            Info::text("pmix.nsdir", folder),
            Info::flag("pmix.tdir.rmclean", true),
        ];

        let namespace = Process::new(job.namespace, 0).namespace;
        let local_count = local_count.cast_signed();
        // SAFETY: the type is the function's, and the arguments outlive this blocking call.
        unsafe {
            self.call(
                "PMIx_server_register_nspace",
                |call: abi::RegisterNamespace| {
                    call(
                        namespace.as_ptr(),
                        local_count,
                        info.as_ptr(),
                        info.len(),
                        null(),
                        null(),
                    )
                },
            )
        }
    }

    /// # Safety
    ///
    /// `Function` must be the type of the function with that name.
    unsafe fn call<Function: Copy>(
        &self,
        name: &'static str,
        call: impl FnOnce(Function) -> Status,
    ) -> Result<(), Error> {
        // SAFETY: the caller vouches for the type.
        let function = unsafe { self.library.get::<Function>(name)? };
        match call(*function) {
            SUCCESS | OPERATION_SUCCEEDED => Ok(()),
            status => Err(Error::Call(name, status)),
        }
    }
}

/// # Safety
///
/// `list` must be null, or an array of strings that ends in null, all from `malloc`. They are freed.
unsafe fn take_variables(list: *mut *mut c_char) -> Vec<(OsString, OsString)> {
    let mut variables = Vec::new();
    let mut next = list;

    // SAFETY: the caller vouches for the list, and each string is copied before it is freed.
    unsafe {
        while !next.is_null() && !(*next).is_null() {
            let text = CStr::from_ptr(*next).to_bytes();
            let mut parts = text.splitn(2, |&byte| byte == b'=').map(OsStr::from_bytes);
            let pair = parts.next().zip(parts.next());
            variables.extend(pair.map(|(name, value)| (name.to_owned(), value.to_owned())));

            libc::free((*next).cast());
            next = next.add(1);
        }
        libc::free(list.cast());
    }
    variables
}

fn major_version(text: &str) -> Option<u32> {
    let from_number = text.trim_start_matches(|character: char| !character.is_ascii_digit());
    from_number.split('.').next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_version_is_the_librarys_and_not_the_standards() {
        let text = "OpenPMIx 4.2.2 (PMIx Standard: 5.1, Stable ABI: 0.0, Provisional ABI: 0.0)";

        assert_eq!(major_version(text), Some(4));
        assert_eq!(major_version("3.2.3"), Some(3));
        assert_eq!(major_version("OpenPMIx"), None);
    }
}
