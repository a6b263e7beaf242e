//! The receiver's half of a message.

use super::arrivals::{Arrival, Body, Stored, credit_for};
use super::peer::{ANNOUNCEMENTS, CREDIT, CREDIT_WORTH_A_FRAME, Inflow, Urgent};
use super::queues::Key;
use super::requests::{NO_PEER, Stage, Transfer};
use super::{ChannelId, ContextId, Protocol, Received, RequestId};
use crate::rail::shm::whole_pages;
use crate::rail::{PeerId, RailKind, Rails};
use crate::wire::{Advert, Announcement, Header, Kind, Port, RemoteKey};
use crate::{Error, Span};

/// From here on, two processes that reach each other's buffers copy half each.
const SPLIT_BYTES_MIN: usize = 32 << 10;

/// Whom a receive waits for.
#[derive(Clone, Copy, Debug)]
pub enum Source {
    /// The other end of one channel.
    Channel(ChannelId),
    /// Any channel of a context.
    Any(ContextId),
}

impl Protocol {
    /// Starts a receive. Returns too whether that may have left something to transmit or to dial.
    ///
    /// # Safety
    /// `buffer` must stay writable until the request is done.
    #[inline(always)]
    pub unsafe fn start_receive(
        &mut self,
        from: Source,
        tag: u64,
        buffer: Span,
    ) -> (RequestId, bool) {
        let Source::Channel(channel_id) = from else {
            return (self.start_unusual_receive(from, tag, buffer), true);
        };
        let channel = &self.channels[channel_id];
        if !channel.is_ready || !self.arrivals.is_empty() {
            return (self.start_unusual_receive(from, tag, buffer), true);
        }
        let (key, peer, limited) =
            (Key { port: channel.local, tag }, channel.peer, channel.is_rank);
        let id = self.open_receive(channel_id, peer, key, buffer, limited);
        self.posted.push(key, id.index());
        (id, false)
    }

    /// For a caller that would wait: takes its message straight off shared memory if that is the next frame
    /// to come within `looks`, and nothing else has a claim on it. That needs no request.
    ///
    /// # Safety
    /// `buffer` must be writable.
    #[inline(always)]
    pub unsafe fn receive_at_once(
        &mut self,
        rails: &mut Rails,
        from: ChannelId,
        tag: u64,
        buffer: Span,
        looks: u32,
    ) -> Option<Received> {
        let channel = &self.channels[from];
        let (key, id) = (Key { port: channel.local, tag }, channel.peer);
        let is_first = self.arrivals.is_empty()
            && self.posted_for_any == 0
            && self.posted.front(key).is_none();
        let link = self
            .link(id)
            .filter(|link| link.rail == RailKind::Shm && channel.is_ready && is_first)?
            .id;
        let peer = self.peer(id);
        let received = rails.shm.await_one(link, looks, |header, payload| {
            let is_ours =
                header.kind == Kind::EAGER && Key { port: header.port, tag: header.tag } == key;
            (is_ours && payload.len <= buffer.len && peer.accept(header)).then(|| {
                // SAFETY: the rail lends us its bytes, and the caller vouches for the buffer.
                unsafe { buffer.fill_from(payload) };
                Received { bytes: payload.len, from: key.port.source, note: header.note }
            })
        })?;
        self.free_credit(id, received.bytes);
        Some(received)
    }

    #[inline(always)]
    fn open_receive(
        &mut self,
        channel: ChannelId,
        peer: PeerId,
        key: Key,
        buffer: Span,
        limited: bool,
    ) -> RequestId {
        let (id, slot) = self.requests.open(Stage::Posted, channel, peer);
        (slot.key, slot.span, slot.order, slot.flags.limited) = (key, buffer, self.order, limited);
        id
    }

    /// A receive whose message may be here already, or may need something done before it can come.
    #[inline(never)]
    fn start_unusual_receive(&mut self, from: Source, tag: u64, buffer: Span) -> RequestId {
        let (channel, peer, port) = match from {
            Source::Channel(id) => (id, self.channels[id].peer, self.channels[id].local),
            Source::Any(context) => {
                (ChannelId::NONE, NO_PEER, Port { context: context.0, source: Key::ANY_SOURCE })
            }
        };
        let limited = self
            .channels
            .get(channel)
            .map_or_else(|| self.channels.is_group(port.context), |channel| channel.is_rank);
        let key = Key { port, tag };
        let id = self.open_receive(channel, peer, key, buffer, limited);
        let is_open = peer != NO_PEER || self.channels.has_context(port.context);
        if let Some(arrival) = self.arrivals.oldest(key).filter(|_| is_open) {
            self.take_arrival(id.index(), arrival);
            return id;
        }
        let error = match from {
            Source::Channel(channel) => self.channels[channel].error.clone(),
            Source::Any(context) => self.channels.context_error(context),
        };
        if let Some(error) = error {
            self.fail(id.index(), error);
            return id;
        }
        self.posted.push(key, id.index());
        if peer == NO_PEER {
            self.posted_for_any += 1;
            self.order += 1;
        } else {
            self.prepare_channel(channel);
        }
        self.widen(|saturated| peer == NO_PEER || peer == saturated);
        id
    }

