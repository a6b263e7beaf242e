//! Senders and receivers that keep different paces.

use std::collections::VecDeque;
use std::time::Duration;

use crate::common::data::{
    KIB, MIB, Memory, Random, assert_pattern, assert_untouched, fill, pattern, test_seed,
};
use crate::common::usage::peak_resident_bytes;
use crate::common::{Job, Rail};

/// While the receiver only makes progress, the sender starts far more than the receiver may hold.
pub fn a_fast_sender_cannot_fill_a_slow_receiver(rail: Rail) {
    const BYTES: usize = 15_000;
    let count = rail.scaled(10_000);
    Job::new(rail, 2).run(|rank| {
        let group = rank.join();
        if rank.number == 0 {
            let message: &'static [u8] = pattern(BYTES, 1).leak();
            rank.meet();
            let sends: Vec<_> = (0..count).map(|_| group.start_send(message, 1, 0)).collect();
            rank.board.raise(0);
            sends.into_iter().for_each(|send| send.wait().0.unwrap());
            return;
        }
        let (before, mut buffer) = (peak_resident_bytes(), vec![0; BYTES]);
        rank.meet();
        let mut naps_left = 200;
        while naps_left > 0 {
            while group.engine().progress() {}
            std::thread::sleep(Duration::from_millis(1));
            naps_left -= rank.board.count(0);
        }
        for _ in 0..count {
            group.recv(&mut buffer, 0, 0).unwrap();
            assert_pattern(&buffer, 1);
            buffer.fill(0);
        }
        let growth = peak_resident_bytes() - before;
        assert!(growth < 8 * MIB, "the receiver grew by {growth} bytes");
    });
}

/// The last of many messages is received first, from its sender and then from any rank. None is lost.
pub fn a_receive_completes_behind_unmatched_messages(rail: Rail) {
    let count = rail.scaled(40_000) as u64;
    Job::new(rail, 2).run(|rank| {
        let group = rank.join();
        for from in [Some(0), None] {
            if rank.number == 0 {
                let sends: Vec<_> =
                    (0..=count).map(|tag| group.start_send(vec![tag], 1, tag)).collect();
                sends.into_iter().for_each(|send| send.wait().0.unwrap());
            } else {
                let mut last = [0];
                group.recv(&mut last, from, count).unwrap();
                assert_eq!(last, [count]);
                let receives: Vec<_> =
                    (0..count).map(|tag| group.start_recv(vec![u64::MAX], from, tag)).collect();
                for (tag, receive) in (0..).zip(receives) {
                    let (result, found) = receive.wait();
                    assert_eq!((result.unwrap().bytes, found[0]), (8, tag));
                }
            }
            group.barrier().unwrap();
        }
    });
}

/// After its sends return, the sender overwrites their buffer and makes no call until they have arrived.
pub fn a_completed_send_arrives_while_its_sender_computes(rail: Rail) {
    let bursts = [(1, 8), (2, 8), (500, 8), (100, 3000), (4, 60 * KIB), (1, 2 * MIB)];
    Job::new(rail, 2).run(|rank| {
        let group = rank.join();
        for (round, (count, bytes)) in (1..).zip(bursts) {
            let mut buffer = vec![0; bytes];
            for seed in 0..count {
                if rank.number == 0 {
                    fill(&mut buffer, seed);
                    group.send(&buffer, 1, 0).unwrap();
                    buffer.fill(0);
                } else {
                    group.recv(&mut buffer, 0, 0).unwrap();
                    assert_pattern(&buffer, seed);
                }
            }
            if rank.number == 1 {
                rank.board.raise(0);
            }
            rank.board.await_count(0, round);
        }
    });
}

/// The sender leaves and exits at once. What it sent is still received, and then its absence is an error.
pub fn messages_outlive_their_sender(rail: Rail) {
    Job::new(rail, 2).run(|rank| {
        let group = rank.join();
        if rank.number == 0 {
            (0..100u64).for_each(|value| group.send(&[value], 1, 0).unwrap());
            group.leave();
            return rank.board.raise(0);
        }
        rank.board.await_count(0, 1);
        let mut found = [u64::MAX];
        for value in 0..100 {
            group.recv(&mut found, 0, 0).unwrap();
            assert_eq!(found, [value]);
        }
        let error = group.recv(&mut found, 0, 0).unwrap_err();
        assert!(error.to_string().contains("rank 0"), "{error}");
    });
}

