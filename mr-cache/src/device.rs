//! Registrations of a GPU's memory. Nothing reports that it has been freed, so each hit asks.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry::Occupied;
use std::fmt;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard};

use crate::lease::Lessor;
use crate::slot::{Basis, Entry, Pool, Region};
use crate::{Access, DeviceError, Handle, Lease, Registrar, Stats};
use crate::{covers, fork, lock};

/// Device memory that is freed or unmapped all at once.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Allocation {
    /// Its addresses. In a reservation of virtual memory, those of one mapping.
    pub bytes: Range<usize>,
    /// A number that no other memory of this process has had, such as CUDA's buffer id.
    pub id: u64,
}

/// A [`Registrar`] that can register device memory too.
pub trait DeviceRegistrar: Registrar {
    /// What holds `address` now, unless that is nothing that can be registered.
    fn allocation_at(&self, address: usize) -> Option<Allocation>;

    /// The id of that allocation, which each hit asks for.
    fn id_at(&self, address: usize) -> Option<u64> {
        self.allocation_at(address).map(|allocation| allocation.id)
    }

    /// Registers at least `bytes`. They are not rounded to pages, since a page may be shared with other allocations.
    fn register_device(
        &self,
        bytes: Range<usize>,
        access: Access,
    ) -> Result<Self::Registration, Self::Error>;
}

/// Registrations of device memory, each kept for as long as the allocations under it stay.
///
/// A request is widened to the whole of each allocation that it touches, so that other parts of them are hits.
/// A hit takes a lock and allocates nothing. Unless it is under a lease, it asks the registrar for each
/// allocation under the region.
///
/// A registration may keep freed memory from being used again. So dead ones are looked for at each miss, a few
/// at a time, and all at once by [`drop_stale`](Self::drop_stale).
pub struct DeviceCache<R: DeviceRegistrar>(Arc<Shared<R>>);

struct Shared<R: DeviceRegistrar> {
    pool: Arc<Pool<R>>,
    state: Mutex<State<R>>,
}

struct State<R: DeviceRegistrar> {
    regions_max: usize,
    /// By their first bytes. They may share pages, but no bytes.
    regions: BTreeMap<usize, Cached<R>>,
    /// By start and end. They may overlap.
    leased: BTreeMap<(usize, usize), Leased<R>>,
    /// How far before an address a lease that covers it may start.
    leased_bytes_max: usize,
    /// Where the search for dead regions goes on.
    sweep_from: usize,
    clock: usize,
    counters: Stats,
    fork_generation: u32,
}

struct Cached<R: Registrar> {
    entry: Entry<R>,
    bytes: Range<usize>,
    /// Those that `bytes` touches, in order.
    allocations: Vec<Allocation>,
    last_used: usize,
}

struct Leased<R: Registrar> {
    count: usize,
    handle: Handle<R>,
}

/// How many regions each miss examines. A miss adds one, so dead ones cannot pile up.
const SWEPT_REGIONS: usize = 16;

impl<R: DeviceRegistrar> DeviceCache<R> {
    /// An empty cache that keeps up to `regions_max` regions, or more while all are in use.
    pub fn new(registrar: R, regions_max: usize) -> Self {
        let state = State {
            regions_max,
            regions: BTreeMap::new(),
            leased: BTreeMap::new(),
            leased_bytes_max: 0,
            sweep_from: 0,
            clock: 0,
            counters: Stats::default(),
            fork_generation: fork::Marker::get().generation(),
        };
        Self(Arc::new(Shared { pool: Pool::new(registrar), state: Mutex::new(state) }))
    }

    /// Returns a registration that covers `len` bytes at `address` with at least `access`. The bytes must stay
    /// allocated until the handle is last used.
    ///
    /// # Errors
    /// If the range is empty, wraps around or is not all device memory, or if the registrar refuses it.
    pub fn get(
        &self,
        address: usize,
        len: usize,
        access: Access,
    ) -> Result<Handle<R>, DeviceError<R::Error>> {
        let (bytes, mut state) = (checked(address, len)?, self.0.lock());
        match state.find(self.registrar(), &bytes, access) {
            Some(handle) => {
                state.counters.hits += 1;
                Ok(handle)
            }
            None => state.register(&self.0.pool, bytes, access),
        }
    }

