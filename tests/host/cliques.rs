//! The clique cache: sharing among threads, and asking again among processes.

#[path = "../../examples/cliques.rs"]
mod example;

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Barrier, mpsc};
use std::thread::{scope, sleep};
use std::time::Duration;

use fishplate::{Clique, CliqueCache, Error, ErrorKind, Op, Result, Settings, UniqueId};

use crate::common::scenarios::joining::shared_id;
use crate::common::{Job, Rail, Rank, sleep_until};

const SHORT_GRACE: Duration = Duration::from_millis(200);
/// Well beyond the short grace and the pauses between two looks.
const LATE: Duration = Duration::from_millis(900);
const PAIR: [u64; 2] = [0, 10];

fn on_both_rails(size: u32, part: impl Fn(&Rank)) {
    for rail in [Rail::Shm, Rail::Tcp] {
        Job::new(rail, size).run(&part);
    }
}

fn on_rails_and_hosts(size: u32, part: impl Fn(&Rank)) {
    on_both_rails(size, &part);
    Job::new(Rail::Hosts, size).run(part);
}

/// A process's devices have the global ids `10 * rank + ordinal`.
fn cache_of(rank: &Rank, devices: u32) -> CliqueCache {
    let devices = (0..devices).map(|ordinal| (ordinal, u64::from(10 * rank.number + ordinal)));
    CliqueCache::new(Settings::from_env().unwrap(), devices).unwrap()
}

fn hasty_cache_of(rank: &Rank) -> CliqueCache {
    cache_of(rank, 1).with_grace(SHORT_GRACE)
}

/// Asks with the id in `note`, which the last process makes if its callback is called.
fn ask(cache: &CliqueCache, rank: &Rank, ids: &[u64], note: usize) -> Result<Arc<Clique>> {
    cache.acquire(ids, |_| Ok(shared_id(rank, note)))
}

fn uncalled(ids: &[u64]) -> Result<UniqueId> {
    panic!("the callback was called for {ids:?}")
}

/// Every local device gathers all ranks' global ids.
fn check(clique: &Clique) {
    scope(|scope| {
        for (ordinal, group) in clique.groups() {
            scope.spawn(move || {
                let mut ids = vec![0; clique.ids().len()];
                ids[group.rank() as usize] = clique.ids()[group.rank() as usize];
                assert_eq!(ids[group.rank() as usize] % 10, u64::from(ordinal));
                group.allreduce(&mut ids, Op::Sum).unwrap();
                assert_eq!(ids, clique.ids());
            });
        }
    });
}

/// A clique that all processes have made, used and still hold.
fn used(cache: &CliqueCache, rank: &Rank, ids: &[u64], note: usize) -> Arc<Clique> {
    let clique = ask(cache, rank, ids, note).unwrap();
    check(&clique);
    rank.meet();
    clique
}

fn listed(cache: &CliqueCache) -> Vec<Vec<u64>> {
    cache.live().iter().map(|clique| clique.ids().to_vec()).collect()
}

