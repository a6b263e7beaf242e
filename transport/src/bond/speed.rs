//! What a path has been measured to do.

use std::time::{Duration, Instant};

/// A guess that the first piece outweighs. It is low, so that a slow path is not flooded before it is measured.
const FIRST_BYTES: f64 = 32.0;
const FIRST_SECONDS: f64 = 1e-6;
/// Older samples count half once this much has been seen.
const MEMORY_SECONDS: f64 = 0.05;
const MEMORY_BYTES: f64 = 128e6;
pub(super) const ROUND_TRIPS: usize = 3;

pub(super) struct Speed {
    bytes: f64,
    seconds: f64,
    /// Since when the path has worked on `landed` and on what follows, if it is being measured.
    since: Option<Instant>,
    landed: usize,
    /// It was idle until `since`, so the time to the next report includes a round trip.
    has_started: bool,
    /// All that it has ever been measured on.
    pub measured_bytes: usize,
    pub was_used: bool,
    /// It is new or carried nothing between two surveys, so its rate may be wrong.
    pub is_stale: bool,
    /// The latest ones. A peer that is slow to look adds to some, so only the least counts.
    round_trips: [Duration; ROUND_TRIPS],
    /// The least time that any answer has taken. Under load, the latest round trips are mostly our own queue.
    delay: Option<Duration>,
    /// When the probe was sent whose answer has just come.
    answered: Option<Instant>,
}

impl Default for Speed {
    fn default() -> Self {
        Self {
            bytes: FIRST_BYTES,
            seconds: FIRST_SECONDS,
            since: None,
            landed: 0,
            measured_bytes: 0,
            was_used: false,
            is_stale: true,
            has_started: false,
            delay: None,
            round_trips: [Duration::MAX; ROUND_TRIPS],
            answered: None,
        }
    }
}

impl Speed {
    pub fn bytes_per_second(&self) -> f64 {
        self.bytes / self.seconds
    }

    /// The largest duration until it has been measured.
    pub fn round_trip(&self) -> Duration {
        self.round_trips.into_iter().min().unwrap_or(Duration::MAX)
    }

    pub fn lacks_round_trips(&self) -> bool {
        self.round_trips.contains(&Duration::MAX)
    }

    /// The round trip with nothing in the way, or 0 until it has been measured.
    pub fn delay_seconds(&self) -> f64 {
        self.delay.unwrap_or_default().as_secs_f64()
    }

    fn bound_delay(&mut self, time: Duration) -> Duration {
        *self.delay.insert(self.delay.map_or(time, |delay| delay.min(time)))
    }

    /// Enough to be worth moving the stream.
    pub fn is_much_quicker_than(&self, other: &Self) -> bool {
        !other.lacks_round_trips()
            && self.round_trip().saturating_mul(2).saturating_add(Duration::from_micros(100))
                < other.round_trip()
    }

    pub fn handle_sent(&mut self, now: Instant) {
        self.has_started |= self.since.is_none();
        self.since.get_or_insert(now);
        if std::mem::take(&mut self.is_stale) {
            (self.bytes, self.seconds) = (self.bytes_per_second() * FIRST_SECONDS, FIRST_SECONDS);
        }
    }

    pub fn handle_landed(&mut self, bytes: usize) {
        self.landed += if self.since.is_some() { bytes } else { 0 };
    }

    pub fn handle_answer(&mut self, asked_at: Instant) {
        self.answered = Some(asked_at);
    }

    pub fn needs_time(&self) -> bool {
        self.landed > 0 || self.answered.is_some()
    }

    /// Dates what was reported since the last call. Links report where no clock is at hand.
    pub fn handle_time(&mut self, now: Instant, is_idle: bool) {
        if let Some(asked_at) = self.answered.take() {
            self.round_trips.rotate_left(1);
            self.round_trips[0] = now - asked_at;
            self.bound_delay(now - asked_at);
        }
        let Some(since) = self.since.filter(|_| self.landed > 0) else { return };
        if self.seconds > MEMORY_SECONDS || self.bytes > MEMORY_BYTES {
            let kept = (MEMORY_SECONDS / self.seconds).min(1.0) / 2.0;
            (self.bytes, self.seconds) = (self.bytes * kept, (self.seconds * kept).max(1e-9));
        }
        self.measured_bytes += self.landed;
        self.bytes += std::mem::take(&mut self.landed) as f64;
        let mut time = now - since;
        if std::mem::take(&mut self.has_started) {
            // The delay is only a bound, which may be this very time.
            time -= self.bound_delay(time).min(time / 2);
        }
        self.seconds += time.as_secs_f64();
        (self.since, self.was_used) = ((!is_idle).then_some(now), true);
    }
}
