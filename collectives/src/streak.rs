//! Notices when short collectives with a root come back to back, as in broadcasting many small values.

use std::time::{Duration, Instant};

use crate::call::Call;

/// By then the streak has cost more system calls than holding its last message back can cost time.
const CALLS_MIN: u32 = 8;
/// About one system call.
const GAP_MAX: Duration = Duration::from_micros(3);
const SHARE_BYTES_MAX: usize = 4 << 10;

#[derive(Default)]
pub(crate) struct Streak {
    calls: u32,
    last_end: Option<Instant>,
}

impl Streak {
    /// Returns whether `call` continues a long streak.
    pub fn begin(&mut self, call: &Call<'_>) -> bool {
        let last_end = self.last_end.take();
        self.calls = match call.operation.has_root() && call.share_bytes() <= SHARE_BYTES_MAX {
            false => 0,
            true if last_end.is_some_and(|end| end.elapsed() < GAP_MAX) => {
                self.calls.saturating_add(1)
            }
            true => 1,
        };
        self.calls > CALLS_MIN
    }

    pub fn end(&mut self) {
        self.last_end = (self.calls > 0).then(Instant::now);
    }
}
