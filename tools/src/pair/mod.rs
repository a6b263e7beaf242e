//! Benchmarks between a client and a server, with perftest's flags and columns.
//!
//! The client sends its [`Plan`]. For each size, both ends then play their parts of a [`Test`], the
//! server says whether its data was right, and the client shares the row that both print.

mod bandwidth;
mod latency;
mod link;
mod medium;
#[cfg(feature = "cuda")]
mod on_gpu;
mod one_sided;
mod options;
mod pattern;
mod plan;

use std::fmt::{self, Display};
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, ensure};
pub use bandwidth::SendBandwidth;
pub use latency::SendLatency;
use link::{Link, Role};
use medium::{Host, Medium};
pub use one_sided::{ReadBandwidth, ReadLatency, WriteBandwidth, WriteLatency};
pub use options::{BandwidthOptions, Options, bandwidth_examples, latency_examples};
use plan::Plan;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::bench::{Report, host_name, is_follower};
use crate::launch::RankCount;

/// The figures for one size.
pub trait Figures: Display + Serialize + DeserializeOwned {
    const COLUMNS: &str;
    const DEFAULT_BYTES: usize;
}

/// One kind of measurement.
pub trait Test {
    const COMMAND: &str;
    const TITLE: &str;
    type Row: Figures;

    /// The client's part in one size.
    fn measure(medium: &impl Medium, link: &Link, plan: &Plan, bytes: usize) -> Result<Self::Row>;

    /// The server's part in one size. Returns whether the data that it got was right.
    fn serve(medium: &impl Medium, link: &Link, plan: &Plan, bytes: usize) -> Result<bool>;
}

pub fn run<T: Test>(options: &Options, depth: usize) -> ExitCode {
    let plan = Plan::new::<T>(options, depth);
    let common = &options.common;
    let mut report = match common.is_local_rank && is_follower() {
        true => Report::silent(T::COMMAND),
        false => Report::new(T::COMMAND, common.json),
    };
    if options.local && !common.is_local_rank {
        return common.run_locally(RankCount::PAIR, plan.check::<T>(), report);
    }
    let outcome = play::<T>(options, &plan, &mut report);
    report.conclude(outcome)
}

/// Each end chooses for itself whether its buffers are on a GPU, as in perftest.
fn play<T: Test>(options: &Options, plan: &Plan, report: &mut Report) -> Result<()> {
    #[cfg(feature = "cuda")]
    if let Some(gpu) = options.common.gpu()? {
        return play_in::<T>(&gpu, options, plan, report);
    }
    play_in::<T>(&Host::default(), options, plan, report)
}

fn play_in<T: Test>(
    medium: &impl Medium,
    options: &Options,
    plan: &Plan,
    report: &mut Report,
) -> Result<()> {
    let gpu = options.common.open_gpu()?;
    match Link::open(options)? {
        (link, Role::Client) => lead::<T>(medium, gpu, &link, plan, report),
        (link, Role::Server) => follow::<T>(medium, gpu, &link, report),
    }
}

fn lead<T: Test>(
    medium: &impl Medium,
    gpu: Option<u32>,
    link: &Link,
    plan: &Plan,
    report: &mut Report,
) -> Result<()> {
    link.tell(plan)?;
    let answer: Result<String, String> = link.hear()?;
    let server = answer.map_err(|cause| anyhow!("the server refuses: {}", cause.escape_debug()))?;
    plan.check::<T>()?;
    report.begin(&Setup::new::<T>(link, plan, &server, gpu));
    for &bytes in &plan.sizes_bytes {
        let row = T::measure(medium, link, plan, bytes)
            .with_context(|| format!("with messages of {bytes} bytes"))?;
        ensure!(link.hear::<bool>()?, "the server got wrong data in messages of {bytes} bytes");
        report.row(&row);
        link.tell(&(row, report.is_closed()))?;
        if report.is_closed() {
            break;
        }
    }
    report.summary(&Rule);
    // The server's last word keeps us from leaving while it has yet to read ours.
    link.hear()
}

fn follow<T: Test>(
    medium: &impl Medium,
    gpu: Option<u32>,
    link: &Link,
    report: &mut Report,
) -> Result<()> {
    let plan: Plan = link.hear()?;
    let checked = plan.check::<T>();
    link.tell(&checked.as_ref().map(|()| host_name()).map_err(ToString::to_string))?;
    checked.context("refused the client")?;
    report.begin(&Setup::new::<T>(link, &plan, &host_name(), gpu));
    for &bytes in &plan.sizes_bytes {
        let is_right = T::serve(medium, link, &plan, bytes)
            .with_context(|| format!("with messages of {bytes} bytes"))?;
        link.tell(&is_right)?;
        ensure!(is_right, "wrong data arrived in messages of {bytes} bytes");
        let (row, client_stops): (T::Row, bool) = link.hear()?;
        report.row(&row);
        if client_stops {
            break;
        }
    }
    report.summary(&Rule);
    link.tell(&())
}

#[derive(Serialize)]
struct Setup<'a> {
    #[serde(skip)]
    title: &'static str,
    #[serde(skip)]
    columns: &'static str,
    rail: String,
    server_host: &'a str,
    /// Where this end's buffers are, unless on the host.
    gpu: Option<u32>,
    #[serde(flatten)]
    plan: &'a Plan,
}

impl<'a> Setup<'a> {
    fn new<T: Test>(link: &Link, plan: &'a Plan, server_host: &'a str, gpu: Option<u32>) -> Self {
        Self {
            title: T::TITLE,
            columns: T::Row::COLUMNS,
            rail: link.rail(),
            server_host,
            gpu,
            plan,
        }
    }
}

impl Display for Setup<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Plan { client_host, buffers, depth, .. } = self.plan;
        writeln!(f, "{Rule}\n{:20}{}", "", self.title)?;
        writeln!(f, " Rail            : {}", self.rail)?;
        writeln!(f, " Client          : {}", client_host.escape_debug())?;
        writeln!(f, " Server          : {}", self.server_host.escape_debug())?;
        let buffers = self.gpu.map_or(buffers.to_string(), |gpu| format!("cuda, device {gpu}"));
        writeln!(f, " Buffers         : {buffers}")?;
        write!(f, " TX depth        : {depth}\n{Rule}\n{}", self.columns)
    }
}

/// The line around perftest's tables. In JSON it is null.
#[derive(Serialize)]
struct Rule;

impl Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:-<87}", "")
    }
}
