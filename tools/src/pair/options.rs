//! The command line of the benchmarks between two processes.

use std::net::IpAddr;

use clap::Args;

use super::plan::{BYTES_MAX, DEPTH_MAX, ITERATIONS_MAX};
use crate::bench::{CommonOptions, amount};

pub fn latency_examples(command: &str) -> String {
    format!(
        "\
Examples:
  fishplate {command} --local -a               both ends here, every size
  fishplate {command}                          the server, on node1
  fishplate {command} node1 -s 4K -n 10000     its client
  fishplate {command} --local --rails tcp --json"
    )
}

pub fn bandwidth_examples(command: &str) -> String {
    format!(
        "\
Examples:
  fishplate {command} --local -a                both ends here, every size
  fishplate {command} --rails verbs             the server, on node1
  fishplate {command} node1 -s 1M -t 16         its client
  fishplate {command} --local --buffers alloc --json"
    )
}

#[derive(Args)]
#[command(allow_negative_numbers = true)]
pub struct Options {
    /// The server's name or address. Without it, this is the server
    #[arg(conflicts_with_all = ["local", "listen"])]
    pub host: Option<String>,

    /// Run both ends on this host, as two processes
    #[arg(long)]
    pub local: bool,

    /// The server's TCP port; 0 makes a server take a free one [default: 18515, or a free one with
    /// --local]
    #[arg(short, long)]
    pub port: Option<u16>,

    /// The server's own address to listen at [default: all]
    #[arg(long, value_name = "ADDRESS", conflicts_with = "local")]
    pub listen: Option<IpAddr>,

    /// The size of a message, such as 512, 64K or 1MiB [default: 2 for latency, 64K for bandwidth]
    #[arg(short, long, value_parser = amount::size::<BYTES_MAX>, allow_hyphen_values = true)]
    pub size: Option<usize>,

    /// Every power of two from 2 bytes to 8 MiB
    #[arg(short, long, conflicts_with = "size")]
    pub all: bool,

    /// Timed iterations of each size
    #[arg(short = 'n', long = "iters", value_name = "N", default_value_t = 1000)]
    #[arg(value_parser = amount::count::<1, ITERATIONS_MAX>)]
    pub iterations: usize,

    #[command(flatten)]
    pub common: CommonOptions,
}

#[derive(Args)]
pub struct BandwidthOptions {
    #[command(flatten)]
    pub pair: Options,

    /// The most sends, writes or reads under way at once
    #[arg(short = 't', long = "tx-depth", value_name = "N", default_value_t = 128)]
    #[arg(value_parser = amount::count::<1, DEPTH_MAX>)]
    pub depth: usize,
}
