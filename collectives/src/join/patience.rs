//! Lets another thread end a join, whatever it is waiting for.

use std::sync::{Mutex, PoisonError};
use std::time::Instant;

use fishplate_transport::{Canceller, Outcome, Request, Result};

#[derive(Default)]
pub(crate) struct Patience(Mutex<State>);

#[derive(Default)]
struct State {
    is_cancelled: bool,
    awaited: Option<Canceller>,
    deadline: Option<Instant>,
}

impl Patience {
    fn update(&self, change: impl FnOnce(&mut State)) {
        let mut state = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        change(&mut state);
        if let Some(awaited) = state.awaited.as_ref().filter(|_| state.is_cancelled) {
            awaited.cancel();
        }
    }

    pub fn cancel(&self) {
        self.update(|state| state.is_cancelled = true);
    }

    pub fn is_cancelled(&self) -> bool {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).is_cancelled
    }

    /// Limits every later `wait`.
    pub fn end_at(&self, deadline: Instant) {
        self.update(|state| state.deadline = Some(deadline));
    }

    /// The join is about to wait for this.
    pub fn allow(&self, awaited: Canceller) {
        self.update(|state| state.awaited = Some(awaited));
    }

    pub fn wait<B, T: Outcome>(&self, mut request: Request<'_, B, T>) -> Result<(T, B)> {
        self.allow(request.canceller());
        let deadline = self.0.lock().unwrap_or_else(PoisonError::into_inner).deadline;
        if let Some(deadline) = deadline {
            request = request.with_deadline(deadline);
        }
        let (result, buffer) = request.wait();
        Ok((result?, buffer))
    }
}
