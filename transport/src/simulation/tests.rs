use super::*;
use crate::raw::{ChannelId, ContextId, Label, RequestId, Route, Source};
use crate::{Credential, ErrorKind, Span};

const MICROSECOND: Duration = Duration::from_micros(1);

/// Messages between the ranks of one group.
struct Traffic {
    simulation: Simulation,
    contexts: Vec<ContextId>,
    channels: FxHashMap<(u32, u32), ChannelId>,
    transfers: Vec<Transfer>,
}

struct Transfer {
    rank: u32,
    peer: u32,
    request: RequestId,
    buffer: Vec<u8>,
    /// What a receive should get.
    expected: Option<Vec<u8>>,
    outcome: Option<Result<()>>,
}

impl Traffic {
    fn new(hosts: &[u32], network: Network, seed: u64) -> Self {
        let mut simulation = Simulation::new(hosts, network, seed).unwrap();
        let ranks = 0..hosts.len() as u32;
        let contexts = ranks.map(|rank| simulation.drive(rank, Driver::open_context)).collect();
        Self { simulation, contexts, channels: FxHashMap::default(), transfers: Vec::new() }
    }

    /// Random messages among five ranks, of which the ends start in any order and at any time.
    fn random(seed: u64) -> Self {
        println!("FISHPLATE_TEST_SEED={}, run {seed}", test_seed().unwrap());
        let mut random = Rng::with_seed(seed);
        let mut traffic = Self::new(&[0, 1, 0, 2, 0], Network::rough(&mut random), seed);
        let mut ends = Vec::new();
        for tag in 0..150 {
            let bits = random.u32(..17);
            let mut data = vec![0; random.usize(..1 << bits)];
            random.fill(&mut data);
            let (from, to) = (random.u32(..5), random.u32(..5));
            ends.extend([(from, to, tag, data.clone(), true), (to, from, tag, data, false)]);
        }
        random.shuffle(&mut ends);
        for (rank, peer, tag, data, is_send) in ends {
            traffic.start(rank, peer, tag, data, is_send);
            let step = Self::step(&mut traffic.transfers);
            traffic.simulation.run_for(MICROSECOND * random.u32(..3), step);
        }
        traffic
    }

    fn start(&mut self, rank: u32, peer: u32, tag: u64, data: Vec<u8>, is_send: bool) {
        let [our_context, their_context] = [rank, peer].map(|end| self.contexts[end as usize]);
        let route = Route { our_context, their_context, our_rank: rank, their_rank: peer };
        let (mut buffer, expected) =
            if is_send { (data, None) } else { (vec![0; data.len()], Some(data)) };
        let request = self.simulation.drive(rank, |driver| {
            let open = || driver.open_channel(&address_of(peer), &Credential::zeroed(), route);
            let channel = *self.channels.entry((rank, peer)).or_insert_with(open);
            let span = Span::of_mut(&mut buffer);
            // SAFETY: the buffer is kept for as long as the simulation.
            unsafe {
                if is_send {
                    driver.send(channel, Label::tag(tag), span)
                } else {
                    driver.recv(Source::Channel(channel), tag, span)
                }
            }
        });
        self.transfers.push(Transfer { rank, peer, request, buffer, expected, outcome: None });
    }

    fn pass(&mut self, from: u32, to: u32, bytes: usize) {
        self.start(to, from, 0, vec![to as u8; bytes], false);
        self.start(from, to, 0, vec![to as u8; bytes], true);
    }

    /// Checks each receive as it ends, and spoils each buffer as soon as it is free.
    fn step(transfers: &mut [Transfer]) -> impl FnMut(u32, &mut Driver) -> bool {
        |rank, driver| {
            for transfer in transfers.iter_mut().filter(|it| it.rank == rank) {
                if transfer.outcome.is_none()
                    && let Some(completion) = driver.take(transfer.request)
                {
                    if let (Ok(_), Some(expected)) = (&completion.result, &transfer.expected) {
                        assert!(transfer.buffer == *expected, "from {} to {rank}", transfer.peer);
                    }
                    transfer.outcome = Some(completion.result.map(drop));
                    transfer.buffer.fill(0xee);
                }
            }
            false
        }
    }

    /// Runs until all transfers have ended, and returns the rank, peer and error of those that failed.
    fn finish(&mut self) -> Vec<(u32, u32, crate::Error)> {
        self.simulation.run(Self::step(&mut self.transfers));
        let dead = |rank: u32| self.simulation.ranks[rank as usize].is_dead;
        let living = self.transfers.drain(..).filter(|transfer| !dead(transfer.rank));
        living
            .filter_map(|it| Some((it.rank, it.peer, it.outcome.expect("it is stuck").err()?)))
            .collect()
    }
}

fn seeds(count: u64) -> std::ops::Range<u64> {
    let first = test_seed().unwrap() * 1000;
    first..first + count
}

