//! When to look at a GPU again. Nothing that we sleep on tells of an event.
//!
//! A callback in the stream could, but it would hold up the caller's own work, and does not run after a fault.

use std::time::{Duration, Instant};

use crate::protocol::Protocol;

const PAUSE_MIN: Duration = Duration::from_micros(50);
const PAUSE_MAX: Duration = Duration::from_millis(1);
/// A wait grows by at most this part of its length.
const LATENESS: u32 = 16;

#[derive(Default)]
pub(super) struct Pace {
    pub is_wanted: bool,
    last_move: Option<Instant>,
}

impl Pace {
    /// Something has started or ended, so more is likely to soon.
    pub fn hurry(&mut self) {
        (self.is_wanted, self.last_move) = (true, Some(Instant::now()));
    }
}

impl Protocol {
    /// Whether `poll_devices` has something to look at.
    #[inline(always)]
    pub fn awaits_device(&self) -> bool {
        self.devices.pace.is_wanted | !self.requests.to_copy.is_empty()
    }

    /// Holds until the next `poll_devices`.
    pub fn await_device(&mut self, moved: bool) {
        let pace = &mut self.devices.pace;
        pace.is_wanted = true;
        if moved || pace.last_move.is_none() {
            pace.hurry();
        }
    }

    pub fn next_look_at_device(&self) -> Option<Instant> {
        let now = self.awaits_device().then(Instant::now)?;
        let quiet = now - self.devices.pace.last_move.unwrap_or(now);
        Some(now + (quiet / LATENESS).clamp(PAUSE_MIN, PAUSE_MAX))
    }
}
