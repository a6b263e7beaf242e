//! What the application's threads and the control thread have in common.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32};
use std::time::Instant;

use smallbox::SmallBox;
use smallbox::space::S16;

use super::Driver;
use super::lock::{BiasedLock, Guard};
use super::neighbours::Neighbours;
use super::task::Tasks;
use crate::os::fork::ForkAware;
use crate::os::poller::{Bell, Poller};
use crate::protocol::{Completion, ContextId, News};

/// Called once. A closure of up to 128 bytes is kept without allocating.
pub(super) type Callback = SmallBox<dyn FnMut(Completion) + Send, S16>;

/// Bits of `Shared::attention`.
pub(crate) const READ_CLOCK: u8 = 1;
pub(crate) const READ_POLLER: u8 = 2;

pub(crate) struct Shared {
    core: BiasedLock<Core>,
    pub poller: Arc<Poller>,
    /// What the control thread asks of a busy driver, which would otherwise never make a system call.
    pub attention: AtomicU8,
    /// Set by each call from the application, and cleared by the control thread.
    pub was_visited: AtomicBool,
    /// How many threads have given up their cores within a wait, and how many of them sleep.
    pub waiting: AtomicU32,
    pub sleeping: AtomicU32,
    pub neighbours: Neighbours,
    /// This is a forked child's copy.
    pub is_inherited: AtomicBool,
}

pub(crate) struct Core {
    pub driver: Driver,
    pub(super) tasks: Tasks,
    /// By the index of their requests.
    pub(super) callbacks: Vec<Option<Callback>>,
    /// Bells that no waiting thread is using.
    pub(super) spare_bells: Vec<Arc<Bell>>,
    pub(super) is_watched_by_host: bool,
}

impl Core {
    /// Leaves a forked child an engine that reaches no peer, and on which every request fails. Another thread may
    /// have been changing the parent's, so that is neither used nor dropped.
    fn disown(&mut self) {
        let replacement = self.driver.for_forked_child();
        std::mem::forget(std::mem::replace(&mut self.driver, replacement));
        std::mem::forget((
            std::mem::take(&mut self.callbacks),
            std::mem::take(&mut self.spare_bells),
        ));
        self.tasks.freeze();
    }
}

impl ForkAware for Shared {
    unsafe fn handle_fork(&self) {
        self.is_inherited.store(true, Relaxed);
        self.attention.store(0, Relaxed);
        // SAFETY: passed on from the caller.
        unsafe { self.core.handle_fork() };
    }
}

impl Shared {
    pub fn new(driver: Driver, first_bell: Bell) -> Self {
        let poller = driver.rails.poller.clone();
        let callbacks = Vec::with_capacity(crate::protocol::REQUESTS_RESERVED);
        let core = Core {
            driver,
            tasks: Tasks::default(),
            callbacks,
            spare_bells: vec![Arc::new(first_bell)],
            is_watched_by_host: false,
        };
        Self {
            core: BiasedLock::new(core, Core::disown),
            poller,
            attention: AtomicU8::new(0),
            was_visited: AtomicBool::new(true),
            waiting: AtomicU32::new(0),
            sleeping: AtomicU32::new(0),
            neighbours: Neighbours::default(),
            is_inherited: AtomicBool::new(false),
        }
    }

    /// Takes the lock for the application.
    #[inline(always)]
    pub fn enter(&self) -> Guard<'_, Core> {
        self.was_visited.store(true, Relaxed);
        self.core.lock()
    }

    /// Takes the lock for the control thread.
    pub fn enter_as_guest(&self) -> Guard<'_, Core> {
        self.core.lock_as_guest()
    }

    /// Whether one of the application's threads is at work in the engine.
    pub fn seems_driven(&self) -> bool {
        self.core.seems_held() || self.waiting.load(Relaxed) > 0
    }

    /// One round of progress, callbacks aside. Returns whether anything moved.
    #[inline(always)]
    pub fn progress(&self, core: &mut Core) -> bool {
        let mut moved = false;
        if self.attention.load(Relaxed) != 0 || core.driver.protocol.has_deadlines() {
            moved = self.attend(core);
        }
        moved |= core.driver.poll();
        moved |= core.tasks.step(&mut core.driver);
        if moved {
            core.driver.wake_sleepers();
        }
        moved
    }

    /// Ends a call that may have started or stopped requests. A program that makes only such calls keeps the
    /// control thread out, so once a tick it has to answer its peers here.
    #[inline(always)]
    pub fn conclude_visit(&self, core: &mut Core) {
        core.driver.wake_sleepers();
        if self.attention.load(Relaxed) != 0 {
            self.progress_in_passing(core);
        }
    }

    #[cold]
    #[inline(never)]
    fn progress_in_passing(&self, core: &mut Core) {
        self.progress(core);
    }

    #[cold]
    fn attend(&self, Core { driver, tasks, .. }: &mut Core) -> bool {
        let asked = self.attention.load(Relaxed);
        // A bit that is lost here is set again at the next tick.
        self.attention.store(0, Relaxed);
        let now = Instant::now();
        let moved = driver.handle_time(now) | (asked & READ_POLLER != 0 && driver.read_poller());
        tasks.attend(driver, now);
        moved
    }

    /// From the control thread, to the watch of `context`. Returns whether there is one.
    pub fn bring_news(&self, context: ContextId, news: News) -> bool {
        let Core { driver, tasks, .. } = &mut *self.enter_as_guest();
        let is_watched = driver.protocol.post_news(context, news);
        tasks.attend(driver, Instant::now());
        driver.wake_sleepers();
        is_watched
    }

    /// Prepares for sleeping on the poller and on `bell`. Returns false if there was work instead, which the
    /// caller must look at.
    pub fn arm(&self, core: &mut Core, bell: &Arc<Bell>) -> bool {
        let driver = &mut core.driver;
        driver.remove_sleeper(bell);
        bell.silence();
        driver.rails.arm();
        // Time comes before the poll, which acts on what it finds. Events may have been another sleeper's.
        let now = Instant::now();
        let mut moved = driver.handle_time(now) | driver.read_poller() | driver.poll();
        core.tasks.attend(driver, now);
        moved |= core.tasks.step(driver);
        if moved {
            driver.wake_sleepers();
        } else {
            driver.add_sleeper(bell);
        }
        !moved
    }
}
