//! When ranks disagree, every rank's error names those that differ from the majority, and shows both calls.

use fishplate::{ErrorKind, Group, Op, Result};

use crate::common::calls::twin;
use crate::common::errors::{assert_names, assert_names_only};
use crate::common::{Job, Rail};

/// Who differs, what a rank calls if it does or does not, and what the errors say.
type Dissent = (&'static [u32], fn(&Group, bool) -> Result<()>, &'static [&'static str]);

/// Each rank gets the mismatch from its call, or from the next if it only had to send.
fn check(rail: Rail, size: u32, dissents: &[Dissent]) {
    Job::new(rail, size).run(|rank| {
        let parent = rank.join();
        for (dissenters, call, words) in dissents {
            let group = twin(&parent);
            group.barrier().unwrap();
            rank.meet();
            let result = call(&group, dissenters.contains(&rank.number));
            // No later call may be what brings the difference to light.
            rank.meet();
            let error = result.and_then(|()| group.barrier()).unwrap_err();
            assert_names_only(&error, ErrorKind::Mismatch, dissenters, words);
            assert_names(&error, ErrorKind::Mismatch, &["disagree on collective 2:"]);
        }
    });
}

fn sum(group: &Group, count: usize) -> Result<()> {
    group.allreduce(&mut vec![0f32; count], Op::Sum)
}

/// The second pair of counts is so far apart that the algorithms differ.
pub fn a_count_that_differs_is_named(rail: Rail) {
    let nearly: Dissent = (
        &[2],
        |group, differs| sum(group, if differs { 998 } else { 1000 }),
        &[" 998 f32", " 1000 f32", "4 other ranks"],
    );
    let far: Dissent = (
        &[0, 3],
        |group, differs| sum(group, if differs { 10_000_000 } else { 1000 }),
        &[" 10000000 f32", " 1000 f32", "3 other ranks"],
    );
    check(rail, 5, &[nearly, far]);
}

/// One rank waits for a root that believes itself to be none. In the first case all others have finished by then.
pub fn a_difference_is_found_where_no_bytes_meet(rail: Rail) {
    let all: [Dissent; 2] = [
        (
            &[3],
            |group, differs| group.broadcast(&mut [0u8; 4], if differs { 2 } else { 0 }),
            &["root 2", "root 0"],
        ),
        (
            &[0],
            |group, differs| match differs {
                true => group.gather(&mut [0u8; 4], 0),
                false => group.broadcast(&mut [0u8; 4], 0),
            },
            &["gather", "broadcast"],
        ),
    ];
    check(rail, 4, rail.fewer(&all));
}

/// The root is done, and has left, before the receiver begins.
pub fn a_broadcast_into_another_type_names_both(rail: Rail) {
    Job::new(rail, 2).run(|rank| {
        let group = rank.join();
        if rank.number == 0 {
            group.broadcast(&mut [1f32; 100], 0).unwrap();
            group.leave();
            return rank.meet();
        }
        rank.meet();
        let error = group.broadcast(&mut [0i32; 100], 0).unwrap_err();
        assert_names(&error, ErrorKind::Mismatch, &["rank 0", "100 f32", "100 i32"]);
    });
}

pub fn swapped_calls_are_named_on_both_ranks(rail: Rail) {
    Job::new(rail, 2).run(|rank| {
        let (group, own) = (rank.join(), rank.number as usize);
        let calls: [&dyn Fn() -> Result<()>; 2] =
            [&|| group.broadcast(&mut [0f32; 100], 0), &|| sum(&group, 100)];
        let error = calls[own]().and_then(|()| calls[1 - own]()).unwrap_err();
        let words = ["collective 1:", "called broadcast", "called allreduce"];
        assert_names_only(&error, ErrorKind::Mismatch, &[0, 1], &words);
    });
}
