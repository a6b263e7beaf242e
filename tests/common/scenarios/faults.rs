//! Every operation ends when a rank cancels, aborts, dies, or makes another call.

use std::time::Duration;

use fishplate::{ErrorKind, Group, Op, Result};

use crate::common::calls::{Call, Dice, Form, Manner, Trial, twin};
use crate::common::data::{KIB, MIB, Memory};
use crate::common::delays::spawn_after;
use crate::common::errors::{assert_names, assert_some_rank_says};
use crate::common::{Job, Rail, Rank};

/// One rank cancels a call that its neighbour has entered and the others have not. Gives whether that was in
/// time: a rank that only sends may be done at once.
fn cancel_once(rank: &Rank, parent: &Group, call: Call, manner: Manner, canceller: u32) -> bool {
    let group = twin(parent);
    let (mut trial, mut was_in_time) = (call.trial(&group, manner.started()), [0u8]);
    let is_early = [rank.number, rank.previous()].contains(&canceller);
    if is_early {
        trial.issue();
    }
    parent.barrier().unwrap();
    if rank.number == canceller {
        trial.cancel();
        if let Err(error) = trial.wait() {
            assert_names(&error, ErrorKind::Cancelled, &[]);
            was_in_time = [1];
        }
        trial.reuse();
    }
    parent.broadcast(&mut was_in_time, canceller).unwrap();
    if !is_early {
        trial.issue();
    }
    let result =
        if rank.number == canceller { Ok(()) } else { trial.wait().map(|()| trial.verify()) };
    match result.and_then(|()| group.barrier()) {
        Ok(()) => assert_eq!(was_in_time, [0], "{}", trial.describe()),
        Err(error) => {
            assert_eq!(was_in_time, [1], "{}: {error}", trial.describe());
            let name =
                if rank.number == canceller { String::new() } else { format!("rank {canceller}") };
            assert_names(&error, ErrorKind::Cancelled, &[&name]);
            assert!(group.failure().is_some());
        }
    }
    parent.barrier().unwrap();
    if rank.number == canceller {
        trial.assert_left_alone();
    }
    was_in_time == [1]
}

/// The other ranks get the right result or an error that names the canceller, and then their next call does.
pub fn a_cancelled_operation_ends_on_every_rank(rail: Rail) {
    Job::new(rail, 4).run(|rank| {
        let (parent, mut dice) = (rank.join(), Dice::new(7, rank.number));
        for form in Form::all() {
            for &bytes in rail.fewer(&[20 * KIB, 8, 300 * KIB]) {
                let mut attempt = |canceller| {
                    let call = Call::drawn(form, bytes, &parent, &mut dice.plan);
                    cancel_once(rank, &parent, call, dice.manner(), canceller)
                };
                assert!(
                    (0..60).any(|turn| attempt((turn + bytes as u32 / 8) % 4)),
                    "{form:?} never waited"
                );
            }
        }
    });
}

/// Some rank aborts a stream of large calls at a random moment. Every rank gets its `alloc` buffers back, and
/// nothing writes to them any more.
pub fn an_aborted_operation_hands_its_buffers_back(rail: Rail) {
    Job::new(rail, 3).run(|rank| {
        let (parent, mut dice) = (rank.join(), Dice::new(8, rank.number));
        for form in std::iter::repeat_with(Form::all).flatten().take(rail.scaled(45)) {
            let (group, manner) = (twin(&parent), dice.manner().all_in(Memory::Shared));
            let mut trial = Call::drawn(form, rail.scaled(MIB) + 1, &group, &mut dice.plan)
                .trial(&group, manner);
            let (aborter, delay) = (dice.plan.below(3) as u32, dice.plan.length(12) as u64);
            println!("rank {aborter} aborts {}", trial.describe());
            rank.meet();
            std::thread::scope(|scope| {
                if rank.number == aborter {
                    spawn_after(scope, Duration::from_micros(delay), || group.abort());
                }
                // Without a barrier now and then, a rank that a permute leaves out would never hear.
                let run_a_few =
                    || (0..4).try_for_each(|_| trial.run()).and_then(|()| group.barrier());
                let error = std::iter::repeat_with(run_a_few).find_map(Result::err);
                trial.reuse();
                let name =
                    if rank.number == aborter { String::new() } else { format!("rank {aborter}") };
                assert_names(&error.unwrap(), ErrorKind::Cancelled, &[&name]);
            });
            rank.meet();
            trial.assert_left_alone();
        }
    });
}

