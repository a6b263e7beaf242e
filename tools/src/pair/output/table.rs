//! Rows in perftest's columns.

use std::fmt::{self, Write};

use serde::{Deserialize, Serialize};

use super::row::{Bandwidth, Figures, GBIT_PER_MIB, Latencies, Rates, Row};
use crate::pair::cli::options::{Figure, Options};
use crate::pair::network::control::Role;
use crate::pair::plan::Plan;

pub const RULE: &str =
    "---------------------------------------------------------------------------------------";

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
