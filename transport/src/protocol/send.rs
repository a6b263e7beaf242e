//! The sender's half of a message.

use super::arrivals::credit_for;
use super::channels::Channel;
use super::peer::Peer;
use super::queues::Key;
use super::requests::{NO_PEER, Stage, Transfer};
use super::{ChannelId, Protocol, RequestId};
use crate::Span;
use crate::bond::Bulk;
use crate::links::Rails;
use crate::rail::{Limits, PeerId, Rail, Taken, Token, shm};
use crate::wire::{Advert, Announcement, Header, Kind, Port, RemoteKey};

/// From here on, letting the receiver read `alloc` memory in place beats two copies through the ring.
const SHARE_BYTES_MIN: usize = 16 << 10;

/// For a longer message, an announcement costs little beside the transfer.
const AWAIT_CREDIT_BYTES_MAX: usize = 64 << 10;

/// What travels with a message.
#[derive(Clone, Copy, Debug)]
pub struct Label {
    /// A receive matches only messages with its tag.
    pub tag: u64,
    /// Handed to the receiver, and no part of matching.
    pub note: u32,
}

impl Label {
    /// A label with no note.
    #[inline(always)]
    pub fn tag(tag: u64) -> Self {
        Self { tag, note: 0 }
    }
}

impl Peer {
    /// # Safety
    /// `data` must stay readable until `token` is back, if that is to come later.
    #[inline(always)]
    unsafe fn transmit_eager(
        &mut self,
        rails: &mut Rails,
        port: Port,
        label: Label,
        data: Span,
        token: Option<Token>,
    ) -> Taken {
        let header = Header { port, tag: label.tag, note: label.note, ..Header::new(Kind::EAGER) };
        // SAFETY: passed on from the caller.
        let taken = unsafe { self.transmit(rails, header, data, token) };
        if taken != Taken::No {
            self.credit_spent = self.credit_spent.wrapping_add(credit_for(data.len));
            self.traffic.add_sent(1, data.len as u64);
        }
        taken
    }

    #[inline(always)]
    fn is_clear_for(&self, channel: &Channel, data: Span) -> bool {
        channel.error.is_none() && self.messages.is_empty() && self.has_credit(credit_for(data.len))
    }

    /// Whether a message can go eagerly. For a long one that may not be the best way.
    #[inline(always)]
    fn allows_eager(&self, rails: &Rails, data: Span) -> bool {
        self.link.is_some_and(|link| data.len <= rails.limits(link).eager_bytes_max)
            && self.has_credit(credit_for(data.len))
            && !data.is_on_device()
    }
}

impl Protocol {
    /// Sends a short message over shared memory, if nothing is in its way. That needs no request.
    ///
    /// # Safety
    /// `data` must be readable.
    #[inline(always)]
    pub unsafe fn send_at_once(
        &mut self,
        rails: &mut Rails,
        to: ChannelId,
        label: Label,
        data: Span,
    ) -> bool {
        let channel = &self.channels[to];
        let peer = &mut self.peers[channel.peer.0 as usize];
        data.len < SHARE_BYTES_MIN
            && peer.is_clear_for(channel, data)
            && peer.link.as_ref().is_some_and(|link| link.is_shm)
            // SAFETY: this rail is done with a payload when it has taken it.
            && unsafe { peer.transmit_eager(rails, channel.remote, label, data, Some(Token(0))) } == Taken::Done
    }

    /// The same for a link that copies the message and sends it with the next flush.
    ///
    /// # Safety
    /// `data` must be readable.
    pub unsafe fn send_copy(
        &mut self,
        rails: &mut Rails,
        to: ChannelId,
        label: Label,
        data: Span,
    ) -> bool {
        let channel = &self.channels[to];
        let peer = &mut self.peers[channel.peer.0 as usize];
        peer.is_clear_for(channel, data)
            && peer.link.is_some_and(|link| !link.is_shm && rails.bonds.copies(link.id, data.len))
            // SAFETY: such a link needs no token.
            && unsafe { peer.transmit_eager(rails, channel.remote, label, data, None) } != Taken::No
    }

    /// A request that has succeeded already.
    #[inline(always)]
    pub fn done_request(&mut self) -> RequestId {
        self.requests.open(Stage::Done, ChannelId::NONE, NO_PEER).0
    }

    /// # Safety
    /// `data` must stay readable until the request is done.
    pub unsafe fn start_send(
        &mut self,
        rails: &mut Rails,
        to: ChannelId,
        label: Label,
        data: Span,
    ) -> RequestId {
        self.open_send::<false>(rails, to, label, data)
    }

    /// As `start_send`, but it is announced however short it is.
    ///
    /// # Safety
    /// As there.
    pub unsafe fn start_announced_send(
        &mut self,
        rails: &mut Rails,
        to: ChannelId,
        label: Label,
        data: Span,
    ) -> RequestId {
        self.open_send::<true>(rails, to, label, data)
    }

