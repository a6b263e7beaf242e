//! The two ends of a shared-memory link.
//!
//! A slot is one cache line: a header, whose first word carries the stamp that publishes it, and a short
//! payload. Each direction has a ring of them, and neither side reads the other's position until its ring
//! looks full. Longer payloads go through a ring of bytes, in fragments that have a slot each, so that the
//! reader copies one out while the writer copies the next in.
//!
//! Writing a slot that the reader is watching takes two trips between the cores: one to claim the line and
//! one to hand it over. So there is also one *mail* slot for both directions, which whoever read it last may
//! write. That side has the line already, and a quick reply takes one trip. A long reply gains in the same
//! way from the *parcel*, the bytes that go with the mail.

use std::os::fd::OwnedFd;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{compiler_fence, fence};

use super::layout::{DATA_BYTES, End, PARCEL_BYTES, SLOTS, Slot};
use crate::memory::cache_lines::{LINE, PREFETCH_BYTES_MAX};
use crate::rail::{PeerId, Sink};
use crate::wire::{BODY_BYTES_MAX, Header, Kind};
use crate::{Error, ErrorKind, Result, Span};

/// Each fragment costs a trip between the cores, but the reader cannot start before the first is whole.
/// So they get longer as a transfer does.
const FRAGMENT_BYTES_MIN: usize = if cfg!(loom) { LINE } else { 16 << 10 };
pub(super) const PAYLOAD_BYTES_MAX: usize = DATA_BYTES / 2;
/// One more, for the end of the ring.
const FRAGMENTS_MAX: usize = PAYLOAD_BYTES_MAX / FRAGMENT_BYTES_MIN + 1;

/// In a burst, the writer claims the lines this far ahead: as many as it fills while one crosses between the cores.
const CLAIM_SLOTS: usize = 24;

/// Bits of `Header::rail`. The first flips with each lap of a ring, and with each use of the mail slot.
const STAMP: u8 = 1;
const CONTINUES: u8 = 2;
const WRITTEN: u8 = 4;
/// More of the parcel is ready.
const FILLS_PARCEL: u8 = 8;

pub(super) struct Rings {
    inbound: End,
    outbound: End,
    /// How far we may write, by the last look at the reader.
    slots_limit: usize,
    bytes_limit: usize,
    mail: Slot,
    parcel: Span,
    /// What is still to come of the peer's parcel.
    parcel_rest: Span,
    /// What the peer stamps its mail with. We use the other value.
    their_stamp: u8,
    may_mail: bool,
    /// The `sequence` of the next frame, which tells where mail belongs among the ring's.
    expected: u16,
    /// How many slots we have written since we last read one.
    sent_in_a_row: u32,
    /// The length of the last payload that came. The next is likely the same.
    heard_bytes: usize,
}

impl Rings {
    /// `is_first` must hold on exactly one side, unless both files are the same.
    pub fn new(inbound: &OwnedFd, outbound: &OwnedFd, is_first: bool) -> Result<Self> {
        let (inbound, outbound) = (End::new(inbound)?, End::new(outbound)?);
        Ok(Self {
            mail: if is_first { &inbound } else { &outbound }.mail(),
            parcel: if is_first { &inbound } else { &outbound }.parcel(),
            parcel_rest: Span::EMPTY,
            their_stamp: if is_first { 0 } else { STAMP },
            may_mail: is_first,
            inbound,
            outbound,
            slots_limit: SLOTS,
            bytes_limit: DATA_BYTES,
            expected: 0,
            sent_in_a_row: 0,
            heard_bytes: 0,
        })
    }

    #[inline(always)]
    pub fn has_room(&mut self, payload_bytes: usize) -> bool {
        let fits = |this: &Self| {
            this.outbound.slots + FRAGMENTS_MAX <= this.slots_limit
                && this.outbound.bytes + payload_bytes <= this.bytes_limit
        };
        fits(self) || {
            self.look_at_reader();
            fits(self)
        }
    }

