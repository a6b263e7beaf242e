//! The timed calls behind one figure, in the ways that nccl-tests has.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::Args;
use fishplate::{Group, Op, Strategy};
use serde::Serialize;

use crate::bench::{Samples, amount};

const ITERATIONS_MAX: usize = 100_000_000;
const SAMPLES_MAX: usize = 1_000_000;

#[derive(Args, Clone, Serialize)]
#[command(next_help_heading = "Timing")]
pub struct Timing {
    /// Timed iterations for each figure
    #[arg(short = 'n', long = "iters", value_name = "N", default_value_t = 20)]
    #[arg(value_parser = amount::count::<1, ITERATIONS_MAX>)]
    pub iterations: usize,

    /// Untimed calls before them
    #[arg(short = 'w', long = "warmup_iters", alias = "warmup-iters", value_name = "N")]
    #[arg(value_parser = amount::count::<0, ITERATIONS_MAX>, default_value_t = 1)]
    pub warm_up_iterations: usize,

    /// Checked calls after them
    #[arg(short = 'c', long = "check", value_name = "N", default_value_t = 1)]
    #[arg(value_parser = amount::count::<0, ITERATIONS_MAX>)]
    pub checked_iterations: usize,

    /// Calls in each iteration
    #[arg(short = 'm', long = "agg_iters", value_name = "N", default_value_t = 1)]
    #[arg(value_parser = amount::count::<1, ITERATIONS_MAX>)]
    pub calls_per_iteration: usize,

    /// How often to go through the sizes; 0 is until Ctrl-C
    #[arg(short = 'N', long = "run_cycles", value_name = "N", default_value_t = 1)]
    #[arg(value_parser = amount::count::<0, ITERATIONS_MAX>)]
    pub cycles: usize,

    /// Whose time to show: 0 rank 0's, 1 the mean, 2 the least, 3 the greatest
    #[arg(short = 'a', long = "average", value_name = "0-3", default_value_t = 1)]
    #[arg(value_parser = amount::count::<0, 3>)]
    pub average: usize,

    /// 1 adds a timed barrier to each call, and 3 an untimed one to each iteration
    #[arg(short = 'z', long = "blocking", value_name = "0-3", default_value_t = 0)]
    #[arg(value_parser = amount::count::<0, 3>)]
    pub blocking: usize,

    /// 1 adds columns on the spread of the iterations
    #[arg(short = 'I', long = "per_iter_timing", value_name = "0|1", default_value = "0")]
    #[arg(value_parser = super::options::switch, action = clap::ArgAction::Set)]
    pub times_each_iteration: bool,

    /// Leave the first N iterations out of those columns
    #[arg(short = 'K', long = "per_iter_skip", value_name = "N", default_value_t = 0)]
    #[arg(value_parser = amount::count::<0, ITERATIONS_MAX>)]
    pub skipped_iterations: usize,
}

/// The microseconds of a call in each iteration, on the rank that was slowest in it.
#[derive(Serialize)]
pub struct Spread {
    pub min_usec: f64,
    pub max_usec: f64,
    mean_usec: f64,
    median_usec: f64,
    p95_usec: f64,
    pub p99_usec: f64,
    stdev_usec: f64,
    pub variation_percent: f64,
    /// With the iterations that the others leave out.
    times_usec: Vec<f64>,
    times_by_rank_usec: Vec<Vec<f64>>,
}

/// What this rank has seen.
pub struct Times {
    seconds_per_call: f64,
    each_usec: Vec<f64>,
    /// How the calls were run.
    pub strategy: Option<Strategy>,
}

impl Timing {
    pub fn check(&self) -> Result<()> {
        let Self { iterations, skipped_iterations, .. } = *self;
        if self.times_each_iteration {
            ensure!(iterations <= SAMPLES_MAX, "-I 1 keeps at most {SAMPLES_MAX} times; lower -n");
            ensure!(
                skipped_iterations < iterations,
                "-K skips all {iterations} iterations; lower it, or raise -n"
            );
        }
        Ok(())
    }

