//! Things that happen while a rank is inside a call.

use std::thread::{Scope, sleep};
use std::time::Duration;

/// Runs `action` after `delay`, on a thread of `scope`.
pub fn spawn_after<'scope>(
    scope: &'scope Scope<'scope, '_>,
    delay: Duration,
    action: impl FnOnce() + Send + 'scope,
) {
    scope.spawn(move || {
        sleep(delay);
        action();
    });
}
