use std::panic::{AssertUnwindSafe, catch_unwind};

use super::memory::Memory;
use super::story::Story;
use super::traffic::{Lane, Traffic};
use super::{MICROSECOND, MILLISECOND, SECOND, direct_rail, simulation_on, stream_rail};
use crate::settings::variable;
use crate::simulation::{RailFigures, test_seed};

const QUICK_SEEDS: u64 = 6000;
const LONG: Lane = Lane { from: 0, capacity: 4 << 20 };

/// Runs `FISHPLATE_TEST_SEEDS` stories, from `FISHPLATE_TEST_SEED` on.
#[test]
fn every_byte_arrives_once_whatever_the_rails_do() {
    let count = variable("FISHPLATE_TEST_SEEDS", str::parse).unwrap().unwrap_or(QUICK_SEEDS);
    let (first, mut memory) = (test_seed().unwrap(), Memory::new());
    for seed in first..first + count {
        let outcome = catch_unwind(AssertUnwindSafe(|| Story::tell(seed, &mut memory)));
        assert!(outcome.is_ok(), "replay with FISHPLATE_TEST_SEED={seed} FISHPLATE_TEST_SEEDS=1");
    }
}

#[test]
fn a_story_depends_on_its_seed_alone() {
    let (seed, mut memory) = (test_seed().unwrap(), Memory::new());
    let traces = [seed, seed + 1, seed].map(|seed| Story::tell(seed, &mut memory));
    assert!(traces[0] == traces[2] && traces[0] != traces[1]);
}

/// The share of a long message that each of two rails carries.
fn shares(traffic: &mut Traffic<'_>) -> [f64; 2] {
    let sent = |traffic: &mut Traffic<'_>| [0, 1].map(|rail| traffic.counters(0, rail).bytes_sent);
    let before = sent(traffic);
    traffic.pass(LONG);
    traffic.finish(SECOND);
    let after = sent(traffic);
    [0, 1].map(|rail| (after[rail] - before[rail]) as f64 / LONG.capacity as f64)
}

#[test]
fn a_rail_that_returns_after_a_minute_is_used_again() {
    let (direct, stream) = (direct_rail(1e9, 5 * MICROSECOND), stream_rail(1e9, 20 * MICROSECOND));
    let mut memory = Memory::new();
    // Behind RDMA a stream only stands by.
    for (rails, share) in
        [([direct; 2], 0.4..0.6), ([stream; 2], 0.4..0.6), ([direct, stream], 1.0..1.01)]
    {
        let mut traffic = Traffic::new(simulation_on(&rails), &mut memory);
        traffic.await_rails(SECOND);
        assert!(share.contains(&shares(&mut traffic)[0]));
        (0..2).for_each(|from| traffic.simulation.silence_rail(0, from));
        assert!(shares(&mut traffic)[1] >= 1.0);
        traffic.run_for(60 * SECOND);
        traffic.simulation.restore_rail(0);
        traffic.await_rails(SECOND);
        shares(&mut traffic);
        let shares = shares(&mut traffic);
        assert!(share.contains(&shares[0]), "{shares:?}");
        assert_eq!([0, 1].map(|rail| traffic.counters(1, rail).failovers), [1, 0]);
        traffic.check();
    }
}

/// Its device goes on taking and making writes on one rail, while the other is silent.
#[test]
fn a_slow_rail_that_drains_is_no_sign_that_a_suspended_rank_runs() {
    let direct = RailFigures { write_bytes_max: 100_000, ..direct_rail(4e6, 5 * MICROSECOND) };
    let (stream, mut memory) = (stream_rail(4e6, 20 * MICROSECOND), Memory::new());
    for rank in 0..2 {
        let mut traffic = Traffic::new(simulation_on(&[direct, stream]), &mut memory);
        traffic.await_rails(SECOND);
        traffic.pass(LONG);
        traffic.run_for(MILLISECOND);
        traffic.simulation.suspend(rank, 30 * SECOND);
        traffic.finish(31 * SECOND);
        traffic.run_for(SECOND);
        assert_eq!([0, 1].map(|rail| traffic.simulation.links_lost(0, rail)), [0, 0]);
        traffic.check();
    }
}
