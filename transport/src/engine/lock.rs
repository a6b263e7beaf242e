//! A lock that costs its usual holder no atomic instruction.
//!
//! A locked instruction waits for all earlier stores, and after a send those are on their way to another
//! core. So a thread that takes the lock many times running becomes its favourite, and from then on enters
//! by setting a flag. Any other thread takes the mutex, ends the favour and waits for that flag to clear.

use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicUsize, compiler_fence};
use std::sync::{Mutex, MutexGuard};

use crate::os::{fence, lock};
#[cfg(loom)]
use crate::this_thread;

/// Ending a favour costs about as much as this many trips through the mutex.
const STREAK_FOR_FAVOUR: u32 = if cfg!(loom) { 2 } else { 64 };
/// Threads beyond this many are never favoured. Seat 0 is nobody's.
const SEATS: usize = 64;

pub(crate) struct BiasedLock<T> {
    favourite: AtomicU8,
    /// A seat never changes hands, so a former favourite's late store cannot clear another's flag.
    seats: [Seat; SEATS],
    /// It is written only in a forked child, before that has a second thread.
    streak: UnsafeCell<Mutex<Streak>>,
    held_mutex: UnsafeCell<Option<MutexGuard<'static, Streak>>>,
    value: UnsafeCell<T>,
    /// The value is a copy of a parent's, which may have been changing. `disown` is to make it safe to use.
    is_copied: AtomicBool,
    disown: fn(&mut T),
}

#[derive(Default)]
struct Seat {
    thread: AtomicUsize,
    inside: AtomicBool,
}

#[derive(Default)]
struct Streak {
    thread: usize,
    length: u32,
}

// SAFETY: only the holder of the one `Guard` reaches the cells.
unsafe impl<T: Send> Sync for BiasedLock<T> {}
// SAFETY: `held_mutex` is empty unless a `Guard` borrows the lock.
unsafe impl<T: Send> Send for BiasedLock<T> {}

pub(crate) struct Guard<'a, T> {
    lock: &'a BiasedLock<T>,
    /// The favourite's seat. Without one, the lock keeps the mutex's guard for us, so that this fits in
    /// two registers.
    seat: Option<&'a Seat>,
    stays_on_its_thread: PhantomData<MutexGuard<'a, Streak>>,
}

/// A number other than 0 that no other live thread has.
#[cfg(not(loom))]
#[inline(always)]
fn this_thread() -> usize {
    let thread: usize;
    // SAFETY: both only read the thread pointer.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("mov {}, fs:0", out(reg) thread, options(nostack, pure, readonly, preserves_flags));
        #[cfg(not(target_arch = "x86_64"))]
        {
            thread = libc::pthread_self() as usize;
        }
    }
    thread
}

impl<T> BiasedLock<T> {
    pub fn new(value: T, disown: fn(&mut T)) -> Self {
        Self {
            favourite: AtomicU8::new(0),
            seats: std::array::from_fn(|_| Seat::default()),
            streak: UnsafeCell::default(),
            held_mutex: UnsafeCell::new(None),
            value: UnsafeCell::new(value),
            is_copied: AtomicBool::new(false),
            disown,
        }
    }

    /// Frees the lock in a forked child, and has its next holder call `disown`. The favourite pays nothing for that.
    ///
    /// # Safety
    /// The process must have no other thread.
    pub unsafe fn handle_fork(&self) {
        self.favourite.store(0, Relaxed);
        self.seats.iter().for_each(|seat| seat.inside.store(false, Relaxed));
        self.is_copied.store(true, Relaxed);
        // SAFETY: whoever held the mutex does not exist here.
        unsafe {
            self.streak.get().write(Mutex::default());
            self.held_mutex.get().write(None);
        }
    }