    /// A sender that has used up its announcements holds later messages back. That bounds our memory, but
    /// if a receive is waiting, its message may be among them.
    fn widen(&mut self, is_awaited: impl Fn(PeerId) -> bool) {
        while let Some(position) = self.saturated.iter().position(|id| is_awaited(*id)) {
            let id = self.saturated.swap_remove(position);
            let peer = self.peer(id);
            if peer.announcements_held == peer.announcements_allowed {
                peer.announcements_allowed += ANNOUNCEMENTS;
                self.queue_urgent(
                    id,
                    Urgent::Frame(Header { note: ANNOUNCEMENTS, ..Header::new(Kind::WIDEN) }),
                );
            }
        }
    }

    pub(super) fn unpost(&mut self, index: u32) {
        self.posted.remove(index);
        self.posted_for_any -= u32::from(self.requests[index].peer == NO_PEER);
    }

    /// Takes the oldest posted receive that a message matches.
    #[inline(always)]
    fn match_posted(&mut self, peer: PeerId, header: &Header) -> Option<u32> {
        let key = Key { port: header.port, tag: header.tag };
        if self.posted_for_any == 0 {
            self.posted.pop(key)
        } else {
            self.match_among_any(peer, header.port, header.tag)
        }
    }

    #[inline(never)]
    fn match_among_any(&mut self, peer: PeerId, port: Port, tag: u64) -> Option<u32> {
        let key = Key { port, tag };
        let for_any = self
            .posted
            .front(key.with_any_source())
            .filter(|_| self.channels.admits(peer, key.port));
        // Of two with the same order the one from any source is the later, and the first minimum wins.
        let index = self
            .posted
            .front(key)
            .into_iter()
            .chain(for_any)
            .min_by_key(|index| self.requests[*index].order)?;
        self.unpost(index);
        (self.requests[index].peer, self.requests[index].key) = (peer, key);
        Some(index)
    }

    #[inline(always)]
    pub(super) fn handle_eager(
        &mut self,
        peer: PeerId,
        header: &Header,
        start: Span,
    ) -> Option<()> {
        let Some(index) = self.match_posted(peer, header) else {
            return self.store_eager(peer, &{ *header }, start);
        };
        let (slot, bytes) = (&mut self.requests[index], header.len as usize);
        (slot.note, slot.bytes, slot.peer) = (header.note, bytes, peer);
        // SAFETY: the receive is pending, and the rail lends us its bytes for this call.
        unsafe { slot.span.fill_from(start) };
        if start.len == bytes && bytes <= slot.span.len && !slot.flags.has_callback {
            slot.stage = Stage::Done;
            self.free_credit(peer, bytes);
        } else {
            self.continue_eager(index, peer, bytes, start.len);
        }
        Some(())
    }

    /// The receive `index` has the first `filled` of an eager message's `bytes`.
    #[inline(never)]
    fn continue_eager(&mut self, index: u32, peer: PeerId, bytes: usize, filled: usize) {
        self.free_credit(peer, bytes);
        self.requests[index].bytes = bytes;
        if filled >= bytes {
            return self.finish_receive(index);
        }
        let (slot, left) = (&mut self.requests[index], bytes - filled);
        (slot.stage, slot.transfer) =
            (Stage::Receiving, Transfer { holds: 1, expected: left, ..Transfer::default() });
        self.peer(peer).inflow = Inflow::Request { index, offset: filled, left };
    }

