//! The routes of a bond, and when to try each that has no path.
//!
//! The side that made the bond makes all its paths. The other only knocks, once it has none, to hear whether its
//! peer still lives.

use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, Instant};

use super::handshake::Greeting;
use crate::bond::{Loss, PATHS_MAX};
use crate::cards::{Attachment, Interface};
use crate::rail::{PeerId, RailKind};
use crate::{Address, Credential};

const PAUSE_MIN: Duration = Duration::from_millis(50);
const PAUSE_MAX: Duration = Duration::from_millis(500);
/// For a route that has never worked, and most likely leads nowhere.
const UNTRIED_PAUSE_MAX: Duration = Duration::from_secs(4);
/// Behind RDMA, TCP only stands by.
const STANDBY_PATHS: usize = 2;

/// Two addresses between which a socket can run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Hop {
    pub local: IpAddr,
    pub remote: IpAddr,
    streams: u8,
    /// It has led to the peer. On any other, what answers may be a firewall or a stranger.
    is_proven: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Way {
    /// Over this one of the bond's hops.
    Tcp(usize),
    Knock(usize),
    /// From this device. Any hop will do for the handshake, but its own is best: its socket must last as long as
    /// the link, and should not end with another rail.
    Verbs(u8),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Up,
    Trying,
    Due(Instant),
    /// A knock, while the bond has a path.
    Idle,
}

struct Route {
    way: Way,
    state: State,
    attempts: usize,
    pause: Duration,
    up_since: Option<Instant>,
    /// That of the last try.
    hop: usize,
}

/// What a try at a route needs.
pub(super) struct Attempt {
    pub route: usize,
    pub way: Way,
    pub local: IpAddr,
    pub remote: SocketAddr,
    /// The number of its path, or 0 for a knock.
    pub path: u32,
}

pub(super) struct BondRoutes {
    pub peer: PeerId,
    pub their_id: u64,
    pub credential: Credential,
    their_port: u16,
    hops: Vec<Hop>,
    /// For each RDMA device, the hop that starts at its address.
    own_hops: Vec<Option<usize>>,
    routes: Vec<Route>,
    last_path: u32,
}

/// The first connection of a bond.
pub(super) struct Origin<'a> {
    pub peer: PeerId,
    pub credential: Credential,
    pub own: &'a Address,
    pub theirs: &'a Greeting,
    pub local: IpAddr,
    pub remote: IpAddr,
    /// What it became, if we dialled it.
    pub way: Option<Way>,
}

/// The first connection's addresses, then each of our interfaces with one of theirs in its subnet. Interfaces
/// that the user has named and that have no such partner pair off in order.
fn find_hops(
    first: [IpAddr; 2],
    ours: &[Interface],
    theirs: &[Attachment],
    are_named: bool,
) -> Vec<Hop> {
    let streams =
        ours.iter().find(|it| it.attachment.ip() == first[0]).map_or(1, |it| it.attachment.streams);
    let mut hops = vec![Hop { local: first[0], remote: first[1], streams, is_proven: false }];
    for needs_subnet in [true, false].into_iter().filter(|needs| *needs || are_named) {
        for Interface { attachment: own, .. } in ours {
            let fits = |remote: &IpAddr| {
                (own.has_in_subnet(*remote) || (!needs_subnet && own.ip().is_ipv4() == remote.is_ipv4()))
                    // Bridges for containers have the same address on every host.
                    && ours.iter().all(|it| it.attachment.ip() != *remote)
                    && hops.iter().all(|hop| hop.local != own.ip() && hop.remote != *remote)
            };
            let partner = theirs.iter().filter(|it| it.streams > 0).map(|it| it.ip()).find(fits);
            hops.extend(partner.map(|remote| Hop {
                local: own.ip(),
                remote,
                streams: own.streams,
                is_proven: false,
            }));
        }
    }
    hops
}

impl BondRoutes {
    /// The first path has route 0.
    pub fn new(
        origin: &Origin<'_>,
        interfaces: &[Interface],
        are_named: bool,
        devices: &[IpAddr],
        now: Instant,
    ) -> Self {
        let Origin { peer, credential, own, theirs, .. } = *origin;
        let hops =
            find_hops([origin.local, origin.remote], interfaces, &theirs.interfaces, are_named);
        let both_have = |rail| own.has(rail) && theirs.address.has(rail);
        let route = |way, state| Route {
            way,
            state,
            attempts: 0,
            pause: PAUSE_MIN,
            up_since: None,
            hop: 0,
        };
        let routes = match origin.way {
            None => (0..hops.len()).map(|hop| route(Way::Knock(hop), State::Idle)).collect(),
            Some(first) => {
                let verbs =
                    (0..devices.len() as u8).filter(|_| both_have(RailKind::Verbs)).map(Way::Verbs);
                // Each hop gets its first stream before any gets its second.
                let streams = (0..PATHS_MAX as u8)
                    .flat_map(|stream| (0..hops.len()).map(move |hop| (stream, hop)))
                    .filter(|(stream, hop)| {
                        both_have(RailKind::Tcp) && *stream < hops[*hop].streams
                    });
                let streams_max =
                    if matches!(first, Way::Verbs(_)) { STANDBY_PATHS } else { PATHS_MAX };
                let mut others: Vec<_> =
                    verbs.chain(streams.map(|(_, hop)| Way::Tcp(hop)).take(streams_max)).collect();
                others.iter().position(|way| *way == first).map(|index| others.remove(index));
                let first = Route { up_since: Some(now), ..route(first, State::Up) };
                let others = others.into_iter().map(|way| route(way, State::Due(now)));
                [first].into_iter().chain(others).take(PATHS_MAX).collect()
            }
        };
        Self {
            peer,
            their_id: theirs.address.id,
            credential,
            their_port: theirs.path_port,
            own_hops: devices
                .iter()
                .map(|ip| hops.iter().position(|hop| hop.local == *ip))
                .collect(),
            hops,
            routes,
            last_path: 0,
        }
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        let due = self.routes.iter().filter_map(|route| match route.state {
            State::Due(at) => Some(at),
            _ => None,
        });
        due.min()
    }

