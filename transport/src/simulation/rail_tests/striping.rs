use std::time::Duration;

use super::memory::Memory;
use super::traffic::{Lane, Traffic};
use super::{
    MICROSECOND, MILLISECOND, SECOND, direct_rail, simulation_on, simulation_with, stream_rail,
};
use crate::bond::Sizes;
use crate::simulation::RailFigures;

const GIGABYTE: f64 = 1e9;
const NEAR: Duration = Duration::from_micros(10);
const MEASURED_BYTES: usize = 32 << 20;

type NewRail = fn(f64, Duration) -> RailFigures;
const KINDS: [(&str, NewRail); 2] = [("streams", stream_rail), ("writes", direct_rail)];

/// Passes `total` bytes in messages of `bytes`, with at most 16 under way. Returns the bytes per second.
fn measure(traffic: &mut Traffic<'_>, total: usize, bytes: usize) -> f64 {
    let start = traffic.simulation.elapsed();
    for _ in 0..total / bytes {
        while traffic.pending().count() >= 32 {
            traffic.run_for(2 * MICROSECOND);
        }
        traffic.pass(Lane { from: 0, capacity: bytes });
    }
    traffic.finish(10 * SECOND);
    total as f64 / (traffic.ended_at - start).as_secs_f64()
}

/// Checks the share of the rails' summed speeds that one long message reaches, and a stream of shorter ones. Each
/// follows a quarter as much, from which the speeds can be learnt.
fn check_share(rails: &[(f64, Duration)], least: f64) {
    let (sum, mut memory) = (rails.iter().map(|(speed, _)| speed).sum::<f64>(), Memory::new());
    let mut shares = Vec::new();
    for (kind, new_rail) in KINDS {
        for bytes in [MEASURED_BYTES, 256 << 10] {
            let rails: Vec<_> =
                rails.iter().map(|&(speed, latency)| new_rail(speed, latency)).collect();
            let mut traffic = Traffic::new(simulation_on(&rails), &mut memory);
            traffic.await_rails(SECOND);
            measure(&mut traffic, MEASURED_BYTES / 4, bytes.min(MEASURED_BYTES / 4));
            shares.push((kind, bytes, measure(&mut traffic, MEASURED_BYTES, bytes) / sum));
            traffic.check();
        }
    }
    println!("{shares:.3?}");
    assert!(shares.iter().all(|(_, _, share)| *share >= least), "{rails:?}");
}

#[test]
fn two_equal_rails_carry_nearly_twice_as_much() {
    check_share(&[(GIGABYTE, NEAR); 2], 0.95);
}

#[test]
fn eight_fast_rails_carry_nearly_their_sum() {
    check_share(&[(6.0 * GIGABYTE, NEAR / 5); 8], 0.9);
}

#[test]
fn rails_of_one_to_four_carry_nearly_their_sum() {
    check_share(&[(GIGABYTE / 4.0, NEAR), (GIGABYTE, NEAR)], 0.9);
}

#[test]
fn a_very_slow_rail_does_not_hold_back_a_fast_one() {
    check_share(&[(GIGABYTE / 50.0, NEAR), (GIGABYTE, NEAR)], 0.95);
}

#[test]
fn a_distant_rail_adds_its_speed() {
    check_share(&[(GIGABYTE / 2.0, 50 * NEAR), (GIGABYTE / 2.0, NEAR)], 0.9);
}

/// One of two rails falls to a tenth or rises tenfold, a quarter of the way through.
#[test]
fn stripes_follow_a_change_of_speed() {
    let (fast, mut memory, mut shares) = (GIGABYTE / 10.0, Memory::new(), Vec::new());
    for (kind, new_rail) in KINDS {
        for [before, after] in [[fast, fast / 10.0], [fast / 10.0, fast]] {
            let rails = [new_rail(before, NEAR), new_rail(fast, NEAR)];
            let mut traffic = Traffic::new(simulation_on(&rails), &mut memory);
            traffic.await_rails(SECOND);
            let (start, bytes) = (traffic.simulation.elapsed(), MEASURED_BYTES as f64);
            let times = [0.25 * bytes / (fast + before), 0.75 * bytes / (fast + after)];
            traffic.pass(Lane { from: 0, capacity: MEASURED_BYTES });
            traffic.run_for(SECOND.mul_f64(times[0]));
            traffic.simulation.set_rail_speed(0, after);
            traffic.finish(SECOND);
            shares.push((
                kind,
                after,
                (times[0] + times[1]) / (traffic.ended_at - start).as_secs_f64(),
            ));
            traffic.check();
        }
    }
    println!("{shares:.3?}");
    assert!(shares.iter().all(|(_, _, share)| *share >= 0.9));
}

#[test]
fn small_messages_take_the_quickest_rail() {
    let mut memory = Memory::new();
    for (kind, new_rail) in KINDS {
        let rails = [MILLISECOND, NEAR, MILLISECOND / 4].map(|latency| new_rail(GIGABYTE, latency));
        let mut traffic = Traffic::new(simulation_on(&rails), &mut memory);
        for quickest in [1, 2, 1] {
            traffic.run_for(SECOND);
            for from in 0..2 {
                let start = traffic.simulation.elapsed();
                traffic.pass(Lane { from, capacity: 8 });
                traffic.finish(SECOND);
                let (time, latency) = (traffic.ended_at - start, rails[quickest].link.latency);
                assert!(time < 2 * latency, "{kind}: {time:?} from {from}, not on rail {quickest}");
            }
            if quickest == 1 {
                traffic.simulation.reset_rail(1);
                traffic.run_for(2 * NEAR);
                traffic.simulation.silence_rail(1, 0);
            } else {
                traffic.simulation.restore_rail(1);
            }
        }
        traffic.check();
    }
}

/// Some would be one frame, or have a head, that is longer than its ring.
#[test]
fn a_lean_bond_carries_messages_of_every_length_at_speed() {
    let mut memory = Memory::new();
    let simulation = simulation_with(&[stream_rail(GIGABYTE, NEAR)], Sizes::LEAN);
    let mut traffic = Traffic::new(simulation, &mut memory);
    for bytes in [8 << 10, 100 << 10, Sizes::LEAN.kept_bytes, 500 << 10, 1 << 20] {
        let share = measure(&mut traffic, 2 << 20, bytes) / GIGABYTE;
        assert!(share > 0.7, "{share} of the rail for {bytes} bytes");
    }
    traffic.check();
}
