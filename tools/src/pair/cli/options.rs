//! The command line of the benchmarks between two processes. Flags are spelt as in perftest.

use std::net::IpAddr;
use std::path::PathBuf;

use clap::{Args, ValueEnum};
use fishplate::VerbsChoice;

use super::command::{Test, Verb};
use crate::bench::{CommonOptions, amount};
use crate::pair::network::rails::Tuning;
use crate::pair::plan::{BYTES_MAX, CONNECTIONS_MAX, DEPTH_MAX, ITERATIONS_MAX, SECONDS_MAX};

/// The flags that the other kind of test leaves out of its help.
pub const LATENCY_ONLY: &[&str] = &["limit_lat", "histogram", "unsorted"];
pub const BANDWIDTH_ONLY: &[&str] = &[
    "depth",
    "receive_depth",
    "reads",
    "connections",
    "bidirectional",
    "reversed",
    "run_infinitely",
    "limit_bw",
    "limit_msgrate",
    "report_gbits",
    "report_both",
    "no_peak",
];

const MEETING: &str = "Meeting";
pub const TRAFFIC: &str = "Traffic";
const VERDICT: &str = "Verdict";
const THIS_END: &str = "This end";
pub const OUTPUT: &str = "Output";

#[derive(Args)]
pub struct Options {
    /// The server's name or address. Without it, this is the server
    #[arg(conflicts_with_all = ["local", "listen"])]
    pub host: Option<String>,

    /// Run both ends on this host, as two processes
    #[arg(long, help_heading = MEETING)]
    pub local: bool,

    /// The server's TCP port; 0 makes a server take a free one [default: 18515]
    #[arg(short, long, help_heading = MEETING)]
    pub port: Option<u16>,

    /// The server's own address to listen at [default: all]
    #[arg(long, value_name = "ADDRESS", conflicts_with = "local", help_heading = MEETING)]
    pub listen: Option<IpAddr>,

    /// The size of a message, such as 512, 64K or 1MiB [default: 2 for latency, 64K for bandwidth]
    #[arg(short, long, value_parser = amount::size::<BYTES_MAX>, allow_hyphen_values = true)]
    #[arg(help_heading = TRAFFIC)]
    pub size: Option<usize>,

    /// Every power of two from 2 bytes to 8 MiB
    #[arg(short, long, help_heading = TRAFFIC)]
    pub all: bool,

    /// Timed iterations of each size, on each connection [default: 1000; 5000 for write-bw]
    #[arg(short = 'n', long = "iters", value_name = "N", help_heading = TRAFFIC)]
    #[arg(value_parser = amount::count::<1, ITERATIONS_MAX>)]
    pub iterations: Option<usize>,

    /// Run each size for this long instead
    #[arg(short = 'D', long, value_name = "SECONDS", value_parser = seconds, help_heading = TRAFFIC)]
    pub duration: Option<f64>,

    /// Leave this much of -D untimed at each end [default: a quarter, in whole seconds]
    #[arg(short = 'f', long, value_name = "SECONDS", value_parser = seconds, help_heading = TRAFFIC)]
    pub margin: Option<f64>,

    /// Print a row every -D seconds, or 5, until Ctrl-C
    #[arg(long = "run_infinitely", conflicts_with = "all", help_heading = TRAFFIC)]
    pub run_infinitely: bool,

    /// The most sends, writes or reads under way on a connection
    #[arg(short = 't', long = "tx-depth", value_name = "N", default_value_t = 128)]
    #[arg(value_parser = amount::count::<1, DEPTH_MAX>, help_heading = TRAFFIC)]
    pub depth: usize,

    /// The receives that send-bw posts [default: as -t, within 4 MiB]
    #[arg(short = 'r', long = "rx-depth", value_name = "N", help_heading = TRAFFIC)]
    #[arg(value_parser = amount::count::<1, DEPTH_MAX>)]
    pub receive_depth: Option<usize>,

