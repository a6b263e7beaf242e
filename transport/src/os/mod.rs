//! Thin layers over the kernel: descriptors, forks, fences and threads.

pub(crate) mod fence;
pub(crate) mod fork;
pub(crate) mod poller;
mod threads;

pub use threads::{lock, spawn, without_signals};
