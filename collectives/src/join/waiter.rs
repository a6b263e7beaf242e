//! Lets another thread end a join, whatever it is waiting for.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use fishplate_transport::raw::{ChannelId, STALL_WARNING_TIME, lock, warn_of_stall};
use fishplate_transport::{Canceller, Engine, Error, ErrorKind, Outcome, Request, Result};

#[derive(Default)]
pub(crate) struct Waiter(Mutex<State>);

#[derive(Default)]
struct State {
    is_cancelled: bool,
    has_warned: bool,
    awaited: Option<Canceller>,
    deadline: Option<Instant>,
}

impl Waiter {
    fn update(&self, change: impl FnOnce(&mut State)) {
        let mut state = lock(&self.0);
        change(&mut state);
        if let Some(awaited) = state.awaited.as_ref().filter(|_| state.is_cancelled) {
            awaited.cancel();
        }
    }

    pub fn cancel(&self) {
        self.update(|state| state.is_cancelled = true);
    }

    pub fn is_cancelled(&self) -> bool {
        lock(&self.0).is_cancelled
    }

    /// Limits every later `wait`.
    pub fn end_at(&self, deadline: Instant) {
        self.update(|state| state.deadline = Some(deadline));
    }

    /// The join is about to wait for this.
    pub fn will_wait_for(&self, awaited: Canceller) {
        self.update(|state| state.awaited = Some(awaited));
    }

    pub fn wait<B, T: Outcome>(&self, request: Request<'_, B, T>) -> Result<(T, B)> {
        let (result, buffer) = self.limit(request).wait();
        Ok((result?, buffer))
    }

    /// As `wait`, for a request with the other end of `channel`, which is named if it stalls.
    pub fn wait_on<B, T: Outcome>(
        &self,
        engine: &Engine,
        channel: ChannelId,
        request: Request<'_, B, T>,
    ) -> Result<(T, B)> {
        let mut request = self.limit(request);
        if !request.test_until(Instant::now() + STALL_WARNING_TIME) {
            let mut has_warned = false;
            self.update(|state| has_warned = std::mem::replace(&mut state.has_warned, true));
            if !has_warned {
                let name = engine.drive(|driver| driver.name_of(channel));
                warn_of_stall(format_args!(
                    "a group is forming, and {name} has not answered for {STALL_WARNING_TIME:?}"
                ));
            }
        }
        self.wait(request)
    }

    pub fn sleep_until(&self, time: Instant) -> Result<()> {
        const SLICE: Duration = Duration::from_millis(50);
        while !self.is_cancelled() {
            match time.checked_duration_since(Instant::now()) {
                Some(left) => std::thread::sleep(left.min(SLICE)),
                None => return Ok(()),
            }
        }
        Err(Error::new(ErrorKind::Cancelled, "the join was cancelled"))
    }

    fn limit<'a, B, T: Outcome>(&self, request: Request<'a, B, T>) -> Request<'a, B, T> {
        self.will_wait_for(request.canceller());
        let deadline = lock(&self.0).deadline;
        deadline.into_iter().fold(request, Request::with_deadline)
    }
}
