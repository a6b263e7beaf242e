//! Matching receives to messages, and receiving eager ones.

use super::arrivals::{Arrival, Body, Stored, credit_for};
use super::peer::{CREDIT, CREDIT_WORTH_A_FRAME, Inflow};
use super::queues::Key;
use super::requests::{NO_PEER, Slot, Stage, Transfer};
use super::{ChannelId, ContextId, Protocol, Received, RequestId};
use crate::links::Rails;
use crate::rail::PeerId;
use crate::wire::{Header, Kind, Port};
use crate::{Error, Span};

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
        let link = self.link(id).filter(|link| link.is_shm && channel.is_ready && is_first)?.id;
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
        self.peer(id).traffic.add_received(1, received.bytes as u64);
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

    pub(super) fn unpost(&mut self, index: u32) {
        self.posted.remove(index);
        self.posted_for_any -= u32::from(self.requests[index].peer == NO_PEER);
    }

    /// Takes the oldest posted receive that a message matches. A port that is another peer's matches none.
    #[inline(always)]
    pub(super) fn match_posted(&mut self, peer: PeerId, header: &Header) -> Option<u32> {
        let key = Key { port: header.port, tag: header.tag };
        if self.posted_for_any == 0 {
            self.posted.pop_if(key, |index| self.requests[index].peer == peer)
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
            .filter(|index| self.requests[*index].peer == peer)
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
        self.peer(peer).traffic.add_received(1, header.len.into());
        let Some(index) = self.match_posted(peer, header) else {
            return self.store_eager(peer, &{ *header }, start);
        };
        let (slot, bytes) = (&mut self.requests[index], header.len as usize);
        (slot.note, slot.bytes) = (header.note, bytes);
        #[cfg(feature = "cuda")]
        if slot.span.is_on_device() {
            // SAFETY: the rail lends us its bytes for this call.
            unsafe { self.begin_eager_on_device(index, start) };
            self.continue_eager(index, peer, bytes, start.len);
            return Some(());
        }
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

    /// See `Sink::handle_burst`. Each frame must cost one credit, and no receive may be from any source.
    #[inline(never)]
    pub(super) fn receive_burst(
        &mut self,
        id: PeerId,
        frame: impl Fn(usize) -> Option<(Header, Span)>,
    ) -> usize {
        let (peer, mut count, mut bytes) = (&mut self.peers[id.0 as usize], 0, 0);
        while let Some((header, payload)) = frame(count)
            && header.kind == Kind::EAGER
            && header.sequence == peer.expected_sequence
            && let Some(index) =
                self.posted.pop_if(Key { port: header.port, tag: header.tag }, |index| {
                    let Slot { peer, span, flags, .. } = &self.requests[index];
                    *peer == id
                        && payload.len <= span.len
                        && !span.is_on_device()
                        && !flags.has_callback
                })
        {
            peer.accept(&header);
            let slot = &mut self.requests[index];
            (slot.stage, slot.note, slot.bytes) = (Stage::Done, header.note, payload.len);
            // SAFETY: the receive was pending, and the rail lends us its bytes for this call.
            unsafe { slot.span.fill_from(payload) };
            (count, bytes) = (count + 1, bytes + payload.len);
        }
        if count > 0 {
            peer.traffic.add_received(count as u64, bytes as u64);
            peer.credit_freed = peer.credit_freed.wrapping_add(count as u16 - 1);
            self.free_credit(id, 1);
        }
        count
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
        let arrival =
            self.arrivals.insert(Arrival::new(id, header, Body::Stored(Stored::new(bytes))));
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
        // Sooner if another such message would find too little.
        peer.credit_due = CREDIT_WORTH_A_FRAME.min(CREDIT.saturating_sub(credit_for(bytes)) + 1);
        if peer.credit_owed() >= peer.credit_due
            && !std::mem::replace(&mut peer.is_owed_credit, true)
        {
            self.owed_credit.push(id);
        }
    }

    fn take_arrival(&mut self, index: u32, arrival: u32) {
        let Arrival { key, note, peer: id, body } = match self.requests[index].span {
            #[cfg(feature = "cuda")]
            span if span.is_on_device() => self.remove_arrival_to_device(index, arrival),
            // SAFETY: the receive is pending.
            span => unsafe { self.arrivals.remove(arrival, span) },
        };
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
