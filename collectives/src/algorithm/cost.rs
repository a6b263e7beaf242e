//! The cost model: what a strategy moves, and how long that takes.

use std::ops::Add;

use fishplate_transport::RailKind;

use super::cut::{Cut, is_staged};
use super::tree::{Shape, Tree};
use super::{Algorithm, LANES, binomial, bruck, direct, doubling, ring};
use crate::call::{Call, Operation};
use crate::reduce::Form;
use crate::topology::Topology;

/// What one segment takes of the links that carry it.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Cost {
    /// Messages that have to wait for each other.
    pub steps: f64,
    /// The bytes that move one after another along those.
    pub path_bytes: f64,
    /// What the busiest rank sends, or receives.
    pub messages: f64,
    pub bytes: f64,
    /// What all ranks send together.
    pub all_messages: f64,
    pub all_bytes: f64,
}

impl Cost {
    pub(super) fn of_busiest(steps: u32, messages: u32, bytes: f64) -> Self {
        Self { steps: steps.into(), messages: messages.into(), bytes, ..Self::default() }
    }

    pub(super) fn of_equal_messages(bytes: usize, steps: u32, busiest: u32, all: u64) -> Self {
        let (bytes, all) = (bytes as f64, all as f64);
        Self {
            path_bytes: f64::from(steps) * bytes,
            all_messages: all,
            all_bytes: all * bytes,
            ..Self::of_busiest(steps, busiest, f64::from(busiest) * bytes)
        }
    }

    /// Every rank sends once in each step, and `bytes` in all.
    pub(super) fn of_rounds(size: u32, steps: u32, bytes: usize) -> Self {
        let (size, bytes) = (f64::from(size), bytes as f64);
        Self {
            path_bytes: bytes,
            all_messages: size * f64::from(steps),
            all_bytes: size * bytes,
            ..Self::of_busiest(steps, steps, bytes)
        }
    }
}

impl Add for Cost {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            steps: self.steps + other.steps,
            path_bytes: self.path_bytes + other.path_bytes,
            messages: self.messages + other.messages,
            bytes: self.bytes + other.bytes,
            all_messages: self.all_messages + other.all_messages,
            all_bytes: self.all_bytes + other.all_bytes,
        }
    }
}

/// A kind of link, in nanoseconds. Only the proportions matter.
#[derive(Clone, Copy)]
struct Link {
    step: f64,
    /// The processor's time at both ends.
    message: f64,
    byte: f64,
}

const BOARD: Link = Link { step: 200.0, message: 20.0, byte: 0.02 };
const SHM: Link = Link { step: 200.0, message: 150.0, byte: 0.05 };
const VERBS: Link = Link { step: 1500.0, message: 300.0, byte: 0.04 };
const LOOPBACK: Link = Link { step: 2000.0, message: 4000.0, byte: 0.2 };
const TCP: Link = Link { step: 12_000.0, message: 4000.0, byte: 0.3 };
/// A copy into scratch or out of it.
const COPY_BYTE: f64 = 0.03;

impl Link {
    fn of(rail: RailKind, is_within_host: bool) -> Self {
        match rail {
            RailKind::Shm => SHM,
            RailKind::Tcp if is_within_host => LOOPBACK,
            RailKind::Tcp => TCP,
            _ => VERBS,
        }
    }
}

/// Nanoseconds for one segment.
#[derive(Clone, Copy, Default)]
struct Time {
    /// From its start to its end.
    latency: f64,
    /// The part of that in which nobody works.
    waiting: f64,
    /// For which it keeps the busiest rank from the next segment.
    occupation: f64,
    /// Of all processors together.
    work: f64,
}

impl Time {
    /// Adds a stage that `teams` run side by side, `sharing` of them over each link.
    fn add(&mut self, cost: Cost, link: Link, teams: u32, sharing: u32) {
        let (overhead, byte) = (cost.messages * link.message, link.byte * f64::from(sharing));
        self.latency += cost.steps * link.step + overhead + cost.path_bytes * byte;
        self.waiting += cost.steps * link.step;
        self.occupation += overhead + cost.bytes * byte;
        self.work +=
            f64::from(teams) * (cost.all_messages * link.message + cost.all_bytes * link.byte);
    }
}

/// The sizes in one segment of a call.
#[derive(Clone, Copy)]
struct Sizes {
    /// One share, in the widest form in which it travels.
    share: usize,
    /// One share for each rank.
    all: usize,
}

impl Sizes {
    fn new(call: &Call<'_>, topology: &Topology, cut: &Cut) -> Self {
        let share = cut.segment_count.min(call.count) * call.width_of(Form::Partial);
        Self { share, all: share * topology.size() as usize }
    }
}

