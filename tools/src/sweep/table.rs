//! A sweep's rows and summary, as nccl-tests prints them and as JSON.

use std::fmt::{self, Display};

use serde::Serialize;

use super::timing::Spread;
use super::{Options, Sweep, clock};
use crate::text::{in_words, significant};

/// Each with its unit and width.
type Column = (&'static str, &'static str, usize);
const KEY_COLUMNS: [Column; 5] = [
    ("size", "(B)", 12),
    ("count", "(elements)", 12),
    ("type", "", 8),
    ("redop", "", 6),
    ("root", "", 6),
];
const FIGURE_COLUMNS: [Column; 8] = [
    ("time", "(us)", 7),
    ("algbw", "(GB/s)", 6),
    ("busbw", "(GB/s)", 6),
    ("#wrong", "", 6),
    ("i_min", "(us)", 7),
    ("i_max", "(us)", 7),
    ("i_p99", "(us)", 7),
    ("i_cv%", "(%)", 7),
];
const TIMESTAMP_COLUMN: Column = ("timestamp", "%Y-%m-%d %H:%M:%S", 19);

/// Which columns there are. It shows as their headings.
#[derive(Clone, Copy, Default)]
pub struct Layout {
    has_spread: bool,
    has_timestamps: bool,
    says_cpu_time: bool,
}

impl Layout {
    pub fn of(options: &Options) -> Self {
        Self {
            has_spread: options.timing.times_each_iteration,
            has_timestamps: options.reports_timestamps,
            says_cpu_time: options.nccl_only.reports_cpu_time,
        }
    }

    fn figure_columns(self) -> &'static [Column] {
        &FIGURE_COLUMNS[..if self.has_spread { 8 } else { 4 }]
    }

    fn columns(self) -> impl Iterator<Item = Column> {
        let figures = self.figure_columns().repeat(2);
        KEY_COLUMNS
            .into_iter()
            .chain(figures)
            .chain(self.has_timestamps.then_some(TIMESTAMP_COLUMN))
    }

    fn line(self, cells: impl IntoIterator<Item = impl Display>) -> String {
        let padded = self.columns().zip(cells).map(|((.., width), cell)| format!("{cell:>width$}"));
        Vec::from_iter(padded).join("  ")
    }
}

impl Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width = |columns: &[Column]| columns.iter().map(|(.., width)| width + 2).sum::<usize>();
        let (keys, half) = (width(&KEY_COLUMNS), width(self.figure_columns()));
        let title = |(title, ..): Column| match title {
            "time" if self.says_cpu_time => "cputime",
            _ => title,
        };
        let lines = [
            format!("{:keys$}{:^half$}{:^half$}", "", "out-of-place", "in-place"),
            self.line(self.columns().map(title)),
            self.line(self.columns().map(|(_, unit, _)| unit)),
        ];
        f.write_str(&lines.map(|line| format!("#{}", line[1..].trim_end())).join("\n"))
    }
}

#[derive(Serialize)]
pub struct Row {
    pub size_bytes: usize,
    pub count_elements: usize,
    #[serde(rename = "type")]
    pub data_type: Option<&'static str>,
    pub redop: Option<String>,
    pub root: Option<u32>,
    pub algorithm: Option<String>,
    pub out_of_place: Figures,
    /// `None` if the collective has no such form.
    pub in_place: Option<Figures>,
    pub ended_unix_sec: u64,
    #[serde(skip)]
    pub layout: Layout,
}

impl Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut cells = vec![self.size_bytes.to_string(), self.count_elements.to_string()];
        cells.extend([self.data_type, self.redop.as_deref()].map(|it| it.unwrap_or("none").into()));
        cells.push(self.root.map_or(-1, i64::from).to_string());
        for figures in [Some(&self.out_of_place), self.in_place.as_ref()] {
            let given = figures.into_iter().flat_map(Figures::cells);
            let filled = given.chain(std::iter::repeat("N/A".to_owned()));
            cells.extend(filled.take(self.layout.figure_columns().len()));
        }
        cells.extend(self.layout.has_timestamps.then(|| clock::local(self.ended_unix_sec)));
        f.write_str(&self.layout.line(cells))
    }
}

#[derive(Serialize)]
pub struct Figures {
    time_usec: f64,
    algbw_gb_per_sec: f64,
    busbw_gb_per_sec: f64,
    /// `None` if nothing was checked.
    pub wrong_elements: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub per_iteration: Option<Spread>,
}

