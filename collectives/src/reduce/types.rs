//! What can be reduced, and how.

use std::fmt;

use half::{bf16, f16};

/// The type of a buffer's elements.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
#[repr(u8)]
pub enum DataType {
    /// [`i8`]
    I8,
    /// [`u8`]
    U8,
    /// [`i16`]
    I16,
    /// [`u16`]
    U16,
    /// [`i32`]
    I32,
    /// [`u32`]
    U32,
    /// [`i64`]
    I64,
    /// [`u64`]
    U64,
    /// IEEE 754 half precision, accumulated in `f32`.
    F16,
    /// The upper half of an `f32`, accumulated in `f32`.
    Bf16,
    /// [`f32`]
    F32,
    /// [`f64`]
    F64,
}

impl DataType {
    /// Every type, indexed by its discriminant.
    pub const ALL: [Self; 12] = {
        use DataType::*;
        [I8, U8, I16, U16, I32, U32, I64, U64, F16, Bf16, F32, F64]
    };

    /// The size of one element.
    pub const fn bytes(self) -> usize {
        match self {
            Self::I8 | Self::U8 => 1,
            Self::I16 | Self::U16 | Self::F16 | Self::Bf16 => 2,
            Self::I32 | Self::U32 | Self::F32 => 4,
            Self::I64 | Self::U64 | Self::F64 => 8,
        }
    }
}

impl fmt::Display for DataType {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::I8 => "i8",
            Self::U8 => "u8",
            Self::I16 => "i16",
            Self::U16 => "u16",
            Self::I32 => "i32",
            Self::U32 => "u32",
            Self::I64 => "i64",
            Self::U64 => "u64",
            Self::F16 => "f16",
            Self::Bf16 => "bf16",
            Self::F32 => "f32",
            Self::F64 => "f64",
        })
    }
}

/// How the ranks' elements are combined.
///
/// A result that is not a number is always the positive quiet NaN without a payload, because
/// processors disagree about which NaN an operation yields.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
#[repr(u8)]
pub enum Op {
    /// The sum. Integers wrap.
    Sum,
    /// The product. Integers wrap.
    Prod,
    /// The least value, or NaN if there is one. -0 is less than +0.
    Min,
    /// The greatest value, or NaN if there is one. +0 is greater than -0.
    Max,
    /// The sum divided by the number of ranks. Integers wrap, then truncate towards zero.
    Avg,
    /// Bitwise and, of integers only.
    BitAnd,
    /// Bitwise or, of integers only.
    BitOr,
    /// Bitwise exclusive or, of integers only.
    BitXor,
}

impl Op {
    /// Every operation, indexed by its discriminant.
    pub const ALL: [Self; 8] = {
        use Op::*;
        [Sum, Prod, Min, Max, Avg, BitAnd, BitOr, BitXor]
    };

    pub(super) const fn is_bitwise(self) -> bool {
        matches!(self, Self::BitAnd | Self::BitOr | Self::BitXor)
    }
}

impl fmt::Display for Op {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::Sum => "sum",
            Self::Prod => "prod",
            Self::Min => "min",
            Self::Max => "max",
            Self::Avg => "avg",
            Self::BitAnd => "bit-and",
            Self::BitOr => "bit-or",
            Self::BitXor => "bit-xor",
        })
    }
}

/// A Rust type that has a [`DataType`].
pub trait Element: bytemuck::Pod + Send + Sync + sealed::Sealed {
    /// This type's name at run time.
    const TYPE: DataType;
}

mod sealed {
    pub trait Sealed {}
}

macro_rules! elements {
    ($($element:ty => $name:ident),*) => {$(
        impl sealed::Sealed for $element {}

        impl Element for $element {
            const TYPE: DataType = DataType::$name;
        }

        const _: () = assert!(DataType::$name.bytes() == size_of::<$element>());
    )*};
}

elements!(i8 => I8, i16 => I16, i32 => I32, i64 => I64);
elements!(u8 => U8, u16 => U16, u32 => U32, u64 => U64);
elements!(f16 => F16, bf16 => Bf16, f32 => F32, f64 => F64);
