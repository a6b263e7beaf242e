//! The command line of `matrix`.

use std::time::Duration;

use clap::Args;
use fishplate::RailChoice;
use serde::{Deserialize, Serialize};

use crate::bench::{LOCAL_RANK_FLAG, amount};
use crate::launch::RankCount;

pub const EXAMPLES: &str = "\
Examples:
  srun -N 16 --ntasks-per-node 1 fishplate matrix
  mpirun --host node0,node1,node2,node3 fishplate matrix --rails verbs
  srun -N 16 fishplate matrix --serial --min-bandwidth 90 --json >matrix.json
  fishplate matrix --local 4";

#[derive(Args)]
#[command(allow_negative_numbers = true)]
pub struct Options {
    /// Start N ranks on this host and measure between them, instead of being one rank under a
    /// launcher
    #[arg(long, value_name = "N")]
    pub local: Option<RankCount>,

    /// The rails to measure, each alone, such as verbs or tcp:eth0,verbs:mlx5_0 [default:
    /// FISHPLATE_RAILS, or else every RDMA port and interface]
    #[arg(long, value_name = "LIST", value_parser = RailChoice::parse_list)]
    // The full path keeps clap from taking this for a repeated option.
    pub rails: Option<std::vec::Vec<RailChoice>>,

    #[command(flatten)]
    pub effort: Effort,

    /// A link is slow under this share of its rail's typical bandwidth [default: 60]
    #[arg(long = "min-bandwidth", value_name = "PERCENT", value_parser = percent::<0, 100>)]
    min_bandwidth_percent: Option<usize>,

    /// A link is slow over this share of its rail's typical latency [default: 300]
    #[arg(long = "max-latency", value_name = "PERCENT")]
    #[arg(value_parser = percent::<100, 1_000_000_000>)]
    max_latency_percent: Option<usize>,

    /// Measure one pair at a time, so that pairs never share a switch's uplink
    #[arg(long)]
    pub serial: bool,

    /// Print one JSON object instead of the tables
    #[arg(long)]
    pub json: bool,

    #[arg(long = LOCAL_RANK_FLAG, hide = true)]
    pub is_local_rank: bool,
}

/// How each pair is measured.
#[derive(Args, Clone, Copy, Serialize, Deserialize)]
pub struct Effort {
    /// The size of the messages that measure bandwidth
    #[arg(short = 's', long = "size", value_name = "SIZE", default_value = "1M")]
    #[arg(value_parser = amount::size::<{ 64 << 20 }>, allow_hyphen_values = true)]
    pub message_bytes: usize,

    /// The least time over which a bandwidth is measured
    #[arg(short = 'D', long = "duration", value_name = "SECONDS", default_value_t = 0.1)]
    #[arg(value_parser = seconds)]
    pub duration_sec: f64,

    /// Give a pair up when nothing has arrived for this long
    #[arg(long = "timeout", value_name = "SECONDS", default_value_t = 10.0, value_parser = seconds)]
    pub timeout_sec: f64,
}

/// What stands out, compared with the typical pair of its rail.
#[derive(Clone, Copy, Serialize)]
pub struct Limits {
    pub min_bandwidth_percent: Option<usize>,
    pub max_latency_percent: Option<usize>,
}

impl Limits {
    /// A link at half the rate is a common fault, and must not pass.
    pub const BANDWIDTH_PERCENT: usize = 60;
    pub const LATENCY_PERCENT: usize = 300;
}

impl Options {
    /// Within a host, pairs differ by their cores and caches, which is no fault.
    pub fn limits(&self, is_one_host: bool) -> Limits {
        let default = |percent| (!is_one_host).then_some(percent);
        Limits {
            min_bandwidth_percent: self
                .min_bandwidth_percent
                .or(default(Limits::BANDWIDTH_PERCENT)),
            max_latency_percent: self.max_latency_percent.or(default(Limits::LATENCY_PERCENT)),
        }
    }
}

impl Effort {
    pub fn duration(self) -> Duration {
        Duration::from_secs_f64(self.duration_sec)
    }

    pub fn timeout(self) -> Duration {
        Duration::from_secs_f64(self.timeout_sec)
    }
}

fn percent<const MIN: usize, const MAX: usize>(text: &str) -> Result<usize, String> {
    amount::count::<MIN, MAX>(text.trim().trim_end_matches('%'))
}

fn seconds(text: &str) -> Result<f64, &'static str> {
    let seconds = text.trim().parse().ok().filter(|seconds| (0.001..=120.0).contains(seconds));
    seconds.ok_or("expected from 0.001 to 120 seconds")
}
