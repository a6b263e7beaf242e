//! An engine's end. What was reported sent must still arrive, and no peer may hold the caller up.
//!
//! So the caller waits for less than a second, and a thread then delivers the rest. The process's exit waits for
//! such threads, but only while their peers take something.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Once};
use std::time::{Duration, Instant};

use super::shared::Shared;
use crate::bond::OUTAGE_TIME;
use crate::os::spawn;
use crate::rail::Backlog;

/// How long the caller waits in all, and an exiting process for a peer that takes nothing.
const PATIENCE: Duration = Duration::from_millis(800);
/// Even for a peer that keeps something moving.
const TIME_MAX: Duration = Duration::from_secs(60);

/// A process's id and, in the lower half, how many of its threads linger. A forked child has none of them.
static THREADS: AtomicU64 = AtomicU64::new(0);
static IS_EXITING: AtomicBool = AtomicBool::new(false);

pub(super) struct Linger {
    shared: Arc<Shared>,
    least_bytes: usize,
    moved_at: Instant,
}

impl Linger {
    /// Yields itself if something has yet to arrive.
    pub fn briefly(shared: &Arc<Shared>) -> Option<Self> {
        let now = Instant::now();
        // Leaving a group may just have waited for one stuck peer, and then drops its domain.
        let waited_since = shared.enter().driver.protocol.last_forced_close();
        let start = waited_since.filter(|since| now - *since < PATIENCE).unwrap_or(now);
        let mut linger = Self { shared: shared.clone(), least_bytes: usize::MAX, moved_at: now };
        let has_arrived =
            linger.deliver(Duration::from_micros(100), |_| start.elapsed() < PATIENCE);
        (!has_arrived).then_some(linger)
    }

    /// Goes on in a thread, and then closes the links. No request may be left.
    pub fn in_background(mut self) {
        static HANDLER: Once = Once::new();
        // SAFETY: the handler only waits. If the library is unloaded, it runs then.
        HANDLER.call_once(|| _ = unsafe { libc::atexit(await_threads) });
        let (counted, start) = (Counted::new(), Instant::now());
        let run = move || {
            let _counted = counted;
            self.deliver(Duration::from_millis(2), |quiet| {
                let patience = if IS_EXITING.load(SeqCst) { PATIENCE } else { OUTAGE_TIME };
                quiet < patience && start.elapsed() < TIME_MAX
            });
            {
                let driver = &mut self.shared.enter().driver;
                driver.protocol.shut_down(&mut driver.rails, false);
            }
            drop(self);
        };
        if let Err(cause) = spawn("fishplate-end", run) {
            tracing::warn!("a slow peer may miss its last messages: {cause}");
        }
    }

    /// Returns whether all has arrived. `goes_on` is told for how long nothing has.
    fn deliver(&mut self, pause: Duration, goes_on: impl Fn(Duration) -> bool) -> bool {
        loop {
            let mut core = self.shared.enter();
            let (driver, now) = (&mut core.driver, Instant::now());
            driver.handle_time(now);
            let sent = driver.flush();
            let moved = sent | driver.read_poller() | driver.poll();
            match driver.rails.backlog() {
                Backlog::None if !driver.protocol.is_busy() => return true,
                Backlog::Bytes(bytes) if bytes < self.least_bytes => {
                    (self.least_bytes, self.moved_at) = (bytes, now)
                }
                #[cfg(feature = "verbs")]
                Backlog::WithDevice => self.moved_at = now,
                _ if sent => self.moved_at = now,
                _ => {}
            }
            drop(core);
            if !goes_on(self.moved_at.elapsed()) {
                return false;
            }
            if !moved {
                std::thread::sleep(pause);
            }
        }
    }
}

/// Counts a thread in for as long as it lives.
struct Counted;

impl Counted {
    fn new() -> Self {
        let process = u64::from(std::process::id()) << 32;
        let _ =
            THREADS.fetch_update(SeqCst, SeqCst, |word| Some(process | (own_threads(word) + 1)));
        Self
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        THREADS.fetch_sub(1, SeqCst);
    }
}

fn own_threads(word: u64) -> u64 {
    if word >> 32 == u64::from(std::process::id()) { word & u64::from(u32::MAX) } else { 0 }
}

extern "C" fn await_threads() {
    IS_EXITING.store(true, SeqCst);
    while own_threads(THREADS.load(SeqCst)) > 0 {
        std::thread::sleep(Duration::from_millis(1));
    }
}