    /// `call` runs on `group`, which is all of `world` unless the job is split.
    pub fn time(
        &self,
        world: &Group,
        group: &Group,
        call: &mut dyn FnMut() -> Result<()>,
    ) -> Result<Times> {
        let calls = self.calls_per_iteration as f64;
        let samples = if self.times_each_iteration { self.iterations } else { 0 };
        let mut each_usec = Vec::with_capacity(samples);
        (0..self.warm_up_iterations).try_for_each(|_| call())?;
        world.barrier()?;
        // Reading the clock takes a fair part of the shortest calls.
        let is_read_each_time = self.times_each_iteration || self.blocking == 3;
        let (mut start, mut total) = (Instant::now(), Duration::ZERO);
        let mut strategy = None;
        for iteration in 1..=self.iterations {
            for _ in 0..self.calls_per_iteration {
                call()?;
                // A barrier's would replace it.
                if self.blocking != 0 && strategy.is_none() {
                    strategy = group.last_strategy();
                }
                if self.blocking == 1 {
                    world.barrier()?;
                }
            }
            if is_read_each_time || iteration == self.iterations {
                let end = Instant::now();
                total += end - start;
                if self.times_each_iteration {
                    each_usec.push((end - start).as_secs_f64() * 1e6 / calls);
                }
                start = match self.blocking {
                    3 => world.barrier().map(|()| Instant::now())?,
                    _ => end,
                };
            }
        }
        let seconds_per_call = total.as_secs_f64() / calls / self.iterations as f64;
        Ok(Times { seconds_per_call, each_usec, strategy: strategy.or(group.last_strategy()) })
    }

    /// The seconds that a call takes, and on rank 0 their spread if that was asked for.
    pub fn combine(&self, world: &Group, own: Times) -> Result<(f64, Option<Spread>)> {
        let mut seconds = [own.seconds_per_call];
        match self.average {
            0 => world.broadcast(&mut seconds, 0),
            way => world.allreduce(&mut seconds, [Op::Avg, Op::Min, Op::Max][way - 1]),
        }?;
        if !self.times_each_iteration {
            return Ok((seconds[0], None));
        }
        let ranks = if world.rank() == 0 { world.size() as usize } else { 0 };
        let mut all = vec![0.0; self.iterations * ranks];
        world.gather_into(&own.each_usec, &mut all, 0)?;
        let by_rank = all.chunks(self.iterations).map(Vec::from).collect();
        Ok((seconds[0], (ranks > 0).then(|| Spread::new(by_rank, self.skipped_iterations))))
    }
}

impl Spread {
    fn new(times_by_rank_usec: Vec<Vec<f64>>, skipped: usize) -> Self {
        let slowest =
            |index| times_by_rank_usec.iter().map(|it: &Vec<f64>| it[index]).fold(0.0, f64::max);
        let times_usec: Vec<f64> = (0..times_by_rank_usec[0].len()).map(slowest).collect();
        let counted = Samples::new(times_usec[skipped..].to_vec()).expect("-K leaves an iteration");
        let (mean_usec, stdev_usec) = (counted.mean(), counted.standard_deviation());
        Self {
            min_usec: counted.quantile(0),
            max_usec: counted.quantile(1000),
            mean_usec,
            median_usec: counted.upper_median(),
            p95_usec: counted.quantile(950),
            p99_usec: counted.quantile(990),
            stdev_usec,
            variation_percent: 100.0 * stdev_usec / mean_usec.max(f64::MIN_POSITIVE),
            times_usec,
            times_by_rank_usec,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Spread;

    #[test]
    fn the_spread_is_of_each_iterations_slowest_rank() {
        let spread = Spread::new(vec![vec![90.0, 1.0, 6.0], vec![5.0, 2.0, 3.0]], 1);
        assert_eq!(spread.times_usec, [90.0, 2.0, 6.0]);
        let Spread { min_usec, p99_usec, mean_usec, variation_percent, .. } = spread;
        assert_eq!([min_usec, p99_usec, mean_usec, variation_percent], [2.0, 6.0, 4.0, 50.0]);
    }
}
