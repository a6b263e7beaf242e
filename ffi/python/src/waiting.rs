//! Waiting without the interpreter's lock, in a way that lets signal handlers run.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread::Builder;
use std::time::{Duration, Instant};

use fishplate::raw::without_signals;
use pyo3::panic::PanicException;
use pyo3::prelude::*;

use crate::error::{Result, invalid};

/// How late Ctrl-C may be noticed. A wait spins for 2 ms before it sleeps, so this costs 1% of a core.
const SLICE: Duration = Duration::from_millis(200);
/// More could overflow the clock.
const SECONDS_MAX: f64 = u32::MAX as f64;

pub fn duration(seconds: f64) -> Result<Duration> {
    Duration::try_from_secs_f64(seconds.clamp(f64::MIN, SECONDS_MAX))
        .map_err(|_| invalid(format_args!("a timeout is 0 or more seconds, not {seconds}")))
}

/// Calls `wait` with a time at which to return, until it gives true or `limit` has passed. Returns what it gave last,
/// or what a signal handler has raised. The caller must not hold the interpreter's lock.
pub fn in_slices(limit: Option<Duration>, mut wait: impl FnMut(Instant) -> bool) -> PyResult<bool> {
    let mut now = Instant::now();
    let end = limit.map(|limit| now + limit);
    loop {
        if wait(end.map_or(now + SLICE, |end| end.min(now + SLICE))) {
            return Ok(true);
        }
        Python::attach(|py| py.check_signals())?;
        now = Instant::now();
        if end.is_some_and(|end| end <= now) {
            return Ok(false);
        }
    }
}

/// Runs `work`, which has no `start_` form, on another thread. If a signal handler raises, `give_up` must end it.
pub fn run_or_give_up<T: Send>(
    py: Python<'_>,
    give_up: impl FnOnce() + Send,
    work: impl FnOnce() -> fishplate::Result<T> + Send,
) -> Result<T> {
    py.detach(|| {
        std::thread::scope(|scope| {
            let (sender, outcome) = mpsc::channel();
            spawn(|thread| thread.spawn_scoped(scope, move || drop(sender.send(work()))))?;
            Ok(receive(&outcome).inspect_err(|_| give_up())??)
        })
    })
}

/// As [`run_or_give_up`], for work that nothing can end, and that is left to itself instead.
pub fn run_or_abandon(
    py: Python<'_>,
    work: impl FnOnce() -> fishplate::Result<()> + Send + 'static,
) -> Result<()> {
    py.detach(|| {
        let (sender, outcome) = mpsc::channel();
        spawn(|thread| thread.spawn(move || drop(sender.send(work()))))?;
        Ok(receive(&outcome)??)
    })
}

fn spawn<H>(start: impl FnOnce(Builder) -> std::io::Result<H>) -> fishplate::Result<H> {
    without_signals(|| start(Builder::new().name("fishplate-call".to_owned())))
        .map_err(|cause| fishplate::Error::system("start a thread", cause))
}

fn receive<T>(outcome: &Receiver<T>) -> PyResult<T> {
    loop {
        match outcome.recv_timeout(SLICE) {
            Ok(outcome) => return Ok(outcome),
            Err(RecvTimeoutError::Timeout) => Python::attach(|py| py.check_signals())?,
            Err(RecvTimeoutError::Disconnected) => {
                return Err(PanicException::new_err("a call of the library has panicked"));
            }
        }
    }
}
