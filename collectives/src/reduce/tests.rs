//! Compares every kernel that this processor can run with a scalar reference, bit for bit.

use half::{bf16, f16};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use super::{Catalog, DataType, Element, Form, Kernel, Op, Operand};

const GUARD: u8 = 0xa5;
const GUARD_BYTES: usize = 64;

fn kernels(data_type: DataType, op: Op) -> impl Iterator<Item = Kernel> {
    Catalog::available().filter_map(move |catalog| Kernel::from_catalog(catalog, data_type, op))
}

fn is_float(data_type: DataType) -> bool {
    matches!(data_type, DataType::F16 | DataType::Bf16 | DataType::F32 | DataType::F64)
}

/// The type of the values in a buffer.
fn held_as(data_type: DataType, form: Form) -> DataType {
    match (data_type, form) {
        (DataType::F16 | DataType::Bf16, Form::Partial) => DataType::F32,
        _ => data_type,
    }
}

/// Keeps the bits that fit `data_type`, extending the sign if it has one.
fn wrap(data_type: DataType, value: i128) -> i128 {
    let spare = 128 - 8 * data_type.bytes();
    match data_type {
        DataType::I8 | DataType::I16 | DataType::I32 | DataType::I64 => value << spare >> spare,
        _ => ((value as u128) << spare >> spare) as i128,
    }
}

fn decode(data_type: DataType, bits: u64) -> f64 {
    match data_type {
        DataType::F16 => f16::from_bits(bits as u16).to_f64(),
        DataType::Bf16 => bf16::from_bits(bits as u16).to_f64(),
        DataType::F32 => f32::from_bits(bits as u32).into(),
        _ => f64::from_bits(bits),
    }
}

fn encode(data_type: DataType, value: f64) -> u64 {
    match (data_type, value.is_nan()) {
        (DataType::F16, false) => f16::from_f32(value as f32).to_bits().into(),
        (DataType::Bf16, false) => bf16::from_f32(value as f32).to_bits().into(),
        (DataType::F32, false) => (value as f32).to_bits().into(),
        (_, false) => value.to_bits(),
        (DataType::F16, true) => 0x7e00,
        (DataType::Bf16, true) => 0x7fc0,
        (DataType::F32, true) => 0x7fc0_0000,
        (_, true) => 0x7ff8 << 48,
    }
}

/// Reduces one position, given the bits and the form of each operand there.
fn reference(data_type: DataType, op: Op, inputs: &[(u64, Form)], into: Form, ranks: u32) -> u64 {
    let divisor = if op == Op::Avg && into == Form::Element { ranks } else { 1 };
    if !is_float(data_type) {
        let values = inputs.iter().map(|&(bits, _)| wrap(data_type, bits.into()));
        let result = values.reduce(|left, right| match op {
            Op::Sum | Op::Avg => left + right,
            Op::Prod => left.wrapping_mul(right),
            Op::Min => left.min(right),
            Op::Max => left.max(right),
            Op::BitAnd => left & right,
            Op::BitOr => left | right,
            Op::BitXor => left ^ right,
        });
        return (wrap(data_type, result.unwrap()) / i128::from(divisor)) as u64;
    }
    // An f64 is wide enough that rounding its result to f32 equals computing in f32.
    let round = |value: f64| if data_type == DataType::F64 { value } else { (value as f32).into() };
    let values = inputs.iter().map(|&(bits, form)| decode(held_as(data_type, form), bits));
    let result = values.reduce(|left, right| match op {
        _ if left.is_nan() || right.is_nan() => f64::NAN,
        Op::Min => std::cmp::min_by(left, right, f64::total_cmp),
        Op::Max => std::cmp::max_by(left, right, f64::total_cmp),
        Op::Prod => round(left * right),
        _ => round(left + right),
    });
    encode(held_as(data_type, into), result.unwrap() / round(divisor.into()))
}

