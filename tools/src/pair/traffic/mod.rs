//! What the ends do for one size.

pub mod bandwidth;
mod flow;
pub mod latency;
pub mod medium;
mod meter;
#[cfg(feature = "cuda")]
mod on_gpu;
mod processors;
pub mod trial;
mod verify;
