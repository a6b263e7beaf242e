//! The owner's way to memory that peers may be writing.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicU64, fence};

use crate::{Error, Result, Span};

const WORD: usize = size_of::<u64>();

/// The `len` bytes at `offset` as atomics: those before the first whole word, the words, and the rest.
///
/// # Safety
/// `memory` must be valid for `'a`.
#[inline]
unsafe fn atomics<'a>(
    memory: Span,
    offset: usize,
    len: usize,
) -> Result<(&'a [AtomicU8], &'a [AtomicU64], &'a [AtomicU8])> {
    if offset.checked_add(len).is_none_or(|end| end > memory.len) {
        return Err(Error::invalid(format_args!(
            "{len} bytes at offset {offset} lie outside the {} bytes that there are",
            memory.len
        )));
    }
    // SAFETY: the range is within `memory`, and any bytes are valid atomics.
    Ok(unsafe {
        std::slice::from_raw_parts(memory.at.add(offset).cast::<AtomicU8>(), len).align_to()
    })
}

/// # Safety
/// `memory` must be valid, and no thread may be in `copy_in` of the same bytes.
#[inline]
pub(super) unsafe fn copy_out(memory: Span, offset: usize, target: &mut [u8]) -> Result<()> {
    // SAFETY: passed on from the caller.
    let (head, words, tail) = unsafe { atomics(memory, offset, target.len()) }?;
    let (first, rest) = target.split_at_mut(head.len());
    let (middle, last) = rest.as_chunks_mut::<WORD>();
    for (to, from) in first.iter_mut().zip(head).chain(last.iter_mut().zip(tail)) {
        *to = from.load(Relaxed);
    }
    middle.iter_mut().zip(words).for_each(|(to, from)| *to = from.load(Relaxed).to_ne_bytes());
    fence(Acquire);
    Ok(())
}

/// # Safety
/// `memory` must be valid, and no other thread may be copying the same bytes.
#[inline]
pub(super) unsafe fn copy_in(memory: Span, offset: usize, source: &[u8]) -> Result<()> {
    // SAFETY: passed on from the caller.
    let (head, words, tail) = unsafe { atomics(memory, offset, source.len()) }?;
    let (first, rest) = source.split_at(head.len());
    let (middle, last) = rest.as_chunks::<WORD>();
    fence(Release);
    for (to, from) in head.iter().zip(first).chain(tail.iter().zip(last)) {
        to.store(*from, Relaxed);
    }
    words.iter().zip(middle).for_each(|(to, from)| to.store(u64::from_ne_bytes(*from), Relaxed));
    Ok(())
}

/// Copies to and from `self.span`, for a type that has that memory to itself in this process.
macro_rules! copy_methods {
    () => {
        /// Fills `target` from `offset` bytes on. Bytes that a peer is writing meanwhile may be old or new.
        #[inline]
        pub fn copy_out<T: bytemuck::Pod>(
            &self,
            offset: usize,
            target: &mut [T],
        ) -> crate::Result<()> {
            let target = bytemuck::cast_slice_mut(target);
            // SAFETY: the memory is ours, and `copy_in` needs us to itself.
            unsafe { super::copy::copy_out(self.span, offset, target) }
        }

        /// Stores `source` from `offset` bytes on.
        #[inline]
        pub fn copy_in<T: bytemuck::Pod>(
            &mut self,
            offset: usize,
            source: &[T],
        ) -> crate::Result<()> {
            // SAFETY: the memory is ours alone.
            unsafe { super::copy::copy_in(self.span, offset, bytemuck::cast_slice(source)) }
        }
    };
}

pub(super) use copy_methods;
