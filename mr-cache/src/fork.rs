//! Telling, without a system call, that this process is a forked copy.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap_anonymous};

/// A word that holds this process's generation, and reads zero in a fresh child.
#[derive(Clone, Copy)]
pub(crate) struct Marker(&'static AtomicU32);

impl Marker {
    pub(crate) fn get() -> Self {
        static MARKER: OnceLock<Marker> = OnceLock::new();
        *MARKER.get_or_init(|| Self(wiped_by_kernel().unwrap_or_else(wiped_by_libc)))
    }

    /// Whether `generation` was taken in this very process.
    #[inline]
    pub(crate) fn is(self, generation: u32) -> bool {
        self.0.load(Relaxed) == generation
    }

    /// A non-zero number that none of this process's ancestors had.
    pub(crate) fn generation(self) -> u32 {
        static LATEST: AtomicU32 = AtomicU32::new(0);
        if self.is(0) {
            let fresh = LATEST.fetch_add(1, Relaxed) + 1;
            // Of several threads that notice the fork, the first decides.
            let _ = self.0.compare_exchange(0, fresh, Relaxed, Relaxed);
        }
        self.0.load(Relaxed)
    }
}

/// Unlike a fork handler, this also catches `_Fork` and a raw `clone`.
fn wiped_by_kernel() -> Option<&'static AtomicU32> {
    let len = rustix::param::page_size();
    let protection = ProtFlags::READ | ProtFlags::WRITE;
    // SAFETY: the page is new, zeroed, never unmapped, and used only as this atomic.
    unsafe {
        let page = mmap_anonymous(std::ptr::null_mut(), len, protection, MapFlags::PRIVATE).ok()?;
        madvise(page, len, Advice::LinuxWipeOnFork).ok()?;
        Some(AtomicU32::from_ptr(page.cast()))
    }
}

fn wiped_by_libc() -> &'static AtomicU32 {
    static WORD: AtomicU32 = AtomicU32::new(0);
    extern "C" fn wipe() {
        WORD.store(0, Relaxed);
    }
    // SAFETY: the handler only stores to an atomic, which is async-signal-safe.
    unsafe { libc::pthread_atfork(None, None, Some(wipe)) };
    &WORD
}
