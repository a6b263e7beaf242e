//! The one thing that the library says unasked: that a job seems to be stuck.

use std::fmt::Display;
use std::io::Write;
use std::time::Duration;

use tracing::subscriber::NoSubscriber;

/// How long a join or an operation may make no progress before a warning says why.
pub const STALL_WARNING_TIME: Duration = Duration::from_secs(60);

/// Warns through the program's log, or on standard error if it has set up none.
#[cold]
pub fn warn_of_stall(facts: impl Display) {
    if tracing::dispatcher::get_default(|log| log.is::<NoSubscriber>()) {
        // One write, so that the lines of several ranks do not mix.
        let _ = std::io::stderr().write_all(format!("fishplate: warning: {facts}\n").as_bytes());
    } else {
        tracing::warn!("{facts}");
    }
}
