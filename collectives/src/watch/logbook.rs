//! A rank's latest calls.

use crate::call::Summary;
use crate::host::Mark;

/// As many as a rank can run ahead on a board.
pub(super) const CALLS_KEPT: u64 = 256;

pub(crate) struct Logbook([Mark; CALLS_KEPT as usize]);

impl Logbook {
    pub fn new() -> Self {
        Self([Mark { summary: Summary(0), digest: 0 }; CALLS_KEPT as usize])
    }

    #[inline(always)]
    pub fn record(&mut self, sequence: u64, mark: Mark) {
        self.0[(sequence % CALLS_KEPT) as usize] = mark;
    }

    /// `begun` is the number of the last that was recorded.
    pub(super) fn get(&self, begun: u64, sequence: u64) -> Option<Mark> {
        let is_kept = (1..=begun).contains(&sequence) && begun - sequence < CALLS_KEPT;
        is_kept.then(|| self.0[(sequence % CALLS_KEPT) as usize])
    }
}
