//! Element-wise reductions, vectorised for the processor that runs them.
//!
//! `arithmetic` says what happens to one element, `lanes` applies that to a register, `sweep` walks
//! the buffers, `isa` compiles it all for each instruction set, and `catalog` lists the results. `custom`
//! runs those that users supply.

mod arithmetic;
mod catalog;
mod custom;
mod isa;
mod lanes;
mod sweep;
#[cfg(test)]
mod tests;
mod types;

use catalog::{Catalog, Functions};
pub use custom::{Combiner, Reduce, Reducer};
use sweep::Finish;
pub use types::{DataType, Element, Op};

/// How values are held in a buffer.
///
/// A partial result of `f16` or `bf16` is an `f32`. For other types the two forms are the same.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(crate) enum Form {
    /// An input or a finished result.
    Element,
    /// A result that will be reduced further.
    Partial,
}

/// One input of a reduction.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Operand {
    pub at: *const u8,
    pub form: Form,
}

/// One operation on one type, resolved for this processor.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Kernel {
    functions: &'static Functions,
    element_bytes: u8,
    partial_bytes: u8,
    /// Bitwise operations treat every type as bytes, so that an element fills several lanes.
    lanes_per_element: u8,
    averages: bool,
}

impl Kernel {
    /// Returns `None` for a bitwise operation on floats.
    #[inline]
    pub fn new(data_type: DataType, op: Op) -> Option<Kernel> {
        Self::from_catalog(Catalog::best(), data_type, op)
    }

    #[inline]
    fn from_catalog(catalog: &Catalog, data_type: DataType, op: Op) -> Option<Kernel> {
        let element_bytes = data_type.bytes() as u8;
        let is_half = matches!(data_type, DataType::F16 | DataType::Bf16);
        Some(Kernel {
            functions: catalog.get(data_type, op)?,
            element_bytes,
            partial_bytes: if is_half { size_of::<f32>() as u8 } else { element_bytes },
            lanes_per_element: if op.is_bitwise() { element_bytes } else { 1 },
            averages: op == Op::Avg,
        })
    }

    /// The size of one value held in `form`.
    #[inline]
    pub fn bytes(&self, form: Form) -> usize {
        usize::from(match form {
            Form::Element => self.element_bytes,
            Form::Partial => self.partial_bytes,
        })
    }

    /// Sets `targets[t][i]` to `operands[0][i] op operands[1][i] op ...`, from left to right.
    ///
    /// Reducing into [`Form::Element`] finishes the result: an average is divided by `ranks`, and
    /// halves are rounded to nearest even. Reducing into [`Form::Partial`] does neither. The bits
    /// of a result depend on nothing but its operands' values.
    ///
    /// # Safety
    ///
    /// There must be at least one operand. During the call, each operand must be readable and each
    /// target writable for `count` values of its form, and nobody else may write to them. They
    /// need no alignment, and may be null if `count` is 0. A target may be the very same bytes as
    /// an operand; it must not overlap one in any other way.
    #[inline]
    pub unsafe fn reduce(
        &self,
        operands: &[Operand],
        targets: &[*mut u8],
        into: Form,
        ranks: u32,
        count: usize,
    ) {
        debug_assert!(!operands.is_empty() && !targets.is_empty() && ranks > 0);
        if count == 0 {
            return;
        }
        let lanes = count * usize::from(self.lanes_per_element);
        let divisor = if self.averages && into == Form::Element { ranks } else { 1 };
        let function = self.functions.for_count(lanes);
        // SAFETY: catalogs are handed out only for instruction sets that this processor has, the
        // function is the one for this count, and the caller vouches for the buffers.
        unsafe { function(operands, targets, lanes, Finish { into, divisor }) }
    }
}
