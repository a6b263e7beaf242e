//! Steps and bytes as they are on the network, against what the algorithms' comments and the cost model say.

use std::time::Duration;

use fishplate_transport::simulation::{Counters, Network, Rng};

use super::case::Case;
use super::values::Values;
use super::world::World;
use super::{all_strategies, test_random, uneven_hosts};
use crate::algorithm::cost;
use crate::{Algorithm, Operation, Strategy};

const STEP: Duration = Duration::from_micros(1);
/// Ranks that take longer are stuck.
const STEPS_MAX: u64 = 1000;

/// What one collective took.
#[derive(Debug)]
struct Measured {
    /// The longest chain of messages that had to wait for each other.
    steps: u64,
    /// The most that any rank sent, and that any received.
    bytes: [u64; 2],
    /// The most that any rank sent or received.
    messages: u64,
    all_bytes: u64,
    all_messages: u64,
}

/// Each message takes one step, and its send ends only then.
fn world_in_steps(hosts: &[u32], random: &mut Rng) -> World {
    let mut network = Network::with_only(STEP);
    network.framing.borrowed_percent = 100;
    World::new(hosts, network, random)
}

fn measure(world: &mut World, case: &Case, strategy: Strategy) -> Measured {
    world.set_strategy(0, case.operation, Some(strategy));
    assert_eq!(world.with_cut(case, |_, cut| cut.segments), 1, "costs are for one segment");
    for (rank, role) in (0..).zip(world.roles(0, case)) {
        world.start(0, rank, role);
    }
    world.run_for(STEP / 2);
    let mut steps = 0;
    while world.is_busy() && steps < STEPS_MAX {
        world.run_for(STEP);
        steps += 1;
    }
    world.succeed();
    let (ranks, simulation) = (0..world.size(), &mut world.simulation);
    let (sent, received): (Vec<_>, Vec<_>) =
        ranks.map(|rank| (simulation.take_sent(rank), simulation.take_received(rank))).unzip();
    let most_bytes = |all: &Vec<Counters>| all.iter().map(|it| it.payload_bytes).max().unwrap();
    Measured {
        steps,
        bytes: [&sent, &received].map(most_bytes),
        messages: sent.iter().chain(&received).map(|it| it.messages).max().unwrap(),
        all_bytes: sent.iter().map(|it| it.payload_bytes).sum(),
        all_messages: sent.iter().map(|it| it.messages).sum(),
    }
}

/// The steps, and the shares that a rank sends or receives, as the comment at the head of an algorithm's file
/// has them.
fn stated(operation: Operation, algorithm: Algorithm, n: u64, root: u32) -> (u64, f64) {
    use Algorithm::{Bruck, Direct, Doubling, Ring, Tree};
    use Operation::*;
    let (log, others) = (u64::from(n.next_power_of_two().ilog2()), (n - 1) as f64);
    let twice = |(steps, shares): (u64, f64)| (2 * steps, 2.0 * shares);
    match (operation, algorithm) {
        (Barrier | Allreduce, Doubling) if n.is_power_of_two() => (log, log as f64),
        (Barrier | Allreduce, Doubling) => (log + 1, log as f64),
        (Barrier | Allreduce, Bruck | Ring) => {
            twice((stated(Allgather, algorithm, n, 0).0, others / n as f64))
        }
        (Barrier | Allreduce, Direct) => (1 + n.div_ceil(8), others),
        (Barrier | Allreduce, _) => twice(stated(Broadcast, algorithm, n, 0)),
        (Reduce | Broadcast, Tree) => ((n + 1).ilog2().into(), if root == 0 { 2.0 } else { 4.0 }),
        (Reduce | Broadcast, Ring) => (n - 1, 1.0),
        (Reduce, Direct) => (1, others),
        (Permute, _) => (1, 1.0),
        (Alltoall, Bruck) => (log, (log * n) as f64 / 2.0),
        (_, Direct) => (n.div_ceil(8), others),
        (_, Ring) => (n - 1, others),
        (_, Bruck | Tree) => (log, others),
        _ => panic!("no cost is stated for {operation} by {algorithm:?}"),
    }
}

