//! Waiting: spin, then yield, then sleep.

use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::shared::Core;
use super::{Driver, Engine};
use crate::os::poller::{Bell, any_readable};
use crate::protocol::RequestId;

/// Polls between two looks at the clock, and two chances for other threads to take the lock.
const BURST: u32 = 64;
/// Long enough that the tens of microseconds lost in waking up do not count.
const YIELD_TIME: Duration = Duration::from_millis(2);

/// Counts a thread in for as long as it lives.
struct Counted<'a>(&'a AtomicU32);

impl<'a> Counted<'a> {
    fn new(count: &'a AtomicU32) -> Self {
        count.fetch_add(1, Relaxed);
        Self(count)
    }
}

impl Drop for Counted<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

enum Polled<T> {
    Found(T),
    Moved,
    Nothing,
}

#[doc(hidden)]
impl Engine {
    /// Makes progress until `check` yields something. It runs under the engine's lock.
    #[inline(always)]
    pub fn wait_until<T>(&self, mut check: impl FnMut(&mut Driver) -> Option<T>) -> T {
        let found = check(&mut self.shared().enter().driver);
        found.unwrap_or_else(|| self.keep_waiting(check))
    }

    /// Waits until a request has ended or `time` has come, and leaves the request as it is.
    #[cold]
    pub fn await_end_or(&self, id: RequestId, time: Instant) {
        self.wait_until_or(time, |driver| !driver.protocol.is_pending(id));
    }

    /// Makes progress until `check` holds or `time` has come. It runs under the engine's lock.
    pub fn wait_until_or(&self, time: Instant, mut check: impl FnMut(&mut Driver) -> bool) {
        let alarm = self.drive(|driver| {
            let alarm = driver.begin_operation();
            driver.set_deadline(alarm, time);
            alarm
        });
        self.wait_until(|driver| {
            (check(driver) || driver.interruption(alarm).is_some()).then_some(())
        });
        self.drive(|driver| {
            driver.protocol.finish_operation(alarm, None);
            driver.take(alarm)
        });
    }

    #[inline(always)]
    pub(super) fn keep_waiting<T>(&self, mut check: impl FnMut(&mut Driver) -> Option<T>) -> T {
        let (neighbours, mut quiet_since) = (&self.shared().neighbours, None);
        loop {
            let may_spin = neighbours.allow_spinning();
            match self.poll_burst(if may_spin { BURST } else { 1 }, &mut check) {
                Polled::Found(found) => return found,
                Polled::Moved => quiet_since = None,
                Polled::Nothing => {
                    let now = Instant::now();
                    let quiet = now - *quiet_since.get_or_insert(now);
                    if may_spin && quiet < neighbours.spin_time() {
                        continue;
                    }
                    let _waiting = Counted::new(&self.shared().waiting);
                    if quiet < YIELD_TIME {
                        neighbours.give_way(now);
                    } else if let Some(found) = self.sleep(&mut check) {
                        return found;
                    }
                }
            }
        }
    }

    #[inline(always)]
    fn poll_burst<T>(
        &self,
        polls: u32,
        check: &mut impl FnMut(&mut Driver) -> Option<T>,
    ) -> Polled<T> {
        let mut core = self.shared().enter();
        // A poll of TCP is a system call, and takes as long as a whole burst without one.
        let polls =
            if core.driver.rails.network.tcp.has_active_links() { polls.min(4) } else { polls };
        let moved = (0..polls).any(|poll| {
            if poll > 0 {
                std::hint::spin_loop();
            }
            self.shared().progress(&mut core)
        });
        let found = check(&mut core.driver);
        let ran_callbacks = self.run_callbacks(core);
        found.map_or(
            if moved || ran_callbacks { Polled::Moved } else { Polled::Nothing },
            Polled::Found,
        )
    }

    #[cold]
    fn sleep<T>(&self, check: &mut impl FnMut(&mut Driver) -> Option<T>) -> Option<T> {
        let shared = self.shared();
        let mut core = shared.enter();
        let Some(bell) = take_bell(&mut core) else {
            drop(core);
            std::thread::sleep(YIELD_TIME);
            return None;
        };
        let is_armed = shared.arm(&mut core, &bell) && core.driver.protocol.callbacks_due() == 0;
        let found = check(&mut core.driver);
        if is_armed && found.is_none() {
            let deadline = core.driver.next_deadline();
            let sleeping = Counted::new(&shared.sleeping);
            drop(core);
            let timeout =
                deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
            any_readable([shared.poller.as_fd(), bell.as_fd()], timeout);
            drop(sleeping);
            core = shared.enter();
        }
        core.driver.remove_sleeper(&bell);
        core.spare_bells.push(bell);
        found
    }
}

fn take_bell(core: &mut Core) -> Option<Arc<Bell>> {
    core.spare_bells.pop().or_else(|| Bell::new().ok().map(Arc::new))
}
