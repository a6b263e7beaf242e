//! The initiator's end of a read or a write.

use std::ops::DerefMut;

use bytemuck::Pod;

use crate::{Buffer, Span};

/// What a write takes its bytes from: a slice, a [`Buffer`], a [`Block`](super::Block), or a `Vec` of blocks of
/// one pool, whose offsets count through the blocks in order.
///
/// # Safety
/// Only this crate implements it.
pub unsafe trait LocalMemory {
    /// What to register with a device.
    #[doc(hidden)]
    fn whole(&self) -> Span;

    #[doc(hidden)]
    #[inline(always)]
    fn bytes(&self) -> usize {
        self.whole().len
    }

    /// The bytes from `offset` on, as far as they lie together.
    #[doc(hidden)]
    #[inline(always)]
    fn locate(&self, whole: Span, offset: usize) -> Span {
        whole.after(offset)
    }
}

/// [`LocalMemory`] that a read can put its bytes in.
///
/// # Safety
/// Only this crate implements it.
pub unsafe trait LocalMemoryMut: LocalMemory {
    #[doc(hidden)]
    #[inline(always)]
    fn whole_mut(&mut self) -> Span {
        self.whole()
    }
}

// SAFETY: a slice can only be borrowed, so no request keeps it.
unsafe impl<T: Pod> LocalMemory for [T] {
    #[inline(always)]
    fn whole(&self) -> Span {
        Span::of(self)
    }
}

// SAFETY: as above.
unsafe impl<T: Pod> LocalMemoryMut for [T] {
    #[inline(always)]
    fn whole_mut(&mut self) -> Span {
        Span::of_mut(self)
    }
}

// SAFETY: a buffer's slice stays where it is.
unsafe impl<B: Buffer> LocalMemory for B {
    #[inline(always)]
    fn whole(&self) -> Span {
        Span::of(self)
    }
}

// SAFETY: as above.
unsafe impl<B: Buffer + DerefMut> LocalMemoryMut for B {
    #[inline(always)]
    fn whole_mut(&mut self) -> Span {
        Span::of_mut(self)
    }
}
