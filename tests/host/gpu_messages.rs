//! Messages to and from GPU memory.

use std::time::{Duration, Instant};

use fishplate::cuda::cudarc::driver::sys;
use fishplate::{Domain, ErrorKind, Group, Handle};
use rustix::event::{PollFd, PollFlags, poll};

use crate::common::cuda::{break_device, count, is_real};
use crate::common::data::{
    GUARD, KIB, MIB, Memory, assert_pattern, assert_untouched, pattern, test_seed,
};
use crate::common::errors::assert_names;
use crate::common::gpu::{Gpu, Kind, Place, assert_counts, traffic};
use crate::common::outages::{Fault, TwoHosts};
use crate::common::usage::processor_time;
use crate::common::{Job, Rail, Rank, sleep_until};

const HOST: Kind = Kind::Host(Memory::Plain);
const MOMENT: Duration = Duration::from_millis(30);

/// On a real GPU, setting the staging up later might wait for a stream that the test has stalled.
fn prepare(group: &Group, gpu: &Gpu) {
    let (memory, _) = fishplate::cuda::borrow(&gpu.pattern(1, 0), &gpu.aside).unwrap();
    group.engine().drive(|driver| driver.prepare_device(memory)).unwrap();
}

pub fn pair(job: Job, part: impl Fn(&Rank, &Group, &Gpu)) {
    job.time_limit(Duration::from_secs(120)).run(|rank| {
        let (group, gpu) = (rank.join(), Gpu::of(rank.number));
        prepare(&group, &gpu);
        part(rank, &group, &gpu);
        rank.meet();
    });
}

pub fn on_each_rail(part: impl Fn(&Rank, &Group, &Gpu)) {
    [Rail::Shm, Rail::Tcp].into_iter().for_each(|rail| pair(Job::new(rail, 2).with_gpu(), &part));
}

/// From rank 0 to rank 1.
fn pass(group: &Group, gpu: &Gpu, [from, to]: [Kind; 2], len: usize, seed: u64) {
    println!("{len} bytes from {from:?} to {to:?}");
    if group.rank() == 0 {
        Place::new(gpu, group, from, &pattern(len, seed)).start_send(1, 1).wait().0.unwrap();
    } else {
        let (received, place) = Place::blank(gpu, group, to, len).start_recv(Some(0), 1).wait();
        assert_eq!(received.unwrap().bytes, len);
        assert_pattern(&place.bytes(), seed);
    }
}

/// The stand-in's counts show the way that the bytes took.
#[test]
fn each_pair_of_kinds_takes_its_way() {
    on_each_rail(|rank, group, gpu| {
        for (from, to) in Kind::ALL.into_iter().flat_map(|from| Kind::ALL.map(|to| (from, to))) {
            for len in [0, 5, 600 * KIB + 3] {
                let [is_from_gpu, is_to_gpu] = [from, to].map(|it| !matches!(it, Kind::Host(_)));
                let is_lent = rank.rail == Rail::Shm && from == Kind::Plain && is_to_gpu;
                let bytes_if =
                    |number, holds: bool| usize::from(rank.number == number && holds) * len;
                let way = [
                    ("bytes down", bytes_if(0, is_from_gpu && !is_lent)),
                    ("bytes up", bytes_if(1, is_to_gpu && !is_lent)),
                    ("bytes across", bytes_if(1, is_lent)),
                ];
                assert_counts(&way, || pass(group, gpu, [from, to], len, len as u64));
            }
        }
    });
}

#[test]
fn random_messages_of_mixed_kinds_arrive() {
    let seed = test_seed();
    for rail in [Rail::Shm, Rail::Tcp] {
        pair(Job::new(rail, 3).with_gpu(), |_, group, gpu| {
            (0..2).for_each(|round| traffic::random_messages(group, gpu, seed + round, 90, 22));
        });
    }
}

/// After the first message, nothing more is pinned or allocated.
#[test]
fn a_long_message_is_staged_in_bounded_memory() {
    on_each_rail(|_, group, gpu| {
        pass(group, gpu, [Kind::Pool; 2], 1, 1);
        let nothing = [("bytes pinned", 0), ("cuMemAlloc_v2", 0), ("cuCtxSynchronize", 0)];
        assert_counts(&nothing, || pass(group, gpu, [Kind::Pool; 2], 24 * MIB + 1, 2));
        assert!(count("bytes pinned").is_none_or(|bytes| bytes <= 20 << 20));
    });
}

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

