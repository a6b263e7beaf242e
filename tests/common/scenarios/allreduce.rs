//! Allreduce gives what a serial reduction gives.

use fishplate::{Group, Op, Operation, bf16, f16};

use crate::common::calls::{Call, Manner};
use crate::common::data::{KIB, MIB, Memory, Random};
use crate::common::reference::{Reducible, Reduction};
use crate::common::{Job, Rail};

/// Runs and checks a plain sum of `count` elements.
pub fn check_sum(group: &Group, count: usize) {
    check::<u32>(group, count, Op::Sum, Manner::PLAIN);
}

fn check<T: Reducible>(group: &Group, count: usize, op: Op, manner: Manner) {
    Call::new(Operation::Allreduce, count).reducing::<T, _>(group, manner, op).check();
}

fn check_every_op<T: Reducible>(group: &Group, counts: &[usize]) {
    for (&op, &count) in T::OPS.iter().flat_map(|op| counts.iter().map(move |count| (op, count))) {
        let output = Memory::ALL[op as usize % 2];
        let input = (count % 2 == 1).then_some(output);
        check::<T>(group, count, op, Manner { input, output, offset: count % 16, ..Manner::PLAIN });
    }
}

fn check_every_type(group: &Group, rail: Rail) {
    let checks = [
        check_every_op::<i8>,
        check_every_op::<u8>,
        check_every_op::<i16>,
        check_every_op::<u16>,
        check_every_op::<i32>,
        check_every_op::<u32>,
        check_every_op::<i64>,
        check_every_op::<u64>,
        check_every_op::<f16>,
        check_every_op::<bf16>,
        check_every_op::<f32>,
        check_every_op::<f64>,
    ];
    let counts: &[_] = if rail.is_emulated() { &[1025] } else { &[1, 7, 1025, 20_002] };
    checks.iter().for_each(|check| check(group, counts));
}

/// Sizes at which some algorithm begins, or takes one more chunk.
fn thresholds_bytes(ranks: usize, rail: Rail) -> Vec<usize> {
    let (flat, doubling) = (16 * KIB / (ranks - 1).max(1), 8 * KIB * ranks.ilog2().max(1) as usize);
    let mut thresholds = vec![4, 4 * ranks, 48, flat, doubling, 256 * KIB];
    if !rail.is_emulated() {
        thresholds.extend([256 * KIB * ranks, MIB]);
    }
    thresholds
}

/// Each size is run in place and not, with all ranks' buffers plain, all shared, and mixed.
fn check_every_size(group: &Group, rail: Rail) {
    let (ranks, mut own) = (group.size() as usize, Random(group.rank().into()));
    let around = |bytes: usize| [bytes / 4 - 1, bytes / 4, bytes / 4 + 1];
    for count in thresholds_bytes(ranks, rail).into_iter().flat_map(around) {
        let mixed = [Memory::ALL[own.below(2)], Memory::ALL[group.rank() as usize % 2]];
        for [input, output] in [[Memory::Plain; 2], [Memory::Shared; 2], mixed] {
            for input in [None, Some(input)] {
                let manner = Manner { input, output, offset: own.below(16), ..Manner::PLAIN };
                check::<f32>(group, count, Op::Sum, manner);
            }
        }
    }
    // Half floats travel wider than they lie, and these take several chunks on every rank.
    let count =
        if rail.is_emulated() { 600 * KIB + 1 } else { (5 * MIB + 3).min(10 * MIB / ranks + 3) };
    for output in Memory::ALL {
        check::<bf16>(group, count, Op::Avg, Manner { output, offset: 1, ..Manner::PLAIN });
    }
}

fn check_with(rail: Rail, size: u32) {
    Job::new(rail, size).run(|rank| {
        let group = rank.join();
        check_every_type(&group, rail);
        check_every_size(&group, rail);
    });
}

/// Every type, op, size and kind of buffer, on one rank.
pub fn one_rank_matches_the_reference(rail: Rail) {
    check_with(rail, 1);
}

/// The same on two.
pub fn two_ranks_match_the_reference(rail: Rail) {
    check_with(rail, 2);
}

/// The same on three.
pub fn three_ranks_match_the_reference(rail: Rail) {
    check_with(rail, 3);
}

/// The same on five.
pub fn five_ranks_match_the_reference(rail: Rail) {
    check_with(rail, 5);
}

/// The same on eight.
pub fn eight_ranks_match_the_reference(rail: Rail) {
    check_with(rail, 8);
}

/// Many are started before any is waited for, with barriers between, and they are waited for last first.
pub fn several_run_at_once(rail: Rail) {
    Job::new(rail, 3).run(|rank| {
        let (group, mut plan) = (rank.join(), Random(5));
        let start = |seed| {
            let reduction = Reduction { op: Op::ALL[plan.below(8)], ranks: rank.size, seed };
            let (count, memory) = (plan.length(17), Memory::ALL[plan.below(2)]);
            let [mut input, output] = [(); 2].map(|()| memory.buffer::<i64>(group.domain(), count));
            reduction.fill(&mut input, rank.number);
            (
                reduction,
                group.start_allreduce_into(input, output, reduction.op),
                group.start_barrier(),
            )
        };
        let started: Vec<_> = (0..rail.scaled(200) as u64).map(start).collect();
        check_sum(&group, 100);
        for (reduction, allreduce, barrier) in started.into_iter().rev() {
            let (result, (_, output)) = allreduce.wait();
            result.and(barrier.wait().0).unwrap();
            reduction.assert_result(&output);
        }
    });
}