    /// Returns whether the reader has moved since the last look.
    #[cold]
    pub fn look_at_reader(&mut self) -> bool {
        let (before, read) = (self.slots_limit, self.outbound.read());
        self.slots_limit = (read.slots.load(Acquire) as usize).wrapping_add(SLOTS);
        self.bytes_limit = (read.bytes.load(Acquire) as usize).wrapping_add(DATA_BYTES);
        self.slots_limit != before
    }

    /// # Safety
    /// `payload` must be readable, and `has_room` must have allowed it.
    #[inline(always)]
    pub unsafe fn push(&mut self, header: &Header, payload: Span) {
        if payload.len > BODY_BYTES_MAX {
            // SAFETY: passed on from the caller.
            return unsafe { self.push_long(&{ *header }, payload) };
        }
        let (slot, stamp) = if self.can_take_mail() { self.take_mail() } else { self.next_slot() };
        // SAFETY: the slot is free, and the caller vouches for the payload.
        unsafe {
            slot.body().fill_from(payload);
            slot.publish(Header { rail: stamp, ..*header });
        }
    }

    /// Our mail hands the parcel back too, so we must have read all of it.
    #[inline(always)]
    fn can_take_mail(&self) -> bool {
        self.may_mail && self.parcel_rest.len == 0
    }

    #[inline(always)]
    fn take_mail(&mut self) -> (Slot, u8) {
        self.may_mail = false;
        (self.mail, self.their_stamp ^ STAMP)
    }

    #[inline(always)]
    fn next_slot(&mut self) -> (Slot, u8) {
        let next = (self.outbound.slot(0), lap(self.outbound.slots));
        let claim = |ahead| self.outbound.slot(ahead).body().prefetch_for_write();
        match self.sent_in_a_row {
            0 => {}
            1 => (1..=CLAIM_SLOTS).for_each(claim),
            _ => claim(CLAIM_SLOTS),
        }
        self.sent_in_a_row = self.sent_in_a_row.wrapping_add(1);
        self.outbound.slots += 1;
        next
    }

    /// # Safety
    /// As for `push`.
    #[inline(never)]
    unsafe fn push_long(&mut self, header: &Header, payload: Span) {
        let is_parcel = self.can_take_mail()
            && matches!(header.kind, Kind::EAGER | Kind::DATA)
            && (PREFETCH_BYTES_MAX + 1..=PARCEL_BYTES).contains(&payload.len);
        let longest = match header.kind {
            Kind::DATA if header.tag > 2 * DATA_BYTES as u64 => 4 * FRAGMENT_BYTES_MIN,
            Kind::DATA if header.tag > 0 => 2 * FRAGMENT_BYTES_MIN,
            _ => FRAGMENT_BYTES_MIN,
        };
        let piece_bytes =
            payload.len.div_ceil(payload.len.div_ceil(longest)).next_multiple_of(LINE);
        let mut done = 0;
        while done < payload.len {
            let piece = payload.part(done, piece_bytes);
            let fragment = if is_parcel {
                self.parcel.part(done, piece.len)
            } else {
                self.outbound.next_fragment(piece.len)
            };
            self.sent_in_a_row = 0;
            let (slot, stamp) =
                if is_parcel && done == 0 { self.take_mail() } else { self.next_slot() };
            let role = match done {
                0 => 0,
                _ if is_parcel => FILLS_PARCEL,
                _ => CONTINUES,
            };
            // SAFETY: the fragment and the slot are free, and the caller vouches for the payload.
            unsafe {
                fragment.overwrite_from(piece);
                slot.set_fragment_bytes(fragment.len);
                slot.publish(Header { rail: stamp | role, ..*header });
            }
            done += fragment.len;
        }
    }

    /// Tells the reader that `bytes` of its request `receive` were written in place. `has_room` must hold.
    pub fn push_written(&mut self, receive: u32, bytes: usize) {
        let (slot, stamp) = self.next_slot();
        // SAFETY: the slot is free.
        unsafe {
            slot.publish(Header {
                rail: stamp | WRITTEN,
                note: receive,
                tag: bytes as u64,
                ..Header::default()
            })
        };
    }

    #[inline(always)]
    fn has_mail(&self) -> bool {
        !self.may_mail && self.mail.rail_byte() == self.their_stamp
    }

