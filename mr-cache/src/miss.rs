//! What happens under the cache's lock: invalidating, merging, evicting and registering.

use std::ops::Range;
use std::sync::Arc;

use crate::config::locked_memory_limit;
use crate::lease::Coverage;
use crate::ranges::{EVERYTHING, covers};
use crate::regions::{Directory, Regions};
use crate::slot::{Basis, Region, Slot};
use crate::watch::{Cursor, Subscription};
use crate::{Access, Config, Error, Handle, Registrar, Stats};

/// Bounds the search for a region to evict, for callers that hold very many handles.
const BUSY_REGIONS_SKIPPED_MAX: usize = 1024;

pub(crate) struct State<R: Registrar> {
    config: Config,
    directory: Arc<Directory<R>>,
    regions: Regions<R>,
    leases: Coverage,
    pub(crate) subscription: Subscription,
    counters: Stats,
}

impl<R: Registrar> State<R> {
    pub(crate) fn new(config: Config, directory: Arc<Directory<R>>, cursor: Arc<Cursor>) -> Self {
        Self {
            regions: Regions::new(Arc::clone(&directory)),
            leases: Coverage::default(),
            subscription: Subscription::new(cursor, config.watch),
            counters: Stats::default(),
            config,
            directory,
        }
    }

    pub(crate) fn get(
        &mut self,
        pages: Range<usize>,
        access: Access,
    ) -> Result<Handle<R>, Error<R::Error>> {
        let caught_up = self.catch_up();
        if let Some(handle) = self.find(&pages, access, caught_up) {
            return Ok(handle);
        }
        self.counters.misses += 1;

        let (wide_pages, wide_access) = self.merged(&pages, access);
        if (&wide_pages, wide_access) != (&pages, access)
            && let Some(basis) = self.basis(&wide_pages, caught_up)
        {
            // The neighbours' pages may have been protected since, or be too much to lock.
            // Neither is this request's fault, so it is then tried alone.
            let region = Region { pages: wide_pages, access: wide_access, basis };
            if let Ok(Some(handle)) = self.admit(region) {
                return Ok(handle);
            }
        }
        if let Some(basis) = self.basis(&pages, caught_up)
            && let Some(handle) = self.admit(Region { pages: pages.clone(), access, basis })?
        {
            return Ok(handle);
        }
        // The caller answers for the pages during this one use.
        let handle = self.register(Region { pages, access, basis: Basis::Vouched })?;
        self.counters.uncached += 1;
        Ok(handle)
    }

    /// Drops the regions whose memory went away. False if that news kept coming, in which case
    /// no watched region can be trusted for now.
    pub(crate) fn catch_up(&mut self) -> bool {
        self.subscription.catch_up(|gone| {
            self.counters.invalidations +=
                self.regions.remove_if(&gone, |region| region.basis == Basis::Watched);
        })
    }

    pub(crate) fn begin_lease(&mut self, pages: &Range<usize>) {
        self.leases.add(pages);
        // Regions that are there already need no more watching, unless their pages have gone.
        if self.regions.all_overlapping(pages).next().is_some() && self.catch_up() {
            let is_leased = |slot: &&Slot<R>| self.leases.covers(&slot.region().pages);
            for slot in self.regions.all_overlapping(pages).filter(is_leased) {
                slot.set_basis(Basis::Vouched);
            }
        }
    }

    pub(crate) fn end_lease(&mut self, pages: &Range<usize>) {
        for uncovered in self.leases.remove(pages) {
            self.counters.invalidations +=
                self.regions.remove_if(&uncovered, |region| region.basis == Basis::Vouched);
        }
    }

    /// The regions pin the parent's pages, and the watcher's thread stayed behind.
    pub(crate) fn start_over_in_child(&mut self) {
        self.counters.invalidations += self.regions.remove_if(&EVERYTHING, |_| true);
        self.subscription.abandon();
    }

