//! What cannot be recovered fails on every rank, with its cause.

use std::time::{Duration, Instant};

use fishplate::{Error, ErrorKind, Group, Op, Result};

use super::die_together;
use crate::common::children::{Child, die};
use crate::common::data::{KIB, MIB};
use crate::common::errors::assert_names;
use crate::common::restarting::set_variable;
use crate::common::{Job, Rail, Rank};

/// Every rank's last life must end with an error of `kind` that has the `words`.
fn expect_failure(
    rank: &Rank,
    kind: ErrorKind,
    words: &[&str],
    life: impl Fn(&Group, u32) -> Result<()>,
) {
    rank.run_tracked(|attempt| {
        let outcome =
            Group::join().and_then(|group| life(&group, attempt).and_then(|()| group.try_leave()));
        assert_names(&outcome.unwrap_err(), kind, words);
    });
}

#[test]
fn a_replay_that_differs_fails_on_every_rank() {
    type Deviation = fn(&Group) -> Result<()>;
    let deviations: [(Deviation, &str); 5] = [
        (|group| group.allreduce(&mut [0u32; 5], Op::Sum), "allreduce(sum of 5 u32)"),
        (|group| group.alltoall(&mut [0u32; 3]), "alltoall"),
        (|group| group.checkpoint(&[], &[]), "checkpoint 2"),
        (|group| group.set_strategy(fishplate::Operation::Reduce, None), "barrier"),
        (|group| group.allreduce(&mut [0i32; 4], Op::Sum), "allreduce(sum of 4 i32)"),
    ];
    Job::new(Rail::Chosen, 3).run(|rank| {
        for (counter, (deviation, name)) in deviations.into_iter().enumerate() {
            let words = ["replay differs", "rank 1", name, "allreduce(sum of 4 u32)"];
            expect_failure(rank, ErrorKind::Mismatch, &words, |group, attempt| {
                match group.load_checkpoint()? {
                    Some(_) => deviation(group)?,
                    None => group.checkpoint(&[1], &[])?,
                }
                group.allreduce(&mut [0u32; 4], Op::Sum)?;
                die_together(rank, counter, attempt, rank.number == 1);
                group.barrier()
            });
        }
        expect_failure(
            rank,
            ErrorKind::Mismatch,
            &["replay differs", "load_checkpoint"],
            |group, attempt| {
                (0..=attempt).try_for_each(|_| group.barrier())?;
                group.load_checkpoint()?;
                group.checkpoint(&[1], &[])?;
                die_together(rank, 9, attempt, rank.number == 1);
                group.barrier()
            },
        );
    });
}

#[test]
fn a_local_model_that_is_lost_with_its_replicas_fails_on_every_rank() {
    Job::new(Rail::Chosen, 5).run(|rank| {
        for (counter, victims) in [1..4, 0..5].into_iter().enumerate() {
            expect_failure(
                rank,
                ErrorKind::PeerFailed,
                &["local model", "replicas"],
                |group, attempt| {
                    assert!(group.load_checkpoint()?.is_none());
                    group.checkpoint(&[1], &[rank.number as u8])?;
                    die_together(rank, counter, attempt, victims.contains(&rank.number));
                    group.barrier()
                },
            );
        }
    });
}

#[test]
fn a_full_log_stops_recovery_until_the_next_checkpoint() {
    let life = |rank: &Rank, group: &Group, attempt: u32, fatal_version: u64| {
        group.load_checkpoint()?;
        while group.version() < 2 {
            for _ in 0..if group.version() == 0 { 8 } else { 1 } {
                let mut data = vec![1u8; 256 * KIB];
                group.allreduce(&mut data, Op::Sum)?;
                assert_eq!(data, vec![2; 256 * KIB]);
            }
            if group.version() == fatal_version {
                die_together(rank, fatal_version as usize, attempt, rank.number == 0);
            }
            group.checkpoint(&[], &[])?;
        }
        Ok::<_, Error>(())
    };
    Job::new(Rail::Chosen, 2).env("FISHPLATE_REPLAY_MEMORY", "1M").run(|rank| {
        let words = ["FISHPLATE_REPLAY_MEMORY", &MIB.to_string()];
        expect_failure(rank, ErrorKind::PeerFailed, &words, |group, attempt| {
            life(rank, group, attempt, 0)
        });
        let restarts =
            rank.run_tracked(|attempt| life(rank, &Group::join().unwrap(), attempt, 1).unwrap());
        assert_eq!(restarts, 1 - rank.number);
    });
}

