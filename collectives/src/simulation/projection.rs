//! Writes the tables of docs/projection.md: allreduce and broadcast on hosts of eight ranks, with a card for each.

use std::fmt::Write;
use std::sync::Arc;
use std::time::Duration;

use fishplate_transport::RailKind;
use fishplate_transport::simulation::{LinkFigures, Network, Rng};

use super::case::{Case, Form};
use super::values::Values;
use super::world::World;
use crate::algorithm::cost::{self, Cost};
use crate::algorithm::{Chooser, Cut, LANES, Overrides};
use crate::call::Call;
use crate::topology::{Fabric, Topology};
use crate::{Algorithm, Operation, Strategy};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/projection.md");
const MARKER: &str = "<!-- `make projection` writes the rest. -->\n";

const RANKS: [u32; 4] = [8, 64, 512, 4096];
const SIZES: [(usize, &str); 5] = [
    (8, "8 B"),
    (64 << 10, "64 KiB"),
    (4 << 20, "4 MiB"),
    (32 << 20, "32 MiB"),
    (1 << 30, "1 GiB"),
];
/// For all ranks together. The simulator really moves them.
const SIMULATED_BYTES_MAX: usize = 2 << 30;
/// By how much the model may differ from the simulator, as docs/projection.md says.
const ERROR_MAX: f64 = 0.25;

const RANKS_ON_A_HOST: u32 = 8;
const BYTES_PER_SECOND: f64 = 400e9 / 8.0;
const BETWEEN_HOSTS: Duration = Duration::from_nanos(1500);
const WITHIN_HOST: Duration = Duration::from_nanos(200);
/// As on verbs.
const EAGER_BYTES_MAX: usize = 8 << 10;

fn network() -> Network {
    let link = |latency| LinkFigures { latency, bytes_per_second: BYTES_PER_SECOND };
    let mut network = Network::with_only(BETWEEN_HOSTS);
    (network.within_host, network.between_hosts) = (link(WITHIN_HOST), link(BETWEEN_HOSTS));
    network.rank_bytes_per_second = BYTES_PER_SECOND;
    (network.framing.eager_bytes_max, network.framing.borrowed_percent) = (EAGER_BYTES_MAX, 0);
    network
}

fn hosts(ranks: u32) -> Vec<u32> {
    (0..ranks).map(|rank| rank / RANKS_ON_A_HOST).collect()
}

fn topology(ranks: u32, has_boards: bool) -> Arc<Topology> {
    let (within_hosts, between_hosts) = (RailKind::Shm, RailKind::Verbs);
    let fabric = Fabric { within_hosts, between_hosts, has_boards, cores: None };
    Arc::new(Topology::new(hosts(ranks), fabric))
}

fn case_of(operation: Operation, bytes: usize) -> Case {
    let (values, form) = (Values::exact_for(operation)[0], Form::default());
    Case { operation, form, count: bytes / values.items().width(), values, root: 0, seed: 0 }
}

/// It has no buffer, and is only to be looked at.
fn call_of(case: &Case, ranks: u32) -> Call<'static> {
    case.arguments_at(std::ptr::without_provenance_mut(1 << 40)).check(0, ranks, None).unwrap()
}

/// What a real group would choose. On one host that is the board, for which the best messages stand in.
fn choose(call: &Call<'_>, ranks: u32) -> Cut {
    let topology = topology(ranks, ranks > RANKS_ON_A_HOST);
    Chooser::new(topology, Overrides::default()).choose(call).unwrap()
}

fn simulate(case: &Case, ranks: u32, strategy: Strategy) -> f64 {
    let mut world = World::new(&hosts(ranks), network(), &mut Rng::with_seed(1));
    world.set_strategy(0, case.operation, Some(strategy));
    world.time(case).as_secs_f64()
}

/// What the cost model counts for one segment, and the latency of the links: between the hosts, and within them.
fn stages(call: &Call<'_>, topology: &Topology, cut: &Cut) -> [(Cost, Duration); 2] {
    let across = if topology.host_count() == 1 { WITHIN_HOST } else { BETWEEN_HOSTS };
    [(cost::across(call, topology, cut), across), (cost::within(call, topology, cut), WITHIN_HOST)]
}

/// Seconds that a step takes beside its bytes. A long message is announced and answered before it leaves.
fn delay(cost: Cost, latency: Duration) -> f64 {
    let trips = if cost.bytes > cost.messages * EAGER_BYTES_MAX as f64 { 3.0 } else { 1.0 };
    trips * latency.as_secs_f64()
}

/// Seconds for the first segment, and for each further one.
fn model_allreduce(call: &Call<'_>, topology: &Topology, cut: &Cut) -> [f64; 2] {
    let (mut first, mut busy) = (0.0, 0.0);
    for (cost, latency) in stages(call, topology, cut) {
        first += cost.steps * delay(cost, latency) + cost.path_bytes / BYTES_PER_SECOND;
        busy += cost.bytes / BYTES_PER_SECOND;
    }
    [first, busy.max(first / LANES as f64)]
}

