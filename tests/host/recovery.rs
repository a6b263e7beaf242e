//! Recovery with real processes: rabit's schedules, deaths around checkpoints, and all that cannot be recovered.

use std::cell::Cell;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use fishplate::{Error, ErrorKind, Group, Op, Result};

use crate::common::children::{Child, die};
use crate::common::data::{KIB, MIB, Random, scramble, test_seed};
use crate::common::errors::assert_names;
use crate::common::restarting::{die_in, set_variable};
use crate::common::scenarios::recovery::{Point, Solver, dying_at, kill_at_random};
use crate::common::{Job, Rail, Rank};

/// As rabit's `mock=rank,version,seq,attempt`.
type Mock = [u32; 4];

const MODEL: &[Mock] = &[[0, 0, 1, 0], [1, 1, 1, 0]];
const DIE_SAME: &[Mock] = &[[0, 1, 1, 0], [4, 1, 1, 0], [9, 1, 1, 0]];
const AGAIN: &[Mock] = &[[1, 1, 1, 1]];
const DIE_HARD: &[Mock] = &[[8, 1, 2, 0], [4, 1, 3, 0]];

#[derive(Clone, Copy, PartialEq)]
enum Keeping {
    Global,
    Lazy,
    Local,
}

/// Three versions of a maximum, broadcasts, a sum and an allgather, each checked against its formula.
fn rabits_model(keeping: Keeping, mocks: &[Mock], attempt: u32) -> Result<()> {
    const COUNT: usize = 10_000;
    let group = Group::join()?;
    let (rank, size, sequence) = (group.rank(), group.size(), Cell::new(0));
    let enter = || {
        if mocks.contains(&[
            rank,
            group.version() as u32,
            sequence.replace(sequence.get() + 1),
            attempt,
        ]) {
            die();
        }
    };
    let mut highest = [rank];
    group.allreduce(&mut highest, Op::Max)?;
    assert_eq!(highest, [size - 1]);

    let (mut model, mut own) = (vec![1u32; COUNT], vec![rank; COUNT]);
    if let Some(saved) = group.load_checkpoint()? {
        model = bytemuck::pod_collect_to_vec(saved.global());
        own = if keeping == Keeping::Local {
            bytemuck::pod_collect_to_vec(saved.local())
        } else {
            own
        };
    }
    let model_at = |version: u32| (0..version).fold(1, |model, _| model + size);
    for version in group.version() as u32..3 {
        assert_eq!(model, vec![model_at(version); COUNT]);
        assert_eq!(own[COUNT - 1], rank + if keeping == Keeping::Local { version } else { 0 });
        let value =
            |rank: u32, place: usize| (place as u32 * (rank + 1)) % 111 + version + model[place];
        sequence.set(0);
        for op in [Op::Max, Op::Sum] {
            let mut data = vec![0; COUNT];
            enter();
            group.allreduce_prepared(&mut data, op, |data| {
                data.iter_mut().enumerate().for_each(|(place, it)| *it = value(rank, place));
            })?;
            let all = |place| (0..size).map(move |rank| value(rank, place));
            let result =
                |place| if op == Op::Max { all(place).max().unwrap() } else { all(place).sum() };
            assert!(data.into_iter().eq((0..COUNT).map(result)));
            for root in (0..size).step_by(3).filter(|_| op == Op::Max) {
                let message =
                    Vec::from_iter((0..COUNT + root as usize).map(|place| (place % 126) as u8));
                let mut data = if rank == root { message.clone() } else { Vec::new() };
                enter();
                group.broadcast_vec(&mut data, root)?;
                assert_eq!(data, message);
            }
        }
        let mut all = vec![0; COUNT * size as usize];
        enter();
        group.allgather_into(
            &Vec::from_iter((0..COUNT).map(|place| value(rank, place))),
            &mut all,
        )?;
        assert!(
            all.iter().enumerate().all(|(at, it)| *it == value((at / COUNT) as u32, at % COUNT))
        );

        model.iter_mut().for_each(|it| *it += size);
        let global = bytemuck::cast_slice(&model).to_vec();
        match keeping {
            Keeping::Global => group.checkpoint(&global, &[])?,
            Keeping::Lazy => group.lazy_checkpoint(|| Ok(global))?,
            Keeping::Local => {
                own.iter_mut().for_each(|it| *it += 1);
                group.checkpoint(&global, bytemuck::cast_slice(&own))?;
            }
        }
    }
    group.try_leave()
}

