//! Threads share the cliques of one cache, and leave nothing behind.

#[path = "../../../examples/cliques.rs"]
mod example;

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Barrier, mpsc};
use std::thread::{scope, sleep};
use std::time::Duration;

use fishplate::{CliqueCache, Error, ErrorKind, Settings, UniqueId};

use super::{
    PAIR, ask, assert_fails, cache_of, check, on_both_rails, on_rails_and_hosts, uncalled,
};
use crate::common::scenarios::joining::shared_id;
use crate::common::{Job, Rail, sleep_until};

fn listed(cache: &CliqueCache) -> Vec<Vec<u64>> {
    cache.live().iter().map(|clique| clique.ids().to_vec()).collect()
}

#[test]
fn bad_devices_and_lists_are_refused() {
    Job::new(Rail::Shm, 1).run(|rank| {
        let new = |devices: &[_]| CliqueCache::new(Settings::from_env()?, devices.to_vec());
        let (cache, invalid) = (cache_of(rank, 2), ErrorKind::InvalidArgument);
        assert_fails(new(&[]), invalid, "at least one");
        assert_fails(new(&[(3, 1), (3, 2)]), invalid, "local device 3 is given twice");
        assert_fails(new(&[(0, 7), (1, 7)]), invalid, "the global id 7");
        assert_fails(cache.acquire(&[], uncalled), invalid, "not 0");
        assert_fails(cache.acquire(&Vec::from_iter(0..70_000), uncalled), invalid, "not 70000");
        assert_fails(cache.acquire(&[0, 5, 5], uncalled), invalid, "repeats device 5");
        assert_fails(cache.acquire(&[4, 5], uncalled), invalid, "local devices, [0, 1]");
        let nested = |ids: &[u64]| cache.acquire(ids, uncalled).and_then(|_| UniqueId::new());
        assert_fails(cache.acquire(&[0], nested), invalid, "its own callback");
        assert!(cache.live().is_empty());
    });
}

/// Eight threads in each process ask at once, for a list that leaves one local device out.
#[test]
fn threads_share_one_clique_until_the_last_drops_it() {
    on_both_rails(2, |rank| {
        let (cache, ids, calls) = (cache_of(rank, 3), [12, 0, 10, 2], AtomicU32::new(0));
        let unique_id = |asked: &[u64]| {
            assert_eq!((asked, calls.fetch_add(1, SeqCst)), (&ids[..], 0));
            Ok(shared_id(rank, 0))
        };
        let mut users = scope(|scope| {
            let threads = [(); 8].map(|()| scope.spawn(|| cache.acquire(&ids, unique_id)));
            Vec::from(threads.map(|thread| thread.join().unwrap().unwrap()))
        });
        assert!(users.iter().all(|user| Arc::ptr_eq(user, &users[0])));
        assert!(users[0].group(1).is_none());
        assert_eq!(users[0].group(2).unwrap().rank(), [3, 0][rank.number as usize]);
        users.truncate(1);
        assert_eq!(listed(&cache), [ids]);
        assert!(Arc::ptr_eq(&cache.acquire(&ids, uncalled).unwrap(), &users[0]));
        rank.meet();
        check(&users[0]);
        users.clear();
        assert!(cache.live().is_empty());
    });
}

/// The callback ends only once the other threads have had time to start waiting.
#[test]
fn a_failed_callback_reaches_all_waiters_and_is_not_cached() {
    Job::new(Rail::Shm, 1).run(|rank| {
        let cache = cache_of(rank, 2);
        for (panics, kind, words) in
            [(false, ErrorKind::Unreachable, "no store"), (true, ErrorKind::Cancelled, "panicked")]
        {
            let has_begun = Barrier::new(4);
            let failing = |_: &[u64]| {
                has_begun.wait();
                sleep(Duration::from_millis(400));
                if panics {
                    std::panic::resume_unwind(Box::new(()));
                }
                Err(Error::new(kind, words))
            };
            scope(|scope| {
                for _ in 0..3 {
                    scope.spawn(|| {
                        has_begun.wait();
                        assert_fails(cache.acquire(&[1, 0], uncalled), kind, words);
                    });
                }
                match scope.spawn(|| cache.acquire(&[1, 0], failing)).join() {
                    Ok(result) => assert_fails(result, ErrorKind::Unreachable, "no store"),
                    Err(_) => assert!(panics),
                }
            });
            check(&cache.acquire(&[1, 0], |_| UniqueId::new()).unwrap());
        }
    });
}

