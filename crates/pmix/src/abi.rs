//! The few types and constants of the PMIx standard's C interface that a server needs.

use std::{
    ffi::{CStr, c_char, c_int, c_void},
    marker::PhantomData,
};

pub type Status = c_int;

pub const SUCCESS: Status = 0;
pub const NOT_SUPPORTED: Status = -47;
/// The work was done at once, so no callback follows.
pub const OPERATION_SUCCEEDED: Status = -157;
/// Stands for all ranks of a namespace.
pub const WILDCARD_RANK: u32 = u32::MAX - 1;

const TYPE_BOOL: u16 = 1;
const TYPE_STRING: u16 = 3;
const TYPE_U32: u16 = 14;

/// `pmix_proc_t`.
#[repr(C)]
pub struct Process {
    pub namespace: [u8; 256],
    pub rank: u32,
}

/// `pmix_info_t`. The library copies what it keeps of it.
#[repr(C)]
pub struct Info<'a> {
    key: [u8; 512],
    flags: u32,
    value: Value,
    text: PhantomData<&'a CStr>,
}

#[repr(C)]
struct Value {
    kind: u16,
    data: Data,
}

#[repr(C)]
union Data {
    flag: bool,
    number: u32,
    text: *const c_char,
    /// As large as the largest member in C, which has three words.
    _size: [usize; 3],
}

#[cfg(target_pointer_width = "64")]
const _: () = assert!(size_of::<Info>() == 552 && size_of::<Process>() == 260);

/// A callback and its argument that are null, which makes a call block until it is done.
pub type NoCallback = *const c_void;
pub type ReleaseCallback = unsafe extern "C" fn(*mut c_void);
pub type FenceCallback =
    unsafe extern "C" fn(Status, *const u8, usize, *mut c_void, ReleaseCallback, *mut c_void);

pub type GetVersion = unsafe extern "C" fn() -> *const c_char;
pub type Init = unsafe extern "C" fn(*const Module, *const Info, usize) -> Status;
pub type RegisterNamespace =
    unsafe extern "C" fn(*const u8, c_int, *const Info, usize, NoCallback, NoCallback) -> Status;
pub type RegisterClient =
    unsafe extern "C" fn(*const Process, u32, u32, *const c_void, NoCallback, NoCallback) -> Status;
pub type SetupFork = unsafe extern "C" fn(*const Process, *mut *mut *mut c_char) -> Status;

/// `pmix_server_module_t`. Parameters that come after the last one that is used are left out, which
/// C's calling conventions allow.
#[repr(C)]
pub struct Module {
    pub connected: unsafe extern "C" fn(*const Process) -> Status,
    pub finalized: unsafe extern "C" fn(*const Process) -> Status,
    pub abort: unsafe extern "C" fn(*const Process, *mut c_void, c_int, *const c_char) -> Status,
    pub fence: unsafe extern "C" fn(
        *const Process,
        usize,
        *const c_void,
        usize,
        *const u8,
        usize,
        FenceCallback,
        *mut c_void,
    ) -> Status,
    /// Null pointers, and more of them than any version reads.
    pub unsupported: [usize; 60],
}

impl Process {
    pub fn new(namespace: &str, rank: u32) -> Self {
        Self {
            namespace: terminated(namespace),
            rank,
        }
    }
}

impl<'a> Info<'a> {
    pub fn flag(key: &str, flag: bool) -> Self {
        Self::new(key, TYPE_BOOL, Data { flag })
    }

    pub fn number(key: &str, number: u32) -> Self {
        Self::new(key, TYPE_U32, Data { number })
    }

    pub fn text(key: &str, text: &'a CStr) -> Self {
        let text = text.as_ptr();
        Self::new(key, TYPE_STRING, Data { text })
    }

    fn new(key: &str, kind: u16, data: Data) -> Self {
        Self {
            key: terminated(key),
            flags: 0,
            value: Value { kind, data },
            text: PhantomData,
        }
    }
}

/// As much of the text as fits before a final NUL.
fn terminated<const SIZE: usize>(text: &str) -> [u8; SIZE] {
    let mut array = [0; SIZE];
    let length = text.len().min(SIZE - 1);
    array[..length].copy_from_slice(&text.as_bytes()[..length]);
    array
}
