//! The verbs rail on a real device. `make test` runs these on Soft-RoCE, through `scripts/test-verbs`.
#![cfg(feature = "verbs")]

#[path = "../common/mod.rs"]
mod common;

mod budgets;
mod devices;
mod failures;
#[cfg(feature = "cuda")]
mod gpu;
#[cfg(feature = "cuda")]
mod gpu_mixed;
mod guest;
mod memlock;
mod memory;
mod pair;
mod perftest;
mod system_calls;
mod two_guests;

mod scenarios {
    crate::rail_tests!(Rail::Verbs, #[ignore = "needs an RDMA device"]);
}
