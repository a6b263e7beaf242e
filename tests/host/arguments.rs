//! Arguments that a collective refuses, and the rules of permute.

use fishplate::{ErrorKind, Group, Op, Operation, Result, Shares};

use crate::common::calls::check_every_form;
use crate::common::errors::assert_names;
use crate::common::{Job, Rail};

/// A call that rank 0 of three must refuse, and a word of the reason.
type Mistake = (fn(&Group, &mut [f32]) -> Result<()>, &'static str);

/// Each is given twelve elements.
const MISTAKES: &[Mistake] = &[
    (|group, data| group.broadcast(data, 3), "rank 3"),
    (|group, _| group.broadcast_vec(&mut vec![0u8], 3), "rank 3"),
    (|group, data| group.reduce(data, Op::Sum, u32::MAX), "rank 4294967295"),
    (|group, data| group.gather(data, 3), "rank 3"),
    (|group, data| group.start_scatter(data.to_vec(), 3).wait().0, "rank 3"),
    (|group, data| group.allreduce(data, Op::BitOr), "bit-or"),
    (|group, data| group.reduce(data, Op::BitAnd, 0), "f32"),
    (|group, data| group.reduce_scatter(data, Op::BitXor), "bit-xor"),
    (|group, data| group.allreduce_into(&[0.0; 11], data, Op::Sum), "11"),
    (|group, data| group.reduce_into(data, &mut [], Op::Sum, 0), "12"),
    (|group, data| group.allgather(&mut data[..11]), "11"),
    (|group, data| group.allgather_into(&[0.0; 5], data), "12"),
    (|group, data| group.reduce_scatter(&mut data[..11], Op::Sum), "11"),
    (|group, data| group.reduce_scatter_into(data, &mut [0.0; 5], Op::Sum), "12"),
    (|group, data| group.alltoall(&mut data[..11]), "11"),
    (|group, data| group.alltoall_into(&[0.0; 9], data), "12"),
    (|group, data| group.gather_into(&[0.0; 5], data, 0), "12"),
    (|group, data| group.scatter_into(data, &mut [0.0; 5], 0), "12"),
    (|group, data| group.allgatherv(data, &[6, 6]), "2"),
    (|group, data| group.allgatherv(data, &[6, 6, 1]), "12"),
    (|group, data| group.allgatherv(data, &[1, usize::MAX, 2]), ""),
    (|group, data| group.allgatherv_into(&[0.0; 5], data, &[4, 4, 4]), "5"),
    (|group, data| group.allgatherv(data, Shares::at(&[4, 4, 4], &[0, 3, 8])), "overlap"),
    (|group, data| group.allgatherv(data, Shares::at(&[4, 4, 4], &[0, 4])), "2"),
    (|group, data| group.allgatherv(data, Shares::at(&[4, 4, 4], &[0, 4, usize::MAX])), ""),
    (|group, data| group.reduce_scatterv(data, &[6, 6, 1], Op::Sum), "12"),
    (|group, data| group.gatherv(data, Shares::at(&[1, 4, 4], &[11, 0, 8]), 0), "overlap"),
    (|group, data| group.gatherv(data, &[0usize; 0], 0), "0"),
    (|group, data| group.scatterv(data, Shares::at(&[4, 4, 4], &[0, 4, 9]), 0), "12"),
    (|group, data| group.alltoallv_into(&[0.0; 2], data, &[1, 1, 1], &[1, 1, 1]), "2"),
    (
        |group, data| {
            group.alltoallv_into(&[0.0; 3], data, &[1; 3], Shares::at(&[1; 3], &[0, 5, 5]))
        },
        "overlap",
    ),
    (|group, data| group.permute(data, &[Some(1), Some(0)]), "2"),
    (|group, data| group.permute(data, &[None; 4]), "4"),
    (|group, data| group.permute(data, &[None, Some(2), Some(2)]), "rank 2"),
    (|group, data| group.permute(data, &[None, None, Some(3)]), "rank 3"),
    (|group, data| group.permute_into(&[0.0; 11], data, &[None; 3]), "11"),
    (|group, _| group.subgroup(&[0, 3]).map(drop), "rank 3"),
    (|group, _| group.subgroup(&[0, 1, 1]).map(drop), "rank 1"),
    (|group, _| group.set_strategy(Operation::Permute, "bruck".parse().ok()), "bruck"),
];

/// Only rank 0 makes the mistakes, so the next collective would fail if it had sent or counted anything.
#[test]
fn bad_arguments_leave_the_group_usable() {
    for rail in [Rail::Shm, Rail::Tcp] {
        Job::new(rail, 3).run(|rank| {
            let group = rank.join();
            for (index, (call, word)) in MISTAKES.iter().enumerate().filter(|_| rank.number == 0) {
                let mut data = [7.0; 12];
                let result = call(&group, &mut data);
                println!("mistake {index}: {result:?}");
                assert_names(&result.unwrap_err(), ErrorKind::InvalidArgument, &[word]);
                assert_eq!(data, [7.0; 12]);
            }
            assert!(group.failure().is_none());
            check_every_form(&group, 100);
        });
    }
}

/// The list says where data goes, and not whence it comes. A rank that nobody targets gets zeros.
#[test]
fn permute_sends_to_its_target() {
    for rail in [Rail::Shm, Rail::Tcp] {
        Job::new(rail, 4).run(|rank| {
            let (group, own) = (rank.join(), rank.number as usize);
            for (targets, expected) in [
                ([Some(1), Some(2), Some(3), Some(0)], [13, 10, 11, 12]),
                ([Some(0), Some(2), None, Some(1)], [10, 13, 11, 0]),
                ([None; 4], [0; 4]),
            ] {
                let (mut data, mut output) = ([10 + rank.number; 3], [99; 3]);
                group.permute_into(&data, &mut output, &targets).unwrap();
                group.permute(&mut data, &targets).unwrap();
                assert_eq!([data, output], [[expected[own]; 3]; 2]);
            }
        });
    }
}

/// Shares of an input may overlap, and a started call does not look at its lists again.
#[test]
fn lists_are_copied_and_inputs_may_overlap() {
    for rail in [Rail::Shm, Rail::Tcp] {
        Job::new(rail, 3).run(|rank| {
            let (group, own) = (rank.join(), rank.number as u8);
            let (mut counts, mut offsets, mut targets) = ([2; 3], [0, 1, 0], [1, 2, 0].map(Some));
            if rank.number == 0 {
                rank.board.await_count(0, 2);
            }
            // These queue behind the barrier, which rank 0 holds up until the lists have changed.
            let barrier = group.start_barrier();
            let input = vec![own, 10 + own, 20 + own];
            let exchange = group.start_alltoallv_into(
                input,
                vec![0; 6],
                Shares::at(&counts, &offsets),
                &counts,
            );
            let permute = group.start_permute(vec![own], &targets);
            counts.fill(0);
            offsets.fill(9);
            targets.fill(None);
            std::hint::black_box((&counts, &offsets, &targets));
            rank.board.raise(0);
            let ((exchanged, (_, output)), (permuted, data)) = (exchange.wait(), permute.wait());
            barrier.wait().0.and(exchanged).and(permuted).unwrap();
            assert_eq!(
                output,
                if own == 1 { [10, 20, 11, 21, 12, 22] } else { [0, 10, 1, 11, 2, 12] }
            );
            assert_eq!(data, [rank.previous() as u8]);
        });
    }
}
