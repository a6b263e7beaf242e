//! The agreement on seeded schedules. `FISHPLATE_TEST_SEED` gives others, and a failure shows its own.

mod promises;
mod world;

use std::time::Duration;

use fishplate_transport::simulation::test_seed;
use proptest::prelude::*;
use world::{NEVER, World};

use super::agreement::{FAN_OUT, Failure};
use super::message::Message;

const SECOND: Duration = Duration::from_secs(1);
const LONG_WAIT: Duration = Duration::from_secs(1800);

fn for_seeds(count: u64, test: impl Fn(u64)) {
    struct Shown(u64);
    impl Drop for Shown {
        fn drop(&mut self) {
            if std::thread::panicking() {
                println!(
                    "FISHPLATE_TEST_SEED={} meets this schedule, number {}",
                    self.0 >> 32,
                    self.0 as u32
                );
            }
        }
    }
    let first = test_seed().unwrap() << 32;
    (first..first + count).map(Shown).for_each(|seed| test(seed.0));
}

/// Ranks that call within `spread` of each other.
fn staggered(size: u32, wait: Duration, spread: Duration, seed: u64) -> World {
    let mut world = World::new(size, wait, seed);
    for rank in &mut world.ranks {
        rank.calls_at = spread.mul_f32(world.random.f32());
    }
    world
}

/// Every survivor has the same group, which has them all, and nobody has waited for a timeout.
fn assert_all_survivors_go_on(world: &World, last_call: Duration) {
    let members = world.agreed_members();
    for (number, rank) in world.living() {
        assert!(
            rank.members().is_some_and(|members| members.contains(&number)),
            "rank {number} of {members:?}"
        );
        assert!(
            rank.ended_at <= Some(last_call + SECOND),
            "rank {number} took until {:?}",
            rank.ended_at
        );
    }
}

/// Returns false if the run ended before that many steps.
fn take_steps(world: &mut World, steps: usize) -> bool {
    (0..steps).all(|_| world.step())
}

#[test]
fn the_group_is_exactly_those_who_lived_at_the_start() {
    for_seeds(200, |seed| {
        let mut world = staggered(1 + seed as u32 % 40, LONG_WAIT, 20 * SECOND, seed);
        for rank in 0..world.size() {
            if world.random.u64(..4) < seed % 4 {
                world.kill(rank);
            }
        }
        world.run();
        assert_all_survivors_go_on(&world, 20 * SECOND);
        assert_eq!(
            world.agreed_members().unwrap_or_default(),
            Vec::from_iter(world.living().map(|(rank, _)| rank))
        );
    });
}

/// Each rank of five dies at each step, and then the leader at each later step.
#[test]
fn two_deaths_at_any_steps_leave_one_group() {
    for_seeds(1, |seed| {
        for victim in 0..5 {
            'first: for first in 0.. {
                for second in 0.. {
                    let mut world = World::new(5, LONG_WAIT, seed + first as u64);
                    if !take_steps(&mut world, first) {
                        break 'first;
                    }
                    world.kill(victim);
                    let is_amid = take_steps(&mut world, second);
                    world.kill(u32::from(victim == 0));
                    world.run();
                    assert_all_survivors_go_on(&world, SECOND);
                    if !is_amid {
                        break;
                    }
                }
            }
        }
    });
}

#[test]
fn leader_after_leader_dies() {
    for_seeds(300, |seed| {
        let size = 2 + seed as u32 % 20;
        let mut world = staggered(size, LONG_WAIT, SECOND * (seed % 2) as u32, seed);
        for leader in 0..world.random.u32(..size) {
            let steps = world.random.usize(..6 * size as usize);
            take_steps(&mut world, steps);
            let victim = if world.random.u8(..4) == 0 { world.random.u32(..size) } else { leader };
            world.kill(victim);
        }
        world.run();
        assert_all_survivors_go_on(&world, 2 * SECOND);
    });
}

/// Fewer than half come only after all have gone on. Only one caller has a short wait.
#[test]
fn a_majority_goes_on_after_the_wait_and_latecomers_hear_so() {
    for_seeds(200, |seed| {
        let size = 3 + seed as u32 % 20;
        let mut world =
            staggered(size, if seed % 2 == 0 { 5 * SECOND } else { LONG_WAIT }, SECOND, seed);
        let mut ranks = Vec::from_iter(0..size);
        if seed % 3 > 0 {
            world.random.shuffle(&mut ranks);
        }
        let (late, prompt) = ranks.split_at_mut(world.random.usize(1..=(size as usize - 1) / 2));
        late.iter().for_each(|rank| world.ranks[*rank as usize].calls_at = 30 * SECOND);
        world.ranks[prompt[0] as usize].wait = 5 * SECOND;
        world.run();
        prompt.sort_unstable();
        for (number, rank) in world.living() {
            match late.contains(&number) {
                true => assert!(matches!(rank.outcome(), Some(Err(Failure::LeftOut)))),
                false => {
                    assert!(rank.members().unwrap() == prompt && rank.ended_at < Some(16 * SECOND))
                }
            }
        }
    });
}

