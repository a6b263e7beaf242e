//! Ping-pong. Each end sends what it has just received, so damage in any iteration lasts until the
//! check, and no cache holds the data from the iteration before.

use std::fmt;
use std::time::Instant;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::link::{DATA_TAG, Link};
use super::{Plan, Test, pattern};
use crate::bench::Memory;

pub struct Latency;

impl Test for Latency {
    const COMMAND: &str = "send-lat";
    const TITLE: &str = "Send Latency Test";
    const COLUMNS: &str = " #bytes     #iterations  t_min[usec]  t_max[usec]  t_typical[usec]  \
        t_avg[usec]  t_stdev[usec]  99% percentile[usec]  99.9% percentile[usec]";
    const DEFAULT_BYTES: usize = 2;
    type Row = Row;

    fn client(link: &Link, plan: &Plan) -> Result<impl FnMut(usize) -> Result<Row>> {
        let mut memory = Memory::zeroed(&link.domain, plan.buffers, plan.bytes_max())?;
        // Written once, so that no page fault falls into the timing.
        let mut samples_usec = vec![f32::NAN; plan.iterations];
        Ok(move |bytes| {
            let message = &mut memory[..bytes];
            pattern::fill(message);
            for _ in 0..plan.warm_up_iterations() {
                link.outbound.send(message, DATA_TAG)?;
                // Otherwise a receive that wrote nothing would pass the check.
                message.iter_mut().for_each(|byte| *byte = !*byte);
                link.inbound.recv(message, DATA_TAG)?;
            }
            let mut previous = Instant::now();
            for sample in &mut samples_usec {
                link.outbound.send(message, DATA_TAG)?;
                link.inbound.recv(message, DATA_TAG)?;
                let now = Instant::now();
                *sample = (now - previous).as_nanos() as f32 / 2000.0;
                previous = now;
            }
            link.tell(&())?;
            ensure!(pattern::is_intact(message), "wrong data came back");
            Ok(Row::new(bytes, &mut samples_usec))
        })
    }

    fn serve(link: &Link, plan: &Plan, bytes: usize) -> Result<bool> {
        let mut message = Memory::zeroed(&link.domain, plan.buffers, bytes)?;
        pattern::spoil(&mut message);
        for _ in 0..plan.warm_up_iterations() + plan.iterations {
            link.inbound.recv(&mut message, DATA_TAG)?;
            link.outbound.send(&message, DATA_TAG)?;
        }
        // Checking at once would take the processor from a client that shares it.
        link.hear::<()>()?;
        Ok(pattern::is_intact(&message))
    }
}

/// Times are of half a round trip.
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
