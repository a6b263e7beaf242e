//! The cache's hold on a registration.

use std::ptr::NonNull;
use std::sync::atomic::Ordering::{AcqRel, Relaxed, Release};

use super::{CACHED, HANDLES, Handle, Slot};
use crate::Registrar;

/// While it exists, look-ups can take handles.
pub(crate) struct Entry<R: Registrar>(NonNull<Slot<R>>);

// SAFETY: like an `Arc`, it shares an occupant that is `Send` and `Sync` through an atomic count.
unsafe impl<R: Registrar> Send for Entry<R> {}

impl<R: Registrar> Entry<R> {
    /// `handle` must come straight from `Pool::occupy`.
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
