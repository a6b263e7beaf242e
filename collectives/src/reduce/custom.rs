//! Reductions that users supply.

use std::marker::PhantomData;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex};

use bytemuck::Pod;
use fishplate_transport::raw::{Span, lock};
use fishplate_transport::{Error, ErrorKind, Result};

use super::{Element, Op, Operand};
use crate::call::Items;

const ELEMENT_BYTES_MAX: usize = 1 << 30;
/// How much the user's code gets at a time, so that it stays in the first-level cache.
const BLOCK_BYTES: usize = 16 << 10;

type Combine = dyn Fn(&mut [u8], &[u8]) -> Result<()> + Send + Sync;

/// A user's reduction over elements that the library knows only as bytes. Clones share it.
#[derive(Clone)]
pub struct Combiner {
    element_bytes: usize,
    alignment: usize,
    combine: Arc<Combine>,
    /// Operands may be unaligned, or lie in another process's memory, so the user's code sees copies in one of these.
    spare_workspaces: Arc<Mutex<Vec<Vec<u8>>>>,
}

impl Combiner {
    /// `combine` folds its second slice into its first. Both are aligned, and hold the same number of whole
    /// elements. Its error fails the collective. See [`Reducer::new`] for the rest.
    pub fn new(
        element_bytes: usize,
        alignment: usize,
        combine: impl Fn(&mut [u8], &[u8]) -> Result<()> + Send + Sync + 'static,
    ) -> Result<Self> {
        if !(1..=ELEMENT_BYTES_MAX).contains(&element_bytes) {
            return Err(Error::invalid(format_args!(
                "an element has 1 to {ELEMENT_BYTES_MAX} bytes, not {element_bytes}"
            )));
        }
        if !alignment.is_power_of_two() || !element_bytes.is_multiple_of(alignment) {
            return Err(Error::invalid(format_args!(
                "an alignment of {alignment} is no power of two that divides the element's {element_bytes} bytes"
            )));
        }
        Ok(Self {
            element_bytes,
            alignment,
            combine: Arc::new(combine),
            spare_workspaces: Arc::default(),
        })
    }

    /// The size of one element.
    pub fn element_bytes(&self) -> usize {
        self.element_bytes
    }

    /// # Safety
    /// As for [`Kernel::reduce`](super::Kernel::reduce).
    #[inline(never)]
    pub(crate) unsafe fn reduce(
        &self,
        operands: &[Operand],
        targets: &[*mut u8],
        count: usize,
    ) -> Result<()> {
        let block_bytes = BLOCK_BYTES.next_multiple_of(self.element_bytes);
        let bytes = count * self.element_bytes;
        let reduce_in = |workspace: &mut Vec<u8>| {
            let needed = 2 * block_bytes + self.alignment;
            if workspace.len() < needed {
                *workspace = bytemuck::try_zeroed_vec(needed).map_err(|()| {
                    Error::new(ErrorKind::System, format_args!("cannot allocate {needed} bytes"))
                })?;
            }
            let start = workspace.as_ptr().align_offset(self.alignment);
            let (accumulator, other) = workspace[start..].split_at_mut(block_bytes);
            for offset in (0..bytes).step_by(block_bytes) {
                let block = |at: *const u8| {
                    Span { at: at.cast_mut(), len: bytes }.part(offset, block_bytes)
                };
                let len = block_bytes.min(bytes - offset);
                let (accumulator, other) = (&mut accumulator[..len], &mut other[..len]);
                // SAFETY: the caller vouches for the operands and targets, and the workspace is apart from them.
                unsafe {
                    Span::of_mut(accumulator).fill_from(block(operands[0].at));
                    for operand in &operands[1..] {
                        Span::of_mut(other).fill_from(block(operand.at));
                        (self.combine)(accumulator, other)?;
                    }
                    targets
                        .iter()
                        .for_each(|target| block(*target).fill_from(Span::of(accumulator)));
                }
            }
            Ok(())
        };
        let spares = || lock(&self.spare_workspaces);
        let mut workspace = spares().pop().unwrap_or_default();
        // Unwinding through the engine would hand buffers back that peers still use.
        let result = catch_unwind(AssertUnwindSafe(|| reduce_in(&mut workspace)));
        spares().push(workspace);
        result.unwrap_or_else(|_| Err(Error::new(ErrorKind::Reducer, "the reducer panicked")))
    }
}

/// Your own reduction over a plain type of any size and alignment. Pass `&reducer` in place of an [`Op`].
///
/// The least loss of two ranks, and which has it:
///
/// ```
/// # mod set_up { include!(concat!(env!("CARGO_MANIFEST_DIR"), "/doctests.rs")); }
/// # use set_up::*;
/// # on_ranks(2, |group| {
/// let argmin = Reducer::new(|best: &mut [f64; 2], other| {
///     if other < best {
///         *best = *other;
///     }
/// });
/// let loss = [0.5, 0.25][group.rank() as usize];
/// let mut best = [[loss, f64::from(group.rank())]];
/// group.allreduce(&mut best, &argmin)?;
/// assert_eq!(best, [[0.25, 1.0]]);
/// # Ok(()) })?;
/// # Ok::<(), Error>(())
/// ```
pub struct Reducer<T> {
    combiner: Combiner,
    element: PhantomData<fn(T) -> T>,
}

impl<T: Pod> Reducer<T> {
    /// `combine` folds its second argument into its first. It must be associative and commutative, as far as
    /// the result matters, and the same on all ranks.
    ///
    /// It runs on whichever thread makes progress, which may be the library's own, and must not call the
    /// library, not even as it is dropped. If it panics, the collective fails.
    pub fn new(combine: impl Fn(&mut T, &T) + Send + Sync + 'static) -> Self {
        const { assert!(size_of::<T>() > 0 && size_of::<T>() <= ELEMENT_BYTES_MAX) };
        let combine_all = move |accumulators: &mut [u8], others: &[u8]| {
            let accumulators = bytemuck::cast_slice_mut(accumulators).iter_mut();
            accumulators.zip(bytemuck::cast_slice(others)).for_each(|(a, b)| combine(a, b));
            Ok(())
        };
        let combiner = Combiner {
            element_bytes: size_of::<T>(),
            alignment: align_of::<T>(),
            combine: Arc::new(combine_all),
            spare_workspaces: Arc::default(),
        };
        Self { combiner, element: PhantomData }
    }
}

impl<T> Clone for Reducer<T> {
    fn clone(&self) -> Self {
        Self { combiner: self.combiner.clone(), element: PhantomData }
    }
}

/// A way to reduce elements of type `T`: an [`Op`] or a `&`[`Reducer`].
pub trait Reduce<T>: sealed::Describe<T> {}

impl<T: Element> Reduce<T> for Op {}
impl<T: Pod> Reduce<T> for &Reducer<T> {}

pub(crate) mod sealed {
    use super::{Element, Items, Op, Reducer};

    pub trait Describe<T> {
        /// Their width is the size of a `T`.
        fn items(&self) -> Items<'_>;
    }

    impl<T: Element> Describe<T> for Op {
        #[inline(always)]
        fn items(&self) -> Items<'_> {
            Items::Reduced(T::TYPE, *self)
        }
    }

    impl<T> Describe<T> for &Reducer<T> {
        fn items(&self) -> Items<'_> {
            Items::Combined(&self.combiner)
        }
    }
}
