//! Reads and writes of a peer's region.

#[path = "../../../examples/cache_blocks.rs"]
mod cache_blocks;

use std::net::Shutdown;
use std::os::fd::{BorrowedFd, RawFd};
use std::time::{Duration, Instant};

use fishplate::{BatchEntry, ErrorKind, Notice, RegionKey};

use crate::common::allocations::assert_none_during;
use crate::common::data::{GUARD, KIB, MIB, Memory, assert_pattern, assert_untouched, pattern};
use crate::common::errors::assert_names;
use crate::common::regions::{End, apply_read, apply_write, run_pair, scattered};
use crate::common::{Job, Rail};

/// On verbs, fails unless the devices have done all of `work`, in fewer posts than requests if `is_batch`.
fn assert_direct(end: &End, is_batch: bool, work: impl FnOnce()) {
    #[cfg(feature = "verbs")]
    if let Some(before) = end.domain.verbs_counters().filter(|_| end.rank.rail == Rail::Verbs) {
        work();
        let after = end.domain.verbs_counters().unwrap();
        let errands = after.reads + after.writes - before.reads - before.writes;
        // A notice is the only message.
        assert!(errands > 0 && after.copied_bytes - before.copied_bytes <= 8, "{after:?}");
        let (posts, signalled) = (after.posts - before.posts, after.signalled - before.signalled);
        return assert!(!is_batch || posts.max(signalled) < errands / 4, "{before:?} {after:?}");
    }
    let _ = (end, is_batch);
    work();
}

/// The owner makes no call meanwhile. The bytes around each write stay as they were.
pub fn every_size_is_read_and_written_while_the_owner_computes(rail: Rail) {
    let sizes = [1, 8, 33, 220, 221, 5000, 64 * KIB + 1, 300 * KIB, rail.scaled(11 * MIB) + 3];
    let bytes = sizes.iter().map(|size| size + 3).sum();
    let offsets = || {
        sizes.iter().scan(0, |end, size| Some((*size, std::mem::replace(end, *end + size + 3) + 3)))
    };
    let own = |end: &End| {
        for memory in Memory::ALL {
            let region = end.domain.expose(memory.buffer::<u8>(&end.domain, bytes)).unwrap();
            end.give(region.key());
            end.rank.meet();
            let buffer = region.withdraw();
            for (size, offset) in offsets() {
                assert_untouched(&buffer[offset - 3..offset]);
                assert_pattern(&buffer[offset..][..size], size as u64);
            }
        }
    };
    run_pair(rail, own, |end| {
        for memory in Memory::ALL {
            let key = end.take();
            let (writer, reader) = (end.sender.remote(&key), end.receiver.remote(&key));
            for (size, offset) in offsets() {
                let (data, mut back) =
                    (memory.pattern(&end.domain, size, size as u64), vec![GUARD; size + 1]);
                assert_direct(end, false, || writer.write(&data, offset).unwrap());
                assert_direct(end, false, || reader.read(&mut back[..size], offset).unwrap());
                assert_pattern(&back[..size], size as u64);
                assert_untouched(&back[size..]);
            }
            writer.write::<u8>(&[], key.region_bytes()).unwrap();
            end.rank.meet();
        }
        let counters = end.sender.counters();
        let (sent, received): (u64, u64) =
            counters.iter().fold((0, 0), |(sent, received), rail| {
                (sent + rail.bytes_sent, received + rail.bytes_received)
            });
        assert!(sent.min(received) >= 2 * sizes.iter().sum::<usize>() as u64, "{counters:?}");
    });
}