/// All ranks draw one list of random messages from a seed, and each plays its part at a random pace.
pub fn random_traffic_keeps_every_byte(rail: Rail) {
    Job::new(rail, 3).run(|rank| {
        let (seed, group) = (test_seed(), rank.join());
        let (mut plan, mut pace) = (Random(seed), Random(seed << 8 | u64::from(rank.number)));
        let (mut sends, mut receives) = (VecDeque::new(), VecDeque::new());
        let count = rail.scaled(6000) as u64;
        for index in 0..count {
            let (from, to, tag) =
                (plan.below(3) as u32, plan.below(3) as u32, plan.below(4) as u64);
            let (bytes, memory) = (plan.length(20), Memory::ALL[pace.below(2)]);
            if from == rank.number {
                sends.push_back(group.start_send(
                    memory.pattern(group.domain(), bytes, index),
                    to,
                    tag,
                ));
            }
            if to == rank.number {
                let buffer = memory.buffer(group.domain(), bytes + pace.length(13));
                receives.push_back((index, bytes, group.start_recv(buffer, from, tag)));
            }
            match pace.below(200) {
                0 => std::thread::sleep(Duration::from_micros(pace.length(14) as u64)),
                1..50 => _ = group.engine().progress(),
                _ => {}
            }
            // Ranks wait only for earlier entries of the list, so they cannot wait in a circle.
            let window = if index + 1 == count { 0 } else { 5 + pace.below(60) };
            while sends.len() > window {
                sends.pop_front().unwrap().wait().0.unwrap();
            }
            while receives.len() > window {
                let (index, bytes, receive) = receives.pop_front().unwrap();
                let (result, buffer) = receive.wait();
                assert_eq!(result.unwrap().bytes, bytes, "message {index}");
                assert_pattern(&buffer[..bytes], index);
                assert_untouched(&buffer[bytes..]);
            }
        }
    });
}

/// The sender keeps starting sends, too often for the control thread to take over, and never makes progress.
pub fn sends_leave_a_program_that_only_starts_them(rail: Rail) {
    Job::new(rail, 2).run(|rank| {
        let group = rank.join();
        group.barrier().unwrap();
        if rank.number == 1 {
            (0..3).for_each(|_| assert_eq!(group.recv(&mut [0u8], 0, 0).unwrap().bytes, 1));
            rank.board.raise(0);
            return group.barrier().unwrap();
        }
        let sends: Vec<_> = (0..3).map(|_| group.start_send(vec![1u8], 1, 0)).collect();
        while rank.board.count(0) == 0 {
            group.rail_to(1);
        }
        sends.into_iter().for_each(|send| send.wait().0.unwrap());
        group.barrier().unwrap();
    });
}

/// Replies of every length up to and past a parcel alternate with bursts, so that on shared memory the mail and
/// the ring take turns in every way.
pub fn replies_and_bursts_keep_their_order(rail: Rail) {
    Job::new(rail, 2).run(|rank| {
        let (group, mut buffer) = (rank.join(), vec![0u8; 70 * KIB]);
        for turn in 0..rail.scaled(1500) {
            let lengths = [8, 40, 1025, 20_000, 0, 64 * KIB, 33_000, 70 * KIB];
            for index in 0..=turn % 3 {
                let (len, seed) =
                    (lengths[(turn / 2 + 3 * index) % lengths.len()], (turn + index) as _);
                if turn % 2 == rank.number as usize {
                    group.send(&pattern(len, seed), rank.next(), 0).unwrap();
                } else {
                    assert_eq!(group.recv(&mut buffer, rank.next(), 0).unwrap().bytes, len);
                    assert_pattern(&buffer[..len], seed);
                }
            }
        }
    });
}
