//! The owner's half: its regions, and its answers to those who read them.

use super::{Delivery, PART_BYTES_MAX, PARTS_MAX, REGION, REPLY};
use crate::Span;
use crate::links::Rails;
use crate::protocol::peer::Urgent;
use crate::protocol::queues::Key;
use crate::protocol::requests::{Stage, Transfer};
use crate::protocol::transmit::TURN_BYTES;
use crate::protocol::{ChannelId, Protocol, RequestId};
use crate::rail::{PeerId, Token};
use crate::wire::{Fetch, Header, Kind};

/// A reply lasts until we hear that it has landed, so a peer may have more of them than it has parts.
const REPLIES_RESERVED: usize = 4 * PARTS_MAX;
const REPLIES_MAX: usize = 128 * PARTS_MAX;

/// An exposed region.
pub(super) struct Opening {
    pub span: Span,
    pub ticket: u64,
}

/// The answer to a `FETCH`.
pub(super) struct Reply {
    pub peer: PeerId,
    region: u32,
    /// What has yet to be offered to the link.
    rest: Delivery,
    is_bulk: bool,
    /// How many things must still happen before the region's bytes are free.
    holds: u32,
    /// The request of a withdrawal that waits for that.
    waiter: Option<u32>,
}

/// The `tag` of a `VERDICT` that refuses.
#[derive(Clone, Copy)]
pub(in crate::protocol) enum Refusal {
    Withdrawn = 1,
    Outside = 2,
    /// A gate or a device does not say why.
    Unknown = 3,
    DeviceFailed = 4,
}

impl Refusal {
    pub fn from_code(code: u64) -> Self {
        let mut known = [Self::Withdrawn, Self::Outside, Self::DeviceFailed].into_iter();
        known.find(|refusal| *refusal as u64 == code).unwrap_or(Self::Unknown)
    }
}

impl std::fmt::Display for Refusal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Withdrawn => "the region has been withdrawn",
            Self::Outside => "it reaches outside the region",
            Self::DeviceFailed => "the GPU that the region is on has failed",
            Self::Unknown => {
                "the region has been withdrawn, or the key is not the one it was given"
            }
        })
    }
}

impl Protocol {
    /// Returns the region's number.
    ///
    /// # Safety
    /// `span` must stay valid until the requests from `remove_region` are done.
    pub unsafe fn add_region(&mut self, span: Span, ticket: u64) -> u32 {
        let accesses = &mut self.accesses;
        loop {
            accesses.last_region = accesses.last_region % (REGION - 1) + 1;
            let number = REGION | accesses.last_region;
            if let std::collections::hash_map::Entry::Vacant(place) = accesses.regions.entry(number)
            {
                place.insert(Opening { span, ticket });
                return number;
            }
        }
    }

    /// Refuses the region from now on. Returns a request for each peer that is still being sent some of it.
    pub fn remove_region(&mut self, number: u32) -> Vec<RequestId> {
        self.accesses.regions.remove(&number);
        let mut waiters = Vec::<RequestId>::new();
        for (_, reply) in self.accesses.replies.iter_mut().filter(|(_, it)| it.region == number) {
            let known = waiters.iter().find(|id| self.requests[id.index()].peer == reply.peer);
            let index = known.copied().map(RequestId::index).unwrap_or_else(|| {
                // As for a send that was cancelled, the link is broken if the peer stays silent.
                let (id, slot) = self.requests.open(Stage::Sending, ChannelId::NONE, reply.peer);
                (slot.key, slot.transfer, slot.flags.stopping) =
                    (Key::default(), Transfer::default(), true);
                waiters.push(id);
                id.index()
            });
            self.requests[index].transfer.holds += 1;
            reply.waiter = Some(index);
        }
        waiters
    }

