//! Aborting and leaving return promptly, whatever the other ranks do.

use std::time::{Duration, Instant};

use fishplate::{Error, ErrorKind, Group, Op};

use crate::common::calls::{check_every_form, twin};
use crate::common::data::{
    GUARD, KIB, MIB, Memory, Random, assert_pattern, assert_untouched, pattern,
};
use crate::common::delays::spawn_after;
use crate::common::errors::assert_names;
use crate::common::{Job, Rail};

/// The promise is a second. This allows for a busy machine, and is still less than any timeout.
#[track_caller]
pub fn promptly<R>(rail: Rail, action: impl FnOnce() -> R) -> R {
    let (start, result) = (Instant::now(), action());
    println!("it took {:?}", start.elapsed());
    assert!(start.elapsed() < Duration::from_secs(if rail.is_emulated() { 10 } else { 3 }));
    result
}

/// Blocks threads in an allreduce, a split, sends and receives, all of which need `peer`. Then aborts.
pub fn abort_amid_every_kind_of_call(rail: Rail, group: &Group, peer: u32) {
    let other = || group.alloc::<u8>(MIB).unwrap();
    let calls: [&(dyn Fn() -> Error + Sync); 6] = [
        &|| group.allreduce(&mut other(), Op::Sum).unwrap_err(),
        &|| {
            // Collectives run in the order of their calls.
            std::thread::sleep(Duration::from_millis(50));
            group.split(0, 0).err().unwrap()
        },
        &|| group.send(&other(), peer, 1).unwrap_err(),
        &|| group.send(&vec![0u8; MIB], peer, 2).unwrap_err(),
        &|| group.recv(&mut other(), peer, 3).unwrap_err(),
        &|| group.recv(&mut [0u8], None, 4).unwrap_err(),
    ];
    std::thread::scope(|scope| {
        let threads = calls.map(|call| scope.spawn(call));
        std::thread::sleep(Duration::from_millis(150));
        promptly(rail, || {
            group.abort();
            for thread in threads {
                assert_names(&thread.join().unwrap(), ErrorKind::Cancelled, &[]);
            }
        });
    });
}

/// Rank 0 is blocked on rank 1, which is stopped, and aborts from another thread. Both other ranks hear who did,
/// and a group of ranks 0 and 2 on the same domains works on.
pub fn abort_frees_all_calls_from_a_stopped_peer(rail: Rail) {
    Job::new(rail, 3).run(|rank| {
        let group = rank.join_and_connect();
        let spared = group.subgroup(&[0, 2]).unwrap();
        let hear_of_it = || {
            let error = group.recv(&mut [0u8], 0, 5).unwrap_err();
            assert!(error.to_string().contains("rank 0"), "{error}");
            group.allreduce(&mut vec![0u8; MIB], Op::Sum).unwrap_err()
        };
        let outcome = rank.while_stopped(1, || {
            match rank.number {
                0 => abort_amid_every_kind_of_call(rail, &group, 1),
                _ => assert_names(&hear_of_it(), ErrorKind::Cancelled, &["rank 0"]),
            }
            check_every_form(spared.as_ref().unwrap(), 100);
        });
        if outcome.is_none() {
            assert!(hear_of_it().to_string().contains("rank 0"));
        }
        rank.meet();
    });
}

/// Rank 1 is stopped amid long transfers both ways, and rank 0 aborts and overwrites its buffers. When rank 1 runs
/// again it touches none of them, and takes none of the new bytes for the message.
pub fn abort_takes_buffers_back_from_a_stopped_peer(rail: Rail) {
    for &memory in rail.fewer(&[Memory::Shared, Memory::Plain]) {
        Job::new(rail, 2).run(|rank| {
            let (group, bytes) = (rank.join(), rail.scaled(16 * MIB));
            let (data, room) = (
                memory.pattern(group.domain(), bytes, 1),
                memory.buffer::<u8>(group.domain(), bytes),
            );
            rank.meet();
            let (receive, send) =
                (group.start_recv(room, rank.next(), 0), group.start_send(data, rank.next(), 0));
            let mut requests = Some((send, receive));
            let buffers = rank.while_stopped(1, || {
                let (send, receive) = requests.take().unwrap();
                let mut buffers = promptly(rail, || {
                    group.abort();
                    [send.wait().1, receive.wait().1]
                });
                buffers.iter_mut().for_each(|buffer| buffer.fill(GUARD));
                buffers
            });
            if let Some((send, receive)) = requests {
                drop(send.wait());
                match receive.wait() {
                    (Ok(_), room) => assert_pattern(&room, 1),
                    (Err(error), _) => assert!(error.to_string().contains("rank 0"), "{error}"),
                }
            }
            rank.meet();
            buffers.iter().flatten().for_each(|buffer| assert_untouched(buffer));
        });
    }
}

/// Either end aborts a stream of long messages at a random moment. Their link serves the parent group all the same.
pub fn abort_amid_a_transfer_spares_other_groups(rail: Rail) {
    Job::new(rail, 2).run(|rank| {
        let (parent, mut plan) = (rank.join(), Random(3));
        let mut buffers =
            Memory::ALL.map(|memory| memory.buffer::<u8>(parent.domain(), rail.scaled(32 * MIB)));
        for round in 0..8 {
            let (group, buffer, delay) =
                (twin(&parent), &mut buffers[round / 2 % 2], plan.below(20_000) as u64);
            rank.meet();
            std::thread::scope(|scope| {
                if round % 2 == rank.number as usize {
                    spawn_after(scope, Duration::from_micros(delay), || group.abort());
                }
                match rank.number {
                    0 => while group.send(buffer, 1, 0).is_ok() {},
                    _ => while group.recv(buffer, 0, 0).is_ok() {},
                }
            });
            parent.barrier().unwrap();
        }
    });
}

/// Rank 0 leaves with requests pending on rank 1, which is stopped. Rank 2 is only away, and finds its messages later.
pub fn leaving_waits_for_nobody_and_loses_nothing(rail: Rail) {
    Job::new(rail, 3).run(|rank| {
        let (mut group, data) = (Some(rank.join_and_connect()), pattern(KIB, 2));
        rank.while_stopped(1, || {
            let Some(group) = group.take_if(|_| rank.number == 0) else { return };
            (0..100).for_each(|tag| group.send(&data, 2, tag).unwrap());
            std::mem::forget(group.start_send(vec![0u8; 4 * MIB], 1, 0));
            std::mem::forget(group.start_recv(vec![0u8; 4 * MIB], 1, 0));
            std::mem::forget(group.start_allreduce(vec![0u8; MIB], Op::Sum));
            promptly(rail, || group.leave());
        });
        if let Some(group) = group.filter(|_| rank.number == 2) {
            let mut found = vec![0u8; KIB];
            for tag in 0..100 {
                group.recv(&mut found, 0, tag).unwrap();
                assert_pattern(&found, 2);
            }
            assert!(group.recv(&mut found, 0, 0).unwrap_err().to_string().contains("rank 0"));
        }
    });
}
