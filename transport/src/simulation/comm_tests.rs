//! Comms without a group, in virtual time: what a close costs, and what is said of a stall.

use super::*;
use crate::log::STALL_WARNING_TIME;
use crate::raw::{ChannelId, ContextId, Label, RequestId, Source};
use crate::{Credential, ErrorKind, Span};

const MILLISECOND: Duration = Duration::from_millis(1);
const SECOND: Duration = Duration::from_secs(1);
const SERVER: u32 = 0;
const CLIENT: u32 = 1;

/// A server and its client, on a link that takes ten seconds for a megabyte.
struct Pair {
    simulation: Simulation,
    listener: ContextId,
    buffers: Vec<Vec<u8>>,
}

impl Pair {
    fn new() -> Self {
        let mut network = Network::with_only(MILLISECOND);
        network.between_hosts.bytes_per_second = 1e5;
        let framing = &mut network.framing;
        (framing.eager_bytes_max, framing.data_bytes_max, framing.window_bytes) = (100, 1000, 4000);
        let mut simulation = Simulation::new(&[0, 1], network, 1).unwrap();
        let listener = simulation.drive(SERVER, |driver| driver.protocol.open_context(false));
        Self { simulation, listener, buffers: Vec::new() }
    }

    fn start_connect(&mut self) -> (ChannelId, RequestId) {
        self.simulation.drive(CLIENT, |driver| {
            let (channel, request) = driver.protocol.begin_connect(Some("node7:4711".to_owned()));
            let peer = driver.peer_at(&address_of(SERVER), &Credential::zeroed());
            driver.protocol.open_at(request, peer, self.listener);
            (channel, request)
        })
    }

    /// The two ends, by rank.
    fn connect(&mut self) -> [ChannelId; 2] {
        let (channel, request) = self.start_connect();
        self.run_for(SECOND);
        self.outcome(CLIENT, request).unwrap().unwrap();
        let accepted =
            self.simulation.drive(SERVER, |driver| driver.protocol.accept(self.listener));
        [accepted.unwrap().unwrap(), channel]
    }

    /// The server receives, and the client sends.
    fn start(&mut self, rank: u32, ends: [ChannelId; 2], bytes: usize) -> RequestId {
        self.buffers.push(vec![0; bytes]);
        let (span, channel) = (Span::of_mut(self.buffers.last_mut().unwrap()), ends[rank as usize]);
        // SAFETY: the buffer is kept for as long as the simulation.
        self.simulation.drive(rank, |driver| unsafe {
            match rank {
                SERVER => driver.recv(Source::Channel(channel), 7, span),
                _ => driver.send(channel, Label::tag(7), span),
            }
        })
    }

    fn run_for(&mut self, duration: Duration) {
        self.simulation.run_for(duration, |_, _| false);
    }

    fn outcome(&mut self, rank: u32, request: RequestId) -> Option<Result<(), ErrorKind>> {
        let completion = self.simulation.drive(rank, |driver| driver.take(request));
        completion.map(|completion| completion.result.map(drop).map_err(|error| error.kind()))
    }

    /// What a rank warns of, if nothing happens for `duration` from now on.
    fn warnings_within(&mut self, rank: u32, duration: Duration) -> Vec<String> {
        let now = self.simulation.now();
        self.simulation.wake(rank);
        let protocol = &mut self.simulation.rank(rank).driver.protocol;
        (0..=duration.as_secs() as u32)
            .for_each(|seconds| _ = protocol.handle_time(now + SECOND * seconds));
        std::mem::take(&mut protocol.to_warn)
    }
}

#[test]
fn a_close_at_either_end_cuts_a_transfer_short_and_spares_the_link() {
    for (closer, delay) in [SERVER, CLIENT].into_iter().flat_map(|rank| [(rank, 1), (rank, 500)]) {
        let mut pair = Pair::new();
        let (closed, other) = (pair.connect(), pair.connect());
        let requests = [SERVER, CLIENT].map(|rank| pair.start(rank, closed, 1 << 20));
        pair.run_for(MILLISECOND * delay);
        pair.simulation.drive(closer, |driver| driver.release_channel(closed[closer as usize]));
        pair.run_for(300 * MILLISECOND);
        for rank in [SERVER, CLIENT] {
            let kind = if rank == closer { ErrorKind::Cancelled } else { ErrorKind::Closed };
            assert_eq!(pair.outcome(rank, requests[rank as usize]), Some(Err(kind)));
        }
        let requests = [SERVER, CLIENT].map(|rank| (rank, pair.start(rank, other, 10_000)));
        pair.run_for(SECOND);
        assert_eq!(requests.map(|(rank, request)| pair.outcome(rank, request)), [Some(Ok(())); 2]);
    }
}

#[test]
fn a_close_ends_a_transfer_with_a_stopped_peer_within_a_second() {
    for closer in [SERVER, CLIENT] {
        let mut pair = Pair::new();
        let ends = pair.connect();
        let requests = [SERVER, CLIENT].map(|rank| pair.start(rank, ends, 1 << 20));
        pair.run_for(100 * MILLISECOND);
        pair.simulation.suspend(1 - closer, 100 * SECOND);
        pair.run_for(100 * MILLISECOND);
        pair.simulation.drive(closer, |driver| driver.release_channel(ends[closer as usize]));
        pair.run_for(750 * MILLISECOND);
        assert_eq!(
            pair.outcome(closer, requests[closer as usize]),
            Some(Err(ErrorKind::Cancelled))
        );
    }
}

#[test]
fn stuck_sends_give_one_warning_and_then_time_out() {
    let mut pair = Pair::new();
    let ends = pair.connect();
    let sends = [(); 3].map(|()| pair.start(CLIENT, ends, 1000));
    pair.run_for(SECOND);
    assert_eq!(pair.warnings_within(CLIENT, STALL_WARNING_TIME - 2 * SECOND), [""; 0]);
    let [warning] = &pair.warnings_within(CLIENT, 2000 * SECOND)[..] else {
        panic!("not one warning")
    };
    assert!(
        warning.starts_with("a send to simulated process 0 at node7:4711 with tag 7"),
        "{warning}"
    );
    pair.run_for(SECOND);
    assert_eq!(sends.map(|send| pair.outcome(CLIENT, send)), [Some(Err(ErrorKind::TimedOut)); 3]);
}

#[test]
fn a_stuck_connect_gives_one_warning() {
    let mut pair = Pair::new();
    pair.simulation.suspend(SERVER, 1000 * SECOND);
    pair.start_connect();
    pair.run_for(SECOND);
    let [warning] = &pair.warnings_within(CLIENT, 500 * SECOND)[..] else {
        panic!("not one warning")
    };
    assert!(warning.starts_with("connecting to") && warning.contains("node7:4711"), "{warning}");
}

#[test]
fn an_idle_receive_neither_warns_nor_times_out() {
    let mut pair = Pair::new();
    let ends = pair.connect();
    let receive = pair.start(SERVER, ends, 8);
    // SAFETY: the buffer is empty.
    let from_any = pair
        .simulation
        .drive(SERVER, |driver| unsafe { driver.recv(Source::Any(pair.listener), 0, Span::EMPTY) });
    assert_eq!(pair.warnings_within(SERVER, 4000 * SECOND), [""; 0]);
    assert_eq!([receive, from_any].map(|request| pair.outcome(SERVER, request)), [None; 2]);
}
