//! Drives the rails while the application is away, so that peers get their answers and data keeps moving.
//!
//! A busy driver makes no system call, so it cannot tell us when it leaves. We look in on it at every tick.

use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::{BELL_KEY, ENGINE_KEY};
use crate::Result;
use crate::engine::shared::{READ_CLOCK, READ_POLLER, Shared};
use crate::os::poller::{Bell, Poller, any_readable};

const TICK: Duration = Duration::from_millis(5);

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    /// The application is driving.
    Watching,
    /// It sleeps in a wait, and will wake by itself.
    Parked,
    /// It is away, and we sleep on the engine's poller.
    Serving,
}

pub(super) struct BackgroundDriver {
    shared: Arc<Shared>,
    poller: Arc<Poller>,
    /// Rings when the application is back.
    bell: Arc<Bell>,
    state: State,
    deadline: Option<Instant>,
}

impl BackgroundDriver {
    pub fn new(shared: Arc<Shared>, poller: Arc<Poller>) -> Result<Self> {
        let bell = Arc::new(Bell::new()?);
        poller.add(&*bell, BELL_KEY)?;
        Ok(Self {
            shared,
            poller,
            bell,
            state: State::Watching,
            deadline: Some(Instant::now() + TICK),
        })
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.deadline
    }

    pub fn step_back(&mut self) {
        if std::mem::replace(&mut self.state, State::Watching) == State::Serving {
            self.poller.remove(&*self.shared.poller);
        }
        self.bell.silence();
        self.deadline = Some(Instant::now() + TICK);
    }

    /// Sends what the application has left held back.
    pub fn flush(&self) {
        let driver = &mut self.shared.enter_as_guest().driver;
        if driver.flush() {
            driver.wake_sleepers();
        }
    }

    pub fn handle_events(&mut self) {
        if self.state == State::Serving {
            self.serve();
        }
    }

    pub fn handle_time(&mut self, now: Instant) {
        if self.deadline.is_none_or(|deadline| deadline > now) {
            return;
        }
        let shared = &self.shared;
        if self.state == State::Serving {
            return self.serve();
        }
        self.deadline = Some(now + TICK);
        let was_visited = shared.was_visited.swap(false, Relaxed);
        if !was_visited && shared.sleeping.load(Relaxed) > 0 {
            let mut core = shared.enter_as_guest();
            if shared.sleeping.load(Relaxed) > 0 {
                core.driver.add_sleeper(&self.bell);
                (self.state, self.deadline) = (State::Parked, None);
            }
        } else if was_visited || shared.seems_driven() {
            let has_events = any_readable([shared.poller.as_fd()], Some(Duration::ZERO));
            shared
                .attention
                .fetch_or(READ_CLOCK | if has_events { READ_POLLER } else { 0 }, Relaxed);
        } else if self.poller.add(&*shared.poller, ENGINE_KEY).is_ok() {
            self.state = State::Serving;
            self.serve();
        }
    }

    /// One round. If there was work, the next is due at once, after a look at the connections being made.
    fn serve(&mut self) {
        if self.shared.was_visited.load(Relaxed) {
            return self.step_back();
        }
        let mut core = self.shared.enter_as_guest();
        self.deadline = if self.shared.arm(&mut core, &self.bell) {
            core.driver.next_deadline()
        } else {
            Some(Instant::now())
        };
    }
}
