//! Reads and writes with GPU memory at either end.

use std::time::{Duration, Instant};

use fishplate::{ErrorKind, Group, RegionKey, RemoteRegion};

use super::{on_each_rail, pair};
use crate::common::cuda::break_device;
use crate::common::data::{
    GUARD, KIB, MIB, Random, assert_pattern, assert_untouched, pattern, test_seed,
};
use crate::common::errors::assert_names;
use crate::common::gpu::{Kind, assert_counts, traffic};
use crate::common::{Job, Rail, Rank};

fn region_of_rank_1<'a>(rank: &Rank, group: &'a Group) -> RemoteRegion<'a> {
    group.remote(1, &RegionKey::from_bytes(&rank.board.read(0)).unwrap()).unwrap()
}

/// The stand-in's counts show the way that the bytes took: once to the region, and once back.
#[test]
fn each_pair_of_kinds_takes_its_way() {
    let seed = test_seed();
    on_each_rail(|rank, group, gpu| {
        let mut random = Random(seed);
        for kinds in
            Kind::ALL.into_iter().flat_map(|local| Kind::ALL.map(|exposed| [local, exposed]))
        {
            for len in [random.length(12), 200 * KIB + random.length(21)] {
                let [ours, theirs] =
                    [rank.number, rank.next()].map(|number| kinds[number as usize]);
                let is_gpu = |kind| !matches!(kind, Kind::Host(_));
                let is_lent =
                    |from, to| rank.rail == Rail::Shm && from == Kind::Plain && is_gpu(to);
                let way = [
                    ("bytes down", len * usize::from(is_gpu(ours) && !is_lent(ours, theirs))),
                    ("bytes up", len * usize::from(is_gpu(ours) && !is_lent(theirs, ours))),
                    ("bytes across", len * usize::from(is_lent(theirs, ours))),
                ];
                let seed = random.below(1 << 30) as u64;
                assert_counts(&way, || traffic::write_and_read_back(group, gpu, kinds, len, seed));
            }
        }
    });
}

/// The owner makes no call meanwhile. The initiator's stream makes the data late, and clears the buffer late.
#[test]
fn accesses_follow_their_streams_and_need_no_call_of_the_owner() {
    const LEN: usize = 3 * MIB;
    on_each_rail(|rank, group, gpu| {
        let (data, mut slice, stream) = (gpu.pattern(LEN, 1), gpu.pattern(LEN, 2), &gpu.stream);
        gpu.delay(Duration::from_millis(30));
        if rank.number == 1 {
            stream.memset_zeros(&mut slice).unwrap();
            let region = group.domain().expose_device(slice, stream).unwrap();
            rank.board.post(0, &region.key().to_bytes());
            rank.meet();
            assert_pattern(&gpu.bytes(&region), 1);
            return assert_pattern(&gpu.bytes(&region.withdraw()), 1);
        }
        let region = region_of_rank_1(rank, group);
        gpu.delay(Duration::from_millis(30));
        stream.memcpy_dtod(&data, &mut slice).unwrap();
        let (written, mut slice) = region.start_write_device(slice, 0, stream).wait();
        gpu.delay(Duration::from_millis(30));
        stream.memset_zeros(&mut slice).unwrap();
        let (read, slice) = region.start_read_device(slice, 0, stream).wait();
        written.and(read).unwrap();
        assert_pattern(&gpu.bytes(&slice), 1);
        rank.meet();
    });
}

/// None of these may change the region.
#[test]
fn refused_and_stopped_accesses_leave_no_trace() {
    on_each_rail(|rank, group, gpu| {
        let (mut slice, stream) = (gpu.pattern(1000, 1), &gpu.stream);
        if rank.number == 1 {
            let region = group.domain().expose_device(gpu.slice(&[GUARD; 1000]), stream).unwrap();
            rank.board.post(0, &region.key().to_bytes());
            rank.meet();
            let slice = region.withdraw();
            rank.meet();
            rank.meet();
            return assert_untouched(&gpu.bytes(&slice));
        }
        let region = region_of_rank_1(rank, group);
        let denied = |result: fishplate::Result<()>, word| {
            assert_names(&result.unwrap_err(), ErrorKind::Denied, &[word])
        };
        denied(region.write_device(&slice, 1, stream), "outside the region");
        let forged = RegionKey::from_bytes(&rank.board.read(0)).unwrap().claiming(2000);
        denied(group.remote(1, &forged).unwrap().write_device(&slice, 0, stream), "key");

        let ([a, b], stall) = ([2, 3].map(|seed| gpu.pattern(1000, seed)), gpu.stall());
        let write = region.start_write_device(a, 0, stream);
        let read = region.start_read_device(b, 0, stream).with_deadline(Instant::now());
        write.cancel();
        let ((written, _a), (read, b)) = (write.wait(), read.wait());
        assert_eq!(
            [written, read].map(|it| it.unwrap_err().kind()),
            [ErrorKind::Cancelled, ErrorKind::TimedOut]
        );
        drop(stall);
        assert_pattern(&gpu.bytes(&b), 3);

        rank.meet();
        rank.meet();
        denied(region.write_device(&slice, 0, stream), "withdrawn");
        denied(region.read_device(&mut slice, 0, stream), "withdrawn");
        assert_pattern(&gpu.bytes(&slice), 1);
        rank.meet();
    });
}

/// The initiator goes on until it is refused. The owner frees the memory at once, which the stand-in watches.
#[test]
fn no_copy_outlasts_a_withdrawal() {
    for (rail, kind) in [(Rail::Shm, Kind::Plain), (Rail::Shm, Kind::Pool), (Rail::Tcp, Kind::Pool)]
    {
        pair(Job::new(rail, 2).with_gpu().env("STAND_IN_DELAY_US", "10000"), |rank, group, gpu| {
            let mut place = crate::common::gpu::Place::blank(gpu, group, kind, 4 * MIB);
            if rank.number == 1 {
                return place.expose(|key, _| {
                    rank.board.post(0, &key.to_bytes());
                    rank.board.await_count(0, 4);
                });
            }
            let (region, stream) = (region_of_rank_1(rank, group), &gpu.stream);
            let (mut out, mut back) = (gpu.pattern(4 * MIB, 1), gpu.pattern(4 * MIB, 2));
            loop {
                let write = region.start_write_device(out, 0, stream);
                let read = region.start_read_device(back, 0, stream);
                rank.board.raise(0);
                let ((written, source), (read, target)) = (write.wait(), read.wait());
                if let Err(error) = written.and(read) {
                    break assert_names(&error, ErrorKind::Denied, &["withdrawn"]);
                }
                (out, back) = (source, target);
            }
        });
    }
}

#[test]
fn a_write_to_a_stand_in_that_has_faulted_is_refused() {
    pair(Job::new(Rail::Tcp, 2).with_stand_in(), |rank, group, gpu| {
        let region = group.domain().expose_device(gpu.pattern(100, 0), &gpu.stream).unwrap();
        if rank.number == 1 {
            break_device();
            rank.board.post(0, &region.key().to_bytes());
        } else {
            let error = region_of_rank_1(rank, group).write(&pattern(100, 1), 0).unwrap_err();
            assert_names(&error, ErrorKind::Denied, &["GPU", "failed"]);
        }
        rank.meet();
    });
}
