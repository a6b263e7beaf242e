//! The driver's peers: naming and dialling them, taking their links, and failing them.

use super::Driver;
use crate::bond::Sizes;
use crate::control::Command;
use crate::links::Link;
use crate::rail::{LinkId, PeerId, shm};
use crate::{Address, Credential, Error, Result};

impl Driver {
    /// The peer that the domain `id` is to us. One that has failed comes back as a new one.
    pub(crate) fn peer_named(&mut self, id: u64, name: impl FnOnce() -> String) -> PeerId {
        let known = self.peers_by_id.get(&id).copied();
        known
            .filter(|peer| self.protocol.link(*peer).is_some() || !self.protocol.is_settled(*peer))
            .unwrap_or_else(|| {
                let peer = self.protocol.add_peer(name());
                self.peers_by_id.insert(id, peer);
                peer
            })
    }

    pub(crate) fn peer_at(&mut self, address: &Address, credential: &Credential) -> PeerId {
        let peer = self.peer_named(address.id, || address.to_string());
        if !self.protocol.is_settled(peer) {
            let (known, way) = (self.directory.entry(peer.0).or_default(), (*address, *credential));
            if !known.contains(&way) {
                known.push(way);
            }
        }
        peer
    }

    #[inline(always)]
    pub(super) fn settle(&mut self) -> bool {
        let is_needed = self.protocol.to_dial.len()
            | self.protocol.to_fail.len()
            | self.rails.bonds.losses.len()
            != 0;
        if is_needed {
            self.dial_and_fail();
        }
        is_needed
    }

    #[cold]
    fn dial_and_fail(&mut self) {
        while let Some(peer) = self.protocol.to_dial.pop() {
            match self.directory.remove(&peer.0) {
                Some(addresses) if addresses[0].0.id == self.own_id => {
                    if let Err(cause) = self.connect_to_self(peer) {
                        self.protocol.to_fail.push((peer, cause));
                    }
                }
                Some(addresses) => self.control.send(Command::Dial { peer, addresses }),
                None => {}
            }
        }
        self.rails
            .bonds
            .losses
            .drain(..)
            .for_each(|loss| self.control.send(Command::RestorePath(loss)));
        if self.protocol.to_fail.is_empty() {
            return;
        }
        while let Some((peer, cause)) = self.protocol.to_fail.pop() {
            match self.protocol.link(peer) {
                Some(link) if link.is_shm => self.rails.shm.drain(link.id, &mut self.protocol),
                Some(_) => self.control.send(Command::Forget(peer)),
                None => {}
            }
            self.directory.remove(&peer.0);
            self.protocol.fail_peer(&mut self.rails, peer, cause);
        }
        // Word of a death must leave before the program can see its error, and exit.
        self.protocol.transmit(&mut self.rails);
        self.rails.flush(&mut self.protocol);
        // Each failure clears up after the earlier ones, so they cannot pile up.
        let unused = self.protocol.take_unused_peers();
        if !unused.is_empty() {
            self.peers_by_id.retain(|_, peer| !unused.contains(peer));
            self.control.send(Command::Release(unused));
        }
    }

    /// Fails a peer that could not be dialled, unless we have heard of another address of it since. The `cause` is
    /// `PeerFailed` only if the way was open and the peer was not there.
    pub(crate) fn handle_dial_failure(&mut self, peer: PeerId, cause: Error) {
        if self.directory.contains_key(&peer.0) {
            self.protocol.to_dial.push(peer);
        } else if !self.protocol.is_settled(peer) {
            self.protocol.handle_absence(peer, cause);
        }
    }

    fn connect_to_self(&mut self, peer: PeerId) -> Result<()> {
        let id = self.rails.shm.attach(peer, &shm::create_ring()?, None)?;
        self.handle_link(peer, Link { is_shm: true, id }, "this process".to_owned());
        Ok(())
    }

    pub(crate) fn handle_link(&mut self, peer: PeerId, link: Link, name: String) {
        tracing::info!(
            "connected to {name} over {}",
            self.rails.describe(link).unwrap_or_default()
        );
        self.directory.remove(&peer.0);
        self.protocol.handle_link(peer, link, name);
    }

    /// Starts a bond with no path. It is the peer's link once it has one, and `handle_link` has been called.
    pub(crate) fn add_bond(&mut self, peer: PeerId, name: &str, sizes: Sizes) -> Link {
        self.rails.uses_network = true;
        Link { is_shm: false, id: self.rails.bonds.add(peer, name.to_owned(), sizes) }
    }

    pub(crate) fn bond_of(&self, peer: PeerId) -> Option<LinkId> {
        self.protocol.link(peer).filter(|link| !link.is_shm).map(|link| link.id)
    }

    /// Nothing of ours listens where the peer did. That is its end, unless some path still reaches it.
    pub(crate) fn handle_peer_gone(&mut self, peer: PeerId) {
        if let Some(cause) = self.bond_of(peer).and_then(|bond| self.rails.bonds.outage(bond)) {
            self.protocol.to_fail.push((peer, cause));
        }
    }
}
