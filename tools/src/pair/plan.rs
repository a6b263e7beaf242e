//! What the client asks of the server.

use std::time::Duration;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::cli::command::{Test, Verb};
use super::cli::options::Options;
use super::network::rails::Tuning;
use super::output::limits::Limits;
use crate::bench::{BufferKind, check_fits_in_memory};
use crate::text::in_words;

pub const BYTES_MAX: u64 = 1 << 30;
pub const ITERATIONS_MAX: usize = 1 << 32;
pub const DEPTH_MAX: usize = 16384;
pub const CONNECTIONS_MAX: usize = 256;
pub const SECONDS_MAX: f64 = 366.0 * 86400.0;
/// Each latency is kept, in four bytes.
const SAMPLES_MAX: usize = 100_000_000;
const SIZES_MAX: usize = 64;
/// For the receives, reads or regions of all connections together.
const SCRATCH_BYTES_MAX: u64 = 4 << 30;
/// Each posted receive or read needs a buffer of its own. This much covers a fast link's round trip, and
/// more would measure the memory that they land in.
const LANDING_BYTES: usize = 4 << 20;
/// Between the rows of an endless run, as in perftest.
const PERIOD_SECONDS: f64 = 5.0;

#[derive(Clone, Serialize, Deserialize)]
pub struct Plan {
    pub command: String,
    pub sizes_bytes: Vec<usize>,
    /// On each connection, unless there is a duration.
    pub iterations: usize,
    pub duration_sec: Option<f64>,
    pub margin_sec: f64,
    pub endless: bool,
    pub depth: usize,
    pub receive_depth: Option<usize>,
    pub connections: usize,
    pub bidirectional: bool,
    pub reversed: bool,
    pub buffers: BufferKind,
    pub verify: bool,
    pub tuning: Tuning,
    pub limits: Limits,
}

/// When a stretch of traffic ends.
#[derive(Clone, Copy)]
pub enum Quota {
    /// For each connection.
    Count(usize),
    Time(Duration),
}

impl Plan {
    pub fn new(test: Test, options: &Options) -> Self {
        let duration_sec = options.duration.or(options.run_infinitely.then_some(PERIOD_SECONDS));
        let is_write_bw = test.verb == Verb::Write && !test.is_latency;
        Self {
            command: test.name.to_owned(),
            sizes_bytes: match options.all {
                true => (1..=23).map(|power| 1 << power).collect(),
                false => vec![options.size.unwrap_or(if test.is_latency { 2 } else { 64 << 10 })],
            },
            iterations: options.iterations.unwrap_or(if is_write_bw { 5000 } else { 1000 }),
            duration_sec,
            margin_sec: duration_sec
                .filter(|_| !options.run_infinitely)
                .map_or(0.0, |seconds| options.margin.unwrap_or((seconds / 4.0).floor())),
            endless: options.run_infinitely,
            depth: match test.is_latency {
                true => 1,
                false => options.depth.min(options.reads.unwrap_or(DEPTH_MAX)),
            },
            receive_depth: options
                .receive_depth
                .filter(|_| test.verb == Verb::Send && !test.is_latency),
            connections: options.connections,
            bidirectional: options.bidirectional,
            reversed: options.reversed && !options.bidirectional,
            buffers: options.common.buffers,
            verify: options.verify,
            tuning: options.tuning(),
            limits: Limits::new(options, options.report_gbits),
        }
    }

