//! Peers that go away.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use fishplate::ErrorKind;

use crate::common::data::pattern;
use crate::common::{Job, Rail, sleep_until};
use crate::pair::Pair;

#[track_caller]
fn assert_rank_1_failed(error: fishplate::Error) {
    assert_eq!(error.kind(), ErrorKind::PeerFailed, "{error}");
    assert!(error.to_string().contains("rank 1"), "{error}");
}

/// An idle queue pair never notices a dead peer, so these requests depend on the link's socket.
#[test]
#[ignore = "needs an RDMA device"]
fn a_killed_peer_is_named_and_its_last_message_is_kept() {
    Job::new(Rail::Verbs, 2).run(|rank| {
        let group = rank.join();
        if rank.number == 1 {
            group.send(b"last words", 0, 1).unwrap();
            group.send(b"ready", 0, 0).unwrap();
            rank.meet();
            rank.die();
        }
        let mut buffer = [0u8; 10];
        group.recv(&mut buffer, 1, 0).unwrap();
        let receive = group.start_recv(vec![0u8; 8], 1, 2);
        let send = group.start_send(vec![0u8; 1 << 20], 1, 0);
        rank.meet();
        assert_rank_1_failed(receive.wait().0.unwrap_err());
        assert_rank_1_failed(send.wait().0.unwrap_err());
        group.recv(&mut buffer, 1, 1).unwrap();
        assert_eq!(&buffer, b"last words");
    });
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_peer_killed_in_a_stream_of_writes_fails_the_send() {
    Job::new(Rail::Verbs, 2).run(|rank| {
        let (group, mut buffer) = (rank.join(), vec![0u8; 16 << 20]);
        if rank.number == 0 {
            let mut sends = std::iter::repeat_with(|| group.send(&buffer, 1, 0));
            return assert_rank_1_failed(sends.find_map(Result::err).unwrap());
        }
        let is_streaming = AtomicBool::new(false);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                while group.recv(&mut buffer, 0, 0).is_ok() {
                    is_streaming.store(true, SeqCst);
                }
            });
            sleep_until(|| is_streaming.load(SeqCst));
            rank.die()
        })
    });
}

/// The sender is stopped with the buffer's key on its way to it. The registration stays in the
/// cache, so only the end of the queue pair keeps out the write that comes when the sender goes on.
#[test]
#[ignore = "needs an RDMA device"]
fn a_late_write_misses_a_buffer_that_was_handed_back() {
    const BYTES: usize = 1 << 20;
    Job::new(Rail::Verbs, 2).run(|rank| {
        let group = rank.join();
        if rank.number == 1 {
            let send = group.start_send(pattern(BYTES, 1), 0, 1);
            group.send(&[std::process::id()], 0, 0).unwrap();
            // SAFETY: it touches no memory.
            unsafe { libc::raise(libc::SIGSTOP) };
            assert_eq!(send.wait().0.unwrap_err().kind(), ErrorKind::PeerFailed);
            return rank.meet();
        }
        let mut sender = [0i32];
        group.recv(&mut sender, 1, 0).unwrap();
        let status = || std::fs::read_to_string(format!("/proc/{}/status", sender[0])).unwrap();
        sleep_until(|| status().contains("(stopped)"));
        let receive = group.start_recv(vec![0u8; BYTES], 1, 1);
        receive.cancel();
        let (result, buffer) = receive.wait();
        // SAFETY: it touches no memory.
        unsafe { libc::kill(sender[0], libc::SIGCONT) };
        rank.meet();
        assert_eq!(result.unwrap_err().kind(), ErrorKind::Cancelled);
        assert!(buffer == vec![0; BYTES]);
    });
}

#[test]
#[ignore = "needs an RDMA device"]
fn soak_a_server_stays_flat_over_1000_restarts() {
    crate::common::scenarios::peers::check_restarts(Rail::Verbs, 1000);
}

/// Few sends are signalled, so the sender has to ask whether the last ones have arrived.
#[test]
#[ignore = "needs an RDMA device"]
fn what_was_sent_before_a_domain_ends_arrives() {
    let Pair { sender, receiver, sending, .. } = Pair::new();
    for seed in 0..5 {
        sender.send(&pattern(8000, seed), 0).unwrap();
    }
    drop((sender, sending));
    let mut buffer = vec![0; 8000];
    for seed in 0..5 {
        receiver.recv(&mut buffer, 0).unwrap();
        assert!(buffer == pattern(8000, seed));
    }
    assert_eq!(receiver.recv(&mut buffer, 0).unwrap_err().kind(), ErrorKind::Closed);
}