    /// The most reads under way, if that is less than -t
    #[arg(short = 'o', long = "outs", value_name = "N", help_heading = TRAFFIC)]
    #[arg(value_parser = amount::count::<1, DEPTH_MAX>)]
    pub reads: Option<usize>,

    /// Connections to use at once: queue pairs, or TCP streams
    #[arg(short = 'q', long = "qp", value_name = "N", default_value_t = 1, help_heading = TRAFFIC)]
    #[arg(value_parser = amount::count::<1, CONNECTIONS_MAX>)]
    pub connections: usize,

    /// Both ends send at once, and their bandwidths are added
    #[arg(short, long, help_heading = TRAFFIC)]
    pub bidirectional: bool,

    /// The server sends, writes or reads, and not the client
    #[arg(long, help_heading = TRAFFIC)]
    pub reversed: bool,

    /// RDMA's path MTU: 256, 512, 1024, 2048 or 4096 [default: the smaller port's]
    #[arg(short, long, value_name = "BYTES", value_parser = mtu, help_heading = TRAFFIC)]
    pub mtu: Option<u16>,

    /// RDMA's traffic class, which is 4 times the DSCP plus the ECN bits
    #[arg(long, value_name = "N", help_heading = TRAFFIC)]
    pub tclass: Option<u8>,

    /// RDMA's service level
    #[arg(short = 'S', long, value_name = "N", help_heading = TRAFFIC)]
    #[arg(value_parser = clap::value_parser!(u8).range(..16))]
    pub sl: Option<u8>,

    /// After timing a size, send as much again in messages that all differ, and check every byte
    #[arg(long, alias = "data_validation", help_heading = VERDICT)]
    pub verify: bool,

    /// Fail unless the average bandwidth reaches this: in MiB/s, or Gb/s with --report_gbits
    #[arg(short = 'w', long = "limit_bw", visible_alias = "min-bandwidth", value_name = "LEAST")]
    #[arg(value_parser = amount_of, help_heading = VERDICT)]
    pub limit_bw: Option<f64>,

    /// Fail unless the message rate reaches this many millions a second
    #[arg(short = 'y', long = "limit_msgrate", value_name = "LEAST")]
    #[arg(value_parser = amount_of, help_heading = VERDICT)]
    pub limit_msgrate: Option<f64>,

    /// Fail if the average latency is over this many microseconds
    #[arg(long = "limit_lat", visible_alias = "max-latency", value_name = "MOST")]
    #[arg(value_parser = amount_of, help_heading = VERDICT)]
    pub limit_lat: Option<f64>,

    /// The RDMA device that alone carries data, with no failover and no staging
    #[arg(short = 'd', long = "ib-dev", value_name = "DEVICE", conflicts_with = "rails")]
    #[arg(help_heading = THIS_END)]
    pub device: Option<String>,

    /// The device's port [default: 1]
    #[arg(short = 'i', long = "ib-port", value_name = "N", help_heading = THIS_END)]
    #[arg(value_parser = clap::value_parser!(u8).range(1..))]
    pub device_port: Option<u8>,

    /// The GID to send from [default: RoCE v2 with an IPv4 address, where there is one]
    #[arg(short = 'x', long, value_name = "N", help_heading = THIS_END)]
    pub gid_index: Option<u8>,

    #[command(flatten, next_help_heading = THIS_END)]
    pub common: CommonOptions,

    /// Bandwidth in Gb/s, and not MiB/s
    #[arg(long = "report_gbits", help_heading = OUTPUT)]
    pub report_gbits: bool,

    /// With -b, also show each direction
    #[arg(long, help_heading = OUTPUT)]
    pub report_both: bool,

    /// Print 0 for the peak
    #[arg(short = 'N', long = "noPeak", help_heading = OUTPUT)]
    pub no_peak: bool,

    /// Print every sample, in order of size
    #[arg(short = 'H', long = "report-histogram", alias = "report-histogrm", help_heading = OUTPUT)]
    pub histogram: bool,

    /// Print every sample, in order of time
    #[arg(short = 'U', long = "report-unsorted", help_heading = OUTPUT)]
    pub unsorted: bool,

