//! Inputs whose reduction any rank can work out exactly, without the library.
//!
//! They are small whole numbers, so no order of reduction rounds and results compare as equal.

use std::ops::Range;

use fishplate::{Element, Op, bf16, f16};

use super::Shape;
use crate::bench::pattern::scramble;

/// Values repeat after this many elements. It is prime, so no chunk or slice is a multiple of it.
const PERIOD: usize = 4093;
/// In a product, all but this many ranks give 1, which keeps it within every type.
const FACTORS: u64 = 4;

pub trait Number: Element + PartialEq {
    /// Wraps or rounds, as the library promises to.
    fn from_whole(whole: i64) -> Self;
    fn average(sum: i64, ranks: u32) -> Self;

    /// Some other value.
    fn spoiled(self) -> Self {
        Self::from_whole((self == Self::from_whole(0)).into())
    }
}

macro_rules! integers {
    ($($integer:ty),*) => {$(
        impl Number for $integer {
            fn from_whole(whole: i64) -> Self {
                whole as Self
            }

            fn average(sum: i64, ranks: u32) -> Self {
                (i128::from(sum as Self) / i128::from(ranks)) as Self
            }
        }
    )*};
}

macro_rules! floats {
    ($($float:ty: $accumulator:ty => $round:expr),*) => {$(
        impl Number for $float {
            fn from_whole(whole: i64) -> Self {
                $round(whole as $accumulator)
            }

            fn average(sum: i64, ranks: u32) -> Self {
                $round(sum as $accumulator / ranks as $accumulator)
            }
        }
    )*};
}

integers!(i8, u8, i16, u16, i32, u32, i64, u64);
floats!(f16: f32 => f16::from_f32, bf16: f32 => bf16::from_f32);
floats!(f32: f32 => f32::from, f64: f64 => f64::from);

/// Every rank's input to one call.
pub struct Values {
    pub ranks: u32,
    pub op: Op,
    /// Differs from call to call, so that a result left over from an earlier one is wrong.
    pub seed: u64,
}

impl Values {
    /// What `rank` has in that part of its buffer.
    pub fn input<T: Number>(&self, rank: u32, range: Range<usize>) -> impl Iterator<Item = T> {
        self.part(Some(rank), range)
    }

    /// What the output should hold.
    pub fn expected<T: Number>(&self, shape: &Shape) -> impl Iterator<Item = T> {
        shape.pieces.iter().flat_map(|piece| self.part(piece.from, piece.range.clone()))
    }

    fn part<T: Number>(&self, from: Option<u32>, range: Range<usize>) -> impl Iterator<Item = T> {
        let value_at = |index: usize| match (from, (index % PERIOD) as u64) {
            (Some(rank), index) => T::from_whole(self.whole(rank, index)),
            (None, index) => self.reduced(index),
        };
        let period: Vec<T> = range.clone().take(PERIOD).map(value_at).collect();
        (0..PERIOD).cycle().take(range.len()).map(move |index| period[index])
    }

    fn reduced<T: Number>(&self, index: u64) -> T {
        let combine = |a: i64, b: i64| match self.op {
            Op::Sum | Op::Avg => a + b,
            Op::Prod => a * b,
            Op::Min => a.min(b),
            Op::Max => a.max(b),
            Op::BitAnd => a & b,
            Op::BitOr => a | b,
            Op::BitXor => a ^ b,
        };
        let others = (1..self.ranks).map(|rank| self.whole(rank, index));
        match (self.op, others.fold(self.whole(0, index), combine)) {
            (Op::Avg, sum) => T::average(sum, self.ranks),
            (_, result) => T::from_whole(result),
        }
    }

    fn whole(&self, rank: u32, index: u64) -> i64 {
        let rank = u64::from(rank);
        let bits = scramble((self.seed << 32) ^ (rank << 16) ^ index) as i64;
        match self.op {
            Op::Prod if (rank + index) % u64::from(self.ranks) >= FACTORS => 1,
            Op::Prod => 1 + bits % 3,
            _ => 1 + bits % 63,
        }
    }
}