/// The owner looks as soon as it hears of a write, and overwrites as soon as it hears of a read.
pub fn a_notice_follows_its_batch(rail: Rail) {
    let shapes = [(3, 100), (rail.scaled(5000), 16), (rail.scaled(3000), 4 * KIB)];
    let cases = || Memory::ALL.into_iter().flat_map(|memory| shapes.map(|shape| (memory, shape)));
    let own = |end: &End| {
        for (memory, (count, stride)) in cases() {
            let (bytes, mut value) = (count * stride, [0u64]);
            let (mut expected, mut found) = (pattern(bytes, 1), vec![0u8; bytes]);
            apply_write(&scattered(count, stride, 1), &pattern(bytes, 2), &mut expected);
            let mut region = end.domain.expose(memory.pattern(&end.domain, bytes, 1)).unwrap();
            end.give(region.key());
            end.receiver.recv(&mut value, 7).unwrap();
            region.copy_out(0, &mut found).unwrap();
            assert!(found == expected && value == [u64::MAX - count as u64]);
            end.receiver.recv(&mut value, 8).unwrap();
            region.copy_in(0, &vec![0u8; bytes]).unwrap();
            assert_names(
                &region.copy_in(1, &found).unwrap_err(),
                ErrorKind::InvalidArgument,
                &["outside"],
            );
        }
    };
    run_pair(rail, own, |end| {
        for (_, (count, stride)) in cases() {
            let (remote, bytes) = (end.sender.remote(&end.take()), count * stride);
            let (writes, reads) = (scattered(count, stride, 1), scattered(count, stride, 2));
            let notice = |tag| Some(Notice { tag, value: u64::MAX - count as u64 });
            let (mut region, mut expected) = (pattern(bytes, 1), vec![GUARD; bytes]);
            apply_write(&writes, &pattern(bytes, 2), &mut region);
            apply_read(&reads, &mut expected, &region);
            assert_direct(end, count > 100, || {
                remote.start_write_batch(pattern(bytes, 2), &writes, notice(7)).wait().0.unwrap();
            });
            assert_direct(end, count > 100, || {
                let (result, found) =
                    remote.start_read_batch(vec![GUARD; bytes], &reads, notice(8)).wait();
                assert!(result.is_ok() && found == expected, "{result:?}");
            });
        }
    });
}

/// Every rank reads and writes every rank, itself too, with more under way than the window to a peer holds.
pub fn ranks_read_and_write_each_other_at_once(rail: Rail) {
    const STRIDE: usize = 600;
    Job::new(rail, 3).run(|rank| {
        let (group, count) = (rank.join(), rail.scaled(2000).max(600));
        let (own, bytes) = (rank.number as usize, count * STRIDE);
        for memory in Memory::ALL {
            // The first share is read, and each of the others written by one rank.
            let buffer = memory.pattern(group.domain(), 4 * bytes, own as u64);
            let (region, mut keys) =
                (group.domain().expose(buffer).unwrap(), [0; 3 * RegionKey::BYTES]);
            group.allgather_into(&region.key().to_bytes(), &mut keys).unwrap();
            let (entries, notice) =
                (scattered(count, STRIDE, 3), Notice { tag: 1, value: own as u64 });
            let start = |(owner, key)| {
                let remote = group.remote(owner, &RegionKey::from_bytes(key).unwrap()).unwrap();
                let all =
                    BatchEntry { local_offset: 0, remote_offset: (1 + own) * bytes, len: bytes };
                let data = pattern(bytes, 10 + own as u64);
                let read = remote.start_read_batch(vec![0u8; bytes], &entries, None);
                (owner, read, remote.start_write_batch(data, &[all], Some(notice)))
            };
            for (owner, read, write) in
                Vec::from_iter((0..).zip(keys.chunks(RegionKey::BYTES)).map(start))
            {
                let ((result, found), mut expected) = (read.wait(), vec![0; bytes]);
                apply_read(&entries, &mut expected, &pattern(bytes, owner.into()));
                assert!(result.and(write.wait().0).is_ok() && found == expected);
            }
            for _ in 0..3 {
                let (mut writer, mut found) = ([0u64], vec![0; bytes]);
                assert_eq!(u64::from(group.recv(&mut writer, None, 1).unwrap().from), writer[0]);
                region.copy_out((1 + writer[0] as usize) * bytes, &mut found).unwrap();
                assert_pattern(&found, 10 + writer[0]);
            }
            group.barrier().unwrap();
        }
    });
}

