//! The figures that a link must reach.

use serde::{Deserialize, Serialize};

use super::Options;
use super::row::{Figures, GBIT_PER_MIB, Row, Style};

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
        let unit = if style.report_gbits { "Gb/s" } else { "MiB/s" };
        let scale = style.in_unit(1.0);
        let all = [
            ("bandwidth", record.mib_per_sec, self.least_mib_per_sec, true, scale, unit),
            (
                "message rate",
                record.messages_per_sec,
                self.least_messages_per_sec,
                true,
                1e-6,
                "Mpps",
            ),
            ("average latency", record.usec, self.most_usec, false, 1.0, "usec"),
        ];
        let compare = |(what, figure, limit, is_least, scale, unit): (
            _,
            Option<f64>,
            Option<f64>,
            _,
            f64,
            _,
        )| {
            let (figure, limit) = (figure?, limit?);
            let (is_met, words) = match is_least {
                true => (figure >= limit, ["is below", "reaches"]),
                false => (figure <= limit, ["is above", "is within"]),
            };
            let [figure, limit] = [figure, limit].map(|it| briefly(it * scale));
            let text = format!(
                "the {what} of {figure} {unit} {} the limit of {limit}",
                words[usize::from(is_met)]
            );
            Some(Comparison { is_met, text })
        };
        all.into_iter().filter_map(compare).collect()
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