/// Mixes arbitrary bits with edge cases and with values close enough to round when added.
fn random_bits(data_type: DataType, rng: &mut impl Rng) -> u64 {
    const EDGES: [f64; 6] = [0.0, -0.0, f64::INFINITY, f64::NEG_INFINITY, f64::NAN, 1.0];
    let bits = rng.next_u64();
    let sign = 1 << (8 * data_type.bytes() - 1);
    match (rng.next_u32() % 8, is_float(data_type)) {
        (0, true) => encode(data_type, EDGES[bits as usize % EDGES.len()]),
        (0, false) => [0, 1, u64::MAX, sign, sign - 1][bits as usize % 5],
        (1, _) => bits & (sign | 0xff),
        (2..6, true) => encode(data_type, f64::from(bits as i32) / 1e8),
        _ => bits,
    }
}

/// Where a buffer lies and what it holds.
#[derive(Clone, Copy, Debug)]
struct Layout {
    misalignment: usize,
    form: Form,
}

#[derive(Debug)]
struct Case {
    operands: Vec<Layout>,
    /// A misalignment, and the operand to overwrite instead if it exists and is as wide.
    targets: Vec<(usize, usize)>,
    into: Form,
    ranks: u32,
}

fn cases() -> impl Strategy<Value = Case> {
    let form = || prop_oneof![Just(Form::Element), Just(Form::Partial)];
    let layout =
        (0..64usize, form()).prop_map(|(misalignment, form)| Layout { misalignment, form });
    let ranks = prop_oneof![4 => 1..10u32, 1 => 1..70_000u32, 1 => 1..=u32::MAX];
    (vec(layout, 1..6), vec((0..64usize, 0..6usize), 1..4), form(), ranks)
        .prop_map(|(operands, targets, into, ranks)| Case { operands, targets, into, ranks })
}

/// Appends a guarded buffer to `memory`, and returns where it starts.
fn place(memory: &mut Vec<u8>, misalignment: usize, bytes: usize) -> usize {
    let start = memory.len() + GUARD_BYTES + misalignment;
    memory.resize(start + bytes + GUARD_BYTES, GUARD);
    start
}

fn write_values(memory: &mut [u8], width: usize, values: &[u64]) {
    for (slot, value) in memory.chunks_mut(width).zip(values) {
        slot.copy_from_slice(&value.to_le_bytes()[..width]);
    }
}

/// Lays all buffers out in one allocation, and checks every byte of it after each kernel has run.
fn check(data_type: DataType, op: Op, case: &Case, count: usize, rng: &mut impl Rng) {
    let width = |form| held_as(data_type, form).bytes();
    let mut memory = Vec::new();
    let mut inputs = vec![Vec::new(); count];
    let mut operands = Vec::new();
    for &Layout { misalignment, form } in &case.operands {
        let start = place(&mut memory, misalignment, count * width(form));
        let values: Vec<_> =
            (0..count).map(|_| random_bits(held_as(data_type, form), rng)).collect();
        write_values(&mut memory[start..], width(form), &values);
        inputs.iter_mut().zip(values).for_each(|(input, bits)| input.push((bits, form)));
        operands.push((start, form));
    }
    let place_target = |&(misalignment, operand): &(usize, usize)| match operands.get(operand) {
        Some(&(start, form)) if width(form) == width(case.into) => start,
        _ => place(&mut memory, misalignment, count * width(case.into)),
    };
    let targets: Vec<_> = case.targets.iter().map(place_target).collect();

    let results: Vec<_> =
        inputs.iter().map(|input| reference(data_type, op, input, case.into, case.ranks)).collect();
    let mut expected = memory.clone();
    for &start in &targets {
        write_values(&mut expected[start..], width(case.into), &results);
    }

    for (isa, kernel) in kernels(data_type, op).enumerate() {
        assert_eq!(kernel.bytes(case.into), width(case.into));
        let mut actual = memory.clone();
        let base = actual.as_mut_ptr();
        let operand = |&(start, form)| Operand { at: base.wrapping_add(start), form };
        let operands: Vec<_> = operands.iter().map(operand).collect();
        let targets: Vec<_> = targets.iter().map(|&start| base.wrapping_add(start)).collect();
        // SAFETY: each buffer was placed in `actual` with room for `count` values.
        unsafe { kernel.reduce(&operands, &targets, case.into, case.ranks, count) };
        let difference = actual.iter().zip(&expected).position(|(left, right)| left != right);
        assert_eq!(difference, None, "{op} of {count} {data_type} in catalog {isa}: {case:?}");
    }
}

