//! Python's element types as the library's.

use fishplate::raw::Items;
use fishplate::{DataType, Error, Op, Result};

/// What a buffer holds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Element {
    Number(DataType),
    /// A real and an imaginary part.
    Complex(DataType),
    Bool,
    /// Bytes that can only be moved, such as a record's.
    Opaque(usize),
}

impl Element {
    /// `format` is as in the module `struct`, or `bf16`.
    pub fn new(format: &[u8], bytes: usize) -> Result<Self> {
        use DataType::*;
        let own_order = if cfg!(target_endian = "little") { b'<' } else { b'>' };
        let code = match format {
            [order, code @ ..] if [b'@', b'=', own_order].contains(order) => code,
            code => code,
        };
        let sized =
            |types: &[DataType], bytes| types.iter().copied().find(|it| it.bytes() == bytes);
        let known = match code {
            [b'b' | b'h' | b'i' | b'l' | b'q' | b'n'] => {
                sized(&[I8, I16, I32, I64], bytes).map(Self::Number)
            }
            [b'B' | b'H' | b'I' | b'L' | b'Q' | b'N'] => {
                sized(&[U8, U16, U32, U64], bytes).map(Self::Number)
            }
            [b'e' | b'f' | b'd'] => sized(&[F16, F32, F64], bytes).map(Self::Number),
            b"bf16" => sized(&[Bf16], bytes).map(Self::Number),
            [b'Z', b'e' | b'f' | b'd'] | [b'F' | b'D'] => {
                sized(&[F16, F32, F64], bytes / 2).map(Self::Complex)
            }
            b"?" if bytes == 1 => Some(Self::Bool),
            // The names of a record's fields stand between colons.
            _ if code.split(|it| *it == b':').step_by(2).any(|codes| codes.contains(&b'O')) => {
                return Err(Error::invalid(
                    "the buffer holds Python objects, which must be pickled first",
                ));
            }
            _ => None,
        };
        Ok(known.unwrap_or(Self::Opaque(bytes)))
    }

    /// The library's type, and how many of those make one element.
    pub fn parts(self) -> (DataType, usize) {
        match self {
            Self::Number(data_type) => (data_type, 1),
            Self::Complex(data_type) => (data_type, 2),
            Self::Bool => (DataType::U8, 1),
            Self::Opaque(bytes) => (DataType::U8, bytes),
        }
    }

    pub fn items(self, op: Option<Op>) -> Result<Items<'static>> {
        let (data_type, _) = self.parts();
        let Some(op) = op else { return Ok(Items::Moved(data_type)) };
        let op = match (self, op) {
            (Self::Number(_), _) | (Self::Complex(_), Op::Sum | Op::Avg) => op,
            (Self::Bool, Op::Sum | Op::Max | Op::BitOr) => Op::Max,
            (Self::Bool, Op::Prod | Op::Min | Op::BitAnd) => Op::Min,
            (Self::Bool, Op::BitXor) => op,
            _ => return Err(Error::invalid(format_args!("{op} is not defined for {self}"))),
        };
        Ok(Items::Reduced(data_type, op))
    }
}

impl std::fmt::Display for Element {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Number(data_type) => write!(formatter, "{data_type}"),
            Self::Complex(data_type) => write!(formatter, "complex {data_type}"),
            Self::Bool => write!(formatter, "bool"),
            Self::Opaque(bytes) => {
                write!(formatter, "{bytes}-byte elements that are no numbers of this machine")
            }
        }
    }
}
