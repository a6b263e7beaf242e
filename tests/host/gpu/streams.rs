//! Messages follow the work on their CUDA streams, and go on while the program is away.

use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};

use super::{MOMENT, on_each_rail};
use crate::common::data::{MIB, assert_pattern, pattern};
use crate::common::gpu::{Gpu, Kind, Place};
use crate::common::usage::processor_time;
use crate::common::{Job, Rail};

/// Both streams are stalled at the call. Behind that, the sender's makes the data and the receiver's clears the buffer.
#[test]
fn a_transfer_follows_the_work_on_its_stream_and_the_call_does_not() {
    on_each_rail(|rank, group, gpu| {
        for (len, is_from_gpu) in [(100, false), (MIB, false), (100, true), (MIB, true)] {
            let (data, mut slice) = (gpu.pattern(len, 3), gpu.pattern(len, 4));
            let stall = gpu.stall();
            if rank.number == 0 && is_from_gpu {
                gpu.stream.memcpy_dtod(&data, &mut slice).unwrap();
                let mut send = group.start_send_device(slice, 1, 1, &gpu.stream);
                std::thread::sleep(if len == MIB { MOMENT } else { 3 * MOMENT });
                assert!(!send.test());
                drop(stall);
                send.wait().0.unwrap();
            } else if rank.number == 0 {
                drop(stall);
                group.send(&pattern(len, 3), 1, 1).unwrap();
            } else {
                gpu.stream.memset_zeros(&mut slice).unwrap();
                let mut receive = group.start_recv_device(slice, 0, 1, &gpu.stream);
                std::thread::sleep(2 * MOMENT);
                assert!(!receive.test());
                drop(stall);
                let (received, slice) = receive.wait();
                assert_eq!(received.unwrap().bytes, len);
                assert_pattern(&gpu.bytes(&slice), 3);
            }
        }
    });
}

/// The first send and the first receive wait for their streams until the second message, with the same tag, is there.
#[test]
fn matching_follows_the_calls_and_a_stalled_stream_holds_up_nothing_else() {
    on_each_rail(|rank, group, gpu| {
        let (first, mut second) = (
            gpu.pattern(1000, 5 * u64::from(rank.next())),
            gpu.pattern(1000, 6 * u64::from(rank.next())),
        );
        let stall = gpu.stall();
        if rank.number == 0 {
            let send = group.start_send_device(first, 1, 1, &gpu.stream);
            group.send_device(&second, 1, 1, &gpu.aside).unwrap();
            drop(stall);
            send.wait().0.unwrap();
        } else {
            let receive = group.start_recv_device(first, None, 1, &gpu.stream);
            group.recv_device(&mut second, 0, 1, &gpu.aside).unwrap();
            drop(stall);
            assert_pattern(&gpu.bytes(&receive.wait().1), 5);
            assert_pattern(&gpu.bytes(&second), 6);
        }
    });
}

/// Each rank in turn starts its end and makes no call until the other has finished.
#[test]
fn transfers_go_on_while_the_application_is_away() {
    on_each_rail(|rank, group, gpu| {
        for (absent, kind) in [(0, Kind::Pool), (1, Kind::Pool), (0, Kind::Plain), (1, Kind::Plain)]
        {
            let place = Place::new(gpu, group, kind, &pattern(6 * MIB, rank.next().into()));
            gpu.delay(MOMENT);
            let wait = |finish: &mut dyn FnMut() -> bool| {
                while rank.number != absent && !finish() {}
                rank.meet();
            };
            if rank.number == 0 {
                let mut send = place.start_send(1, 1);
                wait(&mut || send.test());
                send.wait().0.unwrap();
            } else {
                let mut receive = place.start_recv(Some(0), 1);
                wait(&mut || receive.test());
                assert_pattern(&receive.wait().1.bytes(), 1);
            }
        }
    });
}

/// A send to oneself waits for a stream, and no peer or timeout ends the sleep. The engine's own sweep would, within
/// half a second, so the least of several latenesses must be far below that.
#[test]
fn sleepers_wake_for_the_gpu_and_do_not_spin() {
    const KERNEL: Duration = Duration::from_millis(120);
    Job::new(Rail::Shm, 1).with_gpu().run(|rank| {
        let (group, gpu) = (rank.join(), Gpu::of(0));
        let engine = group.engine();
        for has_event_loop in [false, true] {
            let trials = Vec::from_iter((0..4).map(|_| {
                let (data, buffer) = (gpu.pattern(8, 1), gpu.pattern(8, 0));
                let send = group.start_send_device(data, 0, 1, &gpu.aside);
                gpu.delay(KERNEL);
                let (start, busy) = (Instant::now(), processor_time());
                let mut receive = group.start_recv_device(buffer, 0, 1, &gpu.stream);
                while has_event_loop && !receive.test() {
                    if engine.arm() && !receive.test() {
                        let pause = engine.next_deadline().unwrap() - Instant::now();
                        let mut fds = [PollFd::new(engine, PollFlags::IN)];
                        poll(&mut fds, Some(&pause.try_into().unwrap())).unwrap();
                    }
                }
                assert_pattern(&gpu.bytes(&receive.wait().1), 1);
                send.wait().0.unwrap();
                (start.elapsed(), processor_time() - busy)
            }));
            let is_prompt = |(time, _): &&(Duration, Duration)| *time < KERNEL + KERNEL / 2;
            assert!(trials.iter().filter(is_prompt).count() >= 2, "{trials:?}");
            assert!(trials.iter().any(|(_, busy)| *busy < KERNEL / 3), "{trials:?}");
        }
    });
}
