//! An engine's connections as the protocol sees them: one for each peer, in shared memory or as a bond.

use std::sync::Arc;

use crate::Span;
use crate::bond::{Bonds, Client};
use crate::counters::Tally;
use crate::os::poller::{Poller, rail_of_key};
use crate::rail::shm::{self, Shm};
use crate::rail::{Backlog, Exposure, Limits, LinkId, Network, Rail, RailKind, Taken, Token};
use crate::wire::Header;

/// The connection to a peer.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Link {
    pub is_shm: bool,
    /// In the shared-memory rail, or else among the bonds.
    pub id: LinkId,
}

pub(crate) struct Rails {
    pub shm: Shm,
    pub bonds: Bonds,
    pub network: Network,
    /// There is a bond, or a link that may become one. Without, progress looks only at shared memory.
    pub uses_network: bool,
    pub poller: Arc<Poller>,
}

impl Rails {
    pub fn new(shm: Shm, network: Network, poller: Arc<Poller>) -> Self {
        Self { shm, bonds: Bonds::default(), network, uses_network: false, poller }
    }

    #[inline(always)]
    pub fn limits(&self, link: Link) -> Limits {
        if link.is_shm { shm::LIMITS } else { self.bonds.limits(link.id) }
    }

    /// # Safety
    /// See [`Rail::send`].
    #[inline(always)]
    pub unsafe fn send(
        &mut self,
        link: Link,
        header: &Header,
        payload: Span,
        token: Option<Token>,
    ) -> Taken {
        // SAFETY: passed on from the caller.
        unsafe {
            match link.is_shm {
                true => self.shm.send(link.id, header, payload, token),
                false => self.bonds.send(&mut self.network, link.id, &{ *header }, payload, token),
            }
        }
    }

    /// Lets the peer write `target` in place, if the link can do that for this memory.
    pub fn expose(&mut self, link: Link, target: Span) -> Option<Exposure> {
        if !link.is_shm {
            return self.bonds.expose(&self.network, link.id, target);
        }
        let mut exposure = Exposure::at(target);
        self.shm.expose(link.id, target, &mut exposure).then_some(exposure)
    }

    /// What carries the link's frames now, and how it works here.
    pub fn describe(&self, link: Link) -> Option<String> {
        if link.is_shm {
            Some(RailKind::Shm.to_string())
        } else {
            self.bonds.describe(&self.network, link.id)
        }
    }

    /// Returns what the rails of a bond have carried.
    pub fn close(&mut self, link: Link) -> Vec<Tally> {
        if link.is_shm {
            self.shm.close(link.id);
            return Vec::new();
        }
        let tallies = self.bonds.remove(&mut self.network, link.id);
        self.uses_network = !self.bonds.is_empty() || self.network.has_queue_pairs();
        tallies
    }

    /// Starts what the network has held back. Returns whether anything moved.
    #[inline(always)]
    pub fn flush(&mut self, client: &mut impl Client) -> bool {
        self.uses_network && self.bonds.flush(&mut self.network, client)
    }

    #[inline(always)]
    pub fn poll(&mut self, client: &mut impl Client) -> bool {
        self.shm.poll(client) | (self.uses_network && self.poll_network(client))
    }

    #[inline(never)]
    fn poll_network(&mut self, client: &mut impl Client) -> bool {
        let signalled = self.network.tcp.relies_on_poller() && self.read_poller(client);
        signalled | self.bonds.poll(&mut self.network, client)
    }

    /// Hands the poller's events to their rails. Returns whether there were any.
    pub fn read_poller(&mut self, client: &mut impl Client) -> bool {
        let mut any = false;
        for key in self.poller.ready(Some(std::time::Duration::ZERO)) {
            match rail_of_key(key) {
                Some((RailKind::Shm, _)) => self.shm.handle_ready(key as u32, client),
                Some(_) => self.bonds.handle_ready(&mut self.network, key, client),
                None => continue,
            }
            any = true;
        }
        any
    }

    pub fn arm(&mut self) {
        self.shm.arm();
        self.network.arm();
    }

    /// What might not arrive if the links were closed now.
    pub fn backlog(&mut self) -> Backlog {
        match (self.network.backlog(), self.bonds.backlog()) {
            (Backlog::Bytes(sent), Backlog::Bytes(unsent)) => Backlog::Bytes(sent + unsent),
            (sent, unsent) => sent.max(unsent),
        }
    }
}