    /// Evicts until `bytes` are freed or nothing unused is left, and returns the bytes freed.
    pub(crate) fn evict_bytes(&mut self, bytes: usize) -> usize {
        let mut freed = 0;
        while freed < bytes
            && let Some(size) = self.regions.evict_one(usize::MAX)
        {
            self.counters.evictions += 1;
            freed += size;
        }
        freed
    }

    pub(crate) fn stats(&self) -> Stats {
        Stats {
            hits: self.directory.pool.hits(),
            regions: self.regions.count(),
            bytes: self.regions.bytes(),
            ..self.counters
        }
    }

    fn find(&self, pages: &Range<usize>, access: Access, caught_up: bool) -> Option<Handle<R>> {
        let handle = access.supersets().find_map(|rights| {
            self.regions.overlapping(pages, rights).next()?.acquire_if(|slot| {
                let region = slot.region();
                covers(&region.pages, pages) && (caught_up || region.basis == Basis::Vouched)
            })
        })?;
        self.directory.mark_used(handle.slot());
        Some(handle)
    }

    /// The widest region that can stand for the request and its neighbours, such that every page
    /// has only rights that were asked for on that page.
    fn merged(&self, pages: &Range<usize>, access: Access) -> (Range<usize>, Access) {
        let overlapping = |rights| self.regions.overlapping(pages, rights).map(Slot::region);
        let access = Access::all_sets()
            .filter(|&rights| overlapping(rights).next().is_some_and(|old| old.pages == *pages))
            .fold(access, Access::union);
        let hull = overlapping(access).fold(pages.clone(), |hull, old| {
            hull.start.min(old.pages.start)..hull.end.max(old.pages.end)
        });
        (hull, access)
    }

    /// On what grounds `pages` could be cached. The watch is set before the pages are pinned, so
    /// that no change falls between the two.
    fn basis(&mut self, pages: &Range<usize>, caught_up: bool) -> Option<Basis> {
        if pages.len() > self.config.bytes_max || self.config.regions_max == 0 {
            None
        } else if self.leases.covers(pages) {
            Some(Basis::Vouched)
        } else {
            (caught_up && self.subscription.watcher().ok()?.watch(pages)).then_some(Basis::Watched)
        }
    }

    /// Registers and caches `new`, unless the regions in use leave no room for it.
    fn admit(&mut self, new: Region) -> Result<Option<Handle<R>>, Error<R::Error>> {
        // These go first so that their pages are not locked twice.
        self.regions.remove_if(&new.pages, |old| {
            old.access == new.access
                || (new.access.contains(old.access) && covers(&new.pages, &old.pages))
        });
        while self.regions.count() >= self.config.regions_max
            || self.regions.bytes() > self.config.bytes_max - new.pages.len()
        {
            if self.regions.evict_one(BUSY_REGIONS_SKIPPED_MAX).is_none() {
                return Ok(None);
            }
            self.counters.evictions += 1;
        }
        let handle = self.register(new)?;
        self.regions.insert(&handle);
        Ok(Some(handle))
    }

    fn register(&mut self, region: Region) -> Result<Handle<R>, Error<R::Error>> {
        let bytes = region.pages.len();
        let mut bytes_to_free = bytes;
        loop {
            let pool = &self.directory.pool;
            let source = match pool.registrar.register(region.pages.clone(), region.access) {
                Ok(registration) => return Ok(pool.occupy(registration, region)),
                Err(error) if pool.registrar.is_out_of_locked_memory(&error) => error,
                Err(error) => return Err(Error::Registrar(error)),
            };
            if self.evict_bytes(bytes_to_free) == 0 {
                let limit_bytes = locked_memory_limit();
                return Err(Error::OutOfLockedMemory { bytes, limit_bytes, source });
            }
            // Doubling keeps the attempts few when the shortage is not ours to cure.
            bytes_to_free = bytes_to_free.saturating_mul(2);
        }
    }
}