#[test]
fn a_minority_gives_up_and_names_the_absent() {
    for_seeds(100, |seed| {
        let size = 2 + seed as u32 % 20;
        let mut world = staggered(size, 5 * SECOND, SECOND, seed);
        let mut ranks = Vec::from_iter(0..size);
        world.random.shuffle(&mut ranks[1..]);
        ranks[..size.div_ceil(2) as usize]
            .iter()
            .for_each(|rank| world.ranks[*rank as usize].calls_at = NEVER);
        world.run();
        for (_, rank) in world.living().filter(|(_, rank)| rank.calls_at < NEVER) {
            assert!(
                matches!(rank.outcome(), Some(Err(Failure::TooFew { absent })) if absent.contains(&0))
            );
            assert!(rank.ended_at < Some(30 * SECOND), "{:?}", rank.ended_at);
        }
    });
}

/// One caller names a rank, which calls at once, late or never.
#[test]
fn a_named_rank_is_not_waited_for() {
    for_seeds(300, |seed| {
        let size = 3 + seed as u32 % 7;
        let mut world = World::new(size, LONG_WAIT, seed);
        let named = world.random.u32(..size);
        let namer = (named + world.random.u32(1..size)) % size;
        world.ranks[namer as usize].without = vec![named];
        world.ranks[named as usize].calls_at =
            [Duration::ZERO, 10 * SECOND, NEVER][world.random.usize(..3)];
        world.run();
        for (number, rank) in world.living().filter(|(_, rank)| rank.calls_at < NEVER) {
            match number == named {
                true => assert!(matches!(rank.outcome(), Some(Err(Failure::LeftOut)))),
                false => assert!(rank.ended_at < Some(SECOND)),
            }
        }
        assert_eq!(
            world.agreed_members(),
            Some(Vec::from_iter((0..size).filter(|rank| *rank != named)))
        );
    });
}

#[test]
fn only_the_larger_side_of_a_cut_network_goes_on() {
    for_seeds(100, |seed| {
        let size = 2 + seed as u32 % 9;
        let mut world = staggered(size, LONG_WAIT, SECOND, seed);
        let sides = Vec::from_iter((0..size).map(|_| world.random.u8(..2)));
        world.cut(sides.clone());
        world.run();
        let on = |side| Vec::from_iter((0..size).filter(|rank| sides[*rank as usize] == side));
        let larger =
            [on(0), on(1)].into_iter().max_by_key(|ranks| (ranks.len(), ranks.contains(&0)));
        assert_eq!(world.agreed_members(), larger);
        assert!(world.elapsed < 10 * SECOND);
    });
}

/// Deaths, stops, broken links, cuts that heal, slow messages, short waits and lists that differ, all at once.
#[test]
fn nothing_makes_two_groups_or_a_wait_without_end() {
    let successes = std::cell::Cell::new(0);
    for_seeds(3000, |seed| {
        let size = 2 + seed as u32 % 11;
        let mut world =
            staggered(size, SECOND * (seed % 5) as u32, SECOND * (seed % 7) as u32, seed);
        while world.step() {
            let rank = world.random.u32(..size);
            match world.random.u32(..25 * size) {
                0 => world.kill(rank),
                1..=3 => {
                    world.ranks[rank as usize].stopped =
                        world.elapsed..world.elapsed + SECOND * world.random.u32(1..12)
                }
                4 | 5 => world.break_link(rank),
                6 | 7 => {
                    let count = world.random.u8(1..=2);
                    let sides = Vec::from_iter((0..size).map(|_| world.random.u8(..count)));
                    world.cut(sides);
                }
                8 => {
                    world.ranks[rank as usize].without =
                        vec![(rank + world.random.u32(1..size)) % size]
                }
                9..=12 => (0..world.random.u32(..20)).for_each(|_| world.tick()),
                _ => {}
            }
            world.agreed_members();
            assert!(world.elapsed < 200 * SECOND);
        }
        successes.set(successes.get() + u32::from(world.agreed_members().is_some()));
    });
    assert!(successes.get() > 1500, "only {} schedules came to a group", successes.get());
}

/// The first leader dies with its proposal half spread.
#[test]
fn no_rank_moves_more_than_a_few_rolls() {
    for_seeds(1, |seed| {
        let mut world = World::new(1024, LONG_WAIT, seed);
        while world.ranks[500].agreement.as_ref().is_none_or(|it| it.accepted.is_none()) {
            world.step();
        }
        world.kill(0);
        world.run();
        assert_all_survivors_go_on(&world, SECOND);
        let most = world.ranks.iter().map(|rank| rank.words_moved).max().unwrap();
        assert!(most < (2 * FAN_OUT + 8) * Message::words_max(1024), "{most} words");
    });
}

proptest! {
    /// Whatever passes as a message leaves its receiver standing.
    #[test]
    fn any_words_are_refused_or_harmless(
        messages in prop::collection::vec((0..4u32, 0..8u32, prop::collection::vec(prop_oneof![9 => 0..4u32, 1 => any::<u32>()], 0..16)), 0..40),
        seed: u64,
    ) {
        let mut world = World::new(4, SECOND, seed);
        world.tick();
        for (from, kind, body) in messages {
            if let Some(message) = Message::from_words(&[&[kind], &body[..]].concat(), 4) {
                prop_assert!(Message::from_words(&message.to_words(), 4) == Some(message.clone()));
                let to = world.random.u32(..4);
                world.drive(to, |agreement, now| agreement.handle_message(from, message, now));
            }
            world.step();
        }
        world.run();
        prop_assert!(world.ranks.iter().all(|rank| rank.outcome().is_some()));
    }
}
