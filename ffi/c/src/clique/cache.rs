//! The cache that makes each clique once.

use std::collections::{BTreeMap, HashMap};
use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::sync::{Arc, Mutex, Weak};

use fishplate::raw::lock;
use fishplate::{Clique, CliqueCache, ErrorKind, UniqueId};

use super::{SharedClique, fishplate_clique};
use crate::argument::{duration, list, required, write_list};
use crate::callback::succeeded;
use crate::domain::{Home, LentDomain, fishplate_domain};
use crate::handle::{Handle, Slot, end, handle, live};
use crate::join::fishplate_unique_id;
use crate::settings::{fishplate_settings, translate};
use crate::status::{boundary, fishplate_status};

/// A process's cliques, by their lists of devices. Each local device has one domain, which all its cliques share.
pub struct fishplate_clique_cache(Slot<CacheState>);
handle!(fishplate_clique_cache(CacheState), "cache");

pub(crate) struct CacheState {
    cache: CliqueCache,
    /// By ordinal. Dropped after the cache, whose requests could otherwise outlast the domains' buffers.
    domains: BTreeMap<u32, LentDomain>,
    /// By the address of the clique.
    shared: Mutex<HashMap<usize, Weak<SharedClique>>>,
}

impl CacheState {
    /// Gives all users of a clique the same group handles.
    fn share(&self, clique: Arc<Clique>) -> Arc<SharedClique> {
        let (mut all, address) = (lock(&self.shared), Arc::as_ptr(&clique).addr());
        all.get(&address).and_then(Weak::upgrade).unwrap_or_else(|| {
            let shared = Arc::new(SharedClique::new(&clique, &self.domains));
            all.retain(|_, other| other.strong_count() > 0);
            all.insert(address, Arc::downgrade(&shared));
            shared
        })
    }
}

/// One of this process's devices.
#[repr(C)]
pub struct fishplate_device {
    /// Its number in this process.
    pub ordinal: u32,
    /// Its number among all processes' devices.
    pub global_id: u64,
}

/// Writes the unique id of the clique of these `size` devices into `id`, and returns 0. Any other value fails the
/// ask. All processes must get the same id, and an id forms one clique only. The pointers are lent for this call.
/// It may block and may call fishplate, but must not throw.
pub type fishplate_clique_id_callback = Option<
    unsafe extern "C" fn(
        context: *mut c_void,
        global_ids: *const u64,
        size: u32,
        id: *mut fishplate_unique_id,
    ) -> c_int,
>;

/// Makes a cache for the `count` local devices. Keep one for the life of the process, or end it with
/// `fishplate_clique_cache_destroy`. `settings` may be null, and like `devices` is copied. `grace_seconds` is explained
/// at `fishplate_clique_acquire`, and 0 stands for 5 or the timeout, whichever is less. Any thread may call it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fishplate_clique_cache_create(
    settings: Option<&fishplate_settings>,
    devices: *const fishplate_device,
    count: u32,
    grace_seconds: f64,
    cache: Option<&mut MaybeUninit<*mut fishplate_clique_cache>>,
) -> fishplate_status {
    boundary(|| {
        fishplate_clique_cache::create_in(cache, || {
            // SAFETY: the caller's texts end in zeros, and its list is that long.
            let (settings, devices) =
                unsafe { (translate(settings)?, list(devices, count as usize, "devices")?) };
            let grace = duration(grace_seconds, "grace_seconds")?;
            let pairs = devices.iter().map(|device| (device.ordinal, device.global_id));
            let cache = CliqueCache::new(settings, pairs)?;
            let cache = if grace_seconds == 0.0 { cache } else { cache.with_grace(grace) };
            let domains = devices.iter().filter_map(|&fishplate_device { ordinal, .. }| {
                Some((ordinal, LentDomain::new(Home::on(cache.domain(ordinal)?.clone()))))
            });
            Ok(CacheState { domains: domains.collect(), cache, shared: Mutex::default() })
        })
    })
}

/// Ends the handle, which no other thread may be using. Its cliques go on until they are released.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fishplate_clique_cache_destroy(
    cache: *mut fishplate_clique_cache,
) -> fishplate_status {
    // SAFETY: the pointer is null or a handle, and no other thread is using it.
    boundary(|| unsafe { end(cache) }.map(drop))
}

/// The domain of the local device `ordinal`, or null if there is none or `cache` is null or stale. Its buffers
/// serve all the device's cliques. The handle is the cache's, and ends with it. Any thread may call it.
#[unsafe(no_mangle)]
pub extern "C" fn fishplate_clique_cache_domain(
    cache: Option<&fishplate_clique_cache>,
    ordinal: u32,
) -> *mut fishplate_domain {
    let domain = live(cache).ok().and_then(|state| state.domains.get(&ordinal));
    domain.map_or(std::ptr::null_mut(), LentDomain::as_ptr)
}

/// Gets the clique of the `size` devices with these global ids, in which a position is a rank. The list is copied.
/// Each call gives a handle of its own, which the caller ends with `fishplate_clique_release`. Any thread may call it.
///
/// If there is no such clique, or it has failed, this makes one, which takes until every process with a device in it
/// has asked. Threads that ask meanwhile get the same result, and other lists do not wait for it. Only the thread that
/// makes it runs `callback`, within this call. If that fails, those threads get `FISHPLATE_CANCELLED`, and the next
/// ask starts afresh. `context` stays the caller's, and may be null.
///
/// Asking again waits up to the timeout if all processes dropped the old clique at the same point. If one still holds
/// it, has used it further or has ended, all must be asking within the cache's grace, or else this gives
/// `FISHPLATE_TIMED_OUT`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fishplate_clique_acquire(
    cache: Option<&fishplate_clique_cache>,
    global_ids: *const u64,
    size: u32,
    callback: fishplate_clique_id_callback,
    context: *mut c_void,
    clique: Option<&mut MaybeUninit<*mut fishplate_clique>>,
) -> fishplate_status {
    boundary(|| {
        let (state, callback) = (live(cache)?, required(callback, "callback")?);
        // SAFETY: the caller's list is that long.
        let ids = unsafe { list(global_ids, size as usize, "global_ids") }?;
        let unique_id = |_: &[u64]| {
            let mut id = fishplate_unique_id { bytes: [0; _] };
            // SAFETY: the caller keeps the function and its context usable during this call.
            let code = unsafe { callback(context, global_ids, size, &raw mut id) };
            succeeded(code, "it", ErrorKind::Cancelled)?;
            UniqueId::from_bytes(&id.bytes)
        };
        fishplate_clique::create_in(
            clique,
            || Ok(state.share(state.cache.acquire(ids, unique_id)?)),
        )
    })
}

/// Sets `count` to the number of cliques that are in use and have not failed. As many of them as fit are acquired
/// into `cliques`, in the order of their lists, and the caller releases each. `cliques` may be null if `capacity` is
/// 0. Any thread may call it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fishplate_clique_cache_list(
    cache: Option<&fishplate_clique_cache>,
    cliques: *mut *mut fishplate_clique,
    capacity: usize,
    count: Option<&mut MaybeUninit<usize>>,
) -> fishplate_status {
    boundary(|| {
        let state = live(cache)?;
        let acquire = |clique| fishplate_clique::create(state.share(clique)).as_ptr();
        let found = state.cache.live().into_iter().map(acquire);
        // SAFETY: the caller has room for `capacity` handles.
        unsafe { write_list(found, (cliques, "cliques"), capacity, count) }
    })
}
