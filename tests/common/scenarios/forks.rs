//! A program that forks.

use std::os::fd::{AsFd, AsRawFd};
use std::time::Instant;

use fishplate::{Error, ErrorKind, Group, Handle, ListenComm, Op, RecvComm, Rendezvous, SendComm};

use super::comms::connect_pair;
use crate::common::children::fork;
use crate::common::errors::assert_names;
use crate::common::{Job, Rail, Rank};

/// The child outlives its parent, and waits for the other rank to have noticed. A listener must be gone too.
pub fn a_child_does_not_keep_its_dead_parent_alive(rail: Rail) {
    Job::new(rail, 2).run(|rank| {
        let domain = rank.domain();
        let (_sender, receiver) = connect_pair(rank, &domain, 0);
        if rank.number == 1 {
            let listener = domain.listen().unwrap();
            rank.board.post(1, &listener.handle().to_bytes());
            fork(|| {
                rank.board.raise(0);
                rank.board.await_count(1, 1);
            });
            rank.board.await_count(0, 1);
            rank.die();
        }
        let deadline = Instant::now() + rail.hang_time() / 4;
        let received = receiver.start_recv(vec![0u8], 0).with_deadline(deadline).wait().0;
        let handle = Handle::from_bytes(&rank.board.read(1)).unwrap();
        let connected = rank.domain().connect(&handle).with_deadline(deadline).wait();
        rank.board.raise(1);
        assert_names(&received.unwrap_err(), ErrorKind::PeerFailed, &["process"]);
        assert_names(&connected.err().unwrap(), ErrorKind::PeerFailed, &["cannot connect"]);
    });
}

/// Each rank's child tries all that it has inherited, closes its descriptors and opens others, drops it all, and
/// joins a group of the children. The parents then go on with what they had started.
pub fn a_child_gets_errors_and_makes_its_own_domain(rail: Rail) {
    Job::new(rail, 2).run(|rank| {
        let group = rank.join();
        let domain = group.domain().clone();
        let (listener, (sender, receiver)) =
            (domain.listen().unwrap(), connect_pair(rank, &domain, 0));
        let mut shared = group.alloc::<u32>(10_000).unwrap();
        shared.fill(7);
        // So many calls make this thread the favourite of the engine's lock.
        (0..100).for_each(|_| group.barrier().unwrap());
        let [mut waited_for, mut dropped] =
            [0, 1].map(|tag| Some(group.start_recv(vec![0u8], rank.previous(), tag)));
        let child = fork(|| {
            assert_all_calls_fail(rank, &group, &listener, (&sender, &receiver));
            assert_blames_the_fork(&waited_for.take().unwrap().wait().0.unwrap_err());
            drop(dropped.take());
            group.abort();
            sender.close();
            listener.close();
            assert!(!domain.engine().progress());
            let number = domain.engine().as_fd().as_raw_fd();
            // SAFETY: the number is the library's, which must not rely on it here. Each is read once, in a process
            // that never drops the original.
            unsafe {
                assert_eq!(libc::dup2(0, number), number);
                drop((std::ptr::read(&shared), std::ptr::read(&group), std::ptr::read(&listener)));
                drop((std::ptr::read(&sender), std::ptr::read(&receiver), std::ptr::read(&domain)));
                assert_ne!(
                    libc::fcntl(number, libc::F_GETFD),
                    -1,
                    "a file of the child's was closed"
                );
            }
            let (own, mut sum) = (Group::join().unwrap(), [1u32]);
            (0..5).for_each(|_| own.allreduce(&mut sum, Op::Sum).unwrap());
            assert_eq!(sum, [32]);
        });
        assert_eq!(child.wait(), 0);
        group.allreduce(&mut shared, Op::Sum).unwrap();
        assert!(shared.iter().all(|value| *value == 14));
        for (tag, receive) in (0..).zip([waited_for, dropped]) {
            group.send(&[9u8], rank.next(), tag).unwrap();
            assert_eq!(receive.unwrap().wait().1, [9]);
        }
        sender.send(&[1u8], 0).unwrap();
        receiver.recv(&mut [0u8], 0).unwrap();
        domain.connect(&listener.handle()).wait().unwrap();
    });
}

fn assert_all_calls_fail(
    rank: &Rank,
    group: &Group,
    listener: &ListenComm,
    (sender, receiver): (&SendComm, &RecvComm),
) {
    let domain = group.domain();
    let errors: [Option<Error>; _] = [
        group.send(&[1u8], rank.next(), 0).err(),
        group.recv(&mut [0u8], None, 0).err(),
        group.allreduce(&mut [1u32], Op::Sum).err(),
        group.start_barrier().wait().0.err(),
        group.failure(),
        sender.send(&[1u8], 0).err(),
        receiver.recv(&mut [0u8], 0).err(),
        listener.accept().err(),
        domain.listen().err(),
        domain.connect(&listener.handle()).wait().err(),
        domain.alloc::<u8>(1).err(),
        domain.expose(vec![0u8]).err(),
        Group::join_on(domain, Rendezvous::from_env().unwrap()).err(),
    ];
    for (index, error) in errors.into_iter().enumerate() {
        assert_blames_the_fork(&error.unwrap_or_else(|| panic!("call {index} worked")));
    }
}

#[track_caller]
fn assert_blames_the_fork(error: &Error) {
    assert_names(error, ErrorKind::InvalidArgument, &["forked", "its own"]);
}
