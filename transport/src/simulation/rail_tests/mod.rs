//! Striping and failover between two ranks.

mod failover;
mod false_frames;
mod memory;
mod story;
mod striping;
mod traffic;

use std::time::Duration;

use super::{BondFigures, LinkFigures, Network, RailFigures, Simulation};
use crate::bond::Sizes;
use crate::rail::tcp;

const MICROSECOND: Duration = Duration::from_micros(1);
const MILLISECOND: Duration = Duration::from_millis(1);
const SECOND: Duration = Duration::from_secs(1);

/// A rail with the limits of TCP, whose kernel takes a few megabytes.
fn stream_rail(bytes_per_second: f64, latency: Duration) -> RailFigures {
    let mut framing = Network::with_only(latency).framing;
    (framing.head_bytes, framing.window_bytes) = (tcp::LIMITS.head_bytes, 6 << 20);
    RailFigures {
        link: LinkFigures { latency, bytes_per_second },
        framing,
        write_bytes_max: 0,
        unregistered_percent: 0,
        patience: 1400 * MILLISECOND,
    }
}

/// A rail with the limits of RDMA.
fn direct_rail(bytes_per_second: f64, latency: Duration) -> RailFigures {
    let mut rail = stream_rail(bytes_per_second, latency);
    let framing = &mut rail.framing;
    (framing.eager_bytes_max, framing.data_bytes_max) = (8192, 8192);
    (framing.head_bytes, framing.window_bytes) = (0, 64 << 20);
    RailFigures { write_bytes_max: 1 << 30, patience: 550 * MILLISECOND, ..rail }
}

/// Two ranks on well-behaved rails.
fn simulation_on(rails: &[RailFigures]) -> Simulation {
    simulation_with(rails, Sizes::DEFAULT)
}

fn simulation_with(rails: &[RailFigures], sizes: Sizes) -> Simulation {
    let bond =
        BondFigures { jitter: MICROSECOND / 2, kept_bytes: sizes.kept_bytes, first_count: 0 };
    Simulation::on_rails(rails, bond, 1).unwrap()
}
