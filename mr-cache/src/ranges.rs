//! Arithmetic on ranges of addresses.

use std::ops::Range;

pub(crate) const EVERYTHING: Range<usize> = 0..usize::MAX;

/// The pages that `bytes` touches, unless it is empty or reaches the end of the address space.
pub(crate) fn whole_pages(bytes: Range<usize>) -> Option<Range<usize>> {
    let page = rustix::param::page_size();
    let end = bytes.end.checked_next_multiple_of(page)?;
    (!bytes.is_empty()).then_some(bytes.start & !(page - 1)..end)
}

pub(crate) fn covers(outer: &Range<usize>, inner: &Range<usize>) -> bool {
    outer.start <= inner.start && inner.end <= outer.end
}
