//! The figures of one size.

use serde::{Deserialize, Serialize};

use crate::bench::Samples;
use crate::pair::network::control::Role;
use crate::pair::network::ports::Ports;
use crate::pair::plan::Plan;
use crate::pair::traffic::bandwidth::Streams;
use crate::pair::traffic::latency::Rounds;

const MIB: f64 = (1 << 20) as f64;
pub const GBIT_PER_MIB: f64 = 8.0 * MIB / 1e9;

#[derive(Clone, Serialize)]
pub struct Row {
    pub size_bytes: usize,
    /// In one direction, on all connections.
    pub iterations: usize,
    #[serde(flatten)]
    pub figures: Figures,
    /// Of this host.
    pub cpu_percent: Option<f64>,
    pub verified_messages: Option<usize>,
    /// Of the end that sends, writes or reads, or else the client.
    pub rails: Vec<RailShare>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub samples_usec: Vec<f32>,
}

#[derive(Clone, Serialize)]
#[serde(untagged)]
pub enum Figures {
    Latency(Latencies),
    Bandwidth(Bandwidth),
}

/// Without samples, there is only the mean.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Latencies {
    pub elapsed_sec: f64,
    pub min_usec: Option<f32>,
    pub max_usec: Option<f32>,
    pub median_usec: Option<f32>,
    pub mean_usec: f32,
    pub stdev_usec: Option<f32>,
    pub p99_usec: Option<f32>,
    pub p99_9_usec: Option<f32>,
}

#[derive(Clone, Serialize)]
pub struct Bandwidth {
    total_bytes: u64,
    /// With two directions, the time that all bytes take at the sum of their rates.
    elapsed_sec: f64,
    #[serde(flatten)]
    pub rates: Rates,
    pub directions: Vec<Direction>,
}

#[derive(Clone, Copy, Serialize)]
pub struct Rates {
    pub peak_mib_per_sec: f64,
    pub average_mib_per_sec: f64,
    pub average_gbit_per_sec: f64,
    pub messages_per_sec: f64,
}

#[derive(Clone, Serialize)]
pub struct Direction {
    initiator: Role,
    pub iterations: usize,
    elapsed_sec: f64,
    #[serde(flatten)]
    pub rates: Rates,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct RailShare {
    pub rail: String,
    pub traffic_percent: f64,
    pub line_gbit_per_sec: Option<f64>,
}

impl Latencies {
    pub fn new(rounds: &Rounds) -> Self {
        let (elapsed_sec, samples) =
            (rounds.elapsed.as_secs_f64(), Samples::new(rounds.samples_usec.clone()));
        let quantile = |per_mille| samples.as_ref().map(|samples| samples.quantile(per_mille));
        let overall_mean = 1e6 * elapsed_sec / f64::from(rounds.legs) / rounds.count as f64;
        Self {
            elapsed_sec,
            min_usec: quantile(0),
            max_usec: quantile(1000),
            median_usec: quantile(500),
            mean_usec: samples.as_ref().map_or(overall_mean, Samples::mean) as f32,
            stdev_usec: samples.as_ref().map(|samples| samples.standard_deviation() as f32),
            p99_usec: quantile(990),
            p99_9_usec: quantile(999),
        }
    }
}

impl Rates {
    fn new(bytes: usize, messages_per_sec: f64, peak_mib_per_sec: f64) -> Self {
        let average_mib_per_sec = messages_per_sec * bytes as f64 / MIB;
        Self {
            peak_mib_per_sec: peak_mib_per_sec.max(average_mib_per_sec),
            average_mib_per_sec,
            average_gbit_per_sec: average_mib_per_sec * GBIT_PER_MIB,
            messages_per_sec,
        }
    }
}

impl Bandwidth {
    pub fn new(plan: &Plan, bytes: usize, [client, server]: [Streams; 2]) -> Self {
        let direction = |(initiator, own, other): (Role, Streams, Streams)| {
            let Streams { iterations, elapsed_sec, .. } = own;
            let peak = own.peak_rate.max(other.arrival_peak_rate) * bytes as f64 / MIB;
            let rates = Rates::new(bytes, iterations as f64 / elapsed_sec, peak);
            Direction { initiator, iterations, elapsed_sec, rates }
        };
        let ends = [(Role::Client, client, server), (Role::Server, server, client)].into_iter();
        let directions = Vec::from_iter(
            ends.filter(|end| plan.is_initiator(end.0 == Role::Client)).map(direction),
        );
        let sum = |figure: fn(&Direction) -> f64| directions.iter().map(figure).sum::<f64>();
        let rates = Rates::new(
            bytes,
            sum(|it| it.rates.messages_per_sec),
            sum(|it| it.rates.peak_mib_per_sec),
        );
        let messages = sum(|it| it.iterations as f64);
        let total_bytes = (messages as u64).saturating_mul(bytes as u64);
        Self { total_bytes, elapsed_sec: messages / rates.messages_per_sec, rates, directions }
    }
}

impl RailShare {
    /// From the bytes that each rail had carried at two times.
    pub fn between(
        before: &[(String, u64)],
        after: Vec<(String, u64)>,
        ports: &Ports,
    ) -> Vec<Self> {
        let since = |(rail, bytes): &(String, u64)| {
            bytes.saturating_sub(before.iter().find(|it| it.0 == *rail).map_or(0, |it| it.1))
        };
        let total = after.iter().map(since).sum::<u64>().max(1);
        let share = |carried: &(String, u64)| Self {
            rail: carried.0.clone(),
            traffic_percent: 100.0 * since(carried) as f64 / total as f64,
            line_gbit_per_sec: ports.describe(&carried.0).line_gbit_per_sec,
        };
        let mut shares = Vec::from_iter(after.iter().map(share));
        shares.sort_by(|one, other| other.traffic_percent.total_cmp(&one.traffic_percent));
        shares
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn statistics_of_known_samples() {
        let of = |count, samples_usec| {
            Latencies::new(&Rounds {
                count,
                elapsed: Duration::from_secs(1),
                legs: 2,
                samples_usec,
            })
        };
        let it = of(1000, (1..=1000).rev().map(|n| n as f32).collect());
        assert_eq!(
            [it.min_usec, it.median_usec, Some(it.mean_usec)],
            [1.0, 500.0, 500.5].map(Some)
        );
        assert_eq!([it.p99_usec, it.p99_9_usec, it.max_usec], [990.0, 999.0, 1000.0].map(Some));
        assert_eq!(it.stdev_usec.map(f32::round), Some(289.0));
        assert_eq!(of(1, vec![3.0]).p99_9_usec, Some(3.0));
        assert_eq!(
            (of(1000, Vec::new()).mean_usec, of(1000, Vec::new()).median_usec),
            (500.0, None)
        );
    }
}
