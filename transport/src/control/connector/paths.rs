//! Makes the further paths of a bond, and makes broken ones again.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Connector, PATH_LISTENER};
use crate::address::on_all_interfaces;
use crate::bond::Loss;
use crate::cards::{Attachment, mapped};
use crate::control::handshake::{Handshake, Next, Purpose, Role};
use crate::control::routes::{Attempt, BondRoutes, Origin, Way};
use crate::control::sockets;
use crate::error::During;
use crate::os::fork::Descriptor;
use crate::rail::{PeerId, RailKind};
use crate::{Error, ErrorKind, Result};

/// A lost first packet is not worth waiting for, since the next try follows soon.
const CONNECT_TIME: Duration = Duration::from_millis(500);
/// From there on. An RDMA link is tried for some seconds before it is given up.
pub(super) const PATH_SET_UP_TIME: Duration = Duration::from_secs(5);

/// Where peers dial the further paths of their bonds with us. Listeners of the application's may close at any time.
pub(super) struct PathListener {
    /// `None` for all interfaces.
    ip: Option<IpAddr>,
    port: u16,
    socket: Arc<Descriptor>,
}

impl Drop for PathListener {
    /// This frees the port at once, and has the connector drop its share of the socket.
    fn drop(&mut self) {
        let _ = rustix::net::shutdown(&self.socket, rustix::net::Shutdown::Both);
    }
}

impl Connector {
    /// The port and interfaces at which a peer that is connected to our address `local` can reach us again.
    pub(super) fn path_listener(
        &mut self,
        local: IpAddr,
        remote: Option<IpAddr>,
    ) -> Result<(u16, Vec<Attachment>)> {
        let is_on_this_host = local.is_loopback() || remote == Some(local);
        let interfaces = self.local.cards.interfaces_by_preference()?;
        let is_alone =
            is_on_this_host || (self.local.cards.are_interfaces_named() && interfaces.len() == 1);
        let port = self.path_port(is_alone.then_some(local))?;
        Ok((port, interfaces.into_iter().map(|interface| interface.attachment).collect()))
    }

    fn path_port(&mut self, ip: Option<IpAddr>) -> Result<u16> {
        if let Some(path_listener) =
            self.path_listeners.iter().find(|path_listener| path_listener.ip == ip)
        {
            return Ok(path_listener.port);
        }
        let bind = |ip: IpAddr| sockets::bind(SocketAddr::new(ip, 0));

        let (bound, socket) = ip
            .map_or_else(|| on_all_interfaces(bind), bind)
            .during("listen for peers that reconnect")?;
        let socket = Arc::new(socket);
        self.listen(socket.clone(), PATH_LISTENER, false)?;
        self.path_listeners.push(PathListener { ip, port: bound.port(), socket });
        Ok(bound.port())
    }

    pub(super) fn close_unused_path_listeners(&mut self) {
        let is_promised =
            || self.handshakes.values().any(|(handshake, _)| handshake.path_listener.is_some());
        if !self.path_listeners.is_empty() && self.local.bonds.is_empty() && !is_promised() {
            self.path_listeners.clear();
        }
    }

    /// Gives a finished handshake's link to the engine, and keeps track of its bond.
    pub(super) fn attach(&mut self, handshake: Handshake) {
        let (Some(peer), Some(credential)) = (handshake.peer, handshake.credential) else { return };
        let (theirs, purpose, bond, now) =
            (handshake.theirs, handshake.purpose, handshake.bond(), Instant::now());
        let (role, rail) = (handshake.role, handshake.rail());
        let ips =
            sockets::local_ip(&handshake.socket).ok().zip(sockets::remote_ip(&handshake.socket));
        let is_attached = handshake.attach(&self.local);
        match (role, ips.filter(|_| is_attached)) {
            (Role::PathDialler { route, .. }, Some(_)) => {
                if let Some(routes) = self.local.bonds.get_mut(&bond) {
                    routes.handle_up(route, now);
                }
            }
            (Role::PathDialler { route, .. }, None) => self.handle_miss(purpose, route, None),
            (_, Some((local, remote))) if purpose.bond == 0 => {
                let way = if rail == Some(RailKind::Verbs) {
                    Way::Verbs(purpose.card)
                } else {
                    Way::Tcp(0)
                };
                let way = matches!(role, Role::Dialler { .. }).then_some(way);
                let (own, cards) = (&self.local.address, &self.local.cards);
                let origin = Origin { peer, credential, own, theirs: &theirs, local, remote, way };
                let interfaces = cards.interfaces_towards(&theirs.interfaces).unwrap_or_default();
                let device_ip = |card| cards.device_ip(card).to_canonical();
                let routes = BondRoutes::new(
                    &origin,
                    &interfaces,
                    cards.are_interfaces_named(),
                    &Vec::from_iter((0..cards.near_devices as u8).map(device_ip)),
                    now,
                );
                self.local.bonds.insert(bond, routes);
            }
            _ => {}
        }
        if let Some((routes, (local, remote))) = self.local.bonds.get_mut(&bond).zip(ips)
            && (!matches!(role, Role::Acceptor { .. }) || theirs.ip == mapped(remote).octets())
        {
            routes.handle_proof(local, remote);
        }
    }

