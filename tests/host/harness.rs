//! The harness notices what it is there to notice.

use std::time::Duration;

use fishplate::Operation;

use crate::common::allocations::assert_none_during;
use crate::common::calls::{Call, Manner};
use crate::common::{Job, Rail};

/// The other rank would wait for ever, and is ended.
#[test]
#[should_panic(expected = "the words of rank 1")]
fn a_failing_rank_is_shown() {
    Job::new(Rail::Shm, 2).run(|rank| {
        assert!(rank.number == 0, "the words of rank {}", rank.number);
        rank.meet();
    });
}

/// A status of 0 is not enough.
#[test]
#[should_panic(expected = "ended before its part did")]
fn a_rank_must_reach_its_end() {
    Job::new(Rail::Shm, 1).run(|_| std::process::exit(0));
}

/// Nobody raises the counter.
#[test]
#[should_panic(expected = "its time is up")]
fn a_hang_is_a_failure() {
    Job::new(Rail::Shm, 1)
        .time_limit(Duration::from_millis(100))
        .run(|rank| rank.board.await_count(0, 1));
}

/// The allocation is on a thread that was running already, as the library's control thread is.
#[test]
#[should_panic(expected = "something allocated")]
fn an_allocation_on_another_thread_is_seen() {
    Job::new(Rail::Shm, 1).run(|rank| {
        let board = rank.board;
        std::thread::spawn(move || {
            board.raise(0);
            board.await_count(1, 1);
            std::hint::black_box(Box::new(1));
            board.raise(0);
        });
        board.await_count(0, 1);
        assert_none_during(|| {
            board.raise(1);
            board.await_count(0, 2);
        });
    });
}

/// The call is never made, so the other rank's share is missing.
#[test]
#[should_panic(expected = "which should be Input")]
fn a_wrong_result_is_seen() {
    Job::new(Rail::Shm, 2).run(|rank| {
        Call::new(Operation::Allgather, 100).trial(&rank.join(), Manner::PLAIN).verify();
    });
}

/// The call writes to a buffer that should have been left alone.
#[test]
#[should_panic(expected = "was overwritten")]
fn a_stray_write_is_seen() {
    Job::new(Rail::Shm, 1).run(|rank| {
        let group = rank.join();
        let mut trial = Call::new(Operation::Allreduce, 100).trial(&group, Manner::PLAIN);
        trial.check();
        trial.assert_left_alone();
    });
}
