//! An engine belongs to no thread.

use std::thread;

use fishplate::{Algorithm, Group, Rendezvous};

use super::allreduce::check_sum;
use super::joining::{at_root, shared_id};
use crate::common::calls::{check_every_form, twin};
use crate::common::data::{KIB, MIB, Random, assert_pattern, pattern};
use crate::common::{Job, Rail};

/// The threads that join and that post a receive have both exited before the message is sent.
pub fn a_receive_outlives_the_thread_that_posted_it(rail: Rail) {
    Job::new(rail, 2).run(|rank| {
        let group = thread::scope(|scope| scope.spawn(|| rank.join()).join().unwrap());
        for (seed, bytes) in (0..).zip([8, 20 * KIB, MIB]) {
            if rank.number == 0 {
                rank.meet();
                group.send(&pattern(bytes, seed), 1, 0).unwrap();
                continue;
            }
            let post = || {
                let mut receive = group.start_recv(vec![0; bytes], 0, 0);
                (0..1000).for_each(|_| assert!(!receive.test()));
                receive
            };
            let receive = thread::scope(|scope| scope.spawn(post).join().unwrap());
            rank.meet();
            let (result, buffer) = receive.wait();
            assert_eq!(result.unwrap().bytes, bytes);
            assert_pattern(&buffer, seed);
        }
    });
}

fn pass_round(group: &Group, tag: u64, bytes: usize, seed: u64) {
    let (next, previous) =
        ((group.rank() + 1) % group.size(), (group.rank() + group.size() - 1) % group.size());
    let (send, mut buffer) = (group.start_send(pattern(bytes, seed), next, tag), vec![0; bytes]);
    assert_eq!(group.recv(&mut buffer, previous, tag).unwrap().bytes, bytes);
    assert_pattern(&buffer, seed);
    send.wait().0.unwrap();
}

/// Four threads block on messages of one group, each with its own tag, while a fifth runs collectives.
pub fn threads_share_a_group(rail: Rail) {
    Job::new(rail, 2).run(|rank| {
        let (group, rounds) = (&rank.join(), rail.scaled(400) as u64);
        thread::scope(|scope| {
            for tag in 0..4 {
                let mut random = Random(tag);
                scope.spawn(move || {
                    (0..rounds).for_each(|round| {
                        pass_round(group, tag, random.length(18), tag << 32 | round)
                    })
                });
            }
            let mut random = Random(9);
            (0..rounds).for_each(|_| check_sum(group, random.length(16)));
        });
    });
}

/// Threads form, use and leave groups of their own on one domain. All use one tag, and rank numbers differ.
pub fn groups_share_a_domain(rail: Rail) {
    Job::new(rail, 3).run(|rank| {
        let domain = &rank.domain();
        thread::scope(|scope| {
            for index in 0..3 {
                scope.spawn(move || {
                    let (id, number) =
                        (shared_id(rank, index as usize), (rank.number + index) % rank.size);
                    let group =
                        Group::join_on(domain, Rendezvous::by_id(id, number, rank.size)).unwrap();
                    let mut random = Random(index.into());
                    for _ in 0..rail.scaled(50 << index) {
                        pass_round(&group, 0, random.length(18), random.0);
                        check_sum(&group, random.length(16));
                    }
                });
            }
        });
    });
}

/// Each process holds several ranks, as threads: with a domain each, and then all on one.
pub fn ranks_may_be_threads(rail: Rail) {
    for &(processes, threads) in rail.fewer(&[(2, 2), (1, 3)]) {
        Job::new(rail, processes).run(|rank| {
            for shared in [None, Some(rank.domain())] {
                let act = |number| {
                    let domain = shared.clone().unwrap_or_else(|| rank.domain());
                    let group =
                        Group::join_on(&domain, at_root(number, processes * threads)).unwrap();
                    assert!(group.hosts().iter().all(|host| *host == 0));
                    rail.fewer(&[20 * KIB, 8, 300 * KIB])
                        .iter()
                        .for_each(|bytes| check_every_form(&group, *bytes));
                    check_every_form(&twin(&group), 1000);
                    group.barrier().unwrap();
                    let is_on_board = group.last_strategy().unwrap().algorithm == Algorithm::Shared;
                    assert_eq!(is_on_board, rail == Rail::Shm && shared.is_none());
                };
                thread::scope(|scope| {
                    for thread in 0..threads {
                        scope.spawn(move || act(thread * processes + rank.number));
                    }
                });
                rank.meet();
            }
        });
    }
}