/// What a segment takes among all ranks, or with two levels among the delegates of the hosts.
pub(crate) fn across(call: &Call<'_>, topology: &Topology, cut: &Cut) -> Cost {
    use Algorithm::{Bruck, Direct, Doubling, Ring};
    let (algorithm, share) = (cut.strategy.algorithm, Sizes::new(call, topology, cut).share);
    let (size, neighbours) = match cut.strategy.is_two_level {
        true => (topology.host_count(), topology.largest_host as usize),
        false => (topology.size(), 1),
    };
    let (block, width) = (neighbours * share, call.width_of(Form::Partial));
    let tree = Tree { shape: algorithm.shape(), size, root: call.root.min(1) };
    let exchange =
        |block| if algorithm == Ring { ring::cost(size, block) } else { bruck::cost(size, block) };
    match (call.operation, algorithm) {
        (Operation::Barrier | Operation::Allreduce, _) => {
            let strand = (share / width).div_ceil(cut.strands as usize);
            let (bytes, slice) = (strand * width, strand.div_ceil(size as usize) * width);
            match algorithm {
                Doubling => doubling::cost(size, bytes),
                Bruck | Ring => exchange(slice) + exchange(slice),
                _ => tree.cost(bytes) + tree.cost(bytes),
            }
        }
        (Operation::Reduce | Operation::Broadcast, _) => tree.cost(share),
        (Operation::Allgather, Direct) => direct::cost(size, size, block),
        (Operation::Allgather | Operation::ReduceScatter, _) => exchange(block),
        (Operation::Alltoall, Bruck) => bruck::alltoall_cost(size, block),
        (Operation::Alltoall, _) => direct::cost(size, size, neighbours * block),
        (Operation::Gather | Operation::Scatter, Direct) => direct::cost(size, 1, block),
        (Operation::Gather | Operation::Scatter, _) => binomial::cost(size, block),
        (Operation::Permute, _) => Cost::of_equal_messages(share, 1, 1, size.into()),
    }
}

/// What the first and last stages of a two-level segment take within the largest host.
pub(crate) fn within(call: &Call<'_>, topology: &Topology, cut: &Cut) -> Cost {
    let (size, Sizes { share, all }) = (topology.largest_host, Sizes::new(call, topology, cut));
    let is_star = topology.fabric.has_boards || cut.strategy.algorithm == Algorithm::Direct;
    let tree = Tree {
        shape: if is_star { Shape::Star } else { Shape::Binary },
        size,
        root: call.root.min(1),
    };
    let to_leader = |bytes| direct::cost(size, 1, bytes);
    match call.operation {
        _ if !cut.strategy.is_two_level => Cost::default(),
        Operation::Allreduce if cut.strands > 1 => {
            let width = call.width_of(Form::Partial);
            let half = ring::cost(size, (share / width).div_ceil(cut.strands as usize) * width);
            half + half
        }
        Operation::Barrier | Operation::Allreduce => tree.cost(share) + tree.cost(share),
        Operation::Reduce | Operation::Broadcast => tree.cost(share),
        Operation::Allgather | Operation::ReduceScatter => to_leader(share) + tree.cost(all),
        Operation::Alltoall => to_leader(all) + tree.cost(size as usize * all),
        _ => to_leader(share),
    }
}

/// Nanoseconds for the whole call. Every rank gets the same bits, since this only adds, multiplies and divides.
pub(super) fn estimate(call: &Call<'_>, topology: &Topology, cut: &Cut) -> f64 {
    let (fabric, hosts, strategy) = (topology.fabric, topology.host_count(), cut.strategy);
    let local = Link::of(fabric.within_hosts, true);
    let link = if hosts == 1 { local } else { Link::of(fabric.between_hosts, false) };
    // The ranks of a host share its cards. A ring leaves each host once, and a root has them to itself.
    let has_cards = hosts == 1 || strategy.algorithm == Algorithm::Ring || strategy.is_two_level;
    let is_roots_alone = call.operation.has_root() && strategy.algorithm == Algorithm::Direct;
    let sharing = if has_cards || is_roots_alone { cut.strands } else { topology.largest_host };
    let mut time = Time::default();
    time.add(across(call, topology, cut), link, cut.strands, sharing);
    let of_cards = time.occupation;
    time.add(within(call, topology, cut), if fabric.has_boards { BOARD } else { local }, hosts, 1);
    // An RDMA card moves one segment while the core works on the next.
    if topology.has_rdma_between_hosts() {
        time.occupation = of_cards.max(time.occupation - of_cards);
    }
    if (call.operation.splits_input() || call.operation.splits_output())
        && is_staged(call, strategy)
    {
        let copying = Sizes::new(call, topology, cut).all as f64 * COPY_BYTE;
        (time.latency, time.occupation) = (time.latency + copying, time.occupation + copying);
        time.work += copying * if call.operation.has_root() { 1.0 } else { topology.size().into() };
    }
    // Data that flows one way streams. Otherwise only as many segments are under way as there are lanes.
    let in_lanes = if call.operation.is_one_way() { 0.0 } else { time.latency / LANES as f64 };
    let elapsed = time.latency + (cut.segments - 1) as f64 * time.occupation.max(in_lanes);
    let Some(cores) = fabric.cores else { return elapsed };
    // Where ranks take turns, the cores are the limit, or else the busiest rank's own end of its messages.
    let own_end = if call.operation.is_from_root() { 0.6 } else { 0.4 };
    let waits = if call.operation.is_one_way() { 1 } else { cut.segments.div_ceil(LANES) };
    let (shared, own) = (time.work / f64::from(cores), own_end * time.occupation);
    // That rank has to share its core too.
    cut.segments as f64 * (shared.max(own) + 0.15 * own) + waits as f64 * time.waiting
}
