//! Mappings that a test can take apart. No reference ever points into them.

use std::ffi::c_void;
use std::ops::Range;

use libc::{MAP_ANONYMOUS, MAP_FIXED, MAP_FIXED_NOREPLACE, MAP_NORESERVE, MAP_PRIVATE};

const ANONYMOUS: i32 = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
const READ_WRITE: i32 = libc::PROT_READ | libc::PROT_WRITE;

pub fn page() -> usize {
    rustix::param::page_size()
}

/// Private anonymous pages, between guard pages that keep the mapping from merging with others.
/// Methods take ranges of page numbers.
pub struct Pages {
    base: usize,
    count: usize,
}

impl Pages {
    pub fn new(count: usize) -> Self {
        let len = (count + 2) * page();
        // SAFETY: the kernel chooses a free address.
        let guard = unsafe { libc::mmap(std::ptr::null_mut(), len, 0, ANONYMOUS, -1, 0) };
        assert_ne!(guard, libc::MAP_FAILED);
        let pages = Self { base: guard as usize + page(), count };
        pages.replace(0..count);
        pages
    }

    pub fn at(&self, numbers: Range<usize>) -> Range<usize> {
        assert!(numbers.end <= self.count);
        self.base + numbers.start * page()..self.base + numbers.end * page()
    }

    pub fn all(&self) -> Range<usize> {
        self.at(0..self.count)
    }

    pub fn raw(&self, numbers: Range<usize>) -> (*mut c_void, usize) {
        let bytes = self.at(numbers);
        (bytes.start as *mut c_void, bytes.len())
    }

    pub fn map(&self, numbers: Range<usize>, protection: i32, flags: i32, file: i32) -> bool {
        let (address, len) = self.raw(numbers);
        // SAFETY: the range is ours.
        unsafe { libc::mmap(address, len, protection, flags, file, 0) == address }
    }

    pub fn replace(&self, numbers: Range<usize>) {
        assert!(self.map(numbers, READ_WRITE, ANONYMOUS | MAP_FIXED, -1));
    }

    /// Maps new pages if the range is unmapped.
    pub fn try_refill(&self, numbers: Range<usize>) -> bool {
        self.map(numbers, READ_WRITE, ANONYMOUS | MAP_FIXED_NOREPLACE, -1)
    }

    pub fn refill(&self, numbers: Range<usize>) {
        assert!(self.try_refill(numbers));
    }

    pub fn unmap(&self, numbers: Range<usize>) {
        let (address, len) = self.raw(numbers);
        // SAFETY: the range is ours.
        assert_eq!(unsafe { libc::munmap(address, len) }, 0);
    }

    pub fn advise(&self, numbers: Range<usize>, advice: i32) {
        let (address, len) = self.raw(numbers);
        // SAFETY: the range is ours.
        assert_eq!(unsafe { libc::madvise(address, len, advice) }, 0);
    }

    pub fn move_to(&self, from: Range<usize>, to: Range<usize>, flags: i32) -> bool {
        let ((from, old_len), (to, new_len)) = (self.raw(from), self.raw(to));
        let flags = flags | libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED;
        // SAFETY: both ranges are ours.
        unsafe { libc::mremap(from, old_len, new_len, flags, to) == to }
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: this is the range that `new` reserved.
        unsafe { libc::munmap((self.base - page()) as *mut c_void, (self.count + 2) * page()) };
    }
}