/// Blocks are the local memory of many requests at once, and of one batch together.
pub fn a_pool_lends_each_block_once(rail: Rail) {
    const BLOCKS: usize = 8;
    const BYTES: usize = 3000;
    let own = |end: &End| {
        let pool = end.domain.exposed_pool(BLOCKS, BYTES).unwrap();
        let mut blocks = Vec::from_iter(std::iter::from_fn(|| pool.lend()));
        assert!(blocks.iter().map(|block| block.offset()).eq((0..BLOCKS).map(|n| n * BYTES)));
        (0..)
            .zip(&mut blocks)
            .for_each(|(seed, block)| block.copy_in(0, &pattern(BYTES, seed)).unwrap());
        end.give(pool.key());
        end.rank.meet();
        pool.withdraw();
        for (seed, block) in (0..).zip(blocks.iter().rev()) {
            let mut found = [0u8; BYTES];
            block.copy_out(0, &mut found).unwrap();
            assert_pattern(&found, seed);
        }
        drop(blocks);
        assert_eq!(pool.available(), BLOCKS);
    };
    run_pair(rail, own, |end| {
        let (remote, pool) =
            (end.sender.remote(&end.take()), end.domain.pool(BLOCKS, BYTES).unwrap());
        let reads = (0..BLOCKS).map(|n| remote.start_read(pool.lend().unwrap(), n * BYTES));
        let (reads, mut blocks) = (Vec::from_iter(reads), Vec::new());
        assert!(pool.lend().is_none());
        for (seed, read) in (0..).zip(reads) {
            let (result, block) = read.wait();
            result.map(|()| assert_pattern(&block, seed)).unwrap();
            blocks.insert(0, block);
        }
        let (result, mut blocks) = remote.start_write(blocks, 0).wait();
        result.unwrap();
        blocks[1] = end.domain.pool(1, BYTES).unwrap().lend().unwrap();
        let error = remote.start_write(blocks, 0).wait().0.unwrap_err();
        assert_names(&error, ErrorKind::InvalidArgument, &["pool"]);
        assert!(end.domain.pool(0, 1).is_err() && end.domain.pool(usize::MAX, 2).is_err());
        end.rank.meet();
    });
}

/// The example checks every block itself.
pub fn two_servers_move_cache_blocks(rail: Rail) {
    Job::new(rail, 2).run(|rank| {
        let domain = rank.domain();
        if rank.number == 0 {
            let listener = domain.listen_at("127.0.0.1:0").unwrap();
            rank.board.post(0, listener.local_address().unwrap().to_string().as_bytes());
            cache_blocks::prefill(&domain, &listener).unwrap();
        } else {
            let address = String::from_utf8(rank.board.read(0)).unwrap();
            assert_eq!(cache_blocks::decode(&domain, &address).unwrap(), 950);
        }
    });
}

/// Devices and peers that share the memory need no help from the owner. Otherwise its stop is no failure.
pub fn a_stopped_owner_delays_only_what_needs_it(rail: Rail) {
    let own = |end: &End| {
        for memory in Memory::ALL {
            let region = end.domain.expose(memory.buffer::<u8>(&end.domain, MIB)).unwrap();
            end.give(region.key());
            end.rank.meet();
            assert_pattern(&region.withdraw(), 1);
        }
    };
    run_pair(rail, own, |end| {
        for memory in Memory::ALL {
            let remote = end.sender.remote(&end.take());
            let is_direct = rail == Rail::Verbs || (rail == Rail::Shm && memory == Memory::Shared);
            let write = end.with_other_stopped(|| {
                let (mut write, start) = (remote.start_write(pattern(MIB, 1), 0), Instant::now());
                while !write.test() && (is_direct || start.elapsed() < Duration::from_millis(200)) {
                    std::thread::sleep(Duration::from_millis(1));
                }
                assert_eq!(write.test(), is_direct);
                if is_direct {
                    assert_pattern(&remote.start_read(vec![0; MIB], 0).wait().1, 1);
                }
                write
            });
            write.wait().0.unwrap();
            assert_eq!(end.failovers(), 0);
            end.rank.meet();
        }
    });
}

