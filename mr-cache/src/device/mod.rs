//! Registrations of a GPU's memory. Nothing reports that it has been freed, so each hit asks.

mod leases;
mod regions;
mod registrar;

use std::fmt;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard};

use leases::Leases;
use regions::Regions;
pub use registrar::{Allocation, DeviceRegistrar};

use crate::lease::Lessor;
use crate::slot::Pool;
use crate::{Access, DeviceError, Handle, Lease, Stats, fork, lock};

/// Registrations of device memory, each kept for as long as the allocations under it stay.
///
/// A request is widened to the whole of each allocation that it touches, so that other parts of them are hits.
/// A hit takes a lock and allocates nothing. Unless it is under a lease, it asks the registrar for each
/// allocation under the region.
///
/// A registration may keep freed memory from being used again. So dead ones are looked for at each miss, a few
/// at a time, and all at once by [`drop_stale`](Self::drop_stale).
///
/// ```
/// use std::convert::Infallible;
/// use std::ops::Range;
/// use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
///
/// use fishplate_mr_cache::{Access, Allocation, DeviceCache, DeviceRegistrar, Registrar};
///
/// /// It has one allocation. A real one would ask CUDA.
/// struct Gpu {
///     buffer_id: AtomicU64,
/// }
/// # impl Registrar for Gpu {
/// #     type Registration = ();
/// #     type Error = Infallible;
/// #     fn register(&self, _: Range<usize>, _: Access) -> Result<(), Infallible> { Ok(()) }
/// # }
///
/// impl DeviceRegistrar for Gpu {
///     fn allocation_at(&self, _address: usize) -> Option<Allocation> {
///         Some(Allocation { bytes: 0x10000..0x20000, id: self.buffer_id.load(Relaxed) })
///     }
///
///     fn register_device(&self, _bytes: Range<usize>, _: Access) -> Result<(), Infallible> {
///         Ok(())
///     }
/// }
///
/// let cache = DeviceCache::new(Gpu { buffer_id: 1.into() }, 100);
/// cache.get(0x10000, 8, Access::LOCAL_READ)?;
/// cache.get(0x18000, 8, Access::LOCAL_READ)?;
/// // It is freed, and another gets its address.
/// cache.registrar().buffer_id.store(2, Relaxed);
/// cache.get(0x10000, 8, Access::LOCAL_READ)?;
/// assert_eq!((cache.stats().hits, cache.stats().misses), (1, 2));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct DeviceCache<R: DeviceRegistrar>(Arc<Shared<R>>);

struct Shared<R: DeviceRegistrar> {
    pool: Arc<Pool<R>>,
    state: Mutex<State<R>>,
}

struct State<R: DeviceRegistrar> {
    regions: Regions<R>,
    leases: Leases<R>,
    fork_generation: u32,
}

impl<R: DeviceRegistrar> DeviceCache<R> {
    /// An empty cache that keeps up to `regions_max` regions, or more while all are in use.
    pub fn new(registrar: R, regions_max: usize) -> Self {
        let pool = Pool::new(registrar);
        let state = State {
            regions: Regions::new(Arc::clone(&pool), regions_max),
            leases: Leases::new(),
            fork_generation: fork::Marker::get().generation(),
        };
        Self(Arc::new(Shared { pool, state: Mutex::new(state) }))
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
        match state.leases.find(&bytes, access).or_else(|| state.regions.find(&bytes, access)) {
            Some(handle) => {
                state.regions.counters.hits += 1;
                Ok(handle)
            }
            None => state.regions.register(bytes, access),
        }
    }

    /// Registers `len` bytes at `address` now. Until the lease is dropped, any part of them is a hit that asks
    /// nothing. Leases of the same bytes share one registration, which ends with the last.
    ///
    /// `register` calls [`DeviceRegistrar::register_device`], or has its own way, such as a dma-buf.
    ///
    /// # Safety
    /// Until then, the bytes must be neither freed nor mapped anew.
    pub unsafe fn vouch(
        &self,
        address: usize,
        len: usize,
        access: Access,
        register: impl Fn(Range<usize>, Access) -> Result<R::Registration, R::Error>,
    ) -> Result<Lease, DeviceError<R::Error>> {
        let (bytes, mut state) = (checked(address, len)?, self.0.lock());
        let State { regions, leases, .. } = &mut *state;
        leases.add(&bytes, access, |rights| regions.pin(&bytes, rights, register))?;
        Ok(Lease { cache: Arc::<Shared<R>>::downgrade(&self.0), pages: bytes })
    }

    /// Deregisters every cached region whose memory has been freed.
    pub fn drop_stale(&self) {
        self.0.lock().regions.sweep(usize::MAX);
    }

    /// The counters.
    pub fn stats(&self) -> Stats {
        self.0.lock().regions.stats()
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
            state.leases = Leases::new();
        }
        state
    }
}

impl<R: DeviceRegistrar> Lessor for Shared<R> {
    fn end_lease(&self, bytes: &Range<usize>) {
        self.lock().leases.remove(bytes);
    }
}

fn checked<E>(address: usize, len: usize) -> Result<Range<usize>, DeviceError<E>> {
    let bytes = address..address.wrapping_add(len);
    (!bytes.is_empty()).then_some(bytes).ok_or(DeviceError::InvalidRange { address, len })
}

impl<R: DeviceRegistrar> fmt::Debug for DeviceCache<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DeviceCache").finish_non_exhaustive()
    }
}
