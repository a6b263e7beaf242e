//! A hit gives a registration of the pages that are there now, which lives for as long as its handle.

use std::convert::Infallible;
use std::model::check;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::thread;

use loom::cell::Cell;

use crate::watch::Watcher;
use crate::{Access, Cache, Config, Registrar};

/// No other set of rights is looked at for these.
const ALL: Access = Access::from_index(Access::SETS - 1);
const FIRST: Range<usize> = 1 << 16..2 << 16;
const SECOND: Range<usize> = 2 << 16..3 << 16;

#[derive(Default)]
struct Card {
    /// How often `FIRST` has been given new pages.
    remaps: AtomicU32,
}

/// Loom checks that each use lies between its making and its drop.
struct Registration(Cell<(usize, u32)>);

// SAFETY: loom panics on a race.
unsafe impl Sync for Registration {}

impl Drop for Registration {
    fn drop(&mut self) {
        self.0.set((0, 0));
    }
}

impl Registrar for Card {
    type Registration = Registration;
    type Error = Infallible;

    fn register(&self, pages: Range<usize>, _: Access) -> Result<Registration, Infallible> {
        Ok(Registration(Cell::new((pages.start, self.remaps.load(Relaxed)))))
    }
}

/// Returns how many remaps the registration has seen.
fn touch(cache: &Cache<Card>, pages: Range<usize>) -> u32 {
    let (start, remaps) = cache.get(pages.start, pages.len(), ALL).unwrap().0.get();
    assert_eq!(start, pages.start);
    remaps
}

/// Runs both on a cache of one region, which is `FIRST`.
fn race(preemptions: usize, one: fn(&Cache<Card>), other: fn(&Cache<Card>)) {
    check(preemptions, move || {
        let config = Config { bytes_max: usize::MAX, regions_max: 1, watch: true };
        let cache = Arc::new(Cache::with_config(Card::default(), config));
        touch(&cache, FIRST);
        let theirs = cache.clone();
        let other = thread::spawn(move || other(&theirs));
        one(&cache);
        other.join().unwrap();
    });
}

fn remap(cache: &Cache<Card>) {
    Watcher::shared().unwrap().unmap(FIRST, || cache.registrar().remaps.store(1, Release));
}

fn use_new_pages(cache: &Cache<Card>) {
    while cache.registrar().remaps.load(Acquire) == 0 {
        thread::yield_now();
    }
    assert_eq!(touch(cache, FIRST), 1, "a stale hit");
}

#[test]
fn a_reused_address_misses() {
    race(3, use_new_pages, remap);
}

#[test]
fn it_misses_while_another_thread_applies_the_log() {
    race(3, use_new_pages, |cache| {
        remap(cache);
        cache.drop_stale();
    });
}

#[test]
fn a_hit_races_with_the_reuse_of_its_slot() {
    race(3, |cache| _ = touch(cache, FIRST), |cache| _ = touch(cache, SECOND));
}

#[test]
fn a_hit_finds_what_another_thread_has_just_registered() {
    race(3, |cache| _ = touch(cache, SECOND), |cache| _ = touch(cache, SECOND));
}
