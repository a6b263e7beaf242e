//! Shared memory through which a test and its ranks talk without the library.

use std::fs::File;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU8, AtomicU64};
use std::time::{Duration, Instant};

use rustix::fs::{MemfdFlags, memfd_create};

const COUNTERS: usize = 64;
const NOTES: usize = 8;
const NOTE_BYTES: usize = 128;

#[repr(C)]
pub struct Noticeboard {
    /// One bit for each rank that has reached the end of its part.
    pub(super) finished: AtomicU64,
    pub(super) meetings: AtomicU64,
    counters: [AtomicU64; COUNTERS],
    note_lengths: [AtomicU8; NOTES],
    notes: [[AtomicU8; NOTE_BYTES]; NOTES],
}

pub(super) fn anonymous_file() -> File {
    memfd_create("test", MemfdFlags::CLOEXEC).unwrap().into()
}

/// Sleeps until `condition` holds. The job's time limit bounds it. A long wait looks less often, since each look
/// takes an emulated processor from the other ranks.
pub fn sleep_until(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        let pause = start.elapsed() / 64;
        std::thread::sleep(pause.clamp(Duration::from_micros(200), Duration::from_millis(5)));
    }
}

impl Noticeboard {
    pub(super) fn create() -> File {
        let file = anonymous_file();
        file.set_len(size_of::<Self>() as u64).unwrap();
        file
    }

    pub(super) fn map(file: BorrowedFd) -> &'static Self {
        let (access, fd) = (libc::PROT_READ | libc::PROT_WRITE, file.as_raw_fd());
        // SAFETY: the mapping is new and never unmapped, and any bytes are valid atomics.
        unsafe {
            let at = libc::mmap(
                std::ptr::null_mut(),
                size_of::<Self>(),
                access,
                libc::MAP_SHARED,
                fd,
                0,
            );
            assert_ne!(at, libc::MAP_FAILED);
            &*at.cast()
        }
    }

    /// Adds one to a counter.
    pub fn raise(&self, counter: usize) {
        self.counters[counter].fetch_add(1, SeqCst);
    }

    pub fn count(&self, counter: usize) -> u64 {
        self.counters[counter].load(SeqCst)
    }

    /// Sleeps until a counter has reached `count`.
    pub fn await_count(&self, counter: usize, count: u64) {
        sleep_until(|| self.count(counter) >= count);
    }

    /// Leaves 1 to 128 bytes, such as a handle. Each note is written once.
    pub fn post(&self, note: usize, bytes: &[u8]) {
        assert!((1..=NOTE_BYTES).contains(&bytes.len()));
        self.notes[note].iter().zip(bytes).for_each(|(place, byte)| place.store(*byte, SeqCst));
        self.note_lengths[note].store(bytes.len() as u8, SeqCst);
    }

    /// Sleeps until a note has been posted.
    pub fn read(&self, note: usize) -> Vec<u8> {
        let length = || usize::from(self.note_lengths[note].load(SeqCst));
        sleep_until(|| length() > 0);
        self.notes[note][..length()].iter().map(|byte| byte.load(SeqCst)).collect()
    }
}