    #[inline(always)]
    fn open_send<const AWAITS_RECEIVE: bool>(
        &mut self,
        rails: &mut Rails,
        to: ChannelId,
        label: Label,
        data: Span,
    ) -> RequestId {
        let channel = &self.channels[to];
        let (id, slot) = self.requests.open(Stage::Queued, to, channel.peer);
        (slot.key, slot.note, slot.span) =
            (Key { port: channel.local, tag: label.tag }, label.note, data);
        (slot.flags.limited, slot.flags.awaits_receive) = (true, AWAITS_RECEIVE);
        let (peer_id, peer) = (channel.peer, &self.peers[channel.peer.0 as usize]);
        // Only an eager message may pass the urgent frames: an announcement could overtake a revocation.
        let may_skip_queue = !AWAITS_RECEIVE
            && data.len < SHARE_BYTES_MIN
            && peer.messages.is_empty()
            && peer.allows_eager(rails, data);
        if let Some(error) = channel.error.clone() {
            self.fail(id.index(), error);
        } else if !(may_skip_queue && self.transmit_message(rails, id)) {
            self.peer(peer_id).messages.push_back(id);
            self.need_link(peer_id);
            self.mark_busy(peer_id);
        }
        id
    }

    /// Whether a send that was just started would go eagerly if only some credit had come back.
    pub fn lacks_credit(&self, rails: &Rails, to: ChannelId, bytes: usize) -> bool {
        let peer = &self.peers[self.channels[to].peer.0 as usize];
        peer.messages.len() == 1
            && peer.link.is_some_and(|link| bytes <= rails.limits(link).eager_bytes_max)
            && !peer.has_credit(credit_for(bytes))
    }

    /// Offers a queued send to the rail, whole or as an announcement. Returns whether that is over with.
    pub(super) fn transmit_message(&mut self, rails: &mut Rails, id: RequestId) -> bool {
        let Some(slot) = self.requests.get(id).filter(|slot| slot.stage == Stage::Queued) else {
            return true;
        };
        let (peer, port) =
            (&mut self.peers[slot.peer.0 as usize], self.channels[slot.channel].remote);
        let (label, data) = (Label { tag: slot.key.tag, note: slot.note }, slot.span);
        let shm = peer.link.filter(|link| link.is_shm && data.len >= SHARE_BYTES_MIN);
        let shared = shm.and_then(|link| rails.shm.share(link.id, data));
        let may_be_eager = shared.is_none() && !slot.flags.awaits_receive;
        if may_be_eager && peer.allows_eager(rails, data) {
            // SAFETY: the request is not done until the token is back.
            match unsafe { peer.transmit_eager(rails, port, label, data, Some(Token(id.index()))) }
            {
                Taken::No => return false,
                Taken::Done => self.requests.finish(id.index()),
                Taken::Later => {
                    (slot.stage, slot.transfer) =
                        (Stage::Sending, Transfer { holds: 1, ..Transfer::default() })
                }
            }
            return true;
        }
        let limits = peer.link.map(|link| rails.limits(link)).unwrap_or_default();
        if may_be_eager
            && data.len <= limits.eager_bytes_max.min(AWAIT_CREDIT_BYTES_MAX)
            && !data.is_on_device()
            && peer.awaits_credit(rails)
        {
            return false;
        }
        let header =
            Header { port, tag: label.tag, note: label.note, ..Header::new(Kind::ANNOUNCE) };
        let body = Announcement {
            bytes: data.len as u64,
            send: id.index(),
            source: shared.unwrap_or_default(),
        };
        let taken = peer.announcements_left > 0
            && peer.transmit_control(rails, header, bytemuck::bytes_of(&body));
        if !taken {
            return false;
        }
        peer.announcements_left -= 1;
        peer.traffic.add_sent(1, data.len as u64);
        (slot.stage, slot.transfer) =
            (Stage::Announced, Transfer { holds: 1, ..Transfer::default() });
        if limits.head_bytes > 0
            && data.len > limits.head_bytes
            && !data.is_on_device()
            && peer.link.is_some_and(|link| !rails.bonds.has_bulk(link.id))
            && peer.messages.len() == 1
        {
            let header = Header { note: id.index(), ..Header::new(Kind::HEAD) };
            // SAFETY: the request is not done until the token is back.
            let taken = unsafe {
                peer.transmit(
                    rails,
                    header,
                    data.part(0, limits.head_bytes),
                    Some(Token(id.index())),
                )
            };
            slot.transfer.holds += u32::from(taken == Taken::Later);
        }
        true
    }

