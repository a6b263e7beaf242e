//! The figures of one size, and perftest's columns for them.

use std::fmt::{self, Write};

use serde::{Deserialize, Serialize};

use super::bandwidth::Streams;
use super::control::Role;
use super::latency::Rounds;
use super::options::{Figure, Options};
use super::plan::Plan;
use super::ports::Ports;

const MIB: f64 = (1 << 20) as f64;
pub const GBIT_PER_MIB: f64 = 8.0 * MIB / 1e9;
pub const RULE: &str =
    "---------------------------------------------------------------------------------------";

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
    elapsed_sec: f64,
    min_usec: Option<f32>,
    max_usec: Option<f32>,
    median_usec: Option<f32>,
    pub mean_usec: f32,
    stdev_usec: Option<f32>,
    p99_usec: Option<f32>,
    p99_9_usec: Option<f32>,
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
    peak_mib_per_sec: f64,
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
        let mut sorted = rounds.samples_usec.clone();
        sorted.sort_unstable_by(f32::total_cmp);
        let quantile = |per_mille: usize| {
            sorted.get((sorted.len() * per_mille).div_ceil(1000).max(1) - 1).copied()
        };
        let elapsed_sec = rounds.elapsed.as_secs_f64();
        let samples = || sorted.iter().copied().map(f64::from);
        let total = if sorted.is_empty() {
            1e6 * elapsed_sec / f64::from(rounds.legs)
        } else {
            samples().sum()
        };
        let mean = total / rounds.count as f64;
        let squares =
            samples().map(|sample| (sample - mean).powi(2)).reduce(|sum, more| sum + more);
        Self {
            elapsed_sec,
            min_usec: quantile(0),
            max_usec: quantile(1000),
            median_usec: quantile(500),
            mean_usec: mean as f32,
            stdev_usec: squares.map(|squares| (squares / rounds.count as f64).sqrt() as f32),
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

/// How the table looks. The server adopts what the client asks for.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Style {
    pub report_gbits: bool,
    report_both: bool,
    no_peak: bool,
    cpu_util: bool,
}

impl Style {
    pub fn new(options: &Options) -> Self {
        let Options { report_gbits, report_both, no_peak, cpu_util, .. } = *options;
        Self { report_gbits, report_both, no_peak, cpu_util }
    }

    pub fn or(self, other: Self) -> Self {
        Self {
            report_gbits: self.report_gbits || other.report_gbits,
            report_both: self.report_both || other.report_both,
            no_peak: self.no_peak || other.no_peak,
            cpu_util: self.cpu_util || other.cpu_util,
        }
    }

    pub fn in_unit(self, mib_per_sec: f64) -> f64 {
        mib_per_sec * if self.report_gbits { GBIT_PER_MIB } else { 1.0 }
    }

    /// To the letter as in perftest.
    pub fn columns(self, is_latency: bool, plan: &Plan) -> String {
        let columns = match (is_latency, plan.duration_sec) {
            (true, None) => {
                " #bytes #iterations    t_min[usec]    t_max[usec]  t_typical[usec]    t_avg[usec]    \
                 t_stdev[usec]   99% percentile[usec]   99.9% percentile[usec] "
            }
            (true, Some(_)) => " #bytes        #iterations       t_avg[usec]    tps average",
            (false, _) => self.bandwidth_columns(),
        };
        format!("{columns}{}", if self.cpu_util { "    CPU_Util[%]" } else { "" })
    }

