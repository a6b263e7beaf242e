//! Groups of processes, and collectives over them.
//!
//! A [`Group`] is the ranks of a job. Processes join one through their launcher, or by a [`UniqueId`].

mod algorithm;
mod call;
mod clique;
#[cfg(feature = "cuda")]
mod device;
mod executor;
mod fault;
mod group;
mod host;
mod join;
mod objects;
mod recovery;
mod reduce;
mod roster;
mod runner;
mod scratch;
#[cfg(test)]
mod simulation;
mod streak;
mod topology;
mod watch;

pub use algorithm::{Algorithm, BroadcastPlan, Strategy, Subdivision};
pub use call::{Operation, Shares};
pub use clique::{Clique, CliqueCache};
#[cfg(feature = "cuda")]
pub use group::OnStream;
pub use group::{Group, Joining, ShrinkOptions};
pub use half::{bf16, f16};
pub use join::{RANKS_MAX, Rendezvous, UniqueId};
pub use objects::Mergeable;
pub use recovery::{Checkpoint, RecoveryOptions, Tracker, TrackerOptions};
pub use reduce::{DataType, Element, Op, Reduce, Reducer};
pub use watch::{GroupStatus, RailStatus, RankState, RankStatus, Status};

/// What language bindings are built from. Programs do not need it, and it changes freely.
#[doc(hidden)]
pub mod raw {
    pub use crate::call::{Arguments, Items, Lists, PermuteRoute};
    pub use crate::group::{Form, Slices};
    pub use crate::objects::ObjectSlots;
    pub use crate::reduce::Combiner;
}
