//! Algorithms that work by messages. They do no I/O: each turns a segment of the data into steps.
//!
//! Costs are for `n` ranks and a segment of `S` bytes. The order of reduction depends only on the call and the
//! `Topology`.

mod binomial;
mod broadcast_plan;
mod bruck;
mod choice;
mod compose;
pub(crate) mod cost;
mod cut;
mod direct;
mod doubling;
mod in_order;
mod plan;
mod ring;
mod strategy;
mod tree;
mod within_host;

pub use broadcast_plan::{BroadcastPlan, Subdivision};
pub(crate) use choice::Chooser;
pub(crate) use compose::Planner;
#[cfg(feature = "cuda")]
pub(crate) use cut::GPU_SCRATCH_BYTES;
pub(crate) use cut::{Cut, SCRATCH_BYTES};
pub(crate) use plan::{HostStage, Plan, Step};
pub(crate) use strategy::Overrides;
pub use strategy::{Algorithm, Strategy};

/// How many segments are under way at once, so that the wire stays busy while one is being reduced.
pub(crate) const LANES: usize = 2;