    /// The receiver has matched the send `index`, and wants this part of it.
    pub(super) fn handle_advert(
        &mut self,
        peer: PeerId,
        header: &Header,
        advert: Advert,
    ) -> Option<()> {
        let (index, awaits_receipt) = (header.note, header.kind == Kind::ADVERTISE_PART);
        let slot = self.requests.named_by(peer, index, Stage::Announced)?;
        let mut keys = slot.transfer.keys;
        *keys.get_mut(header.tag as usize)? = advert.target.key;
        let start = advert.offset as usize;
        let end = start
            .checked_add(advert.bytes as usize)
            .filter(|end| start < *end && *end <= slot.span.len)?;
        slot.stage = Stage::Sending;
        slot.transfer = Transfer {
            holds: slot.transfer.holds + u32::from(awaits_receipt),
            partner: advert.receive,
            remote: advert.target,
            keys,
            pushed: start..end,
            cursor: start,
            awaits_receipt,
            ..Transfer::default()
        };
        let id = self.requests.id(index);
        self.peer(peer).bulk.push_back(id);
        self.handle_announcement_answered(peer);
        Some(())
    }

    pub(super) fn handle_receipt(&mut self, peer: PeerId, header: &Header) -> Option<()> {
        let index = header.note;
        if let Some(slot) = self.requests.named_by(peer, index, Stage::Announced) {
            slot.stage = Stage::Sending;
            self.handle_announcement_answered(peer);
        } else {
            let slot = self.requests.named_by(peer, index, Stage::Sending)?;
            std::mem::take(&mut slot.transfer.awaits_receipt).then_some(())?;
        }
        if header.tag != 0 {
            self.mark_unfinished(index);
        }
        self.release(index);
        Some(())
    }

    /// The send was revoked, or else its channel has been closed at the receiver.
    pub(super) fn handle_decline(&mut self, peer: PeerId, index: u32) -> Option<()> {
        self.requests.named_by(peer, index, Stage::Announced)?.stage = Stage::Sending;
        self.mark_unfinished(index);
        self.release(index);
        self.handle_announcement_answered(peer);
        Some(())
    }

    fn handle_announcement_answered(&mut self, peer: PeerId) {
        self.handle_widen(peer, 1);
    }

    pub(super) fn handle_widen(&mut self, id: PeerId, more: u32) {
        let peer = self.peer(id);
        peer.announcements_left = peer.announcements_left.saturating_add(more);
        if !peer.messages.is_empty() || !peer.bulk.is_empty() {
            self.mark_busy(id);
        }
    }

    /// Offers the link the next piece of an advertised range. Returns the bytes taken, and whether they
    /// were the last.
    pub(super) fn push_piece(&mut self, rails: &mut Rails, index: u32) -> Option<(usize, bool)> {
        let slot = &mut self.requests[index];
        #[cfg(feature = "cuda")]
        if slot.span.is_on_device() {
            self.push_from_device(rails, index);
            return Some((0, true));
        }
        let (peer, transfer, token) =
            (&mut self.peers[slot.peer.0 as usize], &mut slot.transfer, Token(index));
        let link = peer.link?;
        let rest = slot.span.part(transfer.cursor, transfer.pushed.end - transfer.cursor);
        if !link.is_shm {
            let Transfer { partner: receive, cursor: offset, remote, keys, .. } = *transfer;
            // SAFETY: the request is not done until the token is back.
            unsafe {
                rails.bonds.send_bulk(
                    link.id,
                    Bulk {
                        source: rest,
                        receive,
                        offset,
                        address: remote.address,
                        keys,
                        ..Bulk::new(token)
                    },
                )
            };
            return Some((0, true));
        }
        let mut piece = rest.part(0, shm::LIMITS.direct_bytes_max);
        let mut written = None;
        if transfer.remote.is_some() {
            let target = transfer.remote.advanced(transfer.cursor - transfer.pushed.start);
            // SAFETY: as above.
            written =
                unsafe { rails.shm.write(link.id, rest, piece, target, transfer.partner, token) };
        }
        let taken = written.unwrap_or_else(|| {
            transfer.remote = RemoteKey::default();
            // The first piece may find the link's parcel free, which is as long as an eager message.
            let Limits { eager_bytes_max, data_bytes_max, .. } = shm::LIMITS;
            piece =
                rest.part(0, if transfer.cursor == 0 { eager_bytes_max } else { data_bytes_max });
            let header = Header {
                note: transfer.partner,
                tag: transfer.cursor as u64,
                ..Header::new(Kind::DATA)
            };
            // SAFETY: as above.
            unsafe { peer.transmit(rails, header, piece, Some(token)) }
        });
        if taken == Taken::No {
            return None;
        }
        peer.activity = peer.activity.wrapping_add(1);
        transfer.cursor += piece.len;
        let is_last = piece.len == rest.len;
        if is_last {
            self.release(index);
        }
        Some((piece.len, is_last))
    }
}