/// Ends this process's TCP connections. An RDMA link ends with the socket that it was made over.
fn reset_paths() {
    let names =
        std::fs::read_dir("/proc/self/fd").unwrap().flatten().map(|entry| entry.file_name());
    for fd in names.filter_map(|name| name.to_str()?.parse::<RawFd>().ok()) {
        // SAFETY: one that has been closed meanwhile gives an error.
        let Ok(copy) = unsafe { BorrowedFd::borrow_raw(fd) }.try_clone_to_owned() else { continue };
        let socket = std::net::TcpStream::from(copy);
        if socket.peer_addr().is_ok() {
            let _ = socket.shutdown(Shutdown::Both);
        }
    }
}

/// On shared memory there is no path to reset, and the batches just run.
pub fn a_batch_survives_the_reset_of_its_path(rail: Rail) {
    let (count, stride) = (rail.scaled(1500), 16 * KIB);
    let own = |end: &End| {
        let region = end.domain.expose(vec![0u8; count * stride]).unwrap();
        end.give(region.key());
        end.rank.meet();
    };
    run_pair(rail, own, |end| {
        let (remote, bytes) = (end.sender.remote(&end.take()), count * stride);
        let mut region = vec![0; bytes];
        for seed in 0..2 {
            let (entries, data) = (scattered(count, stride, seed), pattern(bytes, seed));
            apply_write(&entries, &data, &mut region);
            let mut write = remote.start_write_batch(data, &entries, None);
            (0..seed * 3).for_each(|_| _ = write.test());
            reset_paths();
            write.wait().0.unwrap();
            let mut read = remote.start_read(vec![GUARD; bytes], 0);
            (0..seed * 3).for_each(|_| _ = read.test());
            reset_paths();
            let (result, found) = read.wait();
            assert!(result.is_ok() && found == region, "{result:?}");
        }
        assert_eq!(end.failovers() > 0, rail != Rail::Shm);
        end.rank.meet();
    });
}

/// One byte goes each way first. Then neither side allocates, at any size, in batches, or with many under way.
pub fn reads_and_writes_allocate_nothing_after_their_first_use(rail: Rail) {
    let (count, stride) = (rail.scaled(4000), 512);
    let own = |end: &End| {
        let expose =
            |memory: Memory| end.domain.expose(memory.buffer::<u8>(&end.domain, count * stride));
        let regions = Memory::ALL.map(|memory| expose(memory).unwrap());
        regions.iter().for_each(|region| end.give(region.key()));
        end.rank.meet();
        assert_none_during(|| {
            (0..4).for_each(|_| _ = end.receiver.recv(&mut [0u64], 1).unwrap());
            end.rank.meet();
        });
        end.rank.meet();
    };
    run_pair(rail, own, |end| {
        let remotes = Memory::ALL.map(|_| end.sender.remote(&end.take()));
        let mut local = end.domain.register(vec![0u8; count * stride]).unwrap();
        let (pool, mut reads) = (end.domain.pool(count, 100).unwrap(), Vec::with_capacity(count));
        let (entries, notice) = (scattered(count, stride, 4), Some(Notice { tag: 1, value: 0 }));
        for remote in remotes {
            remote.write(&local[..1], 0).and_then(|()| remote.read(&mut local[..1], 0)).unwrap();
        }
        std::thread::sleep(Duration::from_millis(if rail.is_emulated() { 1000 } else { 100 }));
        end.rank.meet();
        assert_none_during(|| {
            for remote in remotes {
                for bytes in [0, 8, 5000, 100 * KIB, count * stride] {
                    remote.write(&local[..bytes], 0).unwrap();
                    remote.read(&mut local[..bytes], 0).unwrap();
                }
                remote.write_batch(&local, &entries, notice).unwrap();
                remote.read_batch(&mut local, &entries, notice).unwrap();
                reads.extend(std::iter::from_fn(|| Some(remote.start_read(pool.lend()?, 0))));
                reads.drain(..).for_each(|read| read.wait().0.unwrap());
            }
            end.rank.meet();
        });
        end.rank.meet();
    });
}
