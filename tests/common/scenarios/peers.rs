//! Comms without a group, whose peers die, come back or stand still.

use std::time::{Duration, Instant};

use fishplate::{Domain, ErrorKind, Handle, ListenComm, RegionKey};

use super::comms::connect_pair;
use crate::common::allocations::held_bytes;
use crate::common::children::{die, fork};
use crate::common::data::{GUARD, KIB, MIB, Memory, assert_pattern, assert_untouched, pattern};
use crate::common::errors::assert_names;
use crate::common::stopping::with_stopped;
use crate::common::usage::open_descriptors;
use crate::common::{Job, Rail, Rank, sleep_until};

/// What takes a second at most is given longer, since the test may not get a core. The simulator checks the second.
const PROMPT: Duration = Duration::from_secs(4);

fn read_text(rank: &Rank, note: usize) -> String {
    String::from_utf8(rank.board.read(note)).unwrap()
}

/// Rank 2 dies with a long message announced. The server's receives from rank 1 and from anybody go on.
pub fn a_dead_client_fails_only_its_own_requests(rail: Rail) {
    Job::new(rail, 3).run(|rank| {
        let domain = rank.domain();
        if rank.number > 0 {
            rank.board.await_count(0, (rank.number - 1).into());
            let sender = domain.connect_to(&read_text(rank, 0)).unwrap().wait().unwrap();
            if rank.number == 2 {
                let _announced = sender.start_send(vec![0u8; MIB], 1);
                sender.send(&[std::process::id()], 0).unwrap();
                rank.board.await_count(0, 2);
                rank.die();
            }
            rank.board.await_count(0, 3);
            return [1, 2].into_iter().for_each(|tag| sender.send(&[7u8], tag).unwrap());
        }
        let listener = domain.listen_at("127.0.0.1:0").unwrap();
        rank.board.post(0, listener.local_address().unwrap().to_string().as_bytes());
        let living = listener.accept().unwrap();
        rank.board.raise(0);
        let (dying, mut process) = (listener.accept().unwrap(), [0u32]);
        dying.recv(&mut process, 0).unwrap();
        let replies = dying.replies();
        let (send, receive) =
            (replies.start_send(vec![0u8; MIB], 0), dying.start_recv(vec![0u8], 2));
        let (unharmed, start) = (living.start_recv(vec![0u8], 2), Instant::now());
        rank.board.raise(0);
        let name = format!("process {} on ", process[0]);
        let address = if rail == Rail::Shm { "" } else { " at 127.0.0.1:" };
        for error in [receive.wait().0.unwrap_err(), send.wait().0.unwrap_err()] {
            assert_names(&error, ErrorKind::PeerFailed, &[&name, address]);
        }
        assert!(start.elapsed() < PROMPT);
        let from_anybody = listener.start_recv(vec![0u8; MIB], 1);
        rank.board.raise(0);
        assert_eq!(from_anybody.wait().0.unwrap().from, living.id());
        assert_eq!(unharmed.wait().1, [7]);
    });
}

