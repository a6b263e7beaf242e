//! Lets one thread wait for any of a changing set of requests.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, PoisonError};

use fishplate::Engine;
use fishplate::raw::lock;
use pyo3::prelude::*;

use crate::domain::Domain;
use crate::request::{Pending, Request};

#[derive(Default)]
struct Watched {
    /// `None` had ended when it was added.
    requests: VecDeque<(Option<Arc<Pending>>, Py<PyAny>)>,
    is_closed: bool,
}

/// Requests of one domain, each with a token.
#[pyclass(frozen, module = "fishplate._native")]
pub struct Watcher {
    engine: Engine,
    /// It is taken under the engine's lock, and never the other way round.
    watched: Mutex<Watched>,
    has_changed: Condvar,
}

#[pymethods]
impl Watcher {
    #[new]
    fn new(domain: &Domain) -> Self {
        let (watched, has_changed) = Default::default();
        Self { engine: domain.0.engine().clone(), watched, has_changed }
    }

    fn add(&self, request: &Request, token: Py<PyAny>) {
        let entry = (request.pending(), token);
        lock(&self.watched).requests.push_back(entry);
        // Any visit wakes a thread that sleeps in the engine.
        self.engine.drive(|_| ());
        self.has_changed.notify_one();
    }

    /// Drives the engine until a request has ended, and gives its token. `None` once it is closed and empty.
    fn next(&self, py: Python<'_>) -> Option<Py<PyAny>> {
        let ended = py.detach(|| {
            let is_idle = |watched: &mut Watched| watched.requests.is_empty() && !watched.is_closed;
            let watched = self.has_changed.wait_while(lock(&self.watched), is_idle);
            if watched.unwrap_or_else(PoisonError::into_inner).requests.is_empty() {
                return None;
            }
            Some(self.engine.wait_until(|driver| {
                let requests = &mut lock(&self.watched).requests;
                let first = requests
                    .iter()
                    .position(|(it, _)| it.as_ref().is_none_or(|it| it.has_ended(driver)))?;
                requests.remove(first)
            }))
        });
        ended.map(|(_, token)| token)
    }

    fn close(&self) {
        lock(&self.watched).is_closed = true;
        self.has_changed.notify_one();
    }
}
