//! What the files under test name of the rest of the transport, and of `memmap2`.

use std::cell::RefCell;
use std::os::fd::OwnedFd;

use rustix::mm::{self, MapFlags, ProtFlags};

#[derive(Clone, Copy, Debug)]
pub struct Received {
    pub bytes: usize,
}

pub fn this_thread() -> usize {
    // Leaked, so that a later thread has another number.
    loom::thread_local!(static NUMBER: usize = Box::into_raw(Box::new(0u8)).addr());
    NUMBER.with(|number| *number)
}

pub mod memory {
    pub(crate) use crate::cache_lines;
}

pub mod os {
    pub fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
        mutex.lock().unwrap()
    }

    pub mod fence {
        pub use all_threads as all_processes;

        pub fn is_available() -> bool {
            true
        }

        pub fn all_threads() {
            std::sync::atomic::fence(std::sync::atomic::Ordering::SeqCst);
        }
    }

    pub mod fork {
        pub type Descriptor = std::os::fd::OwnedFd;

        pub struct Maker;

        impl Maker {
            pub fn this_process() -> Self {
                Self
            }

            pub fn has_forked(&self) -> bool {
                false
            }

            pub fn check(&self) -> crate::Result<()> {
                Ok(())
            }
        }
    }

    pub mod poller {
        pub struct Poller;

        impl Poller {
            pub fn add<T>(&self, _: &T, (): ()) -> crate::Result<()> {
                Ok(())
            }

            pub fn remove<T>(&self, _: &T) {}
        }

        pub fn rail_key(_: crate::rail::RailKind, _: u8, _: u32) {}
    }
}

/// All mappings of a file are parts of one, since shadows are found by address.
struct WholeFile {
    inode: u64,
    span: crate::Span,
}

const FILE_BYTES_MAX: usize = 4 << 20;

impl Drop for WholeFile {
    fn drop(&mut self) {
        // SAFETY: the run that used it is over.
        unsafe { mm::munmap(self.span.at.cast(), self.span.len) }.unwrap();
    }
}

loom::lazy_static! {
    static ref FILES: RefCell<Vec<WholeFile>> = RefCell::default();
}

pub struct MmapRaw(crate::Span);

impl MmapRaw {
    pub fn as_mut_ptr(&self) -> *mut u8 {
        self.0.at
    }

    pub fn len(&self) -> usize {
        self.0.len
    }
}

#[derive(Default)]
pub struct MmapOptions {
    offset: usize,
    len: usize,
}

impl MmapOptions {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn offset(self, offset: u64) -> Self {
        Self { offset: offset as usize, ..self }
    }

    pub fn len(self, len: usize) -> Self {
        Self { len, ..self }
    }

    pub fn map_raw(self, file: &OwnedFd) -> std::io::Result<MmapRaw> {
        let (inode, mut files) = (rustix::fs::fstat(file)?.st_ino, FILES.borrow_mut());
        let index = files.iter().position(|known| known.inode == inode).unwrap_or(files.len());
        if index == files.len() {
            let (len, access) = (FILE_BYTES_MAX, ProtFlags::READ | ProtFlags::WRITE);
            // SAFETY: the mapping is new.
            let at =
                unsafe { mm::mmap(std::ptr::null_mut(), len, access, MapFlags::SHARED, file, 0) }?;
            std::model::share(at.cast(), len);
            files.push(WholeFile { inode, span: crate::Span { at: at.cast(), len } });
        }
        Ok(MmapRaw(files[index].span.part(self.offset, self.len)))
    }
}
