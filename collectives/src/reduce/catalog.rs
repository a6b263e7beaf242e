//! Tables of compiled reductions, by instruction set, type, operation and count.
//!
//! The tables are built at compile time, and only functions that end up in one are compiled.

use std::sync::LazyLock;

use half::{bf16, f16};

use super::arithmetic::{
    And, Average, Greatest, Least, Or, Partial, Product, Reduction, Stored, Sum, Xor,
};
use super::isa::{self, Isa, Portable};
use super::sweep::Finish;
use super::{DataType, Op, Operand};

type Function = unsafe fn(&[Operand], &[*mut u8], usize, Finish);

/// One for each vector from 1 to 64 lanes, and one for all longer counts.
const SIZE_CLASSES: usize = 8;

/// The functions of one reduction. That of class `c` takes counts in `2^c..=2^(c+1)`, so a short
/// call runs a few instructions with no test of its length.
#[derive(Debug)]
pub(super) struct Functions([Function; SIZE_CLASSES]);

impl Functions {
    /// `count` must not be 0.
    #[inline]
    pub fn for_count(&self, count: usize) -> Function {
        let class = ((count - 1) | 1).ilog2() as usize;
        self.0[class.min(SIZE_CLASSES - 1)]
    }

    const fn new<I: Isa, R: Reduction>() -> Self {
        let lanes_max = size_of::<I::Register>() / size_of::<Partial<R>>();
        let mut functions = [sweep::<I, R, true>(lanes_max); SIZE_CLASSES];
        let mut class = 0;
        while I::HAS_SHORT_SWEEPS && 1 << class <= lanes_max {
            functions[class] = short_sweep::<I, R>(1 << class);
            class += 1;
        }
        Self(functions)
    }
}

/// Picks the narrowest register that holds `lanes`.
const fn short_sweep<I: Isa, R: Reduction>(lanes: usize) -> Function {
    let narrower_bytes = size_of::<<I::Narrower as Isa>::Register>();
    let fits_narrower = lanes * size_of::<Partial<R>>() <= narrower_bytes;
    if fits_narrower && narrower_bytes < size_of::<I::Register>() {
        short_sweep::<I::Narrower, R>(lanes)
    } else {
        sweep::<I, R, false>(lanes)
    }
}

const fn sweep<I: Isa, R: Reduction, const LONG: bool>(lanes: usize) -> Function {
    match lanes {
        1 => I::sweep::<R, 1, LONG>,
        2 => I::sweep::<R, 2, LONG>,
        4 => I::sweep::<R, 4, LONG>,
        8 => I::sweep::<R, 8, LONG>,
        16 => I::sweep::<R, 16, LONG>,
        32 => I::sweep::<R, 32, LONG>,
        64 => I::sweep::<R, 64, LONG>,
        _ => panic!("no vector has this many lanes"),
    }
}

/// The reductions of one type, in the order of [`Op::ALL`].
type Row = [Option<&'static Functions>; Op::ALL.len()];

const fn entry<I: Isa, R: Reduction>() -> Option<&'static Functions> {
    Some(const { &Functions::new::<I, R>() })
}

/// Wrapping sums and products ignore the sign, so a signed type shares those of `Unsigned`.
const fn integer_row<I: Isa, T: Stored, Unsigned: Stored>() -> Row {
    [
        entry::<I, Sum<Unsigned>>(),
        entry::<I, Product<Unsigned>>(),
        entry::<I, Least<T>>(),
        entry::<I, Greatest<T>>(),
        entry::<I, Average<T>>(),
        entry::<I, And>(),
        entry::<I, Or>(),
        entry::<I, Xor>(),
    ]
}

/// A sum is an average with a divisor of 1.
const fn float_row<I: Isa, T: Stored>() -> Row {
    [
        entry::<I, Average<T>>(),
        entry::<I, Product<T>>(),
        entry::<I, Least<T>>(),
        entry::<I, Greatest<T>>(),
        entry::<I, Average<T>>(),
        None,
        None,
        None,
    ]
}

/// Every reduction for one instruction set.
pub(super) struct Catalog {
    is_available: fn() -> bool,
    /// In the order of [`DataType::ALL`].
    rows: [Row; DataType::ALL.len()],
}

/// Fastest first.
static CATALOGS: &[Catalog] = &[
    #[cfg(target_arch = "x86_64")]
    Catalog::new::<isa::x86::Avx512>(),
    #[cfg(target_arch = "x86_64")]
    Catalog::new::<isa::x86::Avx2>(),
    #[cfg(target_arch = "aarch64")]
    Catalog::new::<isa::arm::Neon>(),
    Catalog::new::<Portable>(),
];

impl Catalog {
    /// The catalogs that this processor can run, fastest first.
    pub fn available() -> impl Iterator<Item = &'static Catalog> {
        CATALOGS.iter().filter(|catalog| (catalog.is_available)())
    }

    #[inline]
    pub fn best() -> &'static Catalog {
        static BEST: LazyLock<&Catalog> =
            LazyLock::new(|| Catalog::available().next().expect("the portable one runs anywhere"));
        &BEST
    }

    #[inline]
    pub fn get(&self, data_type: DataType, op: Op) -> Option<&'static Functions> {
        self.rows[data_type as usize][op as usize]
    }

    const fn new<I: Isa>() -> Self {
        let rows = [
            integer_row::<I, i8, u8>(),
            integer_row::<I, u8, u8>(),
            integer_row::<I, i16, u16>(),
            integer_row::<I, u16, u16>(),
            integer_row::<I, i32, u32>(),
            integer_row::<I, u32, u32>(),
            integer_row::<I, i64, u64>(),
            integer_row::<I, u64, u64>(),
            float_row::<I, f16>(),
            float_row::<I, bf16>(),
            float_row::<I, f32>(),
            float_row::<I, f64>(),
        ];
        Self { is_available: I::is_available, rows }
    }
}
