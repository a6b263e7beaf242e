//! The figures that a link must reach.

use serde::{Deserialize, Serialize};

use super::row::{Figures, GBIT_PER_MIB, Row};
use super::table::Style;
use crate::pair::cli::options::Options;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Limits {
    least_mib_per_sec: Option<f64>,
    least_messages_per_sec: Option<f64>,
    most_usec: Option<f64>,
}

/// A figure beside its limit.
#[derive(Serialize)]
pub struct Comparison {
    pub is_met: bool,
    pub text: String,
}

impl Limits {
    pub fn new(options: &Options, is_in_gbits: bool) -> Self {
        let unit = if is_in_gbits { GBIT_PER_MIB } else { 1.0 };
        Self {
            least_mib_per_sec: options.limit_bw.map(|limit| limit / unit),
            least_messages_per_sec: options.limit_msgrate.map(|limit| limit * 1e6),
            most_usec: options.limit_lat,
        }
    }

    pub fn or(self, other: Self) -> Self {
        Self {
            least_mib_per_sec: self.least_mib_per_sec.or(other.least_mib_per_sec),
            least_messages_per_sec: self.least_messages_per_sec.or(other.least_messages_per_sec),
            most_usec: self.most_usec.or(other.most_usec),
        }
    }

    pub fn compare(self, record: &Record, style: Style) -> Vec<Comparison> {
        let bandwidth_unit =
            (style.in_unit(1.0), if style.report_gbits { "Gb/s" } else { "MiB/s" });
        let at_least = |what, unit, figure: Option<f64>, limit: Option<f64>| {
            let is_met = figure? >= limit?;
            Some(Comparison::new(what, unit, [figure?, limit?], is_met, ["is below", "reaches"]))
        };
        let latency = record.usec.zip(self.most_usec).map(|(usec, limit)| {
            Comparison::new(
                "average latency",
                (1.0, "usec"),
                [usec, limit],
                usec <= limit,
                ["is above", "is within"],
            )
        });
        let bandwidth =
            at_least("bandwidth", bandwidth_unit, record.mib_per_sec, self.least_mib_per_sec);
        let rate = at_least(
            "message rate",
            (1e-6, "Mpps"),
            record.messages_per_sec,
            self.least_messages_per_sec,
        );
        [bandwidth, rate, latency].into_iter().flatten().collect()
    }
}

impl Comparison {
    fn new(
        what: &str,
        (scale, unit): (f64, &str),
        figures: [f64; 2],
        is_met: bool,
        [misses, meets]: [&str; 2],
    ) -> Self {
        let [figure, limit] = figures.map(|it| briefly(it * scale));
        let verb = if is_met { meets } else { misses };
        Self { is_met, text: format!("the {what} of {figure} {unit} {verb} the limit of {limit}") }
    }
}

/// With two decimals, or six for a small number, and no zeros at the end.
fn briefly(number: f64) -> f64 {
    let scale = if number < 1.0 { 1e6 } else { 1e2 };
    (number * scale).round() / scale
}

/// The figures to judge: as in perftest those of the best size, and of an endless run the worst.
#[derive(Default)]
pub struct Record {
    mib_per_sec: Option<f64>,
    messages_per_sec: Option<f64>,
    usec: Option<f64>,
}

impl Record {
    /// Returns whether `row` now holds the record for bandwidth or latency.
    pub fn note(&mut self, row: &Row, keeps_worst: bool) -> bool {
        let update = |record: &mut Option<f64>, figure: f64, is_more_better: bool| {
            let is_new = record.is_none_or(|old| (figure > old) == (is_more_better != keeps_worst));
            if is_new {
                *record = Some(figure);
            }
            is_new
        };
        match &row.figures {
            Figures::Latency(it) => update(&mut self.usec, it.mean_usec.into(), false),
            Figures::Bandwidth(it) => {
                update(&mut self.messages_per_sec, it.rates.messages_per_sec, true);
                update(&mut self.mib_per_sec, it.rates.average_mib_per_sec, true)
            }
        }
    }
}
