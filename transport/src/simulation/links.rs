//! Making links, timing what they carry, and losing them.

use super::agenda::{Event, Time, nanoseconds};
use super::{Simulation, address_of, name_of};
use crate::bond::{PathSpec, Sizes};
use crate::rail::simulated::{Nature, State};
use crate::rail::{LinkId, NetworkLink, PeerId, RailKind};
use crate::{Error, ErrorKind};

/// The direction of a link that leads away from a rank.
pub(super) struct Wire {
    to: u32,
    /// What that rank calls the link.
    their_link: LinkId,
    /// When all that it has been given will have left.
    pub free_at: Time,
    /// Which of several rails it is on.
    pub rail: Option<usize>,
    /// What has not happened because that rail is silent.
    pub held: Vec<Event>,
    pub is_unanswered: bool,
}

impl Wire {
    pub fn new(to: u32, their_link: LinkId, rail: Option<usize>) -> Self {
        Self { to, their_link, free_at: 0, rail, held: Vec::new(), is_unanswered: false }
    }
}

/// Queues `bytes` at something that sends them one after another. Returns when they have left.
fn occupy(free_at: &mut Time, now: Time, bytes: usize, bytes_per_second: f64) -> Time {
    *free_at = now.max(*free_at) + (bytes as f64 * 1e9 / bytes_per_second).round() as Time;
    *free_at
}

fn pair(a: u32, b: u32) -> (u32, u32) {
    (a.min(b), a.max(b))
}

impl Simulation {
    /// Ends a rank at once. What it has in flight is lost, and its peers hear that their links have broken.
    pub fn kill(&mut self, rank: u32) {
        self.rank(rank).is_dead = true;
        self.sever_links(rank, |_| true);
    }

    /// Breaks the link between two ranks for good. What is in flight is lost, and both hear of it.
    pub fn cut(&mut self, a: u32, b: u32) {
        self.cuts.insert(pair(a, b));
        self.sever_links(a, |wire| wire.to == b);
        self.sever_links(b, |wire| wire.to == a);
    }

    pub(super) fn sever_links(&mut self, number: u32, is_chosen: impl Fn(&Wire) -> bool) {
        let rank = self.rank(number);
        for link in 0..rank.wires.len() {
            if is_chosen(&rank.wires[link]) {
                rank.rail().sever(LinkId(link as u32));
            }
        }
        self.time_departures(number);
    }

    /// Gives each piece that a rank has sent its time of arrival.
    pub(super) fn time_departures(&mut self, rank: u32) {
        let mut departures = std::mem::take(&mut self.rank(rank).rail().departures);
        let (now, network, host) = (self.agenda.now, self.network, self.hosts[rank as usize]);
        for (LinkId(link), bytes) in departures.drain(..) {
            let wire = &mut self.ranks[rank as usize].wires[link as usize];
            let is_local = self.hosts[wire.to as usize] == host;
            let figures = match wire.rail {
                Some(rail) => self.rails[rail].figures.link,
                None if is_local => network.within_host,
                None => network.between_hosts,
            };
            let mut left = occupy(&mut wire.free_at, now, bytes, figures.bytes_per_second);
            if !is_local {
                let egress = self.egress_free_at.entry(host).or_default();
                left = left.max(occupy(egress, now, bytes, network.egress_bytes_per_second));
            }
            if network.rank_bytes_per_second.is_finite() {
                left = self.queue_at_ranks(rank, link, bytes, left);
            }
            self.agenda.add(left + nanoseconds(figures.latency), Event::Landing { rank, link });
        }
        self.rank(rank).rail().departures = departures;
    }

    /// Delays a piece that its wire alone would let go at `left`, for those of the same sender or receiver.
    fn queue_at_ranks(&mut self, from: u32, link: u32, bytes: usize, mut left: Time) -> Time {
        /// A card takes turns among its queue pairs, so one packet gets past the long messages of others.
        const PACKET_BYTES: usize = 256;
        let (now, speed) = (self.agenda.now, self.network.rank_bytes_per_second);
        let to = self.rank(from).wires[link as usize].to;
        if bytes > PACKET_BYTES {
            left = left.max(occupy(&mut self.rank(to).intake_free_at, now, bytes, speed));
            if self.hosts[from as usize] != self.hosts[to as usize] {
                left = left.max(occupy(&mut self.rank(from).card_free_at, now, bytes, speed));
            }
        }
        self.rank(from).wires[link as usize].free_at = left;
        left
    }

