//! The clique cache.

mod asking_again;
mod sharing;

use std::sync::Arc;
use std::thread::scope;

use fishplate::{Clique, CliqueCache, ErrorKind, Op, Result, Settings, UniqueId};

use crate::common::errors::assert_names;
use crate::common::scenarios::joining::shared_id;
use crate::common::{Job, Rail, Rank};

const PAIR: [u64; 2] = [0, 10];

fn on_both_rails(size: u32, part: impl Fn(&Rank)) {
    for rail in [Rail::Shm, Rail::Tcp] {
        Job::new(rail, size).run(&part);
    }
}

fn on_rails_and_hosts(size: u32, part: impl Fn(&Rank)) {
    on_both_rails(size, &part);
    Job::new(Rail::Hosts, size).run(part);
}

/// A process's devices have the global ids `10 * rank + ordinal`.
fn cache_of(rank: &Rank, devices: u32) -> CliqueCache {
    let devices = (0..devices).map(|ordinal| (ordinal, u64::from(10 * rank.number + ordinal)));
    CliqueCache::new(Settings::from_env().unwrap(), devices).unwrap()
}

/// Asks with the id in `note`, which the last process makes if its callback is called.
fn ask(cache: &CliqueCache, rank: &Rank, ids: &[u64], note: usize) -> Result<Arc<Clique>> {
    cache.acquire(ids, |_| Ok(shared_id(rank, note)))
}

fn uncalled(ids: &[u64]) -> Result<UniqueId> {
    panic!("the callback was called for {ids:?}")
}

/// Every local device gathers all ranks' global ids.
fn check(clique: &Clique) {
    scope(|scope| {
        for (ordinal, group) in clique.groups() {
            scope.spawn(move || {
                let mut ids = vec![0; clique.ids().len()];
                ids[group.rank() as usize] = clique.ids()[group.rank() as usize];
                assert_eq!(ids[group.rank() as usize] % 10, u64::from(ordinal));
                group.allreduce(&mut ids, Op::Sum).unwrap();
                assert_eq!(ids, clique.ids());
            });
        }
    });
}

#[track_caller]
fn assert_fails<T>(result: Result<T>, kind: ErrorKind, words: &str) {
    assert_names(&result.err().expect("it succeeded"), kind, &[words]);
}
