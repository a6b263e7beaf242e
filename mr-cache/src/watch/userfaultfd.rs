//! The userfaultfd system calls.
//!
//! Ranges are registered in write-protect mode and never protected. That yields the events about
//! their mappings and not a single page fault.

use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use linux_raw_sys::general as abi;
use rustix::io::Errno;
use rustix::ioctl::{Opcode, Updater, ioctl, opcode};
use rustix::mm::{UserfaultfdFlags, userfaultfd};

use crate::WatchError;

const GROUP: u8 = abi::UFFDIO as u8;
const API: Opcode = opcode::read_write::<abi::uffdio_api>(GROUP, abi::_UFFDIO_API as u8);
const REGISTER: Opcode =
    opcode::read_write::<abi::uffdio_register>(GROUP, abi::_UFFDIO_REGISTER as u8);
const UNREGISTER: Opcode = opcode::read::<abi::uffdio_range>(GROUP, abi::_UFFDIO_UNREGISTER as u8);
const WRITEPROTECT: Opcode =
    opcode::read_write::<abi::uffdio_writeprotect>(GROUP, abi::_UFFDIO_WRITEPROTECT as u8);
const API_VERSION: u64 = 0xAA;
const REGISTER_MODE_WP: u64 = 2;

pub(super) struct Userfaultfd(OwnedFd);

impl Userfaultfd {
    pub(super) fn open() -> Result<Self, WatchError> {
        let flags = UserfaultfdFlags::CLOEXEC
            | UserfaultfdFlags::NONBLOCK
            | UserfaultfdFlags::from_bits_retain(abi::UFFD_USER_MODE_ONLY);
        // SAFETY: this descriptor is never used to supply or protect pages.
        let this = Self(unsafe { userfaultfd(flags) }.map_err(|errno| match errno {
            Errno::PERM | Errno::ACCESS => WatchError::Forbidden,
            Errno::NOSYS | Errno::INVAL => WatchError::Unsupported,
            other => WatchError::system("open a userfaultfd", other),
        })?);
        let events = abi::UFFD_FEATURE_EVENT_UNMAP
            | abi::UFFD_FEATURE_EVENT_REMOVE
            | abi::UFFD_FEATURE_EVENT_REMAP;
        let mut api = abi::uffdio_api { api: API_VERSION, features: events.into(), ioctls: 0 };
        // SAFETY: the request takes this structure.
        let agreed = unsafe { this.ioctl::<API, _>(&mut api) }.is_ok();
        // The kernel answers with every feature that it has.
        let has = |feature: u32| api.features & u64::from(feature) != 0;
        // Before Linux 5.15, the first of two unmaps to finish made `is_quiet` true. A kernel with
        // this feature of 5.18 is past that whatever it calls itself.
        let counts_changes =
            has(abi::UFFD_FEATURE_EXACT_ADDRESS) || kernel_version() >= Some((5, 15));
        if !(agreed && has(abi::UFFD_FEATURE_PAGEFAULT_FLAG_WP) && counts_changes) {
            return Err(WatchError::Unsupported);
        }
        Ok(this)
    }

    pub(super) fn register(&self, pages: &Range<usize>) -> Result<(), Errno> {
        let mut request =
            abi::uffdio_register { range: to_abi(pages), mode: REGISTER_MODE_WP, ioctls: 0 };
        // SAFETY: the request takes this structure.
        unsafe { self.ioctl::<REGISTER, _>(&mut request) }
    }

    /// Fails only if the mapping has just changed, which the caller learns from the events.
    pub(super) fn unregister(&self, pages: &Range<usize>) {
        // SAFETY: the request takes this structure.
        let _ = unsafe { self.ioctl::<UNREGISTER, _>(&mut to_abi(pages)) };
    }

    /// False from before a watched mapping changes until after its event has been read.
    ///
    /// For that time the kernel refuses requests with `EAGAIN`, before it would reject this one
    /// for its empty range. The other requests that it refuses so are no cheaper,
    /// and a bad pointer in place of a bad range costs a fault.
    #[inline]
    pub(super) fn is_quiet(&self) -> Result<bool, Errno> {
        let mut request = abi::uffdio_writeprotect { range: to_abi(&(0..0)), mode: 0 };
        // SAFETY: the request takes this structure.
        match unsafe { self.ioctl::<WRITEPROTECT, _>(&mut request) } {
            Ok(()) | Err(Errno::INVAL) => Ok(true),
            Err(Errno::AGAIN) => Ok(false),
            // Such as from a seccomp filter: the kernel has not looked.
            Err(errno) => Err(errno),
        }
    }

    /// Reads all queued events, which lets their threads run on. Does not allocate.
    pub(super) fn drain(&self, mut on_gone: impl FnMut(Range<usize>)) -> Result<(), Errno> {
        const MESSAGE_BYTES: usize = size_of::<abi::uffd_msg>();
        let mut buffer = [0u8; 16 * MESSAGE_BYTES];
        loop {
            let len = match rustix::io::read(&self.0, &mut buffer) {
                Ok(0) => return Err(Errno::BADF),
                Ok(len) => len,
                Err(Errno::AGAIN) => return Ok(()),
                Err(Errno::INTR) => continue,
                Err(errno) => return Err(errno),
            };
            for message in buffer[..len].as_chunks::<MESSAGE_BYTES>().0 {
                // A byte for the kind, padded to a word, then three words of arguments.
                let words = message.as_chunks().0;
                let [first, second, third] =
                    [1, 2, 3].map(|index| u64::from_ne_bytes(words[index]) as usize);
                match u32::from(message[0]) {
                    abi::UFFD_EVENT_UNMAP | abi::UFFD_EVENT_REMOVE => on_gone(first..second),
                    // From, to and length. Whatever lay at the target has an event of its own.
                    abi::UFFD_EVENT_REMAP => on_gone(first..first + third),
                    _ => {}
                }
            }
        }
    }

    /// # Safety
    /// `T` must be the structure that `REQUEST` takes.
    #[inline]
    unsafe fn ioctl<const REQUEST: Opcode, T>(&self, argument: &mut T) -> Result<(), Errno> {
        // SAFETY: the kernel touches only `argument`, whose type the caller answers for.
        unsafe { ioctl(&self.0, Updater::<REQUEST, T>::new(argument)) }
    }
}

impl AsFd for Userfaultfd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

fn kernel_version() -> Option<(u32, u32)> {
    let system = rustix::system::uname();
    let mut numbers = system.release().to_str().ok()?.split(['.', '-']).map(str::parse);
    Some((numbers.next()?.ok()?, numbers.next()?.ok()?))
}

#[inline]
fn to_abi(pages: &Range<usize>) -> abi::uffdio_range {
    abi::uffdio_range { start: pages.start as u64, len: pages.len() as u64 }
}