/// Rank 1 serves and dies, and rank 2 takes its port. Rank 0 reaches that one only by the port.
pub fn a_restarted_server_is_a_new_one(rail: Rail) {
    Job::new(rail, 3).run(|rank| {
        let (domain, address) = (rank.domain(), std::env::var("FISHPLATE_ROOT").unwrap());
        if rank.number > 0 {
            rank.board.await_count(0, 2 * u64::from(rank.number - 1));
            let listener =
                std::iter::repeat_with(|| domain.listen_at(&address)).flatten().next().unwrap();
            let region = domain.expose(vec![rank.number; 1]).unwrap();
            rank.board.post(rank.number as usize, &listener.handle().to_bytes());
            let client = listener.accept().unwrap();
            client.replies().send(&region.key().to_bytes(), 0).unwrap();
            rank.board.await_count(0, 2 * u64::from(rank.number) - 1);
            rank.die();
        }
        let visit = |server: usize| {
            let handle = Handle::from_bytes(&rank.board.read(server)).unwrap();
            let sender = domain.connect_to(&address).unwrap().wait().unwrap();
            let (mut key, mut found) = ([0; RegionKey::BYTES], [0u32]);
            sender.replies().recv(&mut key, 0).unwrap();
            let key = RegionKey::from_bytes(&key).unwrap();
            sender.remote(&key).read(&mut found, 0).unwrap();
            assert_eq!(found, [server as u32]);
            (sender, handle, key)
        };
        let (old, old_handle, old_key) = visit(1);
        rank.board.raise(0);
        let error = old.replies().recv(&mut [0u8], 0).unwrap_err();
        assert_names(&error, ErrorKind::PeerFailed, &[&address]);
        rank.board.raise(0);
        let (new, _, new_key) = visit(2);
        for error in [
            old.send(&[0u8], 0).unwrap_err(),
            old.remote(&new_key).read(&mut [0u32], 0).unwrap_err(),
            domain.connect(&old_handle).wait().err().unwrap(),
        ] {
            assert_names(&error, ErrorKind::PeerFailed, &[&address]);
        }
        let error = new.remote(&old_key).read(&mut [0u32], 0).unwrap_err();
        assert_names(&error, ErrorKind::Denied, &["has ended"]);
        rank.board.raise(0);
    });
}

pub fn a_server_stays_flat_over_restarts(rail: Rail) {
    check_restarts(rail, rail.scaled(100));
}

/// One life of a client: a short message, a long one, a read of the server's region, and SIGKILL.
fn live_and_die(domain: &Domain, handle: &Handle, key: &RegionKey) -> ! {
    let (sender, region) =
        (domain.connect(handle).wait().unwrap(), domain.expose(vec![1u8]).unwrap());
    sender.send(&region.key().to_bytes(), 0).unwrap();
    sender.send(&pattern(20 * KIB, 1), 0).unwrap();
    sender.remote(key).read(&mut [0u8; 8], 0).unwrap();
    let _unmatched = sender.start_send(vec![0u8; MIB], 1);
    sender.replies().recv(&mut [0u8], 0).unwrap();
    die()
}

/// Serves one such life. The place of an earlier client is used again, and that one's key must open nothing.
fn serve_one(listener: &ListenComm, earlier_keys: &mut [Option<RegionKey>; 3]) {
    let (receiver, mut key, mut message) =
        (listener.accept().unwrap(), [0; RegionKey::BYTES], [0; 20 * KIB]);
    receiver.recv(&mut key, 0).unwrap();
    receiver.recv(&mut message, 0).unwrap();
    assert_pattern(&message, 1);
    for key in earlier_keys.iter().flatten() {
        let error = receiver.remote(key).read(&mut [0u8], 0).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Denied, "{error}");
    }
    earlier_keys.rotate_right(1);
    earlier_keys[0] = RegionKey::from_bytes(&key).ok();
    receiver.replies().send(&[0u8], 0).unwrap();
    assert_eq!(receiver.recv(&mut key, 0).unwrap_err().kind(), ErrorKind::PeerFailed);
}

