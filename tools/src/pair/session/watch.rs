//! A thread that ends a test whose other end has failed, or whose link has broken.

use std::sync::Mutex;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread;
use std::time::Duration;

use anyhow::{Error, Result};

use crate::pair::network::control::Control;
use crate::pair::network::link::{Link, check_unbroken};

/// Each look takes the processor from the test for some microseconds.
const INTERVAL: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct Watch {
    pub progress: AtomicUsize,
    reason: Mutex<Option<Error>>,
    is_over: AtomicBool,
}

impl Watch {
    /// Runs `work`, and meanwhile calls `tick` now and then. With `is_strict`, a link that is made again has failed.
    pub fn beside(
        &self,
        (control, links): (&Control, &[Link]),
        is_strict: bool,
        tick: impl Fn() + Send,
        work: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let look_on = move || {
            let mut seen = 0;
            loop {
                thread::park_timeout(INTERVAL);
                if self.is_over.load(SeqCst) {
                    return;
                }
                tick();
                // Asking for counters takes the engine from the test, so only a stalled one is asked.
                let is_stalled = std::mem::replace(&mut seen, self.progress.load(Relaxed)) == seen;
                let health =
                    || if is_strict && is_stalled { check_unbroken(links) } else { Ok(()) };
                if let Err(reason) = control.check().and_then(|()| health()) {
                    *self.reason.lock().unwrap() = Some(reason);
                    return links.iter().for_each(|link| link.outbound.close());
                }
            }
        };
        thread::scope(|scope| {
            let watcher =
                thread::Builder::new().name("watch".into()).spawn_scoped(scope, look_on)?;
            let _stop = StopOnDrop(self, watcher.thread());
            work()
        })
    }

    /// Why the links were closed, if that is what `error` comes from.
    pub fn explain(&self, error: Error) -> Error {
        self.reason.lock().unwrap().take().unwrap_or(error)
    }
}

/// Ends the thread, also after a panic.
struct StopOnDrop<'a>(&'a Watch, &'a thread::Thread);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.is_over.store(true, SeqCst);
        self.1.unpark();
    }
}