/// Each form runs over and over on a group of its own, and then a rank is killed. On every group, every
/// survivor gets right results until it gets an error that names that rank.
pub fn a_killed_rank_is_named_in_every_operation(rail: Rail) {
    for &(victim, bits) in rail.fewer(&[(2, 14), (0, 6), (3, 20)]) {
        Job::new(rail, 4).run(|rank| {
            let parent = rank.join_and_connect();
            let groups = Vec::from_iter(Form::all().map(|form| (form, twin(&parent))));
            let mut living = Vec::from_iter(
                groups.iter().map(|(form, group)| (*form, group, Dice::new(bits, rank.number))),
            );
            rank.meet();
            std::thread::scope(|scope| {
                if rank.number == victim {
                    spawn_after(scope, Duration::from_millis(50), || rank.die());
                }
                while !living.is_empty() {
                    let trials = living.iter_mut().map(|(form, group, dice)| {
                        let call = Call::drawn(
                            *form,
                            dice.plan.length(bits as usize),
                            group,
                            &mut dice.plan,
                        );
                        let mut trial = call.trial(group, dice.manner().started());
                        trial.issue();
                        trial
                    });
                    let mut trials = Vec::<Box<dyn Trial>>::from_iter(trials).into_iter();
                    living.retain(|_| {
                        let mut trial = trials.next().unwrap();
                        let result = trial.wait().map(|()| trial.verify());
                        result
                            .inspect_err(|error| {
                                assert_names(
                                    error,
                                    ErrorKind::PeerFailed,
                                    &[&format!("rank {victim}")],
                                )
                            })
                            .is_ok()
                    });
                }
            });
        });
    }
}

/// What two ranks call, and what the error of at least one of them says.
pub type Disagreement = (fn(&Group, usize) -> Result<()>, &'static [&'static str]);

/// Each rank gets a mismatch from its call, or from the next if it only had to send.
pub fn check_disagreements(rail: Rail, disagreements: &[Disagreement]) {
    Job::new(rail, 2).run(|rank| {
        let parent = rank.join();
        for (index, (call, words)) in disagreements.iter().enumerate() {
            let group = twin(&parent);
            let result = call(&group, rank.number as usize).and_then(|()| group.barrier());
            println!("disagreement {index}: {result:?}");
            let error = result.unwrap_err();
            assert_names(&error, ErrorKind::Mismatch, &["rank "]);
            assert_some_rank_says(&parent, &error, words);
        }
    });
}

/// Ranks disagree on the type, the order of calls, the reduction, the root, or a list. An error shows both calls.
pub fn different_calls_are_a_mismatch(rail: Rail) {
    check_disagreements(
        rail,
        &[
            (
                |group, own| match own {
                    0 => group.broadcast(&mut [0f32; 100], 0),
                    _ => Err(group.broadcast(&mut [0i32; 100], 0).unwrap_err()),
                },
                &["i32", "f32"],
            ),
            (
                |group, own| {
                    let calls: [&dyn Fn() -> Result<()>; 2] =
                        [&|| group.broadcast(&mut [0f32; 100], 0), &|| {
                            group.allreduce(&mut [0f32; 100], Op::Sum)
                        }];
                    calls[own]().and_then(|()| calls[1 - own]())
                },
                &["collective 1,", "allreduce", "broadcast"],
            ),
            (|group, own| group.allreduce(&mut [0; 4], [Op::Min, Op::Max][own]), &["min", "max"]),
            (|group, own| group.broadcast(&mut [0u8; 4], own as u32), &["broadcast"]),
            (|group, own| group.gather_into(&[0u8], &mut [], 1 - own as u32), &["gather"]),
            (|group, own| group.allgatherv(&mut [0u8; 5], [&[2, 3], &[3, 2]][own]), &["allgather"]),
            (
                |group, own| group.reduce_scatterv(&mut [0u8; 5], [&[2, 3], &[3, 2]][own], Op::Sum),
                &["reduce-scatter"],
            ),
            (
                |group, own| {
                    group.permute(&mut [0u8; 4], [&[Some(1), Some(0)], &[Some(1), None]][own])
                },
                &["permute"],
            ),
            (|group, own| group.gatherv(&mut [0u8; 5][..[5, 2][own]], &[2, 3], 0), &["gather"]),
            (|group, own| group.scatterv(&mut [0u8; 5][..[5, 4][own]], &[2, 3], 0), &["scatter"]),
            (
                |group, own| {
                    group.alltoallv_into(&[0u8; 4], &mut [0; 4], &[2, 2], [&[2, 2], &[1, 2]][own])
                },
                &["alltoall"],
            ),
        ],
    );
}
