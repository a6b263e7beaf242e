//! A host of a job drops off the network, and its ranks live on.

use std::time::{Duration, Instant};

use fishplate::{ErrorKind, Group, Op};

use crate::common::calls::check_every_form;
use crate::common::errors::assert_names;
use crate::common::hosts::host_of;
use crate::common::outages::shell;
use crate::common::scenarios::deaths::assert_died;
use crate::common::scenarios::endings::{abort_amid_every_kind_of_call, promptly};
use crate::common::{Job, Rail, Rank};

/// Joins, and takes the only interface of the host of `silent` down.
fn join_and_cut_off(rank: &Rank, silent: u32) -> Group {
    let group = rank.join_and_connect();
    rank.meet();
    if rank.number == silent {
        shell("ip link set eth0 down");
    }
    rank.meet();
    group
}

/// The last of three hosts drops off the network without a word. Its rank is named by one in a collective, one that
/// waits only for it, and one that waits for any rank and has no link to it.
#[test]
fn it_is_found_within_30_seconds() {
    Job::new(Rail::Hosts, 6).run(|rank| {
        let group = rank.join();
        rank.settle(&group);
        let start = Instant::now();
        let error = match rank.number {
            3 => {
                shell("ip link set eth0 down");
                rank.board.await_count(0, 5);
                rank.die()
            }
            0 => group.recv(&mut [0u8], None, 1).unwrap_err(),
            2 | 4 => group.recv(&mut [0u8], 3, 1).unwrap_err(),
            _ => group.broadcast(&mut [0u8], 0).unwrap_err(),
        };
        assert_died(&error, 3);
        assert!(start.elapsed() < Duration::from_secs(30), "{:?}", start.elapsed());
        rank.board.raise(0);
        rank.board.await_count(0, 5);
    });
}

#[test]
fn abort_and_leave_do_not_wait_for_it() {
    Job::new(Rail::Hosts, 2).run(|rank| {
        let group = join_and_cut_off(rank, 1);
        if rank.number == 0 {
            abort_amid_every_kind_of_call(Rail::Hosts, &group, 1);
        } else {
            group.send(&[0u8], 0, 0).unwrap();
        }
        promptly(Rail::Hosts, || group.leave());
        rank.meet();
    });
}

/// The silent host has the first rank and another. To each side, the other may as well be dead.
#[test]
#[ignore = "it takes a minute: `make soak` runs it"]
fn soak_only_the_larger_side_shrinks() {
    Job::new(Rail::Hosts, 5).time_limit(Duration::from_secs(150)).run(|rank| {
        let parent = join_and_cut_off(rank, 0);
        assert_eq!(
            parent.allreduce(&mut [0u8; 8], Op::Sum).unwrap_err().kind(),
            ErrorKind::PeerFailed
        );
        match parent.shrink() {
            Err(error) => {
                assert_eq!(host_of(rank.number), 0, "{error}");
                assert_names(&error, ErrorKind::TimedOut, &["too few", "rank 1, rank 3, rank 4"]);
            }
            Ok(group) => {
                assert_eq!(group.parent_ranks(), [1, 3, 4]);
                check_every_form(&group, 100);
            }
        }
        rank.meet();
    });
}