fn check_every_reduction(cases_each: u32, counts: &[usize]) {
    for data_type in DataType::ALL {
        for op in Op::ALL.into_iter().filter(|&op| Kernel::new(data_type, op).is_some()) {
            let mut runner = TestRunner::new(Config {
                cases: cases_each,
                rng_seed: RngSeed::Fixed(data_type as u64 * 8 + op as u64),
                failure_persistence: None,
                ..Config::default()
            });
            let seeded = cases().prop_perturb(|case, rng| (case, rng));
            let outcome = runner.run(&seeded, |(case, mut rng)| {
                counts.iter().for_each(|&count| check(data_type, op, &case, count, &mut rng));
                Ok(())
            });
            outcome.unwrap_or_else(|failure| panic!("{failure}"));
        }
    }
}

#[test]
fn both_ends_of_every_size_class_match_the_reference() {
    let counts = [0, 1, 2, 3, 4, 5, 8, 9, 16, 17, 32, 33, 64, 65, 128, 129, 257, 321, 1025];
    check_every_reduction(12, &counts);
}

#[test]
fn every_short_count_matches_the_reference() {
    check_every_reduction(2, &Vec::from_iter(1..100));
}

#[test]
fn hundreds_of_operands_match_the_reference() {
    let mut runner = TestRunner::deterministic();
    let operands = vec![Layout { misalignment: 3, form: Form::Element }; 300];
    let case = Case { operands, targets: vec![(0, 299)], into: Form::Element, ranks: 300 };
    for data_type in DataType::ALL {
        check(data_type, Op::Avg, &case, 131, runner.rng());
    }
}

/// Reduces one slice from each rank with every kernel, and returns each kernel's result.
fn reduce_slices<T: Element>(op: Op, ranks: &[&[T]]) -> Vec<Vec<T>> {
    let operand = |rank: &&[T]| Operand { at: rank.as_ptr().cast(), form: Form::Element };
    let operands: Vec<_> = ranks.iter().map(operand).collect();
    let count = ranks.iter().map(|rank| rank.len()).min().unwrap();
    let reduce = |kernel: Kernel| {
        let mut result = vec![T::zeroed(); count];
        let targets = [result.as_mut_ptr().cast()];
        // SAFETY: every buffer holds at least `count` elements.
        unsafe { kernel.reduce(&operands, &targets, Form::Element, ranks.len() as u32, count) };
        result
    };
    kernels(T::TYPE, op).map(reduce).collect()
}

#[test]
fn bf16_sums_keep_small_terms() {
    let mut ranks: [&[bf16]; 8] = [&[bf16::ONE]; 8];
    let large = [bf16::from_f32(256.0)];
    ranks[0] = &large;
    for result in reduce_slices(Op::Sum, &ranks) {
        assert_eq!(result[0].to_f32(), 264.0);
    }
}

#[test]
fn f16_averages_do_not_overflow() {
    let values = [f16::from_f32(60000.0); 37];
    for result in reduce_slices(Op::Avg, &[&values[..]; 8]) {
        assert_eq!(result, values);
    }
}

#[test]
fn min_and_max_pass_on_a_nan_from_any_rank() {
    for op in [Op::Min, Op::Max] {
        let mut ranks: [&[f32]; 4] = [&[1.0; 19], &[f32::NAN; 19], &[3.0; 19], &[4.0; 19]];
        for _ in 0..ranks.len() {
            assert!(reduce_slices(op, &ranks).concat().iter().all(|value| value.is_nan()));
            ranks.rotate_left(1);
        }
    }
}

#[test]
fn nothing_to_reduce_needs_no_buffers() {
    let kernel = Kernel::new(DataType::F32, Op::Sum).unwrap();
    let operand = Operand { at: std::ptr::null(), form: Form::Element };
    // SAFETY: the count is 0.
    unsafe { kernel.reduce(&[operand; 2], &[std::ptr::null_mut()], Form::Element, 2, 0) };
}

#[test]
fn only_bitwise_operations_on_floats_are_refused() {
    for data_type in DataType::ALL {
        for op in Op::ALL {
            let refused = is_float(data_type) && op.to_string().starts_with("bit-");
            assert_eq!(Kernel::new(data_type, op).is_none(), refused, "{op} of {data_type}");
        }
    }
}
