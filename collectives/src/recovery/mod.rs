//! Checkpoints, and bringing a restarted rank back into its job.
//!
//! A recovering group runs its collectives on an ordinary group, which any failure ends. The ranks then join
//! another through the tracker, agree on where each stands, and hand over what some of them lack. Each such group is
//! an *epoch*.
//!
//! A rank's `member` decides all that, and does no I/O. Its `task` in the engine carries the steps out,
//! and sends whatever blocks to the `worker`, a thread that also hears from the tracker.

mod checkpoint;
mod collective;
mod connection;
mod journal;
mod member;
mod memory;
mod options;
mod placement;
mod plan;
mod session;
mod task;
#[cfg(test)]
mod tests;
mod tracker;
mod worker;

pub use checkpoint::Checkpoint;
pub(crate) use checkpoint::Model;
pub(crate) use collective::Collective;
pub(crate) use member::Work;
pub use options::RecoveryOptions;
pub(crate) use session::Session;
pub(crate) use tracker::print;
pub use tracker::{Tracker, TrackerOptions};