#[test]
fn rabits_failure_schedules_pass_with_ten_ranks() {
    let die_same = [MODEL, DIE_SAME].concat();
    let (local, die_hard) = ([&die_same, AGAIN].concat(), [&die_same, AGAIN, DIE_HARD].concat());
    Job::new(Rail::Chosen, 10).run(|rank| {
        for (keeping, mocks, deaths) in [
            (Keeping::Global, MODEL, [1, 1, 0, 0, 0]),
            (Keeping::Global, &die_same, [1, 1, 1, 0, 1]),
            (Keeping::Lazy, &die_same, [1, 1, 1, 0, 1]),
            (Keeping::Global, &die_hard, [1, 2, 1, 1, 1]),
            (Keeping::Lazy, &die_hard, [1, 2, 1, 1, 1]),
            (Keeping::Local, &local, [1, 2, 1, 0, 1]),
        ] {
            let restarts =
                rank.run_tracked(|attempt| rabits_model(keeping, mocks, attempt).unwrap());
            let place = [0, 1, 4, 8, 9].iter().position(|victim| *victim == rank.number);
            assert_eq!(restarts, place.map_or(0, |place| deaths[place]));
        }
        set_variable("FISHPLATE_ALGORITHMS", "allreduce=ring");
        rank.run_tracked(|attempt| rabits_model(Keeping::Global, MODEL, attempt).unwrap());
    });
}

#[test]
fn each_rank_dies_before_during_and_after_a_checkpoint() {
    Job::new(Rail::Chosen, 3).run(|rank| {
        for solver in [Solver::SMALL, Solver { has_locals: false, is_lazy: true, ..Solver::SMALL }]
        {
            let (solver, own) = (Solver { versions: 11, ..solver }, 1 + 3 * u64::from(rank.number));
            let (expected, round) = (solver.undisturbed(rank).0, usize::from(solver.is_lazy));
            let restarts = rank.run_tracked(|attempt| {
                if attempt == 2 {
                    rank.board.raise(round);
                }
                let at = |point| match (point, attempt) {
                    (Point::Checkpoint(version), 0) if version == own => die(),
                    (Point::Checkpoint(version), 1) if version == own + 1 => {
                        die_in(Duration::from_millis(10))
                    }
                    (Point::Step(version, 0), 2) if version == own + 3 => die(),
                    // The others hold back until that rank has died inside.
                    (Point::Checkpoint(version @ (2 | 5 | 8)), _) => {
                        rank.board.await_count(round, version / 3 + 1)
                    }
                    _ => {}
                };
                solver.live(expected, at).unwrap();
            });
            assert_eq!(restarts, 3);
        }
    });
}

#[test]
fn rank_0_comes_back_with_no_tracker() {
    Job::new(Rail::Chosen, 3).run(|rank| {
        let expected = Solver::SMALL.undisturbed(rank).0;
        rank.meet();
        let deaths = [&[Point::Step(1, 2), Point::Leave][..], &[Point::Step(2, 1)], &[]];
        let deaths = deaths[rank.number as usize];
        let restarts = rank.keep_restarting(|attempt| {
            // As under Kubernetes, which does not count for us.
            set_variable("FISHPLATE_ATTEMPT", 0);
            Solver::SMALL.live(expected, dying_at(deaths.get(attempt as usize).copied())).unwrap();
        });
        assert_eq!(restarts as usize, deaths.len());
    });
}

#[test]
fn a_rank_that_comes_back_without_shared_memory_changes_no_bit() {
    for (rail, size, seed) in [(Rail::Chosen, 4, 1), (Rail::Hosts, 6, 3)] {
        Job::new(rail, size).run(|rank| {
            let solver = Solver { seed, versions: 6, length_bits: 20, ..Solver::SMALL };
            let expected = solver.undisturbed(rank).0;
            rank.run_tracked(|attempt| {
                if attempt > 0 {
                    set_variable("FISHPLATE_RAILS", "tcp");
                }
                let death = ((rank.number, attempt) == (2, 0)).then_some(Point::Step(0, 2));
                solver.live(expected, dying_at(death)).unwrap();
            });
        });
    }
}

#[test]
fn a_replay_skips_prepare_and_only_a_recovery_saves_a_lazy_model() {
    static SAVES: AtomicU32 = AtomicU32::new(0);
    Job::new(Rail::Chosen, 2).run(|rank| {
        rank.run_tracked(|attempt| {
            let group = Group::join().unwrap();
            // What a restarted root draws is replaced with what it drew before.
            let mut drawn = [7 + attempt];
            group.broadcast(&mut drawn, 1).unwrap();
            assert_eq!(drawn, [7]);
            let saved = group.load_checkpoint().unwrap();
            assert_eq!(
                saved.map(|it| (it.version(), it.global().to_vec())),
                (attempt > 0).then(|| (2, vec![1]))
            );
            for version in group.version() as u8..4 {
                for step in 0..2 {
                    let (mut data, mut has_prepared) = ([0u8], false);
                    group
                        .allreduce_prepared(&mut data, Op::Sum, |data| {
                            (data[0], has_prepared) = (3, true)
                        })
                        .unwrap();
                    assert_eq!((data, has_prepared), ([6], (attempt, version, step) != (1, 2, 0)));
                    if (rank.number, attempt, version) == (1, 0, 2) {
                        rank.board.await_count(0, 1);
                        die();
                    } else if version == 2 {
                        rank.board.raise(0);
                    }
                }
                group
                    .lazy_checkpoint(move || Ok(vec![version + SAVES.fetch_add(1, SeqCst) as u8]))
                    .unwrap();
            }
            assert_names(
                &group.checkpoint(&[], &[1]).unwrap_err(),
                ErrorKind::InvalidArgument,
                &["lazy"],
            );
            group.leave();
            assert_eq!(SAVES.load(SeqCst), 1 - rank.number);
        });
    });
}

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