impl Figures {
    pub fn new(bytes: usize, seconds: f64, bus_factor: f64) -> Self {
        // A coarse clock can show no time at all.
        let seconds = seconds.max(1e-12);
        let algbw_gb_per_sec = bytes as f64 / seconds / 1e9;
        Self {
            time_usec: seconds * 1e6,
            algbw_gb_per_sec,
            busbw_gb_per_sec: algbw_gb_per_sec * bus_factor,
            wrong_elements: None,
            per_iteration: None,
        }
    }

    fn cells(&self) -> Vec<String> {
        let wrong = self.wrong_elements.map_or("N/A".to_owned(), |wrong| wrong.to_string());
        let [algbw, busbw] = [self.algbw_gb_per_sec, self.busbw_gb_per_sec].map(|it| fitted(it, 6));
        let spread = self.per_iteration.iter().flat_map(|it| {
            [it.min_usec, it.max_usec, it.p99_usec, it.variation_percent].map(|it| fitted(it, 7))
        });
        [fitted(self.time_usec, 7), algbw, busbw, wrong].into_iter().chain(spread).collect()
    }
}

/// With two decimals, or as many as fit.
fn fitted(number: f64, width: usize) -> String {
    let mut ways = [2, 1].into_iter().map(|decimals| format!("{number:.decimals$}"));
    ways.find(|text| text.len() <= width).unwrap_or_else(|| format!("{number:.0}"))
}

#[derive(Serialize)]
pub struct Summary<'a> {
    wrong_elements: Option<u64>,
    pub average_busbw_gb_per_sec: f64,
    /// What `NCCL_TESTS_MIN_BW` lets pass.
    pub least_busbw_gb_per_sec: Option<f64>,
    /// Of the process that prints.
    #[serde(skip_serializing_if = "Option::is_none")]
    peak_host_memory_bytes: Option<u64>,
    #[serde(skip)]
    figures: u64,
    #[serde(skip)]
    sweep: &'a Sweep,
}

impl<'a> Summary<'a> {
    pub fn new(sweep: &'a Sweep, expected_gb_per_sec: Option<f64>) -> Self {
        Self {
            wrong_elements: None,
            average_busbw_gb_per_sec: 0.0,
            least_busbw_gb_per_sec: expected_gb_per_sec.map(|expected| 0.9 * expected),
            peak_host_memory_bytes: None,
            figures: 0,
            sweep,
        }
    }

    pub fn add(&mut self, row: &Row) {
        for figures in [&row.out_of_place].into_iter().chain(&row.in_place) {
            self.wrong_elements = figures.wrong_elements.map(|wrong| wrong + self.wrong_elements());
            self.figures += 1;
            self.average_busbw_gb_per_sec +=
                (figures.busbw_gb_per_sec - self.average_busbw_gb_per_sec) / self.figures as f64;
        }
        if self.sweep.options.reports_memory {
            self.peak_host_memory_bytes = peak_memory_bytes();
        }
    }

    pub fn wrong_elements(&self) -> u64 {
        self.wrong_elements.unwrap_or(0)
    }

    /// `None` if no bandwidth was asked for.
    pub fn is_fast_enough(&self) -> Option<bool> {
        self.least_busbw_gb_per_sec.map(|least| self.average_busbw_gb_per_sec >= least)
    }
}

fn peak_memory_bytes() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?;
    Some(peak.trim_end_matches("kB").trim().parse::<u64>().ok()? << 10)
}

impl Display for Summary<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let word = |is_good| if is_good { "OK" } else { "FAILED" };
        let verdict = match self.wrong_elements {
            // Scripts look for the "OK" that nccl-tests prints even then.
            None if !self.sweep.is_called_as_nccl_tests => "unchecked",
            _ => word(self.wrong_elements() == 0),
        };
        writeln!(f, "# Out of bounds values : {} {verdict}", self.wrong_elements())?;
        let average = significant(self.average_busbw_gb_per_sec, 6);
        writeln!(
            f,
            "# Avg bus bandwidth    : {average} {}",
            self.is_fast_enough().map_or("", word)
        )?;
        write!(f, "#\n# Collective test concluded: {}", self.sweep.collective.program())?;
        if let Some(bytes) = self.peak_host_memory_bytes {
            write!(f, "\n# Peak host memory     : {}", in_words(bytes))?;
        }
        write!(f, "\n#")
    }
}
