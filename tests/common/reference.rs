//! Inputs for reductions, and their results worked out one rank after another.

use std::fmt::Debug;

use fishplate::{Element, Op, bf16, f16};

use super::data::scramble;

/// Inputs repeat after this many elements. It is prime, so no chunk size is a multiple of it.
const PERIOD: usize = 1009;

pub trait Reducible: Element + PartialEq + Debug {
    const OPS: &[Op];

    /// A value from random bits. For floats, no order of reduction over up to eight ranks rounds.
    fn sample(bits: u64, op: Op) -> Self;

    fn reduce(values: &[Self], op: Op) -> Self;
}

macro_rules! integers {
    ($($integer:ty),*) => {$(
        impl Reducible for $integer {
            const OPS: &[Op] = &Op::ALL;

            fn sample(bits: u64, _: Op) -> Self {
                bits as Self
            }

            fn reduce(values: &[Self], op: Op) -> Self {
                let combine: fn(Self, Self) -> Self = match op {
                    Op::Sum | Op::Avg => Self::wrapping_add,
                    Op::Prod => Self::wrapping_mul,
                    Op::Min => Self::min,
                    Op::Max => Self::max,
                    Op::BitAnd => |a, b| a & b,
                    Op::BitOr => |a, b| a | b,
                    Op::BitXor => |a, b| a ^ b,
                };
                let total = values.iter().copied().reduce(combine).unwrap();
                if op == Op::Avg { total / values.len() as Self } else { total }
            }
        }
    )*};
}

macro_rules! floats {
    ($($float:ty: $narrow:expr),*) => {$(
        impl Reducible for $float {
            const OPS: &[Op] = &[Op::Sum, Op::Prod, Op::Min, Op::Max, Op::Avg];

            fn sample(bits: u64, op: Op) -> Self {
                $narrow(match op {
                    Op::Prod => [1.0, -1.0, 2.0, -0.5][bits as usize % 4],
                    _ => (bits % 31) as f64 - 15.0,
                })
            }

            fn reduce(values: &[Self], op: Op) -> Self {
                let combine: fn(f64, f64) -> f64 = match op {
                    Op::Prod => |a, b| a * b,
                    Op::Min => f64::min,
                    Op::Max => f64::max,
                    _ => |a, b| a + b,
                };
                let total = values.iter().map(|value| f64::from(*value)).reduce(combine).unwrap();
                $narrow(if op == Op::Avg { total / values.len() as f64 } else { total })
            }
        }
    )*};
}

integers!(i8, u8, i16, u16, i32, u32, i64, u64);
floats!(f16: f16::from_f64, bf16: bf16::from_f64, f32: |wide| wide as f32, f64: f64::from);

/// One reduction over `ranks` ranks, whose inputs `seed` decides.
#[derive(Clone, Copy, Debug)]
pub struct Reduction {
    pub op: Op,
    pub ranks: u32,
    pub seed: u64,
}

impl Reduction {
    fn input<T: Reducible>(self, rank: u32, index: usize) -> T {
        T::sample(scramble(self.seed << 24 ^ u64::from(rank) << 16 ^ index as u64), self.op)
    }

    /// Writes `rank`'s input.
    pub fn fill<T: Reducible>(self, data: &mut [T], rank: u32) {
        let period: Vec<T> =
            (0..data.len().min(PERIOD)).map(|index| self.input(rank, index)).collect();
        data.chunks_mut(PERIOD).for_each(|chunk| chunk.copy_from_slice(&period[..chunk.len()]));
    }

    #[track_caller]
    pub fn assert_input<T: Reducible>(self, data: &[T], rank: u32) {
        self.assert_repeats(data, |index| self.input(rank, index));
    }

    #[track_caller]
    pub fn assert_result<T: Reducible>(self, data: &[T]) {
        let inputs = |index| Vec::from_iter((0..self.ranks).map(|rank| self.input(rank, index)));
        self.assert_repeats(data, |index| T::reduce(&inputs(index), self.op));
    }

    #[track_caller]
    fn assert_repeats<T: Reducible>(self, data: &[T], element: impl Fn(usize) -> T) {
        let period: Vec<T> = (0..data.len().min(PERIOD)).map(element).collect();
        let bytes = bytemuck::cast_slice::<T, u8>;
        if !data.chunks(PERIOD).all(|chunk| bytes(&period).starts_with(bytes(chunk))) {
            let mut pairs = data.iter().zip(period.iter().cycle()).enumerate();
            let wrong = pairs.find(|(_, (found, expected))| found != expected);
            panic!(
                "{self:?} of {} {}: (index, (found, expected)) = {wrong:?}",
                data.len(),
                T::TYPE
            );
        }
    }
}
