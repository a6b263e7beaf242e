//! Who else wants a waiting thread's core, as the length of its yields tells, and how to wait beside them.
//!
//! - Nobody: spinning is quickest.
//! - Threads that soon give it back, as ranks do that wait for us: spinning only keeps them from running, so we yield.
//! - A hog: each yield loses a time slice, while a thread that has slept is let back in at once. So we nap.

use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};

use super::hogs::Hogs;

/// A yield that takes longer has let another thread run.
const SWITCH_TIME: Duration = Duration::from_nanos(1500);
/// One that takes longer than this, and than a short turn of each rank in a crowd, has lost a time slice.
const SLICE_TIME: Duration = Duration::from_micros(500);
const TURN_TIME: Duration = Duration::from_micros(60);
/// How long a wait spins before it gives way. After a lost slice, most waits should end without.
const SPIN_TIME: Duration = Duration::from_micros(20);
const SPIN_TIME_AFTER_LOSS: Duration = Duration::from_micros(400);
/// The kernel adds its slack of 50 µs. In a sleep on the poller, every post of every peer would wake us.
const NAP_TIME: Duration = Duration::from_micros(1);

/// How many spins, or else yields, [`Looks`] may take.
const SPINS: u32 = 400;
const YIELDS: u32 = 12;

#[derive(Default)]
pub(crate) struct Neighbours {
    /// The most ranks of a group that outnumber the cores, or 0.
    crowd: AtomicU32,
    /// The last yield lost a time slice.
    has_lost: AtomicBool,
    /// There is a crowd, or the last yield let somebody run who soon gave the core back.
    take_turns: AtomicBool,
    /// `hogs` were present at the last look.
    had_hog: AtomicBool,
    /// A thread that finds it taken goes without, since a forked child may find it so for ever.
    hogs: Mutex<Hogs>,
}

impl Neighbours {
    pub fn set_crowded(&self, ranks: u32) {
        self.crowd.fetch_max(ranks, Relaxed);
        self.take_turns.store(true, Relaxed);
    }

    #[inline(always)]
    pub fn allow_spinning(&self) -> bool {
        !self.take_turns.load(Relaxed)
    }

    pub fn spin_time(&self) -> Duration {
        if self.has_lost.load(Relaxed) { SPIN_TIME_AFTER_LOSS } else { SPIN_TIME }
    }

    /// Lets them have the core. Returns whether that was for a moment only.
    #[inline(never)]
    pub fn give_way(&self, now: Instant) -> bool {
        if self.had_hog.load(Relaxed) && self.consult(|hogs| hogs.are_present(now)) {
            std::thread::sleep(NAP_TIME);
            return false;
        }
        std::thread::yield_now();
        let (end, crowd) = (Instant::now(), self.crowd.load(Relaxed));
        let has_lost = end - now >= SLICE_TIME + TURN_TIME * crowd;
        self.take_turns.store(crowd > 0 || (end - now >= SWITCH_TIME && !has_lost), Relaxed);
        self.has_lost.store(has_lost, Relaxed);
        if has_lost {
            let worked = clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default();
            self.consult(|hogs| {
                hogs.handle_loss(now..end, worked);
                hogs.are_present(end)
            });
        }
        !has_lost
    }

    #[cold]
    fn consult(&self, are_present: impl FnOnce(&mut Hogs) -> bool) -> bool {
        let has_hog = self.hogs.try_lock().is_ok_and(|mut hogs| are_present(&mut hogs));
        self.had_hog.store(has_hog, Relaxed);
        has_hog
    }

    #[inline(always)]
    pub fn looks(&self) -> Looks<'_> {
        match self.allow_spinning() {
            true => Looks { pauses_left: SPINS, yields_to: None },
            false => Looks { pauses_left: YIELDS, yields_to: Some(self) },
        }
    }
}

/// How long a call may watch shared memory alone, under the engine's lock, before it must make general progress.
#[derive(Clone, Copy)]
pub struct Looks<'a> {
    pauses_left: u32,
    yields_to: Option<&'a Neighbours>,
}

impl Looks<'_> {
    /// For a caller that must not wait.
    pub const ONE: Self = Self { pauses_left: 0, yields_to: None };

    /// Whether the caller is one that may wait.
    #[inline(always)]
    pub fn are_many(self) -> bool {
        self.pauses_left > 0
    }

    /// Pauses after a look in vain. Returns whether another is allowed.
    #[inline(always)]
    pub fn again(&mut self) -> bool {
        let Some(left) = self.pauses_left.checked_sub(1) else { return false };
        self.pauses_left = left;
        match self.yields_to {
            None => std::hint::spin_loop(),
            Some(neighbours) if neighbours.give_way(Instant::now()) => {}
            Some(_) => self.pauses_left = 0,
        }
        true
    }
}