/// One clique is stuck in its callback and another in its join, on the devices that a third then uses.
#[test]
fn making_one_clique_blocks_no_other() {
    on_both_rails(2, |rank| {
        let cache = &cache_of(rank, 2);
        if rank.number == 1 {
            let id = shared_id(rank, 0);
            rank.meet();
            return check(&cache.acquire(&PAIR, |_| Ok(id)).unwrap());
        }
        let (begun, (release, released)) = (&Barrier::new(3), mpsc::channel());
        scope(|scope| {
            let stuck = move |_: &[u64]| {
                begun.wait();
                released.recv().unwrap()
            };
            let early = |_: &[u64]| {
                begun.wait();
                Ok(shared_id(rank, 0))
            };
            scope.spawn(move || check(&cache.acquire(&[0, 1], stuck).unwrap()));
            scope.spawn(move || check(&cache.acquire(&PAIR, early).unwrap()));
            begun.wait();
            for _ in 0..5 {
                let clique = cache.acquire(&[1, 0], |_| UniqueId::new()).unwrap();
                check(&clique);
                assert_eq!(listed(cache), [[1, 0]]);
            }
            release.send(UniqueId::new()).unwrap();
            rank.meet();
        });
    });
}

/// Each process starts a thread for each of its lists, in an order of its own.
#[test]
fn overlapping_cliques_form_at_once() {
    let lists: [&[u64]; 6] = [
        &[0, 1, 10, 11, 20, 21],
        &[21, 20, 11, 10, 1, 0],
        &[0, 10],
        &[10, 20],
        &[20, 0],
        &[11, 1, 20, 10],
    ];
    on_rails_and_hosts(3, |rank| {
        let (cache, unique_ids) =
            (&cache_of(rank, 2), [0, 1, 2, 3, 4, 5].map(|n| shared_id(rank, n)));
        let mut own: Vec<_> = lists.into_iter().zip(unique_ids).collect();
        own.rotate_left(2 * rank.number as usize);
        own.retain(|(ids, _)| ids.iter().any(|id| id / 10 == u64::from(rank.number)));
        let held = std::sync::Mutex::new(Vec::new());
        scope(|scope| {
            for (ids, unique_id) in &own {
                scope.spawn(|| {
                    let clique = cache.acquire(ids, |_| Ok(*unique_id)).unwrap();
                    (0..10).for_each(|_| check(&clique));
                    held.lock().unwrap().push(clique);
                });
            }
        });
        assert_eq!(cache.live().len(), own.len());
        rank.meet();
    });
}

#[test]
fn an_id_that_is_used_for_two_lists_is_a_mismatch() {
    Job::new(Rail::Shm, 2).run(|rank| {
        let outcome = ask(&cache_of(rank, 1), rank, [&[0, 11], &[1, 10]][rank.number as usize], 0);
        assert_fails(outcome, ErrorKind::Mismatch, "another list");
    });
}

fn descriptors_and_threads() -> [usize; 2] {
    ["fd", "task"].map(|list| std::fs::read_dir(format!("/proc/self/{list}")).unwrap().count())
}

/// Nothing keeps the processes in step, so each often asks while another still holds the old clique.
#[test]
fn cycles_leak_no_descriptors_or_threads() {
    on_both_rails(3, |rank| {
        let (job, at_first) = (rank.join(), descriptors_and_threads());
        let cache = cache_of(rank, 2).with_grace(rank.rail.hang_time());
        let cycle = || {
            let ids = [0, 10, 20, 1, 21];
            check(&cache.acquire(&ids, |_| example::share_an_id(&job)).unwrap());
        };
        // A few descriptors come and go with the threads that sleep, but a leak would be one for each cycle.
        let settle_at = |[descriptors, threads]: [usize; 2]| {
            sleep_until(|| {
                let [open, running] = descriptors_and_threads();
                open <= descriptors + 8 && running <= threads
            });
        };
        (0..3).for_each(|_| cycle());
        let warm = descriptors_and_threads();
        (0..50).for_each(|_| cycle());
        settle_at(warm);
        rank.meet();
        drop(cache);
        settle_at(at_first);
        rank.meet();
    });
}

#[test]
fn the_example_succeeds() {
    Job::new(Rail::Shm, 2).run(|_| example::main().unwrap());
}
