//! Fences whose whole cost falls on the rare side.
//!
//! Two threads that each store a flag and then load the other's need a full fence in between. With
//! `membarrier`, the frequent side only keeps the compiler from reordering, and the rare side has the kernel
//! run the fence on every core for it.

use std::sync::OnceLock;

use rustix::thread::{MembarrierCommand, membarrier};

use crate::Hindrance;
use crate::survey::hindrances::to_membarrier;

/// Whether the heavy fences work and reach this process. The first call is much quicker while the process
/// has only one thread.
pub(crate) fn is_available() -> bool {
    hindrance().is_none()
}

pub(crate) fn hindrance() -> Option<&'static Hindrance> {
    static HINDRANCE: OnceLock<Option<Hindrance>> = OnceLock::new();
    let register = || {
        let registered = membarrier(MembarrierCommand::RegisterPrivateExpedited)
            .and_then(|()| membarrier(MembarrierCommand::RegisterGlobalExpedited));
        let why = to_membarrier(registered.err()?);
        tracing::warn!("no membarrier, so each call pays for a fence: {why}");
        Some(why)
    };
    HINDRANCE.get_or_init(register).as_ref()
}

/// Runs a fence on every thread of this process.
pub(crate) fn all_threads() {
    membarrier(MembarrierCommand::PrivateExpedited).expect("membarrier was registered");
}

/// Runs a fence on every thread of every process for which [`is_available`] holds.
pub(crate) fn all_processes() {
    membarrier(MembarrierCommand::GlobalExpedited).expect("membarrier was registered");
}
