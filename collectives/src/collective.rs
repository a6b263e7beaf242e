//! One call of a collective, and the signature by which ranks check that they all made the same.

use std::fmt;

use fishplate_transport::raw::Span;
use fishplate_transport::{Error, Result};

use crate::reduce::{Form, Kernel};
use crate::{DataType, Op};

/// The most elements in one call.
const COUNT_MAX: usize = (1 << 48) - 1;

/// A checked call, with its buffers.
#[derive(Clone, Copy)]
pub struct Collective {
    pub(crate) input: Span,
    pub(crate) output: Span,
    pub(crate) count: usize,
    pub(crate) kernel: Kernel,
    pub(crate) signature: Signature,
}

impl Collective {
    /// A barrier moves like an allreduce of nothing.
    #[inline]
    pub fn barrier() -> Self {
        let kernel = Kernel::new(DataType::U8, Op::Sum).expect("bytes can be summed");
        Self {
            input: Span::EMPTY,
            output: Span::EMPTY,
            count: 0,
            kernel,
            signature: Signature::BARRIER,
        }
    }

    /// An allreduce of `count` elements, in place if `input` is `output`.
    #[inline]
    pub fn allreduce(
        input: *const u8,
        output: *mut u8,
        count: usize,
        data_type: DataType,
        op: Op,
    ) -> Result<Self> {
        let Some(kernel) = Kernel::new(data_type, op) else {
            return Err(Error::invalid(format_args!("{op} is not defined for {data_type}")));
        };
        if count > COUNT_MAX {
            return Err(Error::invalid(format_args!(
                "a count of {count} is above the limit of {COUNT_MAX}"
            )));
        }
        let len = count * data_type.bytes();
        if len > 0 && (input.is_null() || output.is_null()) {
            return Err(Error::invalid("a buffer is null, and the count is not 0"));
        }
        if (1..len).contains(&input.addr().abs_diff(output.addr())) {
            return Err(Error::invalid(
                "the input and the output overlap, and are not the same buffer",
            ));
        }
        let signature = Signature(
            (count as u64) << 16 | (data_type as u64) << 8 | (op as u64) << 4 | ALLREDUCE,
        );
        Ok(Self {
            input: Span { at: input.cast_mut(), len },
            output: Span { at: output, len },
            count,
            kernel,
            signature,
        })
    }

    #[inline(always)]
    pub(crate) fn element_bytes(&self) -> usize {
        self.kernel.bytes(Form::Element)
    }
}

const ALLREDUCE: u64 = 2;

/// All that ranks must agree on: the count above bit 16, then the type, the reduction and the kind.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Signature(pub u64);

impl Signature {
    const BARRIER: Self = Self(1);

    /// The form that fits in a message's note.
    pub fn digest(self) -> u32 {
        (self.0.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as u32
    }
}

impl fmt::Display for Signature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (data_type, op) = (
            DataType::ALL.get(self.0 as usize >> 8 & 0xff),
            Op::ALL.get(self.0 as usize >> 4 & 0xf),
        );
        match (self.0 & 0xf, data_type, op) {
            _ if *self == Self::BARRIER => f.write_str("barrier"),
            (ALLREDUCE, Some(data_type), Some(op)) => {
                write!(f, "allreduce({op} of {} {data_type})", self.0 >> 16)
            }
            _ => f.write_str("an unknown collective"),
        }
    }
}