#[test]
fn messages_of_mixed_sizes_keep_every_byte() {
    for seed in seeds(30) {
        let failures = Traffic::random(seed).finish();
        assert!(failures.is_empty(), "{failures:?}");
    }
}

#[test]
fn a_run_depends_on_its_seed_alone() {
    let trace = |seed| {
        let mut traffic = Traffic::random(seed);
        traffic.finish();
        (traffic.simulation.trace(), traffic.simulation.take_sent(0))
    };
    let seed = seeds(1).start;
    assert_eq!(trace(seed), trace(seed));
    assert_ne!(trace(seed), trace(seed + 1));
}

/// After `lose`, the transfers between ranks 1 and 3 that start then must fail, and only those that
/// `may_fail` allows do. Each names its peer.
fn check_loss(lose: impl Fn(&mut Simulation), may_fail: impl Fn(u32, u32) -> bool) {
    for seed in seeds(10) {
        let mut traffic = Traffic::random(seed);
        lose(&mut traffic.simulation);
        traffic.start(1, 3, 1000, vec![0; 8], false);
        let failures = traffic.finish();
        assert!(failures.iter().any(|(rank, peer, _)| (*rank, *peer) == (1, 3)));
        for (rank, peer, error) in failures {
            assert!(may_fail(rank, peer), "on rank {rank}: {error}");
            assert_eq!(error.kind(), ErrorKind::PeerFailed);
            assert!(error.to_string().starts_with(&format!("rank {peer} ")), "{error}");
        }
    }
}

#[test]
fn a_killed_rank_fails_only_its_own_transfers() {
    check_loss(|simulation| simulation.kill(3), |_, peer| peer == 3);
}

#[test]
fn a_cut_link_fails_only_its_own_transfers() {
    check_loss(|simulation| simulation.cut(1, 3), |a, b| (a.min(b), a.max(b)) == (1, 3));
}

#[test]
fn a_deadline_passes_in_virtual_time() {
    let mut traffic = Traffic::new(&[0, 1], Network::with_only(MICROSECOND), 0);
    traffic.start(0, 1, 0, vec![0], false);
    let (request, simulation) = (traffic.transfers[0].request, &mut traffic.simulation);
    let deadline = simulation.now() + Duration::from_secs(60);
    simulation.drive(0, |driver| driver.set_deadline(request, deadline));
    simulation.run_for(Duration::from_secs(59), Traffic::step(&mut traffic.transfers));
    assert!(traffic.transfers[0].outcome.is_none());
    simulation.run_for(Duration::from_secs(2), Traffic::step(&mut traffic.transfers));
    assert_eq!(traffic.finish()[0].2.kind(), ErrorKind::TimedOut);
}

#[test]
fn times_follow_from_the_figures() {
    let network = Network {
        within_host: LinkFigures { latency: MICROSECOND, bytes_per_second: 10e9 },
        between_hosts: LinkFigures { latency: 5 * MICROSECOND, bytes_per_second: 1e9 },
        egress_bytes_per_second: 1.25e9,
        ..Network::with_only(MICROSECOND)
    };
    let bytes = 100_000 - crate::wire::HEADER_BYTES;
    for (pairs, microseconds, between_hosts) in [
        (&[(0, 1)][..], 11, 0),
        (&[(0, 2)], 105, 1),
        (&[(0, 2), (3, 1)], 105, 1),
        (&[(0, 2), (1, 3)], 165, 1),
    ] {
        let mut traffic = Traffic::new(&[0, 0, 1, 1], network, 0);
        pairs.iter().for_each(|(from, to)| traffic.pass(*from, *to, bytes));
        assert!(traffic.finish().is_empty());
        assert_eq!(traffic.simulation.elapsed(), microseconds * MICROSECOND, "{pairs:?}");
        let sent = Counters {
            messages: 1,
            frames: 1,
            payload_bytes: bytes as u64,
            payload_bytes_between_hosts: between_hosts * bytes as u64,
        };
        assert_eq!(traffic.simulation.take_sent(0), sent);
        assert_eq!(traffic.simulation.take_received(pairs[0].1), sent);
    }
}

#[test]
fn a_rank_shares_its_card_among_its_links_and_its_intake_among_all_senders() {
    let network = Network { rank_bytes_per_second: 1e9, ..Network::with_only(MICROSECOND) };
    for (pairs, microseconds) in [
        ([(0, 2), (1, 3)], 101),
        ([(0, 2), (0, 1)], 101),
        ([(0, 2), (0, 3)], 201),
        ([(0, 2), (3, 2)], 201),
    ] {
        let mut traffic = Traffic::new(&[0, 0, 1, 1], network, 0);
        let bytes = 100_000 - crate::wire::HEADER_BYTES;
        pairs.iter().for_each(|(from, to)| traffic.pass(*from, *to, bytes));
        assert!(traffic.finish().is_empty());
        assert_eq!(traffic.simulation.elapsed(), microseconds * MICROSECOND, "{pairs:?}");
    }
}