    fn judge(&self, header: &Header, fetch: Fetch) -> Result<Span, Refusal> {
        let region = self.accesses.regions.get(&fetch.region).ok_or(Refusal::Withdrawn)?;
        let (offset, len) = (header.tag as usize, fetch.len as usize);
        if offset.saturating_add(len) > region.span.len {
            return Err(Refusal::Outside);
        }
        let has_ticket = region.ticket == bytemuck::cast(header.port);
        has_ticket.then(|| region.span.part(offset, len)).ok_or(Refusal::Unknown)
    }

    pub(in crate::protocol) fn handle_fetch(
        &mut self,
        id: PeerId,
        header: &Header,
        fetch: Fetch,
    ) -> Option<()> {
        let judged = self.judge(header, fetch);
        let peer = &mut self.peers[id.0 as usize];
        (fetch.len as usize <= PART_BYTES_MAX && peer.accesses.replies < REPLIES_MAX)
            .then_some(())?;
        let Ok(source @ Span { len: 1.., .. }) = judged else {
            let tag = judged.map_or_else(|refusal| refusal as u64, |_| 0);
            let verdict = Header { note: header.note, tag, ..Header::new(Kind::VERDICT) };
            #[cfg(feature = "cuda")]
            if tag == 0 && self.defer_verdict(id, fetch.region, verdict) {
                return Some(());
            }
            self.queue_urgent(id, Urgent::Frame(verdict));
            return Some(());
        };
        if peer.accesses.unsent_replies.capacity() == 0 {
            self.reserve_replies(id);
        }
        let (peer, replies) = (&mut self.peers[id.0 as usize], &mut self.accesses.replies);
        let index = replies.vacant_key() as u32;
        let token = Token(REPLY | index);
        replies.insert(Reply {
            peer: id,
            region: fetch.region,
            rest: Delivery { source, target: header.note, offset: 0, ticket: 0, token },
            is_bulk: fetch.is_bulk != 0 && peer.link.is_some_and(|link| !link.is_shm),
            holds: 1,
            waiter: None,
        });
        peer.accesses.replies += 1;
        #[cfg(feature = "cuda")]
        if source.is_on_device() {
            let Reply { rest, is_bulk, .. } = replies[index as usize];
            self.order_for_access(id, fetch.region, rest, is_bulk);
            return Some(());
        }
        peer.accesses.unsent_replies.push_back(index);
        self.mark_busy(id);
        Some(())
    }

    #[cold]
    fn reserve_replies(&mut self, peer: PeerId) {
        self.peer(peer).accesses.unsent_replies.reserve(PARTS_MAX);
        let served = self.peers.iter().filter(|peer| peer.accesses.unsent_replies.capacity() > 0);
        self.accesses.replies.reserve(REPLIES_RESERVED * served.count());
    }

    pub(super) fn transmit_replies(&mut self, rails: &mut Rails, id: PeerId) -> bool {
        let (mut turn, mut moved) = (0, false);
        while turn < TURN_BYTES
            && let Some(&index) = self.peer(id).accesses.unsent_replies.front()
        {
            let (peer, reply) =
                (&mut self.peers[id.0 as usize], &mut self.accesses.replies[index as usize]);
            // SAFETY: a withdrawal waits until the token is back.
            let delivered = unsafe { peer.deliver(rails, reply.rest, reply.is_bulk) };
            let Some((len, is_borrowed)) = delivered else { break };
            reply.rest.advance(len);
            reply.holds += u32::from(is_borrowed);
            (turn, moved) = (turn + if reply.is_bulk { 0 } else { len }, true);
            if reply.rest.source.len == 0 {
                peer.accesses.unsent_replies.pop_front();
                self.release_reply(index);
            }
        }
        moved
    }

    pub(super) fn release_reply(&mut self, index: u32) {
        let reply = &mut self.accesses.replies[index as usize];
        reply.holds -= 1;
        if reply.holds == 0 {
            let Reply { peer, waiter, .. } = self.accesses.replies.remove(index as usize);
            self.peer(peer).accesses.replies -= 1;
            waiter.into_iter().for_each(|request| self.release(request));
        }
    }
}
