//! Groups of processes, and collectives over them.
//!
//! ```
//! use fishplate_collectives::{Group, Op, Rendezvous, UniqueId};
//! use fishplate_transport::Domain;
//!
//! // Ranks are usually processes, which `Group::join()` finds through their launcher.
//! let id = UniqueId::new()?;
//! std::thread::scope(|scope| {
//!     for rank in 0..2 {
//!         scope.spawn(move || {
//!             let domain = Domain::from_env().unwrap();
//!             let group = Group::join_on(&domain, Rendezvous::by_id(id, rank, 2)).unwrap();
//!             let mut data = [1.0, rank as f32];
//!             group.allreduce(&mut data, Op::Sum).unwrap();
//!             assert_eq!(data, [2.0, 1.0]);
//!         });
//!     }
//! });
//! # Ok::<(), fishplate_transport::Error>(())
//! ```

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
pub use group::{Group, ShrinkOptions};
pub use half::{bf16, f16};
pub use join::{Joining, RANKS_MAX, Rendezvous, UniqueId};
pub use objects::Mergeable;
pub use recovery::{Checkpoint, RecoveryOptions, Tracker, TrackerOptions};
pub use reduce::{DataType, Element, Op, Reduce, Reducer};
pub use watch::{GroupStatus, RailStatus, RankState, RankStatus, Status};

/// What language bindings are built from. Programs do not need it, and it changes freely.
pub mod raw {
    pub use crate::call::{Arguments, Items, Lists, PermuteRoute};
    pub use crate::group::{Form, Slices};
    pub use crate::objects::ObjectSlots;
    pub use crate::reduce::Combiner;
}

/// A holder that panicked does not keep others out.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
