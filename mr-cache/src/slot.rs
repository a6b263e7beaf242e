//! Where a registration lives, and who keeps it alive: the cache's [`Entry`] and the [`Handle`]s.
//!
//! Slots are reused but not freed while their pool lives, so a look-up may inspect one without a
//! lock. One compare-and-swap then takes a reference, counts the hit, and proves that the slot
//! still holds what was inspected.

use std::cell::UnsafeCell;
use std::fmt;
use std::mem::MaybeUninit;
use std::ops::{Deref, Range};
use std::ptr::NonNull;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex};

use crate::{Access, Registrar, fork, lock};

// The state word, from the bottom: the number of handles, whether the cache holds the slot, and a
// count of uses. That count is never reset, so it also tells one occupant from the next.
const HANDLES: u64 = CACHED - 1;
const CACHED: u64 = 1 << 27;
const USE: u64 = CACHED << 1;
/// Leaves room for increments that race past the check.
const HANDLES_MAX: u64 = HANDLES / 2;

const SLOTS_PER_CHUNK: usize = 64;

/// Why a region may stay cached.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Basis {
    Vouched,
    Watched,
}

/// What a slot says about its registration.
#[derive(Clone, Debug)]
pub(crate) struct Region {
    pub(crate) pages: Range<usize>,
    pub(crate) access: Access,
    pub(crate) basis: Basis,
}

/// Everything that a hit touches lies in the first cache line.
#[repr(C, align(64))]
pub(crate) struct Slot<R: Registrar> {
    state: AtomicU64,
    start: AtomicUsize,
    end: AtomicUsize,
    pub(crate) last_used: AtomicU64,
    access: AtomicU8,
    basis: AtomicU8,
    /// Initialised while the slot is cached or has handles.
    occupant: UnsafeCell<MaybeUninit<Occupant<R>>>,
}

struct Occupant<R: Registrar> {
    registration: R::Registration,
    pool: Arc<Pool<R>>,
    fork_generation: u32,
}

impl<R: Registrar> Slot<R> {
    fn vacant() -> Self {
        Self {
            state: AtomicU64::new(0),
            start: AtomicUsize::new(0),
            end: AtomicUsize::new(0),
            last_used: AtomicU64::new(0),
            access: AtomicU8::new(0),
            basis: AtomicU8::new(0),
            occupant: UnsafeCell::new(MaybeUninit::uninit()),
        }
    }

    /// Acquiring loads: whoever sees a new occupant's region also sees that the old state is gone.
    #[inline]
    pub(crate) fn region(&self) -> Region {
        let vouched = self.basis.load(Acquire) == Basis::Vouched as u8;
        Region {
            pages: self.start.load(Acquire)..self.end.load(Acquire),
            access: Access::from_index(self.access.load(Acquire).into()),
            basis: if vouched { Basis::Vouched } else { Basis::Watched },
        }
    }

    /// Counts a hit and returns a handle, if the slot is cached and `suits` accepts it.
    #[inline]
    pub(crate) fn acquire_if(&self, suits: impl Fn(&Self) -> bool) -> Option<Handle<R>> {
        let mut state = self.state.load(Acquire);
        while (CACHED..CACHED + HANDLES_MAX).contains(&(state % USE)) && suits(self) {
            let (next, wrapped) = state.overflowing_add(USE + 1);
            match self.state.compare_exchange_weak(state, next, AcqRel, Acquire) {
                Ok(_) => {
                    let handle = Handle(NonNull::from(self));
                    if wrapped {
                        handle.occupant().pool.note_wrapped_uses();
                    }
                    return Some(handle);
                }
                Err(current) => state = current,
            }
        }
        None
    }

