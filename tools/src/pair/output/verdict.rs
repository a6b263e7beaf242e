//! What is printed after the rows: whether the link has passed, and on what evidence.

use std::fmt::{self, Display};

use serde::Serialize;

use super::header::Facts;
use super::limits::Comparison;
use super::row::{Figures, Row};
use super::table::RULE;
use crate::pair::network::ports::CounterChange;
use crate::text::{in_words, joined};

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Detail {
    /// With `--output`.
    Nothing,
    /// The output ends as perftest's does.
    #[default]
    Rule,
    All,
}

#[derive(Default, Serialize)]
pub struct Verdict {
    #[serde(skip)]
    pub detail: Detail,
    /// Tables that perftest prints after the first.
    #[serde(skip)]
    pub appendix: String,
    /// `None` if a signal has cut the test short.
    pub passed: Option<bool>,
    /// Every size has run to its end, and so its data was right.
    pub is_complete: bool,
    pub verified_messages: Option<usize>,
    /// The size that `rails` is of.
    pub size_bytes: Option<usize>,
    pub rails: Vec<RailUse>,
    pub client_port_errors: Option<Vec<CounterChange>>,
    pub server_port_errors: Option<Vec<CounterChange>>,
    pub limits: Vec<Comparison>,
    pub warnings: Vec<String>,
}

#[derive(Serialize)]
pub struct RailUse {
    rail: String,
    traffic_percent: f64,
    line_gbit_per_sec: Option<f64>,
    /// Payload in one direction.
    line_percent: Option<f64>,
}

impl Verdict {
    pub fn show_rails_of(&mut self, row: &Row) {
        let gbit_per_sec = match &row.figures {
            Figures::Bandwidth(bandwidth) => {
                Some(bandwidth.directions[0].rates.average_gbit_per_sec)
            }
            Figures::Latency(_) => None,
        };
        self.size_bytes = Some(row.size_bytes);
        self.rails = Vec::from_iter(row.rails.iter().map(|share| {
            RailUse {
                rail: share.rail.clone(),
                traffic_percent: share.traffic_percent,
                line_gbit_per_sec: share.line_gbit_per_sec,
                line_percent: gbit_per_sec
                    .zip(share.line_gbit_per_sec)
                    .map(|(all, line)| all * share.traffic_percent / line),
            }
        }));
    }

    fn port_errors(&self) -> impl Iterator<Item = (&'static str, &[CounterChange])> {
        let ends = [("Client", &self.client_port_errors), ("Server", &self.server_port_errors)];
        ends.into_iter().filter_map(|(end, changes)| Some((end, changes.as_deref()?)))
    }

    /// All that a reader must hear of, even if the verdict is not printed.
    pub fn concerns(&self) -> Vec<String> {
        let risen =
            self.port_errors().filter(|(_, changes)| !changes.is_empty()).map(|(end, changes)| {
                let changes = joined(changes, ", ");
                format!("the {}'s port counters rose: {changes}", end.to_lowercase())
            });
        self.warnings.iter().cloned().chain(risen).collect()
    }

    fn facts(&self) -> Facts {
        let mut facts = Facts::default();
        facts.add(
            "Verdict",
            match self.passed {
                None => "cut short",
                Some(false) => "FAILED",
                Some(true) if self.concerns().is_empty() => "passed",
                Some(true) => "passed, with warnings",
            },
        );
        facts.add_all("Limit", self.limits.iter().map(|limit| &limit.text));
        if self.is_complete {
            facts.add(
                "Data",
                self.verified_messages.map_or(
                    "right in the last messages of each row; --verify checks more".to_owned(),
                    |count| format!("right in every byte of {count} messages that all differ"),
                ),
            );
        }
        if let Some(bytes) = self.size_bytes {
            facts.add_all(&format!("Rails, {}", in_words(bytes as u64)), &self.rails);
        }
        for (end, changes) in self.port_errors() {
            let label = format!("{end} errors");
            facts.add_all(&label, changes);
            facts.add_all(&label, changes.is_empty().then_some("no port counter rose"));
        }
        self.warnings.iter().for_each(|warning| facts.add("Warning", warning));
        facts
    }
}

impl Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.detail {
            Detail::Nothing => Ok(()),
            Detail::Rule => write!(f, "{RULE}{}", self.appendix),
            Detail::All => write!(f, "{RULE}{}{}\n{RULE}", self.appendix, self.facts()),
        }
    }
}

impl Display for RailUse {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} carried {:.0}% of the traffic", self.rail, self.traffic_percent)?;
        match self.line_percent.zip(self.line_gbit_per_sec) {
            Some((percent, line)) => write!(f, ", at {percent:.0}% of its {line} Gb/s"),
            None => Ok(()),
        }
    }
}
