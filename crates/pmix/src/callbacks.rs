//! What the library calls, on its own thread. Each callback only copies its arguments into an event.

use std::{
    ffi::{CStr, c_char, c_int, c_void},
    slice,
    sync::OnceLock,
};

use wikigate_pmi::Rank;

use crate::abi::{
    FenceCallback, Module, NOT_SUPPORTED, OPERATION_SUCCEEDED, Process, SUCCESS, Status,
    WILDCARD_RANK,
};

/// An event about a rank is reported before the rank's call returns.
pub enum Event {
    Connected(Rank),
    Finalized(Rank),
    Aborted {
        rank: Rank,
        code: i32,
        message: String,
    },
    /// All of this node's ranks are in a fence, and have brought these bytes.
    Fence(Fence, Vec<u8>),
}

/// A fence that waits for the other nodes.
pub struct Fence {
    callback: FenceCallback,
    argument: *mut c_void,
}

// SAFETY: the library lets any thread call the callback, and moves the work to its own.
unsafe impl Send for Fence {}

pub(crate) struct Listener {
    pub ranks: u32,
    pub report: Box<dyn Fn(Event) + Send + Sync>,
}

/// The library has one server in a process, and its callbacks get no pointer of ours.
pub(crate) static LISTENER: OnceLock<Listener> = OnceLock::new();

pub(crate) static MODULE: Module = Module {
    connected,
    finalized,
    abort,
    fence,
    unsupported: [0; _],
};

impl Fence {
    /// Lets the ranks go on. `blobs` is what all nodes have brought, one after the other.
    pub fn release(self, blobs: Vec<u8>) {
        let (data, size) = match blobs.len() {
            0 => (std::ptr::null(), 0),
            size => (blobs.as_ptr(), size),
        };
        let owner = Box::into_raw(Box::new(blobs));

        // SAFETY: the callback is called once, with its own argument. The data stays valid until
        // the library calls `free_blobs`.
        unsafe { (self.callback)(SUCCESS, data, size, self.argument, free_blobs, owner.cast()) }
    }
}

unsafe extern "C" fn free_blobs(owner: *mut c_void) {
    // SAFETY: the library hands back the pointer from `Fence::release`, once.
    drop(unsafe { Box::from_raw(owner.cast::<Vec<u8>>()) });
}

unsafe extern "C" fn connected(process: *const Process) -> Status {
    // SAFETY: the library passes a valid process.
    report(Event::Connected(unsafe { (*process).rank }));
    OPERATION_SUCCEEDED
}

unsafe extern "C" fn finalized(process: *const Process) -> Status {
    // SAFETY: the library passes a valid process.
    report(Event::Finalized(unsafe { (*process).rank }));
    OPERATION_SUCCEEDED
}

unsafe extern "C" fn abort(
    process: *const Process,
    _object: *mut c_void,
    code: c_int,
    message: *const c_char,
) -> Status {
    // SAFETY: the library passes a valid process, and a string or null.
    let (rank, message) = unsafe {
        let message = (!message.is_null()).then(|| CStr::from_ptr(message));
        ((*process).rank, message.unwrap_or_default())
    };

    report(Event::Aborted {
        rank,
        code,
        message: message.to_string_lossy().into_owned(),
    });

    // The rank gets no answer, and waits to be killed. If it ended first, its peers would notice and
    // abort with codes of their own.
    SUCCESS
}

unsafe extern "C" fn fence(
    processes: *const Process,
    process_count: usize,
    _info: *const c_void,
    _info_count: usize,
    data: *const u8,
    size: usize,
    callback: FenceCallback,
    argument: *mut c_void,
) -> Status {
    // SAFETY: the library passes arrays of these lengths, which last for this call.
    let (processes, data) = unsafe { (array(processes, process_count), array(data, size)) };

    // The tree can only wait for all nodes.
    let is_of_all = processes
        .iter()
        .any(|process| process.rank == WILDCARD_RANK)
        || LISTENER.get().map(|listener| listener.ranks as usize) == Some(process_count);
    if !is_of_all {
        return NOT_SUPPORTED;
    }

    report(Event::Fence(Fence { callback, argument }, data.to_vec()));
    SUCCESS
}

/// # Safety
///
/// `start` must be null, or point to `length` items that outlive the result.
unsafe fn array<'a, T>(start: *const T, length: usize) -> &'a [T] {
    if start.is_null() {
        return &[];
    }
    // SAFETY: the caller vouches for it.
    unsafe { slice::from_raw_parts(start, length) }
}

fn report(event: Event) {
    if let Some(listener) = LISTENER.get() {
        (listener.report)(event);
    }
}
