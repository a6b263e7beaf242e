//! Collectives on GPU buffers.
//!
//! The plans are those of host buffers, made over device addresses that nothing here dereferences. Their messages
//! are the same too, so ranks need not know where each other's buffers are. Only a host's board cannot hold GPU data:
//! see `run`.

mod kernels;
mod lane;
mod mirror;
mod resources;
mod run;
mod ticket;

pub(crate) use lane::{GpuLane, Taken};
pub(crate) use resources::ResourcesByGpu;
pub(crate) use run::GpuRun;
pub(crate) use ticket::Ticket;