    /// Deregisters, and returns the slot to its pool.
    ///
    /// # Safety
    /// The caller has just given up the last claim on the slot.
    #[cold]
    unsafe fn vacate(slot: NonNull<Self>) {
        // SAFETY: the occupant is initialised, and nobody else can reach it any more.
        let occupant = unsafe { (*slot.as_ref().occupant.get()).assume_init_read() };
        let Occupant { pool, registration, fork_generation } = occupant;
        if fork::Marker::get().is(fork_generation) {
            drop(registration);
        } else {
            // A child shares the device's descriptor, and would deregister its parent's memory.
            std::mem::forget(registration);
        }
        lock(&pool.slots).vacant.push(slot);
    }
}

/// The slots and the registrar. Every occupant keeps them alive, so handles outlive the cache.
pub(crate) struct Pool<R: Registrar> {
    pub(crate) registrar: R,
    slots: Mutex<Slots<R>>,
}

struct Slots<R: Registrar> {
    chunks: Vec<NonNull<[Slot<R>]>>,
    vacant: Vec<NonNull<Slot<R>>>,
    /// What to add to the slots' use counts to get the number of hits, modulo 2^64.
    hits_correction: u64,
}

// SAFETY: the pointers own slots, which hold atomics and an occupant that is `Send` and `Sync`.
unsafe impl<R: Registrar> Send for Slots<R> {}

impl<R: Registrar> Pool<R> {
    pub(crate) fn new(registrar: R) -> Arc<Self> {
        let slots = Slots { chunks: Vec::new(), vacant: Vec::new(), hits_correction: 0 };
        Arc::new(Self { registrar, slots: Mutex::new(slots) })
    }

    /// Gives a registration a slot, with one handle and not yet cached.
    pub(crate) fn occupy(self: &Arc<Self>, registration: R::Registration, of: Region) -> Handle<R> {
        let fork_generation = fork::Marker::get().generation();
        let occupant = Occupant { registration, pool: Arc::clone(self), fork_generation };
        let mut slots = lock(&self.slots);
        let pointer = slots.take_vacant();
        // SAFETY: slots live as long as the pool, and only we may touch a vacant one's occupant.
        let slot = unsafe {
            (*pointer.as_ref().occupant.get()).write(occupant);
            pointer.as_ref()
        };
        slot.start.store(of.pages.start, Release);
        slot.end.store(of.pages.end, Release);
        slot.access.store(of.access.index() as u8, Release);
        slot.basis.store(of.basis as u8, Release);
        // This use is no hit, so it is taken out of the total again.
        let before = slot.state.fetch_add(USE + 1, AcqRel);
        let after = before.wrapping_add(USE);
        slots.hits_correction =
            slots.hits_correction.wrapping_add(before / USE).wrapping_sub(after / USE);
        Handle(pointer)
    }

    pub(crate) fn hits(&self) -> u64 {
        let slots = lock(&self.slots);
        // SAFETY: chunks live as long as the pool.
        let all = slots.chunks.iter().flat_map(|chunk| unsafe { chunk.as_ref() });
        all.map(|slot| slot.state.load(Relaxed) / USE)
            .fold(slots.hits_correction, u64::wrapping_add)
    }

    #[cold]
    fn note_wrapped_uses(&self) {
        let mut slots = lock(&self.slots);
        slots.hits_correction = slots.hits_correction.wrapping_add(u64::MAX / USE + 1);
    }
}

impl<R: Registrar> Slots<R> {
    fn take_vacant(&mut self) -> NonNull<Slot<R>> {
        if self.vacant.is_empty() {
            let chunk = &*Box::leak((0..SLOTS_PER_CHUNK).map(|_| Slot::vacant()).collect());
            self.chunks.push(NonNull::from(chunk));
            // With room for every slot, dropping a handle never allocates.
            self.vacant.reserve(self.chunks.len() * SLOTS_PER_CHUNK);
            self.vacant.extend(<[Slot<R>]>::iter(chunk).rev().map(NonNull::from));
        }
        self.vacant.pop().expect("a chunk was just added")
    }
}

