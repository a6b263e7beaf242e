//! What the integration tests share: a way to run a test as several processes, and the scenarios that every
//! rail must pass.
//!
//! ```ignore
//! #[test]
//! fn ranks_meet() {
//!     Job::new(Rail::Shm, 3).run(|rank| rank.join().barrier().unwrap());
//! }
//! ```

// Each test binary uses a part of this.
#![allow(dead_code, unused_imports)]

pub mod allocations;
pub mod calls;
pub mod children;
#[path = "../cuda/mod.rs"]
pub mod cuda;
pub mod data;
pub mod delays;
pub mod errors;
#[cfg(feature = "cuda")]
pub mod gpu;
pub mod hosts;
mod job;
pub mod namespaces;
mod noticeboard;
pub mod outages;
mod rail;
mod rank;
pub mod reference;
pub mod regions;
pub mod restarting;
pub mod scenarios;
pub mod seccomp;
pub mod stopping;
pub mod usage;

pub use job::{Job, reserve_port};
pub use noticeboard::sleep_until;
pub use rail::Rail;
pub use rank::{Rank, own_log, ranks_where};