    #[inline(never)]
    fn store_eager(&mut self, id: PeerId, header: &Header, start: Span) -> Option<()> {
        let bytes = header.len as usize;
        if !self.channels.admits(id, header.port) {
            self.free_credit(id, bytes);
            return Some(());
        }
        let peer = self.peer(id);
        peer.credit_held += u32::from(credit_for(bytes));
        (bytes <= crate::rail::tcp::LIMITS.eager_bytes_max
            && peer.credit_held <= u32::from(CREDIT))
        .then_some(())?;
        let arrival = self.arrivals.insert(arrival(id, header, Body::Stored(Stored::new(bytes))));
        // SAFETY: the rail lends us its bytes for this call.
        if !unsafe { self.arrivals.append(arrival, start) } {
            self.peer(id).inflow = Inflow::Arrival(arrival);
        }
        Some(())
    }

    #[inline(always)]
    fn free_credit(&mut self, id: PeerId, bytes: usize) {
        let peer = self.peer(id);
        peer.credit_freed = peer.credit_freed.wrapping_add(credit_for(bytes));
        if peer.credit_owed() >= CREDIT_WORTH_A_FRAME
            && !std::mem::replace(&mut peer.is_owed_credit, true)
        {
            self.owed_credit.push(id);
        }
    }

    pub(super) fn handle_announcement(
        &mut self,
        id: PeerId,
        header: &Header,
        announcement: Announcement,
    ) -> Option<()> {
        let matched = self.match_posted(id, header);
        self.peer(id).last_matched = matched.map(|index| self.requests.id(index));
        if let Some(index) = matched {
            (self.requests[index].note, self.requests[index].peer) = (header.note, id);
            self.answer_later(index, announcement);
        } else if self.channels.admits(id, header.port) {
            let peer = &mut self.peers[id.0 as usize];
            (peer.announcements_held < peer.announcements_allowed).then_some(())?;
            peer.announcements_held += 1;
            self.arrivals.insert(arrival(id, header, Body::Announced(announcement)));
            if peer.announcements_held == 1 {
                // While nothing had arrived, receives were posted without a look at this list.
                self.saturated.retain(|other| *other != id);
            } else if peer.announcements_held == peer.announcements_allowed
                && !self.saturated.contains(&id)
            {
                self.saturated.push(id);
                let mut slots = self.requests.indices().map(|index| &self.requests[index]);
                let is_awaited = slots
                    .any(|slot| slot.stage == Stage::Posted && [id, NO_PEER].contains(&slot.peer));
                self.widen(|saturated| is_awaited && saturated == id);
            }
        } else {
            self.decline(id, announcement.send);
        }
        Some(())
    }

    fn decline(&mut self, peer: PeerId, send: u32) {
        self.queue_urgent(peer, Urgent::Frame(Header { note: send, ..Header::new(Kind::DECLINE) }));
    }

    #[inline(never)]
    fn take_arrival(&mut self, index: u32, arrival: u32) {
        // SAFETY: the receive is pending.
        let Arrival { key, note, peer: id, body } =
            unsafe { self.arrivals.remove(arrival, self.requests[index].span) };
        let (slot, peer) = (&mut self.requests[index], &mut self.peers[id.0 as usize]);
        (slot.peer, slot.key, slot.note) = (id, key, note);
        match body {
            Body::Stored(stored) if stored.filled == stored.bytes || peer.failure.is_none() => {
                peer.credit_held -= u32::from(credit_for(stored.bytes));
                self.continue_eager(index, id, stored.bytes, stored.filled);
            }
            Body::Announced(announcement) if peer.failure.is_none() => {
                peer.announcements_held -= 1;
                self.answer_later(index, announcement);
            }
            _ => self.fail_with_peer(index),
        }
    }

    /// Forgets a message that nobody will receive.
    pub(super) fn drop_arrival(&mut self, index: u32) {
        // SAFETY: nothing is copied.
        let Arrival { peer: id, body, .. } = unsafe { self.arrivals.remove(index, Span::EMPTY) };
        let peer = self.peer(id);
        match body {
            Body::Stored(stored) => {
                peer.credit_held -= u32::from(credit_for(stored.bytes));
                if stored.filled < stored.bytes {
                    peer.inflow = Inflow::Nowhere;
                }
                self.free_credit(id, stored.bytes);
            }
            Body::Announced(announcement) => {
                peer.announcements_held -= 1;
                self.decline(id, announcement.send);
            }
        }
    }

    fn answer_later(&mut self, index: u32, announcement: Announcement) {
        let slot = &mut self.requests[index];
        (slot.stage, slot.bytes) = (Stage::Matched, announcement.bytes as usize);
        slot.transfer = Transfer {
            partner: announcement.send,
            remote: announcement.source,
            expected: slot.target().len,
            ..Transfer::default()
        };
        let peer = slot.peer;
        self.queue_urgent(peer, Urgent::Answer(self.requests.id(index)));
    }

