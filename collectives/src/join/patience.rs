//! Lets another thread end a join, whatever it is waiting for.

use std::sync::{Mutex, PoisonError};

use fishplate_transport::{Canceller, Outcome, Request, Result};

#[derive(Default)]
pub(crate) struct Patience(Mutex<State>);

#[derive(Default)]
struct State {
    is_cancelled: bool,
    awaited: Option<Canceller>,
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

    /// The join is about to wait for this.
    pub fn allow(&self, awaited: Canceller) {
        self.update(|state| state.awaited = Some(awaited));
    }

    pub fn wait<B, T: Outcome>(&self, request: Request<'_, B, T>) -> Result<(T, B)> {
        self.allow(request.canceller());
        let (result, buffer) = request.wait();
        Ok((result?, buffer))
    }
}
