//! The parts of a sweep's report, as nccl-tests prints them and as JSON.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

use super::{Collective, Options, Sweep};
use crate::bench::amount::in_words;

const COLUMNS: &str = "\
#                                                       out-of-place                       in-place
#       size        count      type  redop  root       time   algbw   busbw #wrong       time   algbw   busbw #wrong
#        (B)   (elements)                              (us)  (GB/s)  (GB/s)              (us)  (GB/s)  (GB/s)";

#[derive(Serialize, Deserialize)]
pub struct Member {
    pub rank: u32,
    pub pid: u32,
    pub host: String,
    /// Where its buffers are, unless on the host.
    pub gpu: Option<u32>,
    /// What joins it to rank 0.
    pub rail: Option<String>,
}

#[derive(Serialize)]
pub struct Setup<'a> {
    #[serde(skip)]
    collective: Collective,
    sizes_bytes: &'a [usize],
    variable: bool,
    iterations: usize,
    warm_up_iterations: usize,
    checked_iterations: usize,
    buffers: String,
    ranks: Vec<Member>,
}

impl<'a> Setup<'a> {
    pub fn new(sweep: &Sweep, sizes_bytes: &'a [usize], ranks: Vec<Member>) -> Self {
        let options = &sweep.options;
        let Options { iterations, warm_up_iterations, checked_iterations, .. } = *options;
        let buffers = options.common.name_buffers(options.common.buffers);
        Self {
            collective: sweep.collective,
            sizes_bytes,
            variable: options.variable,
            iterations,
            warm_up_iterations,
            checked_iterations,
            buffers,
            ranks,
        }
    }
}

impl Display for Setup<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [first, last] = [self.sizes_bytes.first(), self.sizes_bytes.last()]
            .map(|bytes| in_words(bytes.map_or(0, |&bytes| bytes as u64)));
        write!(f, "# fishplate {}", self.collective.command)?;
        if self.collective.has_data() {
            write!(f, ", {first} to {last}, {} buffers", self.buffers)?;
        }
        writeln!(f, "{}", if self.variable { ", uneven shares" } else { "" })?;
        writeln!(
            f,
            "# Calls for each figure: {} to warm up, {} timed, {} checked\n#",
            self.warm_up_iterations, self.iterations, self.checked_iterations
        )?;
        for Member { rank, pid, host, gpu, rail } in &self.ranks {
            let rail = rail.as_ref().map(|rail| format!(", over {rail}")).unwrap_or_default();
            let gpu = gpu.map(|gpu| format!(" device {gpu}")).unwrap_or_default();
            writeln!(f, "#  Rank {rank:2} Pid {pid:7} on {host}{gpu}{rail}")?;
        }
        write!(f, "#\n{COLUMNS}")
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
}

impl Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { size_bytes, count_elements, out_of_place, .. } = self;
        let [data_type, redop] =
            [self.data_type, self.redop.as_deref()].map(|s| s.unwrap_or("none"));
        let root = self.root.map_or(-1, i64::from);
        write!(f, "{size_bytes:12} {count_elements:12} {data_type:>9} {redop:>6} {root:5}")?;
        match &self.in_place {
            Some(in_place) => write!(f, " {out_of_place} {in_place}"),
            None => write!(f, " {out_of_place} {0:>10} {0:>7} {0:>7} {0:>6}", "N/A"),
        }
    }
}

#[derive(Serialize)]
pub struct Figures {
    time_usec: f64,
    algbw_gb_per_sec: f64,
    busbw_gb_per_sec: f64,
    /// `None` if nothing was checked.
    wrong_elements: Option<u64>,
}

impl Figures {
    pub fn new(bytes: usize, seconds: f64, bus_factor: f64, wrong_elements: Option<u64>) -> Self {
        let algbw_gb_per_sec = bytes as f64 / seconds / 1e9;
        let busbw_gb_per_sec = algbw_gb_per_sec * bus_factor;
        Self { time_usec: seconds * 1e6, algbw_gb_per_sec, busbw_gb_per_sec, wrong_elements }
    }
}

impl Display for Figures {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { time_usec: time, algbw_gb_per_sec: algbw, busbw_gb_per_sec: busbw, .. } = self;
        let wrong = self.wrong_elements.map_or("N/A".to_owned(), |wrong| wrong.to_string());
        write!(f, "{time:10.2} {algbw:7.2} {busbw:7.2} {wrong:>6}")
    }
}

#[derive(Default, Serialize)]
pub struct Summary {
    wrong_elements: Option<u64>,
    average_busbw_gb_per_sec: f64,
    #[serde(skip)]
    figures: u32,
}

impl Summary {
    pub fn add(&mut self, row: &Row) {
        for figures in [&row.out_of_place].into_iter().chain(&row.in_place) {
            self.wrong_elements = figures.wrong_elements.map(|wrong| wrong + self.wrong_elements());
            self.figures += 1;
            self.average_busbw_gb_per_sec += (figures.busbw_gb_per_sec
                - self.average_busbw_gb_per_sec)
                / f64::from(self.figures);
        }
    }

    pub fn wrong_elements(&self) -> u64 {
        self.wrong_elements.unwrap_or(0)
    }
}

impl Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.wrong_elements {
            None => writeln!(f, "# Out of bounds values : N/A"),
            Some(0) => writeln!(f, "# Out of bounds values : 0 OK"),
            Some(wrong) => writeln!(f, "# Out of bounds values : {wrong} FAILED"),
        }?;
        write!(f, "# Avg bus bandwidth    : {:.4}\n#", self.average_busbw_gb_per_sec)
    }
}
