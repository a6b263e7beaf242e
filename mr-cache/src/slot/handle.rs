//! A caller's hold on a registration.

use std::fmt;
use std::ops::{Deref, Range};
use std::ptr::NonNull;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};

use super::{HANDLES, HANDLES_MAX, Occupant, Region, Slot, USE};
use crate::{Access, Registrar};

/// A counted reference to a registration that covers the range asked for, and perhaps more.
///
/// The registration lasts as long as any handle does, even if the cache is dropped. A handle does
/// not keep the memory mapped: that is up to the caller.
pub struct Handle<R: Registrar>(pub(super) NonNull<Slot<R>>);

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
    pub(super) fn occupant(&self) -> &Occupant<R> {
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
