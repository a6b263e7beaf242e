//! Tests of the public interface, against the real kernel and a mock registrar.
//!
//! They run one at a time, because they fork, count allocations and reuse addresses.

mod budget;
mod device;
mod fork;
mod hit_cost;
mod leases;
mod lookup;
mod model;
mod staleness;
mod support;
mod threads;

use libtest_mimic::{Arguments, Completion, Trial};
use support::{Outcome, Skip};

type Test = (&'static str, fn() -> Outcome);

/// Lists a module's tests under their own names.
macro_rules! tests {
    ($($test:ident),* $(,)?) => {
        pub const TESTS: &[crate::Test] = &[$((stringify!($test), $test)),*];
    };
}
use tests;

fn main() -> std::process::ExitCode {
    let modules = [
        ("budget", budget::TESTS),
        ("device", device::TESTS),
        ("fork", fork::TESTS),
        ("hit_cost", hit_cost::TESTS),
        ("leases", leases::TESTS),
        ("lookup", lookup::TESTS),
        ("model", model::TESTS),
        ("staleness", staleness::TESTS),
        ("threads", threads::TESTS),
    ];
    let trials = modules.into_iter().flat_map(|(module, tests)| {
        tests.iter().map(move |&(name, test)| {
            Trial::ignorable_test(format!("{module}::{name}"), move || match test() {
                Ok(()) => Ok(Completion::Completed),
                Err(Skip(reason)) => Ok(Completion::ignored_with(reason)),
            })
        })
    });
    let arguments = Arguments { test_threads: Some(1), ..Arguments::from_args() };
    libtest_mimic::run(&arguments, trials.collect()).exit_code()
}
