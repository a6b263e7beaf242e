//! The ways in which a request ends: callbacks, deadlines and cancellation.

use std::sync::mpsc;
use std::time::{Duration, Instant};

use fishplate::{Canceller, ErrorKind, Group, Op};

use super::allreduce::check_sum;
use crate::common::data::{
    GUARD, KIB, MIB, Memory, Random, assert_pattern, assert_untouched, pattern,
};
use crate::common::{Job, Rail};

/// Requests of every kind and outcome get a callback, which runs once, and only from the caller's `progress`.
pub fn callbacks_run_exactly_once(rail: Rail) {
    Job::new(rail, 2).run(|rank| {
        let group = rank.join();
        let (peer, (reports, reported), mut expected) = (rank.next(), mpsc::channel(), Vec::new());
        let mut expect = |error: Option<ErrorKind>| {
            let (index, reports) = (expected.len(), reports.clone());
            expected.push((index, error, std::thread::current().id()));
            move |error: Option<fishplate::Error>| {
                reports
                    .send((index, error.map(|error| error.kind()), std::thread::current().id()))
                    .unwrap()
            }
        };
        for (tag, bytes) in (0..).zip([0, 8, 5000, 100 * KIB, MIB]) {
            let report = expect(None);
            group
                .start_send(pattern(bytes, tag), peer, tag)
                .on_complete(move |result, _| report(result.err()));
            let report = expect(None);
            group.start_recv(vec![0; bytes], peer, tag).on_complete(move |result, buffer| {
                assert_pattern(&buffer, tag);
                report(result.err())
            });
        }
        let report = expect(None);
        group.start_allreduce(vec![1u32; 3], Op::Sum).on_complete(move |result, sums| {
            assert_eq!(sums, [2; 3]);
            report(result.err())
        });
        let report = expect(Some(ErrorKind::InvalidArgument));
        group.start_send(vec![0u8], 9, 0).on_complete(move |result, _| report(result.err()));
        let report = expect(Some(ErrorKind::Cancelled));
        let canceller = group
            .start_recv(vec![0u8], peer, 99)
            .on_complete(move |result, _| report(result.err()));
        (0..2).for_each(|_| canceller.cancel());

        // The control thread drives the rails meanwhile, and must leave the callbacks to us.
        std::thread::sleep(Duration::from_millis(50));
        assert!(reported.try_recv().is_err(), "a callback ran outside `progress`");

        let (report, mut tested) = (expect(None), group.start_barrier());
        while !tested.test() {}
        tested.on_complete(move |result, ()| report(result.err()));
        let mut found = Vec::new();
        while found.len() < expected.len() {
            group.engine().progress();
            found.extend(reported.try_iter());
        }
        canceller.cancel();
        group.barrier().unwrap();
        group.leave();
        found.extend(reported.try_iter());
        found.sort_by_key(|(index, ..)| *index);
        assert_eq!(found, expected);
    });
}

/// A callback that is still waiting when its group is dropped runs with an error, and gets its buffer.
pub fn leaving_runs_the_remaining_callbacks(rail: Rail) {
    Job::new(rail, 2).run(|rank| {
        let group = rank.join();
        if rank.number == 0 {
            let (reports, reported) = mpsc::channel();
            let of_send = reports.clone();
            group.start_send(vec![0u8; MIB], 1, 0).on_complete(move |result, buffer| {
                of_send.send((result.unwrap_err().kind(), buffer.len())).unwrap()
            });
            group.start_recv(vec![0u8; MIB], 1, 0).on_complete(move |result, buffer| {
                reports.send((result.unwrap_err().kind(), buffer.len())).unwrap()
            });
            group.leave();
            assert_eq!(Vec::from_iter(reported.try_iter()), [(ErrorKind::Cancelled, MIB); 2]);
        }
        rank.meet();
    });
}

/// Requests that nobody answers end at their deadlines and no sooner. They leave no trace on their tag.
pub fn deadlines_end_unanswered_requests(rail: Rail) {
    Job::new(rail, 2).run(|rank| {
        let group = rank.join();
        for delay_ms in [0, 60] {
            let deadline = Instant::now() + Duration::from_millis(delay_ms);
            let receive = group.start_recv(vec![GUARD; 8], rank.next(), 1).with_deadline(deadline);
            let send = group.start_send(vec![0u8; MIB], rank.next(), 2).with_deadline(deadline);
            let (result, buffer) = receive.wait();
            assert!(Instant::now() >= deadline);
            assert_untouched(&buffer);
            for error in [result.unwrap_err(), send.wait().0.unwrap_err()] {
                assert_eq!(error.kind(), ErrorKind::TimedOut, "{error}");
                assert!(error.to_string().contains(&format!("rank {}", rank.next())), "{error}");
            }
        }
        rank.meet();
        let deadline = Instant::now() + rail.hang_time();
        for tag in [1, 2] {
            let receive = group.start_recv(vec![0u64], rank.next(), tag).with_deadline(deadline);
            group.send(&[tag], rank.next(), tag).unwrap();
            let (result, found) = receive.wait();
            assert_eq!((result.unwrap().bytes, found[0]), (8, tag));
        }
        check_sum(&group, 1);
    });
}

const DATA_TAG: u64 = 0;
const VERDICT_TAG: u64 = 1;