    fn bandwidth_columns(self) -> &'static str {
        match self.report_gbits {
            true => {
                " #bytes     #iterations    BW peak[Gb/sec]    BW average[Gb/sec]   MsgRate[Mpps]"
            }
            false => {
                " #bytes     #iterations    BW peak[MiB/sec]    BW average[MiB/sec]   MsgRate[Mpps]"
            }
        }
    }

    fn line(self, row: &Row) -> String {
        let (bytes, count) = (row.size_bytes, row.iterations);
        let line = match &row.figures {
            Figures::Bandwidth(bandwidth) => self.bandwidth_line(bytes, count, bandwidth.rates),
            Figures::Latency(it @ Latencies { min_usec: None, .. }) => {
                format!(
                    " {bytes:<13} {count:<17} {:<14.2} {:<14.2}",
                    it.mean_usec,
                    count as f64 / it.elapsed_sec
                )
            }
            Figures::Latency(it) => {
                let mean = Some(it.mean_usec);
                let times = [
                    it.min_usec,
                    it.max_usec,
                    it.median_usec,
                    mean,
                    it.stdev_usec,
                    it.p99_usec,
                    it.p99_9_usec,
                ];
                let cells = times.iter().zip([14, 12, 18, 14, 15, 22, 26]);
                let cells =
                    cells.map(|(usec, width)| format!(" {:<width$.2}", usec.unwrap_or_default()));
                format!(" {bytes:<7} {count:<13}{}", String::from_iter(cells))
            }
        };
        match self.cpu_util {
            true => format!("{line} {:.2}", row.cpu_percent.unwrap_or_default()),
            false => line.trim_end().to_owned(),
        }
    }

    fn bandwidth_line(self, bytes: usize, count: usize, rates: Rates) -> String {
        let peak = if self.no_peak { 0.0 } else { self.in_unit(rates.peak_mib_per_sec) };
        let (average, mpps) =
            (self.in_unit(rates.average_mib_per_sec), rates.messages_per_sec / 1e6);
        let digits = if self.report_gbits && average < 0.1 { 6 } else { 2 };
        let [first, second] = if self.report_gbits { [18, 20] } else { [19, 21] };
        format!(
            " {bytes:<10} {count:<14} {peak:<first$.digits$} {average:<second$.digits$} {mpps:<16.6}"
        )
    }

    /// A table for each direction, if that was asked for.
    pub fn each_direction(self, row: &Row, own: Role) -> String {
        let mut text = String::new();
        if let Figures::Bandwidth(Bandwidth { directions, .. }) = &row.figures
            && let (true, [client, server]) = (self.report_both, &directions[..])
        {
            for (name, it) in ["Local", "Remote"].into_iter().zip(own.sort(client, server)) {
                let line = self.bandwidth_line(row.size_bytes, it.iterations, it.rates);
                let _ = write!(
                    text,
                    "\n\n {name} results: \n{RULE}\n{}\n{}\n{RULE}",
                    self.bandwidth_columns(),
                    line.trim_end()
                );
            }
        }
        text
    }
}

/// A row as the options ask for it.
#[derive(Serialize)]
pub struct Shown<'a> {
    #[serde(flatten)]
    pub row: &'a Row,
    #[serde(skip)]
    pub style: Style,
    #[serde(skip)]
    pub options: &'a Options,
    #[serde(skip)]
    pub columns: &'a str,
}

impl fmt::Display for Shown<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { row, style, options, columns } = *self;
        let mut samples = row.samples_usec.clone();
        for is_wanted in [options.unsorted, options.histogram] {
            if is_wanted && !samples.is_empty() {
                writeln!(f, "#, usec")?;
                (1..)
                    .zip(&samples)
                    .try_for_each(|(number, usec)| writeln!(f, "{number}, {usec}"))?;
            }
            samples.sort_unstable_by(f32::total_cmp);
        }
        match (options.output, &row.figures) {
            (None, _) if samples.is_empty() => f.write_str(&style.line(row)),
            (None, _) => write!(f, "{RULE}\n{columns}\n{}", style.line(row)),
            (_, Figures::Latency(latencies)) => write!(f, "{:.6}", latencies.mean_usec),
            (Some(Figure::MessageRate), Figures::Bandwidth(it)) => {
                write!(f, "{:.6}", it.rates.messages_per_sec / 1e6)
            }
            (_, Figures::Bandwidth(it)) => {
                write!(f, "{:.6}", style.in_unit(it.rates.average_mib_per_sec))
            }
        }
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
