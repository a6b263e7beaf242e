//! Memory that a request can own.

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use bytemuck::Pod;

use crate::Span;
use crate::rail::shm::Heap;

/// A slice that a request can keep while it runs.
///
/// # Safety
/// The value must always give the same slice, which stays valid if the value is moved or forgotten. One that
/// wraps a [`SharedBuffer`] must set `KEEPS_ITS_PAGES` to false, or be registered only with that buffer's domain.
pub unsafe trait Buffer: Deref<Target = [Self::Item]> + Send + 'static {
    /// The type of the elements.
    type Item: Pod + Send + Sync;

    /// An `alloc` buffer gets new pages when a failed peer is cut off from it.
    const KEEPS_ITS_PAGES: bool = true;
}

macro_rules! impl_buffer {
    ($($container:ty),*) => {$(
        // SAFETY: the elements lie outside the value, and stay there until it is dropped.
        unsafe impl<T: Pod + Send + Sync> Buffer for $container {
            type Item = T;
        }
    )*};
}

impl_buffer!(Vec<T>, Box<[T]>, Arc<[T]>, &'static [T], &'static mut [T]);

// SAFETY: as for the others.
unsafe impl<T: Pod + Send + Sync> Buffer for SharedBuffer<T> {
    type Item = T;
    const KEEPS_ITS_PAGES: bool = false;
}

/// Memory from [`Domain::alloc`](crate::Domain::alloc), which peers on this host use in place.
///
/// ```
/// # mod set_up { include!(concat!(env!("CARGO_MANIFEST_DIR"), "/doctests.rs")); }
/// # use set_up::*;
/// # let domain = domain()?;
/// let mut buffer = domain.alloc::<f32>(1000)?;
/// buffer[..2].copy_from_slice(&[1.5, 2.5]);
/// assert_eq!(buffer.iter().sum::<f32>(), 4.0);
/// # Ok::<(), Error>(())
/// ```
pub struct SharedBuffer<T> {
    heap: Arc<Heap>,
    span: Span,
    len: usize,
    elements: PhantomData<T>,
}

impl<T: Pod> SharedBuffer<T> {
    /// `span` is a buffer of `heap` with room for `len` elements.
    pub(crate) fn new(heap: Arc<Heap>, span: Span, len: usize) -> Self {
        Self { heap, span, len, elements: PhantomData }
    }
}

impl<T: Pod> Deref for SharedBuffer<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        // SAFETY: the memory is ours and aligned, and peers write it only while a request has it.
        unsafe { std::slice::from_raw_parts(self.span.at.cast(), self.len) }
    }
}

impl<T: Pod> DerefMut for SharedBuffer<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as above.
        unsafe { std::slice::from_raw_parts_mut(self.span.at.cast(), self.len) }
    }
}

impl<T> Drop for SharedBuffer<T> {
    fn drop(&mut self) {
        self.heap.free(self.span.at);
    }
}

/// A buffer that stays registered with its domain's RDMA device, so that no transfer of any part of it has
/// to register. See [`Domain::register`](crate::Domain::register).
pub struct Registered<B> {
    /// Dropped before the buffer.
    _registration: Option<Box<dyn Send + Sync>>,
    buffer: B,
}

impl<B: Buffer> Registered<B> {
    pub(crate) fn new(buffer: B, registration: Option<Box<dyn Send + Sync>>) -> Self {
        Self { _registration: registration, buffer }
    }

    /// Ends the registration.
    pub fn into_inner(self) -> B {
        self.buffer
    }
}

impl<B: Buffer> Deref for Registered<B> {
    type Target = [B::Item];

    #[inline]
    fn deref(&self) -> &[B::Item] {
        &self.buffer
    }
}

impl<B: Buffer + DerefMut> DerefMut for Registered<B> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [B::Item] {
        &mut self.buffer
    }
}

// SAFETY: it gives the slice of the buffer inside.
unsafe impl<B: Buffer> Buffer for Registered<B> {
    type Item = B::Item;
    const KEEPS_ITS_PAGES: bool = B::KEEPS_ITS_PAGES;
}