#[test]
fn restarts_that_are_used_up_fail_on_every_rank() {
    Job::new(Rail::Chosen, 3).run(|rank| {
        let tracker = rank.start_tracker(Some(1));
        rank.keep_restarting(|attempt| {
            let error = Group::join().and_then(|group| match rank.number {
                2 => die(),
                _ => group.barrier(),
            });
            assert_names(
                &error.unwrap_err(),
                ErrorKind::PeerFailed,
                &["rank 2", "restarts (1) are used up"],
            );
            assert_eq!(attempt, if rank.number == 2 { 2 } else { 0 });
        });
        rank.meet();
        tracker.into_iter().for_each(Child::kill);
    });
}

#[test]
fn an_abort_or_different_calls_end_the_job() {
    Job::new(Rail::Chosen, 3).run(|rank| {
        expect_failure(rank, ErrorKind::Mismatch, &["1000", "998"], |group, _| {
            group.allreduce(&mut vec![0u8; if rank.number == 1 { 998 } else { 1000 }], Op::Sum)
        });
        expect_failure(rank, ErrorKind::Cancelled, &["aborted"], |group, attempt| {
            die_together(rank, 0, attempt, false);
            if rank.number == 1 {
                group.abort();
            }
            group.barrier()
        });
    });
}

#[test]
fn a_rank_that_stays_dead_is_named_and_an_abort_ends_the_wait() {
    Job::new(Rail::Chosen, 2).run(|rank| {
        for (counter, is_aborted) in [false, true].into_iter().enumerate() {
            rank.run_tracked(|attempt| {
                if attempt > 0 {
                    return;
                }
                set_variable("FISHPLATE_TIMEOUT", if is_aborted { 60 } else { 3 });
                rank.board.raise(2 + counter);
                rank.board.await_count(2 + counter, 2);
                let group = Group::join().unwrap();
                die_together(rank, counter, attempt, rank.number == 1);
                let mut barrier = group.start_barrier();
                if is_aborted {
                    assert!(!barrier.test_until(Instant::now() + Duration::from_millis(100)));
                    group.abort();
                    assert_names(
                        &barrier.wait().0.unwrap_err(),
                        ErrorKind::Cancelled,
                        &["aborted"],
                    );
                } else {
                    assert_names(
                        &barrier.wait().0.unwrap_err(),
                        ErrorKind::TimedOut,
                        &["started again", "rank 1"],
                    );
                }
            });
        }
    });
}

#[test]
fn what_cannot_be_replayed_is_refused_and_a_live_rank_keeps_its_place() {
    Job::new(Rail::Chosen, 2).run(|rank| {
        rank.run_tracked(|_| {
            let group = Group::join().unwrap();
            assert!(group.recovers());
            let region = group.domain().expose(vec![0u8; 8]).unwrap();
            for error in [
                group.send(&[0u8], rank.next(), 0).err(),
                group.start_send(vec![0u8], rank.next(), 0).wait().0.err(),
                group.recv(&mut [0u8], rank.next(), 0).err(),
                group.recv(&mut [0u8], None, 0).err(),
                group.remote(rank.number, &region.key()).err(),
                group.split(0, 0).err(),
                group.shrink().err(),
            ] {
                assert_names(&error.unwrap(), ErrorKind::InvalidArgument, &["recovery"]);
            }
            assert_names(&Group::join().err().unwrap(), ErrorKind::Mismatch, &["joined already"]);
            group.barrier().unwrap();
            rank.rail.assert_is(group.rail_to(rank.next()));
            group.try_leave().unwrap();
        });
    });
}