/// Rank 1 forks one client after another. Each ring and queue pair has mappings, so their count shows those.
pub fn check_restarts(rail: Rail, restarts: usize) {
    const WARM_UP: usize = 5;
    /// The counters of the latest peers are kept.
    const SLACK_BYTES: usize = 24 * KIB;
    let time_limit = rail.hang_time() * (1 + restarts as u32 / 200);
    Job::new(rail, 2).time_limit(time_limit).run(|rank| {
        if rank.number == 1 {
            let handle = Handle::from_bytes(&rank.board.read(0)).unwrap();
            let key = RegionKey::from_bytes(&rank.board.read(1)).unwrap();
            for life in 0..WARM_UP + restarts {
                rank.board.await_count(0, life as u64);
                let client = fork(|| live_and_die(&rank.domain(), &handle, &key));
                assert_eq!(client.wait(), libc::SIGKILL);
            }
            return;
        }
        let domain = rank.domain();
        let (listener, region) = (domain.listen().unwrap(), domain.expose(vec![0u8; 8]).unwrap());
        rank.board.post(0, &listener.handle().to_bytes());
        rank.board.post(1, &region.key().to_bytes());
        let mut keys = [None; 3];
        let usage_after = |lives: usize| {
            for life in 1..=lives {
                serve_one(&listener, &mut keys);
                if life < lives {
                    rank.board.raise(0);
                }
            }
            // The control thread closes the port for mending.
            std::thread::sleep(Duration::from_millis(if rail.is_emulated() { 1000 } else { 300 }));
            let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
            let mappings = maps.lines().filter(|line| line.contains(" rw-s ")).count();
            drop(maps);
            let usage = (held_bytes(), open_descriptors(), mappings);
            rank.board.raise(0);
            usage
        };
        let usages = [WARM_UP, restarts / 2, restarts / 2].map(usage_after);
        println!("bytes, descriptors and shared mappings over {restarts} restarts: {usages:?}");
        let [before, midway, after] = usages;
        // Tables grow once if a client connects before the last is forgotten. A leak shows in both halves.
        assert!(midway.0 < before.0 + SLACK_BYTES || after.0 < midway.0 + SLACK_BYTES);
        assert!(after.1 <= before.1 && after.2 <= before.2);
    });
}

/// The peer is stopped with a long message announced to it, and another of its own that we then match.
pub fn closing_does_not_wait_for_a_stopped_peer(rail: Rail) {
    for memory in rail.fewer(&Memory::ALL) {
        Job::new(rail, 2).run(|rank| {
            let domain = rank.domain();
            let (sender, receiver) = connect_pair(rank, &domain, 0);
            let (source, mut process) = (memory.pattern(&domain, MIB, 1), [std::process::id()]);
            if rank.number == 1 {
                let send = sender.start_send(source, 1);
                sender.send(&process, 0).unwrap();
                rank.meet();
                let _ = send.wait();
                let mut buffer = vec![0; MIB];
                assert!(
                    receiver.recv(&mut buffer, 1).is_err(),
                    "it read a buffer that was taken back"
                );
                return rank.meet();
            }
            receiver.recv(&mut process, 0).unwrap();
            let target = memory.buffer(&domain, MIB);
            let target = with_stopped(process[0], || {
                let (send, receive) =
                    (sender.start_send(source, 1), receiver.start_recv(target, 1));
                let start = Instant::now();
                sender.close();
                assert_eq!(send.wait().0.unwrap_err().kind(), ErrorKind::Cancelled);
                let mut target = receive.wait().1;
                target.fill(GUARD);
                drop((sender, receiver, domain));
                assert!(start.elapsed() < PROMPT);
                target
            });
            (0..2).for_each(|_| rank.meet());
            assert_untouched(&target);
        });
    }
}

/// The sender's domain is dropped while the receiver is stopped, with more sent than its kernel may have taken.
pub fn what_was_sent_reaches_a_peer_that_goes_on_later(rail: Rail) {
    Job::new(rail, 2).run(|rank| {
        let domain = rank.domain();
        let (sender, receiver) = connect_pair(rank, &domain, 0);
        if rank.number == 1 {
            rank.board.post(1, &std::process::id().to_le_bytes());
            rank.meet();
            let mut buffer = vec![0; 4 * KIB];
            for seed in 0..rank.board.count(0) {
                receiver.recv(&mut buffer, 0).unwrap();
                assert_pattern(&buffer, seed);
            }
            return rank.meet();
        }
        with_stopped(bytemuck::pod_read_unaligned(&rank.board.read(1)), || {
            for seed in 0.. {
                let deadline = Instant::now() + Duration::from_millis(100);
                let mut send = sender.start_send(pattern(4 * KIB, seed), 0);
                sleep_until(|| send.test() || Instant::now() > deadline);
                if !send.test() {
                    sender.close();
                    break;
                }
                rank.board.raise(0);
            }
            let start = Instant::now();
            drop((sender, receiver, domain));
            assert!(start.elapsed() < PROMPT && rank.board.count(0) > 0);
        });
        (0..2).for_each(|_| rank.meet());
    });
}
