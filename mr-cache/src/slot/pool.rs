//! Where slots come from and go back to.

use std::ptr::NonNull;
use std::sync::atomic::Ordering::{AcqRel, Relaxed, Release};
use std::sync::{Arc, Mutex};

use super::{Handle, Occupant, Region, Slot, USE};
use crate::{Registrar, fork, lock};

const SLOTS_PER_CHUNK: usize = 64;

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
        slot.set_basis(of.basis);
        // This use is no hit, so it is taken out of the total again.
        let before = slot.state.fetch_add(USE + 1, AcqRel);
        let after = before.wrapping_add(USE);
        slots.hits_correction =
            slots.hits_correction.wrapping_add(before / USE).wrapping_sub(after / USE);
        Handle(pointer)
    }

    pub(super) fn take_back(&self, slot: NonNull<Slot<R>>) {
        lock(&self.slots).vacant.push(slot);
    }

    pub(crate) fn hits(&self) -> u64 {
        let slots = lock(&self.slots);
        // SAFETY: chunks live as long as the pool.
        let all = slots.chunks.iter().flat_map(|chunk| unsafe { chunk.as_ref() });
        all.map(|slot| slot.state.load(Relaxed) / USE)
            .fold(slots.hits_correction, u64::wrapping_add)
    }

    #[cold]
    pub(super) fn note_wrapped_uses(&self) {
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
