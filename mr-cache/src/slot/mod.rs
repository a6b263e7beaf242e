//! Where a registration lives, and who keeps it alive: the cache's [`Entry`] and the [`Handle`]s.
//!
//! Slots are reused but not freed while their pool lives, so a look-up may inspect one without a
//! lock. One compare-and-swap then takes a reference, counts the hit, and proves that the slot
//! still holds what was inspected.

mod entry;
mod handle;
mod pool;

use std::cell::UnsafeCell;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::sync::atomic::{AtomicU8, AtomicU64, AtomicUsize};

pub(crate) use entry::Entry;
pub use handle::Handle;
pub(crate) use pool::Pool;

use crate::{Access, Registrar, fork};

// The state word, from the bottom: the number of handles, whether the cache holds the slot, and a
// count of uses. That count is never reset, so it also tells one occupant from the next.
const HANDLES: u64 = CACHED - 1;
const CACHED: u64 = 1 << 27;
const USE: u64 = CACHED << 1;
/// Leaves room for increments that race past the check.
const HANDLES_MAX: u64 = HANDLES / 2;

/// Why a region may stay cached.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Basis {
    /// Its owner has promised that the pages stay.
    Vouched,
    /// Each hit checks that they have.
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

    /// The slot must have an occupant, whose pages are known to be the present ones.
    pub(crate) fn set_basis(&self, basis: Basis) {
        self.basis.store(basis as u8, Release);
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
        pool.take_back(slot);
    }
}