    #[inline(always)]
    fn has_slot(&self) -> bool {
        self.inbound.slot(0).rail_byte() & STAMP == lap(self.inbound.slots)
    }

    /// Whether `drain` has something to do.
    #[inline(always)]
    pub fn has_input(&self) -> bool {
        // If the payload is on its way when its slot shows, both trips overlap.
        if self.heard_bytes > BODY_BYTES_MAX {
            self.inbound.data().part(0, self.heard_bytes.min(PREFETCH_BYTES_MAX)).prefetch();
        }
        self.has_slot() | self.has_mail()
    }

    /// Reports all that a peer which has gone had sent.
    pub fn drain_all(&mut self, peer: PeerId, sink: &mut impl Sink<PeerId>) {
        // One may stop at the last receive, and one at the mail.
        (0..3).for_each(|_| self.drain(peer, sink));
    }

    /// Reports what has arrived, up to a ring's worth.
    #[inline(always)]
    pub fn drain(&mut self, peer: PeerId, sink: &mut impl Sink<PeerId>) {
        self.sent_in_a_row = 0;
        // Mail is looked at first, so that all that went into the ring before it shows too.
        let has_mail = self.has_mail();
        let is_through = !self.has_slot() || self.drain_ring(peer, sink);
        if has_mail && is_through {
            let header = self.mail.header();
            let mut payload = self.mail.body();
            if header.len as usize > BODY_BYTES_MAX {
                self.parcel_rest = self.parcel.part(0, header.len as usize);
                payload = self.next_of_parcel(self.mail);
            }
            self.report_frame(&header, payload, peer, sink);
            self.may_mail = true;
        }
    }

    /// Shows `take` the next frame, if that is in one piece, and moves past it if `take` yields something.
    #[inline(always)]
    pub fn take_one<T>(&mut self, take: impl FnOnce(&Header, Span) -> Option<T>) -> Option<T> {
        let is_mail = self.has_mail() && !self.has_slot();
        let slot =
            if is_mail { self.mail } else { self.has_slot().then(|| self.inbound.slot(0))? };
        let header = slot.header();
        let len = header.len as usize;
        let payload = match len {
            ..=BODY_BYTES_MAX => slot.body(),
            _ if is_mail => self.parcel.part(0, slot.fragment_bytes()),
            _ => self.inbound.data().part(0, slot.fragment_bytes()),
        };
        let is_next =
            header.rail & !STAMP == 0 && header.sequence == self.expected && payload.len >= len;
        let taken = is_next.then(|| take(&header, payload.part(0, len)))??;
        (self.expected, self.heard_bytes, self.sent_in_a_row) =
            (header.sequence.wrapping_add(1), len, 0);
        if is_mail {
            self.may_mail = true;
        } else {
            self.inbound.next_fragment(if len > BODY_BYTES_MAX { len } else { 0 });
            self.inbound.slots += 1;
            self.inbound.publish_position();
        }
        Some(taken)
    }

    /// Stops where the mail belongs, or after a ring's worth. Returns false if it stopped sooner.
    #[inline(never)]
    fn drain_ring(&mut self, peer: PeerId, sink: &mut impl Sink<PeerId>) -> bool {
        let had_receives = sink.has_receives();
        let (slots_end, bytes_end) = (self.inbound.slots + SLOTS, self.inbound.bytes + DATA_BYTES);
        if had_receives && self.report_burst(peer, sink) > 0 && !sink.has_receives() {
            return false;
        }
        while self.inbound.slots != slots_end && self.has_slot() {
            let slot = self.inbound.slot(0);
            let header = slot.header();
            let follows_mail = match header.rail & !STAMP {
                0 => header.sequence != self.expected,
                FILLS_PARCEL => self.parcel_rest.len == 0,
                _ => false,
            };
            if follows_mail {
                // The mail was published before this slot. Without any, the ring would have input for ever.
                if !self.has_mail() {
                    sink.handle_failure(peer, out_of_turn());
                }
                break;
            }
            if header.rail & WRITTEN == 0 && header.len as usize <= BODY_BYTES_MAX {
                self.report_frame(&header, slot.body(), peer, sink);
            } else if self.inbound.bytes <= bytes_end {
                self.report_long(slot, peer, sink);
            } else {
                break;
            }
            self.inbound.slots += 1;
            self.inbound.publish_position();
            if had_receives && !sink.has_receives() {
                return false;
            }
        }
        true
    }