    pub(super) fn handle_loss(&mut self, loss: Loss) {
        match self.local.bonds.values_mut().find(|routes| routes.peer == loss.peer) {
            Some(routes) => routes.handle_loss(loss, Instant::now()),
            // Its socket had broken before we could learn its addresses.
            None => self.local.drive(|driver| driver.handle_peer_gone(loss.peer)),
        }
    }

    pub(super) fn dial_due_paths(&mut self, now: Instant) {
        let due = self.local.bonds.iter_mut().flat_map(|(bond, routes)| {
            std::iter::from_fn(move || Some((*bond, routes.poll_attempt(now)?)))
        });
        for (bond, attempt) in due.collect::<Vec<_>>() {
            let (rail, card) = match attempt.way {
                Way::Verbs(card) => (RailKind::Verbs, card),
                _ => (RailKind::Tcp, 0),
            };
            let purpose =
                Purpose { bond, path: attempt.path, rail: Some(rail), card, ordinal: card };
            if let Err(cause) = self.dial_route(purpose, &attempt, now) {
                self.handle_miss(purpose, attempt.route, Some(cause));
            }
        }
    }

    fn dial_route(&mut self, purpose: Purpose, attempt: &Attempt, now: Instant) -> Result<()> {
        let &BondRoutes { peer, their_id: id, credential, .. } = &self.local.bonds[&purpose.bond];
        let socket =
            sockets::dial_from(attempt.local, attempt.remote).map_err(sockets::dial_error)?;
        let role = Role::PathDialler { peer, id, route: attempt.route };
        let mut handshake = Handshake::new(socket, false, role, Some(credential))?;
        handshake.purpose = purpose;
        let key = self.fresh_key();
        self.poller.add(&handshake.socket, key)?;
        self.poller.watch_output(&handshake.socket, key, true);
        self.expect(peer, purpose.path, true);
        self.handshakes.insert(key, (handshake, now + CONNECT_TIME));
        Ok(())
    }

    pub(super) fn expect(&self, peer: PeerId, path: u32, is_expected: bool) {
        self.local.drive(|driver| {
            if let Some(bond) = driver.bond_of(peer).filter(|_| path != 0) {
                driver.rails.bonds.expect(bond, path, is_expected);
            }
        });
    }

    /// A try at a route has ended without a path.
    pub(super) fn handle_miss(&mut self, purpose: Purpose, route: usize, cause: Option<Error>) {
        let Some(routes) = self.local.bonds.get(&purpose.bond) else { return };
        let (peer, is_proven) = (routes.peer, routes.is_proven(route));
        self.expect(peer, purpose.path, false);
        let is_cut_off = self.local.drive(|driver| {
            let Some(bond) = driver.bond_of(peer) else { return false };
            match cause.as_ref().map(Error::kind).filter(|_| is_proven) {
                Some(ErrorKind::PeerFailed) => driver.handle_peer_gone(peer),
                Some(ErrorKind::TimedOut) => driver.rails.bonds.handle_sign_of_life(bond),
                _ => {}
            }
            driver.rails.bonds.outage(bond).is_some()
        });
        if let Some(cause) = cause {
            tracing::debug!("no path {} to peer {}: {cause}", purpose.path, peer.0);
        }
        if let Some(routes) = self.local.bonds.get_mut(&purpose.bond) {
            routes.handle_miss(route, is_cut_off, Instant::now());
        }
    }

    /// A peer has proved that it shares a bond with us, and knocks or wants another path.
    pub(super) fn judge_further_path(&mut self, key: u64) -> Result<Next> {
        let Purpose { bond, path, .. } = self.handshakes[&key].0.purpose;
        let peer = self.local.bonds[&bond].peer;
        self.expect(peer, path, true);
        let (handshake, deadline) = self.handshakes.get_mut(&key).expect("it was found above");
        if path == 0 {
            handshake.turn_away(&self.local, None);
            self.local.drive(|driver| {
                if let Some(bond) = driver.bond_of(peer) {
                    driver.rails.bonds.handle_knock(bond);
                }
            });
            return Ok(Next::Crossed);
        }
        *deadline = Instant::now() + PATH_SET_UP_TIME;
        handshake.admit(&self.local, peer).map(|()| Next::Wait)
    }
}
