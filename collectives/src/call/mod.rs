//! One rank's call of a collective: from the caller's arguments to who gives what to whom.

mod arguments;
mod kept;
mod operation;
mod permute;
mod shares;
mod signature;

use std::ops::Range;

pub use arguments::{Arguments, Items};
pub(crate) use arguments::{Lengths, overlap};
use fishplate_transport::Result;
use fishplate_transport::raw::Span;
pub(crate) use kept::{Kept, SpareLists};
pub use operation::Operation;
pub(crate) use operation::{listed, named};
pub use permute::PermuteRoute;
pub use shares::{Lists, Shares};
pub(crate) use signature::{History, Signature, Summary, mix};

use crate::reduce::{Combiner, Form, Kernel, Operand};

/// A checked call, or the stage of one that the ranks of a host carry out. There, ranks are their positions.
#[derive(Clone, Copy)]
pub(crate) struct Call<'a> {
    pub operation: Operation,
    pub is_variable: bool,
    /// Empty where this rank has none.
    pub input: Span,
    pub output: Span,
    /// The elements of the longest share, or 0 if not all ranks know that.
    pub count: usize,
    /// The bytes of an element.
    pub width: usize,
    pub root: u32,
    pub route: PermuteRoute,
    pub kernel: Option<Kernel>,
    pub combiner: Option<&'a Combiner>,
    /// The buffers are on a GPU.
    #[cfg(feature = "cuda")]
    pub ticket: Option<&'a crate::device::Ticket>,
    /// The size of the whole group, by which an average is divided.
    pub ranks: u32,
    /// How a reduction's output holds its values.
    pub into: Form,
    /// Each rank's share of a split buffer, unless they are equal and follow each other.
    pub inputs: &'a [Span],
    pub outputs: &'a [Span],
    pub signature: Signature,
}

impl Call<'_> {
    #[inline(always)]
    pub fn share_bytes(&self) -> usize {
        self.count * self.width
    }

    #[inline(always)]
    pub fn is_on_gpu(&self) -> bool {
        #[cfg(feature = "cuda")]
        if self.ticket.is_some() {
            return true;
        }
        false
    }

    /// Whether only the two ends of each transfer know its length.
    pub fn has_private_counts(&self) -> bool {
        self.is_variable
            && !matches!(self.operation, Operation::Allgather | Operation::ReduceScatter)
    }

    /// Whether all of the input is overwritten with other ranks' data.
    pub fn swaps_in_place(&self) -> bool {
        matches!(self.operation, Operation::Alltoall | Operation::Permute)
            && self.input.at == self.output.at
            && !self.is_variable
    }

    /// The ranks, out of `size`, whose data `rank` takes. It may be among them itself.
    #[inline(always)]
    pub fn sources(&self, rank: usize, size: usize) -> Range<usize> {
        let operation = self.operation;
        self.partners(
            operation.is_from_root(),
            operation.is_to_root(),
            self.route.source,
            rank,
            size,
        )
    }

    /// The ranks that take the data of `rank`.
    #[inline(always)]
    pub fn targets(&self, rank: usize, size: usize) -> Range<usize> {
        let operation = self.operation;
        self.partners(
            operation.is_to_root(),
            operation.is_from_root(),
            self.route.target,
            rank,
            size,
        )
    }

    #[inline(always)]
    fn partners(
        &self,
        is_the_root: bool,
        only_the_root_has_any: bool,
        routed: Option<u32>,
        rank: usize,
        size: usize,
    ) -> Range<usize> {
        let only = |rank: u32| rank as usize..rank as usize + 1;
        match self.operation {
            Operation::Permute => routed.map_or(0..0, only),
            _ if is_the_root => only(self.root),
            _ if only_the_root_has_any && rank != self.root as usize => 0..0,
            _ => 0..size,
        }
    }

    /// What of the input is for the rank `to`.
    #[inline(always)]
    pub fn sent(&self, to: usize) -> Span {
        self.share(self.input, self.operation.splits_input(), self.inputs, to)
    }

    /// Where the data of the rank `from` goes.
    #[inline(always)]
    pub fn received(&self, from: usize) -> Span {
        self.share(self.output, self.operation.splits_output(), self.outputs, from)
    }

    /// The share of `rank` in a buffer, which may be another rank's if there is no `list`.
    #[inline(always)]
    pub fn share(&self, buffer: Span, is_split: bool, list: &[Span], rank: usize) -> Span {
        match list.get(rank) {
            _ if !is_split => buffer,
            Some(share) => *share,
            None => buffer.part(rank * self.share_bytes(), self.share_bytes()),
        }
    }

    /// The bytes of one value held in `form`.
    #[inline(always)]
    pub fn width_of(&self, form: Form) -> usize {
        self.kernel.map_or(self.width, |kernel| kernel.bytes(form))
    }

    #[inline(always)]
    pub fn elements_in(&self, bytes: usize) -> usize {
        if self.combiner.is_some() {
            bytes / self.width
        } else {
            bytes >> self.width.trailing_zeros()
        }
    }

    /// Applies the call's reduction. Only a user's can fail.
    ///
    /// # Safety
    /// As for [`Kernel::reduce`].
    #[inline(always)]
    pub unsafe fn reduce(
        &self,
        operands: &[Operand],
        targets: &[*mut u8],
        into: Form,
        count: usize,
    ) -> Result<()> {
        // SAFETY: passed on from the caller.
        unsafe {
            match (self.kernel, self.combiner) {
                (Some(kernel), _) => kernel.reduce(operands, targets, into, self.ranks, count),
                (None, Some(combiner)) => combiner.reduce(operands, targets, count)?,
                (None, None) => debug_assert_eq!(count, 0, "only a barrier reduces without either"),
            }
        }
        Ok(())
    }
}
