//! Every operation, form and strategy against the serial reference.

use fishplate_transport::simulation::Rng;

use super::case::{Case, Form};
use super::values::Values;
use super::world::World;
use super::{all_strategies, pick, strategies_of, test_random, uneven_hosts};
use crate::{Algorithm, Operation, Strategy};

/// Each strategy of `operation` and the cost model's choice, in each form.
fn variants(operation: Operation) -> impl Iterator<Item = (Option<Strategy>, Form)> {
    let strategies = strategies_of(operation).map(Some).chain([None]);
    strategies.flat_map(move |it| Form::all_of(operation).into_iter().map(move |form| (it, form)))
}

/// A count of 64 fills whole cache lines, so that buffers in scratch touch each other.
fn check_short_counts(hosts: &[u32], random: &mut Rng) {
    let (mut world, size) = (World::rough(hosts, random), hosts.len() as u32);
    for operation in Operation::ALL {
        for (strategy, form) in variants(operation) {
            for count in [0, 1, 7, 64, 1025, random.usize(2..300)] {
                world.check(&Case::new(operation, form, count, size, random), strategy);
            }
        }
    }
}

#[test]
fn all_is_right_for_1_to_33_ranks_on_uneven_hosts() {
    let random = &mut test_random();
    for size in 1..=33 {
        let ranks_each = pick(&[1, 1, 2], random)..=pick(&[3, 5, 12], random);
        check_short_counts(&uneven_hosts(size, ranks_each, random), random);
    }
}

#[test]
fn all_is_right_on_one_host_and_on_a_host_for_each_rank() {
    let random = &mut test_random();
    for size in (2..=10).chain([17]) {
        check_short_counts(&vec![0; size], random);
        check_short_counts(&Vec::from_iter(0..size as u32), random);
    }
}

/// Three segments, so that a lane is used again.
#[test]
fn data_of_several_segments_is_right() {
    let random = &mut test_random();
    // In the last two, a two-level allreduce takes two and three strands between the hosts.
    for hosts in [&[0, 1][..], &[0, 1, 1, 2], &[0, 1, 1, 0, 1], &[0, 0, 0]] {
        let (mut world, size) = (World::rough(hosts, random), hosts.len() as u32);
        for (operation, strategy) in all_strategies().filter(|(it, _)| *it != Operation::Barrier) {
            world.set_strategy(0, operation, Some(strategy));
            for form in Form::all_of(operation) {
                let mut case = Case::new(operation, form, 1025, size, random);
                let needs_more = |case: &Case| {
                    world.with_cut(case, |_, cut| match cut.segment_count {
                        usize::MAX => case.count * case.width() < 300_000,
                        _ => cut.segments < 3,
                    })
                };
                while needs_more(&case) {
                    case.count += case.count / 8;
                }
                world.check(&case, Some(strategy));
            }
        }
    }
}

/// Long shares leave room for fewer partners at once, but only in place.
#[test]
fn ranks_may_differ_in_whether_their_alltoall_is_in_place() {
    let random = &mut test_random();
    let mut world = World::rough(&[0, 1, 2, 3, 4], random);
    let direct = Strategy { algorithm: Algorithm::Direct, is_two_level: false };
    world.set_strategy(0, Operation::Alltoall, Some(direct));
    let mut case = Case::plain(Operation::Alltoall, 1, 5, random);
    case.count = 1_000_000 / case.width();
    world
        .start_all(case.roles_in_forms(5, |rank| Form { is_in_place: rank % 2 == 1, ..case.form }));
    assert_eq!(world.succeed().len(), 5);
}

#[test]
fn every_reduction_is_right_under_every_strategy() {
    let random = &mut test_random();
    let mut world = World::rough(&uneven_hosts(11, 2..=4, random), random);
    for (operation, strategy) in all_strategies().filter(|(operation, _)| operation.reduces()) {
        // The longer allreduce has strands, but only one segment.
        let long = if operation == Operation::Allreduce { 33_001 } else { 300 };
        for (&values, count) in
            Values::exact_for(operation).iter().flat_map(|it| [(it, 7), (it, long)])
        {
            let case = Case { values, ..Case::plain(operation, count, 11, random) };
            world.check(&case, Some(strategy));
        }
    }
}

#[test]
fn sums_that_round_have_the_same_bits_on_all_ranks_and_all_networks() {
    let random = &mut test_random();
    for (size, long) in [(3, 150_001), (6, 20_001), (13, 1025), (32, 100)] {
        let hosts = uneven_hosts(size, 2..=5, random);
        let mut worlds = [(); 3].map(|()| World::rough(&hosts, random));
        for (operation, strategy) in all_strategies().filter(|(operation, _)| operation.reduces()) {
            let case =
                Case { values: Values::Rounding, ..Case::plain(operation, long, size, random) };
            let [first, others @ ..] =
                worlds.each_mut().map(|world| outputs(world, &case, strategy));
            assert!(
                others.iter().all(|other| *other == first),
                "{case:?} by {strategy} on {hosts:?}"
            );
            if operation == Operation::Allreduce {
                assert!(
                    first.iter().all(|it| *it == first[0]),
                    "{case:?} by {strategy} on {hosts:?}"
                );
            }
        }
    }
}

/// Each rank's output, which must be near the serial sum.
fn outputs(world: &mut World, case: &Case, strategy: Strategy) -> Vec<Vec<u32>> {
    let floats =
        |bytes: &[u8]| Vec::from_iter(bytes.as_chunks().0.iter().map(|it| u32::from_ne_bytes(*it)));
    world.set_strategy(0, case.operation, Some(strategy));
    let mut roles = world.roles(0, case);
    let serial: Vec<_> = roles
        .iter_mut()
        .map(|role| (role.output_bytes(), std::mem::take(&mut role.expected)))
        .collect();
    world.start_all(roles);
    let outputs = world.succeed().into_iter().zip(serial).map(|(ended, (place, expected))| {
        let (found, expected) = (floats(&ended.found[place.clone()]), floats(&expected[place]));
        let is_near = |(a, b): (&u32, u32)| (f32::from_bits(*a) - f32::from_bits(b)).abs() < 4.0;
        assert!(found.iter().zip(expected).all(is_near), "{case:?} by {strategy}");
        found
    });
    outputs.collect()
}
