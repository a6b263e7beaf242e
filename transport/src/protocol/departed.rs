//! What becomes of a peer that has failed. Once nothing names it, its place serves another.
//!
//! The control thread names peers too. So a place is vacated only at its word, after it has forgotten the peer.

use std::collections::VecDeque;

use rustc_hash::FxHashSet;

use super::arrivals::Body;
use super::peer::Peer;
use super::{ContextId, Protocol};
use crate::links::Rails;
use crate::rail::PeerId;
use crate::{Counters, Error, ErrorKind};

/// How many forgotten peers keep their counters.
const PAST_PEERS_MAX: usize = 64;

#[derive(Default)]
pub(super) struct Departed {
    /// They have failed, and something may still name them.
    pub failed: Vec<PeerId>,
    pub vacant: Vec<PeerId>,
    counters: VecDeque<Vec<Counters>>,
}

impl Protocol {
    /// Whether a peer is known only from a handshake that it began.
    pub fn is_unwanted(&self, id: PeerId) -> bool {
        let peer = &self.peers[id.0 as usize];
        !self.is_settled(id) && peer.channels == 0 && peer.urgent.is_empty()
    }

    /// Drops the messages that a failed peer had begun to send to a listener, or a receive from any peer would
    /// fail on one. Later ones with the same tag go too, so that no receive skips a message in silence.
    pub(super) fn drop_unfinished_arrivals(&mut self, id: PeerId) {
        let is_unfinished = |body: &Body| match body {
            Body::Stored(stored) => stored.filled < stored.bytes,
            Body::Announced(_) => true,
        };
        let unfinished = self.arrivals.iter().filter(|(_, arrival)| {
            arrival.peer == id
                && is_unfinished(&arrival.body)
                && self.channels.is_listener(ContextId(arrival.key.port.context))
        });
        for (index, key) in Vec::from_iter(unfinished.map(|(index, arrival)| (index, arrival.key)))
        {
            while let Some(newest) = self.arrivals.newest(key).filter(|_| self.arrivals.has(index))
            {
                self.drop_arrival(newest);
            }
        }
    }

    /// The failed peers that no channel, request or message names any more. Each comes once.
    pub fn take_unused_peers(&mut self) -> FxHashSet<PeerId> {
        let failed = self.departed.failed.iter().copied();
        let mut unused: FxHashSet<_> =
            failed.filter(|id| self.peers[id.0 as usize].channels == 0).collect();
        if !unused.is_empty() {
            let slots = self.requests.indices().map(|index| &self.requests[index]);
            let awaited = slots.filter(|slot| slot.is_pending()).map(|slot| slot.peer);
            for id in awaited.chain(self.arrivals.iter().map(|(_, arrival)| arrival.peer)) {
                unused.remove(&id);
            }
            self.departed.failed.retain(|id| !unused.contains(id));
        }
        unused
    }

    /// Frees the places of such peers.
    pub fn vacate(&mut self, rails: &Rails, unused: &FxHashSet<PeerId>) {
        for list in [&mut self.busy, &mut self.owed_credit, &mut self.saturated, &mut self.to_dial]
        {
            list.retain(|id| !unused.contains(id));
        }
        self.to_fail.retain(|(id, _)| !unused.contains(id));
        for &id in unused {
            let counters = self.counters(rails, id);
            let past = &mut self.departed.counters;
            past.extend(Some(counters).filter(|counters| !counters.is_empty()));
            past.drain(..past.len().saturating_sub(PAST_PEERS_MAX));
            let failure = Some(Error::new(ErrorKind::PeerFailed, "it has been forgotten"));
            *self.peer(id) = Peer { failure, ..Peer::default() };
            self.departed.vacant.push(id);
        }
    }

    /// Those of the latest peers that have been forgotten, and of all others.
    pub fn all_counters(&self, rails: &Rails) -> Vec<Counters> {
        let past = self.departed.counters.iter().flatten().cloned();
        past.chain(self.peers().flat_map(|peer| self.counters(rails, peer))).collect()
    }
}
