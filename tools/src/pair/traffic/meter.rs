//! Counts the requests of one direction as they end, and says when to start no more.

use std::cell::Cell;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use crate::pair::plan::Quota;
use crate::report::is_interrupted;

/// The peak is the best of this many equal stretches of the stream.
const STRETCHES: u32 = 10;
/// The clock is read after this many bytes or messages, whichever is less.
const STRIDE_BYTES: usize = 64 << 10;
const STRIDE_MAX: usize = 256;

pub struct Meter<'a> {
    quota: Quota,
    stride: usize,
    stretch_min: usize,
    stretch_time_min: Duration,
    progress: &'a AtomicUsize,
    start: Instant,
    count: Cell<usize>,
    next_look: Cell<usize>,
    is_over: Cell<bool>,
    /// When the current stretch began, and the count then.
    stretch: Cell<(Instant, usize)>,
    peak_rate: Cell<f64>,
    elapsed: Cell<Duration>,
}

impl<'a> Meter<'a> {
    /// Starts the clock. Each of `connections` has up to `window` requests under way.
    pub fn start(
        quota: Quota,
        bytes: usize,
        [connections, window]: [usize; 2],
        progress: &'a AtomicUsize,
    ) -> Self {
        let (count, time) = match quota {
            Quota::Count(count) => (count.div_ceil(STRETCHES as usize), Duration::ZERO),
            Quota::Time(time) => (0, time / STRETCHES),
        };
        // Requests that are posted together can end together, which in a shorter stretch would pass for any
        // speed at all.
        let stretch_min = connections * count.max(2 * window);
        let stride = (STRIDE_BYTES / bytes).clamp(1, STRIDE_MAX).min(stretch_min);
        let start = Instant::now();
        Self {
            quota,
            stride,
            stretch_min,
            stretch_time_min: time,
            progress,
            start,
            count: 0.into(),
            next_look: stride.into(),
            is_over: false.into(),
            stretch: (start, 0).into(),
            peak_rate: 0.0.into(),
            elapsed: Cell::default(),
        }
    }

    /// The most requests that one connection may start.
    pub fn allowance(&self) -> usize {
        if let Quota::Count(count) = self.quota { count } else { usize::MAX }
    }

    /// Whether the time is up, or a signal has asked for the end.
    #[inline]
    pub fn is_over(&self) -> bool {
        self.is_over.get()
    }

    #[inline]
    pub fn count_one(&self) {
        self.count.set(self.count.get() + 1);
        if self.count.get() == self.next_look.get() {
            self.look_at_clock();
        }
    }

    fn look_at_clock(&self) {
        let (now, count, (since, before)) = (Instant::now(), self.count.get(), self.stretch.get());
        self.next_look.set(count + self.stride);
        self.progress.store(count, Relaxed);
        let is_late = matches!(self.quota, Quota::Time(time) if now - self.start >= time);
        self.is_over.set(is_late || is_interrupted());
        if count - before >= self.stretch_min && now - since > self.stretch_time_min {
            let rate = (count - before) as f64 / (now - since).as_secs_f64();
            self.peak_rate.set(self.peak_rate.get().max(rate));
            self.stretch.set((now, count));
        }
    }

    /// A connection's bytes have all arrived. The last call counts.
    pub fn stop(&self) {
        self.elapsed.set(self.start.elapsed());
    }

    pub fn count(&self) -> usize {
        self.count.get()
    }

    pub fn elapsed(&self) -> Duration {
        self.elapsed.get()
    }

    /// In messages a second, or 0 if the stream was too short to divide.
    pub fn peak_rate(&self) -> f64 {
        self.peak_rate.get()
    }
}