/// Dies in its first life, once all ranks have got here.
fn die_together(rank: &Rank, counter: usize, attempt: u32, is_victim: bool) {
    if attempt == 0 {
        rank.board.raise(counter);
        rank.board.await_count(counter, rank.size.into());
        if is_victim {
            die();
        }
    }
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
fn a_whole_host_may_die_since_replicas_are_on_others() {
    Job::new(Rail::Hosts, 6).run(|rank| {
        let is_victim = crate::common::hosts::host_of(rank.number) == 0;
        let expected = Solver::SMALL.undisturbed(rank).0;
        let restarts = rank.run_tracked(|attempt| {
            let at = |point| {
                if point == Point::Step(2, 0) {
                    die_together(rank, 0, attempt, is_victim);
                }
            };
            Solver::SMALL.live(expected, at).unwrap();
        });
        assert_eq!(restarts, u32::from(is_victim));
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

#[test]
fn a_rank_that_deserts_amid_a_call_is_taken_for_dead() {
    Job::new(Rail::Chosen, 2).run(|rank| {
        rank.run_tracked(|attempt| {
            let group = Group::join().unwrap();
            if (rank.number, attempt) == (1, 0) {
                std::mem::forget(group.start_barrier());
                group.desert();
                rank.board.raise(0);
                die();
            }
            rank.board.await_count(0, 1);
            group.barrier().unwrap();
            group.try_leave().unwrap();
        });
    });
}

#[test]
fn a_panic_amid_a_call_is_taken_for_a_death() {
    Job::new(Rail::Chosen, 2).run(|rank| {
        rank.run_tracked(|attempt| {
            if (rank.number, attempt) == (1, 0) {
                let _ = std::panic::catch_unwind(|| {
                    let group = Group::join().unwrap();
                    let _barrier = group.start_barrier();
                    std::panic::resume_unwind(Box::new(()))
                });
                rank.board.raise(0);
                die();
            }
            let group = Group::join().unwrap();
            rank.board.await_count(0, 1);
            group.barrier().unwrap();
            group.try_leave().unwrap();
        });
    });
}

#[test]
fn the_tracker_may_be_killed_and_started_again() {
    Job::new(Rail::Chosen, 3).run(|rank| {
        let (expected, first) = (Solver::SMALL.undisturbed(rank).0, rank.start_tracker(None));
        std::thread::scope(|scope| {
            scope.spawn(|| {
                rank.board.await_count(0, 3);
                first.into_iter().for_each(Child::kill);
                rank.start_tracker(None);
                rank.board.raise(1);
                // The tracker dies with the thread that has made it.
                rank.board.await_count(2, 3);
            });
            rank.keep_restarting(|attempt| {
                let at = |point| match (point, attempt) {
                    (Point::Step(1, 0), 0) => {
                        rank.board.raise(0);
                        rank.board.await_count(1, 3);
                    }
                    (Point::Step(2, 1), 0) if rank.number == 1 => die(),
                    _ => {}
                };
                Solver::SMALL.live(expected, at).unwrap();
            });
            rank.board.raise(2);
        });
    });
}

#[test]
fn checkpoints_work_without_recovery() {
    Job::new(Rail::Chosen, 2).run(|rank| {
        let group = rank.join();
        assert!(!group.recovers() && group.load_checkpoint().unwrap().is_none());
        group.checkpoint(b"all", &[rank.number as u8]).unwrap();
        let saved = group.load_checkpoint().unwrap().unwrap();
        group.lazy_checkpoint(|| Ok(b"later".to_vec())).unwrap();
        assert_eq!(
            (saved.version(), saved.global(), saved.local()),
            (1, &b"all"[..], &[rank.number as u8][..])
        );
        assert_eq!(
            (group.version(), group.load_checkpoint().unwrap().unwrap().global()),
            (2, &b"later"[..])
        );
    });
}

#[test]
#[ignore = "it takes minutes: `make soak` runs it"]
fn soak_two_hundred_jobs_with_random_kills() {
    let (first, kills) = (test_seed() << 16, AtomicU32::new(0));
    let fails = |seed: &u64| {
        let rail =
            Random(scramble(*seed + 1)).pick(&[Rail::Shm, Rail::Chosen, Rail::Tcp, Rail::Hosts]);
        std::panic::catch_unwind(|| kills.fetch_add(kill_at_random(rail, *seed) as u32, SeqCst))
            .inspect_err(|_| println!("that was seed {seed} on {rail:?}"))
            .is_err()
    };
    assert_eq!(Vec::from_iter((first..first + 200).filter(fails).take(5)), [0u64; 0]);
    println!("there were {} kills", kills.load(SeqCst));
    assert!(kills.load(SeqCst) >= 200);
}
