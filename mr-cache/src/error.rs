//! Why a range was not registered, and why memory is not watched.

use std::io;

/// Why [`Cache::get`](crate::Cache::get) failed. `E` is the registrar's error.
#[derive(Debug, thiserror::Error)]
pub enum Error<E> {
    /// The range is empty or reaches the end of the address space.
    #[error("cannot register {len} bytes at {address:#x}: the range is empty or wraps around")]
    InvalidRange {
        /// The first address asked for.
        address: usize,
        /// The number of bytes asked for.
        len: usize,
    },
    /// Locked memory ran out, even with every unused region of this cache evicted.
    #[error(
        "cannot lock {bytes} more bytes of memory: RLIMIT_MEMLOCK (ulimit -l) is {}",
        .limit_bytes.map_or("unlimited".into(), |limit| format!("{limit} bytes"))
    )]
    OutOfLockedMemory {
        /// The size of the registration that failed.
        bytes: usize,
        /// The soft `RLIMIT_MEMLOCK`, if there is one.
        limit_bytes: Option<u64>,
        /// What the registrar said.
        source: E,
    },
    /// The registrar refused for another reason.
    #[error(transparent)]
    Registrar(E),
}

/// Why a [`DeviceCache`](crate::DeviceCache) gave no registration. `E` is the registrar's error.
#[derive(Debug, thiserror::Error)]
pub enum DeviceError<E> {
    /// The range is empty or reaches the end of the address space.
    #[error("the range of {len} bytes at {address:#x} is empty or wraps around")]
    InvalidRange {
        /// The first address asked for.
        address: usize,
        /// The number of bytes asked for.
        len: usize,
    },
    /// Part of the range lies in no allocation.
    #[error("{address:#x} is no device memory that a card can reach")]
    NotDeviceMemory {
        /// The first such address.
        address: usize,
    },
    /// The registrar refused, even with every unused region evicted if it lacked room.
    #[error(transparent)]
    Registrar(E),
}

/// Why a cache cannot watch memory, and so keeps only ranges that were vouched for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum WatchError {
    /// [`Config::watch`](crate::Config::watch) is false.
    #[error("watching memory is turned off in the cache's settings")]
    Disabled,
    /// The system call is refused, typically by a container's seccomp profile.
    #[error("the userfaultfd system call is forbidden here; allow it in the seccomp profile")]
    Forbidden,
    /// The kernel is older than 5.15 or was built without the feature.
    #[error("this kernel is older than 5.15, or has no userfaultfd with write-protect mode")]
    Unsupported,
    /// Something else that watching needs has failed.
    #[error("cannot {action}: {}", io::Error::from_raw_os_error(*.errno))]
    System {
        /// What was being done.
        action: &'static str,
        /// The operating system's error number.
        errno: i32,
    },
}

impl WatchError {
    pub(crate) fn system(action: &'static str, error: impl Into<io::Error>) -> Self {
        Self::System { action, errno: error.into().raw_os_error().unwrap_or(libc::EIO) }
    }
}