/// Nobody matches them, and the stream stays stalled.
#[test]
fn unmatched_requests_can_be_cancelled_and_timed_out() {
    on_each_rail(|rank, group, gpu| {
        let slices = [(); 4].map(|()| gpu.slice(&[GUARD; 100]));
        let ([a, b, c, d], peer, stream) = (slices, rank.next(), &gpu.stream);
        let (stall, deadline) = (gpu.stall(), Instant::now() + MOMENT);
        let (send, receive) = (
            group.start_send_device(a, peer, 1, stream),
            group.start_recv_device(b, peer, 2, stream),
        );
        let late_send = group.start_send_device(c, peer, 1, stream).with_deadline(deadline);
        let late_receive = group.start_recv_device(d, peer, 2, stream).with_deadline(deadline);
        send.cancel();
        receive.cancel();
        let ((sent, _a), (received, b)) = (send.wait(), receive.wait());
        assert_eq!(
            [sent.unwrap_err().kind(), received.unwrap_err().kind()],
            [ErrorKind::Cancelled; 2]
        );
        let ((sent, _c), (received, _d)) = (late_send.wait(), late_receive.wait());
        assert_eq!(
            [sent.unwrap_err().kind(), received.unwrap_err().kind()],
            [ErrorKind::TimedOut; 2]
        );
        drop(stall);
        assert_untouched(&gpu.bytes(&b));
        rank.meet();
        pass(group, gpu, [Kind::Plain; 2], 100, 7);
    });
}

/// The host message has been matched, so it runs to its end once the stream allows.
#[test]
fn a_cancelled_receive_keeps_a_message_that_has_come() {
    on_each_rail(|rank, group, gpu| {
        for len in [100, MIB] {
            if rank.number == 0 {
                let send = group.start_send(pattern(len, 8), 1, 1);
                group.send(&[0u8], 1, 2).unwrap();
                send.wait().0.unwrap();
            } else {
                let (slice, stall) = (gpu.pattern(len, 0), gpu.stall());
                let mut receive = group.start_recv_device(slice, 0, 1, &gpu.stream);
                group.recv(&mut [0u8], 0, 2).unwrap();
                receive.cancel();
                assert!(!receive.test());
                drop(stall);
                let (received, slice) = receive.wait();
                assert_eq!(received.unwrap().bytes, len);
                assert_pattern(&gpu.bytes(&slice), 8);
            }
        }
    });
}

/// The stream never gets there, and the error must not claim that nothing has happened.
#[test]
fn a_stream_that_is_stuck_times_out() {
    pair(Job::new(Rail::Shm, 2).with_gpu().env("FISHPLATE_TIMEOUT", "3"), |rank, group, gpu| {
        if rank.number == 0 {
            return group.send(&[1u8; 8], 1, 1).unwrap();
        }
        let (mut slice, stall) = (gpu.pattern(8, 0), gpu.stall());
        let error = group.recv_device(&mut slice, 0, 1, &gpu.stream).unwrap_err();
        assert_names(&error, ErrorKind::TimedOut, &["CUDA stream", "lost"]);
        drop(stall);
        assert_pattern(&gpu.bytes(&slice), 0);
    });
}