    /// Add a column for how busy this host's processors were
    #[arg(long = "cpu_util", help_heading = OUTPUT)]
    pub cpu_util: bool,

    /// Print nothing but this figure, one line for each size
    #[arg(long, value_name = "FIGURE", conflicts_with = "json", ignore_case = true)]
    #[arg(help_heading = OUTPUT)]
    pub output: Option<Figure>,

    /// Also write perftest's JSON file, perftest_out.json
    #[arg(long = "out_json", help_heading = OUTPUT)]
    pub out_json: bool,

    /// Give that file this name
    #[arg(long = "out_json_file", value_name = "FILE", help_heading = OUTPUT)]
    pub out_json_file: Option<PathBuf>,

    /// What these ask for is done anyway.
    #[arg(short = 'F', long = "CPU-freq", hide = true)]
    #[arg(aliases = ["perform_warm_up", "dont_xchg_versions", "ipv6-addr"])]
    _implied: bool,

    /// A dma-buf is always tried first.
    #[arg(long = "use_cuda_dmabuf", requires = "use_cuda", hide = true)]
    _dma_buf: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
#[value(rename_all = "snake_case")]
pub enum Figure {
    Bandwidth,
    MessageRate,
    Latency,
}

impl Options {
    /// Names a flag that means nothing to `test`, or beside the others.
    pub fn check(&self, test: Test) -> Result<(), String> {
        let is_latency_figure = self.output.map(|figure| figure == Figure::Latency);
        let for_bandwidth = [
            (self.connections > 1, "-q"),
            (self.bidirectional, "-b"),
            (self.reversed, "--reversed"),
            (self.run_infinitely, "--run_infinitely"),
            (self.limit_bw.is_some(), "--limit_bw"),
            (self.limit_msgrate.is_some(), "--limit_msgrate"),
            (is_latency_figure == Some(false), "this --output"),
        ];
        let for_latency = [
            (self.limit_lat.is_some(), "--limit_lat"),
            (self.histogram, "-H"),
            (self.unsorted, "-U"),
            (is_latency_figure == Some(true), "--output=latency"),
        ];
        let (foreign, kind) = match test.is_latency {
            true => (&for_bandwidth[..], "bandwidth"),
            false => (&for_latency[..], "latency"),
        };
        if let Some((_, flag)) = foreign.iter().find(|(is_given, _)| *is_given) {
            return Err(format!("{flag} is for the {kind} tests, and this is {}", test.name));
        }
        let conflicts = [
            (self.reads.is_some() && test.verb != Verb::Read, "-o is for read-bw and read-lat"),
            (
                (self.histogram || self.unsorted) && self.duration.is_some(),
                "-H and -U print samples, which -D does not keep; use -n",
            ),
        ];
        conflicts.iter().find(|(holds, _)| *holds).map_or(Ok(()), |(_, why)| Err((*why).into()))
    }

    pub fn tuning(&self) -> Tuning {
        Tuning { mtu_bytes: self.mtu, traffic_class: self.tclass, service_level: self.sl }
    }

    pub fn json_file(&self) -> Option<PathBuf> {
        self.out_json_file.clone().or(self.out_json.then(|| "perftest_out.json".into()))
    }
}

fn amount_of(text: &str) -> Result<f64, &'static str> {
    let number = text.trim().parse().ok().filter(|it: &f64| it.is_finite() && *it >= 0.0);
    number.ok_or("expected a number such as 90 or 2.5, without a unit")
}

fn seconds(text: &str) -> Result<f64, &'static str> {
    let seconds = amount_of(text).ok().filter(|seconds| *seconds <= SECONDS_MAX);
    seconds.ok_or("expected a number of seconds such as 10 or 0.5, and a year at most")
}

fn mtu(text: &str) -> Result<u16, &'static str> {
    let bytes = text.trim().parse().ok().filter(|bytes| VerbsChoice::MTUS.contains(bytes));
    bytes.ok_or("RDMA's MTU is 256, 512, 1024, 2048 or 4096. Ethernet's 1500 holds 1024")
}
