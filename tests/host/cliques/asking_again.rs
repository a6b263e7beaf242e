//! Processes ask for a clique that they, or some of them, have had before.

use std::sync::Arc;
use std::thread::sleep;
use std::time::Duration;

use fishplate::{Clique, CliqueCache, Error, ErrorKind, Settings, UniqueId};

use super::{
    PAIR, ask, assert_fails, cache_of, check, on_both_rails, on_rails_and_hosts, uncalled,
};
use crate::common::scenarios::joining::shared_id;
use crate::common::{Job, Rail, Rank, sleep_until};

const SHORT_GRACE: Duration = Duration::from_millis(200);

/// Well beyond the short grace and the pauses between two looks.
const LATE: Duration = Duration::from_millis(900);

fn hasty_cache_of(rank: &Rank) -> CliqueCache {
    cache_of(rank, 1).with_grace(SHORT_GRACE)
}

/// A clique that all processes have made, used and still hold.
fn used(cache: &CliqueCache, rank: &Rank, ids: &[u64], note: usize) -> Arc<Clique> {
    let clique = ask(cache, rank, ids, note).unwrap();
    check(&clique);
    rank.meet();
    clique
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
