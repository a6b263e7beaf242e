//! The short cuts of shared memory must not show.

use crate::common::data::{KIB, pattern};
use crate::common::{Job, Rail};

/// The receiver answers when it has seen only the start of a long message, and the sender follows at once with
/// another. The ranks swap roles, since one of them has the mail first.
#[test]
fn an_early_answer_does_not_free_a_message_being_read() {
    const BYTES: usize = 64 * KIB;
    Job::new(Rail::Shm, 2).run(|rank| {
        let (group, other) = (rank.join(), rank.next());
        let (first, second) = (pattern(BYTES, 1), pattern(BYTES, 2));
        for turn in 0..20 {
            if turn % 2 == rank.number {
                group.recv(&mut [0u8], other, 0).unwrap();
                group.send(&first, other, 1).unwrap();
                rank.meet();
                group.recv(&mut [0u8], other, 0).unwrap();
                group.send(&second, other, 2).unwrap();
                rank.meet();
            } else {
                let receives = [1, 2].map(|tag| group.start_recv(vec![0u8; BYTES], other, tag));
                group.send(&[0u8], other, 0).unwrap();
                rank.meet();
                group.engine().progress();
                group.send(&[0u8], other, 0).unwrap();
                rank.meet();
                assert!(
                    receives.map(|receive| receive.wait().1) == [first.clone(), second.clone()]
                );
            }
        }
    });
}

/// Rank 0 only receives, and every message is there before it asks. Its barrier must still advance, and its
/// callback run.
#[test]
fn ready_receives_do_not_starve_a_collective() {
    Job::new(Rail::Shm, 2).run(|rank| {
        let group = rank.join();
        if rank.number == 1 {
            rank.meet();
            group.barrier().unwrap();
            (0..100).for_each(|_| group.send(&[0u8], 0, 0).unwrap());
            rank.meet();
            return rank.meet();
        }
        let (ended, has_ended) = std::sync::mpsc::channel();
        group.start_barrier().on_complete(move |result, ()| ended.send(result).unwrap());
        rank.meet();
        rank.meet();
        (0..100).for_each(|_| assert_eq!(group.recv(&mut [0u8], 1, 0).unwrap().bytes, 1));
        has_ended.try_recv().unwrap().unwrap();
        rank.meet();
    });
}
