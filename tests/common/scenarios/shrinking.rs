//! The survivors of a failure make a new group.

use std::time::Duration;

use fishplate::{ErrorKind, Group, Op, Result, ShrinkOptions};

use crate::common::allocations::held_bytes;
use crate::common::calls::{check_every_form, twin};
use crate::common::data::{KIB, Random, test_seed};
use crate::common::delays::spawn_after;
use crate::common::errors::assert_names;
use crate::common::usage::open_descriptors;
use crate::common::{Job, Rail, Rank};

fn options(without: &[u32], wait_ms: Option<u64>) -> ShrinkOptions {
    let mut options = ShrinkOptions::default();
    (options.without, options.wait) = (without.into(), wait_ms.map(Duration::from_millis));
    options
}

/// Fails unless `group` has these ranks of `parent` in this order, and works.
#[track_caller]
fn assert_shrunk_to(parent: &Group, group: &Group, members: &[u32]) {
    assert_eq!(group.parent_ranks(), members);
    let mut found = vec![0; members.len()];
    group.allgather_into(&[parent.rank()], &mut found).unwrap();
    assert_eq!(found, members);
    check_every_form(group, 2 * KIB);
    group.barrier().unwrap();
}

/// The first two ranks and another die at once, before the group has been used. Each survivor comes to the shrink
/// from another call, and one of them late and with no error of its own.
pub fn the_survivors_of_several_deaths_carry_on(rail: Rail) {
    Job::new(rail, 7).run(|rank| {
        let parent = Group::join().unwrap();
        rank.meet();
        match rank.number {
            0 | 1 | 4 => rank.die(),
            2 => drop(parent.recv(&mut [0u8], 4, 0).unwrap_err()),
            3 => drop(parent.allreduce(&mut [0f32; 50_000], Op::Sum).unwrap_err()),
            5 => drop(parent.recv(&mut [0u8], 2, 0).unwrap_err()),
            _ => std::thread::sleep(Duration::from_millis(200)),
        }
        let group = parent.shrink().unwrap();
        assert_shrunk_to(&parent, &group, &[2, 3, 5, 6]);
        assert_names(&parent.shrink().err().unwrap(), ErrorKind::InvalidArgument, &["before"]);
        drop(parent);
        check_every_form(&twin(&group), 100);
    });
}

/// Rank 0 dies, and three more at random moments of the shrinks that follow. Each sum that succeeds is over the
/// ranks that its caller believes in, so all believe the same.
pub fn ranks_die_while_the_others_shrink(rail: Rail) {
    for round in 0..rail.scaled(3) as u64 {
        Job::new(rail, 7).run(|rank| {
            let mut plan = Random(test_seed() << 8 | round);
            let victims = plan.shuffled(1..5u32);
            let delay =
                Duration::from_micros(Random(plan.0 + u64::from(rank.number)).length(14) as u64);
            let (mut group, mut members) = (rank.join(), Vec::from_iter(0..7));
            std::thread::scope(|scope| {
                if rank.number == 0 {
                    rank.die();
                }
                let is_victim = victims[..3].contains(&rank.number);
                while members.len() > 3 || is_victim {
                    let mut bits = [1u32 << rank.number];
                    if group.allreduce(&mut bits, Op::Sum).is_ok() {
                        assert_eq!(bits[0], members.iter().map(|member| 1 << member).sum());
                        continue;
                    }
                    if is_victim && members.len() == 7 {
                        spawn_after(scope, delay, || rank.die());
                    }
                    group = group.shrink().unwrap();
                    members =
                        group.parent_ranks().iter().map(|old| members[*old as usize]).collect();
                }
            });
            assert_eq!(members, [victims[3], 5, 6]);
            check_every_form(&group, 100);
        });
    }
}

