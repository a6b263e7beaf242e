//! Starting a job: under launchers, on awkward networks, and with ranks that never come.
//!
//! Whatever dials a port or a name of its own choosing runs in namespaces that lead nowhere else.

mod addresses;
mod failures;
mod launchers;
mod surroundings;

use std::time::Duration;

use fishplate::{Domain, Error, Group, Op, Rendezvous, Settings};

/// Sets the variables in `NAME=value` words, in a rank that has no thread of the library's yet.
fn export(words: &str) {
    for (name, value) in words.split_whitespace().filter_map(|word| word.split_once('=')) {
        // SAFETY: no other thread reads the environment.
        unsafe { std::env::set_var(name, value) };
    }
}

fn domain_with_timeout(seconds: u64) -> Domain {
    let mut settings = Settings::from_env().unwrap();
    settings.timeout = Duration::from_secs(seconds);
    Domain::new(settings).unwrap()
}

#[track_caller]
fn failure_of(domain: &Domain, rendezvous: Rendezvous) -> Error {
    Group::join_on(domain, rendezvous).err().expect("a group formed")
}

/// Every pair of ranks talks, and all have the same `mark`.
fn check_all_have(group: &Group, mark: u32) {
    let size = group.size() as usize;
    let mut marks = vec![0; size];
    group.alltoall_into(&vec![mark; size], &mut marks).unwrap();
    assert_eq!(marks, vec![mark; size]);
    group.allreduce(&mut [0u8], Op::Max).unwrap();
}
