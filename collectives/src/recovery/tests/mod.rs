//! Members on a simulated group, killed at every step and at random. A job must end with the results of an
//! undisturbed one, unless a local model was lost with its replicas. `FISHPLATE_TEST_SEED` gives other jobs.

mod network;
mod program;
mod world;

use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind};

use fishplate_transport::Result;
use fishplate_transport::simulation::Rng;
use fishplate_transport::simulation::test_seed;
use program::{Keeping, Script};
use world::{World, topology_of};

use super::placement::{owners_replicated_at, replicas_of};

const KEEPINGS: [Keeping; 3] = [Keeping::Global, Keeping::Lazy, Keeping::Local];

/// The results, and how many steps they took.
fn undisturbed(script: Script) -> (Vec<[u64; 2]>, u64) {
    let mut world = World::new(script, script.seed);
    (world.results().unwrap(), world.steps)
}

/// Returns whether the job has recovered.
fn check(
    script: Script,
    expected: &[[u64; 2]],
    story: impl std::fmt::Debug,
    disturb: impl FnOnce(&mut World) -> Result<()>,
) -> bool {
    let run = || {
        let mut world = World::new(script, script.seed);
        match disturb(&mut world).and_then(|()| world.results()) {
            Ok(results) => assert_eq!(results, expected),
            Err(error) => {
                assert!(script.keeping == Keeping::Local && world.may_have_lost_a_model, "{error}");
                assert!(error.to_string().contains("lost with all its replicas"), "{error}");
                return false;
            }
        }
        true
    };
    catch_unwind(AssertUnwindSafe(run)).unwrap_or_else(|_| panic!("{script:?}, {story:?}"))
}

fn small_job(seed: u64, keeping: Keeping) -> Script {
    Script { seed, size: 3, keeping, preamble: 2, versions: 2, calls: 2 }
}

#[test]
fn any_ranks_may_die_at_every_step_of_a_small_job() {
    for (number, keeping) in (0..).zip(KEEPINGS) {
        let script = small_job(test_seed().unwrap() * 3 + number, keeping);
        let (expected, steps) = undisturbed(script);
        for (step, victims) in
            (0..steps).flat_map(|step| [&[0][..], &[1], &[2], &[0, 2]].map(|it| (step, it)))
        {
            assert!(check(script, &expected, (step, victims), |world| {
                world.run_until(step).map(|_| victims.iter().for_each(|rank| world.kill(*rank)))
            }));
        }
    }
}

/// Every `stride`th step has a first death, and each step of its recovery has a second.
fn kill_twice(stride: usize) {
    for (number, keeping) in (0..).zip(KEEPINGS) {
        let script = small_job(test_seed().unwrap() * 3 + number + 1000, keeping);
        let (expected, steps) = undisturbed(script);
        for (first, delay) in
            (0..steps).step_by(stride).flat_map(|it| (1..100).map(move |delay| (it, delay)))
        {
            assert!(check(script, &expected, (first, delay), |world| {
                world.run_until(first).map(|_| world.kill(first as u32 % 3))?;
                world.run_until(first + delay).map(|_| world.kill(delay as u32 % 3))
            }));
        }
    }
}

#[test]
fn a_rank_may_die_at_every_step_of_a_recovery() {
    kill_twice(23);
}

/// Returns how many have lost a local model.
fn kill_at_random(jobs: u64) -> usize {
    let first = test_seed().unwrap() << 32;
    let is_lost = |seed: &u64| {
        let mut random = Rng::with_seed(*seed);
        let script = Script {
            seed: *seed,
            size: random.u32(2..=16),
            keeping: KEEPINGS[random.usize(..3)],
            preamble: random.u64(..4),
            versions: random.u64(..5),
            calls: random.u64(1..6),
        };
        let (expected, steps) = undisturbed(script);
        !check(script, &expected, "at random", |world| {
            for _ in 0..random.u32(1..8) {
                let pause = random.u64(..=steps / 2) >> random.u32(..5);
                world.run_until(world.steps + pause)?;
                let victims = if random.u8(..20) == 0 { script.size } else { random.u32(..3) };
                (0..victims).for_each(|_| world.kill(random.u32(..script.size)));
                world.break_epoch();
            }
            Ok(())
        })
    };
    (first..first + jobs).filter(is_lost).count()
}

#[test]
fn larger_jobs_survive_random_deaths() {
    assert!(kill_at_random(150) < 50);
}

#[test]
#[ignore = "it takes minutes: `make soak` runs it"]
fn soak_ten_thousand_seeds_and_all_pairs_of_steps() {
    kill_twice(1);
    println!("{} of 10,000 jobs have lost a local model, and said so", kill_at_random(10_000));
}

#[test]
fn replicas_are_distinct_and_on_other_hosts_where_there_are_any() {
    let mut random = Rng::with_seed(test_seed().unwrap());
    for _ in 0..300 {
        let (size, hosts, count) = (random.u32(1..12), random.u32(1..5), random.u32(..5));
        let topology = topology_of((0..size).map(|_| random.u32(..hosts)));
        for owner in 0..size {
            let (home, replicas) = (
                topology.host_of(owner),
                BTreeSet::from_iter(replicas_of(&topology, owner, count)),
            );
            assert!(replicas.len() as u32 == count.min(size - 1) && !replicas.contains(&owner));
            let elsewhere = Vec::from_iter(
                replicas.iter().map(|it| topology.host_of(*it)).filter(|it| *it != home),
            );
            assert_eq!(
                elsewhere.len() as u32,
                count.min(size - topology.ranks_on(home).len() as u32)
            );
            assert_eq!(
                BTreeSet::from_iter(elsewhere).len() as u32,
                count.min(topology.host_count() - 1)
            );
            assert!(
                replicas.iter().all(|it| owners_replicated_at(&topology, *it, count).any(|ward| ward == owner))
            );
        }
    }
}
