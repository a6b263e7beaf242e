//! The cached regions: by address, and by when they were last used.
//!
//! Each set of rights has its own index, within which regions never overlap. Regions with
//! different rights may overlap, since merging them would widen one's access.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::page_table::PageTable;
use crate::slot::{Entry, Handle, Pool, Region, Slot};
use crate::{Access, Registrar};

/// The side of the index that hits use, without a lock.
pub(crate) struct Directory<R: Registrar> {
    tables: [PageTable<Slot<R>>; Access::SETS],
    pub(crate) pool: Arc<Pool<R>>,
    clock: Clock,
}

/// Orders uses. Racing threads may lose ticks, which only blurs the order of eviction.
#[repr(align(64))]
struct Clock(AtomicU64);

impl<R: Registrar> Directory<R> {
    pub(crate) fn new(registrar: R) -> Arc<Self> {
        let tables = std::array::from_fn(|_| PageTable::new());
        Arc::new(Self { tables, pool: Pool::new(registrar), clock: Clock(AtomicU64::new(0)) })
    }

    /// The slot that probably holds `address` with exactly these rights.
    #[inline]
    pub(crate) fn guess(&self, address: usize, access: Access) -> Option<&Slot<R>> {
        // SAFETY: the tables hold only slots of our pool, which frees none while it lives.
        self.tables[access.index()].find(address).map(|slot| unsafe { slot.as_ref() })
    }

    #[inline]
    pub(crate) fn mark_used(&self, slot: &Slot<R>) -> u64 {
        let now = self.clock.0.load(Relaxed) + 1;
        self.clock.0.store(now, Relaxed);
        slot.last_used.store(now, Relaxed);
        now
    }
}

/// The side of the index that changes it, under the cache's lock.
pub(crate) struct Regions<R: Registrar> {
    directory: Arc<Directory<R>>,
    by_start: [BTreeMap<usize, Cached<R>>; Access::SETS],
    /// Hits do not reorder this; eviction does, when it finds that a region has been used since.
    by_age: BTreeSet<Age>,
    bytes: usize,
}

struct Cached<R: Registrar> {
    entry: Entry<R>,
    age: Age,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Age {
    used: u64,
    access_index: usize,
    start: usize,
}

impl<R: Registrar> Regions<R> {
    pub(crate) fn new(directory: Arc<Directory<R>>) -> Self {
        Self { directory, by_start: Default::default(), by_age: Default::default(), bytes: 0 }
    }

    pub(crate) fn count(&self) -> usize {
        self.by_age.len()
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    /// The slots with exactly these rights that overlap `pages`, highest first.
    pub(crate) fn overlapping(
        &self,
        pages: &Range<usize>,
        access: Access,
    ) -> impl Iterator<Item = &Slot<R>> {
        let below_end = self.by_start[access.index()].range(..pages.end).rev();
        let slots = below_end.map(|(_, cached)| cached.entry.slot());
        slots.take_while(|slot| slot.region().pages.end > pages.start)
    }

    /// The same, with any rights.
    pub(crate) fn all_overlapping(&self, pages: &Range<usize>) -> impl Iterator<Item = &Slot<R>> {
        Access::all_sets().flat_map(|access| self.overlapping(pages, access))
    }

    /// Caches a new handle's region, which must overlap none with the same rights.
    pub(crate) fn insert(&mut self, handle: &Handle<R>) {
        let Region { pages, access, .. } = handle.slot().region();
        let used = self.directory.mark_used(handle.slot());
        let age = Age { used, access_index: access.index(), start: pages.start };
        self.by_age.insert(age);
        self.by_start[access.index()]
            .insert(pages.start, Cached { entry: Entry::new(handle), age });
        self.directory.tables[access.index()].insert(&pages, NonNull::from(handle.slot()));
        self.bytes += pages.len();
    }

    /// Removes the regions that overlap `pages` and are `doomed`, and returns their number.
    pub(crate) fn remove_if(
        &mut self,
        pages: &Range<usize>,
        doomed: impl Fn(&Region) -> bool,
    ) -> u64 {
        let regions: Vec<_> =
            self.all_overlapping(pages).map(Slot::region).filter(doomed).collect();
        for region in &regions {
            self.remove(region.access.index(), region.pages.start);
        }
        regions.len() as u64
    }

    /// Removes the least recently used region that has no handle, and returns its size. Gives up
    /// after passing over `busy_max` regions that have one.
    pub(crate) fn evict_one(&mut self, busy_max: usize) -> Option<usize> {
        // Hits on other threads can renew regions as fast as we requeue them.
        let mut renewals_left = self.count();
        let mut busy_left = busy_max.min(self.count());
        loop {
            let oldest = *self.by_age.first()?;
            let cached = self.by_start[oldest.access_index].get_mut(&oldest.start)?;
            let used = cached.entry.slot().last_used.load(Relaxed);
            if cached.entry.is_in_use() {
                busy_left = busy_left.checked_sub(1)?;
                // A lost tick must not put it back in front of the others.
                self.directory.clock.0.fetch_max(self.by_age.last()?.used, Relaxed);
                cached.age.used = self.directory.mark_used(cached.entry.slot());
            } else if used > oldest.used && renewals_left > 0 {
                renewals_left -= 1;
                cached.age.used = used;
            } else {
                return Some(self.remove(oldest.access_index, oldest.start));
            }
            self.by_age.remove(&oldest);
            self.by_age.insert(cached.age);
        }
    }

    fn remove(&mut self, access_index: usize, start: usize) -> usize {
        let cached = self.by_start[access_index].remove(&start).expect("the region is cached");
        let pages = cached.entry.slot().region().pages;
        self.directory.tables[access_index].remove(&pages);
        self.by_age.remove(&cached.age);
        self.bytes -= pages.len();
        pages.len()
    }
}
