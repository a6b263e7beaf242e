//! Rounding, NaN and the order of reduction, in every operation that reduces and with every strategy.

use fishplate::{Element, Group, Op, Operation, bf16, f16};

use crate::common::calls::{Call, Dice, Form, Manner, with_each_strategy};
use crate::common::data::{Memory, Random};
use crate::common::{Job, Rail};

const REDUCING: [Operation; 3] =
    [Operation::Allreduce, Operation::Reduce, Operation::ReduceScatter];

/// `op` over every rank's `share`, which lies in `memory`. It is empty on a rank that gets no result.
fn reduce<T: Element>(
    group: &Group,
    operation: Operation,
    share: &[T],
    op: Op,
    memory: Memory,
) -> Vec<T> {
    let (shares, root) = (if operation == Operation::ReduceScatter { group.size() } else { 1 }, 1);
    let mut input = memory.buffer(group.domain(), share.len() * shares as usize);
    input.chunks_mut(share.len()).for_each(|chunk| chunk.copy_from_slice(share));
    let has_result = operation != Operation::Reduce || group.rank() == root;
    let mut output = memory.buffer(group.domain(), if has_result { share.len() } else { 0 });
    match operation {
        Operation::Allreduce => group.allreduce_into(&input, &mut output, op),
        Operation::Reduce => group.reduce_into(&input, &mut output, op, root),
        _ => group.reduce_scatter_into(&input, &mut output, op),
    }
    .unwrap();
    output.to_vec()
}

/// This rank gives `values` over and over, in a short buffer and a long one. Every result must be `right`.
fn check_results<T: Element + std::fmt::Debug>(
    (group, rail): (&Group, Rail),
    values: &[T],
    op: Op,
    is_right: fn(T) -> bool,
) {
    for operation in REDUCING {
        with_each_strategy(group, operation, |strategy| {
            for &(len, memory) in
                rail.fewer(&[(values.len(), Memory::Plain), (20_001, Memory::Shared)])
            {
                let share = Vec::from_iter(values.iter().copied().cycle().take(len));
                let wrong = reduce(group, operation, &share, op, memory)
                    .into_iter()
                    .find(|found| !is_right(*found));
                assert!(
                    wrong.is_none(),
                    "{operation} by {strategy:?}: the {op} of {len} is {wrong:?}"
                );
            }
        });
    }
}

/// Eight ranks sum 256 and seven ones in bf16, which one at a time would not change it. Each rank has the 256
/// in turn. The sum of f16 values of 60000 would overflow, but their average does not.
pub fn half_floats_accumulate_in_f32(rail: Rail) {
    Job::new(rail, 8).run(|rank| {
        let group = rank.join();
        let values =
            [0, 1, 2, 3, 4, 5, 6, 7].map(|large| if rank.number == large { 256.0 } else { 1.0 });
        check_results((&group, rail), &values.map(bf16::from_f32), Op::Sum, |sum| {
            sum.to_f32() == 264.0
        });
        check_results((&group, rail), &[f16::from_f32(60000.0)], Op::Avg, |mean| {
            mean.to_f32() == 60000.0
        });
    });
}

/// Each element has 1, NaN, 3 and 4 in another of the 24 orders of ranks.
pub fn min_and_max_pass_a_nan_on(rail: Rail) {
    Job::new(rail, 4).run(|rank| {
        let group = rank.join();
        let orders = (0..256usize).map(|code| [0, 2, 4, 6].map(|shift| code >> shift & 3));
        let orders = orders.filter(|order| (0..4).all(|place| order.contains(&place)));
        let values = Vec::from_iter(
            orders.map(|order| [1.0, f32::NAN, 3.0, 4.0][order[rank.number as usize]]),
        );
        assert_eq!(values.len(), 24);
        for op in [Op::Min, Op::Max] {
            check_results((&group, rail), &values, op, f32::is_nan);
        }
    });
}

/// Five ranks sum floats of many magnitudes, again and again, with random delays and kinds of memory.
pub fn sums_have_the_same_bits_everywhere_and_every_time(rail: Rail) {
    Job::new(rail, 5).run(|rank| {
        let (group, mut dice) = (rank.join(), Dice::new(3, rank.number));
        let value = |own: &mut Random| own.length(24) as f32 / 7.0 * own.pick(&[1.0, -1.0]);
        for operation in REDUCING {
            with_each_strategy(&group, operation, |strategy| {
                for &len in rail.fewer(&[1001, 5, 30_001]) {
                    let share = Vec::from_iter((0..len).map(|_| value(&mut dice.own)));
                    let mut sum = || {
                        dice.own.pause_one_in(4);
                        let sum = reduce(&group, operation, &share, Op::Sum, dice.manner().output);
                        Vec::from_iter(sum.into_iter().map(f32::to_bits))
                    };
                    let (first, runs) = (sum(), if strategy.is_none() { 50 } else { 3 });
                    for run in 0..rail.scaled(runs) {
                        assert!(sum() == first, "{operation} of {len} by {strategy:?}, run {run}");
                    }
                    if operation == Operation::Allreduce {
                        let mut of_rank_0 = first.clone();
                        group.broadcast(&mut of_rank_0, 0).unwrap();
                        assert!(first == of_rank_0, "{len} by {strategy:?}");
                    }
                }
            });
        }
    });
}

/// The first one to nine ranks average floats and integers.
pub fn averages_match_for_any_number_of_ranks(rail: Rail) {
    let size = if rail.is_emulated() { 3 } else { 9 };
    Job::new(rail, size).run(|rank| {
        let (all, mut own) = (rank.join(), Random(rank.number.into()));
        for ranks in 1..=size {
            let Some(group) = all.split((rank.number < ranks).then_some(0), 0).unwrap() else {
                continue;
            };
            for operation in REDUCING {
                with_each_strategy(&group, operation, |_| {
                    for &len in rail.fewer(&[7, 1, 1025]) {
                        let call = Call { root: ranks / 2, ..Call::new(operation, len) };
                        call.reducing::<f32, _>(&group, Manner::drawn(&mut own), Op::Avg).check();
                        call.reducing::<i8, _>(&group, Manner::drawn(&mut own), Op::Avg).check();
                    }
                });
            }
        }
    });
}

/// Slices of f32 start 1 to 15 elements into their allocations, and have odd lengths.
pub fn slices_may_start_anywhere(rail: Rail) {
    Job::new(rail, 3).run(|rank| {
        let (group, mut dice) = (rank.join(), Dice::new(4, rank.number));
        for (form, offset) in
            Form::reducing().flat_map(|form| (1..16).map(move |offset| (form, offset)))
        {
            for &len in rail.fewer(&[2 * offset - 1, 1025, 33_333]) {
                let manner = Manner { offset, ..dice.manner() };
                Call::drawn(form, len, &group, &mut dice.plan)
                    .reducing::<f32, _>(&group, manner, Op::Sum)
                    .check();
            }
        }
    });
}
