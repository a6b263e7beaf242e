//! Driving a domain from the host's own loop.

use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd};
use std::time::Instant;

use crate::argument::required;
use crate::domain::{engine_of, fishplate_domain};
use crate::group::fishplate_group;
use crate::handle::live;
use crate::status::{boundary, fishplate_status};

/// Polls each rail once, steps the collectives and runs the callbacks that are due, for the group's whole domain.
/// It never blocks. Any thread may call it.
#[unsafe(no_mangle)]
pub extern "C" fn fishplate_progress(g: Option<&fishplate_group>) -> fishplate_status {
    boundary(|| live(g).map(|g| _ = g.group.engine().progress()))
}

/// As `fishplate_progress`. Any thread may call it.
#[unsafe(no_mangle)]
pub extern "C" fn fishplate_domain_progress(domain: Option<&fishplate_domain>) -> fishplate_status {
    boundary(|| engine_of(domain).map(|engine| _ = engine.progress()))
}

/// As `fishplate_domain_progress`, and sets `was_busy` to whether anything happened. Any thread may call it.
#[unsafe(no_mangle)]
pub extern "C" fn fishplate_domain_poll(
    domain: Option<&fishplate_domain>,
    was_busy: Option<&mut MaybeUninit<bool>>,
) -> fishplate_status {
    boundary(|| {
        required(was_busy, "was_busy")?.write(engine_of(domain)?.progress());
        Ok(())
    })
}

/// The descriptor for an event loop to watch for input. It is the domain's: do not read or close it. Any thread
/// may call it.
///
/// Go round `fishplate_domain_progress`, `fishplate_domain_arm` and, if that allows, a sleep on the descriptor
/// for at most `fishplate_domain_next_deadline`.
#[unsafe(no_mangle)]
pub extern "C" fn fishplate_domain_descriptor(
    domain: Option<&fishplate_domain>,
    descriptor: Option<&mut MaybeUninit<c_int>>,
) -> fishplate_status {
    boundary(|| {
        required(descriptor, "descriptor")?.write(engine_of(domain)?.as_fd().as_raw_fd());
        Ok(())
    })
}

/// Sees to it that the descriptor becomes readable when there is next work, or sets `may_sleep` to false if there
/// is some now. A request may end during this call, so test requests after it, or give them callbacks. Any thread
/// may call it, but a domain serves one event loop.
#[unsafe(no_mangle)]
pub extern "C" fn fishplate_domain_arm(
    domain: Option<&fishplate_domain>,
    may_sleep: Option<&mut MaybeUninit<bool>>,
) -> fishplate_status {
    boundary(|| {
        required(may_sleep, "may_sleep")?.write(engine_of(domain)?.arm());
        Ok(())
    })
}

/// How long the event loop may sleep, as `poll` and `epoll_wait` take it: milliseconds, rounded up, or -1 for no
/// limit. Any thread may call it.
#[unsafe(no_mangle)]
pub extern "C" fn fishplate_domain_next_deadline(
    domain: Option<&fishplate_domain>,
    timeout_ms: Option<&mut MaybeUninit<c_int>>,
) -> fishplate_status {
    boundary(|| {
        let timeout = engine_of(domain)?.next_deadline().map_or(-1, |deadline| {
            let left = deadline.saturating_duration_since(Instant::now());
            left.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(c_int::MAX)
        });
        required(timeout_ms, "timeout_ms")?.write(timeout);
        Ok(())
    })
}
