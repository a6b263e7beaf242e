//! Ranks are killed and started again, and the job ends with the bits of one that never had recovery on.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use fishplate::{ErrorKind, Group, Op, Operation, Reducer, Result};

use crate::common::calls::{Dice, Form};
use crate::common::children::die;
use crate::common::data::{Random, scramble, test_seed};
use crate::common::restarting::die_in;
use crate::common::{Job, Rail, Rank};

/// A program that makes every kind of call. Sums of floats make its models, so they show any change of order.
#[derive(Clone, Copy, Debug)]
pub struct Solver {
    pub seed: u64,
    pub versions: u64,
    /// No buffer is longer than 2 to the power of this.
    pub length_bits: usize,
    pub has_locals: bool,
    pub is_lazy: bool,
}

/// Where a rank is about to make a call.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Point {
    Preamble,
    Load,
    /// With the version, and the number of the step.
    Step(u64, u32),
    Checkpoint(u64),
    Leave,
}

const MODEL_LEN: usize = 61;
const TRIALS_PER_VERSION: u32 = 3;

fn floats(seed: u64, len: usize) -> Vec<f32> {
    let mut random = Random(seed);
    (0..len)
        .map(|_| (random.below(1 << 24) as f32 - 8e6) * 2f32.powi(random.below(24) as i32 - 30))
        .collect()
}

fn fold(model: &mut [f32], data: &[f32]) {
    for (place, value) in data.iter().enumerate() {
        let bits = scramble(
            u64::from(model[place % MODEL_LEN].to_bits()) << 32 | u64::from(value.to_bits()),
        );
        model[place % MODEL_LEN] = (bits >> 40) as f32;
    }
}

fn digest(model: &[f32]) -> u64 {
    model.iter().fold(0, |hash, value| scramble(hash ^ u64::from(value.to_bits())))
}

impl Solver {
    pub const SMALL: Self =
        Self { seed: 1, versions: 3, length_bits: 12, has_locals: true, is_lazy: false };

    /// Returns digests of the global and the local model.
    pub fn run(self, group: &Group, at: impl Fn(Point)) -> Result<[u64; 2]> {
        let (rank, size) = (u64::from(group.rank()), group.size() as usize);
        // Two calls from one place, with different results, and one whose results differ by rank.
        let mut constants = vec![0.0; MODEL_LEN];
        for round in 0..2 {
            at(Point::Preamble);
            let mut data = floats(rank << 8 | round, MODEL_LEN);
            group.allreduce(&mut data, Op::Sum)?;
            fold(&mut constants, &data);
        }
        let mut dealt = floats(rank, 3 * size);
        group.alltoall(&mut dealt)?;

        at(Point::Load);
        let (mut global, mut local) = (vec![0f32; MODEL_LEN], vec![0f32; MODEL_LEN]);
        if let Some(saved) = group.load_checkpoint()? {
            global = bytemuck::pod_collect_to_vec(saved.global());
            local =
                if self.has_locals { bytemuck::pod_collect_to_vec(saved.local()) } else { local };
        }
        let global = Arc::new(Mutex::new(global));
        while group.version() < self.versions {
            let (version, mut next) = (group.version(), global.lock().unwrap().clone());
            fold(&mut next, &constants);
            self.advance(group, [&mut next, &mut local], digest(&dealt), &at)?;
            *global.lock().unwrap() = next.clone();
            at(Point::Checkpoint(version));
            if self.is_lazy {
                let global = global.clone();
                group.lazy_checkpoint(move || {
                    Ok(bytemuck::cast_slice(&global.lock().unwrap()).to_vec())
                })?;
            } else {
                let local = if self.has_locals { &local[..] } else { &[] };
                group.checkpoint(bytemuck::cast_slice(&next), bytemuck::cast_slice(local))?;
            }
        }
        let global = digest(&global.lock().unwrap());
        Ok([global, digest(&local)])
    }