impl<R: Registrar> Drop for Slots<R> {
    fn drop(&mut self) {
        for chunk in &self.chunks {
            // SAFETY: each chunk was leaked from a box once. Any occupant would keep the pool
            // alive, so all slots are vacant.
            drop(unsafe { Box::from_raw(chunk.as_ptr()) });
        }
    }
}

/// The cache's claim on a slot. While it exists, look-ups can take handles.
pub(crate) struct Entry<R: Registrar>(NonNull<Slot<R>>);

// SAFETY: like an `Arc`, it shares an occupant that is `Send` and `Sync` through an atomic count.
unsafe impl<R: Registrar> Send for Entry<R> {}

impl<R: Registrar> Entry<R> {
    /// `handle` must come straight from [`Pool::occupy`].
    pub(crate) fn new(handle: &Handle<R>) -> Self {
        let before = handle.slot().state.fetch_or(CACHED, Release);
        assert!(before & CACHED == 0, "a slot has one entry");
        Self(handle.0)
    }

    pub(crate) fn slot(&self) -> &Slot<R> {
        // SAFETY: our claim keeps the occupant alive, and the occupant the pool.
        unsafe { self.0.as_ref() }
    }

    pub(crate) fn is_in_use(&self) -> bool {
        self.slot().state.load(Relaxed) & HANDLES != 0
    }
}

impl<R: Registrar> Drop for Entry<R> {
    fn drop(&mut self) {
        if self.slot().state.fetch_and(!CACHED, AcqRel) & HANDLES == 0 {
            // SAFETY: there was no handle, and none can be taken now.
            unsafe { Slot::vacate(self.0) };
        }
    }
}

/// A counted reference to a registration that covers the range asked for, and perhaps more.
///
/// The registration lasts as long as any handle does, even if the cache is dropped. A handle does
/// not keep the memory mapped: that is up to the caller.
pub struct Handle<R: Registrar>(NonNull<Slot<R>>);

// SAFETY: like an `Arc`, it shares an occupant that is `Send` and `Sync` through an atomic count.
unsafe impl<R: Registrar> Send for Handle<R> {}
// SAFETY: as for `Send`.
unsafe impl<R: Registrar> Sync for Handle<R> {}

impl<R: Registrar> Handle<R> {
    /// The pages that the registration covers.
    #[inline]
    pub fn pages(&self) -> Range<usize> {
        self.slot().region().pages
    }

    /// The rights that the registration grants, which include those asked for.
    #[inline]
    pub fn access(&self) -> Access {
        self.slot().region().access
    }

    #[inline]
    pub(crate) fn slot(&self) -> &Slot<R> {
        // SAFETY: our claim keeps the occupant alive, and the occupant the pool.
        unsafe { self.0.as_ref() }
    }

    #[inline]
    fn occupant(&self) -> &Occupant<R> {
        // SAFETY: the occupant is initialised, and not written, while there is a handle.
        unsafe { (*self.slot().occupant.get()).assume_init_ref() }
    }
}

impl<R: Registrar> Deref for Handle<R> {
    type Target = R::Registration;

    #[inline]
    fn deref(&self) -> &Self::Target {
        &self.occupant().registration
    }
}

impl<R: Registrar> Clone for Handle<R> {
    /// # Panics
    /// If the registration already has 2^26 handles.
    #[inline]
    fn clone(&self) -> Self {
        let before = self.slot().state.fetch_add(1, Relaxed);
        let clone = Self(self.0);
        assert!(before & HANDLES <= HANDLES_MAX, "too many handles to one registration");
        clone
    }
}

impl<R: Registrar> Drop for Handle<R> {
    #[inline]
    fn drop(&mut self) {
        if self.slot().state.fetch_sub(1, AcqRel) % USE == 1 {
            // SAFETY: this was the last handle, and the slot is not cached.
            unsafe { Slot::vacate(self.0) };
        }
    }
}

impl<R: Registrar> fmt::Debug for Handle<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Region { pages, access, .. } = self.slot().region();
        write!(f, "Handle({:#x}..{:#x}, {access:?})", pages.start, pages.end)
    }
}
