//! Owners of libibverbs objects, with no policy. Each keeps its parents alive, so any order of
//! drops works.
//!
//! Where libibverbs is missing, the loader answers every call with `EOPNOTSUPP`.

mod context;
mod queues;

use std::io;
use std::os::fd::BorrowedFd;
use std::ptr::NonNull;

pub(super) use context::{Context, DeviceList, Event, Gid, ListedDevice, MemoryRegion};
pub(super) use queues::{Channel, CompletionQueue, QueuePair, Route, describe_status};

/// Takes the result of a call that returns null and sets `errno`.
fn created<T>(object: *mut T) -> io::Result<NonNull<T>> {
    NonNull::new(object).ok_or_else(io::Error::last_os_error)
}

/// Takes the result of a call that returns an error number or, in some drivers, -1 with `errno`.
#[inline]
fn succeeded(code: i32) -> io::Result<()> {
    match code {
        0 => Ok(()),
        -1 => Err(io::Error::last_os_error()),
        _ => Err(io::Error::from_raw_os_error(code.saturating_abs())),
    }
}

fn set_nonblocking(fd: BorrowedFd<'_>) -> io::Result<()> {
    Ok(rustix::io::ioctl_fionbio(fd, true)?)
}