    fn advance(
        self,
        group: &Group,
        [global, local]: [&mut Vec<f32>; 2],
        own_constant: u64,
        at: impl Fn(Point),
    ) -> Result<()> {
        let (version, size) = (group.version(), group.size() as usize);
        let mut dice = Dice::new(scramble(self.seed << 16 | version) >> 8, group.rank());
        let own_seed = own_constant ^ digest(global) ^ digest(local);
        let len = 1 + dice.plan.length(self.length_bits - 2);
        // A restarted rank does not make this call again, and yet must keep to it.
        if version == 1 && self.seed.is_multiple_of(2) {
            group.set_strategy(Operation::Allreduce, "ring".parse::<fishplate::Strategy>()?)?;
        }
        at(Point::Step(version, 0));
        let mut sum = group.alloc::<f32>(len)?;
        group.allreduce_prepared(&mut sum, Op::Sum, |sum| {
            sum.copy_from_slice(&floats(own_seed, len))
        })?;
        fold(global, &sum);

        at(Point::Step(version, 1));
        let share = len.div_ceil(size);
        let mut shares = floats(own_seed + 1, share * size);
        group.reduce_scatter(&mut shares, Op::Sum)?;
        let own = &shares[group.rank() as usize * share..][..share];
        if self.has_locals {
            fold(local, own);
        }
        let mut all = vec![0.0; share * size];
        group.allgather_into(own, &mut all)?;
        fold(global, &all);

        at(Point::Step(version, 2));
        let root = dice.plan.below(size) as u32;
        let mut largest = floats(own_seed + 2, len.min(999));
        let keep_largest = Reducer::new(|ours: &mut f32, theirs: &f32| *ours = ours.max(*theirs));
        group.reduce(&mut largest, &keep_largest, root)?;
        largest.truncate(if group.rank() == root { len / 2 } else { 0 });
        group.broadcast_vec(&mut largest, root)?;
        fold(global, &largest);

        // These check their own results. They are under way together, unless their manner is to block.
        let mut trials = Vec::new();
        for step in 3..3 + TRIALS_PER_VERSION {
            let (form, bytes): (Form, _) = (dice.form(), dice.plan.length(self.length_bits));
            trials.push(dice.trial(group, form, bytes));
            at(Point::Step(version, step));
            trials.last_mut().unwrap().issue();
        }
        trials.iter_mut().try_for_each(|trial| trial.wait().map(|()| trial.verify()))
    }

    /// The result without recovery, and how long that took.
    pub fn undisturbed(self, rank: &Rank) -> ([u64; 2], Duration) {
        rank.meet();
        let (start, group) = (Instant::now(), Group::join().unwrap());
        let result = self.run(&group, |_| ()).unwrap();
        group.barrier().unwrap();
        (result, start.elapsed())
    }

    /// One life of a rank, which must get `expected` unless it dies.
    pub fn live(self, expected: [u64; 2], at: impl Fn(Point)) -> Result<()> {
        let group = Group::join()?;
        assert_eq!(self.run(&group, &at)?, expected, "{self:?}");
        at(Point::Leave);
        group.try_leave()
    }
}

pub fn dying_at(death: Option<Point>) -> impl Fn(Point) {
    move |point| {
        if death == Some(point) {
            die();
        }
    }
}

pub fn ranks_die_before_each_kind_of_call(rail: Rail) {
    use Point::*;
    let deaths = [&[Step(1, 1), Preamble, Leave][..], &[], &[Load, Step(1, 1), Checkpoint(2)], &[]];
    let solver =
        Solver { seed: 2, length_bits: if rail.is_emulated() { 16 } else { 18 }, ..Solver::SMALL };
    Job::new(rail, 4).run(|rank| {
        let (expected, deaths) = (solver.undisturbed(rank).0, deaths[rank.number as usize]);
        let deaths = &deaths[..deaths.len().min(if rail.is_emulated() { 1 } else { 3 })];
        let restarts = rank.run_tracked(|attempt| {
            solver.live(expected, dying_at(deaths.get(attempt as usize).copied())).unwrap();
        });
        assert_eq!(restarts as usize, deaths.len());
    });
}

/// A counter of the noticeboard.
const LIVES: usize = 0;

/// Runs one job, in which up to two ranks are killed up to three times each, at random moments. Returns how
/// many kills there were.
pub fn kill_at_random(rail: Rail, seed: u64) -> u64 {
    let mut random = Random(scramble(seed));
    let size = 2 + random.below(if rail.is_emulated() { 2 } else { 6 }) as u32;
    let style = random.below(3);
    let solver = Solver {
        seed,
        versions: 4,
        length_bits: random.pick(&[8, 14, if rail.is_emulated() { 16 } else { 20 }]),
        has_locals: style == 0,
        is_lazy: style == 1,
    };
    let mut victims =
        vec![if seed.is_multiple_of(3) { 0 } else { random.below(size as usize) as u32 }];
    victims.extend((size > 2).then(|| random.below(size as usize) as u32));
    let ranks = Job::new(rail, size).start(|rank| {
        let (expected, time) = solver.undisturbed(rank);
        rank.run_tracked(|attempt| {
            rank.board.raise(LIVES);
            if victims.contains(&rank.number) && attempt < 3 {
                let share = Random(scramble(seed << 16 | u64::from(rank.number << 8 | attempt)))
                    .below(1500);
                die_in(time * share as u32 / 1000);
            }
            match solver.live(expected, |_| ()) {
                // It was killed after all had left, and so after it had checked its result.
                Err(error) if error.to_string().contains("has finished") => {
                    assert_eq!(error.kind(), ErrorKind::PeerFailed);
                }
                outcome => outcome.unwrap(),
            }
        });
    });
    ranks.map_or(0, |ranks| {
        let board = ranks.board;
        ranks.wait();
        board.count(LIVES) - u64::from(size)
    })
}

pub fn ranks_are_killed_at_random_moments(rail: Rail) {
    let first = test_seed() * 1000 + 2 * rail as u64;
    for seed in rail.fewer(&[first, first + 1]) {
        kill_at_random(rail, *seed);
    }
}
