//! When a rank never arrives, the others time out and say who it is and what it last did.

use fishplate::{ErrorKind, Group, Op};

use crate::common::errors::assert_names_only;
use crate::common::{Job, Rail, Rank};

/// The ranks have all started before they join, since they have little time for anything.
fn impatient(rail: Rail, size: u32, part: impl FnOnce(&Rank, &Group)) {
    let seconds = if rail.is_emulated() { "20" } else { "2" };
    Job::new(rail, size).env("FISHPLATE_TIMEOUT", seconds).run(|rank| {
        rank.meet();
        let group = rank.join();
        group.barrier().unwrap();
        rank.meet();
        part(rank, &group)
    });
}

/// Rank 2 stays alive but skips an allreduce. Rank 4 skips it too, to wait for a message from rank 2.
pub fn a_rank_that_skips_a_collective_is_named(rail: Rail) {
    impatient(rail, 5, |rank, group| {
        const LAST_SEEN: &str = "missing (last finished collective 1, barrier";
        match rank.number {
            2 => {}
            4 => {
                let error = group.recv(&mut [0u8], 2, 7).unwrap_err();
                assert_names_only(&error, ErrorKind::TimedOut, &[2], &["tag 7", LAST_SEEN]);
            }
            _ => {
                let error = group.allreduce(&mut [0f32; 1000], Op::Sum).unwrap_err();
                let words = ["collective 2, allreduce", LAST_SEEN];
                assert_names_only(&error, ErrorKind::TimedOut, &[2, 4], &words);
            }
        }
        rank.meet();
    });
}

/// It is rank 0, which the others would ask first.
pub fn a_stopped_rank_is_not_answering(rail: Rail) {
    impatient(rail, 3, |rank, group| {
        rank.while_stopped(0, || {
            let error = group.barrier().unwrap_err();
            assert_names_only(&error, ErrorKind::TimedOut, &[0], &["not answering"]);
        });
    });
}