    /// Starts a try at a route that is due.
    pub fn poll_attempt(&mut self, now: Instant) -> Option<Attempt> {
        let index = self
            .routes
            .iter()
            .position(|route| matches!(route.state, State::Due(at) if at <= now))?;
        let route = &mut self.routes[index];
        route.hop = match route.way {
            Way::Tcp(hop) | Way::Knock(hop) => hop,
            Way::Verbs(card) => match self.own_hops[usize::from(card)] {
                Some(own) if route.up_since.is_some() && route.hop == own => own,
                // A network for RDMA may carry no TCP.
                own => (own.unwrap_or(card.into()) + route.attempts) % self.hops.len(),
            },
        };
        let hop = self.hops[route.hop];
        (route.state, route.attempts) = (State::Trying, route.attempts + 1);
        self.last_path += 1;
        let path = if matches!(route.way, Way::Knock(_)) { 0 } else { self.last_path };
        let remote = SocketAddr::new(hop.remote, self.their_port);
        Some(Attempt { route: index, way: route.way, local: hop.local, remote, path })
    }

    /// A connection between these addresses has reached the peer.
    pub fn handle_proof(&mut self, local: IpAddr, remote: IpAddr) {
        let same = self.hops.iter_mut().filter(|hop| (hop.local, hop.remote) == (local, remote));
        same.for_each(|hop| hop.is_proven = true);
    }

    /// Whether what the last try at a route has met says anything about the peer.
    pub fn is_proven(&self, route: usize) -> bool {
        self.hops[self.routes[route].hop].is_proven
    }

    pub fn handle_up(&mut self, route: usize, now: Instant) {
        (self.routes[route].state, self.routes[route].up_since) = (State::Up, Some(now));
    }

    /// A try has brought no path. `is_cut_off` says that the bond has none.
    pub fn handle_miss(&mut self, route: usize, is_cut_off: bool, now: Instant) {
        let route = &mut self.routes[route];
        let pause_max =
            if is_cut_off || route.up_since.is_some() { PAUSE_MAX } else { UNTRIED_PAUSE_MAX };
        route.pause = (route.pause * 2).min(pause_max);
        let is_needless = matches!(route.way, Way::Knock(_)) && !is_cut_off;
        route.state = if is_needless { State::Idle } else { State::Due(now + route.pause) };
    }

    pub fn handle_loss(&mut self, loss: Loss, now: Instant) {
        for (index, route) in self.routes.iter_mut().enumerate() {
            match (route.state, route.up_since) {
                (State::Up, Some(since)) if index == loss.route => {
                    // A route that breaks as soon as it is made is not tried without pause.
                    let has_lasted = route.attempts == 0 || now - since > PAUSE_MAX;
                    route.pause =
                        if has_lasted { PAUSE_MIN } else { (route.pause * 2).min(PAUSE_MAX) };
                    route.state = State::Due(if has_lasted { now } else { now + route.pause });
                }
                (State::Idle | State::Due(_), _) if loss.was_last => {
                    (route.state, route.pause) = (State::Due(now), PAUSE_MIN)
                }
                _ => {}
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pairs(ours: &[&str], theirs: &[&str], are_named: bool) -> Vec<String> {
        let attach = |ip: &&str| Attachment::new(ip.parse().unwrap(), 24, 1);
        let interfaces: Vec<_> = ours
            .iter()
            .map(|ip| Interface { name: String::new(), attachment: attach(ip) })
            .collect();
        let first = [ours[0], theirs[0]].map(|ip| ip.parse().unwrap());
        let hops =
            find_hops(first, &interfaces, &Vec::from_iter(theirs.iter().map(attach)), are_named);
        hops.iter().map(|hop| format!("{} {}", hop.local, hop.remote)).collect()
    }

    #[test]
    fn interfaces_pair_off_by_subnet_and_named_ones_in_order() {
        let ours = ["10.0.0.1", "172.17.0.1", "10.0.1.1", "10.0.1.3", "10.5.0.1"];
        let theirs = ["10.0.0.2", "10.6.0.2", "10.0.1.2", "172.17.0.1", "10.0.1.4"];
        let found = ["10.0.0.1 10.0.0.2", "10.0.1.1 10.0.1.2", "10.0.1.3 10.0.1.4"];
        assert_eq!(pairs(&ours, &theirs, false), found);
        assert_eq!(
            pairs(&["10.0.0.1", "10.5.0.1"], &theirs[..2], true),
            [found[0], "10.5.0.1 10.6.0.2"]
        );
    }
}