/// The same. Segments stream, and each keeps a lane of the busiest rank while it comes in and is passed on.
fn model_broadcast(call: &Call<'_>, topology: &Topology, cut: &Cut) -> [f64; 2] {
    let [(across, latency), (within, _)] = stages(call, topology, cut);
    let segment_seconds = across.bytes / across.messages / BYTES_PER_SECOND;
    // Neighbours copy side by side, but a card sends one thing after another.
    let sending =
        if topology.host_count() == 1 { segment_seconds } else { across.bytes / BYTES_PER_SECOND };
    let (far, near) =
        (delay(across, latency) + sending, delay(across, WITHIN_HOST) + segment_seconds);
    let (far_steps, near_steps, in_lane) = match cut.strategy {
        Strategy { is_two_level: true, .. } => (across.steps, within.steps, 2.0 * far + near),
        Strategy { algorithm: Algorithm::Ring, .. } => {
            let crossings = f64::from(topology.host_count() - 1);
            (crossings, across.steps - crossings, far + near)
        }
        _ => (across.steps, 0.0, 2.0 * far),
    };
    [far_steps * far + near_steps * near, sending.max(in_lane / LANES as f64)]
}

fn model(call: &Call<'_>, ranks: u32, cut: &Cut) -> f64 {
    let model = if call.operation.reduces() { model_allreduce } else { model_broadcast };
    let [first, further] = model(call, &topology(ranks, false), cut);
    first + (cut.segments - 1) as f64 * further
}

/// Seconds for what the busiest of `members` must take in, at `cards` times a card's speed.
fn bound(operation: Operation, bytes: usize, members: u32, cards: u32) -> f64 {
    let others = f64::from(members - 1);
    let copies =
        if operation.reduces() { 2.0 * others / f64::from(members) } else { others.min(1.0) };
    copies * bytes as f64 / (f64::from(cards) * BYTES_PER_SECOND)
}

fn shown(seconds: f64) -> String {
    let (amount, unit) =
        if seconds < 1e-3 { (seconds * 1e6, "µs") } else { (seconds * 1e3, "ms") };
    let decimals = usize::from(amount < 100.0) + usize::from(amount < 10.0);
    if amount < 0.005 { "–".to_owned() } else { format!("{amount:.decimals$} {unit}") }
}

fn row(operation: Operation, ranks: u32, (bytes, size): (usize, &str)) -> String {
    let case = case_of(operation, bytes);
    let call = call_of(&case, ranks);
    let cut = choose(&call, ranks);
    let simulated = (ranks as usize * bytes <= SIMULATED_BYTES_MAX)
        .then(|| simulate(&case, ranks, cut.strategy));
    let (modelled, of_ranks) = (model(&call, ranks, &cut), bound(operation, bytes, ranks, 1));
    let seconds = simulated.unwrap_or(modelled);
    assert!(seconds >= of_ranks, "{case:?} among {ranks} beats its bound");
    assert!(
        (modelled / seconds - 1.0).abs() <= ERROR_MAX,
        "{case:?} among {ranks}: {modelled} s is modelled, not {seconds} s"
    );
    let cells = [
        ranks.to_string(),
        size.to_owned(),
        if ranks > RANKS_ON_A_HOST { cut.strategy } else { Strategy::SHARED }.to_string(),
        simulated.map_or("–".to_owned(), shown),
        shown(modelled),
        shown(of_ranks),
        format!("{:.0}%", 100.0 * of_ranks / seconds),
        shown(bound(operation, bytes, ranks / RANKS_ON_A_HOST, RANKS_ON_A_HOST)),
    ];
    format!("| {} |", cells.join(" | "))
}

#[test]
#[ignore = "takes a minute and 7 GiB: `make projection` runs it"]
fn write_the_tables() {
    let page = std::fs::read_to_string(PAGE).unwrap();
    let mut page = page[..page.find(MARKER).unwrap() + MARKER.len()].to_owned();
    for (operation, title) in
        [(Operation::Allreduce, "Allreduce"), (Operation::Broadcast, "Broadcast")]
    {
        let columns =
            "Ranks | Size | Algorithm | Simulator | Model | Bound | Reached | Cards alone";
        writeln!(page, "\n## {title}\n\n| {columns} |\n|--:|--:|---|--:|--:|--:|--:|--:|").unwrap();
        for (ranks, size) in RANKS.into_iter().flat_map(|ranks| SIZES.map(|size| (ranks, size))) {
            let row = row(operation, ranks, size);
            println!("{row}");
            writeln!(page, "{row}").unwrap();
        }
    }
    std::fs::write(PAGE, page).unwrap();
}

/// A ring of all ranks would leave each host through one card.
#[test]
fn a_long_allreduce_between_rdma_hosts_uses_every_ranks_card() {
    for ranks in [64, 4096] {
        let call = call_of(&case_of(Operation::Allreduce, 1 << 30), ranks);
        assert_eq!(choose(&call, ranks).strands, RANKS_ON_A_HOST);
    }
}

#[test]
fn the_segments_of_a_broadcast_between_rdma_hosts_grow_with_it() {
    let segment_bytes = |bytes| {
        let call = call_of(&case_of(Operation::Broadcast, bytes), 64);
        choose(&call, 64).segment_count
    };
    let lengths = [1 << 20, 1 << 30, 1 << 36].map(segment_bytes);
    assert!(matches!(lengths, [0x4_0000, 0x10_0000..0x40_0000, 0x40_0000]), "{lengths:?}");
}
