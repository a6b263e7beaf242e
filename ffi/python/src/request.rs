//! Operations under way.

use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use fishplate::raw::{Driver, RequestId, lock};
use fishplate::{Engine, Received};
use pyo3::prelude::*;

use crate::error::Result;
use crate::operand::Operand;
use crate::waiting::{duration, in_slices};

type Outcome = fishplate::Result<Received>;
pub type Operands = [Option<Operand>; 2];

/// A request of the engine, with the memory that it uses. Dropping it lets the request go on.
pub struct Pending {
    engine: Engine,
    id: RequestId,
    /// Set under the engine's lock by whichever thread sees the end first.
    outcome: OnceLock<Outcome>,
    operands: Operands,
}

impl Pending {
    pub fn new(engine: &Engine, id: RequestId, operands: Operands) -> Self {
        Self { engine: engine.clone(), id, outcome: OnceLock::new(), operands }
    }

    pub fn has_ended(&self, driver: &mut Driver) -> bool {
        self.outcome.get().is_some()
            || driver.take(self.id).is_some_and(|it| self.outcome.set(it.result).is_ok())
    }

    /// Makes it fail unless it has ended within `limit`.
    pub fn limit(&self, limit: Duration) {
        self.engine.drive(|driver| {
            self.has_ended(driver) || driver.set_deadline(self.id, Instant::now() + limit)
        });
    }

    fn cancel(&self) {
        self.engine.drive(|driver| self.has_ended(driver) || driver.cancel(self.id));
    }

    fn wait(&self, limit: Option<Duration>) -> PyResult<bool> {
        Ok(self.outcome.get().is_some()
            || in_slices(limit, |until| {
                self.engine.wait_until_or(until, |driver| self.has_ended(driver));
                self.outcome.get().is_some()
            })?)
    }

    /// Ends a blocking call. If that is interrupted, its caller must get the memory back all the same.
    pub fn conclude(&self) -> Result<Received> {
        self.wait(None).inspect_err(|_| {
            self.cancel();
            self.engine.wait_until(|driver| self.has_ended(driver).then_some(()));
        })?;
        Ok(self.outcome.get().cloned().expect("a wait with no limit ends with the request")?)
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        if self.outcome.get().is_none() {
            let operands = std::mem::take(&mut self.operands);
            // SAFETY: nobody else has the request. It is unknown only in a forked child, where nothing uses the memory.
            let _ = unsafe { self.engine.on_complete(self.id, move |_| drop(operands)) };
        }
    }
}

#[derive(Clone)]
enum State {
    Pending(Arc<Pending>),
    /// It keeps neither memory nor the engine alive.
    Ended(Outcome),
}

/// An operation under way. Any threads may use it.
#[pyclass(frozen, module = "fishplate._native")]
pub struct Request(Mutex<State>);

impl Request {
    pub fn new(pending: Pending) -> Self {
        Self(Mutex::new(State::Pending(Arc::new(pending))))
    }

    pub fn pending(&self) -> Option<Arc<Pending>> {
        match &*lock(&self.0) {
            State::Pending(pending) => Some(pending.clone()),
            State::Ended(_) => None,
        }
    }

    /// Returns whether it has ended, after `advance` if it had not.
    fn settle(&self, advance: impl FnOnce(&Pending) -> Result<()>) -> Result<bool> {
        let Some(pending) = self.pending() else { return Ok(true) };
        if pending.outcome.get().is_none() {
            advance(&pending)?;
        }
        // Freeing the memory may run Python code, so our own reference outlasts the lock.
        Ok(pending.outcome.get().map(|it| *lock(&self.0) = State::Ended(it.clone())).is_some())
    }
}

#[pymethods]
impl Request {
    /// Whether it has ended, after one round of progress if need be.
    fn test(&self, py: Python<'_>) -> Result<bool> {
        self.settle(|pending| {
            py.detach(|| {
                pending.engine.progress();
                pending.engine.drive(|driver| pending.has_ended(driver));
            });
            Ok(())
        })
    }

    /// Whether it has ended within `seconds`. Neither that limit nor a signal stops it.
    #[pyo3(signature = (seconds=None))]
    fn wait(&self, py: Python<'_>, seconds: Option<f64>) -> Result<bool> {
        let limit = seconds.map(duration).transpose()?;
        self.settle(|pending| Ok(py.detach(|| pending.wait(limit)).map(drop)?))
    }

    /// Waits, and gives the bytes and the sender of a receive.
    fn result(&self, py: Python<'_>) -> Result<(usize, u32)> {
        self.wait(py, None)?;
        let State::Ended(outcome) = lock(&self.0).clone() else { unreachable!("it has ended") };
        Ok(outcome.map(|received| (received.bytes, received.from))?)
    }

    fn cancel(&self) {
        self.pending().inspect(|pending| pending.cancel());
    }

    /// Makes it fail unless it has ended within `seconds`.
    fn limit(&self, seconds: f64) -> Result<()> {
        let limit = duration(seconds)?;
        self.pending().inspect(|pending| pending.limit(limit));
        Ok(())
    }
}