    /// Anyone may be the client, so the server takes nothing here on trust.
    pub fn check(&self, test: Test) -> Result<()> {
        let command = self.command.escape_debug();
        ensure!(
            self.command == test.name,
            "the client runs {command} and the server {}",
            test.name
        );
        let within = |what: &str, value: usize, max: usize| {
            ensure!((1..=max).contains(&value), "{what} is {value}, and must be from 1 to {max}");
            Ok(())
        };
        let [iterations_max, connections_max] =
            if test.is_latency { [SAMPLES_MAX, 1] } else { [ITERATIONS_MAX, CONNECTIONS_MAX] };
        within("the number of sizes", self.sizes_bytes.len(), SIZES_MAX)?;
        within("the number of iterations", self.iterations, iterations_max)?;
        within("the number of connections", self.connections, connections_max)?;
        within("the depth", self.depth, DEPTH_MAX)?;
        within("the receive depth", self.receive_depth.unwrap_or(1), DEPTH_MAX)?;
        for &bytes in &self.sizes_bytes {
            within("a size in bytes", bytes, BYTES_MAX as usize)?;
        }
        let is_one_way = !self.bidirectional && !self.reversed;
        ensure!(is_one_way || !test.is_latency, "a latency test has no direction to choose");
        let (seconds, margin) = (self.duration_sec.unwrap_or(1.0), self.margin_sec);
        ensure!(
            margin >= 0.0 && seconds > 2.0 * margin && seconds <= SECONDS_MAX,
            "-D is {seconds} s, which leaves nothing to time between two margins (-f) of {margin} s"
        );
        let largest = self.sizes_bytes.iter().map(|&bytes| bytes * self.window(bytes)).max();
        let scratch = (largest.unwrap_or(0) * self.connections) as u64;
        ensure!(
            scratch <= SCRATCH_BYTES_MAX,
            "that needs {} of scratch buffers, and the limit is {}; lower -s, -q or -r",
            in_words(scratch),
            in_words(SCRATCH_BYTES_MAX)
        );
        check_fits_in_memory(scratch + (self.bytes_max() * self.connections) as u64)
    }

    pub fn bytes_max(&self) -> usize {
        self.sizes_bytes.iter().copied().max().unwrap_or(0)
    }

    /// How many receives or reads a connection has under way.
    pub fn window(&self, bytes: usize) -> usize {
        let window = self.receive_depth.unwrap_or((LANDING_BYTES / bytes).max(2).min(self.depth));
        window.min(self.duration_sec.map_or(self.iterations, |_| usize::MAX))
    }

    /// Whether this end sends, writes or reads.
    pub fn is_initiator(&self, is_client: bool) -> bool {
        self.bidirectional || is_client != self.reversed
    }

    /// Untimed traffic, which faults the pages of every buffer in and registers them.
    pub fn warm_up(&self, bytes: usize) -> Quota {
        let tenth = self.duration_sec.map_or(self.iterations.div_ceil(10).min(1000), |_| 1);
        self.margin().unwrap_or(Quota::Count(tenth.max(self.window(bytes))))
    }

    pub fn timed(&self) -> Quota {
        self.duration_sec.map_or(Quota::Count(self.iterations), |seconds| {
            Quota::Time(Duration::from_secs_f64(seconds - 2.0 * self.margin_sec))
        })
    }

    /// Untimed traffic before and after, so that tests which start at about the same time overlap throughout.
    pub fn margin(&self) -> Option<Quota> {
        (self.margin_sec > 0.0).then(|| Quota::Time(Duration::from_secs_f64(self.margin_sec)))
    }
}

#[cfg(test)]
mod tests {
    use clap::{Args, FromArgMatches};

    use super::*;
    use crate::pair::cli::command::TESTS;

    #[test]
    fn a_plan_out_of_bounds_is_refused() {
        let matches = Options::augment_args(clap::Command::new("")).get_matches_from([""]);
        let test = TESTS[1];
        let plan = Plan::new(test, &Options::from_arg_matches(&matches).unwrap());
        plan.check(test).unwrap();
        let is_refused = |change: &dyn Fn(&mut Plan)| {
            let mut plan = plan.clone();
            change(&mut plan);
            plan.check(test).is_err()
        };
        for bad in [0, usize::MAX] {
            assert!(is_refused(&|plan| plan.sizes_bytes.push(bad)));
            assert!(is_refused(&|plan| plan.iterations = bad));
            assert!(is_refused(&|plan| plan.depth = bad));
            assert!(is_refused(&|plan| plan.receive_depth = Some(bad)));
            assert!(is_refused(&|plan| plan.connections = bad));
        }
        for bad in [-1.0, 1e300] {
            assert!(is_refused(&|plan| plan.duration_sec = Some(bad)));
            assert!(is_refused(&|plan| plan.margin_sec = bad));
        }
        assert!(is_refused(&|plan| plan.sizes_bytes.clear()));
        assert!(is_refused(&|plan| plan.sizes_bytes = vec![8; SIZES_MAX + 1]));
        assert!(is_refused(&|plan| (plan.sizes_bytes, plan.connections) = (vec![1 << 30], 3)));
    }
}
