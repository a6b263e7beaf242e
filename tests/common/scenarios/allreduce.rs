//! Allreduce gives what a serial reduction gives.

use fishplate::{Group, Op, bf16, f16};

use crate::common::data::{KIB, MIB, Memory, Random, assert_untouched};
use crate::common::reference::{Reducible, Reduction};
use crate::common::{Job, Rail};

/// Runs and checks a plain sum of `count` elements.
pub fn check_sum(group: &Group, count: usize) {
    Case { count, op: Op::Sum, input: None, output: Memory::Plain, offset: 0 }.check::<u32>(group);
}

/// One allreduce, as one rank calls it.
#[derive(Clone, Copy)]
pub struct Case {
    pub count: usize,
    pub op: Op,
    /// `None` is in place.
    pub input: Option<Memory>,
    pub output: Memory,
    /// How many elements into their allocations the buffers start.
    pub offset: usize,
}

impl Case {
    /// Runs it, and checks the result, the input, and the memory around the result.
    pub fn check<T: Reducible>(self, group: &Group) {
        let reduction = Reduction { op: self.op, ranks: group.size(), seed: self.count as u64 };
        let (domain, range) = (group.domain(), self.offset..self.offset + self.count);
        let mut output = self.output.buffer::<T>(domain, range.end + 64);
        if let Some(memory) = self.input {
            let input = &mut memory.buffer::<T>(domain, range.end + 1)[range.start + 1..];
            reduction.fill(input, group.rank());
            group.allreduce_into(input, &mut output[range.clone()], self.op).unwrap();
            reduction.assert_input(input, group.rank());
        } else {
            reduction.fill(&mut output[range.clone()], group.rank());
            group.allreduce(&mut output[range.clone()], self.op).unwrap();
        }
        reduction.assert_result(&output[range.clone()]);
        assert_untouched(bytemuck::cast_slice(&output[..range.start]));
        assert_untouched(bytemuck::cast_slice(&output[range.end..]));
    }
}

fn check_every_op<T: Reducible>(group: &Group, counts: &[usize]) {
    for (&op, &count) in T::OPS.iter().flat_map(|op| counts.iter().map(move |count| (op, count))) {
        let output = Memory::ALL[op as usize % 2];
        Case { count, op, input: (count % 2 == 1).then_some(output), output, offset: count % 16 }
            .check::<T>(group);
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
                Case { count, op: Op::Sum, input, output, offset: own.below(16) }
                    .check::<f32>(group);
            }
        }
    }
    // Half floats travel wider than they lie, and these take several chunks on every rank.
    let count =
        if rail.is_emulated() { 600 * KIB + 1 } else { (5 * MIB + 3).min(10 * MIB / ranks + 3) };
    for output in Memory::ALL {
        Case { count, op: Op::Avg, input: None, output, offset: 1 }.check::<bf16>(group);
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
