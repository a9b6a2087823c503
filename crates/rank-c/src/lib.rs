//! `wikigate-rank` for C. The comments on the public items are those of `wikigate_rank.h`.

use std::{
    cell::{Cell, RefCell},
    ffi::{CString, c_char, c_int, c_void},
    ptr, slice,
    sync::{Mutex, MutexGuard, PoisonError},
};

use wikigate_rank::{Channel, Error, Rank};

/// As the sender in `wg_recv` and `wg_probe`: any rank.
pub const WG_ANY: c_int = -1;

/// The call is out of turn: before `wg_init`, a second `wg_init`, a `wg_save` that is not due, or a
/// `wg_restore` after a save.
pub const WG_ERROR_STATE: c_int = -1;
/// There is no such rank, a pointer is null, or a message is over 64 MiB.
pub const WG_ERROR_ARGUMENT: c_int = -2;
/// The buffer is too small. Nothing is lost, and `wg_needed` gives the size.
pub const WG_ERROR_ROOM: c_int = -3;
/// The rank would wait for itself for ever.
pub const WG_ERROR_DEADLOCK: c_int = -4;
/// The agent refuses the rank or is gone, or the saved state cannot be read.
pub const WG_ERROR_AGENT: c_int = -5;

#[expect(non_camel_case_types, reason = "the header uses C's own name")]
type ssize_t = isize;

static CHANNEL: Mutex<Option<Channel>> = Mutex::new(None);

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
    static NEEDED: Cell<usize> = const { Cell::new(0) };
}

unsafe extern "C" {
    fn fflush(stream: *mut c_void) -> c_int;
}

/// One of the `WG_ERROR` values. Its message has been noted for `wg_error`.
struct Failure(c_int);

/// Joins the job, and returns 0. If one rank calls it, all must. Outside a job, the program is rank
/// 0 of 1.
#[unsafe(no_mangle)]
pub extern "C" fn wg_init() -> c_int {
    let mut channel = lock();
    if channel.is_some() {
        return Failure::new(WG_ERROR_STATE, "wg_init has been called already").0;
    }

    match Channel::init() {
        Ok(joined) => *channel = Some(joined),
        Err(error) => return Failure::from(error).0,
    }
    0
}

/// This rank's number, from 0.
#[unsafe(no_mangle)]
pub extern "C" fn wg_rank() -> c_int {
    with_channel(|channel| Ok(channel.rank().cast_signed()))
}

/// The number of ranks.
#[unsafe(no_mangle)]
pub extern "C" fn wg_size() -> c_int {
    with_channel(|channel| Ok(channel.size().cast_signed()))
}

/// Seconds since this process first asked, by a clock that never goes back.
#[unsafe(no_mangle)]
pub extern "C" fn wg_time() -> f64 {
    wikigate_rank::time()
}

/// Sends a message, and returns 0. It waits first if the receiver is far behind.
///
/// # Safety
///
/// `data` must point to `size` bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn wg_send(to: c_int, tag: c_int, data: *const c_void, size: usize) -> c_int {
    with_channel(|channel| {
        // SAFETY: The caller promises that these bytes can be read.
        let data = unsafe { slice::from_raw_parts(start_of(data, size)?, size) };
        channel.send(rank_of(to)?, tag, data)?;
        Ok(0)
    })
}

/// Waits for the oldest message with this tag, from one rank or from `WG_ANY`, and returns its size.
///
/// # Safety
///
/// `data` must have room for `room` bytes. `source` must be null, or a place for the sender's rank.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn wg_recv(
    from: c_int,
    tag: c_int,
    data: *mut c_void,
    room: usize,
    source: *mut c_int,
) -> ssize_t {
    with_channel(|channel| {
        let buffer = start_of(data, room)?;
        let message = channel.receive_at_most(sender_of(from)?, tag, room)?;

        // SAFETY: The message fits the room that the caller promises.
        unsafe { buffer.copy_from_nonoverlapping(message.data.as_ptr(), message.data.len()) };
        if !source.is_null() {
            // SAFETY: The caller promises that it can be written.
            unsafe { source.write(message.source.cast_signed()) };
        }
        Ok(message.data.len().cast_signed())
    })
}

/// 1 if `wg_recv` would not have to wait, and 0 if it would.
#[unsafe(no_mangle)]
pub extern "C" fn wg_probe(from: c_int, tag: c_int) -> c_int {
    with_channel(|channel| Ok(channel.probe(sender_of(from)?, tag)?.is_some().into()))
}

/// 1 if the rank must call `wg_save` now, and 0 if not. The n-th call gives every rank the same
/// answer.
#[unsafe(no_mangle)]
pub extern "C" fn wg_due() -> c_int {
    with_channel(|channel| Ok(channel.due()?.into()))
}