    pub(super) fn handle_landing(&mut self, rank: u32, link: LinkId) {
        let Wire { to, their_link, rail, .. } = self.rank(rank).wires[link.0 as usize];
        if self.hold_back((rank, link.0), rank, Event::Landing { rank, link: link.0 }) {
            return;
        }
        let is_acknowledged = rail.is_some_and(|rail| !self.rails[rail].is_silent())
            && self.rank(to).rail().link(their_link).state == State::Open
            && self.random.bool();
        let Some((cargo, bytes)) = self.rank(rank).rail().land(link, is_acknowledged) else {
            return;
        };
        if self.rank(rank).rail().has_news() {
            self.wake(rank);
        }
        if self.rank(to).is_dead {
            return;
        }
        if let (true, Some(rail)) = (self.rank(to).rail().hear(their_link, cargo, bytes), rail) {
            let back = self.agenda.now + nanoseconds(self.rails[rail].figures.link.latency);
            self.agenda.add(back, Event::Completion { rank, link: link.0 });
        }
        if self.rank(to).rail().has_news() {
            self.wake(to);
        }
    }

    pub(super) fn handle_completion(&mut self, rank: u32, link: u32) {
        let from = self.rank(rank).wires[link as usize].to;
        if !self.hold_back((rank, link), from, Event::Completion { rank, link }) {
            self.rank(rank).rail().complete(LinkId(link));
            self.wake(rank);
        }
    }

    pub(super) fn dial(&mut self, rank: u32, peer: PeerId, dialled: u32, delay: Time) {
        self.agenda.add(self.agenda.now + delay, Event::Answer { rank, peer: peer.0, dialled });
    }

    pub(super) fn handle_answer(&mut self, rank: u32, peer: PeerId, dialled: u32) {
        if self.rank(rank).is_dead || self.rank(rank).driver.protocol.is_settled(peer) {
            return;
        }
        if self.rank(dialled).is_dead || self.cuts.contains(&pair(rank, dialled)) {
            let cause = Error::new(ErrorKind::PeerFailed, "it cannot be reached");
            self.rank(rank).driver.handle_dial_failure(peer, cause);
            return self.wake(rank);
        }
        let acceptor = &mut self.rank(dialled).driver;
        let caller = acceptor.peer_named(address_of(rank).id, || name_of(rank));
        if acceptor.protocol.is_settled(caller) {
            // It has yet to hear that their last link is gone.
            let delay = nanoseconds(self.network.between_hosts.latency).max(1);
            return self.dial(rank, peer, dialled, delay);
        }
        let [ours, theirs] = [rank, dialled].map(|end| LinkId(self.rank(end).wires.len() as u32));
        self.attach(rank, peer, Wire::new(dialled, theirs, None));
        if dialled != rank {
            self.attach(dialled, caller, Wire::new(rank, ours, None));
        }
    }

    fn attach(&mut self, number: u32, peer: PeerId, wire: Wire) {
        let is_between_hosts = self.hosts[number as usize] != self.hosts[wire.to as usize];
        let (framing, limits) = (self.network.framing, self.network.framing.limits());
        let rank = self.rank(number);
        // What a domain sets aside for each link would come to many gigabytes for thousands of ranks.
        let sizes = Sizes {
            entries: 0,
            kept_bytes: (2 * limits.eager_bytes_max.max(limits.head_bytes) + 4096)
                .min(Sizes::DEFAULT.kept_bytes),
        };
        let bond = rank.driver.add_bond(peer, &name_of(wire.to), sizes);
        let path =
            rank.driver.rails.bonds.vacancy(bond.id, 0).expect("a new bond expects its first path");
        let id = rank.rail().open(Nature { framing, is_between_hosts, device: None });
        rank.rail().attach(id, path);
        let link = NetworkLink { rail: RailKind::Simulated, card: 0, id };
        let spec = PathSpec {
            number: 0,
            route: 0,
            rail: link.rail.to_string(),
            link,
            limits,
            their_card: 0,
        };
        rank.driver.rails.bonds.attach(bond.id, spec);
        rank.driver.protocol.use_link(peer, bond, name_of(wire.to));
        rank.wires.push(wire);
        self.wake(number);
    }
}