/// Other threads cancel sends and receives at random moments. A message is then delivered whole and once if
/// its send succeeded, and not at all if that was cancelled. All use one tag, so a stray one would show.
pub fn both_sides_agree_after_cancellation(rail: Rail) {
    Job::new(rail, 2).run(|rank| {
        let group = rank.join();
        let (to_cancel, cancellers) = mpsc::channel::<(Canceller, usize)>();
        std::thread::spawn(move || {
            for (canceller, delay_us) in cancellers {
                std::thread::sleep(Duration::from_micros(delay_us as u64));
                canceller.cancel();
            }
        });
        let (mut plan, mut own) = (Random(3), Random(rank.number.into()));
        for seed in 0..rail.scaled(600) as u64 {
            let bytes = [8, 20 * KIB, 100 * KIB, MIB][plan.below(4)];
            let (memory, is_cancelled, delay_us) =
                (Memory::ALL[own.below(2)], own.below(3) > 0, own.length(9));
            let cancel_later =
                |canceller| is_cancelled.then(|| to_cancel.send((canceller, delay_us)).unwrap());
            let buffer =
                memory.pattern(group.domain(), bytes, if rank.number == 0 { seed } else { !seed });
            group.barrier().unwrap();
            std::thread::sleep(Duration::from_micros(own.length(10) as u64));
            if rank.number == 0 {
                let send = group.start_send(buffer, 1, DATA_TAG);
                cancel_later(send.canceller());
                let (result, mut buffer) = send.wait();
                buffer.fill(0);
                group.send(&[u8::from(succeeded(result))], 1, VERDICT_TAG).unwrap();
            } else {
                receive_despite_cancellation(&group, buffer, seed, |canceller| {
                    _ = cancel_later(canceller)
                });
            }
        }
    });
}

/// False if it was cancelled.
#[track_caller]
fn succeeded<T>(result: fishplate::Result<T>) -> bool {
    result.inspect_err(|error| assert_eq!(error.kind(), ErrorKind::Cancelled, "{error}")).is_ok()
}

fn receive_despite_cancellation(
    group: &Group,
    buffer: crate::common::data::AnyBuffer<u8>,
    seed: u64,
    cancel_later: impl FnOnce(Canceller),
) {
    let mut verdict = group.start_recv(vec![0u8], 0, VERDICT_TAG);
    let mut receive = group.start_recv(buffer, 0, DATA_TAG);
    cancel_later(receive.canceller());
    while !verdict.test() && !receive.test() {
        std::thread::yield_now();
    }
    // A long send waits for a receive, so one is posted again before we wait for the sender's verdict.
    receive.cancel();
    let (result, mut buffer) = receive.wait();
    let was_sent = |verdict: fishplate::Request<Vec<u8>, _>| {
        let (result, verdict): (fishplate::Result<fishplate::Received>, _) = verdict.wait();
        result.unwrap();
        verdict == [1]
    };
    if succeeded(result) {
        assert!(was_sent(verdict), "message {seed} arrived, though its send was cancelled");
        return assert_pattern(&buffer, seed);
    }
    buffer.fill(GUARD);
    let retry = group.start_recv(vec![0; buffer.len()], 0, DATA_TAG);
    if was_sent(verdict) {
        let (result, found) = retry.wait();
        result.unwrap();
        assert_pattern(&found, seed);
    } else {
        retry.cancel();
        assert!(
            !succeeded(retry.wait().0),
            "message {seed} arrived, though its send was cancelled"
        );
    }
    assert_untouched(&buffer);
}

/// Dropping a request cancels it, even while the peer makes no call.
pub fn dropping_a_request_cancels_it(rail: Rail) {
    Job::new(rail, 2).run(|rank| {
        let group = rank.join();
        if rank.number == 0 {
            drop(group.start_send(vec![0u8; MIB], 1, 0));
            drop(group.start_recv(vec![0u8; MIB], 1, 0));
        }
        rank.meet();
        let send = group.start_send(vec![7u8], rank.next(), 0);
        assert_eq!(group.recv(&mut [0u8; 2], rank.next(), 0).unwrap().bytes, 1);
        send.wait().0.unwrap();
    });
}

/// A forgotten request keeps its buffer, still takes its message, and does not hold up leaving.
pub fn a_forgotten_request_does_no_harm(rail: Rail) {
    Job::new(rail, 2).run(|rank| {
        let group = rank.join();
        std::mem::forget(group.start_recv(vec![0u8; MIB], rank.next(), 0));
        std::mem::forget(group.start_recv(vec![0u8; MIB], rank.next(), 1));
        std::mem::forget(group.start_send(vec![0u8; MIB], rank.next(), 2));
        group.send(&vec![1u8; MIB], rank.next(), 0).unwrap();
        check_sum(&group, 1);
    });
}

/// Each callback starts the next request, which the engine's lock must allow.
pub fn a_callback_may_start_a_request(rail: Rail) {
    fn sum_again(group: &'static Group, data: Vec<u64>, done: mpsc::Sender<u64>) {
        group.start_allreduce(data, Op::Sum).on_complete(move |result, data| {
            result.unwrap();
            if data[0] < 1 << 50 {
                sum_again(group, data, done)
            } else {
                done.send(data[0]).unwrap()
            }
        });
    }
    Job::new(rail, 2).run(|rank| {
        let (group, (done, finished)) = (&*Box::leak(Box::new(rank.join())), mpsc::channel());
        sum_again(group, vec![1], done);
        // The barrier is queued second, so its wait runs callbacks too.
        group.barrier().unwrap();
        let poll = || {
            group.engine().progress();
            finished.try_recv().ok()
        };
        assert_eq!(std::iter::repeat_with(poll).flatten().next(), Some(1 << 50));
        rank.meet();
    });
}