    /// Registers `len` bytes at `address` now. Until the lease is dropped, any part of them is a hit that asks
    /// nothing. Leases of the same bytes share one registration, which ends with the last.
    ///
    /// # Safety
    /// Until then, the bytes must be neither freed nor mapped anew.
    pub unsafe fn vouch(
        &self,
        address: usize,
        len: usize,
        access: Access,
    ) -> Result<Lease, DeviceError<R::Error>> {
        let register = |bytes, access| self.registrar().register_device(bytes, access);
        // SAFETY: passed on from the caller.
        unsafe { self.vouch_with(address, len, access, register) }
    }

    /// As [`vouch`](Self::vouch), for a caller with its own way to register the bytes, such as a dma-buf.
    /// `register` stands in for [`DeviceRegistrar::register_device`].
    ///
    /// # Safety
    /// As for `vouch`.
    pub unsafe fn vouch_with(
        &self,
        address: usize,
        len: usize,
        access: Access,
        register: impl Fn(Range<usize>, Access) -> Result<R::Registration, R::Error>,
    ) -> Result<Lease, DeviceError<R::Error>> {
        let (bytes, mut state) = (checked(address, len)?, self.0.lock());
        let key = (bytes.start, bytes.end);
        let earlier = state.leased.get(&key).map(|it| (it.count, it.handle.clone()));
        let (count, handle) = match earlier {
            Some((count, handle)) if handle.access().contains(access) => (count, handle),
            earlier => {
                let (count, rights) =
                    earlier.map_or((0, access), |(n, it)| (n, it.access() | access));
                (count, state.pin(&self.0.pool, &bytes, rights, register)?)
            }
        };
        state.leased.insert(key, Leased { count: count + 1, handle });
        state.leased_bytes_max = state.leased_bytes_max.max(len);
        Ok(Lease { cache: Arc::<Shared<R>>::downgrade(&self.0), pages: bytes })
    }

    /// Deregisters every cached region whose memory has been freed.
    pub fn drop_stale(&self) {
        self.0.lock().sweep(self.registrar(), usize::MAX);
    }

    /// The counters.
    pub fn stats(&self) -> Stats {
        let state = self.0.lock();
        let bytes = state.regions.values().map(|it| it.bytes.len()).sum();
        Stats { regions: state.regions.len(), bytes, ..state.counters }
    }

    /// The registrar that this cache was made with.
    pub fn registrar(&self) -> &R {
        &self.0.pool.registrar
    }
}

impl<R: DeviceRegistrar> Shared<R> {
    fn lock(&self) -> MutexGuard<'_, State<R>> {
        let (mut state, generation) = (lock(&self.state), fork::Marker::get().generation());
        if std::mem::replace(&mut state.fork_generation, generation) != generation {
            state.regions.clear();
            state.leased.clear();
        }
        state
    }
}

impl<R: DeviceRegistrar> Lessor for Shared<R> {
    fn end_lease(&self, bytes: &Range<usize>) {
        if let Occupied(mut leased) = self.lock().leased.entry((bytes.start, bytes.end)) {
            leased.get_mut().count -= 1;
            if leased.get().count == 0 {
                leased.remove();
            }
        }
    }
}

impl<R: DeviceRegistrar> Cached<R> {
    /// A driver may revoke all of a registration when any memory under it goes, so each allocation counts.
    fn is_current(&self, registrar: &R) -> bool {
        let stays = |known: &Allocation| registrar.id_at(known.bytes.start) == Some(known.id);
        self.allocations.iter().all(stays)
    }
}

