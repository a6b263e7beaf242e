//! Messages on GPU memory that are refused, cancelled or cut short.

use std::time::Instant;

use fishplate::cuda::cudarc::driver::sys;
use fishplate::{ErrorKind, Handle};

use super::{MOMENT, on_each_rail, pair, pass, prepare};
use crate::common::cuda::{break_device, count, is_real};
use crate::common::data::{GUARD, MIB, Memory, assert_pattern, assert_untouched, pattern};
use crate::common::errors::assert_names;
use crate::common::gpu::{Gpu, Kind, Place, traffic};
use crate::common::outages::{Fault, TwoHosts};
use crate::common::{Job, Rail, sleep_until};

const HOST: Kind = Kind::Host(Memory::Plain);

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
