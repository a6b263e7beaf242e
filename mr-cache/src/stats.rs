//! Counters.

/// What a cache has done so far, and what it holds now.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Requests served by a cached region.
    pub hits: u64,
    /// Requests that went to the registrar, whatever came of it.
    pub misses: u64,
    /// Misses that were registered for one use only.
    pub uncached: u64,
    /// Unused regions given up to make room.
    pub evictions: u64,
    /// Regions dropped because their memory went away or their lease ended.
    pub invalidations: u64,
    /// Regions cached now.
    pub regions: usize,
    /// The total size of those regions.
    pub bytes: usize,
}