impl<R: DeviceRegistrar> State<R> {
    fn find(&mut self, registrar: &R, bytes: &Range<usize>, access: Access) -> Option<Handle<R>> {
        let earliest = bytes.start.saturating_sub(self.leased_bytes_max);
        let mut leases = self.leased.range((earliest, 0)..=(bytes.start, usize::MAX)).rev();
        let found =
            leases.find(|((_, end), it)| bytes.end <= *end && it.handle.access().contains(access));
        if let Some((_, leased)) = found {
            return Some(leased.handle.clone());
        }
        let last = self.regions.range_mut(..=bytes.start).next_back().map(|(_, region)| region);
        let region = last.filter(|it| covers(&it.bytes, bytes) && it.is_current(registrar))?;
        self.clock += 1;
        region.last_used = self.clock;
        region.entry.slot().acquire_if(|slot| slot.region().access.contains(access))
    }

    #[cold]
    fn register(
        &mut self,
        pool: &Arc<Pool<R>>,
        bytes: Range<usize>,
        access: Access,
    ) -> Result<Handle<R>, DeviceError<R::Error>> {
        self.counters.misses += 1;
        self.sweep(&pool.registrar, SWEPT_REGIONS);
        let allocations = allocations_under(&pool.registrar, &bytes)?;
        let whole = allocations[0].bytes.start..allocations[allocations.len() - 1].bytes.end;
        let access = self.displace(&pool.registrar, &whole, access);
        while self.regions.len() >= self.regions_max && self.evict_one() {}

        // A card sees a GPU through a window, which may be too small for all of a large allocation.
        let register = |bytes, access| pool.registrar.register_device(bytes, access);
        let (bytes, handle) = match self.pin(pool, &whole, access, register) {
            Err(_) if whole != bytes => (bytes.clone(), self.pin(pool, &bytes, access, register)?),
            result => (whole, result?),
        };
        self.clock += 1;
        let (entry, last_used) = (Entry::new(&handle), self.clock);
        self.regions.insert(bytes.start, Cached { entry, bytes, allocations, last_used });
        Ok(handle)
    }

    /// Removes the regions that overlap `bytes`. Returns `access` with the rights of one that was just like it.
    fn displace(&mut self, registrar: &R, bytes: &Range<usize>, mut access: Access) -> Access {
        while let Some((&start, old)) = self.regions.range(..bytes.end).next_back()
            && old.bytes.end > bytes.start
        {
            if !old.is_current(registrar) {
                self.counters.invalidations += 1;
            } else if old.bytes == *bytes {
                access |= old.entry.slot().region().access;
            }
            self.regions.remove(&start);
        }
        access
    }

    fn pin(
        &mut self,
        pool: &Arc<Pool<R>>,
        bytes: &Range<usize>,
        access: Access,
        register: impl Fn(Range<usize>, Access) -> Result<R::Registration, R::Error>,
    ) -> Result<Handle<R>, DeviceError<R::Error>> {
        loop {
            match register(bytes.clone(), access) {
                Ok(made) => {
                    let region = Region { pages: bytes.clone(), access, basis: Basis::Watched };
                    return Ok(pool.occupy(made, region));
                }
                Err(error)
                    if pool.registrar.is_out_of_locked_memory(&error) && self.evict_one() => {}
                Err(error) => return Err(DeviceError::Registrar(error)),
            }
        }
    }

    fn evict_one(&mut self) -> bool {
        let unused = self.regions.values().filter(|region| !region.entry.is_in_use());
        let Some(oldest) = unused.min_by_key(|region| region.last_used) else { return false };
        self.regions.remove(&{ oldest.bytes.start });
        self.counters.evictions += 1;
        true
    }

    /// Examines the next `count` regions, and removes the dead.
    fn sweep(&mut self, registrar: &R, count: usize) {
        for _ in 0..count.min(self.regions.len()) {
            let next = self.regions.range(self.sweep_from..).chain(&self.regions).next();
            let Some((&start, region)) = next else { return };
            self.sweep_from = start + 1;
            if !region.is_current(registrar) {
                self.regions.remove(&start);
                self.counters.invalidations += 1;
            }
        }
    }
}

fn checked<E>(address: usize, len: usize) -> Result<Range<usize>, DeviceError<E>> {
    let bytes = address..address.wrapping_add(len);
    (!bytes.is_empty()).then_some(bytes).ok_or(DeviceError::InvalidRange { address, len })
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

impl<R: DeviceRegistrar> fmt::Debug for DeviceCache<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DeviceCache").finish_non_exhaustive()
    }
}
