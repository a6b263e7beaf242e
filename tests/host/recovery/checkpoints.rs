//! What checkpoints keep, and when the program's own functions are called.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;

use fishplate::{ErrorKind, Group, Op};

use crate::common::children::die;
use crate::common::errors::assert_names;
use crate::common::{Job, Rail};

#[test]
fn a_replay_skips_prepare_and_only_a_recovery_saves_a_lazy_model() {
    static SAVES: AtomicU32 = AtomicU32::new(0);
    Job::new(Rail::Chosen, 2).run(|rank| {
        rank.run_tracked(|attempt| {
            let group = Group::join().unwrap();
            // What a restarted root draws is replaced with what it drew before.
            let mut drawn = [7 + attempt];
            group.broadcast(&mut drawn, 1).unwrap();
            assert_eq!(drawn, [7]);
            let saved = group.load_checkpoint().unwrap();
            assert_eq!(
                saved.map(|it| (it.version(), it.global().to_vec())),
                (attempt > 0).then(|| (2, vec![1]))
            );
            for version in group.version() as u8..4 {
                for step in 0..2 {
                    let (mut data, mut has_prepared) = ([0u8], false);
                    group
                        .allreduce_prepared(&mut data, Op::Sum, |data| {
                            (data[0], has_prepared) = (3, true)
                        })
                        .unwrap();
                    assert_eq!((data, has_prepared), ([6], (attempt, version, step) != (1, 2, 0)));
                    if (rank.number, attempt, version) == (1, 0, 2) {
                        rank.board.await_count(0, 1);
                        die();
                    } else if version == 2 {
                        rank.board.raise(0);
                    }
                }
                group
                    .lazy_checkpoint(move || Ok(vec![version + SAVES.fetch_add(1, SeqCst) as u8]))
                    .unwrap();
            }
            assert_names(
                &group.checkpoint(&[], &[1]).unwrap_err(),
                ErrorKind::InvalidArgument,
                &["lazy"],
            );
            group.leave();
            assert_eq!(SAVES.load(SeqCst), 1 - rank.number);
        });
    });
}

#[test]
fn checkpoints_work_without_recovery() {
    Job::new(Rail::Chosen, 2).run(|rank| {
        let group = rank.join();
        assert!(!group.recovers() && group.load_checkpoint().unwrap().is_none());
        group.checkpoint(b"all", &[rank.number as u8]).unwrap();
        let saved = group.load_checkpoint().unwrap().unwrap();
        group.lazy_checkpoint(|| Ok(b"later".to_vec())).unwrap();
        assert_eq!(
            (saved.version(), saved.global(), saved.local()),
            (1, &b"all"[..], &[rank.number as u8][..])
        );
        assert_eq!(
            (group.version(), group.load_checkpoint().unwrap().unwrap().global()),
            (2, &b"later"[..])
        );
    });
}
