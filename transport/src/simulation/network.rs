//! What a simulated network is like, and what is counted on it.

use std::time::Duration;

use fastrand::Rng;

use crate::rail::{Limits, tcp};
use crate::wire::{Header, Kind};

/// The figures of a simulated network. Ranks take no time to compute, and switches never hold anything up.
#[derive(Clone, Copy, Debug)]
pub struct Network {
    /// Each direction of a link between two ranks of one host.
    pub within_host: LinkFigures,
    /// Each direction of any other link.
    pub between_hosts: LinkFigures,
    /// What all the ranks of a host together can send to other hosts. It may be infinite.
    pub egress_bytes_per_second: f64,
    /// What one rank can send to other hosts, and what it can take in from all ranks. It may be infinite.
    pub rank_bytes_per_second: f64,
    /// How long making a link takes. Two ranks get theirs on first use.
    pub connect_time: Duration,
    /// Each piece, connection and turn of a rank is late by up to this, and now and then by 16 times as much.
    pub jitter: Duration,
    /// How the rail treats frames.
    pub framing: Framing,
}

/// The speed of one direction of a link.
#[derive(Clone, Copy, Debug)]
pub struct LinkFigures {
    /// From when a piece has left until it arrives.
    pub latency: Duration,
    /// Headers count too. It may be infinite.
    pub bytes_per_second: f64,
}

/// How a simulated rail treats frames.
#[derive(Clone, Copy, Debug)]
pub struct Framing {
    /// Longer messages announce themselves. At most 512 KiB.
    pub eager_bytes_max: usize,
    /// The longest payload of the frames that carry an announced message. At least 1.
    pub data_bytes_max: usize,
    /// How much of an announced message is sent before the answer.
    pub head_bytes: usize,
    /// A link with this much in flight refuses frames. At least 1.
    pub window_bytes: usize,
    /// How many payloads of a hundred are read when they arrive. The others are copied as they are sent.
    pub borrowed_percent: u8,
    /// A frame is cut in up to this many places, and its pieces arrive one by one.
    pub cuts_max: u32,
}

/// What one rank has sent, or received.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    /// Messages, eager or announced.
    pub messages: u64,
    /// Frames of all kinds.
    pub frames: u64,
    /// The bytes of messages. A head that its receiver dropped counts twice.
    pub payload_bytes: u64,
    /// Those of them that crossed between hosts.
    pub payload_bytes_between_hosts: u64,
}

impl Network {
    /// Each frame takes `latency`, and nothing else takes any time. With messages of up to 512 KiB, the time of
    /// a run is then the length of its longest chain of messages.
    pub fn with_only(latency: Duration) -> Self {
        let link = LinkFigures { latency, bytes_per_second: f64::INFINITY };
        Self {
            within_host: link,
            between_hosts: link,
            egress_bytes_per_second: f64::INFINITY,
            rank_bytes_per_second: f64::INFINITY,
            connect_time: Duration::ZERO,
            jitter: Duration::ZERO,
            framing: Framing {
                eager_bytes_max: tcp::LIMITS.eager_bytes_max,
                data_bytes_max: tcp::LIMITS.data_bytes_max,
                head_bytes: 0,
                window_bytes: usize::MAX,
                borrowed_percent: 0,
                cuts_max: 0,
            },
        }
    }

    /// A network for finding bugs: uneven, narrow, and with small limits.
    pub fn rough(random: &mut Rng) -> Self {
        let mut link = |latency_ns_max: u64| LinkFigures {
            latency: Duration::from_nanos(random.u64(1..=latency_ns_max)),
            bytes_per_second: f64::from(random.u32(1..=20)) * 1e9,
        };
        let (within_host, between_hosts) = (link(1_000), link(20_000));
        Self {
            within_host,
            between_hosts,
            egress_bytes_per_second: 2.0 * between_hosts.bytes_per_second,
            rank_bytes_per_second: f64::INFINITY,
            connect_time: Duration::from_micros(random.u64(..100)),
            jitter: Duration::from_nanos(100 << random.u32(..9)),
            framing: Framing {
                eager_bytes_max: [0, 24, 700, 5_000, 200_000][random.usize(..5)],
                data_bytes_max: random.usize(2_000..100_000),
                head_bytes: [0, 100, 3_000][random.usize(..3)],
                window_bytes: [1, 4_000, 1 << 20][random.usize(..3)],
                borrowed_percent: [30, 70, 100][random.usize(..3)],
                cuts_max: random.u32(1..4),
            },
        }
    }
}

impl Framing {
    pub(super) fn limits(&self) -> Limits {
        let Self { eager_bytes_max, data_bytes_max, head_bytes, .. } = *self;
        Limits { eager_bytes_max, data_bytes_max, direct_bytes_max: 0, head_bytes }
    }
}

impl Counters {
    pub(crate) fn count(&mut self, header: &Header, is_between_hosts: bool) {
        self.frames += 1;
        self.messages += u64::from(matches!(header.kind, Kind::EAGER | Kind::ANNOUNCE));
        if matches!(header.kind, Kind::EAGER | Kind::HEAD | Kind::DATA) {
            self.payload_bytes += u64::from(header.len);
            self.payload_bytes_between_hosts += u64::from(header.len) * u64::from(is_between_hosts);
        }
    }
}
