//! A forked child has copies of its parent's sockets, and shares its memory with the parent's peers.
//!
//! So right after a fork, the child swaps our descriptors for a dead socket. The parent's end is then seen at once,
//! and the numbers stay taken, so that nothing inherited can reach a file that the child opens later. Inherited
//! objects close nothing, since the child may have closed and reused all numbers by itself.

use std::cell::UnsafeCell;
use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, Once, Weak};

use crate::os::lock;
use crate::{Error, Result};

/// The process that made something.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Maker {
    /// This also tells a child of a bare `clone`, which runs no handler.
    process: u32,
    /// A descendant may have the id of its ancestor.
    forks: u32,
}

impl Maker {
    pub fn this_process() -> Self {
        Self { process: std::process::id(), forks: FORKS.load(Relaxed) }
    }

    /// Whether we are a child of it. This is a system call.
    pub fn has_forked(self) -> bool {
        self != Self::this_process()
    }

    pub fn check(self) -> Result<()> {
        if self.has_forked() { Err(inherited()) } else { Ok(()) }
    }
}

#[cold]
pub(crate) fn inherited() -> Error {
    Error::invalid(
        "this process was forked, and cannot use its parent's domain, comms or groups; make a domain of its own",
    )
}

/// Something that must hear of a fork in the child.
pub(crate) trait ForkAware: Send + Sync {
    /// It may do only what a signal handler may.
    ///
    /// # Safety
    /// The process must have no other thread.
    unsafe fn handle_fork(&self);
}

pub(crate) fn watch(watcher: Weak<dyn ForkAware>) {
    let watchers = &mut registry().watchers;
    watchers.retain(|other| other.strong_count() > 0);
    watchers.push(watcher);
}

/// A descriptor of which no forked child keeps a copy.
pub(crate) struct Descriptor {
    fd: ManuallyDrop<OwnedFd>,
    maker: Maker,
}

impl Descriptor {
    /// No fork happens during `open`, so it must not block.
    pub fn open<F: Into<OwnedFd>, E>(open: impl FnOnce() -> Result<F, E>) -> Result<Self, E> {
        let mut registry = registry();
        let fd = open()?.into();
        registry.set_barred(fd.as_raw_fd(), true);
        Ok(Self { fd: ManuallyDrop::new(fd), maker: Maker::this_process() })
    }
}

impl Deref for Descriptor {
    type Target = OwnedFd;

    #[inline(always)]
    fn deref(&self) -> &OwnedFd {
        &self.fd
    }
}

impl AsFd for Descriptor {
    #[inline(always)]
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        if !self.maker.has_forked() {
            let mut registry = registry();
            registry.set_barred(self.fd.as_raw_fd(), false);
            // SAFETY: it is not used again.
            unsafe { ManuallyDrop::drop(&mut self.fd) };
        }
    }
}

/// Says whether children are kept from descriptors that a library has opened. That must end before they are closed.
#[cfg(feature = "verbs")]
pub(crate) fn set_barred(fds: &[RawFd], is_barred: bool) {
    let mut registry = registry();
    fds.iter().for_each(|fd| registry.set_barred(*fd, is_barred));
}

/// It is locked across a fork, so the child finds it whole.
struct Registry {
    /// By descriptor.
    is_barred: Vec<bool>,
    watchers: Vec<Weak<dyn ForkAware>>,
}

impl Registry {
    fn set_barred(&mut self, fd: RawFd, is_barred: bool) {
        let Ok(index) = usize::try_from(fd) else { return };
        if self.is_barred.len() <= index {
            self.is_barred.resize(index + 1, false);
        }
        self.is_barred[index] = is_barred;
    }
}

/// Keeps the lock between the handlers of one fork.
struct Held(UnsafeCell<Option<MutexGuard<'static, Registry>>>);

// SAFETY: only the thread that holds the lock reaches the cell.
unsafe impl Sync for Held {}

static REGISTRY: Mutex<Registry> =
    Mutex::new(Registry { is_barred: Vec::new(), watchers: Vec::new() });
static HELD: Held = Held(UnsafeCell::new(None));
static FORKS: AtomicU32 = AtomicU32::new(0);

fn registry() -> MutexGuard<'static, Registry> {
    static HANDLERS: Once = Once::new();
    HANDLERS.call_once(|| {
        // SAFETY: libc runs the first before a fork, and then one of the others on the same thread.
        unsafe { libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child)) };
    });
    lock(&REGISTRY)
}

unsafe extern "C" fn before_fork() {
    let registry = lock(&REGISTRY);
    // SAFETY: we hold the lock.
    unsafe { *HELD.0.get() = Some(registry) };
}

unsafe extern "C" fn in_parent() {
    // SAFETY: `before_fork` has taken the lock on this thread.
    drop(unsafe { (*HELD.0.get()).take() });
}

/// It neither allocates nor frees, and waits for no lock.
unsafe extern "C" fn in_child() {
    // SAFETY: as in the parent.
    let Some(mut registry) = (unsafe { (*HELD.0.get()).take() }) else { return };
    FORKS.fetch_add(1, Relaxed);
    let mut dead = -1;
    for (fd, is_barred) in (0..).zip(&mut registry.is_barred) {
        if !std::mem::take(is_barred) {
            continue;
        }
        // SAFETY: these calls touch no memory, and no inherited object relies on what is behind its number.
        unsafe {
            if dead < 0 {
                // Closing comes first, in case the process has no descriptor to spare.
                libc::close(fd);
                dead = libc::socket(libc::AF_UNIX, libc::SOCK_DGRAM | DEAD_FLAGS, 0);
                // A lower number was free, and may be one that the program counts on, such as that of its input.
                if dead >= 0 && dead != fd {
                    let moved = libc::dup3(dead, fd, libc::O_CLOEXEC);
                    libc::close(std::mem::replace(&mut dead, moved));
                }
            } else {
                libc::dup3(dead, fd, libc::O_CLOEXEC);
            }
        }
    }
    for watcher in registry.watchers.iter().filter_map(Weak::upgrade) {
        // SAFETY: a child starts with one thread.
        unsafe { watcher.handle_fork() };
    }
}

const DEAD_FLAGS: libc::c_int = libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK;