/// A death in one half of a job is repaired there, and the other half never notices. Then the whole shrinks.
pub fn a_subgroup_shrinks_by_itself(rail: Rail) {
    Job::new(rail, 6).run(|rank| {
        let whole = rank.join();
        let half = whole.split(rank.number % 2, -i64::from(rank.number)).unwrap().unwrap();
        assert_eq!(half.parent_ranks(), [[4, 2, 0], [5, 3, 1]][rank.number as usize % 2]);
        rank.meet();
        match rank.number {
            4 => rank.die(),
            0 | 2 => {
                assert_eq!(half.barrier().unwrap_err().kind(), ErrorKind::PeerFailed);
                assert_shrunk_to(&half, &half.shrink().unwrap(), &[1, 2]);
                rank.board.raise(0);
            }
            _ => {
                rank.board.await_count(0, 2);
                check_every_form(&half, 100);
            }
        }
        assert_shrunk_to(&whole, &whole.shrink().unwrap(), &[0, 1, 2, 3, 5]);
    });
}

pub fn shrinking_again_and_again_leaks_nothing(rail: Rail) {
    Job::new(rail, 3).run(|rank| {
        let mut group = rank.join_and_connect();
        let mut use_after = |shrinks| {
            for _ in 0..shrinks {
                group = group.shrink().unwrap();
                assert_eq!(group.parent_ranks(), [0, 1, 2]);
                group.barrier().unwrap();
                rank.meet();
            }
            rank.settle(&group);
            (open_descriptors(), held_bytes())
        };
        let (before, after) = (use_after(5), use_after(rail.scaled(100)));
        assert_eq!(before.0, after.0);
        assert!(after.1 < before.1 + 8 * KIB, "{} bytes became {}", before.1, after.1);
    });
}

/// The others leave a stopped rank out: by name, or after a wait. It is told so when it runs again.
pub fn a_stopped_rank_is_left_out(rail: Rail) {
    for &(absent, is_named) in rail.fewer(&[(0, true), (3, false)]) {
        Job::new(rail, 4).run(|rank| {
            let parent = rank.join();
            let members = Vec::from_iter((0..4).filter(|member| *member != absent));
            let go_on = || {
                let options =
                    if is_named { options(&[absent], None) } else { options(&[], Some(300)) };
                parent.shrink_with(&options).unwrap()
            };
            let group = rank.while_stopped(absent, go_on);
            match &group {
                Some(group) => assert_shrunk_to(&parent, group, &members),
                None => {
                    let error = parent.shrink().err().unwrap();
                    assert_names(
                        &error,
                        ErrorKind::Refused,
                        &[&format!("rank {absent} was left out")],
                    );
                }
            }
            rank.meet();
        });
    }
}

fn shrink_aborted_meanwhile(group: &Group) -> Result<Group> {
    std::thread::scope(|scope| {
        let shrink = scope.spawn(|| group.shrink());
        // An abort that comes before the call does not end it.
        while !shrink.is_finished() {
            std::thread::sleep(Duration::from_millis(20));
            group.abort();
        }
        shrink.join().unwrap()
    })
}

/// What rank 2 can do about two ranks that live and make no call.
fn shrink_alone(rank: &Rank, groups: &[Group; 3]) {
    for (without, words) in [(3, "no rank 3"), (rank.number, "without itself")] {
        let error = groups[0].shrink_with(&options(&[without], None)).err().unwrap();
        assert_names(&error, ErrorKind::InvalidArgument, &[words]);
    }
    let mut options = options(&[0, 1], None);
    let error = groups[0].shrink_with(&options).err().unwrap();
    assert_names(&error, ErrorKind::TimedOut, &["too few", "rank 0, rank 1"]);
    assert_names(
        &shrink_aborted_meanwhile(&groups[1]).err().unwrap(),
        ErrorKind::Cancelled,
        &["abort"],
    );
    options.allows_minority = true;
    assert_shrunk_to(&groups[2], &groups[2].shrink_with(&options).unwrap(), &[2]);
}

/// Nobody waits for a rank whose own shrink has failed, or that has left.
pub fn a_minority_goes_on_only_if_told_to(rail: Rail) {
    Job::new(rail, 3).run(|rank| {
        let parent = rank.join();
        let groups = [(); 3].map(|()| twin(&parent));
        rank.meet();
        if rank.number == 2 {
            shrink_alone(rank, &groups);
            parent.leave();
            rank.meet();
        } else {
            rank.meet();
            for old in [&groups[1], &parent] {
                assert_shrunk_to(old, &old.shrink().unwrap(), &[0, 1]);
            }
        }
        rank.meet();
    });
}
