//! Runs the real runner, algorithms and protocol for many ranks on a simulated network, and checks every byte.
//!
//! There are no boards here, so the stages within a host go by messages. `FISHPLATE_TEST_SEED` decides all else.

mod case;
mod costs;
mod disturbances;
mod projection;
mod results;
mod scale;
mod values;
mod world;

use fishplate_transport::simulation::{Rng, test_seed};

use crate::{Operation, Strategy};

/// A test's source of chance. A test that fails shows what it has printed.
fn test_random() -> Rng {
    let seed = test_seed().unwrap();
    println!("FISHPLATE_TEST_SEED={seed} replays this");
    Rng::with_seed(seed)
}

/// The hosts of `size` ranks, in no order. Each but the last has a number of ranks in `ranks_each`.
fn uneven_hosts(
    size: u32,
    ranks_each: std::ops::RangeInclusive<usize>,
    random: &mut Rng,
) -> Vec<u32> {
    let hosts = (0..).flat_map(|host| std::iter::repeat_n(host, random.usize(ranks_each.clone())));
    let mut hosts: Vec<u32> = hosts.take(size as usize).collect();
    random.shuffle(&mut hosts);
    hosts
}

fn strategies_of(operation: Operation) -> impl Iterator<Item = Strategy> {
    operation.strategies().filter(|strategy| *strategy != Strategy::SHARED)
}

fn all_strategies() -> impl Iterator<Item = (Operation, Strategy)> {
    let of = |operation| strategies_of(operation).map(move |strategy| (operation, strategy));
    Operation::ALL.into_iter().flat_map(of)
}

fn pick<T: Copy>(items: &[T], random: &mut Rng) -> T {
    items[random.usize(..items.len())]
}