    /// The calling thread must not hold the lock already.
    #[inline(always)]
    pub fn lock(&self) -> Guard<'_, T> {
        let favourite = self.favourite.load(Relaxed);
        let seat = &self.seats[usize::from(favourite) % SEATS];
        if seat.thread.load(Relaxed) == this_thread() {
            assert!(!seat.inside.load(Relaxed), "the engine was entered from within itself");
            seat.inside.store(true, Relaxed);
            // Pairs with `fence::all_threads` in `exclude`: either we see the favour end, or it sees us.
            compiler_fence(SeqCst);
            if self.favourite.load(Acquire) == favourite {
                return Guard { lock: self, seat: Some(seat), stays_on_its_thread: PhantomData };
            }
            seat.inside.store(false, Release);
        }
        self.lock_and_count()
    }

    #[cold]
    #[inline(never)]
    fn lock_and_count(&self) -> Guard<'_, T> {
        let (thread, mut streak) = (this_thread(), self.exclude());
        let length = if streak.thread == thread { streak.length.saturating_add(1) } else { 1 };
        *streak = Streak { thread, length };
        let mut guard = self.hold(streak);
        if self.is_copied.load(Relaxed) {
            self.is_copied.store(false, Relaxed);
            (self.disown)(&mut guard);
        }
        guard
    }

    /// Takes the lock for a thread that should never become the favourite.
    pub fn lock_as_guest(&self) -> Guard<'_, T> {
        let mut streak = self.exclude();
        // A driver whose streak had already earned it the favour gets that back with its next call.
        streak.length = streak.length.min(STREAK_FOR_FAVOUR - 1);
        self.hold(streak)
    }

    /// Whether the favourite was inside a moment ago.
    pub fn seems_held(&self) -> bool {
        self.seats[usize::from(self.favourite.load(Relaxed))].inside.load(Relaxed)
    }

    fn hold<'a>(&'a self, mutex: MutexGuard<'a, Streak>) -> Guard<'a, T> {
        // SAFETY: the mutex gives us the cell, and the `Guard` empties it before its borrow ends.
        unsafe {
            *self.held_mutex.get() =
                Some(std::mem::transmute::<MutexGuard<'a, _>, MutexGuard<'static, _>>(mutex))
        };
        Guard { lock: self, seat: None, stays_on_its_thread: PhantomData }
    }

    /// # Safety
    /// The caller must be the guard that `hold` made.
    #[cold]
    #[inline(never)]
    unsafe fn release_mutex(&self) {
        // SAFETY: the mutex is held until its guard has left the cell.
        let Some(streak) = (unsafe { (*self.held_mutex.get()).take() }) else { return };
        // The favour starts only now, or its holder could enter a second time.
        if streak.length == STREAK_FOR_FAVOUR && fence::is_available() {
            let is_free =
                |seat: &usize| [0, streak.thread].contains(&self.seats[*seat].thread.load(Relaxed));
            if let Some(seat) = (1..SEATS).find(is_free) {
                self.seats[seat].thread.store(streak.thread, Relaxed);
                self.favourite.store(seat as u8, Relaxed);
            }
        }
    }

    fn exclude(&self) -> MutexGuard<'_, Streak> {
        // SAFETY: see the field.
        let streak = lock(unsafe { &*self.streak.get() });
        let favourite = usize::from(self.favourite.load(Relaxed));
        if favourite != 0 {
            self.favourite.store(0, Relaxed);
            fence::all_threads();
            while self.seats[favourite].inside.load(Acquire) {
                std::thread::yield_now();
            }
        }
        streak
    }
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: this is the only guard.
        unsafe { &*self.lock.value.get() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: this is the only guard.
        unsafe { &mut *self.lock.value.get() }
    }
}

impl<T> Drop for Guard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        match self.seat {
            Some(seat) => seat.inside.store(false, Release),
            // SAFETY: a guard without a seat came from `hold`.
            None => unsafe { self.lock.release_mutex() },
        }
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    /// Threads take turns in streaks long enough to be favoured, while a guest keeps interrupting.
    #[test]
    fn no_increment_is_lost_as_the_favour_moves() {
        let lock = BiasedLock::new(0u64, |_| {});
        let increment = |mut count: Guard<'_, u64>| *count = std::hint::black_box(*count) + 1;
        std::thread::scope(|scope| {
            for _ in 0..3 {
                scope.spawn(|| (0..1_000_000).for_each(|_| increment(lock.lock())));
            }
            (0..2_000).for_each(|_| increment(lock.lock_as_guest()));
        });
        assert_eq!(*lock.lock(), 3_002_000);
    }
}
