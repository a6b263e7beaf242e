//! One thread at a time holds the lock, and sees what the one before did. Two entries in a row earn the favour.

use std::model::{check, use_membarrier};
use std::sync::Arc;
use std::thread;

use loom::cell::Cell;

use crate::lock::{BiasedLock, Guard};

type Lock = BiasedLock<Cell<u32>>;

fn increment(count: Guard<'_, Cell<u32>>) {
    count.set(count.get() + 1);
}

/// The favourite enters twice while `other` runs.
fn contend(other: fn(&Lock), increments: u32) {
    check(5, move || {
        use_membarrier();
        let lock = Arc::new(Lock::new(Cell::new(0), |_| {}));
        (0..2).for_each(|_| increment(lock.lock()));
        let theirs = lock.clone();
        let other = thread::spawn(move || other(&theirs));
        (0..2).for_each(|_| increment(lock.lock()));
        other.join().unwrap();
        assert_eq!(lock.lock().get(), 4 + increments);
    });
}

#[test]
fn a_guest_excludes_the_favourite() {
    contend(|lock| increment(lock.lock_as_guest()), 1);
}

#[test]
fn the_favour_moves() {
    contend(|lock| (0..3).for_each(|_| increment(lock.lock())), 3);
}