/// The stand-in ends the survivor if it frees its buffer under a copy. A short message that had come is kept.
#[test]
fn a_peer_dies_in_the_middle_of_transfers() {
    for (rail, kind) in [(Rail::Shm, Kind::Plain), (Rail::Shm, Kind::Pool), (Rail::Tcp, Kind::Pool)]
    {
        Job::new(rail, 2).with_gpu().env("STAND_IN_DELAY_US", "20000").run(|rank| {
            let (group, gpu, peer) = (rank.join(), Gpu::of(rank.number), rank.next());
            let [mut out, mut back] = [(); 2].map(|()| Place::blank(&gpu, &group, kind, 8 * MIB));
            let (short, idle) = (gpu.pattern(100, 0), Gpu::of(rank.number));
            prepare(&group, &gpu);
            let mut stall = Some(idle.stall());
            let kept = group.start_recv_device(short, peer, 2, &idle.stream);
            group.send(&pattern(100, 9), peer, 2).unwrap();
            for round in 0.. {
                let (send, receive) = (out.start_send(peer, 1), back.start_recv(Some(peer), 1));
                if rank.number == 1 && round == 1 {
                    std::thread::sleep(MOMENT);
                    rank.die();
                }
                let ((sent, source), (received, target)) = (send.wait(), receive.wait());
                if let Err(error) = sent.and(received) {
                    assert_names(&error, ErrorKind::PeerFailed, &["rank 1"]);
                    // A real driver waits for all streams before it frees.
                    stall.take_if(|_| is_real());
                    break;
                }
                (out, back) = (source, target);
            }
            std::thread::sleep(2 * MOMENT);
            drop(stall);
            sleep_until(|| count("handles open").unwrap_or(0) == 0);
            let (received, short) = kept.wait();
            assert_eq!(received.unwrap().bytes, 100);
            assert_pattern(&gpu.bytes(&short), 9);
        });
    }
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

/// The stand-in gives a freed address to the next allocation, and refuses a process its own handles.
#[test]
fn handles_are_opened_once_bounded_and_not_used_once_freed() {
    pair(Job::new(Rail::Shm, 2).with_gpu(), |rank, group, gpu| {
        let opens = |count| [("cuIpcOpenMemHandle_v2", count * rank.number as usize)];
        assert_counts(&opens(3), || {
            (0..3).for_each(|seed| pass(group, gpu, [Kind::Plain; 2], 5000, seed))
        });
        assert!(count("handles open").is_none_or(|open| open == rank.number.into()));

        let mut slices =
            Vec::from_iter((0..70).map(|seed| gpu.pattern(64, seed * u64::from(rank.next()))));
        let mut exchange = |seed: usize| match rank.number {
            0 => group.send_device(&slices[seed], 1, 1, &gpu.stream).unwrap(),
            _ => {
                group.recv_device(&mut slices[0], 0, 1, &gpu.stream).unwrap();
                assert_pattern(&gpu.bytes(&slices[0]), seed as u64);
            }
        };
        assert_counts(&opens(2), || [1, 2, 1, 1, 2].into_iter().for_each(&mut exchange));
        (0..70).for_each(exchange);
        assert!(count("handles open").is_none_or(|open| open <= 64));

        for kind in [Kind::Plain, Kind::Pool, Kind::Virtual] {
            assert_counts(&[("cuIpcOpenMemHandle_v2", 0), ("bytes across", 3 * MIB)], || {
                let send =
                    Place::new(gpu, group, kind, &pattern(3 * MIB, 4)).start_send(rank.number, 2);
                let receive = Place::blank(gpu, group, kind, 3 * MIB).start_recv(None, 2);
                assert_pattern(&receive.wait().1.bytes(), 4);
                send.wait().0.unwrap();
            });
        }
    });
}

#[test]
fn bytes_are_staged_where_the_stand_in_opens_no_handle() {
    pair(Job::new(Rail::Shm, 2).with_stand_in().env("STAND_IN_IPC", "0"), |rank, group, gpu| {
        let staged = [(["bytes down", "bytes up"][rank.number as usize], MIB)];
        assert_counts(&staged, || pass(group, gpu, [Kind::Plain; 2], MIB, 1));
    });
}

/// The sender's GPU faults behind a stalled stream. Neither end may hang or report success.
#[test]
fn a_fault_of_the_stand_in_fails_both_ends() {
    for rail in [Rail::Shm, Rail::Tcp] {
        pair(Job::new(rail, 2).with_stand_in(), |rank, group, gpu| {
            if rank.number == 0 {
                let (data, _stall) = (gpu.pattern(MIB, 1), gpu.stall());
                let send = group.start_send_device(data, 1, 1, &gpu.stream);
                group.send(&[0u8], 1, 2).and(group.recv(&mut [0u8], 1, 2)).unwrap();
                break_device();
                let (sent, data) = send.wait();
                assert_names(&sent.unwrap_err(), ErrorKind::System, &["ILLEGAL_ADDRESS"]);
                let error = group.send_device(&data, 0, 1, &gpu.stream).unwrap_err();
                assert_eq!(error.kind(), ErrorKind::System);
            } else {
                let receive = Place::blank(gpu, group, HOST, MIB).start_recv(Some(0), 1);
                group.recv(&mut [0u8], 0, 2).and(group.send(&[0u8], 0, 2)).unwrap();
                assert_names(&receive.wait().0.unwrap_err(), ErrorKind::PeerFailed, &["rank 0"]);
            }
        });
    }
}

#[test]
fn bad_arguments_are_refused() {
    Job::new(Rail::Shm, 1).with_gpu().run(|rank| {
        let (group, gpu) = (rank.join(), Gpu::of(0));
        let (data, stream, host) = (gpu.pattern(8, 1), &gpu.stream, [0u8; 8]);
        let refused = |result: fishplate::Result<()>, word| {
            assert_names(&result.unwrap_err(), ErrorKind::InvalidArgument, &[word])
        };
        refused(group.send_device(&data, 1, 0, stream), "no rank 1");
        // SAFETY: nothing uses or frees the false slice but the call under test.
        let false_slice = unsafe { stream.upgrade_device_ptr::<u8>(host.as_ptr() as u64, 8) };
        refused(group.send_device(&false_slice, 0, 0, stream), "host memory");
        false_slice.leak();
        let (span, its_stream) = fishplate::cuda::borrow(&data, stream).unwrap();
        let mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        stream.begin_capture(mode).unwrap();
        let (to, label) = (group.channel(0).unwrap(), fishplate::raw::Label::tag(0));
        // SAFETY: the data outlives the request.
        let sent = group
            .engine()
            .run(|driver| unsafe { driver.send_device(to, label, span, Some(its_stream)) });
        refused(sent.result.map(drop), "capturing");
    });
}

/// On the default stream, from a thread that has no context yet, and with a receive from any peer.
#[test]
fn comms_carry_gpu_memory_too() {
    on_each_rail(|rank, _, gpu| {
        let (domain, stream) = (Domain::from_env().unwrap(), gpu.stream.context().default_stream());
        let (first, mut second) =
            (gpu.pattern(MIB, rank.number.into()), gpu.pattern(9, rank.number.into()));
        std::thread::scope(|scope| {
            scope.spawn(|| {
                if rank.number == 0 {
                    let listener = domain.listen().unwrap();
                    rank.board.post(0, &listener.handle().to_bytes());
                    assert_pattern(
                        &gpu.bytes(&listener.start_recv_device(first, 1, &stream).wait().1),
                        1,
                    );
                    let comm = listener.accept().unwrap();
                    comm.recv_device(&mut second, 2, &stream).unwrap();
                    assert_pattern(&gpu.bytes(&second), 1);
                    rank.meet();
                } else {
                    let handle = Handle::from_bytes(&rank.board.read(0)).unwrap();
                    let comm = domain.connect(&handle).wait().unwrap();
                    comm.start_send_device(first, 1, &stream).wait().0.unwrap();
                    comm.send_device(&second, 2, &stream).unwrap();
                    rank.meet();
                }
            });
        });
    });
}

/// A link is reset while staged messages, reads and writes are on it.
#[test]
fn staged_transfers_fail_over() {
    TwoHosts { has_gpu: true, ..TwoHosts::with_links(2) }.run(|site| {
        let (group, gpu) = (site.join(), Gpu::of(site.rank));
        pass(&group, &gpu, [Kind::Pool; 2], MIB, 0);
        let send =
            Place::new(&gpu, &group, Kind::Pool, &pattern(12 * MIB, 1)).start_send(site.peer(), 2);
        let receive = Place::blank(&gpu, &group, Kind::Plain, 12 * MIB).start_recv(None, 2);
        site.meet();
        std::thread::sleep(MOMENT);
        site.cause(Fault::ResetBy(0), 1);
        site.cause(Fault::BlackHole, 0);
        traffic::write_and_read_back(&group, &gpu, [Kind::Pool, Kind::Plain], 2 * MIB, 2);
        assert_pattern(&receive.wait().1.bytes(), 1);
        send.wait().0.unwrap();
        group.barrier().unwrap();
        assert!(group.domain().counters().iter().any(|rail| rail.failovers > 0));
        site.meet();
    });
}

/// Either side closes, with its stream or the other's stalled, or with staging under way. The group shares the link.
#[test]
fn closing_a_comm_ends_its_transfers_and_spares_the_link() {
    for rail in [Rail::Shm, Rail::Tcp] {
        pair(Job::new(rail, 2).with_gpu().env("STAND_IN_DELAY_US", "30000"), |rank, group, gpu| {
            let (domain, stream) = (group.domain(), &gpu.stream);
            let listener = domain.listen().unwrap();
            rank.board.post(rank.number as usize, &listener.handle().to_bytes());
            let handle = Handle::from_bytes(&rank.board.read(1)).unwrap();
            let mut slice = stream.alloc_zeros::<u8>(64 * MIB).unwrap();
            stream.synchronize().unwrap();
            for (closer, stalled) in [0, 1].into_iter().flat_map(|it| [0, 1, 2].map(|s| (it, s))) {
                let comm = match rank.number {
                    0 => domain.connect(&handle).wait().unwrap(),
                    _ => listener.accept().unwrap().replies(),
                };
                let (replies, _stall) =
                    (comm.replies(), (rank.number == stalled).then(|| gpu.stall()));
                let close = || {
                    group
                        .send(&[0u8], rank.next(), 9)
                        .and(group.recv(&mut [0u8], None, 9))
                        .unwrap();
                    (rank.number == closer).then(|| comm.close())
                };
                let result;
                (result, slice) = if rank.number == 0 {
                    (comm.start_send_device(slice, 1, stream), close()).0.wait()
                } else {
                    let (received, slice) =
                        (replies.start_recv_device(slice, 1, stream), close()).0.wait();
                    (received.map(drop), slice)
                };
                let expected =
                    if rank.number == closer { ErrorKind::Cancelled } else { ErrorKind::Closed };
                // A real GPU may be done before the close.
                if stalled < 2 || !is_real() {
                    assert_eq!(
                        result.unwrap_err().kind(),
                        expected,
                        "{closer} closed, {stalled} stalled"
                    );
                }
                rank.meet();
            }
            pass(group, gpu, [Kind::Pool; 2], 100, 1);
        });
    }
}
