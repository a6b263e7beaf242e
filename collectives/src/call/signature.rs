//! What ranks compare, to check that they all made the same call.

use std::fmt;

use super::{Items, Operation};
use crate::{DataType, Op};

/// Stands for a user's reducer, in place of both a type and an `Op`.
const CUSTOM: u64 = 0xf;
const VARIABLE: u64 = 1 << 12;
const ROOT_SHIFT: u32 = 13;
const COUNT_SHIFT: u32 = 29;
/// Larger counts differ only in `Signature::rest`.
const COUNT_SHOWN_MAX: u64 = u64::MAX >> COUNT_SHIFT;

/// Adds a word to a running hash.
#[inline(always)]
pub(crate) fn mix(hash: u64, word: u64) -> u64 {
    (hash.rotate_left(29) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

/// A call in a form that can be shown. From the lowest bit: operation, type, reduction, form, root and count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Summary(pub u64);

/// All that ranks must agree on.
#[derive(Clone, Copy)]
pub(crate) struct Signature {
    pub summary: Summary,
    /// A hash of what does not fit there, such as a shared list.
    pub rest: u64,
}

impl Signature {
    /// `count` is `None` in a variable-count form.
    #[inline(always)]
    pub fn new(
        operation: Operation,
        items: Items<'_>,
        root: u32,
        count: Option<usize>,
        list: u64,
    ) -> Self {
        let (data_type, op, rest) = match items {
            Items::Moved(data_type) => (data_type as u64, 0, list),
            Items::Reduced(data_type, op) => (data_type as u64, op as u64, list),
            Items::Combined(_) => (CUSTOM, CUSTOM, mix(list, items.width() as u64)),
        };
        let size =
            count.map_or(VARIABLE, |count| (count as u64).min(COUNT_SHOWN_MAX) << COUNT_SHIFT);
        let summary =
            operation as u64 | data_type << 4 | op << 8 | u64::from(root) << ROOT_SHIFT | size;
        Self { summary: Summary(summary), rest: rest ^ count.unwrap_or(0) as u64 }
    }
}

/// A hash of every call that a rank has made on a group. Some ranks finish a call without hearing from the
/// others, so a difference may only show in a later one.
#[derive(Clone, Copy, Default)]
pub(crate) struct History(u64);

impl History {
    #[inline(always)]
    pub fn record(&mut self, signature: Signature) {
        self.0 = mix(self.0, mix(signature.summary.0, signature.rest));
    }

    /// The form that travels with the data.
    #[inline(always)]
    pub fn digest(self) -> u32 {
        (self.0 >> 32) as u32
    }
}

impl Summary {
    /// `None` if a peer has made it up.
    pub fn operation(self) -> Option<Operation> {
        Operation::ALL.get(self.0 as usize & 0xf).copied()
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let field = |shift: u32| (self.0 >> shift & 0xf) as usize;
        let operation = match self.operation() {
            Some(Operation::Barrier) => return f.write_str("barrier"),
            Some(operation) => operation,
            None => return f.write_str("an unknown collective"),
        };
        let is_variable = self.0 & VARIABLE != 0;
        write!(f, "{operation}{}(", if is_variable { "v" } else { "" })?;
        match Op::ALL.get(field(8)) {
            _ if !operation.reduces() => {}
            Some(op) => write!(f, "{op} of ")?,
            None => f.write_str("a user's reduction of ")?,
        }
        if !is_variable {
            write!(f, "{} ", self.0 >> COUNT_SHIFT)?;
        }
        match DataType::ALL.get(field(4)) {
            Some(data_type) => write!(f, "{data_type}")?,
            None => f.write_str("elements")?,
        }
        if operation.has_root() {
            write!(f, ", root {}", (self.0 >> ROOT_SHIFT) as u16)?;
        }
        f.write_str(")")
    }
}
