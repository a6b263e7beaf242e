//! Stands in for the product's, whose assembly loom could not see.

use crate::Span;

pub const LINE: usize = 64;
pub const PREFETCH_BYTES_MAX: usize = LINE;

impl Span {
    pub unsafe fn overwrite_from(self, source: Span) {
        // SAFETY: passed on from the caller.
        unsafe { self.fill_from(source) }
    }

    pub fn prefetch(self) {}

    pub fn prefetch_for_write(self) {}
}
