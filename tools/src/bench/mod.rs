//! What the benchmark commands have in common.

pub mod amount;
#[cfg(feature = "cuda")]
mod gpu;
mod launcher;
mod memory;
mod network;
mod options;
pub mod pattern;
mod statistics;

#[cfg(feature = "cuda")]
pub use gpu::Gpu;
pub use launcher::{
    LOCAL_RANK_FLAG, has_launcher, is_follower, rendezvous, report_of_rank, run_locally,
};
pub use memory::{BufferKind, Memory, check_fits_in_memory};
pub use network::{accept_within, common_bits};
pub use options::{CommonOptions, GpuChoice};
pub use statistics::Samples;
