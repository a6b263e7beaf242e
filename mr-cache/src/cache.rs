//! The cache's public face, and the path of a hit.

use std::fmt;
use std::ops::Range;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, Mutex, MutexGuard, Weak};

use crate::lease::Lessor;
use crate::miss::State;
use crate::ranges::{covers, whole_pages};
use crate::regions::Directory;
use crate::slot::Basis;
use crate::watch::Cursor;
use crate::{Access, Config, Error, Handle, Lease, Registrar, Stats, WatchError};
use crate::{fork, lock};

/// Registrations made by `R`, kept for as long as their memory stays and the budget allows.
///
/// Share it between threads by reference or in an `Arc`.
pub struct Cache<R: Registrar> {
    directory: Arc<Directory<R>>,
    cursor: Arc<Cursor>,
    fork_marker: fork::Marker,
    shared: Arc<Shared<R>>,
}

/// The part that leases can reach.
struct Shared<R: Registrar> {
    /// The process whose pages the regions pin.
    fork_generation: AtomicU32,
    state: Mutex<State<R>>,
}

impl<R: Registrar> Cache<R> {
    /// An empty cache with the default [`Config`].
    pub fn new(registrar: R) -> Self {
        Self::with_config(registrar, Config::default())
    }

    /// An empty cache. Watching starts with the first request that needs it.
    pub fn with_config(registrar: R, config: Config) -> Self {
        let directory = Directory::new(registrar);
        let cursor = Arc::new(Cursor::default());
        let fork_marker = fork::Marker::get();
        let shared = Arc::new(Shared {
            fork_generation: AtomicU32::new(fork_marker.generation()),
            state: Mutex::new(State::new(config, Arc::clone(&directory), Arc::clone(&cursor))),
        });
        Self { directory, cursor, fork_marker, shared }
    }

    /// Returns a registration that covers `len` bytes at `address` with at least `access`.
    ///
    /// The bytes must keep their pages from the start of this call until the handle is last used.
    /// A hit, and dropping its handle, allocate nothing and take no lock. A hit makes one system
    /// call, or none under a [`Lease`].
    ///
    /// # Errors
    /// If the range is empty or wraps around, or if the registrar refuses it. Memory that cannot
    /// be cached is no error: it is registered now and deregistered with the handle.
    #[inline]
    pub fn get(
        &self,
        address: usize,
        len: usize,
        access: Access,
    ) -> Result<Handle<R>, Error<R::Error>> {
        match self.hit(address..address.wrapping_add(len), access) {
            Some(handle) => Ok(handle),
            None => self.get_wider_or_new(address, len, access),
        }
    }

    /// Lets the cache keep registrations within `bytes` without watching them, until the lease is
    /// dropped. This works for any kind of memory, and where userfaultfd is forbidden. It also
    /// spares each hit a system call.
    ///
    /// Nothing is registered yet. To cover a buffer with one registration, [`get`](Self::get) all
    /// of it once. Leases may overlap. A region that was cached before joins the lease if it lies
    /// wholly within leases, and stays watched otherwise.
    ///
    /// ```
    /// # use fishplate_mr_cache::{Access, Cache, Registrar};
    /// # struct Card;
    /// # impl Registrar for Card {
    /// #     type Registration = ();
    /// #     type Error = std::convert::Infallible;
    /// #     fn register(&self, _: std::ops::Range<usize>, _: Access) -> Result<(), Self::Error> { Ok(()) }
    /// # }
    /// let (cache, buffer) = (Cache::new(Card), vec![0u8; 4096]);
    /// let address = buffer.as_ptr().addr();
    ///
    /// // SAFETY: the buffer outlives the lease.
    /// let lease = unsafe { cache.vouch(address..address + buffer.len()) };
    /// cache.get(address, buffer.len(), Access::LOCAL_READ)?;
    /// assert_eq!(cache.stats().regions, 1);
    /// drop(lease);
    /// assert_eq!(cache.stats().regions, 0);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Safety
    /// Until the lease is dropped, `bytes` must keep its physical pages: it is not unmapped,
    /// remapped or discarded, and no process truncates or punches a hole in a file behind it.
    /// If the lease is leaked, that holds for as long as the cache is used.
    pub unsafe fn vouch(&self, bytes: Range<usize>) -> Lease {
        // The rest of a page cannot go away while some of its bytes stay.
        let Some(pages) = whole_pages(bytes) else {
            return Lease { cache: Weak::<Shared<R>>::new(), pages: 0..0 };
        };
        self.shared.lock().begin_lease(&pages);
        Lease { cache: Arc::<Shared<R>>::downgrade(&self.shared), pages }
    }

    /// Deregisters regions whose memory has gone away. The next miss would do so too; call this
    /// from an idle loop to give their pages back sooner.
    pub fn drop_stale(&self) {
        self.shared.lock().catch_up();
    }

    /// Deregisters every region that has no handle, and returns their total size. Use it when
    /// something else runs out of locked memory, such as a queue or another cache.
    pub fn evict_unused(&self) -> usize {
        let mut state = self.shared.lock();
        state.catch_up();
        state.evict_bytes(usize::MAX)
    }

    /// Whether private anonymous memory can be cached, and if not, why. Starts watching.
    pub fn watching(&self) -> Result<(), WatchError> {
        let mut state = self.shared.lock();
        state.catch_up();
        state.subscription.watcher().map(drop)
    }

    /// The counters, with every finished unmap taken into account. Visits every region.
    pub fn stats(&self) -> Stats {
        let mut state = self.shared.lock();
        state.catch_up();
        state.stats()
    }

    /// The registrar that this cache was made with.
    pub fn registrar(&self) -> &R {
        &self.directory.pool.registrar
    }

    /// Looks among the regions whose rights are exactly `rights`.
    #[inline(always)]
    fn hit(&self, bytes: Range<usize>, rights: Access) -> Option<Handle<R>> {
        if bytes.is_empty() || !self.fork_marker.is(self.shared.fork_generation.load(Acquire)) {
            return None;
        }
        let handle = self.directory.guess(bytes.start, rights)?.acquire_if(|slot| {
            let region = slot.region();
            // An unmap that was applied meanwhile has changed the slot's state, which fails the
            // compare-and-swap that follows.
            covers(&region.pages, &bytes)
                && region.access == rights
                && (region.basis == Basis::Vouched || self.cursor.is_current())
        })?;
        self.directory.mark_used(handle.slot());
        Some(handle)
    }

    #[inline(never)]
    fn get_wider_or_new(
        &self,
        address: usize,
        len: usize,
        access: Access,
    ) -> Result<Handle<R>, Error<R::Error>> {
        let bytes = address..address.wrapping_add(len);
        let mut wider = access.supersets().skip(1);
        if let Some(handle) = wider.find_map(|rights| self.hit(bytes.clone(), rights)) {
            return Ok(handle);
        }
        let pages = whole_pages(bytes).ok_or(Error::InvalidRange { address, len })?;
        self.shared.lock().get(pages, access)
    }
}

impl<R: Registrar> Shared<R> {
    fn lock(&self) -> MutexGuard<'_, State<R>> {
        let mut state = lock(&self.state);
        let generation = fork::Marker::get().generation();
        if self.fork_generation.load(Relaxed) != generation {
            state.start_over_in_child();
            self.fork_generation.store(generation, Release);
        }
        state
    }
}

impl<R: Registrar> Lessor for Shared<R> {
    fn end_lease(&self, pages: &Range<usize>) {
        self.lock().end_lease(pages);
    }
}

impl<R: Registrar> fmt::Debug for Cache<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cache").finish_non_exhaustive()
    }
}
