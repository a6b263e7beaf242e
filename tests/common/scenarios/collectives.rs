//! Barriers, and collectives that cannot succeed.

use std::time::{Duration, Instant};

use fishplate::{ErrorKind, Group, Op, Rendezvous};

use crate::common::data::{GUARD, KIB, MIB, Memory, Random, assert_untouched};
use crate::common::delays::spawn_after;
use crate::common::errors::assert_names;
use crate::common::reference::Reduction;
use crate::common::{Job, Rail};

/// Each rank counts itself in, one of them late. Whoever leaves the barrier finds that all have.
pub fn a_barrier_holds_ranks_back(rail: Rail) {
    for size in [2, 3, 8] {
        Job::new(rail, size).run(|rank| {
            let group = rank.join();
            for round in 0..rail.scaled(300) as u32 {
                if round < 2 * size && round % size == rank.number {
                    std::thread::sleep(Duration::from_millis(10));
                }
                rank.board.raise(0);
                if round % 3 == 0 { group.start_barrier().wait().0 } else { group.barrier() }
                    .unwrap();
                assert!(rank.board.count(0) >= u64::from((round + 1) * size), "round {round}");
            }
        });
    }
}

/// Rank 0 cancels an allreduce that rank 2 has not entered. Its buffer is its own again, the others get an
/// error that names it, and later collectives fail everywhere.
pub fn a_cancelled_allreduce_fails_on_every_rank(rail: Rail) {
    for (memory, count) in [(Memory::Plain, 8), (Memory::Plain, MIB), (Memory::Shared, MIB)] {
        Job::new(rail, 3).run(|rank| {
            let group = rank.join();
            let mut data = memory.buffer::<u8>(group.domain(), count);
            data.fill(1);
            if rank.number == 2 {
                rank.board.await_count(0, 1);
            }
            let request = group.start_allreduce(data, Op::Sum);
            if rank.number == 0 {
                let canceller = request.canceller();
                std::thread::spawn(move || {
                    std::thread::sleep(Duration::from_millis(30));
                    canceller.cancel();
                });
                let (result, mut data) = request.wait();
                assert_names(&result.unwrap_err(), ErrorKind::Cancelled, &[]);
                data.fill(GUARD);
                rank.board.raise(0);
                group.barrier().unwrap_err();
                rank.meet();
                return assert_untouched(&data);
            }
            // Rank 0 may have given its share before it cancelled. Then the result must be right.
            let (result, data) = request.wait();
            assert!(result.is_err() || data.iter().all(|sum| *sum == 3));
            let error = result.and_then(|()| group.barrier()).unwrap_err();
            assert!(error.to_string().contains("rank 0"), "{error}");
            rank.meet();
        });
    }
}

/// A rank is blocked on a peer that makes no call. Another thread aborts the group, and both calls return.
pub fn abort_frees_a_blocked_rank(rail: Rail) {
    Job::new(rail, 2).run(|rank| {
        let group = rank.join();
        if rank.number == 0 {
            std::thread::scope(|scope| {
                spawn_after(scope, Duration::from_millis(50), || group.abort());
                let error = group.allreduce(&mut vec![0f32; 100 * KIB], Op::Sum).unwrap_err();
                assert_names(&error, ErrorKind::Cancelled, &[]);
            });
        }
        rank.meet();
    });
}

/// Ranks pass different counts: nearly equal, and so far apart that their algorithms differ. Each gets a
/// mismatch that shows both calls.
pub fn different_counts_are_a_mismatch(rail: Rail) {
    for counts in [[1000, 998], [1000, 1_000_003], [300_001, 300_002], [0, 7]] {
        Job::new(rail, 2).run(|rank| {
            let group = rank.join();
            let error = group
                .allreduce(&mut vec![0f32; counts[rank.number as usize]], Op::Sum)
                .unwrap_err();
            let [first, second] = counts.map(|count| format!(" {count} f32"));
            assert_names(&error, ErrorKind::Mismatch, &[&first, &second, "rank 0", "rank 1"]);
            group.barrier().unwrap_err();
            rank.meet();
        });
    }
}

/// Rank 1 stays alive but skips an allreduce. At its deadline, rank 0 gives up and names it.
pub fn an_absent_rank_is_named_at_the_deadline(rail: Rail) {
    Job::new(rail, 2).run(|rank| {
        let group = rank.join();
        if rank.number == 0 {
            let deadline = Instant::now() + Duration::from_millis(50);
            let (result, _) =
                group.start_allreduce(vec![0u8; 8], Op::Sum).with_deadline(deadline).wait();
            assert_names(&result.unwrap_err(), ErrorKind::TimedOut, &["allreduce", "rank 1"]);
        }
        rank.meet();
    });
}

