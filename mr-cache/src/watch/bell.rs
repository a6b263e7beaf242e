//! A word in memory that the unmapping thread itself changes, inside its system call.
//!
//! An unmap event is queued after the address is free again, and the reader takes microseconds
//! to wake, or milliseconds on a busy host. That is ample for a third thread to map the address
//! and look it up. A Linux AIO poll request completes in the context of whoever makes the
//! descriptor readable, and its completion ring is mapped into the process. So a hit can see a
//! queued event with one load, whether or not the reader has run.

use std::os::fd::{AsRawFd, BorrowedFd};
use std::ptr;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Acquire;

// From <linux/aio_abi.h> and the kernel's fs/aio.c.
const IOCB_CMD_POLL: u16 = 5;
const IOCB_FLAG_RESFD: u32 = 1;
const RING_MAGIC: u32 = 0xa10a_10a1;

#[repr(C)]
struct RingHeader {
    id: u32,
    capacity: u32,
    head_and_tail: AtomicU64,
    magic: u32,
    compatible_features: u32,
    incompatible_features: u32,
}

/// Stands in where AIO is unavailable. It always rings, so every hit asks the kernel.
static NEVER_SILENT: AtomicU64 = AtomicU64::new(1);

/// Silent only while a poll request is waiting and has seen no event.
pub(super) struct Bell {
    /// The AIO context, which is also its ring's address, or zero.
    context: usize,
    head_and_tail: *const AtomicU64,
}

// SAFETY: the pointer is to an atomic that lives as long as the bell.
unsafe impl Send for Bell {}
// SAFETY: as for `Send`.
unsafe impl Sync for Bell {}

impl Bell {
    /// Rings when `events` becomes readable, and then also signals the eventfd `wake`.
    pub(super) fn new(events: BorrowedFd<'_>, wake: BorrowedFd<'_>) -> Self {
        let mut bell = Self { context: 0, head_and_tail: &NEVER_SILENT };
        // SAFETY: the kernel writes one word to `context`.
        if unsafe { libc::syscall(libc::SYS_io_setup, 2usize, &raw mut bell.context) } != 0 {
            return bell;
        }
        // SAFETY: the ring starts with this header and stays mapped until `io_destroy`.
        let ring = unsafe { &*ptr::with_exposed_provenance::<RingHeader>(bell.context) };
        if ring.magic == RING_MAGIC && ring.incompatible_features == 0 && bell.submit(events, wake)
        {
            bell.head_and_tail = &ring.head_and_tail;
        }
        bell
    }

    #[inline]
    pub(super) fn is_silent(&self) -> bool {
        // SAFETY: it points to a static or into the ring, which is mapped until we are dropped.
        let both = unsafe { &*self.head_and_tail }.load(Acquire);
        both as u32 == (both >> 32) as u32
    }

    /// Silences the bell, unless another event is waiting already.
    pub(super) fn rearm(&self, events: BorrowedFd<'_>, wake: BorrowedFd<'_>) {
        // The new request goes in before the old completion comes out, so that the bell is never
        // silent while unarmed. If that fails it keeps ringing, which is slow but safe.
        let usable = !ptr::eq(self.head_and_tail, &NEVER_SILENT);
        if usable && !self.is_silent() && self.submit(events, wake) {
            let mut completion = [0u64; 4];
            let (at_least, at_most, no_timeout) = (0usize, 1usize, 0usize);
            // SAFETY: `completion` has the size of one `io_event`.
            unsafe {
                let into = completion.as_mut_ptr();
                libc::syscall(
                    libc::SYS_io_getevents,
                    self.context,
                    at_least,
                    at_most,
                    into,
                    no_timeout,
                )
            };
        }
    }

    fn submit(&self, events: BorrowedFd<'_>, wake: BorrowedFd<'_>) -> bool {
        // SAFETY: `iocb` holds only integers.
        let mut request: libc::iocb = unsafe { std::mem::zeroed() };
        request.aio_lio_opcode = IOCB_CMD_POLL;
        request.aio_fildes = events.as_raw_fd() as u32;
        request.aio_buf = libc::POLLIN as u64;
        request.aio_flags = IOCB_FLAG_RESFD;
        request.aio_resfd = wake.as_raw_fd() as u32;
        let requests = [&raw mut request];
        // SAFETY: the kernel uses the request only during the call, and a poll has no buffer.
        unsafe { libc::syscall(libc::SYS_io_submit, self.context, 1usize, requests.as_ptr()) == 1 }
    }
}

impl Drop for Bell {
    fn drop(&mut self) {
        if self.context != 0 {
            // SAFETY: the context is ours, and nothing reads its ring after this.
            unsafe { libc::syscall(libc::SYS_io_destroy, self.context) };
        }
    }
}