    /// Offers the sink the short frames that come next, and returns how many it took.
    #[inline(always)]
    fn report_burst(&mut self, peer: PeerId, sink: &mut impl Sink<PeerId>) -> usize {
        let (slot_at, first) = (self.inbound.slot_finder(), self.inbound.slots);
        let count = sink.handle_burst(peer, move |ahead| {
            let slot = slot_at(first + ahead);
            let is_whole = ahead < SLOTS && slot.rail_byte() == lap(first + ahead);
            let header = is_whole.then(|| slot.header())?;
            let len = Some(header.len as usize).filter(|len| *len <= BODY_BYTES_MAX)?;
            Some((header, slot.body().part(0, len)))
        });
        if count > 0 {
            (self.expected, self.heard_bytes) = (self.expected.wrapping_add(count as u16), 0);
            self.inbound.slots += count;
            self.inbound.publish_position();
        }
        count
    }

    #[inline(always)]
    fn report_frame(
        &mut self,
        header: &Header,
        payload: Span,
        peer: PeerId,
        sink: &mut impl Sink<PeerId>,
    ) {
        (self.expected, self.heard_bytes) = (header.sequence.wrapping_add(1), header.len as usize);
        sink.handle_frame(peer, header, payload.part(0, header.len as usize));
    }

    fn next_of_parcel(&mut self, slot: Slot) -> Span {
        let fragment = self.parcel_rest.part(0, slot.fragment_bytes());
        self.parcel_rest = self.parcel_rest.after(fragment.len);
        fragment
    }

    #[inline(never)]
    fn report_long(&mut self, slot: Slot, peer: PeerId, sink: &mut impl Sink<PeerId>) {
        let header = slot.header();
        if header.rail & WRITTEN != 0 {
            return sink.handle_written(peer, header.note, header.tag as usize);
        }
        if header.rail & FILLS_PARCEL != 0 {
            return sink.handle_bytes(peer, self.next_of_parcel(slot));
        }
        let fragment = self.inbound.next_fragment(slot.fragment_bytes());
        if header.rail & CONTINUES == 0 {
            self.report_frame(&header, fragment, peer, sink);
        } else {
            sink.handle_bytes(peer, fragment);
        }
    }

    /// Whether the other side has to be woken to see what we have stored. True once for each sleep.
    #[inline(always)]
    pub fn must_wake(&self, sleeper_fences: bool) -> bool {
        // Pairs with the fence in `Shm::arm` or `fall_asleep`: either we see the flag, or the sleeper sees our stores.
        if sleeper_fences {
            compiler_fence(SeqCst)
        } else {
            fence(SeqCst)
        }
        let asleep = &self.outbound.flags().asleep;
        asleep.load(Relaxed) != 0 && asleep.swap(0, Relaxed) != 0
    }

    /// Asks for the doorbell. Returns whether that is news.
    pub fn fall_asleep(&self) -> bool {
        let is_news = self.inbound.flags().asleep.swap(1, Relaxed) == 0;
        // No ordering of the swap would keep our next look at the ring behind it.
        fence(SeqCst);
        is_news
    }

    /// Whether the other side had closed the link by the end of our earlier reads.
    pub fn is_closed(&self) -> bool {
        fence(Acquire);
        self.outbound.flags().closed.load(Relaxed) != 0
    }

    pub fn close(&self) {
        self.inbound.flags().closed.store(1, Relaxed);
        // Whoever reads what we write next, into memory that we had lent, sees the flag too.
        fence(Release);
    }
}

#[cold]
fn out_of_turn() -> Error {
    Error::new(ErrorKind::PeerFailed, "it broke the protocol with a frame out of turn")
}

#[inline(always)]
fn lap(position: usize) -> u8 {
    !(position / SLOTS) as u8 & STAMP
}