/// Rank 0 aborts a stream of allreduces at a random moment, in group after group on one domain. Every rank
/// gets its `alloc` buffer back: nothing writes to it any more, and it serves the next group.
pub fn an_aborted_allreduce_hands_its_buffer_back(rail: Rail) {
    Job::new(rail, 3).run(|rank| {
        let (domain, mut random) = (rank.domain(), Random(6));
        let mut data = domain.alloc::<u32>(rail.scaled(MIB) + 1).unwrap();
        for seed in 0..rail.scaled(20) as u64 {
            let group = Group::join_on(&domain, Rendezvous::from_env().unwrap()).unwrap();
            let (reduction, delay) =
                (Reduction { op: Op::Sum, ranks: 3, seed }, random.length(13) as u64);
            reduction.fill(&mut data, rank.number);
            group.allreduce(&mut data, Op::Sum).unwrap();
            reduction.assert_result(&data);
            rank.meet();
            std::thread::scope(|scope| {
                if rank.number == 0 {
                    spawn_after(scope, Duration::from_micros(delay), || group.abort());
                }
                while group.allreduce(&mut data, Op::Sum).is_ok() {}
                bytemuck::cast_slice_mut(&mut data).fill(GUARD);
            });
            rank.meet();
            assert_untouched(bytemuck::cast_slice(&data));
        }
    });
}

/// One of four ranks is killed amid allreduces. Every survivor gets an error that names it.
pub fn a_killed_rank_is_named(rail: Rail) {
    for (victim, memory, count) in
        [(2, Memory::Plain, 4), (0, Memory::Plain, 2 * MIB), (3, Memory::Shared, 2 * MIB)]
    {
        Job::new(rail, 4).run(|rank| {
            let group = rank.join();
            let mut data = memory.buffer::<u8>(group.domain(), count);
            group.allreduce(&mut data, Op::Max).unwrap();
            rank.meet();
            std::thread::scope(|scope| {
                if rank.number == victim {
                    spawn_after(scope, Duration::from_millis(20), || rank.die());
                }
                let error = std::iter::repeat_with(|| group.allreduce(&mut data, Op::Max))
                    .find_map(Result::err);
                assert_names(&error.unwrap(), ErrorKind::PeerFailed, &[&format!("rank {victim}")]);
            });
        });
    }
}

/// Sends and receives that are pending on a killed peer fail and name it, as do later ones.
pub fn messages_to_a_killed_rank_fail(rail: Rail) {
    Job::new(rail, 2).run(|rank| {
        let group = rank.join();
        if rank.number == 1 {
            rank.meet();
            rank.die();
        }
        let (send, receive) =
            (group.start_send(vec![0u8; MIB], 1, 0), group.start_recv(vec![0u8], 1, 0));
        rank.meet();
        for error in [
            send.wait().0.unwrap_err(),
            receive.wait().0.unwrap_err(),
            group.send(&[0u8], 1, 0).unwrap_err(),
        ] {
            assert_names(&error, ErrorKind::PeerFailed, &["rank 1"]);
        }
    });
}

/// Ranks 0 and 2 have exchanged nothing when rank 2 is killed. A receive from it fails all the same.
pub fn a_rank_killed_before_first_use_is_named(rail: Rail) {
    Job::new(rail, 4).run(|rank| {
        let group = rank.join();
        match rank.number {
            0 => {
                rank.board.await_count(0, 1);
                assert_names(
                    &group.recv(&mut [0u8], 2, 0).unwrap_err(),
                    ErrorKind::PeerFailed,
                    &["rank 2"],
                );
                rank.board.raise(0);
            }
            1 => {
                group.recv(&mut [0u8], 2, 0).unwrap_err();
                rank.board.raise(0);
            }
            2 => rank.die(),
            _ => {}
        }
        rank.board.await_count(0, 2);
    });
}

/// The rank that aborts stays alive, so only its farewell can end the receive.
pub fn an_abort_ends_a_receive_from_any_rank(rail: Rail) {
    Job::new(rail, 2).run(|rank| {
        let group = rank.join();
        group.barrier().unwrap();
        rank.meet();
        if rank.number == 0 {
            group.abort();
        } else {
            let error = group.recv(&mut [0u8], None, 0).unwrap_err();
            assert!(error.to_string().contains("rank 0"), "{error}");
        }
        rank.meet();
    });
}
