//! NCCL's result codes, and the boundary that no panic crosses.

use std::panic::{AssertUnwindSafe, catch_unwind};

use fishplate_transport::{Error, ErrorKind, Result};

use crate::log;

/// `ncclResult_t`.
#[repr(C)]
pub enum Status {
    Success = 0,
    System = 2,
    Internal = 3,
    InvalidArgument = 4,
    InvalidUsage = 5,
    Remote = 6,
}

/// Runs the body of a function that NCCL calls.
#[inline(always)]
pub fn boundary(body: impl FnOnce() -> Result<()>) -> Status {
    catch_unwind(AssertUnwindSafe(|| body().map_or_else(report, |()| Status::Success)))
        .unwrap_or_else(|_| {
            log::warn("a bug in fishplate made it panic");
            Status::Internal
        })
}

#[cold]
fn report(error: Error) -> Status {
    log::warn(&error.to_string());
    match error.kind() {
        ErrorKind::InvalidArgument => Status::InvalidArgument,
        ErrorKind::Truncated | ErrorKind::Cancelled => Status::InvalidUsage,
        ErrorKind::PeerFailed
        | ErrorKind::Closed
        | ErrorKind::Refused
        | ErrorKind::Unreachable
        | ErrorKind::TimedOut => Status::Remote,
        _ => Status::System,
    }
}