#[track_caller]
fn assert_fails<T>(result: Result<T>, kind: ErrorKind, words: &str) {
    let error = result.err().expect("it succeeded");
    assert!(error.kind() == kind && error.to_string().contains(words), "{error:?}");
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

/// The first time, the other process waits beyond the grace for a second try. Later, it does not.
#[test]
fn a_callback_fails_in_one_process() {
    Job::new(Rail::Shm, 2).run(|rank| {
        let cache = hasty_cache_of(rank);
        let fail = || {
            let result = cache.acquire(&PAIR, |_| Err(Error::invalid("no store")));
            assert_fails(result, ErrorKind::InvalidArgument, "no store");
        };
        if rank.number == 0 {
            fail();
            sleep(LATE);
        }
        drop(used(&cache, rank, &PAIR, 0));
        rank.meet();
        match rank.number {
            0 => fail(),
            _ => assert_fails(ask(&cache, rank, &PAIR, 1), ErrorKind::TimedOut, "devices [0]"),
        }
        rank.meet();
    });
}

/// One process is late by more than the grace for the first clique, and the other for the second.
#[test]
fn once_all_have_dropped_it_a_process_may_be_late() {
    on_both_rails(2, |rank| {
        // The processes differ in their devices, and in how often they ask.
        let cache = cache_of(rank, 1 + rank.number).with_grace(SHORT_GRACE);
        for round in 0..2 {
            if rank.number == round ^ u32::from(rank.rail == Rail::Tcp) {
                sleep(LATE);
            }
            let clique = ask(&cache, rank, &[0, 10, 11], round as usize).unwrap();
            (0..rank.number).for_each(|_| drop(cache.acquire(&[0, 10, 11], uncalled).unwrap()));
            rank.meet();
            check(&clique);
            drop(clique);
            rank.meet();
        }
    });
}

#[test]
fn a_used_id_is_an_error() {
    on_both_rails(2, |rank| {
        let (cache, id) = (hasty_cache_of(rank), shared_id(rank, 0));
        check(&cache.acquire(&PAIR, |_| Ok(id)).unwrap());
        rank.meet();
        let error = cache.acquire(&PAIR, |_| Ok(id)).unwrap_err();
        let text = error.to_string();
        assert!(text.contains("serves one group") || text.contains("did not come"), "{text}");
        rank.meet();
    });
}

#[test]
fn different_ids_are_an_error_when_asking_again() {
    Job::new(Rail::Shm, 2).run(|rank| {
        let cache = hasty_cache_of(rank);
        drop(used(&cache, rank, &PAIR, 0));
        rank.meet();
        assert_fails(
            cache.acquire(&PAIR, |_| UniqueId::new()),
            ErrorKind::TimedOut,
            "did not come",
        );
        rank.meet();
    });
}

/// Process 0 asks again, twice. Of the rest, one holds on and none asks.
#[test]
fn a_process_that_holds_on_is_named() {
    on_rails_and_hosts(4, |rank| {
        let (cache, ids) = (hasty_cache_of(rank), [0, 10, 20, 30]);
        let held = Some(ask(&cache, rank, &ids, 0).unwrap()).filter(|_| rank.number == 3);
        rank.meet();
        for _ in (0..2).filter(|_| rank.number == 0) {
            let outcome = cache.acquire(&ids, uncalled);
            assert_fails(outcome, ErrorKind::TimedOut, "device 30 still held");
        }
        rank.meet();
        drop(held);
        let cache = cache.with_grace(rank.rail.hang_time());
        used(&cache, rank, &ids, 1);
    });
}

/// Process 1 drops it and never asks again. Process 0 asks while it holds the failed one.
#[test]
fn a_holder_is_not_kept_waiting_by_a_leaver() {
    on_both_rails(2, |rank| {
        let cache = hasty_cache_of(rank);
        if let Some(held) = Some(used(&cache, rank, &PAIR, 0)).filter(|_| rank.number == 0) {
            sleep_until(|| held.failure().is_some());
            assert!(cache.live().is_empty());
            assert_fails(cache.acquire(&PAIR, uncalled), ErrorKind::TimedOut, "still held");
        }
        rank.meet();
    });
}

/// Process 1's second ask gets the old clique. By the time of process 0's, both have dropped that. The error
/// evens them out, so process 1 may then be late.
#[test]
fn an_ask_that_got_the_old_clique_is_not_waited_for() {
    for (rail, uses_it) in [(Rail::Shm, true), (Rail::Tcp, false)] {
        Job::new(rail, 2).run(|rank| {
            let cache = hasty_cache_of(rank);
            let first = used(&cache, rank, &PAIR, 0);
            let second = (rank.number == 1).then(|| cache.acquire(&PAIR, uncalled).unwrap());
            rank.meet();
            drop(first);
            if let Some(second) = second.filter(|_| uses_it) {
                assert_fails(second.group(0).unwrap().barrier(), ErrorKind::Closed, "rank 0");
            }
            rank.meet();
            if rank.number == 0 {
                assert_fails(cache.acquire(&PAIR, uncalled), ErrorKind::TimedOut, "device 10 has");
            }
            rank.meet();
            sleep(LATE * rank.number);
            used(&cache, rank, &PAIR, 1);
        });
    }
}

/// Both still hold the failed clique as they make the next.
#[test]
fn a_failed_clique_is_replaced() {
    on_both_rails(2, |rank| {
        let (cache, ids) = (cache_of(rank, 2), [0, 10, 1, 11]);
        let old = used(&cache, rank, &ids, 0);
        if rank.number == 0 {
            old.abort();
        }
        sleep_until(|| cache.live().is_empty());
        let new = used(&cache, rank, &ids, 1);
        drop(old);
        assert!(Arc::ptr_eq(&cache.acquire(&ids, uncalled).unwrap(), &new));
        rank.meet();
    });
}

/// Process 1 is killed. Process 0's first ask says so, and its second waits for process 2 to bring device 10.
#[test]
fn a_dead_process_is_named_and_can_be_replaced() {
    on_both_rails(3, |rank| {
        let device = [(0, PAIR[usize::from(rank.number > 0)])];
        let cache = CliqueCache::new(Settings::from_env().unwrap(), device).unwrap();
        let (cache, ids) = (cache.with_grace(SHORT_GRACE), [0, 1].map(|n| shared_id(rank, n)));
        if rank.number == 2 {
            rank.board.await_count(1, 1);
            sleep(LATE);
        } else {
            let old = cache.acquire(&PAIR, |_| Ok(ids[0])).unwrap();
            rank.board.raise(0);
            rank.board.await_count(0, 2);
            if rank.number == 1 {
                rank.die();
            }
            sleep_until(|| old.failure().is_some());
            drop(old);
            let outcome = cache.acquire(&PAIR, |_| Ok(ids[1]));
            assert_fails(outcome, ErrorKind::TimedOut, "device 10 has ended");
            rank.board.raise(1);
        }
        check(&cache.acquire(&PAIR, |_| Ok(ids[1])).unwrap());
    });
}

/// Processes ask, use, hold and drop as they please. Whatever the interleaving, each ends with a clique that
/// works by trying again, and no ask or collective waits for the timeout.
#[test]
fn unruly_processes_find_each_other() {
    on_rails_and_hosts(3, |rank| {
        let (cache, ids) = (hasty_cache_of(rank), [0, 10, 20]);
        let mut held = Some(used(&cache, rank, &ids, 0));
        for round in 1..8 {
            let habit = (round * (rank.number + 1) + rank.number) % 4;
            sleep(Duration::from_millis(u64::from(habit * round % 3)));
            // One process at least lets go, so the old clique cannot work.
            let old = held.take().filter(|_| round % 3 != rank.number && habit < 3);
            held = std::iter::repeat_with(|| ask(&cache, rank, &ids, round as usize))
                .flatten()
                .find(|clique| clique.group(0).unwrap().barrier().is_ok());
            assert!(old.is_none_or(|old| old.failure().is_some()));
            check(held.as_ref().unwrap());
            rank.meet();
        }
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
