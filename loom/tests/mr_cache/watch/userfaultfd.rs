//! The kernel's side: `mmap_changing` is raised before a mapping changes, and falls once its event has been read.

use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

use rustix::io::Errno;

#[derive(Default)]
pub struct Userfaultfd {
    is_changing: AtomicBool,
    event: std::sync::Mutex<Option<Range<usize>>>,
}

impl Userfaultfd {
    pub fn begin_change(&self, pages: Range<usize>) {
        *crate::lock(&self.event) = Some(pages);
        self.is_changing.store(true, Release);
    }

    pub fn is_quiet(&self) -> Result<bool, Errno> {
        Ok(!self.is_changing.load(Acquire))
    }

    /// The unmapping thread runs on at once, which is the worst case.
    pub fn drain(&self, on_gone: impl FnMut(Range<usize>)) -> Result<(), Errno> {
        let event = crate::lock(&self.event).take();
        self.is_changing.store(false, Release);
        event.into_iter().for_each(on_gone);
        Ok(())
    }
}
