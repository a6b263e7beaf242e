//! Collectives on GPU buffers wait for their streams, refuse what they cannot do, and fail as others do.

use std::time::Duration;

use fishplate::cuda::cudarc::driver::CudaSlice;
use fishplate::cuda::{self, Context, DeviceBuffer, Stream};
use fishplate::raw::{Arguments, Combiner, Items};
use fishplate::{DataType, ErrorKind, Group, Op, Operation};

use crate::common::calls::on_gpu::gpu;
use crate::common::calls::twin;
use crate::common::errors::assert_names;
use crate::common::{self, Job, Rail};

fn filled(len: usize, value: u32) -> CudaSlice<u32> {
    gpu().stream.clone_htod(&vec![value; len]).unwrap()
}

/// The first call on a group may also wait for the GPU.
fn assert_usable(group: &Group) {
    let mut data = filled(5, 1);
    group.on_stream(&gpu().stream).allreduce(&mut data, Op::Sum).unwrap();
    assert_eq!(gpu().aside.clone_dtoh(&data).unwrap(), [group.size(); 5]);
}

/// Rank 0's input is written behind a stalled stream. Its calls return, and no rank gets past them meanwhile.
#[test]
fn a_call_starts_after_its_stream_and_does_not_block_for_it() {
    Job::new(Rail::Shm, 2).with_gpu().run(|rank| {
        let (group, stream) = (rank.join(), &gpu().stream);
        let (other, mut data, ones) = (twin(&group), filled(1000, 7), filled(1000, 1));
        assert_usable(&group);
        let stall = (rank.number == 0).then(|| gpu().stall());
        stream.memcpy_dtod(&ones, &mut data).unwrap();
        let mut sum = group.on_stream(stream).start_allreduce(data, Op::Sum);
        let (mut later, mut barrier) =
            (group.start_allreduce(vec![1u8], Op::Sum), other.on_stream(stream).start_barrier());
        rank.meet();
        std::thread::sleep(Duration::from_millis(30));
        assert!(!sum.test() && !later.test() && !barrier.test());
        rank.meet();
        drop(stall);
        let (result, data) = sum.wait();
        result.and(barrier.wait().0).unwrap();
        assert_eq!(
            (gpu().aside.clone_dtoh(&data).unwrap(), later.wait().1),
            (vec![2; 1000], vec![2])
        );
    });
}

#[test]
fn a_call_behind_a_stalled_stream_can_be_cancelled() {
    Job::new(Rail::Shm, 2).with_gpu().run(|rank| {
        let (group, data) = (rank.join(), filled(1000, 1));
        assert_usable(&group);
        rank.meet();
        let stall = gpu().stall();
        let request = group.on_stream(&gpu().stream).start_allreduce(data, Op::Sum);
        if rank.number == 0 {
            request.cancel();
        }
        let (result, _data) = request.wait();
        let culprit = ["was cancelled", "rank 0"][rank.number as usize];
        assert_names(&result.unwrap_err(), ErrorKind::Cancelled, &[culprit]);
        drop(stall);
        rank.meet();
    });
}

#[test]
fn wrong_buffers_and_reducers_are_refused_and_leave_the_group_usable() {
    Job::new(Rail::Shm, 2).with_gpu().run(|rank| {
        let (group, mut on_host) = (rank.join(), [0u32; 8]);
        let gpus = cuda::device_count().unwrap();
        let buffers =
            [0, gpus - 1].map(|gpu| DeviceBuffer::new(Context::primary(gpu).unwrap(), 64).unwrap());
        let [first, last] = buffers.each_ref().map(|buffer| buffer.span().at as *mut u8);
        let (combiner, sum) =
            (Combiner::new(4, 4, |_, _| Ok(())).unwrap(), Items::Reduced(DataType::U32, Op::Sum));
        let cases = [
            (first, first, 8, Items::Combined(&combiner), "reducer"),
            (first, on_host.as_mut_ptr().cast(), 8, sum, "the output: "),
            (first.wrapping_add(2), first.wrapping_add(2), 8, sum, "not aligned"),
            (first, first, 1 << 30, sum, "beyond the end"),
            (first, last, 8, sum, "the input is on GPU 0"),
        ];
        for (input, output, count, items, words) in &cases[..cases.len() - usize::from(gpus == 1)] {
            let call = Arguments::new(Operation::Allreduce, *input, *output, *count, *items);
            // SAFETY: none of them starts.
            let started =
                unsafe { group.start_raw_device(&call, Stream::from_raw(std::ptr::null_mut())) };
            assert_names(&started.unwrap_err(), ErrorKind::InvalidArgument, &[words]);
        }
        let short = group.on_stream(&gpu().stream).allgather_into(&filled(3, 0), &mut filled(5, 0));
        assert_names(&short.unwrap_err(), ErrorKind::InvalidArgument, &["output has 5 elements"]);
        assert_usable(&group);
    });
}

/// The other rank's buffers are on a GPU, and then on the host.
#[test]
fn different_counts_are_a_mismatch() {
    for rail in [Rail::Shm, Rail::Tcp] {
        Job::new(rail, 2).with_gpu().run(|rank| {
            let (group, count) = (rank.join(), 1000 - 2 * rank.number as usize);
            for is_on_host in [false, rank.number == 1] {
                let group = twin(&group);
                let result = match is_on_host {
                    true => group.allreduce(&mut vec![0u32; count], Op::Sum),
                    false => {
                        group.on_stream(&gpu().stream).allreduce(&mut filled(count, 0), Op::Sum)
                    }
                };
                let words: &[_] = if rail == Rail::Shm { &["allreduce"] } else { &[] };
                assert_names(&result.unwrap_err(), ErrorKind::Mismatch, words);
                rank.meet();
            }
        });
    }
}

#[test]
fn a_rank_that_dies_or_stays_away_is_named() {
    for (dies, kind) in [(true, ErrorKind::PeerFailed), (false, ErrorKind::TimedOut)] {
        Job::new(Rail::Shm, 2).with_gpu().run(|rank| {
            let group = rank.join();
            assert_usable(&group);
            rank.meet();
            match rank.number {
                1 if dies => rank.die(),
                1 => rank.board.await_count(0, 1),
                _ => {
                    let patience = Duration::from_millis(if dies { 60_000 } else { 100 });
                    let request =
                        group.on_stream(&gpu().stream).start_allreduce(filled(9, 0), Op::Sum);
                    let (result, _) =
                        request.with_deadline(std::time::Instant::now() + patience).wait();
                    assert_names(&result.unwrap_err(), kind, &["rank 1"]);
                    rank.board.raise(0);
                }
            }
        });
    }
}

/// It breaks before the call, and then while that waits for the stream.
#[test]
fn a_broken_stand_in_fails_the_collective_on_all_ranks() {
    for is_early in [true, false] {
        Job::new(Rail::Shm, 2).with_stand_in().run(|rank| {
            let (group, data, is_ours) = (rank.join(), filled(1000, 1), rank.number == 1);
            assert_usable(&group);
            rank.meet();
            let stall = (is_ours && !is_early).then(|| gpu().stall());
            if is_ours && is_early {
                common::cuda::break_device();
            }
            let request = group.on_stream(&gpu().stream).start_allreduce(data, Op::Sum);
            if is_ours {
                common::cuda::break_device();
                drop(stall);
            }
            let error = request.wait().0.unwrap_err();
            match is_ours {
                true => assert_names(&error, ErrorKind::System, &["ILLEGAL_ADDRESS"]),
                false => assert_names(&error, ErrorKind::PeerFailed, &["rank 1"]),
            }
            rank.meet();
        });
    }
}
