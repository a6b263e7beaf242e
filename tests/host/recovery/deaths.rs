//! Ranks, hosts and the tracker die, and the job ends as if they had not.

use std::panic::AssertUnwindSafe;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use fishplate::Group;

use super::die_together;
use crate::common::children::{Child, die};
use crate::common::data::{Random, scramble, test_seed};
use crate::common::restarting::{die_in, set_variable};
use crate::common::scenarios::recovery::{Point, Solver, dying_at, kill_at_random};
use crate::common::{Job, Rail};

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

/// Rank 1 runs `first_life`, and is started again only once that has returned.
fn assert_taken_for_dead(first_life: fn(Group)) {
    Job::new(Rail::Chosen, 2).run(|rank| {
        let restarts = rank.run_tracked(|attempt| {
            let group = Group::join().unwrap();
            if (rank.number, attempt) == (1, 0) {
                first_life(group);
                rank.board.raise(0);
                die();
            }
            rank.board.await_count(0, 1);
            group.barrier().unwrap();
            group.try_leave().unwrap();
        });
        assert_eq!(restarts, rank.number);
    });
}

#[test]
fn a_rank_that_deserts_amid_a_call_is_taken_for_dead() {
    assert_taken_for_dead(|group| {
        std::mem::forget(group.start_barrier());
        group.desert();
    });
}

#[test]
fn a_panic_amid_a_call_is_taken_for_a_death() {
    assert_taken_for_dead(|group| {
        let _ = std::panic::catch_unwind(AssertUnwindSafe(move || {
            let group = group;
            let _barrier = group.start_barrier();
            std::panic::resume_unwind(Box::new(()))
        }));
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
