//! What a reduction does to one element.
//!
//! Everything here is free of branches once inlined, so that a loop over lanes becomes vector
//! instructions.

use std::marker::PhantomData;

use bytemuck::Pod;
use half::{bf16, f16};

use super::isa::Isa;
use super::lanes;

/// A type in which results are accumulated.
pub(super) trait Number: Pod {
    const HAS_NAN: bool;

    fn sum(self, other: Self) -> Self;
    fn product(self, other: Self) -> Self;
    fn least(self, other: Self) -> Self;
    fn greatest(self, other: Self) -> Self;
    /// `divisor` is at least 2.
    fn divided(self, divisor: u32) -> Self;
    /// Replaces every NaN with the same one. Which NaN an operation yields depends on the
    /// processor and on the order in which the compiler put the operands.
    fn canonical(self) -> Self;
}

macro_rules! integers {
    ($($integer:ty),* => |$dividend:ident, $divisor:ident| $quotient:expr) => {$(
        impl Number for $integer {
            const HAS_NAN: bool = false;

            #[inline(always)]
            fn sum(self, other: Self) -> Self {
                self.wrapping_add(other)
            }
            #[inline(always)]
            fn product(self, other: Self) -> Self {
                self.wrapping_mul(other)
            }
            #[inline(always)]
            fn least(self, other: Self) -> Self {
                self.min(other)
            }
            #[inline(always)]
            fn greatest(self, other: Self) -> Self {
                self.max(other)
            }
            #[inline(always)]
            fn divided(self, $divisor: u32) -> Self {
                let $dividend = self;
                let quotient = $quotient;
                quotient as Self
            }
            #[inline(always)]
            fn canonical(self) -> Self {
                self
            }
        }
    )*};
}

// Vector units cannot divide integers. A float with bits to spare truncates to the same quotient.
integers!(i8, u8, i16, u16 => |dividend, divisor| {
    // SAFETY: the quotient is finite, and smaller than the 16-bit dividend.
    unsafe { (f32::from(dividend) / divisor as f32).to_int_unchecked::<i32>() }
});
integers!(i32, u32 => |dividend, divisor| {
    // SAFETY: the quotient is finite, and at most half of a 32-bit value.
    unsafe { (f64::from(dividend) / f64::from(divisor)).to_int_unchecked::<i32>() }
});
integers!(i64, u64 => |dividend, divisor| dividend / Self::from(divisor));

macro_rules! floats {
    ($($float:ty: $quiet_nan:literal),*) => {$(
        impl Number for $float {
            const HAS_NAN: bool = true;

            #[inline(always)]
            fn sum(self, other: Self) -> Self {
                self + other
            }
            #[inline(always)]
            fn product(self, other: Self) -> Self {
                self * other
            }
            // Where neither is less, merging the bits keeps a NaN, or the negative zero.
            #[inline(always)]
            fn least(self, other: Self) -> Self {
                let merged = Self::from_bits(self.to_bits() | other.to_bits());
                let unless_less = if other < self { other } else { merged };
                if self < other { self } else { unless_less }
            }
            #[inline(always)]
            fn greatest(self, other: Self) -> Self {
                -(-self).least(-other)
            }
            #[inline(always)]
            fn divided(self, divisor: u32) -> Self {
                self / divisor as Self
            }
            #[inline(always)]
            fn canonical(self) -> Self {
                Self::from_bits(if self.is_nan() { $quiet_nan } else { self.to_bits() })
            }
        }
    )*};
}

floats!(f32: 0x7fc0_0000, f64: 0x7ff8_0000_0000_0000);

/// A type in which elements are stored.
pub(super) trait Stored: Pod {
    type Partial: Number;

    /// Converts the leading elements of a register to partial results.
    #[inline(always)]
    fn widen<I: Isa>(_: I, elements: I::Register) -> I::Register {
        elements
    }

    /// The reverse of `widen`. Any NaN must be canonical.
    #[inline(always)]
    fn round<I: Isa>(_: I, partials: I::Register) -> I::Register {
        partials
    }
}

impl<N: Number> Stored for N {
    type Partial = N;
}

impl Stored for f16 {
    type Partial = f32;

    #[inline(always)]
    fn widen<I: Isa>(isa: I, elements: I::Register) -> I::Register {
        isa.widen_f16(elements)
    }

    #[inline(always)]
    fn round<I: Isa>(isa: I, partials: I::Register) -> I::Register {
        isa.round_f16(partials)
    }
}

// The conversions in `half` branch on NaN, and AVX-512's own flushes subnormals to zero.
impl Stored for bf16 {
    type Partial = f32;

    #[inline(always)]
    fn widen<I: Isa>(isa: I, elements: I::Register) -> I::Register {
        isa.widen_bf16(elements)
    }

    #[inline(always)]
    fn round<I: Isa>(_: I, partials: I::Register) -> I::Register {
        lanes::map(partials, |bits: u32| {
            let odd = (bits >> 16) & 1;
            (bits.wrapping_add(0x7fff + odd) >> 16) as u16
        })
    }
}

/// One operation on one stored type.
pub(super) trait Reduction {
    type Element: Stored;
    /// Whether the code for dividing an average is compiled in.
    const DIVIDES: bool;

    fn combine(left: Partial<Self>, right: Partial<Self>) -> Partial<Self>;
}

/// The type in which a reduction accumulates.
pub(super) type Partial<R> = <<R as Reduction>::Element as Stored>::Partial;

macro_rules! reductions {
    ($($name:ident: $combine:ident, divides: $divides:literal;)*) => {$(
        pub(super) struct $name<T>(PhantomData<T>);

        impl<T: Stored> Reduction for $name<T> {
            type Element = T;
            const DIVIDES: bool = $divides;

            #[inline(always)]
            fn combine(left: T::Partial, right: T::Partial) -> T::Partial {
                left.$combine(right)
            }
        }
    )*};
}

reductions! {
    Sum: sum, divides: false;
    Average: sum, divides: true;
    Product: product, divides: false;
    Least: least, divides: false;
    Greatest: greatest, divides: false;
}

macro_rules! bitwise_reductions {
    ($($name:ident: $operator:tt),*) => {$(
        pub(super) struct $name;

        impl Reduction for $name {
            type Element = u8;
            const DIVIDES: bool = false;

            #[inline(always)]
            fn combine(left: u8, right: u8) -> u8 {
                left $operator right
            }
        }
    )*};
}

bitwise_reductions!(And: &, Or: |, Xor: ^);