fn case_for(operation: Operation, count: usize, size: u32, random: &mut Rng) -> Case {
    Case { values: Values::exact_for(operation)[0], ..Case::plain(operation, count, size, random) }
}

#[test]
fn no_algorithm_takes_more_than_its_comment_says() {
    let random = &mut test_random();
    for size in 2..=33 {
        let mut world = world_in_steps(&uneven_hosts(size, 1..=5, random), random);
        for (operation, strategy) in all_strategies().filter(|(_, it)| !it.is_two_level) {
            let case = case_for(operation, 2 * size as usize, size, random);
            let measured = measure(&mut world, &case, strategy);
            let (steps, shares) = stated(operation, strategy.algorithm, size.into(), case.root);
            let bytes = (shares * (case.count * case.width()) as f64).round() as u64;
            let (found, stated) =
                ((measured.steps, measured.bytes[0].max(measured.bytes[1])), (steps, bytes));
            // Where all ranks do the same, the figures are no mere bounds.
            let is_exact = strategy.algorithm == Algorithm::Ring && !operation.has_root()
                || size.is_power_of_two()
                    && matches!(strategy.algorithm, Algorithm::Bruck | Algorithm::Doubling);
            assert!(
                if is_exact { found == stated } else { found.0 <= steps && found.1 <= bytes },
                "{operation} by {strategy} among {size} takes (steps, bytes) = {found:?}, not {stated:?}"
            );
        }
    }
}

#[test]
fn the_cost_model_understates_nothing() {
    let random = &mut test_random();
    let mut understated = Vec::new();
    for size in 2..=33 {
        let hosts = uneven_hosts(size, 1 + size as usize % 2..=random.usize(2..12), random);
        let mut world = world_in_steps(&hosts, random);
        for (operation, strategy) in all_strategies() {
            let has_strands = operation == Operation::Allreduce && strategy.is_two_level;
            for count in [1, 7, if has_strands { 16_500 } else { 50 }] {
                let mut case = case_for(operation, count, size, random);
                if operation.reduces() && count == 7 {
                    case.values = Values::SumOfF16;
                }
                let measured = measure(&mut world, &case, strategy);
                if let Some(what) = find_understatement(&world, &case, &measured) {
                    understated.push(format!("{what}: {strategy}, {case:?} on {hosts:?}"));
                }
            }
        }
    }
    assert!(understated.is_empty(), "{}", understated.join("\n"));
}

fn find_understatement(world: &World, case: &Case, measured: &Measured) -> Option<String> {
    let topology = &*world.groups[0].topology;
    let (across, within, cut) = world.with_cut(case, |call, cut| {
        (cost::across(call, topology, cut), cost::within(call, topology, cut), *cut)
    });
    let (both, strands, hosts) =
        (across + within, f64::from(cut.strands), f64::from(topology.host_count()));
    // The model counts a run of blocks as one message, though one that wraps round is two.
    let may_wrap = matches!(cut.strategy.algorithm, Algorithm::Bruck | Algorithm::Tree);
    let pieces = if may_wrap { 2.0 } else { 1.0 };
    [
        ("steps", measured.steps, both.steps),
        ("bytes", measured.bytes[0].max(measured.bytes[1]), both.bytes),
        ("messages", measured.messages, pieces * both.messages),
        ("all bytes", measured.all_bytes, strands * across.all_bytes + hosts * within.all_bytes),
        (
            "all messages",
            measured.all_messages,
            pieces * (strands * across.all_messages + hosts * within.all_messages),
        ),
    ]
    .into_iter()
    .find(|(_, found, said)| *found as f64 > *said)
    .map(|(what, found, said)| format!("{found} {what}, not {said}"))
}
