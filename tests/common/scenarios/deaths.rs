//! Every rank that depends on a dead one names it, and no other. Leaving and computing are no deaths.

use std::time::{Duration, Instant};

use fishplate::{Error, ErrorKind};

use crate::common::calls::twin;
use crate::common::errors::{assert_names, assert_names_only};
use crate::common::{Job, Rail};

/// Longer than a rank takes to see that it has stalled.
const PAUSE: Duration = Duration::from_millis(600);

#[track_caller]
pub fn assert_died(error: &Error, victim: u32) {
    assert_names_only(error, ErrorKind::PeerFailed, &[victim], &[" on "]);
}

/// The victim has exchanged nothing with most ranks. Rank 1 computes until the others have their errors. Two wait for
/// it in a broadcast, and two for a message from any rank. The second time, all that is on a subgroup.
pub fn a_death_ends_waits_for_others(rail: Rail) {
    for &victim in rail.fewer(&[0, 6]) {
        Job::new(rail, 7).run(|rank| {
            let parent = rank.join();
            let group = if victim == 0 { None } else { Some(twin(&parent)) };
            let group = group.as_ref().unwrap_or(&parent);
            rank.meet();
            let start = Instant::now();
            let error = match rank.number {
                _ if rank.number == victim => {
                    std::thread::sleep(PAUSE);
                    rank.die()
                }
                2 | 4 => group.broadcast(&mut [0u8], 1).unwrap_err(),
                3 | 5 => group.recv(&mut [0u8], None, 1).unwrap_err(),
                _ => {
                    rank.board.await_count(0, 4);
                    group.broadcast(&mut [0u8], 1).and_then(|()| group.barrier()).unwrap_err()
                }
            };
            println!("after {:?}: {error}", start.elapsed());
            assert_died(&error, victim);
            rank.board.raise(0);
            rank.board.await_count(0, 6);
        });
    }
}

/// Each rank waits for a message from the one before, and rank 0 dies. On its error, each leaves, aborts or exits at
/// once, so the next sees only that.
pub fn a_death_is_passed_down_a_pipeline(rail: Rail) {
    Job::new(rail, 6).run(|rank| {
        let group = rank.join();
        if rank.number == 0 {
            rank.die();
        }
        assert_died(&group.recv(&mut [0u8], rank.previous(), 1).unwrap_err(), 0);
        match rank.number {
            2 => rank.die(),
            3 => {
                group.abort();
                rank.board.await_count(0, 1);
            }
            4 => rank.board.raise(0),
            _ => {}
        }
    });
}

/// Three ranks leave, of which one was never connected to rank 0, and one computes. Nothing fails. The rest have closed
/// the gap, so they still see the next death.
pub fn leaving_and_computing_are_no_deaths(rail: Rail) {
    Job::new(rail, 7).run(|rank| {
        let group = rank.join();
        match rank.number {
            2..=4 => {
                // Ranks that leave at the same moment may not learn of each other.
                rank.board.await_count(0, u64::from(4 - rank.number));
                std::thread::sleep(PAUSE / 4);
                group.leave();
                return rank.board.raise(0);
            }
            0 => {
                assert_eq!(group.recv(&mut [0u8], None, 1).unwrap().from, 1);
                let error = group.recv(&mut [0u8], 3, 1).unwrap_err();
                assert_names(&error, ErrorKind::Closed, &["rank 3", "left"]);
                rank.board.raise(1);
            }
            1 => {
                rank.board.await_count(0, 3);
                std::thread::sleep(PAUSE * if rail.is_emulated() { 5 } else { 1 });
                group.send(&[0u8], 0, 1).unwrap();
                rank.board.await_count(1, 1);
                rank.die()
            }
            _ => {}
        }
        assert_died(&group.recv(&mut [0u8], None, 2).unwrap_err(), 1);
    });
}