    /// Settles who moves which bytes of a matched receive, and tells the sender. Returns whether that is
    /// over with.
    pub(super) fn transmit_answer(&mut self, rails: &mut Rails, id: RequestId) -> bool {
        let Some(slot) = self.requests.get(id).filter(|slot| slot.stage == Stage::Matched) else {
            return true;
        };
        let (target, peer) = (slot.target(), &mut self.peers[slot.peer.0 as usize]);
        let (Some(link), transfer) = (peer.link, &mut slot.transfer) else { return false };
        let can_read = transfer.remote.is_some() && link.rail == RailKind::Shm;
        let mut pushed = match target.len {
            _ if !can_read => target.after(transfer.head),
            SPLIT_BYTES_MIN.. => whole_pages(target.after(target.len / 2)),
            _ => target.part(0, 0),
        };
        if pushed.len > 0 && transfer.exposure.is_none() {
            transfer.exposure = rails.expose(&link, pushed);
        }
        if can_read && transfer.exposure.is_none() {
            pushed = target.part(0, 0);
        }
        // An empty message is "read" too, which ends in its receipt.
        let reads = transfer.head + pushed.len < target.len || target.len == 0;
        let offset = pushed.at.addr() - target.at.addr();
        if pushed.len > 0 {
            let kind = if reads { Kind::ADVERTISE_PART } else { Kind::ADVERTISE };
            let key =
                transfer.exposure.as_ref().map_or(RemoteKey::default(), |exposure| exposure.key);
            let advert = Advert {
                offset: offset as u64,
                bytes: pushed.len as u64,
                receive: id.index(),
                target: key,
            };
            let header = Header { note: transfer.partner, ..Header::new(kind) };
            if !peer.transmit_control(rails, header, bytemuck::bytes_of(&advert)) {
                return false;
            }
        }
        transfer.pushed = offset..offset + pushed.len;
        transfer.expected -= target.len - transfer.head - pushed.len;
        transfer.holds = u32::from(pushed.len > 0) + u32::from(reads);
        slot.stage = Stage::Receiving;
        if reads {
            peer.bulk.push_back(id);
        }
        true
    }

    /// Reads the next piece that the sender does not deliver. Returns its length, and whether it was the last.
    pub(super) fn pull_piece(&mut self, rails: &mut Rails, index: u32) -> Option<(usize, bool)> {
        let slot = &mut self.requests[index];
        let (id, target, transfer) = (slot.peer, slot.target(), &mut slot.transfer);
        let peer = &mut self.peers[id.0 as usize];
        let link = peer.link?;
        let end = if transfer.cursor < transfer.pushed.start {
            transfer.pushed.start
        } else {
            target.len
        };
        let piece =
            target.part(transfer.cursor, link.limits.direct_bytes_max.min(end - transfer.cursor));
        if piece.len > 0 {
            // SAFETY: the receive is pending.
            let read = unsafe {
                rails.shm.read(link.id, transfer.remote.advanced(transfer.cursor), piece)
            };
            if let Err(cause) = read {
                self.to_fail.push((id, cause));
                return None;
            }
        }
        peer.activity = peer.activity.wrapping_add(1);
        transfer.cursor += piece.len;
        if transfer.cursor == transfer.pushed.start {
            transfer.cursor = transfer.pushed.end;
        }
        let is_last = transfer.cursor == target.len;
        if is_last {
            peer.urgent.push_back(Urgent::Frame(Header {
                note: transfer.partner,
                ..Header::new(Kind::RECEIPT)
            }));
            self.release(index);
        } else if piece.len == link.limits.direct_bytes_max {
            // A sign of life, for a sender that has been told to stop.
            peer.urgent.push_back(Urgent::Frame(Header::new(Kind::CREDIT)));
        }
        Some((piece.len, is_last))
    }

    #[inline(always)]
    pub(super) fn finish_receive(&mut self, index: u32) {
        if self.requests[index].bytes > self.requests[index].span.len {
            self.truncate(index);
        }
        self.requests.finish(index);
    }

    #[cold]
    fn truncate(&mut self, index: u32) {
        let sender = self.name_in(index);
        let slot = &mut self.requests[index];
        slot.error = Some(Error::truncated(slot.bytes, &sender, slot.received()));
    }
}

fn arrival(peer: PeerId, header: &Header, body: Body) -> Arrival {
    Arrival { key: Key { port: header.port, tag: header.tag }, note: header.note, peer, body }
}
