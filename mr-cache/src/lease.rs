//! Ranges whose owner has promised that they keep their pages.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::sync::Weak;

/// A promise made with [`Cache::vouch`](crate::Cache::vouch). Drop it before the memory goes.
///
/// Dropping it takes the regions that rested on it out of the cache. Each is deregistered at
/// once, or with its last [`Handle`](crate::Handle). A lease may outlive its cache.
#[must_use = "the promise ends when the lease is dropped"]
pub struct Lease {
    pub(crate) cache: Weak<dyn Lessor>,
    pub(crate) pages: Range<usize>,
}

/// A cache with its registrar's type erased, so that owners of memory need not name it.
pub(crate) trait Lessor: Send + Sync {
    fn end_lease(&self, pages: &Range<usize>);
}

impl Drop for Lease {
    fn drop(&mut self) {
        if let Some(cache) = self.cache.upgrade() {
            cache.end_lease(&self.pages);
        }
    }
}

impl fmt::Debug for Lease {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Lease({:#x?})", self.pages)
    }
}

/// How many leases cover each address. Small buffers share pages, so leases overlap.
#[derive(Default)]
pub(crate) struct Coverage {
    /// Each count holds from its key up to the next key.
    steps: BTreeMap<usize, usize>,
}

impl Coverage {
    pub(crate) fn covers(&self, pages: &Range<usize>) -> bool {
        self.count_at(pages.start) > 0 && self.steps.range(pages.clone()).all(|(_, &n)| n > 0)
    }

    pub(crate) fn add(&mut self, pages: &Range<usize>) {
        self.adjust(pages, |count| count + 1);
    }

    /// Returns the parts of `pages` that no lease covers any more.
    pub(crate) fn remove(&mut self, pages: &Range<usize>) -> Vec<Range<usize>> {
        self.adjust(pages, |count| count - 1);
        let inner_edges = || self.steps.range(pages.clone()).map(|(&edge, _)| edge);
        let starts = [pages.start].into_iter().chain(inner_edges());
        let parts = starts.zip(inner_edges().chain([pages.end])).map(|(start, end)| start..end);
        parts.filter(|part| !part.is_empty() && self.count_at(part.start) == 0).collect()
    }

    fn count_at(&self, address: usize) -> usize {
        self.steps.range(..=address).next_back().map_or(0, |(_, &count)| count)
    }

    fn adjust(&mut self, pages: &Range<usize>, change: impl Fn(usize) -> usize) {
        let edges = [pages.start, pages.end];
        for edge in edges {
            self.steps.insert(edge, self.count_at(edge));
        }
        for (_, count) in self.steps.range_mut(pages.clone()) {
            *count = change(*count);
        }
        for edge in edges {
            let before = edge.checked_sub(1).map_or(0, |address| self.count_at(address));
            if before == self.count_at(edge) {
                self.steps.remove(&edge);
            }
        }
    }
}
