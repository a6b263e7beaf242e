//! Every strategy once, for thousands of ranks.

use std::time::Duration;

use fishplate_transport::simulation::Network;

use super::case::Case;
use super::values::Values;
use super::world::World;
use super::{all_strategies, test_random, uneven_hosts};
use crate::{Algorithm, Operation, Strategy};

#[derive(PartialEq)]
enum Growth {
    Modest,
    /// With the square of the ranks, each of which has few partners.
    Messages,
    /// Every rank has a link to every other.
    Links,
}

fn growth(operation: Operation, strategy: Strategy) -> Growth {
    match (operation, strategy.algorithm) {
        _ if strategy.is_two_level || operation.is_one_way() => Growth::Modest,
        (_, Algorithm::Ring) => Growth::Messages,
        (Operation::Allgather | Operation::Alltoall, Algorithm::Direct) => Growth::Links,
        _ => Growth::Modest,
    }
}

fn check_all(size: u32, chosen: Growth) {
    let random = &mut test_random();
    let network = match chosen {
        // A rough one makes several events of each of these hundred million messages.
        Growth::Messages => Network::with_only(Duration::from_micros(1)),
        _ => Network::rough(random),
    };
    let mut world = World::new(&uneven_hosts(size, 1..=40, random), network, random);
    for (operation, strategy) in all_strategies().filter(|(op, it)| growth(*op, *it) == chosen) {
        let count = if operation.splits_input() || operation.splits_output() { 1 } else { 1025 };
        let values = match operation.reduces() {
            true => Values::AverageOfBf16,
            false => Values::exact_for(operation)[0],
        };
        world
            .check(&Case { values, ..Case::plain(operation, count, size, random) }, Some(strategy));
    }
}

#[test]
#[ignore = "takes half a minute: `make soak` runs it"]
fn most_strategies_are_right_for_4096_ranks() {
    check_all(4096, Growth::Modest);
}

#[test]
#[ignore = "takes minutes and 7 GiB: `make soak` runs it"]
fn rings_are_right_for_4096_ranks() {
    check_all(4096, Growth::Messages);
}

#[test]
#[ignore = "takes a million links: `make soak` runs it"]
fn direct_exchanges_are_right_for_1024_ranks() {
    check_all(1024, Growth::Links);
}
