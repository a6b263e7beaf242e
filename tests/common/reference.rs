//! Inputs for reductions, and their results worked out one rank after another.

use bytemuck::Pod;
use fishplate::{Element, Op, Reducer, bf16, f16};

use super::data::{fill, scramble};

/// Inputs repeat after this many elements. It is prime, so no chunk size is a multiple of it.
const PERIOD: usize = 1009;

pub trait Reducible: Element {
    const OPS: &[Op];

    /// A value from random bits. For floats, no order of reduction over up to nine ranks rounds.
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

/// A struct for a [`Reducer`]. Any bytes are a value, and the order of merging does not matter.
pub trait Mergeable: Pod + Send + Sync {
    fn merge(&mut self, other: &Self);
}

/// A way to reduce `T`, as the reference does it.
pub trait Rule<T>: Copy {
    fn sample(self, bits: u64) -> T;

    fn reduce(self, values: &[T]) -> T;
}

impl<T: Reducible> Rule<T> for Op {
    fn sample(self, bits: u64) -> T {
        T::sample(bits, self)
    }

    fn reduce(self, values: &[T]) -> T {
        T::reduce(values, self)
    }
}

/// The reducer must be made from [`Mergeable::merge`].
impl<T: Mergeable> Rule<T> for &Reducer<T> {
    fn sample(self, bits: u64) -> T {
        let mut value = T::zeroed();
        fill(bytemuck::bytes_of_mut(&mut value), bits);
        value
    }

    fn reduce(self, values: &[T]) -> T {
        let mut total = values[0];
        values[1..].iter().for_each(|value| total.merge(value));
        total
    }
}

/// One reduction over `ranks` ranks, whose inputs `seed` decides.
#[derive(Clone, Copy)]
pub struct Reduction<R = Op> {
    pub op: R,
    pub ranks: u32,
    pub seed: u64,
}

impl<R> Reduction<R> {
    fn input<T>(&self, rank: u32, index: usize) -> T
    where
        R: Rule<T>,
    {
        self.op.sample(scramble(self.seed << 24 ^ u64::from(rank) << 16 ^ index as u64))
    }

    /// The first `len` elements of `rank`'s input.
    pub fn input_of<T>(&self, rank: u32, len: usize) -> Repeating<T>
    where
        R: Rule<T>,
    {
        Repeating::new(len, |index| self.input(rank, index))
    }

    /// The first `len` elements of the result.
    pub fn result<T>(&self, len: usize) -> Repeating<T>
    where
        R: Rule<T>,
    {
        let mut inputs = Vec::new();
        Repeating::new(len, |index| {
            inputs.clear();
            inputs.extend((0..self.ranks).map(|rank| self.input(rank, index)));
            self.op.reduce(&inputs)
        })
    }
}

impl Reduction {
    /// Writes `rank`'s input.
    pub fn fill<T: Reducible>(self, data: &mut [T], rank: u32) {
        self.input_of(rank, data.len()).write(data);
    }

    #[track_caller]
    pub fn assert_result<T: Reducible>(self, data: &[T]) {
        if let Err(difference) = self.result(data.len()).compare(data) {
            panic!("{} of {} {}: {difference}", self.op, data.len(), T::TYPE);
        }
    }
}

/// Elements that repeat, so that long buffers are written and compared as fast as they are copied.
pub struct Repeating<T>(Vec<T>);

impl<T> Repeating<T> {
    pub fn new(len: usize, element: impl FnMut(usize) -> T) -> Self {
        Self((0..len.min(PERIOD)).map(element).collect())
    }
}

impl<T: Pod> Repeating<T> {
    pub fn write(&self, data: &mut [T]) {
        data.chunks_mut(PERIOD).for_each(|chunk| chunk.copy_from_slice(&self.0[..chunk.len()]));
    }

    /// Says where `data` first differs.
    pub fn compare(&self, data: &[T]) -> Result<(), String> {
        compare_bytes(bytemuck::cast_slice(&self.0), bytemuck::cast_slice(data), size_of::<T>())
    }
}

fn compare_bytes(period: &[u8], data: &[u8], element_bytes: usize) -> Result<(), String> {
    if data.chunks(PERIOD * element_bytes).all(|chunk| period.starts_with(chunk)) {
        return Ok(());
    }
    let pairs = data.chunks(element_bytes).zip(period.chunks(element_bytes).cycle());
    let mut wrong = pairs.enumerate().filter(|(_, (found, expected))| found != expected);
    let ((index, (found, expected)), shown) = (wrong.next().unwrap(), element_bytes.min(16));
    Err(format!(
        "element {index} is {:02x?} and not {:02x?}, and {} more are wrong",
        &found[..shown],
        &expected[..shown],
        wrong.count()
    ))
}
