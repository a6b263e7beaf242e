//! Statuses, the text of the last error, and the boundary that no panic crosses.

use std::cell::RefCell;
use std::ffi::{CString, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};

use fishplate::{Error, ErrorKind, Result};

use crate::argument::c_text;

/// How a call or a request ended. `fishplate_last_error` has the details of all but `FISHPLATE_OK`.
#[repr(C)]
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum fishplate_status {
    /// It worked.
    FISHPLATE_OK = 0,
    /// An argument or a setting makes no sense. Nothing was sent.
    FISHPLATE_INVALID_ARGUMENT,
    /// A peer died, or its connection broke.
    FISHPLATE_PEER_FAILED,
    /// Ranks disagree on what they are doing.
    FISHPLATE_MISMATCH,
    /// A deadline passed, or nothing moved for the timeout.
    FISHPLATE_TIMED_OUT,
    /// A message was longer than its receive, which holds the first part.
    FISHPLATE_TRUNCATED,
    /// The request was cancelled, or its comm was closed on this side.
    FISHPLATE_CANCELLED,
    /// The peer closed its end, or left the group, in good order.
    FISHPLATE_CLOSED,
    /// The peer does not let us in: another secret, job or protocol version.
    FISHPLATE_REFUSED,
    /// Nothing answers at an address.
    FISHPLATE_UNREACHABLE,
    /// The operating system or a device refused something.
    FISHPLATE_SYSTEM,
    /// A bug in fishplate.
    FISHPLATE_INTERNAL,
    /// A user's reducer failed, on this rank or another.
    FISHPLATE_REDUCER_FAILED,
    /// A read or write reached outside its region, or the region has been withdrawn or is not that peer's.
    FISHPLATE_DENIED,
}

use fishplate_status::*;

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

/// The text of this thread's last error, or an empty string. The library owns it, and it is valid
/// until this thread's next failure. Any thread may call it.
#[unsafe(no_mangle)]
pub extern "C" fn fishplate_last_error() -> *const c_char {
    LAST_ERROR.try_with(|text| text.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

fn remember(text: &str) {
    let _ = LAST_ERROR.try_with(|last| last.replace(c_text(text)));
}

#[cold]
fn report(error: Error) -> fishplate_status {
    remember(&error.to_string());
    match error.kind() {
        ErrorKind::InvalidArgument => FISHPLATE_INVALID_ARGUMENT,
        ErrorKind::PeerFailed => FISHPLATE_PEER_FAILED,
        ErrorKind::Mismatch => FISHPLATE_MISMATCH,
        ErrorKind::TimedOut => FISHPLATE_TIMED_OUT,
        ErrorKind::Truncated => FISHPLATE_TRUNCATED,
        ErrorKind::Cancelled => FISHPLATE_CANCELLED,
        ErrorKind::Closed => FISHPLATE_CLOSED,
        ErrorKind::Refused => FISHPLATE_REFUSED,
        ErrorKind::Unreachable => FISHPLATE_UNREACHABLE,
        ErrorKind::Reducer => FISHPLATE_REDUCER_FAILED,
        ErrorKind::Denied => FISHPLATE_DENIED,
        _ => FISHPLATE_SYSTEM,
    }
}

/// Runs the body of an exported function.
#[inline(always)]
pub(crate) fn boundary(body: impl FnOnce() -> Result<()>) -> fishplate_status {
    match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(())) => FISHPLATE_OK,
        Ok(Err(error)) => report(error),
        Err(panic) => {
            let text = panic
                .downcast_ref::<String>()
                .map(String::as_str)
                .or(panic.downcast_ref::<&str>().copied());
            remember(&format!("a bug in fishplate: {}", text.unwrap_or("it panicked")));
            FISHPLATE_INTERNAL
        }
    }
}
