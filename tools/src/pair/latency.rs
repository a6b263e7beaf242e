//! Ping-pong. Each end sends what it has just received, so damage in any iteration lasts until the
//! check, and no cache holds the data from the iteration before.

use std::fmt;
use std::time::Instant;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::link::Link;
use super::{Figures, Medium, Plan, Test, pattern};

pub struct SendLatency;

impl Test for SendLatency {
    const COMMAND: &str = "send-lat";
    const TITLE: &str = "Send Latency Test";
    type Row = Row;

    fn measure(medium: &impl Medium, link: &Link, plan: &Plan, bytes: usize) -> Result<Row> {
        let mut message = medium.buffer(link, plan, bytes, pattern::fill)?;
        let mut stopwatch = Stopwatch::new(plan, 2);
        for _ in 0..plan.warm_up_iterations() {
            medium.send(link, &message)?;
            // Otherwise a receive that wrote nothing would pass the check.
            medium.visit(&mut message, |bytes| bytes.iter_mut().for_each(|byte| *byte = !*byte))?;
            medium.recv(link, &mut message)?;
            stopwatch.lap();
        }
        for _ in 0..plan.iterations {
            medium.send(link, &message)?;
            medium.recv(link, &mut message)?;
            stopwatch.lap();
        }
        link.tell(&())?;
        ensure!(medium.is_intact(&mut message)?, "wrong data came back");
        Ok(stopwatch.finish(bytes))
    }

    fn serve(medium: &impl Medium, link: &Link, plan: &Plan, bytes: usize) -> Result<bool> {
        let mut message = medium.buffer(link, plan, bytes, pattern::spoil)?;
        for _ in 0..plan.warm_up_iterations() + plan.iterations {
            medium.recv(link, &mut message)?;
            medium.send(link, &message)?;
        }
        // Checking at once would take the processor from a client that shares it.
        link.hear::<()>()?;
        medium.is_intact(&mut message)
    }
}

/// Times the rounds of one size, except those that warm up.
pub struct Stopwatch {
    samples_usec: Vec<f32>,
    warm_up_rounds: usize,
    /// How many latencies make a round.
    legs: u8,
    rounds: usize,
    previous: Instant,
}

impl Stopwatch {
    pub fn new(plan: &Plan, legs: u8) -> Self {
        // Written once, so that no page fault falls into the timing.
        let samples_usec = vec![f32::NAN; plan.iterations];
        let warm_up_rounds = plan.warm_up_iterations();
        Self { samples_usec, warm_up_rounds, legs, rounds: 0, previous: Instant::now() }
    }

    /// A round has ended.
    #[inline]
    pub fn lap(&mut self) {
        let now = Instant::now();
        if let Some(index) = self.rounds.checked_sub(self.warm_up_rounds) {
            let nanoseconds = (now - self.previous).as_nanos() as f32;
            self.samples_usec[index] = nanoseconds / (1000.0 * f32::from(self.legs));
        }
        (self.previous, self.rounds) = (now, self.rounds + 1);
    }

    pub fn finish(mut self, size_bytes: usize) -> Row {
        Row::new(size_bytes, &mut self.samples_usec)
    }
}

#[derive(Serialize, Deserialize)]
pub struct Row {
    size_bytes: usize,
    iterations: usize,
    min_usec: f32,
    max_usec: f32,
    median_usec: f32,
    mean_usec: f32,
    stdev_usec: f32,
    p99_usec: f32,
    p99_9_usec: f32,
}

impl Row {
    fn new(size_bytes: usize, samples_usec: &mut [f32]) -> Self {
        samples_usec.sort_unstable_by(f32::total_cmp);
        let iterations = samples_usec.len();
        let quantile = |per_mille: usize| samples_usec[(iterations * per_mille).div_ceil(1000) - 1];
        let samples = || samples_usec.iter().copied().map(f64::from);
        let mean = samples().sum::<f64>() / iterations as f64;
        let squares: f64 = samples().map(|sample| (sample - mean).powi(2)).sum();
        Self {
            size_bytes,
            iterations,
            min_usec: samples_usec[0],
            max_usec: quantile(1000),
            median_usec: quantile(500),
            mean_usec: mean as f32,
            stdev_usec: (squares / iterations as f64).sqrt() as f32,
            p99_usec: quantile(990),
            p99_9_usec: quantile(999),
        }
    }
}

impl Figures for Row {
    const COLUMNS: &str = " #bytes     #iterations  t_min[usec]  t_max[usec]  t_typical[usec]  \
        t_avg[usec]  t_stdev[usec]  99% percentile[usec]  99.9% percentile[usec]";
    const DEFAULT_BYTES: usize = 2;
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            " {:<10} {:<12} {:<12.2} {:<12.2} {:<16.2} {:<12.2} {:<14.2} {:<21.2} {:.2}",
            self.size_bytes,
            self.iterations,
            self.min_usec,
            self.max_usec,
            self.median_usec,
            self.mean_usec,
            self.stdev_usec,
            self.p99_usec,
            self.p99_9_usec
        )
    }
}

#[cfg(test)]
mod tests {
    use super::Row;

    #[test]
    fn statistics_of_known_samples() {
        let row = Row::new(2, &mut (1..=1000).rev().map(|n| n as f32).collect::<Vec<_>>());
        assert_eq!([row.min_usec, row.median_usec, row.mean_usec], [1.0, 500.0, 500.5]);
        assert_eq!([row.p99_usec, row.p99_9_usec, row.max_usec], [990.0, 999.0, 1000.0]);
        assert_eq!(row.stdev_usec.round(), 289.0);
        assert_eq!(Row::new(2, &mut [3.0]).p99_9_usec, 3.0);
    }
}
