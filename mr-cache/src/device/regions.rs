//! The cached regions of device memory, each with the allocations that were under it.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use super::{Allocation, DeviceRegistrar};
use crate::ranges::covers;
use crate::slot::{Basis, Entry, Pool, Region};
use crate::{Access, DeviceError, Handle, Stats};

/// How many regions each miss examines. A miss adds one, so dead ones cannot pile up.
const SWEPT_REGIONS: usize = 16;

pub(super) struct Regions<R: DeviceRegistrar> {
    pool: Arc<Pool<R>>,
    count_max: usize,
    /// They may share pages, but no bytes.
    by_start: BTreeMap<usize, Cached<R>>,
    /// Where the search for dead regions goes on.
    sweep_from: usize,
    clock: usize,
    pub(super) counters: Stats,
}

struct Cached<R: DeviceRegistrar> {
    entry: Entry<R>,
    bytes: Range<usize>,
    /// Those that `bytes` touches, in order.
    allocations: Vec<Allocation>,
    last_used: usize,
}

impl<R: DeviceRegistrar> Cached<R> {
    /// A driver may revoke all of a registration when any memory under it goes, so each allocation counts.
    fn is_current(&self, registrar: &R) -> bool {
        let stays = |known: &Allocation| registrar.id_at(known.bytes.start) == Some(known.id);
        self.allocations.iter().all(stays)
    }
}

impl<R: DeviceRegistrar> Regions<R> {
    pub(super) fn new(pool: Arc<Pool<R>>, count_max: usize) -> Self {
        let (by_start, counters) = Default::default();
        Self { pool, count_max, by_start, sweep_from: 0, clock: 0, counters }
    }

    pub(super) fn clear(&mut self) {
        self.by_start.clear();
    }

    pub(super) fn stats(&self) -> Stats {
        let bytes = self.by_start.values().map(|it| it.bytes.len()).sum();
        Stats { regions: self.by_start.len(), bytes, ..self.counters }
    }

    pub(super) fn find(&mut self, bytes: &Range<usize>, access: Access) -> Option<Handle<R>> {
        let last = self.by_start.range_mut(..=bytes.start).next_back().map(|(_, region)| region);
        let region =
            last.filter(|it| covers(&it.bytes, bytes) && it.is_current(&self.pool.registrar))?;
        self.clock += 1;
        region.last_used = self.clock;
        region.entry.slot().acquire_if(|slot| slot.region().access.contains(access))
    }

    #[cold]
    pub(super) fn register(
        &mut self,
        bytes: Range<usize>,
        access: Access,
    ) -> Result<Handle<R>, DeviceError<R::Error>> {
        self.counters.misses += 1;
        self.sweep(SWEPT_REGIONS);
        let allocations = allocations_under(&self.pool.registrar, &bytes)?;
        let whole = allocations[0].bytes.start..allocations[allocations.len() - 1].bytes.end;
        let access = self.displace(&whole, access);
        while self.by_start.len() >= self.count_max && self.evict_one() {}

        // A card sees a GPU through a window, which may be too small for all of a large allocation.
        let pool = Arc::clone(&self.pool);
        let register = |bytes, access| pool.registrar.register_device(bytes, access);
        let (bytes, handle) = match self.pin(&whole, access, register) {
            Err(_) if whole != bytes => (bytes.clone(), self.pin(&bytes, access, register)?),
            result => (whole, result?),
        };
        self.clock += 1;
        let (entry, last_used) = (Entry::new(&handle), self.clock);
        self.by_start.insert(bytes.start, Cached { entry, bytes, allocations, last_used });
        Ok(handle)
    }

    /// Removes the regions that overlap `bytes`. Returns `access` with the rights of one that was just like it.
    fn displace(&mut self, bytes: &Range<usize>, mut access: Access) -> Access {
        while let Some((&start, old)) = self.by_start.range(..bytes.end).next_back()
            && old.bytes.end > bytes.start
        {
            if !old.is_current(&self.pool.registrar) {
                self.counters.invalidations += 1;
            } else if old.bytes == *bytes {
                access |= old.entry.slot().region().access;
            }
            self.by_start.remove(&start);
        }
        access
    }

    /// Registers `bytes` without caching them, and evicts regions for as long as there is no room.
    pub(super) fn pin(
        &mut self,
        bytes: &Range<usize>,
        access: Access,
        register: impl Fn(Range<usize>, Access) -> Result<R::Registration, R::Error>,
    ) -> Result<Handle<R>, DeviceError<R::Error>> {
        loop {
            match register(bytes.clone(), access) {
                Ok(made) => {
                    let region = Region { pages: bytes.clone(), access, basis: Basis::Watched };
                    return Ok(self.pool.occupy(made, region));
                }
                Err(error)
                    if self.pool.registrar.is_out_of_locked_memory(&error) && self.evict_one() => {}
                Err(error) => return Err(DeviceError::Registrar(error)),
            }
        }
    }

    fn evict_one(&mut self) -> bool {
        let unused = self.by_start.values().filter(|region| !region.entry.is_in_use());
        let Some(oldest) = unused.min_by_key(|region| region.last_used) else { return false };
        self.by_start.remove(&{ oldest.bytes.start });
        self.counters.evictions += 1;
        true
    }

    /// Examines the next `count` regions, and removes the dead.
    pub(super) fn sweep(&mut self, count: usize) {
        for _ in 0..count.min(self.by_start.len()) {
            let next = self.by_start.range(self.sweep_from..).chain(&self.by_start).next();
            let Some((&start, region)) = next else { return };
            self.sweep_from = start + 1;
            if !region.is_current(&self.pool.registrar) {
                self.by_start.remove(&start);
                self.counters.invalidations += 1;
            }
        }
    }
}

/// Those that `bytes` touches, in order. There is at least one.
fn allocations_under<R: DeviceRegistrar>(
    registrar: &R,
    bytes: &Range<usize>,
) -> Result<Vec<Allocation>, DeviceError<R::Error>> {
    let (mut allocations, mut address) = (Vec::new(), bytes.start);
    while address < bytes.end {
        let allocation = registrar.allocation_at(address).filter(|it| it.bytes.contains(&address));
        let allocation = allocation.ok_or(DeviceError::NotDeviceMemory { address })?;
        address = allocation.bytes.end;
        allocations.push(allocation);
    }
    Ok(allocations)
}
