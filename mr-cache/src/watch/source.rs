//! How events get from the kernel into the log, and when none can be on its way.

use std::time::Duration;

use rustix::io::Errno;

use super::log::{Log, Position};
use super::userfaultfd::Userfaultfd;

/// How many further events may arrive before a wait for quiet is given up.
const PATIENCE_EVENTS: u64 = 64;

/// The log is freed after the descriptor is closed.
pub(super) struct Source {
    pub(super) userfaultfd: Userfaultfd,
    pub(super) log: Log,
}

impl Source {
    pub(super) fn new(userfaultfd: Userfaultfd) -> Self {
        Self { userfaultfd, log: Log::new() }
    }

    /// For the reader alone. Returns false if someone has closed the descriptor, which ends the watches.
    pub(super) fn read_events(&self) -> bool {
        self.log.begin();
        let is_open = self.userfaultfd.drain(|gone| self.log.push(gone)).is_ok();
        if is_open {
            self.log.complete()
        } else {
            self.log.fail()
        }
        is_open
    }

    /// The log's end, if every unmap that has taken effect is in the log. The kernel frees an
    /// address before it queues the event, so nothing short of a system call can tell.
    #[inline]
    pub(super) fn settled_end(&self) -> Result<Option<Position>, Errno> {
        // In this order: an unmap that is no longer under way has been read, and the reader marks
        // the log before it reads.
        let is_quiet = self.userfaultfd.is_quiet()?;
        Ok(Some(self.log.position()).filter(|end| is_quiet && end.is_complete()))
    }

    /// Waits for that. Returns nothing if events keep coming or the descriptor has failed.
    pub(super) fn settle(&self) -> Option<Position> {
        let first = self.log.position().events();
        for attempt in 0u64.. {
            if let Some(end) = self.settled_end().ok()? {
                return Some(end);
            }
            if self.log.has_failed() || self.log.position().events() - first > PATIENCE_EVENTS {
                break;
            }
            // Yielding alone would starve the reader under a real-time policy.
            match attempt {
                ..100 => std::thread::yield_now(),
                _ => std::thread::sleep(Duration::from_micros(50)),
            }
        }
        None
    }
}
