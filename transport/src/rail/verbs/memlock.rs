//! The limit on locked memory, which queues and registrations share.

use std::fmt::Display;
use std::io;

use rustix::process::{Resource, geteuid, getrlimit};
use rustix::thread::{CapabilitySet, capabilities};

use crate::{Error, ErrorKind, Result};

/// At or below this limit libibverbs prints a warning as it starts, except for root.
const LIMIT_BYTES_TOO_LOW: u64 = 32 << 10;

/// The bytes that this process may lock, unless nothing bounds them.
pub(crate) fn limit_bytes() -> Option<u64> {
    let exempt =
        capabilities(None).is_ok_and(|sets| sets.effective.contains(CapabilitySet::IPC_LOCK));
    getrlimit(Resource::Memlock).current.filter(|_| !exempt)
}

/// Refuses a limit under which libibverbs must not be started.
pub(super) fn check() -> Result<()> {
    match getrlimit(Resource::Memlock).current {
        Some(limit @ ..=LIMIT_BYTES_TOO_LOW) if !geteuid().is_root() => Err(Error::new(
            ErrorKind::System,
            format_args!(
                "cannot use RDMA: RLIMIT_MEMLOCK (ulimit -l) is {limit} bytes, and must exceed \
                 {LIMIT_BYTES_TOO_LOW}"
            ),
        )),
        _ => Ok(()),
    }
}

/// Whether this is how the kernel says that the limit is reached. A limit of 0 gives `EPERM`.
pub(super) fn is_exhausted(cause: &io::Error) -> bool {
    matches!(cause.raw_os_error(), Some(libc::ENOMEM | libc::EPERM))
}

/// Like [`Error::system`], and gives the limit where it may be the cause.
#[cold]
pub(super) fn error(action: impl Display, cause: io::Error) -> Error {
    match getrlimit(Resource::Memlock).current.filter(|_| is_exhausted(&cause)) {
        Some(limit) => Error::new(
            ErrorKind::System,
            format_args!("cannot {action}: {cause}; RLIMIT_MEMLOCK (ulimit -l) is {limit} bytes"),
        ),
        None => Error::system(action, cause),
    }
}