/// Hands over the rank's state, and returns 0, even if the checkpoint fails. It flushes all of C's
/// output streams first, since a job that is to stop is ended during this call.
///
/// # Safety
///
/// `data` must point to `size` bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn wg_save(data: *const c_void, size: usize) -> c_int {
    with_channel(|channel| {
        // SAFETY: A null stream means all of them. One that fails keeps its error for the program.
        unsafe { fflush(ptr::null_mut()) };

        // SAFETY: The caller promises that these bytes can be read.
        let state = unsafe { slice::from_raw_parts(start_of(data, size)?, size) };
        channel.save(state)?;
        Ok(0)
    })
}

/// Reads the state that the job resumes from, and returns its size. It returns 0 if the job starts
/// afresh, so save at least one byte.
///
/// # Safety
///
/// `data` must have room for `room` bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn wg_restore(data: *mut c_void, room: usize) -> ssize_t {
    with_channel(|channel| {
        let start = start_of(data, room)?;
        let size = match channel.restore_into(&mut []) {
            Err(Error::TooSmall { needed }) if needed <= room => needed,
            other => other?.unwrap_or(0),
        };

        // SAFETY: The state fits the room that the caller promises. That may be fresh from `malloc`,
        // so it is given a value before a slice is made of it.
        let buffer = unsafe {
            start.write_bytes(0, size);
            slice::from_raw_parts_mut(start, size)
        };
        channel.restore_into(buffer)?;
        Ok(size.cast_signed())
    })
}

/// Leaves the job, and returns 0. A rank that ends without it has all the others killed.
#[unsafe(no_mangle)]
pub extern "C" fn wg_finalize() -> c_int {
    let channel = lock().take().ok_or_else(Failure::not_joined);
    match channel.and_then(|channel| Ok(channel.finalize()?)) {
        Ok(()) => 0,
        Err(Failure(code)) => code,
    }
}

/// The size that this thread's last call to fail with `WG_ERROR_ROOM` needed.
#[unsafe(no_mangle)]
pub extern "C" fn wg_needed() -> usize {
    NEEDED.get()
}

/// Why this thread's last failed call failed. The text lasts until its next failure.
#[unsafe(no_mangle)]
pub extern "C" fn wg_error() -> *const c_char {
    LAST_ERROR.with_borrow(|text| text.as_ptr())
}

fn with_channel<T: TryFrom<c_int> + Default>(
    call: impl FnOnce(&mut Channel) -> Result<T, Failure>,
) -> T {
    let outcome = lock()
        .as_mut()
        .ok_or_else(Failure::not_joined)
        .and_then(call);
    // Both types that calls return can hold every code.
    outcome.unwrap_or_else(|Failure(code)| T::try_from(code).unwrap_or_default())
}

/// A panic ends the process at the border to C, so the lock is never left poisoned.
fn lock() -> MutexGuard<'static, Option<Channel>> {
    CHANNEL.lock().unwrap_or_else(PoisonError::into_inner)
}

/// C allows a null pointer for no bytes, and Rust does not.
fn start_of(data: *const c_void, size: usize) -> Result<*mut u8, Failure> {
    match size {
        0 => Ok(ptr::dangling_mut()),
        _ if data.is_null() => Err(Failure::new(WG_ERROR_ARGUMENT, "the buffer is null")),
        _ if isize::try_from(size).is_err() => {
            Err(Failure::new(WG_ERROR_ARGUMENT, "the size is negative"))
        }
        _ => Ok(data.cast_mut().cast()),
    }
}

fn sender_of(from: c_int) -> Result<Option<Rank>, Failure> {
    (from != WG_ANY).then(|| rank_of(from)).transpose()
}

fn rank_of(rank: c_int) -> Result<Rank, Failure> {
    Rank::try_from(rank)
        .map_err(|_| Failure::new(WG_ERROR_ARGUMENT, &format!("there is no rank {rank}")))
}

impl Failure {
    fn new(code: c_int, message: &str) -> Self {
        LAST_ERROR.set(CString::new(message).unwrap_or_default());
        Self(code)
    }

    fn not_joined() -> Self {
        Self::new(
            WG_ERROR_STATE,
            "the call comes before wg_init, or after wg_finalize",
        )
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let code = match error {
            Error::NotDue | Error::Superseded => WG_ERROR_STATE,
            Error::NoSuchRank { .. } | Error::TooLarge(_) => WG_ERROR_ARGUMENT,
            Error::TooSmall { needed } => {
                NEEDED.set(needed);
                WG_ERROR_ROOM
            }
            Error::Deadlock => WG_ERROR_DEADLOCK,
            _ => WG_ERROR_AGENT,
        };
        Self::new(code, &error.to_string())
    }
}
