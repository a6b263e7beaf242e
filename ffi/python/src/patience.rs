//! Waiting without the interpreter's lock, in a way that lets signal handlers run.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use fishplate::raw::without_signals;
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
pub fn interruptibly<T: Send>(
    py: Python<'_>,
    give_up: impl FnOnce() + Send,
    work: impl FnOnce() -> fishplate::Result<T> + Send,
) -> Result<T> {
    py.detach(|| {
        std::thread::scope(|scope| {
            let (is_working, has_ended) = mpsc::channel::<()>();
            let worker = without_signals(|| {
                std::thread::Builder::new()
                    .spawn_scoped(scope, move || (work(), drop(is_working)).0)
            })
            .map_err(|cause| fishplate::Error::system("start a thread", cause))?;
            in_slices(None, |_| has_ended.recv_timeout(SLICE) != Err(RecvTimeoutError::Timeout))
                .inspect_err(|_| give_up())?;
            Ok(worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?)
        })
    })
}
