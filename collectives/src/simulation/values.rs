//! What buffers hold, and how it is reduced one rank after another.

use std::sync::LazyLock;

use bytemuck::{Pod, bytes_of, pod_read_unaligned};
use fishplate_transport::simulation::Rng;

use crate::call::Items;
use crate::reduce::Combiner;
use crate::{DataType, Op, Operation, bf16, f16};

const ODD_BYTES: usize = 7;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Values {
    Moved(DataType),
    SumOfU32,
    AverageOfI16,
    /// Whole numbers, whose sums are exact in `f32` and not in the type itself.
    SumOfF16,
    AverageOfBf16,
    /// A user's sum of numbers that have seven bytes.
    Odd,
    /// A sum of `f32` whose bits depend on its order.
    Rounding,
}

static ODD_SUM: LazyLock<Combiner> = LazyLock::new(|| {
    let add = |sums: &mut [u8], others: &[u8]| {
        for (sum, other) in sums.as_chunks_mut().0.iter_mut().zip(others.as_chunks().0) {
            *sum = narrow_odd(widen_odd(*sum) + widen_odd(*other));
        }
        Ok(())
    };
    Combiner::new(ODD_BYTES, 1, add).unwrap()
});

fn widen_odd([a, b, c, d, e, f, g]: [u8; ODD_BYTES]) -> u64 {
    u64::from_le_bytes([a, b, c, d, e, f, g, 0])
}

fn narrow_odd(wide: u64) -> [u8; ODD_BYTES] {
    *wide.to_le_bytes().first_chunk().unwrap()
}

impl Values {
    /// Those whose results under `operation` are known to the bit.
    pub fn exact_for(operation: Operation) -> &'static [Self] {
        use Values::*;
        match operation {
            Operation::Barrier => &[Moved(DataType::U8)],
            _ if operation.reduces() => &[SumOfU32, AverageOfI16, SumOfF16, AverageOfBf16, Odd],
            _ => &[Moved(DataType::U8), Moved(DataType::F16), Moved(DataType::I64)],
        }
    }

    pub fn items(self) -> Items<'static> {
        match self {
            Self::Moved(data_type) => Items::Moved(data_type),
            Self::SumOfU32 => Items::Reduced(DataType::U32, Op::Sum),
            Self::AverageOfI16 => Items::Reduced(DataType::I16, Op::Avg),
            Self::SumOfF16 => Items::Reduced(DataType::F16, Op::Sum),
            Self::AverageOfBf16 => Items::Reduced(DataType::Bf16, Op::Avg),
            Self::Odd => Items::Combined(&ODD_SUM),
            Self::Rounding => Items::Reduced(DataType::F32, Op::Sum),
        }
    }

    pub fn fill(self, bytes: &mut [u8], random: &mut Rng) {
        match self {
            Self::SumOfF16 => fill_with(bytes, || f16::from_f32(random.i16(-999..2000).into())),
            Self::AverageOfBf16 => fill_with(bytes, || bf16::from_f32(random.i16(-99..256).into())),
            Self::Rounding => {
                fill_with(bytes, || (random.f32() - 0.5) * (1 << random.u8(..20)) as f32)
            }
            _ => random.fill(bytes),
        }
    }

    /// `inputs` has one entry for each rank.
    pub fn reduce(self, inputs: &[&[u8]]) -> Vec<u8> {
        let ranks = inputs.len();
        match self {
            Self::Moved(_) => unreachable!("these are not reduced"),
            Self::SumOfU32 => fold(inputs, u32::wrapping_add, |sum| sum),
            Self::AverageOfI16 => fold(inputs, i16::wrapping_add, |sum| sum / ranks as i16),
            Self::SumOfF16 => fold(inputs, |sum, next: f16| sum + next.to_f32(), f16::from_f32),
            Self::AverageOfBf16 => fold(
                inputs,
                |sum: f32, next: bf16| sum + next.to_f32(),
                |sum| bf16::from_f32(sum / ranks as f32),
            ),
            Self::Odd => {
                fold(inputs, |sum: u64, next| sum.wrapping_add(widen_odd(next)), narrow_odd)
            }
            Self::Rounding => fold(inputs, |sum: f32, next: f32| sum + next, |sum| sum),
        }
    }
}

fn fill_with<T: Pod>(bytes: &mut [u8], mut next: impl FnMut() -> T) {
    bytes
        .chunks_exact_mut(size_of::<T>())
        .for_each(|place| place.copy_from_slice(bytes_of(&next())));
}

fn fold<T: Pod, Sum: Copy + Default>(
    inputs: &[&[u8]],
    add: impl Fn(Sum, T) -> Sum,
    finish: impl Fn(Sum) -> T,
) -> Vec<u8> {
    let mut sums = vec![Sum::default(); inputs[0].len() / size_of::<T>()];
    for input in inputs {
        for (sum, next) in sums.iter_mut().zip(input.chunks_exact(size_of::<T>())) {
            *sum = add(*sum, pod_read_unaligned(next));
        }
    }
    bytemuck::cast_slice(&sums.into_iter().map(finish).collect::<Vec<T>>()).to_vec()
}
